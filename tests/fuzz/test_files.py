"""Damaged invitations, settings and model files are read, or refused by name."""

import base64
import json
import math
import tempfile
import tomllib
from pathlib import Path

import grpc
import inmemory
import msgspec
import pytest
import tomli_w
from fuzz.mutations import COUNTS, FLOATS, ODD_TEXT, altered, fuzz, spliced
from hypothesis import given
from hypothesis import strategies as st
from samples import by_rows, people

from fedglm.common.errors import FedglmError
from fedglm.common.service import membership, settings
from fedglm.common.tables.source import Source
from fedglm.coordinator.storage import settings as coordinator_settings
from fedglm.coordinator.storage.state import State
from fedglm.results.model_file import write_model
from fedglm.results.result import load
from fedglm.site_agent.control import policy
from fedglm.site_agent.rows.reading import open_table

TABLE = people(n=300)
WORDS = st.sampled_from([*TABLE.columns, "a", "male", "cut(age)", "poisson", "vertical", "site0"])
VALUES = st.recursive(
    ODD_TEXT | WORDS | FLOATS | COUNTS | st.booleans() | st.just(-(10**30)),
    lambda value: st.lists(value, max_size=2) | st.dictionaries(WORDS, value, max_size=2),
    max_leaves=3,
)
MARKS = st.sampled_from([*"\"'[]{}=,.:#\\\n-9", "", "[" * 3000, "9" * 5000, "\\ud800"])
HUB = coordinator_settings.CoordinatorSettings(address="127.0.0.1:7443", listen="127.0.0.1:7443")


@st.composite
def with_one_value_changed(draw, content):
    if not content or not isinstance(content, dict | list):
        return draw(VALUES)
    content = content.copy()
    key = draw(st.sampled_from(list(content if isinstance(content, dict) else range(len(content)))))
    old = content[key]
    edits = [spliced(old, MARKS | ODD_TEXT)] if isinstance(old, str) else []
    content[key] = draw(st.one_of(with_one_value_changed(old), VALUES, *edits))
    return content


def damaged(original, parse=tomllib.loads, write=tomli_w.dumps):
    changed = with_one_value_changed(parse(original.decode())).map(write).map(str.encode)
    return changed | spliced(original, MARKS.map(str.encode) | st.binary(max_size=3))


def refusal_of(action):
    try:
        action()
    except FedglmError as error:
        return error.reason
    return None


@pytest.fixture(scope="module")
def invitation(tmp_path_factory):
    with State.create(tmp_path_factory.mktemp("invitation") / "hub", HUB) as state:
        return msgspec.to_builtins(state.members.invite("north", "site", 1))


@st.composite
def with_one_byte_changed(draw, pem):
    first, *body, last = pem.splitlines()
    content = bytearray(base64.b64decode("".join(body)))
    content[draw(st.integers(0, 500)) % len(content)] ^= draw(st.integers(1, 255))
    return f"{first}\n{base64.encodebytes(content).decode()}{last}\n"


@fuzz(100)
@given(st.data())
def test_an_invitation_is_refused_or_gets_as_far_as_dialling(invitation, monkeypatch, data):
    def never_dial(*arguments):
        raise FedglmError("coordinator_unavailable", "Nothing is dialled.")

    monkeypatch.setattr(grpc, "secure_channel", never_dial)
    if part := data.draw(st.sampled_from([None, "key", "certificate"])):
        changed = invitation | {part: data.draw(with_one_byte_changed(invitation[part]))}
        content = tomli_w.dumps(changed).encode()
    else:
        content = data.draw(damaged(tomli_w.dumps(invitation).encode()))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "invitation")).write_bytes(content)
        reason = refusal_of(lambda: membership.join(Path(folder, "site"), file))
    assert reason in ("bad_settings", "unauthorised", "coordinator_unavailable")


@fuzz(60)
@given(st.data())
def test_a_members_settings(tmp_path, data):
    peer = settings.PeerSettings("127.0.0.1:7444", {"south": "south.invalid:7444"})
    valid = settings.MemberSettings(
        coordinator="hub.invalid:7443", proxy="proxy.invalid:80", peer=peer
    )
    path = tmp_path / settings.SETTINGS_FILE
    path.write_bytes(
        data.draw(damaged(msgspec.toml.encode(msgspec.structs.replace(valid, dask_scheduler=""))))
    )

    def use():
        loaded = settings.load_settings(tmp_path)
        assert 0 < loaded.memory_bytes < math.inf
        settings.proxy_for(loaded.coordinator, loaded.proxy)

    assert refusal_of(use) in (None, "bad_settings")


@fuzz(40)
@given(damaged(msgspec.toml.encode(HUB)))
def test_the_coordinators_settings(tmp_path, content):
    (tmp_path / coordinator_settings.SETTINGS_FILE).write_bytes(content)
    reason = refusal_of(lambda: coordinator_settings.load_settings(tmp_path).hosts)
    assert reason in (None, "bad_settings")


@fuzz(80)
@given(st.data())
def test_a_studys_policy(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    TABLE[:20].write_csv("table.csv")
    valid = policy.Study(
        name="study",
        data=Source("table.csv", encoding="utf-8", decimal="."),
        id_column="id",
        columns=("age", "y"),
        where="age > 40 AND sex IN ('male')",
        sites={"north": "sha256:00"},
        analysts={"analyst": "sha256:11"},
    )
    path = policy.save_study(tmp_path, valid)
    path.write_bytes(data.draw(damaged(tomli_w.dumps(tomllib.loads(path.read_text())).encode())))

    def use():
        study = policy.load_study(tmp_path, "study")
        assert len(study.digest) == 16
        if study.data.location == valid.data.location:  # any other is not this test's to open
            open_table(study)

    assert refusal_of(use) in (None, "bad_settings", "bad_data")


@pytest.fixture(scope="module")
def fit():
    formula = "y ~ cut(age, [50]) + sex * log(dose) + C(stage) + offset(exposure)"
    fit = inmemory.fit(by_rows(TABLE), formula)
    del fit.traffic[2:], fit.history[2:], fit.validation.bins[2:]  # or they take most of the damage
    return fit


@fuzz(80)
@given(st.data())
def test_a_model_file_is_refused_or_usable(fit, tmp_path, data):
    path = tmp_path / "model.json"
    if data.draw(st.booleans()):
        write_model(fit, path)
        path.write_bytes(data.draw(damaged(path.read_bytes(), json.loads, json.dumps)))
    else:
        write_model(data.draw(altered(fit, WORDS)), path)

    def use():
        model = load(path)
        assert json.loads(model.to_json())["n"] == model.nobs
        assert "\x1b" not in model.summary()
        model.report(tmp_path / "report.html")
        assert len(model.predict(TABLE[:5])) == 5
        model.lr_test(model)

    assert refusal_of(use) not in ("internal", "policy")


@pytest.mark.parametrize(
    ("old", "new"), [('"male"', '"man"'), ('"LOG"', '"SQRT"'), ('"LOG"', "99"), ("50.0", "60.0")]
)
def test_a_model_whose_terms_and_coefficients_disagree_is_refused(fit, tmp_path, old, new):
    write_model(fit, path := tmp_path / "model.json")
    path.write_text(path.read_text().replace(old, new, 1))
    assert refusal_of(lambda: load(path)) == "bad_data"

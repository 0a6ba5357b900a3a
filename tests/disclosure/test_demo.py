"""The demo's studies, shared as in docker-compose.yml, need no steward."""

import pytest

import fedglm
from fedglm.local import example
from fedglm.testing import Consortium


@pytest.mark.slow
def test_the_demo_needs_no_approval(tmp_path):
    patients, definition = example.patients(), tmp_path / "study.toml"
    definition.write_text(example.DEFINITION)
    with (
        Consortium(example.by_rows(patients), definition=definition) as running,
        fedglm.connect(running.analyst_dir) as analyst,
    ):
        columns = list(example.by_columns(patients).values())
        running.share("linked", columns, "id", definition=definition)
        analyst.describe("linked")
        for study, method, l2 in (
            ("linked", "gram", 5),
            ("study", "admm", 0),
            ("linked", "sealed", 0),
        ):
            result = analyst.fit(study, example.FORMULA, method=method, l2=l2)
            pooled = example.pooled_fit(patients, l2)
            assert result.params.to_dict() == pytest.approx(pooled, abs=1e-5)

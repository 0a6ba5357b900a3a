"""What a site's operator has approved, one readable TOML file a study."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from fedglm.common.crypto.signing import sha256
from fedglm.common.errors import FedglmError
from fedglm.common.files import parse_toml, read_bytes, toml_entry, write_private
from fedglm.common.identifiers import check_name, is_name
from fedglm.common.limits import MOST_SITES
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.source import Source
from fedglm.protos.site_pb2 import Offer, StudyOffer

Grant = Literal["gram", "scores"]


class Study(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    version: Literal[1] = 1
    name: str
    data: Source
    id_column: str | None = None  # set when sites hold different columns of the same people
    columns: tuple[str, ...] | None = None  # the columns that jobs may use; unset means all
    where: str | None = None  # a SQL condition that rows must meet
    release: tuple[Grant, ...] = ()
    sites: dict[str, str]  # name to pinned fingerprint, this site included
    analysts: dict[str, str]
    rules: Rules = Rules()

    @property
    def partition(self) -> str:
        return "horizontal" if self.id_column is None else "vertical"

    @property
    def digest(self) -> str:
        """Ties an entry in the audit log to the policy that was in force."""
        return sha256(msgspec.json.encode(self, order="sorted")).hex()[:16]


# Each setting's comment, and an example for when it is unset. Tables come last, as TOML requires.
_LAYOUT: dict[str, tuple[str, object]] = {
    "version": (
        "What this site has approved for one study. Edits apply at once, also to running jobs.\n"
        "Deleting the file withdraws the study.",
        None,
    ),
    "name": ("The same as this file's name.", None),
    "id_column": ("Set if the sites hold different columns of the same people.", "patient_id"),
    "columns": ("The only columns that jobs may use. Unset: all.", ["age", "sex"]),
    "where": ("A SQL condition that rows must meet. Unset: all rows.", "consent = 'yes'"),
    "release": (
        "What may leave about each person.\n"
        '"gram": the coordinator gets the outcome and can rebuild much of these columns,\n'
        "  without the ids.\n"
        '"scores": another site of the study gets a score for each linked person.',
        None,
    ),
    "data": ("Where the table is. Only this site reads it.", None),
    "sites": ("Jobs run on exactly these sites, which must hold these keys.", None),
    "analysts": ("Only jobs signed with one of these keys run.", None),
    "rules": ("Disclosure rules. The strictest among the sites govern a job.", None),
}


def study_path(directory: Path, name: str) -> Path:
    return directory / "studies" / f"{check_name(name, 'study')}.toml"


def study_names(directory: Path) -> list[str]:
    return sorted(path.stem for path in directory.glob("studies/*.toml") if is_name(path.stem))


def load_study(directory: Path, name: str) -> Study:
    """As the file is now."""
    path = study_path(directory, name)
    if not path.exists():
        raise FedglmError("policy", f"The study '{name}' is not shared here, or was withdrawn.")
    return _parse(read_bytes(path), path)


def load_studies(directory: Path) -> tuple[dict[str, Study], dict[str, FedglmError]]:
    """The studies in force, and what is wrong with the other files."""
    studies, faults = {}, {}
    for name in study_names(directory):
        try:
            studies[name] = load_study(directory, name)
        except FedglmError as error:
            faults[name] = error
    return studies, faults


def save_study(directory: Path, study: Study) -> Path:
    path = study_path(directory, study.name)
    entries = [
        toml_entry(comment, key, getattr(study, key), example)
        for key, (comment, example) in _LAYOUT.items()
    ]
    text = "\n".join(entries).encode()
    _parse(text, path)  # never store what could not be read back
    write_private(path, text)
    return path


def offer_of(site: str, studies: dict[str, Study]) -> Offer:
    return Offer(
        studies=[
            StudyOffer(
                name=name, sites=study.sites, analysts=study.analysts, partition=study.partition
            )
            for name, study in studies.items()
            if site in study.sites
        ]
    )


@lru_cache(2048)
def _parse(text: bytes, path: Path) -> Study:
    study = parse_toml(text, Study, path)
    if study.name != path.stem:
        raise FedglmError("bad_settings", f"The `name` in {path} is not that of the file.")
    if len(study.sites) > MOST_SITES:
        raise FedglmError("too_large", f"A study has at most {MOST_SITES} sites.")
    for member in (*study.sites, *study.analysts):
        check_name(member, f"member in {path}")
    return study

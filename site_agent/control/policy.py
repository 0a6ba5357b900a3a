"""What a site's operator has approved, one readable TOML file a study."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock

from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import sha256
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import converted, parse_toml, read_bytes, toml_entry, write_private
from fedglm.common.identifiers import check_file_name, check_name, is_name
from fedglm.common.limits import MOST_SITES
from fedglm.common.protocol.rules import Rules
from fedglm.common.study.definition import Definition, SiteMapping
from fedglm.common.study.definition_file import check_mapping
from fedglm.common.study.pinned import encoded
from fedglm.common.tables.source import Source
from fedglm.protos.site_pb2 import Offer

Grant = Literal["gram", "scores"]
VERSION = 2
_UNPINNED = "unpinned"  # how a file spells `columns=None`, so that a lost line is an error
_OFFERED_BYTES = 1 << 20  # of definitions. Past that, analysts are shown only the digest
_ONLY_IF_SET = ("identifiers", "insiders", "definition", "mapping")
_NOT_TERMS = ("analysts", "insiders", "release", "version")
_END = "# The last line. A file without it was cut short, and is refused.\n[end]\n"


class Study(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    version: Literal[1, 2] = 2  # of the file that it was read from
    name: str
    data: Source
    id_column: str | None = None  # set when sites hold different columns of the same people
    # The columns that jobs may use. None until `pin_columns` has listed those of the table.
    columns: tuple[str, ...] | None = None
    identifiers: tuple[str, ...] = ()  # left out of `columns`, and usable only as clusters
    where: str | None = None  # a SQL condition that rows must meet
    release: tuple[Grant, ...] = ()
    sites: dict[str, str]  # name to pinned fingerprint, this site included
    analysts: dict[str, str]
    insiders: dict[str, str] = {}  # by analyst, the site at which they work
    rules: Rules = Rules()
    definition: Definition | None = None
    mapping: SiteMapping | None = None

    @property
    def partition(self) -> str:
        return "horizontal" if self.id_column is None else "vertical"

    @property
    def reading(self) -> bytes:
        """The terms that turn a site's own table into the study's."""
        return msgspec.json.encode([self.id_column, self.where, self.definition, self.mapping])

    def has_terms_of(self, other: "Study") -> bool:
        """Whether they agree in all but their analysts, their grants and their file's format."""
        aside = {name: getattr(other, name) for name in _NOT_TERMS}
        return msgspec.structs.replace(self, **aside) == other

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
    "columns": ("The only columns that jobs may use, whatever else the table gains.", None),
    "identifiers": ("Ids and free text. Jobs may use them only to group rows in clusters.", None),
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
    "insiders": ("Analysts who work at a site. Its rows give others no cover from them.", None),
    "rules": ("Disclosure rules. The strictest among the sites govern a job.", None),
    "definition": ("The study's definition, which must be the same at every site.", None),
    "mapping": ("How this site's table meets the definition.", None),
}


def study_path(directory: Path, name: str) -> Path:
    return directory / "studies" / f"{check_file_name(name, 'study')}.toml"


def study_names(directory: Path) -> list[str]:
    return sorted(path.stem for path in directory.glob("studies/*.toml") if is_name(path.stem))


def load_study(directory: Path, name: str) -> Study:
    """As the file is now."""
    path = study_path(directory, name)
    if not path.exists():
        raise FedglmError.of(Cause.NOT_SHARED, name)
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


@contextmanager
def changing(directory: Path) -> Iterator[None]:
    """Held around each change, so that a site that pins columns cannot undo a withdrawal."""
    with ExitStack() as held:
        with suppress(OSError):  # a study can be withdrawn on a disk too full for a lock file
            held.enter_context(FileLock(directory / "studies.lock"))
        yield


def save_study(directory: Path, study: Study) -> Path:
    """Always in the newest format."""
    path = study_path(directory, study.name)
    terms = msgspec.structs.asdict(study) | {"version": VERSION}
    if study.columns is None:
        terms["columns"] = _UNPINNED
    entries = [
        toml_entry(comment, key, terms[key], example)
        for key, (comment, example) in _LAYOUT.items()
        if terms[key] or key not in _ONLY_IF_SET
    ]
    text = "\n".join([*entries, _END]).encode()
    _parse(text, path)  # never store what could not be read back
    write_private(path, text)
    return path


def offer_of(site: str, studies: dict[str, Study]) -> Offer:
    offer, room = Offer(), _OFFERED_BYTES
    for name, study in studies.items():
        if site in study.sites:
            entry = offer.studies.add(
                name=name, sites=study.sites, analysts=study.analysts, partition=study.partition
            )
            entry.digest = study.definition.digest if study.definition else ""
            if len(content := encoded(study.definition)) <= room:
                entry.definition, room = content, room - len(content)
    return offer


@lru_cache(2048)
def _parse(text: bytes, path: Path) -> Study:
    terms = _whole(parse_toml(text, dict[str, Any], path, VERSION), path)
    study = converted(terms, Study, path)
    for key, term in ("where", study.where), ("id_column", study.id_column):
        if term is not None and not term.strip():
            raise bad_settings(f"`{key}` is empty in {path}. Give it a value, or delete the line.")
    if study.mapping is not None:
        check_mapping(study.mapping, study.definition)
    if any(k not in study.analysts or v not in study.sites for k, v in study.insiders.items()):
        raise bad_settings(f"Each of the `insiders` in {path} must be an analyst, with a site.")
    if study.name != path.stem:
        raise bad_settings(f"The `name` in {path} is not that of the file.")
    if len(study.sites) > MOST_SITES:
        raise FedglmError("too_large", f"A study has at most {MOST_SITES} sites.")
    for member in (*study.sites, *study.analysts):
        check_name(member, f"member in {path}")
    return study


def _whole(terms: dict[str, Any], path: Path) -> dict[str, Any]:
    """The terms of a file that reaches its end. What is lost from one must never widen a study."""
    if terms.setdefault("version", 1) == 1:  # it has no mark, but always ended with this rule
        rules, last = terms.get("rules"), "limit_hessians under [rules]"
        ends = isinstance(rules, dict) and "limit_hessians" in rules
    else:
        ends, last = terms.pop("end", None) == {}, "[end]"
    if not ends:
        raise bad_settings(
            f"{path} does not end with {last}, so it may have been cut short. Restore the file, "
            "or share the study again."
        )
    if terms["version"] != 1 and "columns" not in terms:
        raise bad_settings(f"{path} must list the `columns` that jobs may use.")
    if terms.get("columns") == _UNPINNED:
        del terms["columns"]
    return terms

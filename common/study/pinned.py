"""The definition that every site has pinned: any difference, and what a result records of it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.expressions.writing import to_sql
from fedglm.common.names import joined, listed
from fedglm.common.study.cohort import cohort_parts
from fedglm.common.study.definition import Definition
from fedglm.protos.attempt_pb2 import HeldColumn, Hello
from fedglm.protos.study_pb2 import StudyTerms


def encoded(definition: Definition | None) -> bytes:
    return b"" if definition is None else msgspec.json.encode(definition)


@lru_cache(8)
def decoded(data: bytes) -> Definition | None:
    try:
        return msgspec.json.decode(data, type=Definition) if data else None
    except msgspec.DecodeError:
        raise FedglmError(
            "protocol", "The study's definition is one that this version cannot read. Upgrade."
        ) from None


def agreed_definition(hellos: Sequence[Hello]) -> Definition | None:
    """The site that is named is one that differs from most."""
    pinned = {hello.site: decoded(hello.definition) for hello in hellos}
    digests = {site: each and each.digest for site, each in pinned.items()}
    usual = Counter(digests.values()).most_common(1)[0][0]
    alike = [site for site, digest in digests.items() if digest == usual]
    definition = pinned[alike[0]]
    for site, own in pinned.items():
        if digests[site] != usual:
            raise FedglmError(
                "bad_settings",
                f"{_difference(own, definition, listed(alike))} Every site must share the study "
                "with the same --definition.",
                site,
            ).leaving_as(Cause.OTHER_DEFINITION)
    if definition is not None:
        _check_cohort(definition, hellos)
    return definition


def _difference(own: Definition | None, usual: Definition | None, others: str) -> str:
    if own is None:
        return f"It shared the study without a definition, unlike {others}."
    if usual is None:
        return f"It shared the study with a definition, unlike {others}."
    found = list(_differences(msgspec.to_builtins(own), msgspec.to_builtins(usual), ""))
    return (
        f"Its definition ({own.digest}) is not that of {others} ({usual.digest}): "
        f"{joined(found, 5)}."
    )


def _differences(own: Mapping[str, Any], usual: Mapping[str, Any], path: str) -> Iterator[str]:
    for key in {**usual, **own}:
        here, there = own.get(key), usual.get(key)
        if key == "rules" or (isinstance(here, dict) and isinstance(there, dict)):
            yield from _differences(here or {}, there or {}, f"{path}{key}.")
        elif here != there:
            yield f"{path}{key} is {_shown(here)} here and {_shown(there)} there"


def _shown(value: object) -> str:
    if value is None or isinstance(value, dict):
        return "not set" if value is None else "defined"
    return msgspec.json.encode(value).decode()[:120]


def _check_cohort(definition: Definition, hellos: Sequence[Hello]) -> None:
    """Linked rows are those that every site keeps, so one site is enough for each part."""
    for index in sorted(set.intersection(*(set(each.cohort_left) for each in hellos)))[:1]:
        part = "".join(map(to_sql, cohort_parts(definition)[index : index + 1]))
        raise bad_settings(
            f"No site can apply this part of the definition's `where`: {part}. Each part between "
            "ANDs must use the columns of one site, and not of a site that declares `absent`."
        )


def study_terms(hellos: Sequence[Hello], columns: Sequence[HeldColumn]) -> StudyTerms:
    """Of sites that are known to have the same definition."""
    definition = decoded(hellos[0].definition)
    return StudyTerms(
        definition=encoded(definition).decode(),
        digest=definition.digest if definition else "",
        filtering=[hello.site for hello in hellos if hello.filters],
        left_out=[column.name for column in columns if column.identifies],
    )


def definition_in(terms: StudyTerms) -> Definition | None:
    return decoded(terms.definition.encode())

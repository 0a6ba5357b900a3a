"""Signs that sites code one column in different ways. Each check gives a message, or None."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from fedglm.common.names import as_number, joined, loosely
from fedglm.protos.attempt_pb2 import Values

T = TypeVar("T")
Reports = Mapping[str, Values]  # of one column, by site
# The values of `Values.kind` that are a factor as they stand, and those that are a number.
CATEGORIES = ("text", "boolean", "labelled")
NUMBERS = ("number", "indicator", "scale")

_SYNONYMS = [
    {"yes", "y", "true", "t", "1", "ja", "oui", "si"},
    {"no", "n", "false", "f", "0", "nein", "non"},
    {"male", "m", "man", "men"},
    {"female", "f", "w", "woman", "women"},
    {"positive", "pos", "+"},
    {"negative", "neg", "-"},
]
_ENCODINGS = ("utf-8", "latin-1", "cp1252", "cp1250", "cp1251", "cp1253", "mac_roman")
_MOST_ANSWERS = 6  # a longer list that one site has to itself is of its own wards or towns


def pairs(items: Iterable[T]) -> Iterator[tuple[T, T]]:
    return itertools.combinations(items, 2)


def both_codings(column: str, reports: Reports, one: str, other: str) -> str:
    return (
        f"{column!r} has {_shown(reports[one])} at {one}, and {_shown(reports[other])} at {other}."
    )


def type_clash(column: str, reports: Reports) -> str | None:
    numbers = [site for site in reports if reports[site].kind in NUMBERS]
    words = [site for site in reports if reports[site].kind in CATEGORIES]
    if not (numbers and words):
        return None

    def at(site: str) -> str:
        return f"{site} ({_shown(reports[site])})" if reports[site].levels else site

    return (
        f"{column!r} holds numbers at {at(numbers[-1])} and text at {at(words[-1])}. Have one of "
        f"them recode it, or if both are categories, match them in C({column}, merge={{...}})."
    )


def label_clash(column: str, reports: Reports) -> str | None:
    books = {site: dict(values.labels) for site, values in reports.items() if values.labels}
    for one, other in pairs(books):
        if labels_differ(books[one], books[other]):
            return both_codings(column, reports, one, other)
    return None


def meaning_clash(column: str, reports: Reports) -> str | None:
    """One label on two codes. Under a definition, other words for a code are only a translation."""
    for one, other in pairs(reports):
        mine, theirs = (
            {loosely(name): code for code, name in reports[site].labels.items()}
            for site in (one, other)
        )
        if any(mine[name] != theirs[name] for name in mine.keys() & theirs.keys()):
            return (
                f"{both_codings(column, reports, one, other)} The definition takes the codes as "
                "they are. Make the labels its levels, or have one site recode it in its mapping."
            )
    return None


def labels_differ(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """Whether a code has two labels, or a label two codes."""
    mine, theirs = ({code: loosely(name) for code, name in each.items()} for each in (one, other))
    agreed = {name for _, name in mine.items() & theirs.items()}
    renamed = any(mine[code] != theirs[code] for code in mine.keys() & theirs.keys())
    return renamed or not set(mine.values()) & set(theirs.values()) <= agreed


def shown_labels(labels: Mapping[str, str]) -> str:
    codes = sorted(labels, key=lambda code: (as_number(code) or 0, code))
    return joined([f"{code} = {labels[code]!r}" for code in codes])


def spelling_clash(column: str, reports: Reports) -> str | None:
    """Two levels that differ only in case, spacing, accents, encoding or way of writing."""
    holders = defaultdict(list)
    for site, values in reports.items():
        for level in values.levels:
            holders[level].append(site)
    alike = defaultdict(list)
    for level in holders:
        for form in _forms(level):
            alike[form].append(level)
    for one, other in itertools.chain.from_iterable(map(pairs, alike.values())):
        # A site that holds both 042 and 0042 tells them apart, but both Male and male is a slip.
        slip = loosely(one) == loosely(other) and as_number(one) is None
        if slip or set(holders[one]).isdisjoint(holders[other]):
            return (
                f"{column!r} has {one!r} at {holders[one][0]} and {other!r} at "
                f"{holders[other][0]}. {_remedy(column, reports, one, other)}"
            )
    return None


def wording_clash(column: str, reports: Reports) -> str | None:
    """Different words for what seem the same things, as M and F for male and female."""
    held = {frozenset(values.levels): site for site, values in reports.items()}
    for mine, theirs in pairs(held):
        # Where one site holds levels of both kinds, they are different things.
        only_mine, only_theirs = mine - theirs, theirs - mine
        if not (only_mine and only_theirs) or any(s & only_mine and s & only_theirs for s in held):
            continue
        twins = [
            (one, other)
            for one, other in itertools.product(sorted(only_mine), sorted(only_theirs))
            if _are_synonyms(one, other)
        ]
        if twins or _abbreviate(only_mine, only_theirs) or _are_rival_lists(mine, theirs):
            example = twins[0] if twins else (min(only_mine), min(only_theirs))
            codings = both_codings(column, reports, held[mine], held[theirs])
            return f"{codings} {_remedy(column, reports, *example)}"
    return None


def _forms(level: str) -> list[str | bytes]:
    letters = unicodedata.normalize("NFKD", loosely(level))
    forms: list[str | bytes] = [re.sub("(?<=[a-z])([\u0300-\u036f]|[-_ ](?=[a-z]))", "", letters)]
    for encoding in () if level.isascii() else _ENCODINGS:
        if (written := level.encode(encoding, "ignore")).decode(encoding) == level:
            forms.append(written)
    return list(dict.fromkeys(forms))


def _are_synonyms(one: str, other: str) -> bool:
    """Two single letters may as well be the names of two places."""
    words = {one.casefold(), other.casefold()}
    return len(one + other) > 2 and any(words <= group for group in _SYNONYMS)


def _abbreviate(mine: frozenset[str], theirs: frozenset[str]) -> bool:
    """Whether each of several words begins one of the other side's. Stage I does not begin III."""
    return any(
        len(short) > 1
        and all(
            word.isalpha()
            and word.strip("IVX")
            and any(each.casefold().startswith(word.casefold()) for each in full)
            for word in short
        )
        for short, full in ((mine, theirs), (theirs, mine))
    )


def _are_rival_lists(mine: frozenset[str], theirs: frozenset[str]) -> bool:
    """As many answers at each site and none in common, unless all are numbered, as years are."""
    if {mine, theirs} == {frozenset("01"), frozenset("12")}:
        return True
    numbered = all(re.search("[0-9]", level) for level in mine | theirs)
    return 2 <= len(mine) == len(theirs) <= _MOST_ANSWERS and not (mine & theirs or numbered)


def _shown(values: Values) -> str:
    if values.labels:
        return shown_labels(values.labels)
    ranked = [level for _, level in sorted(zip(values.ranks, values.levels, strict=False))]
    unnamed = "numbers" if values.kind == "number" else "values too rare to name"
    return joined([repr(level) for level in ranked or values.levels]) or unnamed


def _remedy(column: str, reports: Reports, one: str, other: str) -> str:
    levels = sorted({level for values in reports.values() for level in values.levels})
    whole = repr(levels) if len(levels) <= 2 * _MOST_ANSWERS else "[...]"
    return (
        f"If they are different things, write C({column}, levels={whole}). If some mean the same, "
        f"pair them as in C({column}, merge={{{one!r}: [{other!r}]}}). A study's definition "
        "settles this for every job."
    )

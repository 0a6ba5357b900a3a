"""Compares the sites' profiles of a column, and flags what case mix would hardly explain."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from fedglm.common.names import joined, level_text
from fedglm.protos.attempt_pb2 import ColumnSurvey, Survey
from fedglm.protos.study_pb2 import ColumnFlag, Profile

Profiles = Mapping[str, Profile]  # by site
Found = Iterator[tuple[str, list[str], str]]  # a kind, its sites, and what follows the column
# In powers of the square root of 2. Months against years are 7 apart.
_QUARTILES_APART, _SPREADS_APART = 3, 5
# Units that are closer cannot be told from case mix by the numbers alone, but a body's measures
# have known sizes. Each has the words of its name, then the upper quartiles of each unit.
_BODY_MEASURES = [
    ("weight|wt|wgt|bw|gewicht|poids|peso", ("pounds", {15, 16}), ("kilograms", {12, 13})),
    ("temp|temperature|temperatur", ("Fahrenheit", {13}), ("Celsius", {10, 11})),
]


def flags_of(column: str, profiles: Profiles) -> list[ColumnFlag]:
    checks = (_constant, _missing, _scale, partial(_units, column), _coding, _spikes)
    return [
        ColumnFlag(column=column, sites=sites, kind=kind, message=f"{column!r} {words}.")
        for check in checks
        for kind, sites, words in check(dict(sorted(profiles.items())))
    ]


def flags_in(surveys: Mapping[str, Survey | ColumnSurvey]) -> list[ColumnFlag]:
    """Of every column that the sites' surveys have profiles of."""
    by_column: dict[str, dict[str, Profile]] = {}
    for site, survey in surveys.items():
        for column, profile in survey.profiles.items():
            by_column.setdefault(column, {})[site] = profile
    return [flag for column in sorted(by_column) for flag in flags_of(column, by_column[column])]


def _sites(profiles: Profiles, test: Callable[[Profile], bool]) -> list[str]:
    return [site for site, each in profiles.items() if test(each)]


def _constant(profiles: Profiles) -> Found:
    seen = {each.variety for each in profiles.values()}
    odd = [Profile.CONSTANT] if seen & {Profile.VARIED, Profile.DIVERSE} else []
    odd += [Profile.CONSTANT_IN_FEW] if Profile.DIVERSE in seen else []
    if sites := _sites(profiles, lambda each: each.variety in odd):
        words = "has the same value in all or nearly all rows at {}, and varies elsewhere"
        yield "constant", sites, words.format(joined(sites))


def _missing(profiles: Profiles) -> Found:
    sites = _sites(profiles, lambda each: each.gaps == Profile.MANY_GAPS)
    if sites and _sites(profiles, lambda each: each.gaps == Profile.FEW_GAPS):
        yield "missing", sites, f"is mostly missing at {joined(sites)}, unlike elsewhere"


def _scale(profiles: Profiles) -> Found:
    """Another unit multiplies the spread with the values. Sicker or older people do not."""
    sizes = {site: each.magnitude for site, each in profiles.items() if each.HasField("magnitude")}
    apart = [
        (large, small)
        for large, one in sizes.items()
        for small, other in sizes.items()
        if one.low - other.high >= _QUARTILES_APART and one.spread - other.spread >= _SPREADS_APART
    ]
    if apart:
        large, small = (sorted(set(side)) for side in zip(*apart, strict=True))
        words = (
            f"is many times larger at {joined(large)} than at {joined(small)}, as in other units"
        )
        yield "scale", min(large, small, key=len), words


def _units(column: str, profiles: Profiles) -> Found:
    sizes = {site: p.magnitude.high for site, p in profiles.items() if p.HasField("magnitude")}
    for names, (unit, large), (other_unit, small) in _BODY_MEASURES:
        one, other = ([site for site in sizes if sizes[site] in usual] for usual in (large, small))
        if one and other and re.search(f"(?i)(?<![a-z])(?:body)?(?:{names})(?![a-z])", column):
            words = f"looks like {unit} at {joined(one)}, and like {other_unit} at {joined(other)}"
            yield "scale", min(one, other, key=len), words


def _coding(profiles: Profiles) -> Found:
    by_codes: dict[tuple[int, ...], list[str]] = {}
    for site, each in profiles.items():
        if each.codes:
            by_codes.setdefault(tuple(each.codes), []).append(site)
    usual = sorted(by_codes, key=lambda codes: (-len(by_codes[codes]), -len(codes)))
    for index, codes in enumerate(usual):
        for other in usual[:index]:
            # A site that has every code shows that they are one set, of which others lack some.
            covered = any({*codes, *other} <= set(each) for each in usual)
            if not covered and _are_recoded(codes, other):
                here, there = (f"{_shown(c)} at {joined(by_codes[c])}" for c in (codes, other))
                yield "coding", by_codes[codes], f"is coded {here}, and {there}"
                break


def _are_recoded(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Two ways to write yes and no, or the same codes counted from 0 and from 1."""
    if max(*one, *other) <= 2 and max(len(one), len(other)) <= 2:
        return min(*one, *other) <= 0  # 1 here and 2 there may just number the sites
    lower, upper = sorted([one, other])
    return lower[0] == 0 and tuple(code + 1 for code in lower) == upper


def _spikes(profiles: Profiles) -> Found:
    for code in sorted({code for each in profiles.values() for code in each.spikes}):
        sites = [site for site, each in profiles.items() if code in each.spikes]
        measured = _sites(profiles, lambda each: each.HasField("magnitude"))
        if code or set(measured) - set(sites):  # zeros that every site has are taken as real
            words = f"has a spike at {level_text(code)}, which may stand for missing"
            yield "spike", sites, f"{words}, at {joined(sites)}"


def _shown(codes: tuple[int, ...]) -> str:
    return "/".join(map(str, codes))

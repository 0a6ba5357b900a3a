"""Which of a definition's levels a job's rows have. As in R, a level that none has is dropped.

A site names only the levels that it holds often. Whether anyone has the others is found from a
sum over the sites, which is needed only when there are such levels. The number of sites that
hold a rare level is nearly its count, so a coordinator gets a sum that hides it.
"""

import secrets
from collections.abc import Mapping
from copy import deepcopy

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.protos.attempt_pb2 import Survey, Values

Surveys = dict[str, Survey]


def unnamed_levels(surveys: Mapping[str, Survey]) -> Survey:
    unnamed = Survey()
    for name in {name for survey in surveys.values() for name in survey.variables}:
        reports = _reports(surveys, name)
        named = {level for values in reports for level in values.levels}
        if levels := [level for level in reports[0].declared if level not in named]:
            unnamed.variables[name].levels.extend(levels)
    return unnamed


def level_pairs(unnamed: Survey) -> list[tuple[str, str]]:
    """Each variable and level, in the order of the sum."""
    variables = unnamed.variables
    return [(name, level) for name in sorted(variables) for level in variables[name].levels]


def at_random(held: Floats) -> Words:
    """A random word for each level held. Modulo 2^64, a sum of several is as random as one."""
    return np.array([secrets.randbits(64) if each else 0 for each in held], np.uint64)


def with_held(surveys: Mapping[str, Survey], unnamed: Survey, sums: Floats | Words) -> Surveys:
    """With each level that some site holds named in the first survey that has its variable."""
    result = deepcopy(dict(surveys))
    for (name, level), total in zip(level_pairs(unnamed), sums, strict=True):
        if total > 0.5:
            _reports(result, name)[0].levels.append(level)
    return result


def declared_levels(reports: Mapping[str, Values]) -> list[str] | None:
    """None for a variable that no definition declares."""
    declared = next((values.declared for values in reports.values() if values.declared), None)
    named = {level for values in reports.values() for level in values.levels}
    return None if declared is None else [level for level in declared if level in named]


def _reports(surveys: Mapping[str, Survey], name: str) -> list[Values]:
    found = (surveys[site].variables for site in sorted(surveys))
    return [variables[name] for variables in found if name in variables]

"""The disclosure rules. Each site sets its own, and the strictest of each governs a job."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min_rows: Count = 10
    min_rows_per_parameter: Count = 3
    max_levels: Count = 100
    min_group: Count = 5  # Hessians at a few points give back the covariates of a smaller group
    min_effective_rows: Count = 10  # one row with most of the weight would be readable
    max_power: Count = 3  # and so would the largest value under a high power
    limit_hessians: bool = True

    def is_small(self, count: Any) -> Any:
        """Of a count, or of each in an array."""
        return (count > 0) & (count < self.min_group)


NO_RULES = Rules(0, 0, 100_000, 0, 0, 100, False)


def strictest(sites: Iterable[Rules]) -> Rules:
    every = list(sites)
    return Rules(
        min_rows=max(rules.min_rows for rules in every),
        min_rows_per_parameter=max(rules.min_rows_per_parameter for rules in every),
        max_levels=min(rules.max_levels for rules in every),
        min_group=max(rules.min_group for rules in every),
        min_effective_rows=max(rules.min_effective_rows for rules in every),
        max_power=min(rules.max_power for rules in every),
        limit_hessians=any(rules.limit_hessians for rules in every),
    )


def governing(method: str, rules: Rules) -> Rules:
    """Under `gram` the rows themselves are released, so rules on their sums protect nothing."""
    if method == "gram":
        return msgspec.structs.replace(NO_RULES, max_levels=rules.max_levels)
    return rules

"""One model's sums over one set of rows, as a job has them now or the ledger had them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from fedglm.site_agent.disclosure.vectors import Use, UsedRows

Key = tuple[str, str]  # of a vector: its rows, and its name


@dataclass(frozen=True, eq=False)
class Summed:
    """A use, and the rows that it had or has."""

    use: Use
    rule: str  # how its rows were chosen: the same at every site
    rows: str  # which rows that gave here. Uses with the same rows share their vectors
    records: UsedRows  # those rows as today's table has them, in its order

    @cached_property
    def keys(self) -> dict[Key, Key]:
        """For each vector's key at all sites, its key at this one."""
        return {(self.rule, name): (self.rows, name) for name in self.use.vectors}


def columns_told_of(sums: Iterable[Summed]) -> set[str]:
    return {column for each in sums for column in each.use.about}

"""A site's table as the study defines it, row for row, and the cells that do not fit."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import polars as pl

from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.expressions.tree import columns_of
from fedglm.common.names import Names, fold
from fedglm.common.study.definition import Definition, Recipe, SiteMapping
from fedglm.common.study.making import Made, Maker, RowCheck, source_tree
from fedglm.common.tables import spellings
from fedglm.common.tables.forms import quoted_cells
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import Table

_EXAMPLES = 5
T = TypeVar("T")


@dataclass(frozen=True)
class Conformed:
    """`table` has the study's columns that the site can make, then the rest of its own."""

    table: Table
    made: dict[str, Made]  # the study's columns, those with faults included
    _wide: pl.LazyFrame  # the site's own columns, and the inputs of those that it makes

    def misfits(self, rows: Mapping[str, tuple[pl.Expr, pl.Expr]]) -> dict[str, FedglmError]:
        """A fault for each column that has cells which do not fit, found in one pass.

        `rows` says for each column, over `table`, in which rows its values must be readable, and
        in which they must be in range too.
        """
        tests = [(name, test) for name in rows for test in self.made[name].tests]
        if not tests:
            return {}
        # Tests read the site's own columns, which the study's then replace.
        found = {f"\0fails {i}": test.fails for i, (_, test) in enumerate(tests)}
        found |= {f"\0cell {i}": test.cell for i, (_, test) in enumerate(tests)}
        frame = _with_study_columns(self._wide, self.made, found)
        fails = [
            pl.col(f"\0fails {i}") & rows[name][test.of_range]
            for i, (name, test) in enumerate(tests)
        ]
        counts = frame.select(each.sum() for each in fails).collect(engine="streaming").row(0)
        faults: dict[str, FedglmError] = {}
        for index, ((name, test), count) in enumerate(zip(tests, counts, strict=True)):
            if count and name not in faults:
                first = frame.with_row_index("\0row").filter(fails[index]).head(_EXAMPLES)
                cells = first.select("\0row", f"\0cell {index}").collect().rows()
                faults[name] = self._misfit(name, test, count, cells)
        return faults

    def _misfit(
        self, name: str, test: RowCheck, count: int, cells: list[tuple[int, str | float]]
    ) -> FedglmError:
        places = quoted_cells(cells, self.table.lines)
        return bad_data(
            f"Column '{name}' has values that {test.cause}. The site's operator should correct "
            "them, or convert them or list them as missing in its mapping.",
            private=f"{count:,} in all: {places}{', ...' if count > len(cells) else '.'}",
        )


def exact_columns(
    definition: Definition, mapping: SiteMapping | None, id_column: str | None
) -> list[str]:
    """The site's columns that must be read as they are spelt: ids, and levels such as NA."""
    exact = [id_column] if id_column and definition.column(id_column) is None else []
    for name, recipe in _recipes(definition, mapping):
        column = definition.columns[name]
        spelt = {*column.level_names, *recipe.values}
        is_id = column.type == "id" or fold(name) == fold(id_column or "")
        if is_id or not spelt.isdisjoint(spellings.MISSING):
            exact.append(recipe.source or name)
            try:
                exact += columns_of(source_tree(name, recipe, Names([])))
            except FedglmError:
                continue  # it may be a name that SQL would need in quotes
    return exact


def conform(
    raw: Table, definition: Definition, mapping: SiteMapping | None, mark: Mark | None = None
) -> Conformed:
    """A column that the table lacks, and that the mapping does not make, is left out."""
    maker, made, faults = Maker(raw, mark), dict[str, Made](), dict[str, FedglmError]()
    for name, recipe in _recipes(definition, mapping):
        if recipe == Recipe() and maker.names.find(name) is None:
            continue
        try:
            made[name] = maker.make(name, definition.columns[name], recipe)
        except FedglmError as error:  # its words may quote the mapping, which stays at the site
            made[name] = Made(pl.lit(None, pl.String), "empty")
            faults[name] = bad_data(
                f"Column '{name}' cannot be made from the table as the definition asks. The "
                "site's operator, whose log says why, should correct the table or its mapping.",
                private=f"{error.message} {error.private}".strip(),
            )
    inputs = [expr for each in made.values() for expr in each.inputs.values()]
    wide = raw.frame.with_columns(inputs) if inputs else raw.frame
    replaced = set(map(fold, made))
    rest = [name for name in raw.kinds if fold(name) not in replaced]
    kinds = {name: each.kind for name, each in made.items()} | _only(raw.kinds, rest)
    codings = {name: each.coding for name, each in made.items() if each.coding}
    table = replace(
        raw,
        frame=_with_study_columns(wide, made, {}).select(pl.selectors.by_name(list(kinds))),
        kinds=kinds,
        faults=faults | _only(raw.faults, rest),
        words=_only(raw.words, rest),
        meanings={name: each.meanings for name, each in made.items() if each.meanings},
        codings=codings | _only(raw.codings, rest),
    )
    return Conformed(table, made, wide)


def checked_table(
    raw: Table, definition: Definition, mapping: SiteMapping | None, mark: Mark | None = None
) -> Table:
    """With a fault for each column that does not fit in some row, whatever the cohort."""
    conformed, every = conform(raw, definition, mapping, mark), pl.lit(True)
    misfits = conformed.misfits(dict.fromkeys(conformed.made, (every, every)))
    return replace(conformed.table, faults=conformed.table.faults | misfits)


def _recipes(definition: Definition, mapping: SiteMapping | None) -> Iterator[tuple[str, Recipe]]:
    recipes = {fold(name): each for name, each in mapping.columns.items()} if mapping else {}
    return ((name, recipes.get(fold(name), Recipe())) for name in definition.columns)


def _with_study_columns(
    wide: pl.LazyFrame, made: Mapping[str, Made], more: Mapping[str, pl.Expr]
) -> pl.LazyFrame:
    columns = {name: each.expr for name, each in made.items()} | dict(more)
    return wide.with_columns(expr.alias(name) for name, expr in columns.items())


def _only(entries: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: entries[name] for name in names if name in entries}

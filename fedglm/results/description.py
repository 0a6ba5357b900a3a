"""What a study's columns hold, as far as the disclosure rules allow it to be said."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fedglm.common.disclosure.concerns import as_fields, as_notes
from fedglm.display import text
from fedglm.display.markup import paragraphs, table
from fedglm.display.text import Grid, Text
from fedglm.inference.estimates import optional
from fedglm.protos import result_pb2
from fedglm.report.cohort import cohort_text
from fedglm.report.definition import term_fields, term_notes
from fedglm.report.summary import SPLITS

if TYPE_CHECKING:
    import pandas as pd

_FIGURES = ("present", "missing", "mean", "std_dev")


class Description:
    def __init__(self, message: result_pb2.Description) -> None:
        self.message = message
        self.partition = message.partition
        self.sites = list(message.sites)
        self.rows: int | None = optional(message, "rows")
        self.where = cohort_text(message)
        self.clashes = list(message.clashes)
        self.held = as_fields(message.held)
        self._terms = term_fields(message.terms)
        self.flags: list[dict[str, Any]] = self._terms["flags"]

    def to_dict(self) -> dict[str, Any]:
        columns = [
            {
                "name": column.name,
                "sites": list(column.sites),
                "kind": column.kind,
                **{name: optional(column, name) for name in _FIGURES},
                "levels": [{"name": v.name, "count": optional(v, "count")} for v in column.levels],
                "more_levels": column.more_levels,
            }
            for column in self.message.columns
        ]
        study = {
            "partition": self.partition,
            "sites": self.sites,
            "rows": self.rows,
            "where": self.where,
            "held": self.held,
        }
        return {**study, "columns": columns, "clashes": self.clashes, **self._terms}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        fields = ["name", "sites", "kind", *_FIGURES, "levels", "more_levels"]
        return pd.DataFrame(self.to_dict()["columns"], columns=fields).set_index("name")

    def summary(self) -> Text:
        notes = "\n".join(map(text.printable, self._notes()))
        return Text(f"{text.printable(self._heading())}\n\n{self._grid()}\n\n{notes}")

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return paragraphs([self._heading()]) + table(self._grid()) + paragraphs(self._notes())

    def _heading(self) -> str:
        rows = "" if self.rows is None else f"{text.counted(self.rows, 'row')} at "
        split = SPLITS.get(self.partition, "their tables")
        sites = text.counted(len(self.sites), "site")
        return f"{rows}{sites} holding {split}: {text.joined(self.sites)}"

    def _notes(self) -> list[str]:
        withheld = "A blank figure does not apply, or is withheld by the disclosure rules."
        clashes = [f"Clash: {clash}" for clash in self.clashes]
        cohort = [f"Cohort: {self.where}"] if self.where else []
        return [
            *cohort,
            *term_notes(self.message.terms),
            *clashes,
            *as_notes(self.message.held),
            withheld,
        ]

    def _grid(self) -> Grid:
        rows = [
            [
                column.name,
                column.kind,
                "all" if len(column.sites) == len(self.sites) else text.joined(column.sites, 3),
                _levels(column),
                text.count(optional(column, "present")),
                text.count(optional(column, "missing")),
                text.figure(optional(column, "mean")),
                text.figure(optional(column, "std_dev")),
            ]
            for column in self.message.columns
        ]
        header = ["Column", "Type", "Sites", "Levels", "Present", "Missing", "Mean", "Std. dev."]
        return Grid(header, rows, names=4)


def _levels(column: result_pb2.ColumnSummary) -> str:
    named = [
        text.shorten(level.name, 30) + (f" ({level.count:,})" if level.HasField("count") else "")
        for level in column.levels
    ]
    unnamed = ["rare values"] if column.more_levels and (named or column.kind != "number") else []
    return text.joined([*named, *unnamed], 6)

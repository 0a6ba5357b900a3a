"""What the results that consist of a few tables have in common."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from fedglm.common.disclosure.concerns import as_fields, as_notes
from fedglm.common.study.pinned import definition_in
from fedglm.display.markup import Markup, join, paragraphs
from fedglm.display.text import Text, printable
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import SurvivalResult, Table1Result
from fedglm.report.cohort import cohort_text, complete_in
from fedglm.report.definition import term_fields, term_notes
from fedglm.report.document import Exhibit, document
from fedglm.report.labels import Label
from fedglm.results.model_file import write_tables, write_whole


class Exhibited:
    study: str

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        raise NotImplementedError

    def exhibits(self) -> list[Exhibit]:
        raise NotImplementedError

    def charts(self) -> list[Markup]:
        return []

    def cohort(self) -> list[str]:
        """Which people it is of, if its tables do not say."""
        return []

    def captioned(self) -> list[Exhibit]:
        """The tables, for a page whose heading does not name their cohort."""
        return [each._replace(notes=[*self.cohort(), *each.notes]) for each in self.exhibits()]

    def sections(self) -> Markup:
        """The charts and tables, for a page that has the reports' styles."""
        return join([*self.charts(), *(each.section() for each in self.captioned())])

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def summary(self) -> Text:
        return Text("\n\n".join(each.text() for each in self.exhibits()))

    def report(self, path: str | PathLike[str]) -> None:
        write_whole(Path(path), self.html().encode())

    def write_tables(self, folder: str | PathLike[str]) -> None:
        """A CSV file for each table."""
        write_tables(folder, self.exhibits())

    def html(self) -> str:
        exhibits = self.exhibits()
        return document(exhibits[0].title, self.study, Markup(), *(e.section() for e in exhibits))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return join(each.section() for each in self.captioned())


class Tabulated(Exhibited):
    """Table 1 or survival curves."""

    title: str

    def __init__(self, message: Table1Result | SurvivalResult, model: Model) -> None:
        self.study, self._terms, self._held = message.study, message.terms, message.held
        self._definition = definition_in(message.terms)
        self.where = cohort_text(model)
        self.complete = complete_in(model)
        self.held = as_fields(message.held)

    def to_dict(self) -> dict[str, Any]:
        cohort = {"study": self.study, "where": self.where, "complete": self.complete}
        return {**cohort, "held": self.held, **term_fields(self._terms)}

    def cohort(self) -> list[str]:
        said = [f"Cohort: {self.where}."] if self.where else []
        if self.complete:
            said.append(f"Only people with a value in {', '.join(self.complete)}.")
        return said

    def summary(self) -> Text:
        return Text("\n".join([super().summary(), *map(printable, self._notes())]))

    def html(self) -> str:
        sections = [*self.charts(), *(each.section() for each in self.exhibits())]
        return document(self.title, self.study, paragraphs(self._notes()), *sections)

    def _label(self, column: str) -> Label:
        declared = self._definition.column(column) if self._definition else None
        return Label(declared.label or column, declared.unit or "") if declared else Label(column)

    def _notes(self) -> list[str]:
        return [*self.cohort(), *term_notes(self._terms), *as_notes(self._held)]

"""What Table 1 and survival curves share: their text, their page and their CSV files."""

from typing import Any

from fedglm.common.disclosure.concerns import as_fields, as_notes
from fedglm.common.study.terms import definition_in
from fedglm.display.markup import paragraphs
from fedglm.display.text import Text, printable
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import SurvivalResult, Table1Result
from fedglm.report.document import document
from fedglm.report.labels import Label
from fedglm.report.terms import term_fields, term_notes
from fedglm.results.exhibited import Exhibited


class Tabulated(Exhibited):
    title: str

    def __init__(self, message: Table1Result | SurvivalResult, model: Model) -> None:
        from fedglm.common.expressions.writing import to_sql

        self.study, self._terms, self._held = message.study, message.terms, message.held
        self._definition = definition_in(message.terms)
        self.where = to_sql(model.where) if model.HasField("where") else None
        self.complete = list(model.complete)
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

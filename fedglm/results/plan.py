"""The results of a plan's items, and the one report of them all."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

from fedglm.common.disclosure.concerns import as_fields, as_notes
from fedglm.common.errors import FedglmError, unsupported
from fedglm.common.protocol.plans import task_name
from fedglm.display.markup import Markup
from fedglm.display.text import Text, printable
from fedglm.inference.estimates import plain
from fedglm.inference.subgroups import Subgroups, subgroups
from fedglm.protos import result_pb2
from fedglm.protos.job_pb2 import Item
from fedglm.report.document import Exhibit
from fedglm.report.paper import Paper
from fedglm.results.exhibited import Exhibited
from fedglm.results.model_file import paths_in, write_tables
from fedglm.results.result import Result
from fedglm.results.standardised import Standardised
from fedglm.results.survival import Survival
from fedglm.results.table1 import Table1
from fedglm.results.validated import Validated


def item_result(outcome: result_pb2.Outcome) -> Any:
    """The result of any task that can be an item of a plan."""
    match outcome.WhichOneof("kind"):
        case "fit":
            return Result(outcome.fit)
        case "standardised":
            return Standardised(outcome.standardised)
        case "table1":
            return Table1(outcome.table1)
        case "survival":
            return Survival(outcome.survival)
        case "validated":
            return Validated(outcome.validated)
    raise unsupported("This kind of result is unknown. Upgrade fedglm.")


class PlanResult(Exhibited, Mapping[str, Any]):
    """Maps the name of each item that succeeded to its result. `failures` has the others."""

    def __init__(self, found: result_pb2.PlanResult) -> None:
        self._found = found
        self.job_id, self.study, self.title = found.job_id, found.study, found.title
        self.held = as_fields(found.held)
        self.failures = {
            each.item.name: FedglmError.from_failure(each.failure)
            for each in found.items
            if each.HasField("failure")
        }
        self._results = {
            each.item.name: item_result(each.outcome)
            for each in found.items
            if each.HasField("outcome")
        }

    def __getitem__(self, name: str) -> Any:
        if name in self.failures:
            raise KeyError(f"{name} failed. {self.failures[name]}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @cached_property
    def subgroups(self) -> dict[str, Subgroups]:
        """By the name of the item, such as "Main, by sex"."""
        return {
            each.item.name: subgroups(each.outcome.fit, each.item.exposure, each.item.by)
            for each in self._found.items
            if each.item.role == Item.SUBGROUPS and each.HasField("outcome")
        }

    def to_dict(self) -> dict[str, Any]:
        items = [self._item_fields(each.item) for each in self._found.items]
        about = {"job_id": self.job_id, "study": self.study, "title": self.title}
        return about | {"items": items, "failed": list(self.failures), "held": self.held}

    def exhibits(self) -> list[Exhibit]:
        return self._paper.exhibits

    def sections(self) -> Markup:
        return self._paper.sections()

    def summary(self) -> Text:
        held = "\n".join(map(printable, as_notes(self._found.held)))
        return Text("\n\n".join(filter(None, [super().summary(), held])))

    def html(self) -> str:
        return self._paper.html()

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes a model file for each fit."""
        models = {name: each for name, each in self.items() if hasattr(each, "save")}
        for name, path in zip(models, paths_in(folder, models, ".json"), strict=True):
            models[name].save(path)

    def write_tables(self, folder: str | PathLike[str]) -> None:
        """Writes a CSV file for each table and curve."""
        write_tables(folder, [*self._paper.exhibits, *self._paper.appendix])

    @cached_property
    def _paper(self) -> Paper:
        others = {
            name: (e.captioned(), e.charts())
            for name, e in self.items()
            if not isinstance(e, Result)
        }
        return Paper(self._found, self.subgroups, others)

    def _item_fields(self, item: Item) -> dict[str, Any]:
        error, groups = self.failures.get(item.name), self.subgroups.get(item.name)
        fields: dict[str, Any] = {
            "name": item.name,
            "task": task_name(item.task),
            "role": Item.Role.Name(item.role).lower(),
            "of": item.of or None,
            "result": None if error else self[item.name].to_dict(),
            "error": error
            and {"reason": error.reason, "message": error.message, "site": error.site},
        }
        if groups:
            fields["interaction"] = plain(groups.interaction)
            fields["subgroups"] = [
                {"level": level, **(effect._asdict() if effect else {}), "term": term}
                for level, term, effect in groups.effects
            ]
        return fields

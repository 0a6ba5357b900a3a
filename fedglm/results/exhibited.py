"""What the results that consist of a few tables have in common."""

import json
import textwrap
from os import PathLike
from pathlib import Path
from typing import Any

from fedglm.display.markup import Markup, join
from fedglm.display.text import Text, printable
from fedglm.report.document import Exhibit, document
from fedglm.results.model_file import write_whole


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
        return Text("\n\n".join(map(_as_text, self.exhibits())))

    def report(self, path: str | PathLike[str]) -> None:
        write_whole(Path(path), self.html().encode())

    def write_tables(self, folder: str | PathLike[str]) -> None:
        """A CSV file for each table."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for each in self.exhibits():
            write_whole(Path(folder) / each.file_name, each.csv())

    def html(self) -> str:
        exhibits = self.exhibits()
        return document(exhibits[0].title, self.study, Markup(), *(e.section() for e in exhibits))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return join(each.section() for each in self.captioned())


def _as_text(exhibit: Exhibit) -> str:
    notes = (textwrap.fill(printable(note), 100) for note in exhibit.notes)
    return "\n".join([printable(exhibit.title), "", str(exhibit.grid), *notes])

"""The frame of any report: one page with no scripts, which asks nothing of the network."""

import base64
import codecs
import io
import re
import textwrap
from collections.abc import Sequence
from datetime import date
from importlib.resources import files
from typing import NamedTuple

from fedglm.common.study.definition import UNNAMED_STUDY
from fedglm.display.markup import Markup, paragraphs, table, tag
from fedglm.display.text import Grid, printable, unused

_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


class Exhibit(NamedTuple):
    """A titled table, which the page shows and a CSV file holds."""

    title: str
    grid: Grid
    notes: Sequence[str] = ()
    exact: Grid | None = None  # for the CSV file, if `grid` rounds figures that users compute with

    def csv(self) -> bytes:
        import polars as pl

        from fedglm.common.tables.export import write_csv

        grid, content = self.exact or self.grid, io.BytesIO()
        content.write(codecs.BOM_UTF8)  # without it, Excel does not read the file as UTF-8
        rows = [[cell or None for cell in row] for row in grid.rows]
        names: list[str] = []
        for heading in grid.header:  # an exposure's name may repeat one, which polars refuses
            names.append(unused(heading, names))
        write_csv(pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row"), content)
        return content.getvalue()

    def text(self) -> str:
        notes = (textwrap.fill(printable(note), 100) for note in self.notes)
        return "\n".join([printable(self.title), "", str(self.grid), *notes])

    def heading(self) -> Markup:
        """The title, with a link that has the CSV file inside it."""
        address = f"data:text/csv;base64,{base64.b64encode(self.csv()).decode()}"
        link = tag("a", "CSV", href=address, download=f"{file_stem(self.title)}.csv")
        return tag("div", tag("h2", self.title), link, class_="heading")

    def section(self) -> Markup:
        return tag(
            "section", self.heading(), table(self.grid), paragraphs(self.notes, class_="note")
        )


def file_stem(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())[:60].strip("-")


def document(title: str, study: str, introduction: Markup, *parts: str, fitted: str = "") -> str:
    from importlib.metadata import version

    style = Markup(files("fedglm.report").joinpath("report.css").read_text(encoding="utf-8"))
    written = f"Written on {date.today()} by fedglm {version('fedglm')}."
    written = f"Fitted on {fitted}. {written}" if fitted else written
    source = tag("p", written if study in ("", UNNAMED_STUDY) else f"Study: {study}. {written}")
    main = tag("main", tag("header", tag("h1", title), source, introduction), *parts)
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', main), lang='en')}\n"

"""CSV, TSV and their kin. The first rows give the separator and the header."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.tables import layout, parsing, spellings
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Raw, check_size, damaged, name_key

_LONGEST_CELL = 1 << 20
_SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas are also found inside cells
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t ,;:|~^])"?[,;\t]*\r?\n', re.I)


def read(path: Path, source: Source, exact: set[str]) -> Raw:
    data = _table_text(_as_utf8(_unpack(path), source.encoding))
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    separator = _separator(data)
    top = layout.sample(_rows(data, separator))
    header, start = layout.find_header(top, exact)
    names = top[header]
    if re.match(rb'".*\n"', data) and _has_row_names(names, top[start:]):
        names = ["", *names]
    keys = [str(i) for i, name in enumerate(names) if name_key(name) not in exact]

    # Polars is quick, but takes only rows that are well formed and of the header's length.
    text = parsing.scan(data, separator, start, len(names))
    try:
        first = text.head(len(top) - start).collect().rows()
        regular = layout.sample([cell or "" for cell in row] for row in first) == top[start:]
        frame, marks = parsing.with_numbers(text, keys, source.decimal)
        regular &= not (separator in marks or parsing.has_short_rows(frame, data, separator, start))
    except (pl.exceptions.PolarsError, OSError):  # polars takes a leading "x^" for compression
        regular = False
    ragged: dict[int, int] = {}
    if not regular:
        data, ragged = _rewrite(data, separator, start, names)
        text = parsing.scan(data, separator, 1, len(names))
        frame, marks = parsing.with_numbers(text, keys, source.decimal)
    raw = layout.trim(frame, names, header, start)
    for line, cells in ragged.items():
        if raw.lines is not None and (raw.lines >= line).any():  # a remark may have any length
            raise bad_data(
                f"Line {line} has {cells} cell{'s' * (cells > 1)} where the header has "
                f"{len(names)}. The file may be cut short, or a cell may hold the separator "
                "without quotes around it."
            )
    return replace(raw, assume_point=separator == ",", marks=marks)


def _unpack(path: Path) -> bytes:
    check_size(size=path.stat().st_size)
    data = path.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while file.read(1 << 20):  # measured first, so that a bomb never fills memory
                check_size(size=file.tell())
        return gzip.decompress(data)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise damaged("gzip", error) from None


def _as_utf8(data: bytes, encoding: str | None) -> bytes:
    from ftfy import guess_bytes

    try:
        text = data.decode(encoding) if encoding else guess_bytes(data)[0]
        return text.removeprefix("\ufeff").encode()
    except UnicodeError:
        raise _not_text() from None


def _not_text() -> FedglmError:
    return bad_data(
        "The file is not text in the expected encoding, nor another format that fedglm "
        "reads. Give its --encoding, or save it as CSV UTF-8."
    )


def _table_text(data: bytes) -> bytes:
    """Refuses what is no table at all, and drops what follows the last line."""
    top = data[:4096]
    if b"\0" in top.split(b"\n")[0]:
        raise _not_text()
    if re.match(rb'\s*(<[?!]|<html|<table|%PDF|[\[{]\s*["{\[]|(RDX.\n)?X\n\0)', top, re.I):
        raise bad_data("The file is HTML, XML, JSON, PDF or R data. Save it as CSV.")
    if data.endswith((b"\n\n", b"\n\r\n", b"\x1a")):
        data = data.rstrip(b"\r\n\x1a") + b"\n"
    return data


def _rows(data: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    # Padding after a closing quote is harmless, but the strict parser would refuse it.
    padded = re.compile(rf'" +(?=[{re.escape(separator)}]|\r?$)')
    unpadded = (padded.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise bad_data(
            f"A quotation mark at or before line {reader.line_num} is misplaced or never closed, "
            "or a cell is over 1 MiB. The file may be cut short. Export it again.",
            private=str(error),
        ) from None


def _separator(data: bytes) -> str:
    """The one that cuts the most rows into the same number of cells."""
    if declared := _SEPARATOR_LINE.match(data):
        return declared[1].decode()
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    top = [line for _, line in zip(range(60), lines, strict=False) if line.strip()]
    unquoted = re.sub(r'"[^"]*"', "x", "".join(top)).splitlines() or [""]

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in unquoted)
        return max((rows for count, rows in counts.items() if count), default=0)

    best = max(_SEPARATORS, key=agreement)
    if not agreement(best):
        return " " if all(" " in line.strip() for line in unquoted) else ","
    return best


def _has_row_names(names: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """R's write.table puts a quoted row name before each row, and nothing above them."""
    firsts = {row[0] for row in body if len(row) == len(names) + 1 and row[-1]}
    return 0 < len(firsts) == sum(map(any, body))


def _rewrite(
    data: bytes, separator: str, start: int, names: Sequence[str]
) -> tuple[bytes, dict[int, int]]:
    """Well-formed rows of equal length below one line of heading, and the lengths that were not."""
    width = len(names)
    named = max(i for i, name in enumerate(names, 1) if name)
    ragged: dict[int, int] = {}
    with io.TextIOWrapper(buffer := io.BytesIO(), "utf-8", newline="") as out:
        writer = csv.writer(out, delimiter=separator)
        writer.writerow(["heading"])
        for line, row in enumerate(_rows(data, separator), 1):
            if line <= start:
                continue
            if len(row) != width:
                check_size(rows=line, columns=width)
                extra = row[width:] if len(row) >= named else row
                if not ragged and "".join(extra).strip(spellings.PADDING):
                    ragged[line] = len(row)
                row = row[:width] + [""] * (width - len(row))
            writer.writerow(row)
        out.flush()
        return buffer.getvalue(), ragged

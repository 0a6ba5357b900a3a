"""CSV, TSV and their kin.

The first rows give the separator, the header and a guess at which columns are plain numbers.
Polars then reads every row strictly, and a column whose guess fails is read as text instead.
"""

import contextlib
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedglm.common.errors import FedglmError
from fedglm.common.tables import layout, spellings
from fedglm.common.tables.source import Mark, Source
from fedglm.common.tables.table import MOST_CELLS, Raw, check_size, damaged, name_key

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas are also found inside cells
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t ,;:|~^])"?[,;\t]*\r?\n', re.I)
_WHOLE = re.compile(r"[-+]?[0-9]{1,15}")
_PLAIN = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_CODE = re.compile(spellings.CODE)
_SHOWS_NO_MARK = re.compile(rf"[^.,]*$|{spellings.EITHER_MARK}|{spellings.TWO_ANSWERS}")
_COMMA_IN_NUMBER = re.compile(",(?<=[0-9],)[0-9]")
_MISSING = frozenset(spellings.MISSING)
_LONGEST_CELL = 1 << 20
_CACHED_BYTES = 1 << 17  # few enough to stay in the processor's cache

Schema = dict[str, type[pl.DataType]]


def read(path: Path, source: Source, exact: set[str]) -> Raw:
    data = _table_text(_as_utf8(_unpack(path), source.encoding))
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    separator = _separator(data)
    top = layout.sample(_rows(data, separator))
    if _SEPARATOR_LINE.match(data):
        top[0] = []
    header, start = layout.find_header(top, exact)
    names, body = top[header], [row for row in top[start:] if any(row)]
    if data.startswith(b'"') and b'\n"' in data[:_LONGEST_CELL] and _has_row_names(names, body):
        names = ["", *names]
    check_size(columns=len(names))

    body = [row for row in body if len(row) >= len(names)]
    schema, mark, shown = _guess_types(separator, names, body, source.decimal, exact)
    frame = _parse_regular(data, separator, start, schema, mark)
    ragged: dict[int, int] = {}
    if frame is None:
        data, ragged = _rewrite(data, separator, start, names)
        frame = _parse(data, separator, 1, schema, mark)
    raw = layout.trim(frame, names, header, start)
    for line, cells in ragged.items():
        if (
            raw.lines is not None and (raw.lines >= line).any()
        ):  # remarks below the table may have any length
            raise FedglmError(
                "bad_data",
                f"Line {line} has {cells} cell{'s' * (cells > 1)} where the header has "
                f"{len(names)}. The file may be cut short, or a cell may hold the separator "
                "without quotes around it.",
            )
    marks = [shown[key] for key in shown if frame[key].dtype == pl.Float64]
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
    if data.isascii() and not encoding:
        return data  # UTF-8 already, and decoding would take longer than all the rest
    from ftfy import guess_bytes

    try:
        text = data.decode(encoding) if encoding else guess_bytes(data)[0]
        return text.removeprefix("\ufeff").encode()
    except UnicodeError:
        raise _not_text() from None


def _not_text() -> FedglmError:
    return FedglmError(
        "bad_data",
        "The file is not text in the expected encoding, nor another format that fedglm "
        "reads. Give its --encoding, or save it as CSV UTF-8.",
    )


def _table_text(data: bytes) -> bytes:
    """Refuses what is no table at all, and drops what follows the last line."""
    top = data[:4096]
    if b"\0" in top.split(b"\n")[0]:
        raise _not_text()
    if re.match(rb'\s*(<[?!]|<html|<table|%PDF|[\[{]\s*["{\[])', top, re.I):
        raise FedglmError("bad_data", "The file is HTML, XML, JSON or PDF. Save it as CSV or xlsx.")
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
        raise FedglmError(
            "bad_data",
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
    return (
        bool(body)
        and all(len(row) == len(names) + 1 and row[-1] for row in body)
        and len({row[0] for row in body}) == len(body)
    )


def _guess_types(
    separator: str,
    names: Sequence[str],
    body: Sequence[Sequence[str]],
    decimal: Mark | None,
    exact: set[str],
) -> tuple[Schema, str, dict[str, str]]:
    """Also gives the decimal mark of the Float64 columns, and the mark that each column shows."""
    plain: dict[int, set[str]] = {}
    shown: dict[str, str] = {}
    commas = False
    for i, (name, column) in enumerate(zip(names, zip(*body, strict=False), strict=False)):
        if name_key(name) in exact:
            continue
        cells = set(column) - _MISSING
        commas = commas or bool(_COMMA_IN_NUMBER.search(" ".join(cells)))
        if cells and all(map(_PLAIN.fullmatch, cells)) and not any(map(_CODE.match, cells)):
            plain[i] = cells
            if cell := next((c for c in sorted(cells) if not _SHOWS_NO_MARK.match(c)), None):
                shown[str(i)] = "." if "." in cell else ","

    marks = set(shown.values())
    mark = "," if separator != "," and (decimal == "," or (not decimal and marks == {","})) else "."
    settled = decimal == mark or (not decimal and not commas and (bool(marks) or separator == ","))
    schema: Schema = {str(i): pl.String for i in range(len(names))}
    for i, cells in plain.items():
        if settled or (not decimal and shown.get(str(i)) == mark):
            schema[str(i)] = pl.String if mark == "." and "," in "".join(cells) else pl.Float64
        elif all(map(_WHOLE.fullmatch, cells)):
            schema[str(i)] = pl.Int64  # the same under either mark
    return schema, mark, shown


def _parse_regular(
    data: bytes, separator: str, start: int, schema: Schema, mark: str
) -> pl.DataFrame | None:
    """None unless every row is well formed and of the header's length."""
    lines = io.BytesIO(data)
    above = [lines.readline() for _ in range(start)]
    odd_above = any(line.count(b'"') % 2 or b"\r" in line.rstrip(b"\r\n") for line in above)
    if odd_above or separator == " " or f'{separator} "'.encode() in data[:_LONGEST_CELL]:
        return None
    try:
        frame = _parse(data, separator, start, schema, mark)
    except (pl.exceptions.PolarsError, OSError):  # polars takes a leading "x^" for compression
        return None
    texts = [column for column in frame if column.dtype == pl.String]
    if frame.to_series(-1).has_nulls():  # polars fills a short row with nulls
        between = _count(data, lines.tell(), separator)
        if data.find(b'"', lines.tell()) >= 0:
            between -= sum(int(c.str.count_matches(separator, literal=True).sum()) for c in texts)
        if between != frame.height * (frame.width - 1):
            return None
    return frame


def _parse(data: bytes, separator: str, start: int, schema: Schema, mark: str) -> pl.DataFrame:
    def scan(types: Schema, ignore_errors: bool = False) -> pl.LazyFrame:
        return pl.scan_csv(
            data,
            has_header=False,
            separator=separator,
            skip_lines=start,
            schema=types,
            null_values={key: "NA" for key, dtype in types.items() if dtype != pl.String} or None,
            decimal_comma=mark == ",",
            ignore_errors=ignore_errors,
        )

    if len(data) * len(schema) > MOST_CELLS:
        check_size(rows=_count(data, 0, "\n"), columns=len(schema))
    # Told to expect decimal commas, polars would still take 1.234 for a fraction.
    if mark == "." or b"." not in data:
        with contextlib.suppress(pl.exceptions.ComputeError):
            frame = scan(schema).collect()
            if not _lost_zeros(data, separator, start, frame):
                return frame
    # Find the columns in which some cell is neither a plain number nor missing.
    tests = []
    for dtype in (pl.Float64, pl.Int64, pl.String):  # text too, so that every cell is parsed
        cell = pl.col([key for key in schema if schema[key] == dtype])
        digits = cell.str.replace_many({",": ".", ".": ","}) if mark == "," else cell
        unread = digits.cast(dtype, strict=False).is_null() & ~cell.is_in(_MISSING)
        tests.append((unread | cell.str.contains(spellings.CODE)).any())
    failed = scan(dict.fromkeys(schema, pl.String)).select(tests).collect(engine="streaming")
    schema = schema | {flag.name: pl.String for flag in failed if flag.item()}
    return scan(schema, ignore_errors=True).collect()


def _pieces(data: bytes, start: int, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
    whole = np.frombuffer(data, np.uint8)
    return (
        whole[at : at + _CACHED_BYTES + overlap] for at in range(start, len(whole), _CACHED_BYTES)
    )


def _count(data: bytes, start: int, sign: str) -> int:
    """Several times quicker than `bytes.count`."""
    return sum(int(np.count_nonzero(piece == ord(sign))) for piece in _pieces(data, start))


def _lost_zeros(data: bytes, separator: str, start: int, frame: pl.DataFrame) -> bool:
    """Whether a cell such as 042 became a number: the file has more of them than its text has."""
    lines = io.BytesIO(data)
    above = sum(len(lines.readline()) for _ in range(start))
    found = 0
    for piece in _pieces(data, above - 1, overlap=2):
        flags = piece[:-2] <= ord('"')  # a line's end, a space or a quote
        flags |= piece[:-2] == ord(separator)
        flags &= piece[1:-1] == ord("0")
        flags &= piece[2:] - ord("0") < 10
        found += int(np.count_nonzero(flags))
    texts = [column for column in frame if column.dtype == pl.String]
    if not found or found == sum(column.str.contains("^0[0-9]").sum() for column in texts):
        return False  # the usual answer, and quicker than the whole count
    padded = rf'(?:^|[\x00-"\x{ord(separator):02x}])0[0-9]'
    return found > sum(column.str.count_matches(padded).sum() for column in texts)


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

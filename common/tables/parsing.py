"""Parsing the rows of delimited text, with plain numbers as numbers and all else as text.

The first rows give a guess at which columns are plain numbers. Polars then reads every row
strictly, and a column whose guess fails is read as text instead.
"""

import contextlib
import io
import re
from collections.abc import Sequence

import polars as pl

from fedglm.common.tables import spellings
from fedglm.common.tables.layout import Row
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import MOST_CELLS, check_size, name_key

_WHOLE = re.compile(r"[-+]?[0-9]{1,15}")
_PLAIN = re.compile(rf"(?!{spellings.CODE})[-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?")
_SHOWS_NO_MARK = re.compile(rf"[^.,]*$|{spellings.EITHER_MARK}|{spellings.TWO_ANSWERS}")
_MISSING = frozenset(spellings.MISSING)
LONGEST_CELL = 1 << 20

Schema = dict[str, type[pl.DataType]]


def guess_types(
    separator: str, names: Row, body: Sequence[Row], decimal: Mark | None, exact: set[str]
) -> tuple[Schema, str]:
    """A column is Float64 only if it shows the decimal mark itself. Also gives that mark."""
    schema: Schema = {str(i): pl.String for i in range(len(names))}
    shown: dict[str, str] = {}
    for key, name, column in zip(schema, names, zip(*body, strict=False), strict=False):
        cells = set(column) - _MISSING
        if not cells or name_key(name) in exact or not all(map(_PLAIN.fullmatch, cells)):
            continue
        if all(map(_WHOLE.fullmatch, cells)):
            schema[key] = pl.Int64  # the same under either mark
        elif cell := next((c for c in sorted(cells) if not _SHOWS_NO_MARK.match(c)), None):
            shown[key] = "," if "," in cell else "."
    mark = decimal or ("," if {*shown.values()} == {","} else ".")
    if mark == separator:
        return schema, "."
    return schema | {key: pl.Float64 for key in shown if shown[key] == mark}, mark


def parse_regular(
    data: bytes, separator: str, start: int, schema: Schema, mark: str
) -> pl.DataFrame | None:
    """None unless every row is well formed and of the header's length."""
    lines = io.BytesIO(data)
    above = [lines.readline() for _ in range(start)]
    odd_above = any(line.count(b'"') % 2 or b"\r" in line.rstrip(b"\r\n") for line in above)
    if odd_above or separator == " " or f'{separator} "'.encode() in data[:LONGEST_CELL]:
        return None
    try:
        frame = parse(data, separator, start, schema, mark)
    except (pl.exceptions.PolarsError, OSError):  # polars takes a leading "x^" for compression
        return None
    if frame.to_series(-1).has_nulls():  # polars fills a short row with nulls
        between = data.count(separator.encode(), lines.tell())
        if between - _in_texts(frame, rf"\x{ord(separator):02x}") != len(frame) * (frame.width - 1):
            return None
    return frame


def parse(data: bytes, separator: str, start: int, schema: Schema, mark: str) -> pl.DataFrame:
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
        check_size(rows=data.count(b"\n"), columns=len(schema))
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


def _lost_zeros(data: bytes, separator: str, start: int, frame: pl.DataFrame) -> bool:
    """Whether a cell such as 042 became a number: the file has more of them than its text has."""
    padded = rf'(?:^|[\x00-"\x{ord(separator):02x}])0[0-9]'
    counts = pl.scan_lines(data).slice(start).select(pl.first().str.count_matches(padded).sum())
    found: int = counts.collect(engine="streaming").item()
    return found > 0 and found > _in_texts(frame, padded)


def _in_texts(frame: pl.DataFrame, pattern: str) -> int:
    return sum(int(c.str.count_matches(pattern).sum()) for c in frame if c.dtype == pl.String)

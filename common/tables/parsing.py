"""Parsing the rows of delimited text, with plain numbers as numbers and all else as text.

The first rows give a guess at which columns are plain numbers. Polars then reads every row
strictly, and a column whose guess fails is read as text instead.
"""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedglm.common.tables import spellings
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import MOST_CELLS, check_size, name_key

_WHOLE = re.compile(r"[-+]?[0-9]{1,15}")
_PLAIN = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_CODE = re.compile(spellings.CODE)
_SHOWS_NO_MARK = re.compile(rf"[^.,]*$|{spellings.EITHER_MARK}|{spellings.TWO_ANSWERS}")
_COMMA_IN_NUMBER = re.compile(",(?<=[0-9],)[0-9]")
_MISSING = frozenset(spellings.MISSING)
LONGEST_CELL = 1 << 20
_CACHED_BYTES = 1 << 17  # few enough to stay in the processor's cache

Schema = dict[str, type[pl.DataType]]


def guess_types(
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
    texts = [column for column in frame if column.dtype == pl.String]
    if frame.to_series(-1).has_nulls():  # polars fills a short row with nulls
        between = _count(data, lines.tell(), separator)
        if data.find(b'"', lines.tell()) >= 0:
            between -= sum(int(c.str.count_matches(separator, literal=True).sum()) for c in texts)
        if between != frame.height * (frame.width - 1):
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

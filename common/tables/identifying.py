"""Which columns look like ids or free text, for a study that has no definition to say so."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from fedglm.common.tables.table import Table

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 20_000, 5_000_000, 250  # that are looked at
_FEW = 20  # so few different values are categories
# A name is matched as its words, in lower case with a space between them.
_PERSON = "patient|pat|pt|person|subject|subj|participant|record|case|study|admission|encounter"
_ID_NAME = re.compile(
    rf"(.* )?(id|pid|uid|uuid|guid|mrn|ssn|identifier|pseudonym)|id .*|eid|seqn|usubjid"
    rf"|patient|person|subject|participant|({_PERSON}|nhs|row|serial) ?(id|no|nr|num|number|key)"
)
_COUNTING_NAME = re.compile(r"(.* )?(age|year|month|week|day|hour|time|dose)s?( .*)?")
_TIES_EXPECTED = 10  # chance leaves out so many once in e^10, or 22,000, columns
_LONG_NUMBER = 7  # digits
_SENTENCE = 60  # characters


def identifying(table: Table, names: Iterable[str]) -> dict[str, str]:
    """Each such column, with what it looks like."""
    kinds = ("number", "text", "mixed")
    names = [name for name in names if table.kinds[name] in kinds and name not in table.faults]
    # Labels and declared orders say that a column holds categories or a scale.
    names = [name for name in names if not (name in table.codings and table.codings[name].labels)]
    if not names:
        return {}
    rows = min(_MOST_ROWS, max(_MOST_CELLS // len(names), _FEWEST_ROWS))
    sample = table.frame.head(rows).select(pl.selectors.by_name(names)).collect()
    others = (column for column in sample if not _has_fractions(column))
    looks = {column.name: _look(column.name, column.alias("").drop_nulls()) for column in others}
    return {name: look for name, look in looks.items() if look}


def _has_fractions(cells: pl.Series) -> bool:
    return cells.dtype.is_float() and bool((np.floor(values := cells.to_numpy()) < values).any())


def _look(name: str, cells: pl.Series) -> str | None:
    words = re.sub(r"([a-z])([A-Z])", r"\1 \2", name)
    words = " ".join(re.findall(r"[^\W_]+", words)).lower()
    size, different = len(cells), cells.n_unique()
    # One person may have several rows, and a hospital's or a ward's id has very many.
    if _ID_NAME.fullmatch(words) and (different == size > 2 or different > max(_FEW, size / 10)):
        return "an id"
    if cells.dtype == pl.String:
        return _look_at_text(cells, different)
    if different < size or size < _FEW or _COUNTING_NAME.fullmatch(words):
        return None
    values = np.sort(cells.cast(pl.Float64).to_numpy())
    digits = {len(f"{end:.0f}") for end in values[[0, -1]]}
    is_long = values[0] > 0 and len(digits) == 1 and min(digits) >= _LONG_NUMBER
    return "an id" if (is_long and size >= 100) or _avoids_ties(values) else None


def _avoids_ties(ordered: np.ndarray[tuple[int], np.dtype[np.float64]]) -> bool:
    """Whether whole numbers, all different, lie so close that measurements would have tied.

    Of n values that fall at random, a mean distance g apart, about n / 2g pairs are equal. The
    distance is taken over runs of ten, since ids may come in blocks.
    """
    gap = float(np.median(ordered[10:] - ordered[:-10])) / 10
    return len(ordered) >= 2 * gap * _TIES_EXPECTED


def _look_at_text(cells: pl.Series, different: int) -> str | None:
    size, lengths = len(cells), cells.str.len_chars()
    if different > _FEW and (lengths > _SENTENCE).sum() > size / 2 and different > size / 10:
        return "free text"
    if different <= max(_FEW, size / 2) and not different == size >= _FEW / 2:
        return None
    # Measurements with some words among them, or stored as text, have a message of their own.
    is_code = cells.str.contains("^(0[0-9]+|[0-9]{7,})$")
    is_amount = cells.str.contains(r"^[-+<>]? ?[0-9][0-9.,]*( ?[^0-9\s-]+)?$") & ~is_code
    if is_amount.sum() > size / 2:
        return None
    return "free text" if cells.str.contains(" ").sum() > size / 2 else "an id"

"""The vectors of some linked jobs, over all sites' columns, and this site's part in each.

Every site lists the same vectors, from the models alone. Each is a product of the sites' factors,
times the keep-bit of its job's rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Flags, Floats, mix_in_place
from fedglm.common.disclosure.linked_leverage import Own
from fedglm.protos.linked_pb2 import JointSpace
from fedglm.protos.model_pb2 import Variable
from fedglm.site_agent.disclosure.aiming import Columns
from fedglm.site_agent.disclosure.vectors import ROWS, Use, Vector, VectorPart, is_yes_no
from fedglm.site_agent.tasks.vertical.linked_job import LinkedJob

SeatOf = Callable[[Variable], int | None]
_CLEAR = 1e-10  # of the least eigenvalue of a site's correlations
_WEAKEST = 1e-10  # a combination of a site's columns that is smaller is taken for rounding


class Joint(NamedTuple):
    rows: str  # the name of its set of rows
    job: LinkedJob | None  # None for the vector that is 1 in those rows
    use: Use | None
    factors: dict[int, Vector]  # by seat
    centred: list[int]  # seats that may shift their factor, since the rest is a vector too


def joint_vectors(
    jobs: Iterable[tuple[str, LinkedJob | None]], aims: set[Columns], yes_no: bool, seat_of: SeatOf
) -> dict[tuple[str, str], Joint]:
    """Of each job on its set of rows. Of a job that only some sites know, just the rows count."""
    found: dict[tuple[str, str], Joint] = {}
    for rows, job in jobs:
        found.setdefault((rows, ""), Joint(rows, None, None, {0: ROWS}, []))
        if job is None:
            continue
        use = job.whole.beside(aims)
        seats = {name: seat_of(each) for name, each in use.variables.items()}
        listed = {tuple(sorted(v)) for v in use.vectors.values() if is_yes_no(v) or not yes_no}
        for name, vector in use.vectors.items():
            vector, factors = tuple(sorted(vector)), defaultdict[int, Vector](tuple)
            if (rows, name) in found or vector not in listed or _is_implied(vector, listed, use):
                continue
            for part in vector:
                factors[-1 if (seat := seats.get(part.label)) is None else seat] += (part,)
            if -1 not in factors:  # or no site offers its column any more
                rests = zip(factors, reversed(factors.values()), strict=True)
                centred = [seat for seat, rest in rests if len(factors) == 2 and rest in listed]
                found[rows, name] = Joint(rows, job, use, dict(sorted(factors.items())), centred)
    return found


def _is_implied(vector: Vector, listed: set[Vector], use: Use) -> bool:
    """A first level is the whole less the other levels, and a flag repeats its number."""
    firsts = (i for i, part in enumerate(vector) if part.yes_no and part.place == 0)
    if any(vector[:i] + vector[i + 1 :] in listed for i in firsts):
        return True
    numbers = tuple(
        VectorPart(part.label, 0, False) if part.label in use.flags else part for part in vector
    )
    return numbers != vector and numbers in listed and all(p.place for p in {*vector} - {*numbers})


@dataclass(frozen=True)
class LinkedSpace:
    vectors: Sequence[Joint]  # products first
    row_sets: list[str]
    shape: JointSpace

    @classmethod
    def of(
        cls, vectors: Iterable[Joint], yes_no: bool, limit: float, sites: int, everyone: str | None
    ) -> "LinkedSpace":
        """`everyone` names the set that has all the linked rows, if one is known to."""
        ordered = sorted(vectors, key=_owner)
        sets = list(dict.fromkeys(each.rows for each in ordered))
        shape = JointSpace(
            vectors=len(ordered),
            products=sum(len(each.factors) > 1 for each in ordered),
            depth=max(len(each.factors) for each in ordered),
            row_sets=[] if sets == [everyone] else [sets.index(each.rows) for each in ordered],
            owned=[sum(_owner(each) == seat for each in ordered) for seat in range(sites)],
            limit=limit,
            yes_no=yes_no,
        )
        return cls(ordered, sets, shape)


def _owner(joint: Joint) -> int:
    """-1 for a product."""
    return min(joint.factors) if len(joint.factors) == 1 else -1


class OwnPart:
    """`keeps` has this site's keep-bits for each set of rows."""

    def __init__(self, space: LinkedSpace, seat: int, keeps: Mapping[str, Flags]) -> None:
        shape, self._keeps = space.shape, np.array([keeps[name] for name in space.row_sets])
        self._shape, self._seat = shape, seat
        self._factors = np.zeros((shape.depth, shape.products, self._keeps.shape[1]))
        self._columns: list[tuple[list[int], Floats]] = []
        self.unused = np.zeros(shape.vectors, bool)  # this site's, where its vectors repeat others
        # With all sites' added up, every row v has a sum of v² / bounds of at most 1.
        self.bounds = np.zeros(shape.vectors)
        blocks = defaultdict[tuple[str, int, bool], dict[int, Joint]](dict)
        for place, each in enumerate(space.vectors):
            blocks[each.rows, _owner(each), each.job is None][place] = each
        shares = np.sqrt([len(block) for block in blocks.values()])
        for (key, block), share in zip(blocks.items(), shares / shares.sum(), strict=True):
            (rows, owner, _), places = key, [*block]
            if owner < 0:
                self.bounds[places] = self._add_factors(block, keeps[rows]).max() / share
            elif owner == seat:
                self.bounds[places] = self._add_columns(block, keeps[rows]).max() / share

    def rows(self, rows: slice) -> Own:
        shape = self._shape
        every = np.zeros((shape.vectors, rows.stop - rows.start))
        for places, columns in self._columns:
            every[places] = columns[:, rows]
        return Own(self._keeps[:, rows], self._factors[..., rows], every[shape.products :])

    def _add_columns(self, block: Mapping[int, Joint], kept: Flags) -> Floats:
        """Returns each row's squared length in them."""
        parts = [values for _, values in _evaluated(block, self._seat)]
        if len(parts) > 1:  # a lone part is large, and needs no copy
            parts = [np.concatenate(parts)]
        columns = _whitened(parts[0], kept) if parts else kept[None].astype(np.float64)
        self._columns.append(([*block][: len(columns)], columns))
        self.unused[[*block][len(columns) :]] = True
        return np.asarray(np.einsum("ij,ij->j", columns, columns))

    def _add_factors(self, block: Mapping[int, Joint], kept: Flags) -> Floats:
        """Returns its part in a bound on that: a product is at most its factors' mean power."""
        lengths = np.zeros(len(kept))
        for places, values in _evaluated(block, self._seat):
            for place, row in zip(places, values, strict=True):
                seats = [*block[place].factors]
                turn, depth = seats.index(self._seat), len(seats)
                if self._seat in block[place].centred and kept.any():
                    row -= kept * row[kept].mean()
                row /= np.abs(row).max() or 1.0
                # By Hölder's inequality, the product's root mean square is then at most 1.
                row /= np.mean(row ** (2 * depth)) ** (0.5 / depth) or 1.0
                self._factors[turn, place], self._factors[depth:, place] = row, turn == 0
                lengths += row ** (2 * depth) / depth
        return lengths


def _evaluated(vectors: Mapping[int, Joint], seat: int) -> Iterator[tuple[list[int], Floats]]:
    by_job = defaultdict[tuple[LinkedJob, Use], list[int]](list)
    for place, each in vectors.items():
        if each.job and each.use and seat in each.factors:
            by_job[each.job, each.use].append(place)
    for (job, use), places in by_job.items():
        yield places, job.values(use, [vectors[place].factors[seat] for place in places])


def _whitened(columns: Floats, kept: Flags) -> Floats:
    """Uncorrelated ones, as few as span the same with a constant. All are 0 outside `kept`."""
    if not kept.any():
        return columns[:0]
    for column in columns:
        column -= column[kept.argmax()]  # which makes a constant exactly 0
        column /= np.abs(column, where=kept, out=np.zeros(len(kept))).max() or 1.0
        column -= column @ kept / kept.sum()
        column *= kept
    spread = np.sqrt(np.einsum("ij,ij->i", columns, columns) / len(kept))
    columns /= np.where(spread > 0, spread, 1.0)[:, None]
    values, axes = np.linalg.eigh(columns @ columns.T / len(kept))
    if values[0] > _CLEAR:
        return mix_in_place((axes / np.sqrt(values)).T / 1.01, columns)
    # Products would lose the digits of a column that nearly repeats the others.
    _, strengths, rows = np.linalg.svd(columns, full_matrices=False)
    strong = rows[strengths > _WEAKEST * len(kept) ** 0.5]
    return np.asarray(strong * kept * len(kept) ** 0.5 / 1.01)

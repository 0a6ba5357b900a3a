"""Which columns repeat earlier ones, and how to tell apart those that only nearly do.

X'X holds half the digits of X. So where it leaves a column in doubt, that column is replaced by
what the earlier ones leave of it, row by row, and the cross-products are taken again.
"""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Flags, Floats

_ALIASED = 1e-11  # R's rule in glm: the share of a column's length that the earlier ones leave
_CELL_ROUNDING = 1e-15
_PRODUCT_ROUNDING = 1e-14
_IN_DOUBT = 1e-9  # a smaller share of a sum of squares keeps fewer than seven digits
_MOST_PASSES = 4


@dataclass(frozen=True)
class Decorrelated:
    mix: Floats | None  # upper triangular; the columns to use are X @ mix. None stands for X
    gram: Floats  # their cross-products, with zeros for the aliased ones
    aliases: Floats  # one column of coefficients d for each alias, such that X @ d is zero


async def decorrelate(
    gram: Floats,
    lengths: Floats,
    products: Callable[[Floats], Awaitable[Floats]],
    blur: Callable[[Floats], float] | None = None,
) -> Decorrelated:
    """`products(mix)` gives the cross-products of X @ mix, and is called only in case of doubt.

    `lengths` are those of the columns before they were centred. `blur(d)` is the squared length
    of any error in X @ d beyond that of floating point. As in R, the later column of two goes.
    """
    mix, sizes = np.eye(len(gram)), lengths  # of the terms that are added up for each column

    def floor(column: int, direction: Floats) -> float:
        least = max(_ALIASED * lengths[column], _CELL_ROUNDING * np.abs(direction) @ sizes)
        return float(least**2) + (blur(mix @ direction) if blur else 0.0)

    if is_clear(gram, lengths):
        return Decorrelated(None, gram, np.empty((len(gram), 0)))
    replaced = np.zeros(len(gram), bool)
    for passes in range(1, _MOST_PASSES + 1):
        residuals, kept, doubtful = _sweep(gram, floor)
        if not doubtful.any() or passes == _MOST_PASSES:
            break
        mix[:, doubtful] = mix @ residuals[:, doubtful]
        replaced, sizes = replaced | doubtful, lengths @ np.abs(mix)
        gram = await products(mix)

    aliases, gram = mix @ residuals[:, ~kept], gram * np.outer(kept, kept)
    if not (replaced := replaced & kept).any():
        return Decorrelated(None, gram, aliases)
    last = np.where(replaced, residuals, np.diag(kept * 1.0))
    last[:, replaced] /= np.sqrt(np.sum(last * (gram @ last), axis=0)[replaced])
    return Decorrelated(mix @ last + np.diag(~kept), last.T @ gram @ last, aliases)


def is_clear(gram: Floats, lengths: Floats | float = 0.0) -> bool:
    """Whether `gram` shows beyond doubt that no column is aliased."""
    basis = _cholesky_basis(gram)
    if basis is None:
        return False
    sure = np.diag(gram) @ basis**2 * _IN_DOUBT < 1
    return bool(np.all(sure & (np.diag(basis) * _ALIASED * lengths < 1)))


def orthonormal_basis(gram: Floats, tolerance: float = 1e-13) -> Floats:
    """B with B' gram B = I, by Gram-Schmidt in column order.

    A column of which the earlier ones leave at most `tolerance` is left out: its row of B is zero.
    """
    basis = _cholesky_basis(gram)
    if basis is not None and np.all(np.diag(gram) @ basis**2 * tolerance < 1):
        return basis
    residuals, kept, _ = _sweep(gram, lambda column, direction: 0.0, tolerance)
    basis = residuals[:, kept]
    return np.asarray(basis / np.sqrt(np.sum(basis * (gram @ basis), axis=0)))


def _cholesky_basis(gram: Floats) -> Floats | None:
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.triu(np.linalg.inv(np.linalg.cholesky(gram).T))
    return None


def _sweep(
    gram: Floats, floor: Callable[[int, Floats], float], tolerance: float = _IN_DOUBT
) -> tuple[Floats, Flags, Flags]:
    """Gram-Schmidt. Gives each column less its fit to the earlier kept ones, as coefficients,
    then which columns are kept, and which of the others are not surely under their floor.
    """
    residuals, basis = np.eye(len(gram)), np.zeros_like(gram)
    kept, doubtful = np.zeros((2, len(gram)), bool)
    for column, direction in enumerate(residuals):
        earlier = basis[: kept.sum(), :column]
        overlap = earlier @ gram[column, :column]
        direction[:column] = -overlap @ earlier
        remainder = gram[column, column] - overlap @ overlap
        # Rounding in the remainder grows with the size of the combination that was taken away.
        size, least = direction**2 @ np.abs(np.diag(gram)), floor(column, direction)
        if remainder > max(tolerance * size, least):
            basis[kept.sum()] = direction / np.sqrt(remainder)
            kept[column] = True
        else:
            doubtful[column] = remainder + _PRODUCT_ROUNDING * size > least
    return residuals.T, kept, doubtful

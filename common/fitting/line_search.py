"""How far to go along a Newton step."""

from collections.abc import Awaitable, Callable

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.objective import Evaluation
from fedglm.common.fitting.penalty import Penalty

_MOST_TRIALS = 30
# A trial's steepness is its slope as a share of the slope at the start: 1 if nothing has changed,
# 0 at the minimum on the line, and negative past it. The limits are strong Wolfe conditions.
_TOO_SHORT = 0.8
_TOO_FAR = -0.9
_GROWTH = 4.0  # of a step that was too short
_LEAST_SHRINK, _MOST_SHRINK = 0.5, 0.1  # factors for one that went too far


async def line_search(
    evaluate: Callable[[Floats], Awaitable[Evaluation]],
    penalty: Penalty,
    beta: Floats,
    here: Evaluation,
    step: Floats,
    longest: float,
    loss_noise: float,
) -> tuple[Floats, Evaluation] | None:
    """A better point within a distance `longest` of `beta`, or None if none is found.

    Near the minimum, rounding hides changes of the loss but not of its slope. So the slope guides
    the search, and the loss must only not rise by more than `loss_noise`.
    """
    lasso_slope = penalty.l1 @ (np.abs(beta + step) - np.abs(beta))

    def slope(at: Floats, point: Evaluation) -> float:
        return float((point.gradient + penalty.l2 * at) @ step + lasso_slope)

    start_slope = slope(beta, here)
    if not start_slope < 0:
        return None
    highest = here.loss + penalty.value(beta) + loss_noise
    limit = longest / float(np.linalg.norm(step))
    if penalty.l1.any():
        limit = min(limit, 1.0)  # going further would leave the exact zeros
    multiple, best = min(1.0, limit), None
    for _ in range(_MOST_TRIALS):
        trial = beta + multiple * step
        there = await evaluate(trial)
        steepness = slope(trial, there) / start_slope
        if steepness >= _TOO_FAR and there.loss + penalty.value(trial) <= highest:
            best = trial, there
            if steepness < _TOO_SHORT or multiple >= limit:
                break
            multiple = min(_GROWTH * multiple, limit)
        elif best:
            break
        else:
            secant = 1 / (1 - min(steepness, 0))  # where a straight line puts the slope's zero
            limit = multiple = multiple * min(max(secant, _MOST_SHRINK), _LEAST_SHRINK)
    return best

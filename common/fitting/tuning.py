"""Choosing a penalty by K-fold cross-validation, whatever the method."""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from fedglm.common.concurrency import all_of
from fedglm.common.errors import FedglmError, bad_data, unsupported
from fedglm.common.limits import MOST_CANDIDATES
from fedglm.protos.job_pb2 import Tuning
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import Candidate

# Each row has one of ten fixed lots, and a fold is a union of lots. Other numbers of folds would
# cut across them, and comparing jobs could then single out a few rows.
FOLD_CHOICES = (2, 5, 10)

# Fits a model outside one fold, and returns the deviance on that fold and the fold's weight.
HeldOut = Callable[[int, Model], Awaitable[tuple[float, float]]]


def check_tuning(tuning: Tuning) -> None:
    if tuning.folds not in FOLD_CHOICES:
        raise unsupported("Cross-validation takes 2, 5 or 10 folds.")
    if len(tuning.candidates) > MOST_CANDIDATES:
        raise FedglmError("too_large", f"Give at most {MOST_CANDIDATES} penalties to choose from.")
    if not all(0 < penalty < math.inf for penalty in tuning.candidates):
        raise FedglmError("bad_formula", "Each penalty to choose from must be a positive number.")


def with_penalty(model: Model, tuning: Tuning, penalty: float) -> Model:
    changed = Model()
    changed.CopyFrom(model)
    setattr(changed, "l1" if tuning.penalty == Tuning.L1 else "l2", penalty)
    return changed


async def cross_validate(
    model: Model,
    tuning: Tuning,
    weight: float,
    held_out: HeldOut,
    progress: Callable[[str], None],
    overlap: bool = False,
) -> tuple[Model, list[Candidate]]:
    """The model with the best penalty, and every candidate's score.

    A fold's fits run from the strongest penalty down, so each can start from the last. With
    `overlap` the folds run side by side, and so share their waits for the network.
    """
    grid = [float(f"{penalty:.2g}") for penalty in np.geomspace(weight / 2, 0.01, 12)]
    penalties = sorted(set(tuning.candidates or grid), reverse=True)
    deviances = np.empty((tuning.folds, len(penalties)))
    weights = np.empty(tuning.folds)
    share = 1 - 1 / tuning.folds  # a penalty weighs against a sum, so it shrinks with the rows

    async def score(fold: int) -> None:
        for index, penalty in enumerate(penalties):
            progress(f"cross-validation, fold {fold + 1} of {tuning.folds}, penalty {penalty:g}")
            training = with_penalty(model, tuning, penalty)
            training.l2, training.l1 = training.l2 * share, training.l1 * share
            deviances[fold, index], weights[fold] = await held_out(fold, training)

    if overlap:
        await all_of(map(score, range(tuning.folds)))
    else:
        for fold in range(tuning.folds):
            await score(fold)
    if not weights.all():
        raise bad_data("A fold has no rows. Use fewer folds.")
    means = deviances.sum(axis=0) / weights.sum()
    spread = np.average((deviances / weights[:, None] - means) ** 2, axis=0, weights=weights)
    errors = np.sqrt(spread / (tuning.folds - 1))
    candidates = [
        Candidate(penalty=penalty, deviance=mean, std_error=error)
        for penalty, mean, error in zip(penalties, means, errors, strict=True)
    ]
    return with_penalty(model, tuning, penalties[int(means.argmin())]), candidates

"""sealed: the solver runs on sums over secret-shared rows, and nobody sees another's rows."""

import math
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.aliasing import is_clear
from fedglm.common.fitting.estimation import Estimation, Moments, Start
from fedglm.common.fitting.objective import Evaluation, Noise, Remembered
from fedglm.common.fitting.ridge import solve_ridge
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.second_opinion import is_nearly_flat, is_on_plateau
from fedglm.common.fitting.solver import Solution
from fedglm.common.fitting.tuning import cross_validate
from fedglm.common.limits import MOST_COLUMNS, MOST_GRAM_CELLS
from fedglm.common.model.families import FAMILIES
from fedglm.coordinator.tasks.sealed.first_guess import first_guess
from fedglm.coordinator.tasks.sealed.passes import Sharing
from fedglm.coordinator.tasks.sealed.rows import OutOfRange, SealedRows
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.steps import LinkedDesign, clear, prepare
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import Candidate, FitResult

_CHEAP_HESSIAN = 1e6  # cells, below which a Hessian costs less than the round trips that it saves
_FLAT = 1e-3  # share of the greatest curvature, under which an extreme value may be the cause
_PLATEAU = 1e-6  # and under which the series' error hides where a ridge fit has its minimum
_MOST_ROUNDING = 1e-4  # of what a column adds to the earlier ones


async def run(session: Session, model: Model) -> FitResult:
    linked = await prepare(session, model, session.rules, MOST_COLUMNS)
    fit = _Fit(session, linked)
    fold_sizes = await _pass_folds_on(session, linked)
    hessians = await clear(session)
    await fit.begin()
    model, candidates = linked.layout.model, list[Candidate]()
    if fold_sizes:
        held_out = _Folds(fit, fold_sizes).held_out
        model, candidates = await cross_validate(
            model, session.job.fit.tuning, linked.rows, held_out, session.progress
        )
        del held_out  # and the last fold's masks with it

    session.progress("masking the columns")
    rows = await fit.mask(Subset(), linked.rows)
    if not model.l2:
        await fit.decorrelate(rows)
    estimation = fit.estimation(rows, model)
    if not model.l2 and rows.rounding(estimation.basis) > _MOST_ROUNDING:
        await _rule_out_extremes(session)
        raise FedglmError(
            "too_large",
            "Some columns repeat others so nearly that sealed has too few digits to tell them "
            "apart. Drop or centre one of them, or add a ridge penalty with --l2.",
        )
    try:
        solution, null_loss = await _solve(estimation, rows, hessians)
    except FedglmError as error:
        if error.reason == "not_converged":
            await _rule_out_extremes(session)
        raise
    if solution.unbounded is not None:
        await _rule_out_extremes(session)
        raise estimation.separation_error(estimation.columns_of(solution.unbounded))
    if is_nearly_flat(estimation, solution, _FLAT) or not is_clear(rows.gram):
        await _rule_out_extremes(session)
    if model.l2 and is_on_plateau(estimation, solution, _PLATEAU):
        raise FedglmError(
            "separation",
            "The outcome is predicted perfectly in some rows, and the penalty is too weak for "
            "sealed to find the estimates. Raise --l2, or put large columns in larger units.",
        )
    result = estimation.report(solution)
    result.null_deviance = 2 * null_loss
    result.seconds.fit = session.lap()

    if not estimation.penalised:
        result.aic = result.deviance + 2 * int(estimation.estimable.sum())
    result.tuning.extend(candidates)
    result.validation.brier = await rows.brier(solution.beta)
    return linked.describe(result)


async def _rule_out_extremes(session: Session) -> None:
    """In rounded columns, an extreme value looks like separation or an alias. Only its site can
    tell, and it then fails the fit.
    """
    await session.sites.broadcast("look_for_extremes")
    await session.sites.wait_for("ready")


class _Fit:
    """What every set of rows in one attempt has in common."""

    def __init__(self, session: Session, linked: LinkedDesign) -> None:
        self._session, self.linked = session, linked
        self._places = dict(linked.places)
        if linked.layout.model.intercept:
            keeper = linked.owners.outcome
            self._places[keeper] = np.insert(self._places[keeper], 0, 0)
        width = sum(map(len, self._places.values()))
        if width * linked.rows > MOST_GRAM_CELLS:
            raise FedglmError(
                "too_large",
                f"sealed takes {MOST_GRAM_CELLS:,} cells, people times columns. Use fewer terms.",
            )
        self._sharing = Sharing(list(session.sites.links.values()))
        self._scaling = Scaling(np.zeros(width), np.ones(width))
        self._means = np.zeros(2)  # of the outcome and of the offset

    async def begin(self) -> None:
        await self._sharing.send_seeds()
        for name, link in self._session.sites.links.items():
            own = self._places[name]
            values = await link.receive_array("column_moments", np.float64, 2, len(own) + 1)
            self._scaling.centre[own], self._scaling.scale[own] = values[:, :-1]
            self._means += values[:, -1]

    async def mask(self, subset: Subset, count: int) -> SealedRows:
        await self._session.sites.broadcast("sealed_rows", subset)
        held_out = subset.kind == Subset.FOLD and not subset.complement
        return await SealedRows(self._sharing, list(self._places.values()), count, held_out).mask()

    async def decorrelate(self, rows: SealedRows) -> None:
        self._scaling = replace(self._scaling, mix=await rows.decorrelate(self._scaling.lengths))

    def estimation(self, rows: SealedRows, model: Model) -> Estimation:
        layout, request = Layout(), self._session.job.fit
        layout.CopyFrom(self.linked.layout)
        layout.model.CopyFrom(model)
        count, (outcome_mean, offset_mean) = rows.count, self._means
        moments = Moments(
            count, count, self._scaling, rows.gram / count, outcome_mean, offset_mean=offset_mean
        )
        # Each round is dear, and this leaves even a lone row's predictor within 3e-4 of its final
        # value when the last Hessian is taken. An exact Newton step follows, unless penalised.
        tolerance = 0.0 if model.l2 else min(1e-6, 3e-4 / math.sqrt(count))
        return Estimation(
            layout,
            moments,
            self._session.progress,
            request.max_rounds,
            max(request.tolerance, tolerance),
            rows.alias_tolerance,
        )


class _Loss:
    """Answers from the moments alone while every row has the same linear predictor."""

    def __init__(self, rows: SealedRows, model: Model) -> None:
        self._rows, self._model = rows, model
        self.best = math.inf, np.zeros(len(rows.gram))  # the least loss so far, and where

    @property
    def noise(self) -> Noise:
        return self._rows.noise

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        rows, intercept = self._rows, int(self._model.intercept)
        if self._model.HasField("offset") or np.any(np.abs(beta[intercept:]) > 1e-13):
            point = await rows.evaluate(beta, hessian)
        else:
            eta = intercept * float(beta[0])
            mean = float(FAMILIES["binomial"].mean(np.array(eta)))
            point = Evaluation(
                rows.count * float(np.logaddexp(eta / 2, -eta / 2)) + float(rows.slope @ beta),
                rows.slope + (mean - 0.5) * rows.gram[0],
                mean * (1 - mean) * rows.gram if hessian else None,
            )
        if point.loss < self.best[0]:
            self.best = point.loss, beta
        return point


async def _solve(estimation: Estimation, rows: SealedRows, hessians: int) -> tuple[Solution, float]:
    """Returns the null model's loss too."""
    watched = _Loss(rows, estimation.layout.model)
    loss = Remembered(watched)
    cells = estimation.moments.rows * len(estimation.moments.gram)
    patience = 0.25 if cells < _CHEAP_HESSIAN else 0.9
    start = await estimation.null_model(loss)
    null_loss = (await loss.evaluate(start.beta, hessian=False)).loss
    guess = await first_guess(estimation, rows.slope, start)
    if guess and (await loss.evaluate(guess.beta, hessian=False)).loss < null_loss:
        start = guess
    if estimation.penalised:
        settings = replace(estimation.settings, hessians=hessians, patience=patience)
        return await solve_ridge(loss, start, estimation, estimation.penalty, settings), null_loss
    try:
        return await estimation.solve(loss, start, hessians, patience), null_loss
    except OutOfRange:
        # A narrow gap between the classes takes coefficients past the range before it is proved.
        least, beta = watched.best
        if least > 0.05 * null_loss:
            raise
        raise estimation.separation_error(estimation.columns_of(beta[:, None])) from None


async def _pass_folds_on(session: Session, linked: LinkedDesign) -> list[int]:
    """The sites hide who is in which fold, and tell only the sizes."""
    if not session.job.fit.HasField("tuning"):
        return []
    source = session.sites.links[linked.owners.outcome]
    sizes = await source.receive_array("fold_sizes", np.int64, session.job.fit.tuning.folds)
    if sizes.sum() != linked.rows or sizes.min() < 0:
        raise source.malformed("its folds do not cover the linked rows")
    if not sizes.all():
        raise FedglmError("bad_data", "A fold has no rows. Use fewer folds.")
    hidden = await source.receive_array("sealed_folds", np.uint8, linked.rows)
    await session.sites.broadcast("sealed_folds", hidden)
    return list(map(int, sizes))


class _Folds:
    """Fits outside a fold by quasi-Newton steps alone, so that no fold's Hessian is opened."""

    def __init__(self, fit: _Fit, sizes: list[int]) -> None:
        self._fit, self._sizes = fit, sizes
        self._fold = -1
        self._start: Start

    async def held_out(self, fold: int, model: Model) -> tuple[float, float]:
        if fold != self._fold:
            await self._move_to(fold, model)
        penalty = self._estimation.moments.scaling.penalty(model)
        settings = replace(self._estimation.settings, tolerance=1e-5, on_round=lambda *_: None)
        solution = await solve_ridge(self._loss, self._start, self._estimation, penalty, settings)
        self._start = Start(solution.beta, solution.curvature)
        return 2 * await self._inside.loss(solution.beta), self._sizes[fold]

    async def _move_to(self, fold: int, model: Model) -> None:
        fit, size, self._fold = self._fit, self._sizes[fold], fold
        subset = Subset(kind=Subset.FOLD, fold=fold, folds=len(self._sizes))
        self._inside: SealedRows = await fit.mask(subset, size)
        subset.complement = True
        outside = await fit.mask(subset, fit.linked.rows - size)
        self._estimation: Estimation = fit.estimation(outside, model)
        self._loss: Remembered = Remembered(_Loss(outside, model))
        self._start = await self._estimation.null_model(self._loss)

"""sealed: the solver runs on sums over secret-shared rows, and nobody sees another's rows."""

import math
from dataclasses import dataclass, replace
from typing import Self

from fedglm.common.crypto.shares.arithmetic import to_floats
from fedglm.common.crypto.shares.columns import Arrangement
from fedglm.common.disclosure.linked_rules import Marks
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.fitting.estimation import Estimation, Start
from fedglm.common.fitting.objective import Remembered
from fedglm.common.fitting.tuning import cross_validate
from fedglm.common.likelihoods.choice import likelihood_of
from fedglm.common.likelihoods.likelihood import NO_EXTRA
from fedglm.common.limits import MOST_COLUMNS, MOST_GRAM_CELLS
from fedglm.common.model.terms import is_penalised
from fedglm.common.releases import Release
from fedglm.common.totals import Statistics
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.sealed.losses import GaussianLoss, LogisticLoss, SealedLoss
from fedglm.coordinator.tasks.sealed.moments import (
    StandardisedWords,
    WordScales,
    without_empty_levels,
)
from fedglm.coordinator.tasks.sealed.rows import SealedRows
from fedglm.coordinator.tasks.sealed.rules import Cleared, clear
from fedglm.coordinator.tasks.sealed.search import solve_checked, solve_penalised
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.steps import LinkedLayout, prepare
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import Candidate, FitResult
from fedglm.protos.sealed_pb2 import SealedColumns, SealedPlan


async def run(session: Session, model: Model) -> FitResult:
    request = session.job.fit
    judge = Judge(session)
    linked = await prepare(session, model, judge, MOST_COLUMNS)
    session.progress("masking the columns")
    fit = await _Fit.open(session, judge, linked)
    model, candidates = fit.layout.model, list[Candidate]()
    if request.HasField("tuning"):
        weight, held_out = fit.columns.moments(Subset()).weight, _FoldFits(fit).held_out
        model, candidates = await cross_validate(
            model, request.tuning, weight, held_out, session.progress
        )
    if not is_penalised(model):
        await fit.columns.decorrelate()
    loss = fit.loss(Subset())
    estimation, hessians = fit.estimation(loss, model), fit.cleared.hessians - request.robust
    solution, null_loss = await solve_checked(session, estimation, loss, fit.columns, hessians)

    moments, likelihood = loss.moments, likelihood_of(estimation.layout)
    sums = Statistics(
        solution.loss, null_loss, fit.cleared.aic_sum or 0.0, pearson=2 * solution.loss
    )
    if isinstance(loss, LogisticLoss):
        sums = sums._replace(squared_error=await loss.brier(solution.beta) * moments.weight)
    freedom = moments.rows - int(estimation.estimable.sum())
    dispersion = None if estimation.penalised else likelihood.dispersion(sums, freedom)
    meat = await loss.meat(solution.beta) if request.robust else None
    result = estimation.report(solution, meat, dispersion)
    likelihood.summarise(result, sums, moments.weight, NO_EXTRA)
    if estimation.family.binary:
        result.events = round(moments.outcome_mean * moments.weight, 3)
    if fit.cleared.aic_sum is None:
        result.ClearField("aic")
    result.tuning.extend(candidates)
    result.seconds.fit = session.lap()
    return linked.describe(result)


@dataclass(frozen=True)
class _Fit:
    """What every set of rows in one attempt has in common."""

    session: Session
    layout: Layout
    rows: SealedRows
    columns: StandardisedWords
    cleared: Cleared

    @classmethod
    async def open(cls, session: Session, judge: Judge, linked: LinkedLayout) -> Self:
        """Masks the columns, applies the rules, and opens the columns' products."""
        sites, model = session.sites, linked.layout.model
        told = await sites.gather(Release.SEALED_COLUMNS, SealedColumns)
        plan = SealedPlan(sites=told.values())
        products = linked.owners.products(linked.layout)
        _check_plan(plan, 2 * len(products), linked.rows)
        await sites.broadcast("sealed_plan", plan)
        at = Arrangement(plan.sites, [len(each.factors) for each in products])
        marks = Marks.of(plan.sites, at, sites.names.index(linked.owners.outcome), products)
        leaders = [sites.names.index(min(each.factors)) for each in products]
        rows = SealedRows(linked, at, leaders)
        by_fold = await rows.mask()
        counts = rows.scales.counts(by_fold)
        cleared = await clear(session, judge, linked, marks, counts)

        words = await WordScales.receive(linked, at, marks, products)
        rows.peaks = words.peaks
        share = await rows.weigh() if model.weights else at.numeric(by_fold)
        sums = to_floats(await linked.kept.dealing.reveal(Release.SEALED_SUMS, share))
        layout, places = without_empty_levels(linked.layout, marks, cleared.sizes.sum(axis=0))
        if not (fold_rows := cleared.sizes[:, 0]).all():
            raise bad_data("A fold has no rows. Use fewer folds.")
        columns = StandardisedWords(words.of_columns(places), sums, fold_rows, model.intercept)
        return cls(session, layout, rows, columns, cleared)

    def loss(self, subset: Subset) -> SealedLoss:
        kind = LogisticLoss if self.layout.model.family == "binomial" else GaussianLoss
        return kind(self.rows, self.columns, subset)

    def estimation(self, loss: SealedLoss, model: Model) -> Estimation:
        layout, request = Layout(), self.session.job.fit
        layout.CopyFrom(self.layout)
        layout.model.CopyFrom(model)
        # Each pass is dear, and this leaves even a lone row's predictor within 3e-4 of its final
        # value when the last Hessian is taken. An exact Newton step follows, unless penalised.
        dear = isinstance(loss, LogisticLoss) and not is_penalised(model)
        tolerance = min(1e-6, 3e-4 / math.sqrt(loss.moments.rows)) if dear else 0.0
        return Estimation(
            layout,
            loss.moments,
            self.session.progress,
            request.max_rounds,
            max(request.tolerance, tolerance),
            self.columns.alias_tolerance,
        )


def _check_plan(plan: SealedPlan, shared: int, rows: int) -> None:
    widths = [each.flags + each.sides + each.design for each in plan.sites]
    if (sum(widths) + shared) * rows > MOST_GRAM_CELLS or sum(widths) + shared > 3 * MOST_COLUMNS:
        raise FedglmError(
            "too_large",
            f"sealed takes {MOST_GRAM_CELLS:,} cells, people times columns. Use fewer terms.",
        )
    sites = zip(plan.sites, widths, strict=True)
    if any(mark.column >= width for site, width in sites for mark in site.marks):
        raise FedglmError("protocol", "The sites' accounts of their columns do not fit together.")


class _FoldFits:
    """Fits outside a fold by quasi-Newton steps alone, so that no fold's Hessian is opened."""

    def __init__(self, fit: _Fit) -> None:
        self._fit = fit
        self._fold = -1
        self._start: Start

    async def held_out(self, fold: int, model: Model) -> tuple[float, float]:
        if fold != self._fold:
            await self._move_to(fold, model)
        penalty = self._estimation.moments.scaling.penalty(model)
        plan = replace(self._estimation.settings, tolerance=1e-5, on_round=lambda *_: None)
        solution = await solve_penalised(self._loss, self._start, self._estimation, penalty, plan)
        self._start = Start(solution.beta, solution.curvature)
        return 2 * await self._inside.loss(solution.beta), self._inside.moments.weight

    async def _move_to(self, fold: int, model: Model) -> None:
        fit, self._fold = self._fit, fold
        folds = len(fit.cleared.sizes)
        self._inside: SealedLoss = fit.loss(Subset(kind=Subset.FOLD, fold=fold, folds=folds))
        outside = fit.loss(Subset(kind=Subset.FOLD, fold=fold, folds=folds, complement=True))
        self._estimation: Estimation = fit.estimation(outside, model)
        self._loss: Remembered = Remembered(outside)
        self._start = await self._estimation.null_model(self._loss)

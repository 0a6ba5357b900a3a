"""A finished fit, with the names that users of statsmodels expect."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedglm.common.disclosure.concerns import as_fields
from fedglm.common.errors import unsupported
from fedglm.common.model.families import FAMILIES, family_of
from fedglm.common.model.terms import label
from fedglm.common.study.pinned import definition_in
from fedglm.display.text import Text
from fedglm.formula.parser import write_formula
from fedglm.inference import estimates as inference
from fedglm.inference.comparison import compare
from fedglm.inference.contrasts import Curve, Profile, combination, contrast, curve
from fedglm.inference.estimates import Contrast, Estimate, finite, optional
from fedglm.inference.heterogeneity import intraclass_correlation, median_ratio
from fedglm.inference.wald import JointTest, proportionality_tests, sampling, term_tests
from fedglm.protos.result_pb2 import FitResult
from fedglm.report import by_site, cohort, summary
from fedglm.report.definition import as_dict, term_fields
from fedglm.report.page import Report
from fedglm.results.model_file import read_model, write_model, write_tables, write_whole

if TYPE_CHECKING:
    import pandas as pd

    from fedglm.common.tables.frames import TableLike


class Result:
    """A figure that does not apply is None, or NaN within a pandas object."""

    def __init__(self, fit: FitResult) -> None:
        if fit.layout.model.family not in FAMILIES:
            raise unsupported("This model's family is unknown. Upgrade fedglm.")
        self.fit = fit
        self.job_id = fit.job_id
        self.study = fit.study
        self.partition = fit.partition
        self.method = fit.method
        self.converged = fit.converged
        self.family = fit.layout.model.family
        self.link = family_of(fit.layout.model).link.name
        self.theta: float | None = optional(fit, "theta")
        self.clusters: int | None = optional(fit, "clusters")
        self.random_std_dev: float | None = optional(fit, "random_std_dev")
        self.intraclass_correlation = intraclass_correlation(fit)
        self.median_ratio = median_ratio(fit)  # of odds or rates, between two clusters
        self.event = fit.layout.event if fit.layout.HasField("event") else None
        self.l2 = fit.layout.model.l2
        self.l1 = fit.layout.model.l1
        self.nobs = fit.n
        self.events: float | None = optional(fit, "events")
        self.rounds = fit.rounds
        self.bytes = sum(traffic.bytes for traffic in fit.traffic)
        self.deviance: float | None = optional(fit, "deviance")
        self.null_deviance: float | None = optional(fit, "null_deviance")
        self.aic: float | None = optional(fit, "aic")
        self.scale: float | None = optional(fit, "dispersion")
        self.duality_gap: float | None = optional(fit, "duality_gap")
        self.auc: float | None = optional(fit.validation, "auc")
        self.brier: float | None = optional(fit.validation, "brier")
        self.precision = finite(fit.precision) or None  # the rounding, in standard errors
        self.held = as_fields(fit.held)
        self.aliased = inference.aliased(fit)

    @cached_property
    def terms(self) -> list[Estimate]:
        """The table of coefficients as plain tuples, with 95% intervals."""
        return inference.estimates(self.fit)

    @property
    def formula(self) -> str:
        """The model as it was fitted, with dots and products written out."""
        return write_formula(self.fit.layout.model)

    @property
    def where(self) -> str | None:
        """The cohort's condition, as it was understood."""
        return cohort.cohort_text(self.fit.layout.model)

    @property
    def definition(self) -> dict[str, Any] | None:
        """The study's definition, with its `digest`."""
        return as_dict(definition_in(self.fit.terms))

    @property
    def flags(self) -> list[dict[str, Any]]:
        """The model's columns that may not mean the same at every site."""
        return list(term_fields(self.fit.terms)["flags"])

    @property
    def flow(self) -> dict[str, Any] | None:
        """How many people there were in `all`, in the `cohort`, `complete` and with `events`."""
        return cohort.flow(self.fit)

    @property
    def knots(self) -> dict[str, dict[str, list[float]]]:
        """Each spline's inner `knots` and its `boundary`."""
        return cohort.knots(self.fit)

    @property
    def df_resid(self) -> int | None:
        return None if self.l1 or self.l2 else self.nobs - inference.rank(self.fit)

    @property
    def llf(self) -> float | None:
        """The log-likelihood. As in R, the AIC counts a dispersion or theta as a parameter."""
        parameters = inference.rank(self.fit) + self.fit.HasField("dispersion")
        parameters += (self.family == "negative_binomial") + self.fit.HasField("random_std_dev")
        return None if self.aic is None else parameters - self.aic / 2

    @property
    def params(self) -> pd.Series[float]:
        return self.to_frame()["estimate"]

    @property
    def bse(self) -> pd.Series[float]:
        return self.to_frame()["std_error"]

    @property
    def tvalues(self) -> pd.Series[float]:
        return self.to_frame()["z"]

    @property
    def pvalues(self) -> pd.Series[float]:
        return self.to_frame()["p_value"]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals, in columns 0 and 1."""
        return self.to_frame(alpha)[["ci_low", "ci_high"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        import pandas as pd

        names = [row.term for row in self.terms]
        places, _, covariance = sampling(self.fit)
        return pd.DataFrame(covariance, [*places], [*places]).reindex(index=names, columns=names)

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Odds, risk, rate, hazard or mean ratios, as the link has it, with their intervals."""
        if not inference.ratio_name(self.fit):
            raise unsupported(
                f"A {self.family} model has no ratios under the {self.link} link. Use params."
            )
        logs = self.to_frame(alpha)[["estimate", "ci_low", "ci_high"]]
        with np.errstate(over="ignore"):
            return logs.apply(np.exp).rename(columns={"estimate": "ratio"})

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(inference.estimates(self.fit, alpha), columns=list(Estimate._fields))
        return frame.astype(dict.fromkeys(Estimate._fields[2:], float)).set_index("term")

    def predict(
        self,
        data: TableLike,
        which: Literal["mean", "linear"] = "mean",
        site: str | None = None,
        mapping: str | PathLike[str] | None = None,
    ) -> Any:
        """One value for each row of a local table, missing where the row is incomplete.

        A polars frame gives a polars Series, and all else a pandas Series. `site` says whose
        effect to use if the model has a site() term, and `mapping` how the table meets the
        model's definition.
        """
        from fedglm.inference.prediction import like, predictions

        if which not in ("mean", "linear"):
            raise ValueError("which must be 'mean' or 'linear'.")
        column = "prediction" if which == "mean" else "linear_predictor"
        return like(data, predictions(self.fit, data, site=site, mapping=mapping)[column])

    def compare(self, smaller: Result) -> JointTest:
        """Tests this model against one nested within it: by likelihood, or else by Wald."""
        return compare(self.fit, smaller.fit)

    lr_test = compare

    def term_tests(self) -> dict[str, JointTest | None]:
        """For each term, the Wald test that all its coefficients are zero, if there is one."""
        return term_tests(self.fit)

    def proportional_hazards(self) -> dict[str, JointTest]:
        """A Cox model's tests for a trend with time: each term's, and last "GLOBAL"."""
        return proportionality_tests(self.fit)

    def contrast(self, values: Profile, versus: Profile, at: Profile | None = None) -> Contrast:
        """People with `values` against people with `versus`. `at` holds columns that interact."""
        return contrast(self.fit, values, versus, at or {})

    def combination(self, weights: Mapping[str, float]) -> Contrast:
        """The sum of the named coefficients, each times its weight."""
        return combination(self.fit, weights)

    def curve(
        self,
        column: str,
        between: tuple[float, float] | None = None,
        versus: float | None = None,
        at: Profile | None = None,
    ) -> Curve:
        """The effect of a number over a range, which a column with cuts need not be given."""
        return curve(self.fit, column, between, versus, at or {})

    @property
    def by_site(self) -> dict[str, Any] | None:
        """If it was asked for: each site's state, and for each term its estimates and I-squared."""
        return by_site.as_fields(self.fit)

    def summary(self) -> Text:
        own = (each.text() for each in by_site.exhibits(self.fit))
        return Text("\n\n".join([summary.as_text(self.fit), *own]))

    def save(self, path: str | PathLike[str]) -> None:
        write_model(self.fit, Path(path))

    def report(
        self,
        path: str | PathLike[str],
        effects: Sequence[Contrast | Curve] = (),
        crude: Sequence[Result] = (),
        tables: str | PathLike[str] | None = None,
    ) -> None:
        """Writes the page, and into the folder `tables` a CSV file for each table and curve."""
        report = Report(self.fit, effects, [each.fit for each in crude])
        write_whole(Path(path), report.html().encode())
        if tables is not None:
            write_tables(tables, report.tables())

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        fit = self.fit
        has_ratios = bool(inference.ratio_name(self.fit))
        fields: dict[str, Any] = {
            "job_id": self.job_id,
            "study": self.study,
            "partition": self.partition,
            "method": self.method,
            "converged": self.converged,
            "at_edge": fit.at_edge,
            "date": fit.date or None,
            "family": self.family,
            "link": self.link,
            "ratio_name": inference.ratio_name(fit),
            "formula": self.formula,
            "where": self.where,
            **term_fields(fit.terms),
            "event": self.event,
            "l2": finite(self.l2),
            "l1": finite(self.l1),
            "firth": fit.layout.model.firth,
            "robust": fit.robust,
            "cluster": label(fit.layout.model.cluster) or None,
            "clusters": self.clusters,
            "n": self.nobs,
            "events": self.events,
            "incomplete": optional(fit, "incomplete"),
            "flow": self.flow,
            "knots": self.knots,
            "by_site": self.by_site,
            "sites": [
                {"site": site.site} | _fields(site, "matched", "unmatched", "incomplete")
                for site in fit.sites
            ],
            "terms": [
                row._asdict() | {"ratio": inference.ratio(row.estimate) if has_ratios else None}
                for row in self.terms
            ],
            "aliased": self.aliased,
            "covariance": self._covariance_rows(),
            "log_likelihood": self.llf,
            "deviance": self.deviance,
            "null_deviance": self.null_deviance,
            "aic": self.aic,
            "df_resid": self.df_resid,
            "dispersion": self.scale,
            "random_std_dev": self.random_std_dev,
            "intraclass_correlation": self.intraclass_correlation,
            "median_ratio": self.median_ratio,
            "proportional_hazards": [
                {
                    "term": term,
                    "statistic": finite(test.statistic),
                    "df": test.df,
                    "p_value": finite(test.p_value),
                }
                for term, test in self.proportional_hazards().items()
            ],
            **_fields(fit, "theta", "theta_std_error"),
            "auc": self.auc,
            "brier": self.brier,
            "calibration": [
                _fields(group, "total", "events", "predicted") for group in fit.validation.bins
            ],
            "tuning": [_fields(tried, "penalty", "deviance", "std_error") for tried in fit.tuning],
            "precision": self.precision,
            "held": self.held,
            "duality_gap": self.duality_gap,
            "rounds": self.rounds,
            "history": [_fields(step, "residual", "loss") for step in fit.history],
            "bytes": self.bytes,
            "traffic": [
                {"party": t.party, "kind": t.kind, "messages": t.messages, "bytes": t.bytes}
                for t in fit.traffic
            ],
            "seconds": _fields(fit.seconds, "load", "link", "fit"),
        }
        if not self.converged:
            message = summary.cut_short(fit)
            fields["error"] = {"reason": "not_converged", "message": message, "site": None}
        return fields

    def _covariance_rows(self) -> list[list[float | None]] | None:
        """In the order of `terms`, so an aliased term has a row and a column of None."""
        if not inference.has_covariance(self.fit):
            return None
        known = [each.HasField("estimate") for each in self.fit.coefficients]
        values = sampling(self.fit).covariance
        matrix = np.full((len(known), len(known)), None)
        matrix[np.ix_(known, known)] = np.where(np.isfinite(values), values, np.array(None))
        return list(matrix.tolist())

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summary.as_html(self.fit)


def load(path: str | PathLike[str]) -> Result:
    """Reads what `Result.save` or `--save` wrote."""
    return Result(read_model(Path(path)))


def _fields(message: Any, *names: str) -> dict[str, Any]:
    return {name: optional(message, name) for name in names}

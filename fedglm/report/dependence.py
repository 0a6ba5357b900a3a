"""What is said of a Cox model and of a random intercept, beyond their coefficients."""

from fedglm.common.model.terms import is_penalised, label
from fedglm.display.text import Grid, counted, decimals, figure, p_value
from fedglm.inference.estimates import optional, ratio_name
from fedglm.inference.heterogeneity import intraclass_correlation, median_ratio
from fedglm.inference.wald import proportionality_tests
from fedglm.protos.result_pb2 import FitResult

_FEW_CLUSTERS = 10


def figures(fit: FitResult) -> list[tuple[str, str]]:
    """What a Cox or random-intercept fit shows in place of deviances. Empty for other models."""
    aic = "AIC", decimals(optional(fit, "aic"))
    if fit.layout.model.HasField("time") and fit.HasField("deviance"):
        return [
            ("Partial log-likelihood", decimals(-fit.deviance / 2)),
            ("Without terms", decimals(-fit.null_deviance / 2)),
            aic,
        ]
    if not fit.HasField("random_std_dev"):
        return []
    restricted = fit.HasField("dispersion")
    return [
        ("REML log-likelihood" if restricted else "Log-likelihood", decimals(-fit.deviance / 2)),
        aic,
        ("Random intercept SD", figure(fit.random_std_dev)),
        ("Residual SD", figure(abs(fit.dispersion) ** 0.5 if restricted else None)),
        ("Intraclass correlation", figure(intraclass_correlation(fit), 3)),
        (f"Median {ratio_name(fit)}", figure(median_ratio(fit), 3)),
    ]


def spread(fit: FitResult) -> Grid:
    """A random intercept's figures as a table, which has no rows for any other model."""
    shown = figures(fit) if fit.HasField("random_std_dev") else []
    return Grid(["Figure", "Value"], [[name, value] for name, value in shown if value])


def proportionality(fit: FitResult) -> Grid | None:
    rows = [
        [term, figure(test.statistic), str(test.df), p_value(test.p_value)]
        for term, test in proportionality_tests(fit).items()
    ]
    return Grid(["Proportional hazards", "Chi-squared", "df", "p"], rows) if rows else None


def notes(fit: FitResult) -> list[str]:
    model, said = fit.layout.model, []
    if model.HasField("time"):
        said.append(
            "Each site and stratum has its own baseline hazard. Ties are by Efron's method."
        )
        if fit.proportional_hazards:
            said.append("Proportional hazards are tested against a linear trend with time.")
        elif fit.converged and not is_penalised(model):
            said.append("Proportional hazards are not tested: all events are at one time.")
    if fit.HasField("random_std_dev"):
        how = "REML" if fit.HasField("dispersion") else "adaptive Gauss-Hermite quadrature"
        clusters = f"{counted(fit.clusters, 'cluster')} by {label(model.random)}"
        few = " With so few, its SD is uncertain." if fit.clusters < _FEW_CLUSTERS else ""
        said.append(f"A random intercept for {clusters}, by {how}.{few}")
        if not fit.random_std_dev:
            said.append(
                "The SD is 0, at the edge of its domain (a singular fit): clusters differ no more "
                "than by chance, and these are the estimates without a random intercept."
            )
    return said

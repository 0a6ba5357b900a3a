"""Which models can be standardised, evaluated, or validated on sites that are left out."""

import math

from fedglm.common.errors import bad_data, unsupported
from fedglm.common.model.coding import column_names
from fedglm.common.model.families import family_of
from fedglm.common.model.terms import is_penalised, label, predictors, side_variables
from fedglm.common.model.transforms import has_open_knots, has_site, term_of
from fedglm.common.names import fold, listed
from fedglm.protos.job_pb2 import Fit, Job
from fedglm.protos.model_pb2 import Layout, Model, Variable

_LARGEST_COEFFICIENT = 1e100


def model_in(job: Job) -> Model | None:
    """As the analyst wrote it."""
    models = {
        "fit": job.fit.model,
        "evaluate": job.evaluate.layout.model,
        "leave_site_out": job.leave_site_out,
    }
    return models.get(job.WhichOneof("task") or "")


def check_standardising(fit: Fit, model: Model, linked: bool) -> None:
    exposure_in(model, fit.exposure, linked)
    if is_penalised(model) or fit.HasField("tuning"):
        raise unsupported("A penalised fit has no standard errors to standardise with. Drop it.")


def check_validation(job: Job, model: Model, linked: bool) -> None:
    _check_plain("Validation", model, linked)
    if not family_of(model).binary or model.weights:
        raise unsupported("Validation is for a binary outcome, without weights.")
    if job.HasField("leave_site_out"):
        if model.firth or has_site(predictors(model).values()):
            raise unsupported(
                "A model that is fitted without a site can have neither site() nor Firth's "
                "correction. Drop it."
            )
        return
    supplied = job.evaluate
    if (
        _term_names(supplied.layout.model) != _term_names(model)
        or any(map(has_open_knots, predictors(model).values()))
        or len(supplied.coefficients) != len(column_names(supplied.layout))
        or not math.hypot(*supplied.coefficients) < _LARGEST_COEFFICIENT
    ):
        raise bad_data("The model's coefficients do not fit its terms.")


def as_supplied(agreed: Layout, supplied: Layout) -> Layout:
    """The sites' layout, with the levels that a supplied model's coefficients stand for."""
    layout = Layout.FromString(agreed.SerializeToString())
    models = agreed.model, supplied.model
    ours, theirs = ([label(model.outcome), *predictors(model)] for model in models)
    for name, there in zip(ours, theirs, strict=True):
        if (name in agreed.levels) != (there in supplied.levels):
            raise bad_data(
                f"{name!r} is a number in one of the model and the study, and a category in the "
                "other. Have the sites recode it."
            )
        if name in agreed.levels:
            known = supplied.levels[there].names
            if unknown := [each for each in agreed.levels[name].names if each not in known]:
                raise bad_data(
                    f"The model does not know the level {listed(unknown)} of {name!r}. Leave "
                    "those rows out with --where."
                )
            layout.levels[name].names[:] = known
    layout.event = supplied.event
    return layout


def exposure_in(model: Model, exposure: str, linked: bool) -> Variable:
    """Only levels can be set. A number of the analyst's choosing could aim at one person."""
    _check_plain("Standardisation", model, linked)
    variables = predictors(model)
    found = [each for name, each in variables.items() if fold(name) == fold(exposure)]
    if not found or term_of(found[0]).gives != "levels" or has_site(found):
        raise unsupported(f"The exposure {exposure!r} must be a category among the model's terms.")
    sources = set(term_of(found[0]).sources)
    for other in [*variables.values(), *side_variables(model)]:
        if label(other) != label(found[0]) and sources.intersection(term_of(other).sources):
            raise unsupported(
                f"The exposure cannot be set while {label(other)} reads the same column. Drop one."
            )
    return found[0]


def _term_names(model: Model) -> list[list[str]]:
    return [[fold(label(each)) for each in term.variables] for term in model.terms]


def _check_plain(task: str, model: Model, linked: bool) -> None:
    if linked:
        raise unsupported(f"{task} is for sites that hold different people.")
    if model.HasField("time") or model.HasField("random"):
        raise unsupported(f"{task} takes neither a Cox model nor a random intercept.")

"""What both sides read from the sites' hellos, and which method a job gets."""

from collections.abc import Iterable, Sequence

import msgspec

from fedglm.common.errors import FedglmError, unsupported
from fedglm.common.fitting.tuning import check_tuning, with_penalty
from fedglm.common.limits import MOST_ROUNDS, WIDEST_HESSIAN
from fedglm.common.model.dependence import check_fit, has_dependent_rows
from fedglm.common.model.ownership import Owners, beyond_gram
from fedglm.common.model.terms import is_penalised
from fedglm.common.protocol.agreement import holders
from fedglm.common.protocol.rules import Rules, strictest
from fedglm.protos.attempt_pb2 import HeldColumn, Hello
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.model_pb2 import Model


def strictest_rules(hellos: Iterable[Hello]) -> Rules:
    try:
        return strictest(msgspec.json.decode(hello.rules, type=Rules) for hello in hellos)
    except msgspec.DecodeError:
        raise FedglmError(
            "protocol", "A site has rules that this version does not know. Upgrade fedglm."
        ) from None


def is_vertical(hellos: Iterable[Hello]) -> bool:
    site_with = {hello.vertical: hello.site for hello in hellos}
    if len(site_with) > 1:
        raise FedglmError(
            "bad_settings",
            f"It shared the study without --id, and {site_with[True]} shared it with one. "
            "Share it the same way at every site.",
            site_with[False],
        )
    return True in site_with


def penalties_of(fit: Fit, model: Model) -> Model:
    """The model, with a stand-in for any penalty that cross-validation is yet to choose."""
    return with_penalty(model, fit.tuning, 1.0) if fit.HasField("tuning") else model


def check_request(fit: Fit, model: Model) -> None:
    check_fit(fit)
    if fit.HasField("tuning"):
        check_tuning(fit.tuning)
    robust = fit.robust or model.HasField("cluster")
    penalised = is_penalised(penalties_of(fit, model))
    if model.firth and (robust or penalised):
        raise unsupported(
            "Firth's correction takes no other penalty and no robust errors. Drop one."
        )
    if model.family == "negative_binomial" and fit.HasField("tuning"):
        raise unsupported(
            "Deviances under different thetas do not compare, so cross-validation cannot choose a "
            "penalty. Give the penalty, or use --family poisson."
        )
    if robust and penalised:
        raise unsupported("A penalised fit has no standard errors, robust or not. Drop one.")
    if fit.max_rounds > MOST_ROUNDS:
        raise FedglmError("too_large", f"A fit may take at most {MOST_ROUNDS:,} rounds.")
    if not 0 <= fit.tolerance <= 0.01:
        raise unsupported("The tolerance must lie between 0 and 0.01.")


def choose_method(
    fit: Fit, model: Model, hellos: list[Hello], columns: Sequence[HeldColumn]
) -> str:
    check_fit(fit, linked=is_vertical(hellos))
    if fit.method not in ("", "auto"):
        return fit.method
    model = penalties_of(fit, model)
    if is_vertical(hellos):
        granted = all("gram" in hello.grants for hello in hellos)
        owners = Owners.of(model, holders(model, columns, [hello.site for hello in hellos]))
        return "gram" if model.l2 and granted and not beyond_gram(fit, model, owners) else "sealed"
    wide = model.l2 and len(model.terms) > WIDEST_HESSIAN
    return "admm" if (model.l1 or wide) and not has_dependent_rows(model) else "newton"

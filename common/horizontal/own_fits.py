"""Each site's own estimates, beside the pooled ones: which models have them, and which sites."""

from collections.abc import Mapping

from fedglm.common.errors import unsupported
from fedglm.common.model.terms import is_penalised
from fedglm.common.model.transforms import has_site
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.result_pb2 import OwnStanding, SiteFit


def check_by_site(request: Fit, method: str, in_plan: bool = False) -> None:
    model = request.model
    obstacles = {
        f"the method {method}": method not in ("auto", "newton", "admm"),
        "a penalty": is_penalised(model) or request.HasField("tuning"),
        "site() as a random intercept or a cluster": has_site([model.random, model.cluster]),
        "a plan": in_plan,
    }
    for obstacle, applies in obstacles.items():
        if request.by_site and applies:
            raise unsupported(f"Sites' own estimates do not go with {obstacle}. Leave one out.")


def first_states(standings: Mapping[str, OwnStanding]) -> dict[str, SiteFit.State.ValueType]:
    """The pooled sums, less those of all sites that give their own, are those of the rest.

    So if any site is held, the smallest of the others stays with it as cover.
    """
    states = {site: each.state for site, each in standings.items()}
    giving = [site for site, state in states.items() if state == SiteFit.GIVEN]
    if giving and SiteFit.HELD in states.values():
        states[min(giving, key=lambda site: standings[site].binary_digits)] = SiteFit.COVER
    return states

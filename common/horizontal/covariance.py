"""Where a fit's standard errors come from."""

from fedglm.common.arrays import Floats
from fedglm.common.horizontal.pool import Pool
from fedglm.common.queries.derivatives import Sandwich
from fedglm.protos.job_pb2 import Fit


class Covariance:
    """From the model alone: the inverse of the Hessian, times any dispersion."""

    matrices = 0  # of the allowance, besides the Hessian

    async def meat(self, pool: Pool, beta: Floats, extra: Floats) -> Floats | None:
        """What goes between two inverses of the Hessian, if anything does."""
        return None


class Robust(Covariance):
    """The sandwich estimator, HC0."""

    matrices = 1

    async def meat(self, pool: Pool, beta: Floats, extra: Floats) -> Floats | None:
        return (await pool.ask(Sandwich(beta, extra)))[0].matrix


def covariance_of(request: Fit) -> Covariance:
    return Robust() if request.robust else Covariance()

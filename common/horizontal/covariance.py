"""Where a fit's standard errors come from."""

from fedglm.common.arrays import Floats
from fedglm.common.errors import bad_data
from fedglm.common.horizontal.pool import Pool
from fedglm.common.queries.catalogue import ClusterSandwich, RowSandwich
from fedglm.protos.job_pb2 import Fit


class Covariance:
    """From the model alone: the inverse of the Hessian, times any dispersion."""

    matrices = 0  # of the allowance, besides the Hessian
    clusters: int | None = None  # known once `meat` has been taken

    async def meat(self, pool: Pool, beta: Floats, extra: Floats) -> Floats | None:
        """What goes between two inverses of the Hessian, if anything does."""
        return None


class Robust(Covariance):
    """The sandwich estimator, HC0."""

    matrices = 1

    async def meat(self, pool: Pool, beta: Floats, extra: Floats) -> Floats | None:
        return (await pool.ask(RowSandwich(beta, extra)))[0].matrix


class Clustered(Robust):
    """As R's sandwich::vcovCL gives for a glm: HC0, times G / (G - 1) for G clusters."""

    small_sample = True  # whether that factor applies

    async def meat(self, pool: Pool, beta: Floats, extra: Floats) -> Floats | None:
        (sums,) = await pool.ask(ClusterSandwich(beta, extra))
        self.clusters = clusters = round(sums.clusters)
        if clusters < 2:
            raise bad_data("All rows are in one cluster. Choose another --cluster.")
        return sums.matrix * (clusters / (clusters - 1) if self.small_sample else 1.0)


def covariance_of(request: Fit) -> Covariance:
    if request.model.HasField("cluster"):
        return Clustered()
    return Robust() if request.robust else Covariance()

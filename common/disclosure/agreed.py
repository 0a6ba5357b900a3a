"""What every party works out from the sites' glances, and from their group sizes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats, Integers
from fedglm.common.crypto.signing import sha256
from fedglm.common.limits import MOST_ROUNDS
from fedglm.common.model.transforms import has_site
from fedglm.common.protocol.rules import Rules
from fedglm.protos.disclosure_pb2 import Common, Glance
from fedglm.protos.job_pb2 import Fit, Job

LARGEST_SIZE = 64  # counts stop here, so that no site's size shows in them
_FEWEST_FOR_COVER = 3  # sites. Of two, each could subtract its own part from a total
# Further matrices, which such a model cannot do without.
_FOR_FIRTH = 4  # since its penalty is made of the Hessian
_FOR_COX = 2  # the test of proportional hazards
_FOR_REML, _FOR_QUADRATURE = 3, 1  # the search for a random intercept's variance


def agree(glances: Mapping[str, Glance]) -> Common:
    versions = [(site, glances[site].version) for site in sorted(glances)]
    common = Common(version=sha256(repr(versions).encode()))
    for glance in glances.values():
        common.latest.update(glance.latest)
    for name in {name for glance in glances.values() for name in glance.usual}:
        reports = [glance.usual[name] for glance in glances.values() if name in glance.usual]
        values = {value for usual in reports for value in usual.values}
        if len(values) <= 2 and not any(usual.varied for usual in reports):
            common.flags[name] = max(values, default=0.0)
    return common


def gives_cover(job: Job, sites: Sequence[str]) -> bool:
    """Whether the job's counts are judged in the pool."""
    return has_pool(sites) and not shows_each_site(job)


def has_pool(sites: Sequence[str]) -> bool:
    """Whether leverage is judged in the pool. Any site's own sums then count among the vectors."""
    return len(sites) >= _FEWEST_FOR_COVER


def shows_each_site(job: Job) -> bool:
    """Errors clustered by site show each site's own sums, and so does leaving each site out."""
    return has_site([job.fit.model.cluster]) or job.HasField("leave_site_out")


def is_uneven(weights: Floats, rules: Rules) -> bool:
    """Whether (sum of w)^2 / sum of w^2, the effective number of rows, is too low."""
    totals, squares = weights.reshape(-1, 2).T
    return bool(np.any(totals**2 < rules.min_effective_rows * squares * (1 - 1e-9)))


class Sizes(NamedTuple):
    """The rows and the smallest groups of a cleared job. Group sizes stop at LARGEST_SIZE."""

    rows: int
    smallest: int  # of the groups that are not empty
    in_sample: int  # the same within the subsample and outside it

    @classmethod
    def of(cls, total: Floats, pooled: bool) -> "Sizes":
        """From the total of the sites' `size_parts`."""
        whole, *parts = np.rint(total[1:]).astype(int).reshape(3, -1)
        if pooled:
            return cls(round(total[0]), *_smallest(np.array([whole, *parts])))
        smallest, in_sample = (np.flatnonzero(each)[0] for each in (whole, parts[0]))
        return cls(round(total[0]), int(smallest), int(in_sample))

    def matrices(self, rules: Rules, request: Fit) -> int:
        """Each exact Hessian gives further equations in the values of the smallest group."""
        model, is_cox = request.model, request.model.HasField("time")
        # Fractional weights make a Cox model's errors robust.
        sandwich = request.robust or model.HasField("cluster") or (is_cox and bool(model.weights))
        needed = 2 + sandwich + _FOR_FIRTH * model.firth + _FOR_COX * is_cox
        if model.HasField("random"):
            needed += _FOR_REML if model.family == "gaussian" else _FOR_QUADRATURE
        return max(needed, self.smallest // 2) if rules.limit_hessians else MOST_ROUNDS


def size_parts(sizes: Integers, pooled: bool) -> Floats:
    """A site's part of the sum that `Sizes.of` reads: its number of rows, then its groups' sizes.

    Where the rules apply to each site, it marks just its smallest sizes, with a 1 at their index.
    """
    parts = np.minimum(sizes, LARGEST_SIZE)
    if not pooled:
        least = _smallest(sizes)
        parts = np.arange(LARGEST_SIZE + 1) == np.array([*least, -1])[:, None]
    return np.append(float(sizes[0, 0]), parts)


def _smallest(sizes: Integers) -> tuple[int, int]:
    used = np.minimum(sizes[:, sizes[0] > 0], LARGEST_SIZE)
    return int(used[0].min(initial=LARGEST_SIZE)), int(used[1:].min(initial=LARGEST_SIZE))

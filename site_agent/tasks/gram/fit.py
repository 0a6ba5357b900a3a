"""gram: the site gives its contribution X X' to the Gram matrix, as a factor.

The coordinator can rebuild much of the columns from it, so this runs only under the grant.
"""

import asyncio
import itertools

import numpy as np

from fedglm.common.arrays import Floats, mix_in_place
from fedglm.common.releases import Release
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.far_values import extreme_value
from fedglm.site_agent.tasks.vertical.steps import prepare

_MOST_EXTREME = 1e11  # past it, centring and rotating leave the other values too few digits


async def run(session: SiteSession, model: Model) -> None:
    session.gate.permit.require_grant(Release.GRAM_FACTOR)  # before any token leaves
    gate = session.gate
    linked = await prepare(session, model, None)
    rows, columns = linked.rows, linked.columns
    if extreme := await asyncio.to_thread(extreme_value, linked, "gram", _MOST_EXTREME):
        raise extreme
    if rows.y is not None:
        await gate.release(Release.OUTCOME, rows.y.astype(np.uint8))
    if rows.offset is not None:
        await gate.release(Release.OFFSET, rows.offset)

    # An intercept absorbs the means, so they need not leave.
    means = await asyncio.to_thread(_centre, columns) if model.intercept else np.zeros(len(columns))
    axes = await asyncio.to_thread(principal_axes, columns)
    await gate.release(Release.GRAM_FACTOR, await asyncio.to_thread(mix_in_place, axes.T, columns))

    beta = axes @ await gate.receive_array("share", np.float64, axes.shape[1])
    await gate.release(Release.COEFFICIENTS, np.append(beta, means @ beta))


def principal_axes(columns: Floats) -> Floats:
    """Orthonormal V such that the factor X V depends on X X' alone.

    The eigenvectors of X X' are fixed but for their signs, and for rotations among those with
    equal eigenvalues. Both would tell of X itself, so both are drawn at random.
    """
    if len(columns) > columns.shape[1]:
        axes, roots, _ = np.linalg.svd(columns, full_matrices=False)
        values = roots**2
    else:
        values, axes = np.linalg.eigh(columns @ columns.T)
    noise = 1e-14 * np.abs(values).max(initial=0)
    breaks = np.flatnonzero(np.abs(np.diff(values)) > 1e-10 * np.abs(values[1:]) + noise) + 1
    random = np.random.default_rng()
    for start, end in itertools.pairwise([0, *breaks, len(values)]):
        rotation, triangle = np.linalg.qr(random.standard_normal((end - start, end - start)))
        axes[:, start:end] = axes[:, start:end] @ (rotation * np.sign(np.diag(triangle)))
    return np.asarray(axes, np.float64)


def _centre(columns: Floats) -> Floats:
    means: Floats = columns.mean(axis=1)
    columns -= means[:, None]
    return means

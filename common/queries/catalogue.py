"""The closed list of queries that a site answers, and the form in which they reach it."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError, Message

from fedglm.common.errors import FedglmError
from fedglm.common.queries.barrier import BarrierHessian
from fedglm.common.queries.clusters import ClusterSandwich
from fedglm.common.queries.derivatives import Gradient, Hessian, Sandwich
from fedglm.common.queries.firth import FirthGradient
from fedglm.common.queries.flow import Flow
from fedglm.common.queries.hazards import HazardTrend, TimeSums
from fedglm.common.queries.moments import ColumnSums, CrossProducts, RefinedProducts
from fedglm.common.queries.performance import Calibration, GradientWithout, SiteArea
from fedglm.common.queries.query import Query
from fedglm.common.queries.scores import RankSum, ScoreBins, ScoreCounts
from fedglm.common.queries.summary import HeldOut, Summary
from fedglm.common.queries.variance_ratio import NormalEquations, RemlCriterion

Known = (
    ColumnSums
    | CrossProducts
    | RefinedProducts
    | Gradient
    | Hessian
    | FirthGradient
    | BarrierHessian
    | Sandwich
    | ClusterSandwich
    | TimeSums
    | HazardTrend
    | NormalEquations
    | RemlCriterion
    | HeldOut
    | Summary
    | Flow
    | ScoreCounts
    | ScoreBins
    | RankSum
    | Calibration
    | SiteArea
    | GradientWithout
)


def encode(queries: Sequence[Query[Any]]) -> bytes:
    def as_bytes(value: Any) -> Any:
        if isinstance(value, Message):
            return value.SerializeToString()
        return value.item() if np.isscalar(value) else value.astype("<f8").tobytes()  # type: ignore[union-attr]

    return msgspec.msgpack.encode(queries, enc_hook=as_bytes)


def decode(data: bytes) -> Sequence[Query[Any]]:
    def from_bytes(kind: Any, value: bytes) -> Any:
        is_message = hasattr(kind, "FromString")
        return kind.FromString(value) if is_message else np.frombuffer(value, "<f8")

    try:
        return msgspec.msgpack.decode(data, type=list[Known], dec_hook=from_bytes)
    except (msgspec.DecodeError, DecodeError):
        raise FedglmError("protocol", "It was sent a query that it does not know.") from None

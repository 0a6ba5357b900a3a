"""What a site has found against a job. Only its `concern` may leave."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedglm.protos.disclosure_pb2 import Concern


@dataclass(frozen=True)
class Finding:
    """An approval waives each pair of one of its subjects and one of its columns, for good."""

    concern: Concern
    subjects: Sequence[str]  # a keyed hash for each person, or else a name for the fact
    columns: Sequence[str]  # as the study names them, folded; "" stands for being counted at all
    people: int = 0  # of this site, who would be exposed

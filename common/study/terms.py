"""What a result records of the study that it came from."""

from collections.abc import Sequence

from fedglm.common.study.comparison import decoded, encoded
from fedglm.common.study.definition import Definition
from fedglm.protos.attempt_pb2 import HeldColumn, Hello
from fedglm.protos.study_pb2 import StudyTerms


def study_terms(hellos: Sequence[Hello], columns: Sequence[HeldColumn]) -> StudyTerms:
    """Of sites that are known to have the same definition."""
    definition = decoded(hellos[0].definition)
    return StudyTerms(
        definition=encoded(definition).decode(),
        digest=definition.digest if definition else "",
        filtering=[hello.site for hello in hellos if hello.filters],
        left_out=[column.name for column in columns if column.identifies],
    )


def definition_in(terms: StudyTerms) -> Definition | None:
    return decoded(terms.definition.encode())

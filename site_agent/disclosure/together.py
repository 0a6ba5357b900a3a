"""A linked site's judgement, which also holds a job for what the sites find together."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedglm.protos.disclosure_pb2 import Concern
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.disclosure.judgement import Judgement, of_item
from fedglm.site_agent.disclosure.summed import Summed
from fedglm.site_agent.disclosure.table_versions import digest
from fedglm.site_agent.disclosure.vectors import Use


class LinkedJudgement(Judgement):
    together: Sequence[Concern] = ()  # of the rows that count, which no one site can judge
    unlinked: Sequence[Finding] = ()  # people of earlier jobs who are no longer linked

    @property
    def adds_vectors(self) -> bool:
        """Every site enters every model, though what is new in it may be another site's."""
        return super().adds_vectors or name_of(self.new[0]) not in map(name_of, self.earlier)

    def was_approved(self, name: str) -> bool:
        """Whether a job ran despite what the sites found together."""
        return not self._unapproved([Finding(Concern(), [f"linked {name}"], [""])])

    def _exposures(self) -> Iterator[Finding]:
        yield from super()._exposures()
        yield from self.unlinked
        job = self.new[0]
        for concern in self.together:
            subject = f"{concern.kind} {[*concern.terms]} {self.key} {job.rule}"
            subjects, columns = [subject, f"linked {name_of(job)}"], ["", *sorted(job.use.about)]
            yield of_item(Finding(concern, subjects, columns), job.use.item)


def name_of(summed: Summed) -> str:
    """The same at every site."""
    return _name(summed.rule, summed.use)


@functools.lru_cache(maxsize=1 << 12)
def _name(rule: str, use: Use) -> str:
    return digest(rule.encode() + use.layout.SerializeToString(deterministic=True))


@functools.lru_cache(maxsize=1 << 12)
def whole_of(use: Use) -> Use:
    """With every site's columns."""
    return replace(use, held=None, aims=frozenset())

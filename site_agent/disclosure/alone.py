"""Whether a site's own fit passes the rules with no cover from the other sites' rows."""

from collections.abc import Sequence

from fedglm.site_agent.disclosure.judgement import Judgement
from fedglm.site_agent.disclosure.review import Keeping
from fedglm.site_agent.disclosure.summed import Summed


class JudgementAlone(Judgement):
    """Beside its earlier own fits. Pooled sums have cover, and are left to the job's judgement."""

    def _review(self, every: Sequence[Summed], earlier: Sequence[Summed]) -> None:
        own = [each for each in earlier if each.use.layout.only_at == self._context.name]
        super()._review(every, own)

    def _keeping(self, is_main: bool) -> Keeping | None:
        return super()._keeping(False)

"""Which numbers amount to a yes or no, whatever their two values are."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fedglm.common.model.transforms import term_of
from fedglm.common.protocol.rules import Rules
from fedglm.protos.disclosure_pb2 import Usual
from fedglm.protos.model_pb2 import Variable
from fedglm.site_agent.disclosure.vectors import UsedRows

_FIRST_ROWS = 256  # which show most columns to be varied


def usual_values(
    variables: Mapping[str, Variable], chunks: UsedRows, rules: Rules
) -> dict[str, Usual]:
    """A variable is varied if `min_group` rows differ from its two commonest values."""
    terms = {name: term_of(each) for name, each in variables.items()}
    tallies = {n: Counter[float]() for n, t in terms.items() if t.gives != "levels" and t.reads}
    found: dict[str, Usual] = {}
    for chunk in chunks:
        for records in chunk.slice(0, _FIRST_ROWS), chunk.slice(_FIRST_ROWS, None):
            for name, tally in list(tallies.items()):
                term = terms[name]
                is_text = term.reads == "either" and not term.cells(records).dtype.is_numeric()
                if is_text or len(term.names) > 1:
                    del tallies[name]
                    continue
                values, counts = np.unique(term.values(records)[0], return_counts=True)
                some = slice(rules.min_group + 2)  # any more distinct values decide nothing
                tally.update(dict(zip(values[some].tolist(), counts[some].tolist(), strict=True)))
                if tally.total() - sum(n for _, n in tally.most_common(2)) >= rules.min_group:
                    found[name] = Usual(varied=True)
                    del tallies[name]
        if not tallies:
            break
    for name, tally in tallies.items():
        common = [v for v, n in tally.most_common(2) if n >= rules.min_group and np.isfinite(v)]
        found[name] = Usual(values=sorted(common))
    return found

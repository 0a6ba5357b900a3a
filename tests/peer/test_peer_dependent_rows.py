"""Cox models and random intercepts among peers, beside a coordinator's fit."""

import inmemory
import pytest
from dependent import by_site, people
from inmemory import estimates, std_errors
from peer.neighbours import Neighbours, results


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(start, time, status) ~ x + strata(site(), stage)", {"robust": True}),
        ("y ~ x + (1 | ward)", {}),
        ("level ~ x + (1 | ward)", {"family": "gaussian"}),
    ],
)
def test_peers_end_at_the_coordinators_fit(tmp_path, formula, options):
    tables = by_site(people())
    expected = inmemory.fit(tables, formula, **options)
    for fit in results(Neighbours(tmp_path, tables).fit(formula, **options)):
        assert estimates(fit) == pytest.approx(estimates(expected), rel=1e-4)
        assert std_errors(fit) == pytest.approx(std_errors(expected), rel=1e-4)
        assert fit.random_std_dev == pytest.approx(expected.random_std_dev, rel=1e-4)
        assert len(fit.proportional_hazards) == len(expected.proportional_hazards)

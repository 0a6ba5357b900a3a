"""Links apart from families, against statsmodels on the pooled rows."""

import pandas as pd
import statsmodels.api as sm
from inmemory import contexts, fit_job, run_job
from samples import assert_same_fit, by_rows, people


def test_probit(tmp_path):
    table, job = people(), fit_job("y ~ age + sex")
    job.fit.model.link = "probit"
    frame = pd.DataFrame(table.to_dict(as_series=False))
    family = sm.families.Binomial(sm.families.links.Probit())
    oracle = sm.GLM.from_formula("y ~ age + sex", frame, family=family)
    assert_same_fit(run_job(job, contexts(tmp_path, by_rows(table))).fit, oracle.fit(tol=1e-13))

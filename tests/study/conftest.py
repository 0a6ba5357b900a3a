from dataclasses import replace

import msgspec
import polars as pl
import pytest
from inmemory import contexts, run_job

from fedglm.common.protocol.rules import Rules
from fedglm.common.study.definition import Definition, SiteMapping
from fedglm.common.tables.source import Source
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.rows.offering import with_columns
from fedglm.site_agent.rows.reading import StudyTable


def _terms(columns, mapping=None, cohort=None):
    definition = {"version": 1, "name": "trial", "columns": columns, "where": cohort}
    return {
        "definition": columns and msgspec.convert(definition, Definition),
        "mapping": mapping and msgspec.convert({"version": 1, "columns": mapping}, SiteMapping),
    }


@pytest.fixture
def study_of(tmp_path):
    """A study of a path, of the text of a CSV file, or of columns that are saved as Parquet."""

    def study_of(data, columns=None, mapping=None, cohort=None, **more):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.table"
        if isinstance(data, str):
            path.write_text(data)
        elif isinstance(data, dict | pl.DataFrame):
            pl.DataFrame(data).write_parquet(path)
        else:
            path = data
        terms = _terms(columns, mapping, cohort)
        return Study(name="s", data=Source(str(path)), sites={}, analysts={}, **terms, **more)

    return study_of


@pytest.fixture
def job_on(tmp_path_factory):
    """Runs a job in memory. `own` has, by site, other `columns` or a `mapping`."""

    def job_on(job, tables, columns=None, cohort=None, own=None, id=None):
        rules = Rules(round_results=False)
        sites = contexts(tmp_path_factory.mktemp("sites"), tables, id, rules)
        for name, site in sites.items():
            terms = _terms(**{"columns": columns, "cohort": cohort} | (own or {}).get(name, {}))
            study = msgspec.structs.replace(site.study, **terms)
            sites[name] = replace(site, study=with_columns(study, StudyTable(study)))
        outcome = run_job(job, sites)
        return getattr(outcome, outcome.WhichOneof("kind"))

    return job_on

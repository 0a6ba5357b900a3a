"""What a steward and an analyst read about a plan."""

from types import SimpleNamespace

from fedglm.analyst.plan_file import build_plan
from fedglm.protos import result_pb2
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.report.requests import account, sentences
from fedglm.results.plan import PlanResult
from fedglm.results.validated import Figure


def test_a_steward_reads_each_item_on_its_own_and_each_term_once():
    model = {"name": "M", "formula": "y ~ arm + sex", "exposure": "arm", "subgroups": ["sex"]}
    job = build_plan({"model": [model]})
    told = account(SimpleNamespace(job=job, findings=[], key="1", state="held", since=0))
    assert sentences(told)[1:3] == [
        "'M', to fit y ~ arm + sex (method auto).",
        "'M, by sex', to fit y ~ arm + C(sex) + arm:C(sex) (method auto).",
    ]


def test_the_printed_plan_says_what_real_sites_would_hold():
    held = Concern(kind=Concern.POWER, terms=["I(age**9)"])
    assert "Real sites would hold" in PlanResult(result_pb2.PlanResult(held=[held])).summary()


def test_curves_stand_under_their_own_title(study, people):
    curves = {"name": "Curves", "formula": "Surv(years, treated) ~ 1"}
    page = study(table=people.assign(years=people.certain * 4))(survival=[curves]).html()
    assert page.index("Curves: Survival") < page.index("<svg") < page.index("Curves: Kaplan")


def test_a_figure_that_rounds_to_zero_has_no_sign():
    assert str(Figure(-1e-9, 0.1, -1e-4, 0.2)) == "0.000 (0.000 to 0.200)"

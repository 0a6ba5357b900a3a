"""Each method with its sites far from the coordinator, through a relay on loopback."""

import statistics
from collections import Counter
from collections.abc import Iterator
from functools import partial

from benchmarks import product
from benchmarks.accuracy import checked
from benchmarks.data import Study
from benchmarks.errors import Unmeasured
from benchmarks.measure import Plan, Trial, alternately, timed
from benchmarks.tables import Row, Table, seconds, size
from fedglm.testing import Peers

LATENCY = 0.05  # seconds for a round trip
BANDWIDTH = 100e6  # bits a second, each way, for each site

TABLE = Table(
    "At 50 ms and 100 Mbit/s",
    ("Method", "Table", "Rounds", "Messages", "Sent", "Loopback", "Distant", "Round trips"),
    "Times are the analyst's median wait for a fit, with the sites already connected; under `peer` "
    "they include starting a ring. Messages are "
    "those of the site that sent most, and Sent is the payload of all parties. Round trips are the "
    "wait that 50 ms adds at 100 Mbit/s, divided by 50 ms, so they leave out any that overlap.",
)


def distant_sites(plan: Plan) -> Iterator[Row]:
    rows = max(plan.rows(10_000), 4_000)  # with fewer, sites round results past the tolerance
    studies = {
        "newton": Study(rows, 20, sites=4),
        "admm": Study(rows, 20, sites=4),
        "peer": Study(rows, 20, sites=4),
        "gram": Study(rows, 20, sites=3, vertical=True, l2=1.0),
        "sealed": Study(rows, 20, sites=2, vertical=True),
    }
    networks = ({}, {"bandwidth": BANDWIDTH}, {"bandwidth": BANDWIDTH, "latency": LATENCY})
    for method, study in studies.items():
        sides = alternately(plan.repeats(3), *(partial(_fit, study, method, n) for n in networks))
        if cause := next((side for side in sides if isinstance(side, Unmeasured)), None):
            yield TABLE.row(f"`{method}`", study, cause, complete=False)
            continue
        near, narrow, distant = ([trial.wall for trial in side] for side in sides)
        trips = (statistics.median(distant) - statistics.median(narrow)) / LATENCY
        result = sides[-1][0].result
        counts = result["rounds"], _most_messages(result), size(result["bytes"])
        yield TABLE.row(
            f"`{method}`", study, *counts, seconds(near), seconds(distant), round(trips)
        )


def _fit(study: Study, method: str, network: dict[str, float]) -> Trial:
    if method == "peer":
        with product.failures(), Peers(study.files(), **network) as peers:
            wall, result = timed(lambda: peers.fit(product.FORMULA))
        return checked(Trial(wall, result.to_dict()), study.reference, method)
    with product.running(study.files(), study.id_column, **network) as consortium:
        trial = product.fit(consortium, method=method, l2=study.l2)
    return checked(trial, study.reference, method)


def _most_messages(result: dict) -> int:
    messages: Counter[str] = Counter()
    for entry in result["traffic"]:
        if entry["party"] != "coordinator":
            messages[entry["party"]] += entry["messages"]
    return max(messages.values())

"""What a site's operator is told before agreeing."""

import sys
import textwrap
from collections.abc import Iterable, Mapping

import msgspec

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.display.text import printable
from fedglm.site_agent.control.policy import Study

_COLUMNS = (
    "The names and kinds of the allowed columns, the levels of a factor that are common enough "
    "here to be named, and summaries that pass the disclosure rules."
)
_SUMS = (
    "Sums over this site's rows, masked so that the coordinator sees only totals over all sites. "
    "The analyst gets the fitted model. No row leaves."
)
_FEW_SITES = {
    1: "With one site, those totals are this site's own sums.",
    2: "With two sites, the other can work out this site's sums from the totals.",
}
_PEER = "Only if you run `fedglm peer`: this site's own estimates, unmasked, to its neighbours."
_LINKING = (
    "A keyed token for each id. The coordinator cannot read the ids, but learns how many people "
    "each site holds and shares. Each other site learns which of its people this site also holds "
    "with values present, which may itself be sensitive."
)
_SHARES = (
    "Secret shares of the rows, which tell nothing unless the coordinator and a site collude. "
    "The analyst gets the fitted model."
)
_RELEASES = {
    "gram": "gram: THE COORDINATOR GETS THE OUTCOME OF EACH PERSON AND CAN REBUILD MUCH OF THESE "
    "COLUMNS, without the ids. The disclosure rules do not limit this.",
    "scores": "scores: one site of the study, named by the analyst, gets a score for each linked "
    "person, from which it can work out this site's part of that score.",
}


def show_what_leaves(study: Study) -> None:
    if study.id_column is None:
        points = [_COLUMNS, f"{_SUMS} {_FEW_SITES.get(len(study.sites), '')}", _PEER]
    else:
        points = [_COLUMNS, _LINKING, _SHARES]
    _show("What will leave this site:", [*points, *(_RELEASES[each] for each in study.release)])


def show_releases(releases: Iterable[str]) -> None:
    if points := [_RELEASES[each] for each in releases]:
        _show("What may then also leave this site:", points)


def show_rules(rules: Rules) -> None:
    usual = msgspec.structs.asdict(Rules())
    print("\nDisclosure rules:")
    for rule, value in msgspec.structs.asdict(rules).items():
        changed = "" if value == usual[rule] else f"  (the default is {usual[rule]})"
        print(f"  {rule} = {value}{changed}")


def show_pins(heading: str, pins: Mapping[str, str]) -> None:
    if pins:
        print(f"\n{heading}")
    for name, fingerprint in pins.items():
        print(f"  {fingerprint}  {printable(name)}")


def confirm(agreed: bool) -> None:
    print("\nCheck each fingerprint with its owner, by a channel that bypasses the coordinator.")
    if agreed:
        return
    print("Do you agree? Type yes: ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        print()
        raise FedglmError("cancelled", "Nothing was changed. Answer yes, or pass --yes.")


def _show(heading: str, points: list[str]) -> None:
    print(f"\n{heading}")
    for point in points:
        print(textwrap.fill(point, 96, initial_indent="  - ", subsequent_indent="    "))

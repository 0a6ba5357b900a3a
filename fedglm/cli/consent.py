"""What a site's operator is told before agreeing."""

import textwrap
from collections.abc import Iterable, Mapping

import msgspec

from fedglm.cli.steward import ask_to_agree
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release, Setting
from fedglm.display.text import printable
from fedglm.site_agent.control.policy import Study

_FEW_SITES = {
    1: "With one site, totals are this site's own sums.",
    2: "With two sites, the other can work out this site's sums from the totals.",
}
_WARNINGS = {
    "gram": "THE COORDINATOR GETS THE OUTCOME OF EACH PERSON AND CAN REBUILD MUCH OF THESE "
    "COLUMNS, without the ids. The disclosure rules do not limit this.",
    "scores": "One site of the study, named by the analyst, gets a score for each linked "
    "person, from which it can work out this site's part of that score.",
}
_LINKING = (
    "Each other site learns which of its people this site also holds, which may itself be "
    "sensitive. Secret shares tell nothing unless the coordinator and a site collude."
)
_PEER = "Only if you run `fedglm peer`: sums and estimates go unmasked to this site's neighbours."


def show_what_leaves(study: Study) -> None:
    if study.id_column is None:
        setting, points = Setting.ROWS, [_FEW_SITES.get(len(study.sites), "No row leaves."), _PEER]
    else:
        setting, points = Setting.LINKED, [_LINKING]
    _show("What will leave this site:", [*points, "The analyst gets the result of each job."])
    _show_messages(setting)
    show_releases(study.release)


def show_releases(grants: Iterable[str]) -> None:
    for grant in grants:
        _show(f"Under the grant `{grant}`:", [_WARNINGS[grant]])
        _show_messages(Setting.LINKED, grant)


def _show_messages(setting: Setting, grant: str = "") -> None:
    """Lists every kind of message that leaves, grouped by how much the recipient can read."""
    found: dict[str, dict[str, None]] = {}
    for release in Release:
        if setting in release.terms.settings and release.terms.grant == grant:
            found.setdefault(release.readable(setting), {})[release.words] = None
    for readable, messages in found.items():
        _show(f"The following leaves, and the coordinator can read {readable}:", list(messages))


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


def show_insiders(insiders: Mapping[str, str]) -> None:
    for analyst, site in insiders.items():
        print(printable(f"  {analyst} works at {site}, so its rows give others no cover."))


def confirm(agreed: bool) -> None:
    print("\nCheck each fingerprint with its owner, by a channel that bypasses the coordinator.")
    ask_to_agree(agreed)


def _show(heading: str, points: list[str]) -> None:
    print(f"\n{heading}")
    for point in points:
        print(textwrap.fill(point, 96, initial_indent="  - ", subsequent_indent="    "))

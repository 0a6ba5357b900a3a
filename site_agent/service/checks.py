"""What `fedglm doctor` checks at a site, beyond its connection."""

import os
from collections.abc import Iterator
from functools import partial

from fedglm.common.errors import FedglmError, bad_data, bad_settings
from fedglm.common.service.diagnosis import Diagnosis, finding
from fedglm.common.service.disk import check_room
from fedglm.common.service.membership import look_up
from fedglm.site_agent.control.policy import Study, load_studies
from fedglm.site_agent.rows.reading import open_table
from fedglm.site_agent.service.site import Site


def check_site(site: Site, online: bool) -> Iterator[Diagnosis]:
    yield finding("disk", partial(check_room, site.directory))
    yield finding("audit", partial(_audit, site))
    studies, faults = load_studies(site.directory)
    for name, fault in faults.items():
        yield Diagnosis(f"policy {name}", False, fault.message)
    for name, study in studies.items():
        yield finding(f"policy {name}", partial(_pins, site, study, online))
        yield finding(f"data {name}", partial(_data, study))
    if not studies and not faults:
        yield Diagnosis("policy", True, "No study is shared yet. See `fedglm share`.")


def _audit(site: Site) -> str:
    path = site.audit.path
    if not os.access(path if path.exists() else path.parent, os.R_OK | os.W_OK):
        raise bad_settings(f"This user cannot write {path}, so jobs are refused.")
    return f"The chain of {sum(1 for _ in site.audit.entries()):,} lines is intact."


def _pins(site: Site, study: Study, online: bool) -> str:
    if study.sites.get(site.name) != site.credentials.identity.fingerprint:
        raise FedglmError(
            "policy", "This site's own key is not pinned. Run `fedglm repin`, or share it again."
        )
    if not online:
        return "The file is valid. Its pins were not compared with the coordinator's list."
    pins = study.sites | study.analysts
    enrolled = {m.name: m.fingerprint for m in look_up(site.settings, site.credentials, pins)}
    for name, pin in pins.items():
        if name not in enrolled:
            raise FedglmError("policy", f"'{name}' is no longer a member. Take it off the study.")
        if enrolled[name] != pin:
            raise FedglmError(
                "policy",
                f"'{name}' has another key than the pinned one. Get the new fingerprint from its "
                "owner, and run `fedglm repin`.",
            )
    return "Each pinned key is the one enrolled."


def _data(study: Study) -> str:
    table = open_table(study)
    faults = {name: fault for name, fault in table.faults.items() if name in table.kinds}
    unusable = [f"'{name}': {fault.message} {fault.private}" for name, fault in faults.items()]
    if unusable or not table.rows:
        raise bad_data(" ".join(unusable[:5]) or "The table has no rows.")
    if not table.kinds and study.id_column is None:  # a linked site may only narrow the cohort
        raise FedglmError(
            "policy", "No column is offered. Share the study again, and name some in --columns."
        )
    return f"{table.rows:,} rows and {len(table.kinds):,} columns can be read."

"""Lists the columns of a study whose policy names none, once, before any job reads its table."""

import logging

from msgspec.structs import replace

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.service.daemon import as_failure
from fedglm.site_agent.control import policy
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.rows.offering import left_out_note, with_columns
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.service.site import Site

log = logging.getLogger(__name__)


def pin_columns(site: Site, study: Study) -> Study:
    """The study with its columns, which are those of its table now if it had none."""
    if study.columns is not None:
        return study
    room = site.context(study).room_for_table
    found = with_columns(study, StudyTable(replace(study, where=None), room=room))
    with policy.changing(site.directory):
        now = policy.load_study(site.directory, study.name)
        if not replace(now, columns=None, identifiers=study.identifiers).has_terms_of(study):
            raise FedglmError.of(Cause.WITHDRAWN)
        if now.columns is None:  # unless another job has pinned them meanwhile
            now = replace(
                now, version=policy.VERSION, columns=found.columns, identifiers=found.identifiers
            )
            site.record_policy(now.name, now, "pinning")
            _save(site, now)
            if now.identifiers:
                log.warning("Study %s: %s", now.name, left_out_note(now))
    return replace(study, version=now.version, columns=now.columns, identifiers=now.identifiers)


def pin_after_upgrade(site: Site) -> None:
    """So that the columns are those of the day of the upgrade, even if no job comes for months."""
    for study in policy.load_studies(site.directory)[0].values():
        try:
            if study.version == 1:
                pin_columns(site, study)
        except Exception as caught:  # one study's table must not keep the agent from starting
            error = as_failure(caught, "site's agent")
            message = "The columns of study %s are left for its first job to pin. %s"
            log.warning(message, study.name, error.message, extra={"private": error.private})


def _save(site: Site, study: Study) -> None:
    try:
        policy.save_study(site.directory, study)
    except OSError as error:
        raise bad_settings(
            f"It cannot write the study's columns into its policy ({error.strerror}). Its "
            "operator should check the disk, or list `columns` in the file."
        ) from None

"""Which columns a study gets when they are pinned, and the check before an operator shares it."""

from msgspec.structs import replace

from fedglm.common.errors import bad_data
from fedglm.common.names import listed
from fedglm.common.tables.identifying import identifying
from fedglm.common.tables.readers import NO_ROWS
from fedglm.common.tables.table import Table
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.rows.reading import StudyTable

_MOST_FAULTS = 30  # that are shown at once


def with_columns(study: Study, table: StudyTable) -> Study:
    """A column that the operator or the definition names is never left out for its looks."""
    ids = table.identifiers
    if study.columns is None and study.definition is None:
        ids = [*ids, *identifying(table.table, table.columns)]
    columns = tuple(name for name in table.columns if name not in ids)
    return replace(study, columns=columns, identifiers=tuple(ids))


def left_out_note(study: Study) -> str:
    names = listed(study.identifiers, 50)
    if study.definition is not None:
        return f"Ids, which jobs may use only as clusters: {names}."
    return (
        f"Left out, since they look like ids or free text: {names}. Jobs may use them only as "
        "clusters. To offer one in full, share the study with --columns or a definition."
    )


def checked(study: Study) -> tuple[Study, Table]:
    """The study with its columns, and all that its jobs may read, if the table suits it."""
    opened = StudyTable(study)
    if not opened.table.rows:
        raise bad_data(NO_ROWS)
    if faults := _misfits(study, opened):
        more = [f"and {len(faults) - _MOST_FAULTS:,} more"] * (len(faults) > _MOST_FAULTS)
        raise bad_data(
            "The table does not fit the definition, so nothing was shared.",
            private="\n".join([*faults[:_MOST_FAULTS], *more]),
        )
    opened.require_rows()
    study = with_columns(study, opened)
    return study, StudyTable(study).visible() if study.identifiers else opened.visible()


def _misfits(study: Study, opened: StudyTable) -> list[str]:
    if study.definition is None:
        return []
    used = [opened.id_column, *opened.columns, *opened.identifiers]
    faults = [f"{f.message} {f.private}" for name, f in opened.table.faults.items() if name in used]
    lacking = [name for name in study.definition.columns if name not in used]
    if lacking and study.columns is None and study.id_column is None:
        faults.append(
            f"The table has no column {listed(lacking, 50)}. Make each in a mapping, or list with "
            "--columns those that this site offers."
        )
    if unknown := [name for name in study.columns or () if not opened.declared(name)]:
        faults.append(f"The definition has no column {listed(unknown)}, which --columns names.")
    if not opened.columns and not faults:
        faults.append("The table has none of the definition's columns. Make them in a mapping.")
    return faults

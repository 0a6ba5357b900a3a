"""What sites must agree on before they compute: the columns, their types and their levels."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.model.clashes import (
    Reports,
    label_clash,
    meaning_clash,
    spelling_clash,
    type_clash,
    wording_clash,
)
from fedglm.common.model.coding import column_names
from fedglm.common.model.declared import declared_levels
from fedglm.common.model.families import family_named
from fedglm.common.model.levels import (
    goes_by_label,
    order_clash,
    ordered_levels,
    relabelled,
    shared_labels,
    sorted_levels,
)
from fedglm.common.model.terms import (
    coded_columns,
    label,
    measures,
    needed_variables,
    predictors,
    side_variables,
    strata_columns,
    used_columns,
)
from fedglm.common.model.transforms import MISSING_LEVEL, term_of
from fedglm.common.names import Names, fold, listed, loosely
from fedglm.common.protocol.rules import Rules
from fedglm.protos.attempt_pb2 import ColumnSurvey, Header, HeldColumn, Survey, Values
from fedglm.protos.model_pb2 import Layout, Model, Variable


def merge_headers(headers: Mapping[str, Header]) -> list[HeldColumn]:
    """Every column once, with the sites that hold it."""
    # Case tells two columns apart only where one table has both.
    cased = {
        name
        for header in headers.values()
        for name, count in Counter(map(fold, [*header.columns, *header.identifiers])).items()
        if count > 1
    }
    merged: dict[str, HeldColumn] = {}
    for index, site in enumerate(sorted(headers)):
        ids = headers[site].identifiers
        for name in (*headers[site].columns, *ids):
            key = name if fold(name) in cased else fold(name)
            merged.setdefault(key, HeldColumn(name=name)).holders.append(index)
            merged[key].identifies.extend([index] * (name in ids))
    return list(merged.values())


def holders(
    model: Model, columns: Sequence[HeldColumn], sites: Sequence[str]
) -> dict[str, list[str]]:
    """For each column of an expanded model, the sites that hold it."""
    by_name = {column.name: column for column in columns}
    names = Names(by_name)
    return {
        name: [sites[index] for index in by_name[names.find(name) or name].holders]
        for name in used_columns(model)
    }


def require_everywhere(held: Mapping[str, list[str]], sites: Sequence[str]) -> None:
    for site in sites:
        if missing := [name for name, holding in held.items() if site not in holding]:
            raise FedglmError.of(Cause.NO_COLUMN, *missing, site=site)


def agree_layout(
    model: Model, surveys: Mapping[str, Survey], rules: Rules, most_columns: int
) -> Layout:
    def reports(name: str) -> dict[str, Values]:
        return {site: s.variables[name] for site, s in surveys.items() if name in s.variables}

    sites = sorted(site for site, survey in surveys.items() if survey.variables)
    if not sites:
        raise bad_data(
            "No row has a value in every column of the model. Use fewer columns: `fedglm "
            "describe` shows any that has no values."
        )
    require_same_codes(model, surveys)
    layout = Layout(model=model, declared_types=True)
    for variable in [*side_variables(model), *predictors(model).values()]:
        if labels := shared_labels(variable.column, reports(label(variable))):
            layout.labels[variable.column].by_code.update(labels)
    for column in coded_columns(needed_variables(model), model):
        own = {site: s.shared[column] for site, s in surveys.items() if column in s.shared}
        if labels := shared_labels(column, own):
            layout.labels[column].by_code.update(labels)
    binary = family_named(model.family).binary
    for variable in measures(model)[binary:]:
        _require_same_labels(variable.column, reports(label(variable)))
    strata = {label(each): each for each in strata_columns(model)}
    for name, variable in (strata | predictors(model)).items():
        levels = _levels(variable, reports(name), sites)
        if levels is not None and variable.missing_level and not variable.cuts:
            levels = _with_missing_level(variable, levels)
        if term_of(variable).reads is None and len(sites) == 1 < len(surveys):
            layout.levels[name].names[:] = sites  # site() adds no column if just one has rows
        elif levels is not None:
            layout.levels[name].names[:] = _reference_first(variable, levels, reports(name), rules)
    outcome = reports(label(model.outcome))
    if binary and not any(v.proportions for v in outcome.values()):
        classes = _outcome_classes(model, outcome, rules)
        layout.levels[label(model.outcome)].names[:] = classes
        layout.event = classes[1]

    names = column_names(layout)
    if len(names) > most_columns:
        raise FedglmError(
            "too_large",
            f"The model has {len(names):,} columns, and this method takes {most_columns:,}. "
            "Use fewer terms, or merge levels.",
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise FedglmError(
            "bad_formula", f"Two terms would be called {listed(twice)}. Rename that column."
        )
    return layout


def _levels(
    variable: Variable, reports: Reports, sites: list[str], outcome_of: Model | None = None
) -> list[str] | None:
    """In their declared order or else sorted, or None if the variable is a number."""
    term = term_of(variable)
    column = term.subject
    if term.reads in ("numbers", None):
        _require_same_labels(column, reports)
        return term.own_levels(sites) or None
    if (declared := declared_levels(reports)) is not None:
        return list(dict.fromkeys(variable.levels)) or declared
    is_factor = term.reads == "levels" or outcome_of is not None
    by_label = goes_by_label(variable, reports, is_factor)
    if by_label:
        reports = relabelled(variable, reports)
    else:
        _require_same_labels(column, reports)
        if not is_factor and all(each.kind not in ("text", "boolean") for each in reports.values()):
            return None
        if term.reads == "either" and (clash := type_clash(column, reports)):
            raise bad_data(clash)
    if variable.levels:
        return list(dict.fromkeys(variable.levels))
    if clash := spelling_clash(column, reports) or wording_clash(column, reports):
        raise bad_data(clash)
    if (levels := ordered_levels(reports)) is not None:
        return levels
    # Codes that differ are matched by their labels. An event is never chosen in that way.
    settled = outcome_of.HasField("event") if outcome_of else by_label
    if settled or variable.HasField("reference"):
        return sorted_levels(reports)
    remedy = "the event with --event" if outcome_of else f"the reference with C({column}, ref=...)"
    raise bad_data(f"{order_clash(column, reports)} Choose {remedy}.")


def _with_missing_level(variable: Variable, levels: list[str]) -> list[str]:
    if MISSING_LEVEL not in levels:
        return [*levels, MISSING_LEVEL]
    if variable.levels:
        return levels
    raise bad_data(
        f"{label(variable)} has the value {MISSING_LEVEL!r} besides its missing ones. Rename that "
        f"with merge=, or to join the two, list {MISSING_LEVEL!r} in levels=.",
        position=variable.position,
    )


def require_same_codes(
    model: Model, surveys: Mapping[str, Survey | ColumnSurvey], summarised: Sequence[str] = ()
) -> None:
    """Where a definition or an expression takes a column's codes as they are."""
    for column in *used_columns(model), *summarised:
        meant = {site: s.meanings[column] for site, s in surveys.items() if column in s.meanings}
        if clash := meaning_clash(column, meant):
            raise bad_data(clash)
    for column in coded_columns(needed_variables(model), model):
        own = {site: s.shared[column] for site, s in surveys.items() if column in s.shared}
        _require_same_labels(column, own)


def _require_same_labels(column: str, reports: Reports) -> None:
    if clash := label_clash(column, reports):
        raise bad_data(
            f"{clash} The codes cannot be used as one number. Have one site recode it, or match "
            f"the labels as categories in C({column})."
        )


def _spelt_as_level(wanted: str, levels: list[str], labels: Mapping[str, str]) -> str:
    """A labelled level may be asked for by its label or by its code."""
    if loosely(wanted) in map(loosely, levels):
        return wanted
    for code, name in labels.items():
        if loosely(wanted) in (loosely(code), loosely(name)):
            return code if code in levels else name
    return wanted


def _reference_first(
    variable: Variable, levels: list[str], reports: Reports, rules: Rules
) -> list[str]:
    if len(levels) > rules.max_levels:
        raise FedglmError(
            "policy",
            f"{label(variable)} has more than {rules.max_levels} levels. Merge some in C().",
        )
    if len(levels) < 2:
        raise _too_few_levels(variable, rules, "Leave it out of the formula")
    if not variable.HasField("reference"):
        return levels
    wanted = _spelt_as_level(variable.reference, levels, shared_labels(variable.column, reports))
    reference = _find_level(wanted, levels, variable)
    return [reference, *(level for level in levels if level != reference)]


def _outcome_classes(model: Model, reports: Reports, rules: Rules) -> list[str]:
    """The other value, then the event."""
    outcome = model.outcome
    if model.HasField("time") and (named := sorted_levels(reports)) == ["0", "1", "2"]:
        _statuses(model, named)  # refuses them, where the usual advice would be to merge two
    classes = _levels(outcome, reports, [], outcome_of=model) or []
    wanted = _spelt_as_level(model.event, classes, shared_labels(outcome.column, reports))
    # A class that is rare at every site goes unnamed, yet may be common enough in all.
    if len(classes) == 1 and model.HasField("event") and loosely(wanted) != loosely(*classes):
        return [*classes, wanted]
    if classes == ["0"] and rules.min_group > 1:
        classes.append("1")
    if model.HasField("time"):
        classes = _statuses(model, classes)
    if len(classes) < 2:
        raise _too_few_levels(outcome, rules, "A binomial outcome needs two")
    if len(classes) > 2:
        raise bad_data(
            f"The outcome {term_of(outcome).subject!r} has more than two values: "
            f"{listed(classes)}. Merge them with C() or cut(), or choose another --family."
        )
    event = _find_level(wanted, classes, outcome) if model.HasField("event") else classes[1]
    return sorted(classes, key=lambda level: level == event)


def _statuses(model: Model, classes: list[str]) -> list[str]:
    """As in R's Surv, 0/1, 1/2 and FALSE/TRUE need no --event, and nobody need be censored."""
    said, name = [level.lower() for level in classes], label(model.outcome)
    if said in (["1"], ["true"]):
        return ["0" if said == ["1"] else "false", *classes]
    if len(classes) == 1 and model.HasField("event"):
        return [f"not {classes[0]}", *classes]
    is_usual = said in (["0", "1"], ["1", "2"], ["false", "true"])
    if len(classes) > 2 or (len(classes) == 2 and not is_usual and not model.HasField("event")):
        raise bad_data(
            f"The status {name!r} has the values {listed(classes)}. All sites must code it alike: "
            "as 0/1, 1/2 or FALSE/TRUE, or as two other values of which --event names one. For "
            "one of several causes, merge the rest in C()."
        )
    return classes


def _find_level(wanted: str, levels: list[str], variable: Variable) -> str:
    alike = [wanted] if wanted in levels else [v for v in levels if loosely(v) == loosely(wanted)]
    if len(alike) != 1:
        raise FedglmError(
            "bad_formula",
            f"{wanted!r} is not among the levels of {label(variable)}: {listed(levels)}.",
            position=variable.position,
        )
    return alike[0]


def _too_few_levels(variable: Variable, rules: Rules, remedy: str) -> FedglmError:
    if rules.min_group <= 1:
        return bad_data(f"{label(variable)} has only one value. {remedy}.")
    return FedglmError(
        "policy",
        f"{label(variable)} has fewer than two values that some site holds {rules.min_group} "
        f"times. {remedy}. If rarer values add up over the sites, list them in "
        f"C({term_of(variable).subject}, levels=[...]).",
    )

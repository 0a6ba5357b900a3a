"""A plan's file, and the one job that it becomes. docs/plans.md describes the format."""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import msgspec

from fedglm.analyst import follow_ups
from fedglm.analyst.request import FitOptions, build_fit
from fedglm.analyst.tabulation import build_survival, build_table1
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import check_version
from fedglm.common.limits import LARGEST_JOB
from fedglm.common.names import Names
from fedglm.common.protocol.plans import item_jobs
from fedglm.protos.job_pb2 import AnalysisPlan, Fit, Item, Job
from fedglm.protos.model_pb2 import Model
from fedglm.results.model_file import read_model, read_whole

VERSION = 1
PlanLike = str | PathLike[str] | Mapping[str, Any]
Entry = dict[str, Any]
T = TypeVar("T")
_FIT_KEYS = {"formula": str, **get_type_hints(FitOptions)}
_LONGEST_NAME = 100


def build_plan(plan: PlanLike) -> Job:
    """From a file, or from what such a file would hold. A model's path is relative to the file."""
    if isinstance(plan, Mapping):
        content, source = {"version": VERSION, **plan}, Path("plan")
    else:
        content, source = _read(Path(plan)), Path(plan)
    try:
        job = Job(plan=_Reader(content, source).plan())
    except FedglmError as error:
        raise FedglmError(error.reason, f"{source}: {error.message}") from None
    item_jobs(job)
    return job


def _read(path: Path) -> Entry:
    try:
        return tomllib.loads(read_whole(path, LARGEST_JOB, "a plan").decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise bad_settings(f"{path} is not TOML in UTF-8: {error}.") from None


class _Reader:
    def __init__(self, content: Entry, source: Path) -> None:
        self._content, self._source = content, source
        self._defaults: Entry = {}
        self._models: dict[str, Entry] = {}  # the options of each, for `like`

    def plan(self) -> AnalysisPlan:
        content = self._content
        kinds: dict[str, Callable[[str, Entry], Iterator[Item]]] = {
            "table1": self._table1,
            "survival": self._survival,
            "model": self._model,
            "standardise": self._standardise,
            "evaluate": self._evaluate,
            "leave_site_out": self._leave_site_out,
        }
        if "version" not in content:
            raise bad_settings(f"It must begin with `version = {VERSION}`.")
        check_version(_take(content, "version", int, 0), VERSION, self._source)
        plan = AnalysisPlan(title=_take(content, "title", str, ""))
        self._defaults = _checked(_take(content, "defaults", Entry, {}), _FIT_KEYS)
        written = _checked(content, dict.fromkeys(kinds, list[Entry]))
        items: dict[str, list[Item]] = {kind: [] for kind in written}
        # Models are read first, since an item anywhere in the file may be like one.
        for kind, entries in sorted(written.items(), key=lambda pair: pair[0] != "model"):
            for number, entry in enumerate(map(dict, entries), 1):
                name = _take(entry, "name", str, f"{kind} {number}").strip()
                if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
                    raise bad_settings(
                        f"A name must be one line of 1 to {_LONGEST_NAME} characters."
                    )
                try:
                    items[kind] += kinds[kind](name, entry)
                except FedglmError as error:
                    raise FedglmError(error.reason, f"{name}: {error.message}") from None
        plan.items.extend(item for own in items.values() for item in own)
        if not plan.items:
            raise bad_settings("It has nothing to run. Add a [[model]] with a formula.")
        return plan

    def _model(self, name: str, entry: Entry) -> Iterator[Item]:
        crude, exposure = _take(entry, "crude", bool, False), _take(entry, "exposure", str, "")
        subgroups, like = _take(entry, "subgroups", list[str], []), entry.get("like", "")
        options = self._models[name] = self._options(entry, "crude", "exposure", "subgroups")
        fit = _fit(options)
        if subgroups and not exposure:
            raise bad_settings("Subgroups need an `exposure`, whose effect is estimated in each.")
        role = Item.VARIANT if like else Item.OWN
        focus = follow_ups.exposure_label(fit, exposure) if exposure else ""
        yield Item(name=name, task=Job(fit=fit), role=role, of=like, exposure=focus)
        for term, own in follow_ups.crude_fits(fit) if crude else ():
            yield Item(name=f"{name}, crude {term}", task=Job(fit=own), role=Item.CRUDE, of=name)
        for by in subgroups:
            own, focus, factor = follow_ups.subgroup_fit(fit, exposure, by)
            item = Item(name=f"{name}, by {by}", task=Job(fit=own), role=Item.SUBGROUPS, of=name)
            item.exposure, item.by = focus, factor
            yield item

    def _table1(self, name: str, entry: Entry) -> Iterator[Item]:
        options, like = self._cohort(entry, build_table1)
        job = build_table1(**options)
        if like is not None:
            follow_ups.require_rows(job.table1, like)
        yield Item(name=name, task=job)

    def _survival(self, name: str, entry: Entry) -> Iterator[Item]:
        options, like = self._cohort(entry, build_survival)
        if "formula" not in options:
            raise bad_settings("It needs a `formula`, such as 'Surv(time, status) ~ arm'.")
        job = build_survival(**options)
        if like is not None:
            follow_ups.require_rows(job.survival.model, like)
        yield Item(name=name, task=job)

    def _cohort(self, entry: Entry, build: Callable[..., Job]) -> tuple[Entry, Model | None]:
        """A table's options, and the model whose rows it takes unless it sets `complete` itself."""
        like = _take(entry, "like", str, "")
        inherited, own = self._options({"like": like}), _checked(entry, _keys_of(build))
        model = _fit(inherited).model if like and "complete" not in own else None
        return _set({key: inherited.get(key) for key in ("where", "complete")} | own), model

    def _standardise(self, name: str, entry: Entry) -> Iterator[Item]:
        if not (exposure := _take(entry, "exposure", str, "")):
            raise bad_settings("It needs an `exposure`, whose levels are compared.")
        fit = _fit(self._options(entry, "exposure"))
        yield Item(name=name, task=follow_ups.standardising(fit, exposure))

    def _leave_site_out(self, name: str, entry: Entry) -> Iterator[Item]:
        yield Item(name=name, task=follow_ups.leaving_sites_out(_fit(self._options(entry))))

    def _evaluate(self, name: str, entry: Entry) -> Iterator[Item]:
        options = _checked(entry, {"model": str, "where": str})
        if "model" not in options:
            raise bad_settings("It needs a `model`: the path of a file that --save wrote.")
        saved = read_model(self._source.parent / options["model"])
        where = options.get("where", self._defaults.get("where"))
        yield Item(name=name, task=follow_ups.evaluating(saved, where))

    def _options(self, entry: Entry, *taken: str) -> Entry:
        """Its own, over those of the model that it is `like`, or else over the defaults."""
        like = _take(entry, "like", str, "")
        if like and like not in self._models:
            raise bad_settings(
                f"No earlier model is named {like!r}.{Names(self._models).hint(like)}"
            )
        known = _FIT_KEYS | dict.fromkeys(["name", "like", *taken], object)
        return (self._models[like] if like else self._defaults) | _checked(entry, known)


def _fit(options: Entry) -> Fit:
    rest = _set(options)
    if "formula" not in rest:
        raise bad_settings("It needs a `formula`, or the name of a model that it is `like`.")
    return build_fit(rest.pop("formula"), **cast(FitOptions, rest))


def _keys_of(build: Callable[..., Job]) -> dict[str, Any]:
    return {name: kind for name, kind in get_type_hints(build).items() if name != "return"}


def _set(options: Entry) -> Entry:
    """An option that is given as "" is dropped."""
    return {key: value for key, value in options.items() if value != ""}


def _checked(entry: Entry, kinds: Mapping[str, Any]) -> Entry:
    """A key may be spelt as on the command line, with hyphens."""
    checked = {}
    for written, value in entry.items():
        if (key := written.replace("-", "_")) not in kinds:
            hint = Names(kinds).hint(key) or f" The keys are {', '.join(kinds)}."
            raise bad_settings(f"The key {written!r} is unknown.{hint}")
        checked[key] = value if value == "" else _take({key: value}, key, kinds[key], None)
    return checked


def _take(entry: Entry, key: str, kind: type[T], default: T) -> T:
    try:
        return msgspec.convert(entry.pop(key), kind) if key in entry else default
    except msgspec.ValidationError as error:
        raise bad_settings(f"The value of {key!r} is of the wrong kind. {error}.") from None

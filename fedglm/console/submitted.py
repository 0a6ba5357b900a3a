"""An analyst's forms, as the arguments that a connection takes."""

import tomllib
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
from flask import request

from fedglm.analyst.request import FitOptions
from fedglm.common.errors import FedglmError, bad_settings

_LISTS = ("complete", "penalties")


def fit_options() -> FitOptions:
    given: dict[str, Any] = {}
    for name in FitOptions.__annotations__:
        if value := request.form.get(name, "").strip():
            parts = [part.strip() for part in value.split(",") if part.strip()]
            given[name] = parts if name in _LISTS else value
    for name in given.keys() & {"l2", "l1"}:
        given[name] = _penalty(name, given[name])
    try:
        return msgspec.convert(given, FitOptions, strict=False)
    except msgspec.ValidationError as error:
        raise bad_settings(f"An option is not valid: {error}.") from None


def _penalty(name: str, typed: str) -> float:
    try:
        return float(typed)
    except ValueError:
        raise bad_settings(f"The penalty {name} must be a number, such as 0.5.") from None


def plan(folder: Path) -> dict[str, Any]:
    """The submitted plan, with its models' paths replaced by uploads, which are saved in `folder`.

    So a plan cannot name any other file of this machine.
    """
    try:
        content = tomllib.loads(request.form["plan"])
        evaluations = msgspec.convert(content.get("evaluate", []), list[dict[str, Any]])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise bad_settings(f"The plan is not valid: {error}.") from None
    attached = {}
    for number, file in enumerate(request.files.getlist("models")):
        attached[file.filename] = folder / f"{number}.json"
        file.save(attached[file.filename])
    paths: dict[str, str] = {}
    for entry in (each for each in evaluations if "model" in each):
        path = str(entry["model"])
        name = PureWindowsPath(path).name  # which knows both kinds of slash
        if not name or name not in attached:
            raise FedglmError("not_found", f"The plan evaluates {path!r}. Attach that model file.")
        if paths.setdefault(name, path) != path:
            raise bad_settings(f"Two model files are named {name!r}. Rename one.")
        entry["model"] = str(attached[name])
    return content | {"evaluate": evaluations}

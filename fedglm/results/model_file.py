"""The saved form of a fit: JSON that a person can read, with a version."""

import os
import secrets
from collections.abc import Iterable, Sequence
from copy import deepcopy
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import json_format

from fedglm.common.errors import FedglmError, bad_data, bad_settings
from fedglm.common.files import check_version
from fedglm.common.model.coding import column_names
from fedglm.common.model.families import FAMILIES
from fedglm.common.model.terms import expand, label, predictors, used_columns
from fedglm.common.model.transforms import has_open_knots, term_of
from fedglm.common.study.pinned import definition_in
from fedglm.display.text import unused
from fedglm.inference.estimates import has_covariance, rank
from fedglm.protos.result_pb2 import FitResult
from fedglm.report.document import Exhibit, file_stem

FORMAT = "fedglm-model"
VERSION = 2
LARGEST_FILE = 1 << 30  # the covariance of the widest model takes about 600 MB
_LARGEST_WEIGHT = 1e100  # of a calibration bin. No fit reaches it, and sums of it stay finite


class _Header(msgspec.Struct):
    format: str
    version: int


class _SavedModel(_Header):
    fit: dict[str, Any]
    # Apart from the rest, since protobuf's JSON mapping is slow for millions of numbers.
    covariance: list[float | None]


def write_model(fit: FitResult, path: Path) -> None:
    rest = deepcopy(fit)
    rest.ClearField("covariance")
    fields = json_format.MessageToDict(rest, preserving_proto_field_name=True)
    content = msgspec.json.encode(_SavedModel(FORMAT, VERSION, fields, list(fit.covariance)))
    write_whole(path, msgspec.json.format(content, indent=1) + b"\n")


def read_model(path: Path) -> FitResult:
    content = read_whole(path, LARGEST_FILE, "a model file")
    damaged = bad_data(f"{path} is damaged, or is not a file that --save wrote.")
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.format != FORMAT:
            raise damaged
        check_version(header.version, VERSION, path)
        file = msgspec.json.decode(content, type=_SavedModel)
        fit = json_format.ParseDict(file.fit, FitResult())
    except (ValueError, RecursionError, msgspec.DecodeError, json_format.ParseError):
        raise damaged from None
    fit.covariance.extend(float("nan") if value is None else value for value in file.covariance)
    if not rank(fit) or (fit.covariance and not has_covariance(fit)) or not _is_coherent(fit):
        raise damaged
    return fit


def _is_coherent(fit: FitResult) -> bool:
    """Whether terms and coefficients match. If not, a prediction would silently omit terms."""
    layout = fit.layout
    if any(not abs(group.total) < _LARGEST_WEIGHT for group in fit.validation.bins):
        return False
    if layout.model.family not in FAMILIES:
        return True  # `Result` asks for an upgrade
    try:
        expand(layout.model, used_columns(layout.model))
        terms = column_names(layout)
        definition_in(fit.terms)
    except (FedglmError, KeyError):
        return False
    if layout.model.HasField("offset") and label(layout.model.offset) in layout.levels:
        return False
    for name, variable in predictors(layout.model).items():
        if has_open_knots(variable) or len(variable.boundary) not in (0, 2):
            return False
        if not all(map(isfinite, [*variable.knots, *variable.boundary])):
            return False
        levels = layout.levels[name].names if name in layout.levels else []
        if (own := term_of(variable).own_levels()) and sorted(levels) != sorted(own):
            return False
    return sorted(terms) == sorted(coefficient.term for coefficient in fit.coefficients)


def write_tables(folder: str | os.PathLike[str], tables: Sequence[Exhibit]) -> None:
    for each, path in zip(tables, paths_in(folder, [t.title for t in tables], ".csv"), strict=True):
        write_whole(path, each.csv())


def paths_in(folder: str | os.PathLike[str], names: Iterable[str], ending: str) -> list[Path]:
    """Names that would share a file are numbered."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    stems: list[str] = []
    for name in names:
        stems.append(unused(file_stem(name) or "item", stems))
    return [Path(folder) / f"{stem}{ending}" for stem in stems]


def read_whole(path: Path, largest: int, kind: str) -> bytes:
    try:
        if path.stat().st_size > largest:
            raise FedglmError("too_large", f"{path} is too large to be {kind}.")
        return path.read_bytes()
    except OSError as error:
        raise FedglmError("not_found", f"Cannot read {path}: {error.strerror}.") from None


def write_whole(path: Path, content: bytes) -> None:
    """A failed write leaves what was there before."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".fedglm-{secrets.token_hex(8)}")
        try:
            draft.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666, exist_ok=False)
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise bad_settings(f"Cannot write {path}: {error.strerror}.") from None

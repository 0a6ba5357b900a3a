"""Reading a definition or a mapping from the file that people edit."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.expressions.tree import columns_of
from fedglm.common.files import converted, parse_toml, read_bytes
from fedglm.common.names import Names
from fedglm.common.study.definition import Column, Definition, Recipe, SiteMapping

DefinitionLike: TypeAlias = Definition | str | os.PathLike[str]
MappingLike: TypeAlias = SiteMapping | str | os.PathLike[str]
LARGEST_FILE = 4 << 20
T = TypeVar("T")


def load_definition(given: DefinitionLike) -> Definition:
    definition = given if isinstance(given, Definition) else _load(given, Definition, Column)
    if definition.where is not None:
        fault = "The definition's `where` uses {!r}, which is not among its columns."
        _require_defined(_cohort_columns(definition.where), definition, fault)
    return definition


def load_mapping(given: MappingLike, definition: Definition | None) -> SiteMapping:
    mapping = given if isinstance(given, SiteMapping) else _load(given, SiteMapping, Recipe)
    check_mapping(mapping, definition)
    return mapping


def check_mapping(mapping: SiteMapping, definition: Definition | None) -> None:
    if definition is None:
        raise bad_settings("A mapping needs a definition. Give --definition too.")
    fault = "The mapping makes a column {!r}, which the definition does not have."
    _require_defined(mapping.columns, definition, fault)


def _require_defined(columns: Iterable[str], definition: Definition, fault: str) -> None:
    names = Names(definition.columns)
    for name in columns:
        if names.find(name) is None:
            raise bad_settings(fault.format(name) + names.hint(name))


def _cohort_columns(where: str) -> list[str]:
    from fedglm.common.expressions.sql import parse

    try:
        return columns_of(parse(where))
    except FedglmError as error:
        raise bad_settings(f"The definition's `where` is not valid. {error.message}") from None


def _load(given: str | os.PathLike[str], kind: type[T], entry: type[Column | Recipe]) -> T:
    path = Path(given).expanduser()
    if path.is_file() and path.stat().st_size > LARGEST_FILE:
        raise FedglmError("too_large", f"{path} is over {LARGEST_FILE >> 20} MiB.")
    content = msgspec.to_builtins(parse_toml(read_bytes(path), dict[str, Any], path))
    columns = content.get("columns")
    # One at a time first, since msgspec does not say under which key a fault lies.
    for name, fields in columns.items() if isinstance(columns, dict) else ():
        converted(fields, entry, f"[columns.{name}] in {path}")
    return converted(content, kind, path)

"""Naming a site after each of a caller's tables."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from fedglm.common.errors import bad_settings
from fedglm.common.identifiers import COORDINATOR, LONGEST_NAME, check_name
from fedglm.common.tables.frames import TableLike
from fedglm.display.text import unused

Tables: TypeAlias = "Mapping[str, TableLike] | Sequence[TableLike]"


def by_site(tables: Tables) -> dict[str, TableLike]:
    """A file's site is named after its stem, and a frame's after its place: site1, site2."""
    if isinstance(tables, Mapping):
        if COORDINATOR in tables:
            raise bad_settings("A site cannot be named 'coordinator'.")
        return {check_name(str(name), "site"): table for name, table in tables.items()}
    if isinstance(tables, str) or not isinstance(tables, Sequence):
        raise bad_settings("Give a list of tables, or a dict of them by site.")
    named: dict[str, TableLike] = {}
    for number, table in enumerate(tables, 1):
        stem = _usable(_stem(table))
        named[unused(stem or f"site{number}", [COORDINATOR, *named])] = table
    return named


def _stem(table: TableLike) -> str:
    if isinstance(table, msgspec.Struct):
        table = table.location
    is_file = isinstance(table, str | os.PathLike) and "://" not in str(table)
    return Path(str(table)).absolute().stem if is_file else ""


def _usable(stem: str) -> str:
    kept = "".join(each if each.isprintable() and each != "\\" else "_" for each in stem)
    return kept.encode()[: LONGEST_NAME - 4].decode(errors="ignore").lstrip(". ").rstrip()

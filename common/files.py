"""Stored files: private to their owner, replaced in one step, and versioned."""

import os
import tempfile
import time
import tomllib
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import msgspec

from fedglm.common.errors import bad_settings

T = TypeVar("T")
_REPLACE_RETRIES = 100 if os.name == "nt" else 0

# Whether writes wait for the disk. A local consortium's need not: its files end with it.
syncing = ContextVar("syncing", default=True)


def write_private(path: Path, data: bytes | memoryview) -> None:
    """Readers, and whoever comes after a crash, see the old file or the new one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if syncing.get():
                os.fsync(descriptor)
        _replace(Path(temporary), path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    if syncing.get() and os.name == "posix":  # the new name is part of the folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(new: Path, old: Path) -> None:
    """Windows replaces no file that is open, so this waits a little for a reader to finish."""
    for _ in range(_REPLACE_RETRIES):
        try:
            new.replace(old)
            return
        except PermissionError:
            time.sleep(0.02)
    new.replace(old)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise bad_settings(f"Cannot read {path}: {error.strerror}.") from None


def parse_toml(data: bytes, kind: type[T], path: Path, newest: int = 1) -> T:
    try:
        content = tomllib.loads(data.decode("utf-8-sig"))
        check_version(content.get("version", 1), newest, path)
        return converted(content, kind, path)
    except (ValueError, RecursionError) as error:
        raise bad_settings(f"{path} is not valid: {error}.") from None


def converted(content: object, kind: type[T], place: Path | str) -> T:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise bad_settings(f"{place} is not valid: {error}.") from None


def check_version(found: object, known: int, path: Path) -> None:
    if isinstance(found, int) and found > known:
        raise bad_settings(
            f"{path} has format version {found}, and this fedglm reads up to {known}. "
            "Upgrade fedglm."
        )


def toml_entry(comment: str, key: str, value: object, example: object = None) -> str:
    """A setting under its comment. If it is unset, `example` shows how to set it."""
    import tomli_w

    def commented(text: str) -> str:
        return "".join(f"# {line}".rstrip() + "\n" for line in text.splitlines())

    text = tomli_w.dumps({key: msgspec.to_builtins(example if value is None else value)})
    return commented(comment) + (commented(text) if value is None else text)

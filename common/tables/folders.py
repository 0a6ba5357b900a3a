"""The files of a Parquet folder. A folder is read whole or refused."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from fedglm.common.errors import FedglmError, bad_data

SUFFIXES = (".parquet", ".parq", ".pq")
MAGIC = b"PAR1"
# Such a log says which files are current. The others hold rows that were changed or deleted.
_LOGS = {
    "_delta_log": "Delta",
    "metadata/*.metadata.json*": "Iceberg",
    ".hoodie": "Hudi",
    "_spark_metadata": "Spark streaming",
}
_NO_ROWS = re.compile(r"readme.*|license.*|thumbs\.db|desktop\.ini|.*\.(md|crc)", re.I)
_NULL = "__HIVE_DEFAULT_PARTITION__"


def contents(path: Path) -> tuple[list[Path], list[str]]:
    """The file itself or a folder's Parquet files, and notes on what is left out."""
    if not path.is_dir():
        return [path], []
    above = path.resolve()
    while "=" in above.name or above.name == "data":  # it may be a part of a table with a log
        above = above.parent
        _refuse_log(above)
    parts, notes = [], []
    for file in _walk(path, {}):
        if _is_hidden(file):
            if file.is_dir() or file.suffix.lower() in SUFFIXES:
                notes.append(f"{file.relative_to(path)} is left out, as its name marks it hidden.")
        elif file.suffix.lower() in SUFFIXES or _starts_as_parquet(file):
            parts.append(file)
        elif not _NO_ROWS.fullmatch(file.name):
            if file.stat().st_size:
                raise _refusal(
                    "holds a file that is not Parquet. Move it out, or convert it.", file
                )
            notes.append(f"{file.relative_to(path)} is left out, as it is empty.")
    return parts, notes


def partitions(path: Path, parts: list[Path]) -> dict[str, list[str | None]]:
    """Subfolders named year=2024 are columns. Gives each one's value for every part."""
    found = [
        dict(name.split("=", 1) for name in part.relative_to(path).parts[:-1] if "=" in name)
        for part in parts
    ]
    for part, keys in zip(parts, found, strict=True):
        if keys.keys() != found[0].keys():
            raise _refusal("has files under different key=value folders. Write them alike.", part)
    return {
        unquote(key): [None if each[key] == _NULL else unquote(each[key]) for each in found]
        for key in found[0]
    }


def _walk(folder: Path, seen: dict[Path, Path]) -> Iterator[Path]:
    """Follows links, and enters no hidden folder."""
    _refuse_log(folder)
    for entry in sorted(folder.iterdir()):
        if entry.name == "_temporary" and any(each.is_file() for each in entry.rglob("*")):
            raise _refusal("is still being written, or its export failed. Export it again.", entry)
        if _is_hidden(entry):
            yield entry
        elif not (entry.is_dir() or entry.is_file()):
            raise _refusal("holds a link that leads to no file. Mend or remove it.", entry)
        elif seen.setdefault(entry.resolve(), entry) != entry:
            raise _refusal("holds a link that would repeat some rows. Remove it.", entry)
        elif entry.is_dir():
            yield from _walk(entry, seen)
        else:
            yield entry


def _is_hidden(entry: Path) -> bool:
    """As Spark and Arrow have it."""
    return entry.name[0] in "._" and "=" not in entry.name


def _starts_as_parquet(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(MAGIC)) == MAGIC


def _refuse_log(folder: Path) -> None:
    for pattern, product in _LOGS.items():
        if any(folder.glob(pattern)):
            raise _refusal(
                f"belongs to a {product} table, whose files may hold old and deleted rows. "
                "Export its current rows as plain Parquet.",
                folder,
            )


def _refusal(cause: str, path: Path) -> FedglmError:
    return bad_data(f"The table's folder {cause}", private=str(path))

"""Where a study's table is. It stands apart from the readers, which are slow to import."""

from typing import Literal

import msgspec

Mark = Literal[".", ","]


class Source(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    location: str  # a file, a folder of Parquet files, or a database URL without its password
    query: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: Mark | None = None

"""The dictionaries of Parquet files, which alone hold the order of a pandas or R factor.

Polars discards that order. The library that keeps it can abort its process on a damaged file, so
`parquet.py` runs this as a program: paths and column names come in, and orders go out, as JSON.
"""

import json
import sys

from arro3.core import dictionary_dictionary
from arro3.io import read_parquet


def dictionaries(path: str, names: list[str]) -> dict[str, list[str]]:
    # A batch of one row lies in one row group, and so has the dictionary as it was written.
    for batch in read_parquet(path, batch_size=1):
        return {
            name: list(dictionary_dictionary(batch[name]).to_pylist())
            for name in names
            # Polars marks its own Categorical type, which declares no order.
            if not any(key.startswith(b"_PL_") for key in batch.schema.field(name).metadata)
        }
    return {}


if __name__ == "__main__":
    paths, columns = json.load(sys.stdin)
    json.dump([dictionaries(path, columns) for path in paths], sys.stdout)

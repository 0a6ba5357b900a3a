"""A site's keep-bits: which of the linked rows it has complete, and in its part of the cohort."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags, Integers
from fedglm.common.model.selection import is_complete, meets, parts
from fedglm.common.model.terms import needed_variables
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Model


def own_bits(records: Records, model: Model) -> Flags:
    """`records` have those of the model's columns that this site holds."""
    held = set(records.frame.columns)
    bits = is_complete(records, needed_variables(model)).to_numpy(writable=True)
    if model.weights in held:  # a row without weight adds nothing, and R does not count it either
        bits &= (records.frame[model.weights].cast(pl.Float64) != 0).fill_null(False).to_numpy()
    for part in parts(model.where) if model.HasField("where") else []:
        if held.issuperset(part.columns):
            bits &= meets(records, part.condition).to_numpy()
    return bits


def with_absent(
    listed: Records, places: Integers, people: int, absent: Mapping[str, object]
) -> Records:
    """All the linked people, of whom this site has only those `listed`, at these `places`.

    The others get each column's `absent` value if it has one, and are otherwise missing.
    """
    frame = listed.frame
    filler = [pl.Series(each.name, [absent.get(each.name)]).cast(each.dtype) for each in frame]
    padded = replace(
        listed,
        frame=pl.concat([frame, pl.DataFrame(filler)]),
        positions=np.append(listed.positions, -1),
        lots=np.append(listed.lots, np.uint16(0)),
    )
    index = np.full(people, len(frame))
    index[places] = np.arange(len(frame))
    return padded.take(index)

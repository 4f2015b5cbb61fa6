"""How far a state has read each partition of a recording, so that a worker can go on from there."""

import zlib
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from streamreg.data.batch import Batch
from streamreg.message import Partition
from streamreg.state import serialization

PART = "offsets"


class LastRead(NamedTuple):
    offset: int
    row: int  # of that message
    checksum: int  # of that record, which tells its topic from another of the same name


def last_in(batch: Batch) -> dict[Partition, LastRead]:
    """Each partition's last record. Nothing, unless the batch came from messages."""
    if batch.places is None:
        return {}
    places = batch.places.select("topic", "partition", "offset", "row")
    rows = np.flatnonzero(places.select(pl.struct("topic", "partition").is_last_distinct()))
    return {
        Partition(topic, number): LastRead(offset, row, zlib.crc32(batch.source(at)))
        for at, (topic, number, offset, row) in zip(rows.tolist(), places[rows].rows(), strict=True)
    }


def load(store: serialization.Store) -> dict[Partition, LastRead]:
    saved = serialization.unpack(store[PART])[0]["partitions"] if PART in store else []
    return dict(msgspec.convert(saved, list[tuple[Partition, LastRead]]))


def save(store: serialization.Store, last: dict[Partition, LastRead]) -> None:
    if last:
        store[PART] = serialization.pack({"partitions": sorted(last.items())}, {})

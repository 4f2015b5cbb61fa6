"""Broker messages to batches. A message holds one JSON object, or several as JSON Lines."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl

from streamreg.compiled import Floats
from streamreg.data.batch import LABEL, RECORD, TOMBSTONE, Batch, Wanted, everything, field_of
from streamreg.data.column import Column
from streamreg.data.times import Clock
from streamreg.errors import InputError
from streamreg.formats import json_records
from streamreg.message import Message


def decode(
    messages: Sequence[Message], label_topics: Collection[str] = (), wanted: Wanted = everything
) -> Iterator[Batch]:
    if not messages:
        return iter(())
    topics, partitions, offsets, _, _, values = zip(*messages, strict=True)
    texts = [b"{}" if value is None else value for value in values]
    roles = np.full(len(texts), RECORD, np.uint8)
    if label_topics:
        roles[[topic in label_topics for topic in topics]] = LABEL
    if None in values:
        roles[[value is None for value in values]] = TOMBSTONE
    places = pl.DataFrame(
        {
            "topic": pl.Series(topics, dtype=pl.String),
            "partition": np.array(partitions),
            "offset": np.array(offsets),
            "row": np.ones(len(texts), np.int64),
        }
    )
    if b"\n" in b"".join(texts):
        split = [rows_of(text) for text in texts]
        texts = list(chain.from_iterable(split))
        counts = np.array([len(rows) for rows in split])
        message = np.repeat(np.arange(len(split)), counts)
        row = np.arange(len(texts)) - (np.cumsum(counts) - counts)[message] + 1
        places, roles = places[message].with_columns(row=row), roles[message]
    shell = Batch(len(texts), {}, texts.__getitem__, roles=roles, places=places)
    return json_records.decode(texts, shell, wanted)


def rows_of(value: bytes) -> list[bytes]:
    """The message's records: at least one, so that an empty message is rejected and counted."""
    lines = list(filter(bytes.strip, value.split(b"\n")))
    # One object may be written over several lines, and then its first line is no object.
    whole = len(lines) < 2 or (not _is_object(lines[0]) and _is_object(value))
    return [value] if whole else lines


def event_times(messages: Sequence[Message], field: str, clock: Clock) -> Floats:
    """The time of each message's first record in seconds, or NaN."""
    values = [_first_value(message.value or b"", field) for message in messages]
    return clock.read(Column.of_values(values, set(map(type, values))))


def _first_value(value: bytes, field: str) -> object:
    for text in (value.partition(b"\n")[0], value):
        try:
            return field_of(json_records.parse(text), field)
        except InputError:
            continue
    return None


def _is_object(text: bytes) -> bool:
    try:
        json_records.parse(text)
    except InputError:
        return False
    return True

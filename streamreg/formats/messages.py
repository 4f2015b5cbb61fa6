"""Broker messages to batches: framing, then the format, then any envelope, then the metadata.

A message holds one record, or several as JSON Lines.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.compiled import Floats, Ints
from streamreg.data.batch import LABEL, RECORD, TOMBSTONE, Batch, Wanted, everything, only
from streamreg.errors import InputError
from streamreg.features.schema import Schema
from streamreg.formats import envelopes, framing, json_records, metadata
from streamreg.formats.framing import FILE, Schemas, Targets
from streamreg.formats.json_records import Row
from streamreg.message import Message
from streamreg.settings import KEY


class Decoding(NamedTuple):
    """What a job's options ask of the decoder."""

    wanted: Wanted = everything
    envelope: str | None = None
    target: str = ""
    id: str | None = None
    named: Collection[str] = ()  # by any option
    roles: envelopes.Roles = MappingProxyType({})

    @classmethod
    def of(cls, schema: Schema) -> "Decoding":
        settings = schema.settings
        named = tuple(schema.named_fields())
        return cls(
            schema.wants, settings.envelope, settings.target[0], settings.id, named, settings.roles
        )

    @property
    def reads_keys(self) -> bool:
        is_named = any(field.startswith(KEY) for field in metadata.among(self.named))
        return is_named or bool(self.id and self.envelope == "debezium")

    @property
    def paths(self) -> Targets:
        """Where a message may have the targets."""
        targets = [field for field, role in self.roles.items() if role == "target"]
        inside = ("", "after.", "before.") if self.envelope == "debezium" else ("",)
        return tuple(tuple(prefix + target for target in targets) for prefix in inside)

    def batches(
        self, rows: Sequence[Row], shell: Batch, keys: Sequence[Any] = ()
    ) -> Iterator[Batch]:
        if self.envelope:
            rows, shell = envelopes.unwrap(rows, shell, self.envelope, self.roles, keys)
        # The row's own copy of its primary key is the id too, and no feature.
        for row, key in zip(rows, keys if self.id == KEY and self.envelope else (), strict=False):
            if isinstance(row, dict) and isinstance(key, dict) and len(key) == 1:
                for field in key.keys() - set(self.named):
                    row.pop(field, None)
        return json_records.decode(rows, shell, self.wanted)


PLAIN = Decoding()


def decode(
    messages: Sequence[Message],
    label_topics: Collection[str] = (),
    decoding: Decoding = PLAIN,
    schemas: Schemas | None = None,
) -> Iterator[Batch]:
    if not messages:
        return
    schemas = schemas or {}
    topics, partitions, offsets, timestamps, _, values, _ = zip(*messages, strict=True)
    # Where labels have topics of their own, a zero that the wire leaves out is no label elsewhere.
    unlabelled = {*topics} - {*label_topics} if label_topics and schemas else ()
    rows, sources, owners = _rows(
        messages, values, schemas, dict.fromkeys(unlabelled, decoding.paths)
    )
    roles = np.full(len(messages), RECORD, np.uint8)
    if label_topics:
        roles[[topic in label_topics for topic in topics]] = LABEL
    if None in values:
        roles[[value is None for value in values]] = TOMBSTONE
    place = {"topic": pl.Series(topics, dtype=pl.String), "partition": np.array(partitions)}
    places = pl.DataFrame(
        place | {"offset": np.array(offsets), "row": np.ones(len(roles), np.int64)}
    )
    stamps = np.array(timestamps, np.float64) / 1000
    if owners is not None:
        row = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
        places, roles, stamps = places[owners].with_columns(row=row), roles[owners], stamps[owners]
        messages = [messages[owner] for owner in owners.tolist()]
    shell = Batch(len(rows), {}, sources.__getitem__, roles=roles, places=places, timestamps=stamps)
    shell = replace(shell, notes=tuple(_doubts(decoding, schemas, label_topics)))
    keys = [metadata.key_of(m, schemas) for m in messages] if decoding.reads_keys else ()
    fields = {f: metadata.values_of(f, messages, keys) for f in metadata.among(decoding.named)}
    start = 0
    for batch in decoding.batches(rows, shell, keys):
        own = slice(start, start := start + batch.size)
        yield (
            metadata.with_fields(batch, {f: v[own] for f, v in fields.items()}) if fields else batch
        )


def rows_of(value: bytes) -> list[bytes]:
    """The message's records: at least one, so that an empty message is rejected and counted."""
    lines = list(filter(bytes.strip, value.split(b"\n")))
    if len(lines) < 2 or value.startswith(b"\0"):
        return [value]
    # One object may be written over several lines, and then its first line is no object.
    is_whole = not json_records.is_object(lines[0]) and json_records.is_object(value)
    return [value] if is_whole else lines


def event_times(
    messages: Sequence[Message], schema: Schema, schemas: Schemas | None = None
) -> Floats:
    """The time of each message's first record in seconds, or NaN."""
    field = schema.settings.time or ""
    decoding = Decoding.of(schema)._replace(wanted=only(field), id=None, named=[field])
    firsts = [m if b"}\n{" not in (m.value or b"") else _first_row(m) for m in messages]
    return np.concatenate(
        [
            schema.clock.read(batch.column(field))[batch.places["row"].to_numpy() == 1]
            for batch in decode(firsts, (), decoding, schemas)
            if batch.places is not None
        ]
    )


def _first_row(message: Message) -> Message:
    first = (message.value or b"").partition(b"\n")[0]
    return message._replace(value=first) if json_records.is_object(first) else message


def _rows(
    messages: Sequence[Message],
    values: Sequence[bytes | None],
    schemas: Schemas,
    absent: Mapping[str, Targets],
) -> tuple[Sequence[Row], Sequence[bytes], Ints | None]:
    """The records; each as it came; and each one's message, unless every message has just one."""
    texts = [b"{}" if value is None else value for value in values]
    joined, rows = b"".join(texts), list[Any](texts)
    if schemas or b"\0" in joined or any(message.headers for message in messages):
        rows = [
            framing.read_value(text, message.headers, schemas, absent.get(message.topic, ()))
            if len(text) <= limits.RECORD_BYTES or text.lstrip().startswith(b"{")
            else InputError(json_records.TOO_LARGE)
            for text, message in zip(texts, messages, strict=True)
        ]
    if b"\n" not in joined or not any(row is text for row, text in zip(rows, texts, strict=True)):
        return rows, texts, None
    # Only bare JSON is ever split.
    split = [rows_of(t) if row is t else [row] for row, t in zip(rows, texts, strict=True)]
    came = [s if row is t else [t] for s, row, t in zip(split, rows, texts, strict=True)]
    owners = np.repeat(np.arange(len(split)), list(map(len, split)))
    return list(chain.from_iterable(split)), list(chain.from_iterable(came)), owners


def _doubts(decoding: Decoding, schemas: Schemas, label_topics: Collection[str]) -> Iterator[str]:
    """Where features and labels share a Protobuf type, an absent label must not pass for a 0."""
    for identity, schema in schemas.items() if decoding.id and not label_topics else ():
        reader = framing.reader_of(schema) if schema.kind == "protobuf" else None
        if decoding.target in getattr(reader, "always_set", ()):
            yield (
                f"in {'--schema' if identity == FILE else f'schema {identity}'},"
                f" {decoding.target!r} is not `optional`, so a message without it has the label 0:"
                " declare it optional, or send the labels to a topic of their own"
            )

"""Records into a topic."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import groupby, islice
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from streamreg.brokers import connect, partitions_of
from streamreg.data.batch import field_of, scalar
from streamreg.data.column import name_of
from streamreg.errors import SettingsError
from streamreg.message import Headers, Outgoing

log = logging.getLogger("streamreg.streams.produce")

_MOST_MESSAGES, _MOST_BYTES = 5000, 4 << 20  # in one request to the broker


class Row(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    due: float = 0.0  # seconds from the start
    headers: Headers = ()


class Producer:
    """Sends records to a topic, which it creates if it is missing.

    `key` names the field whose value is the message key. `broker`, `client` and `properties`
    are those of `streamreg.brokers.connect`.
    """

    def __init__(
        self,
        topic: str,
        broker: str | None = None,
        *,
        key: str | None = None,
        partitions: int | None = None,
        rows_per_message: int = 1,
        client: str | None = None,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        if rows_per_message < 1:
            raise SettingsError("--rows-per-message must be at least 1")
        self.topic, self.key, self.rows_per_message = topic, key, rows_per_message
        self.sent = 0
        self.on_sent: Callable[[], object] = lambda: None
        self._broker = connect(broker, client=client, properties=properties)
        try:
            wanted = 1 if partitions is None else partitions
            if self._broker.create(topic, wanted):
                log.info("created the topic %s with %d partition(s)", topic, wanted)
            elif partitions and (has := len(partitions_of(self._broker, topic))) != partitions:
                raise SettingsError(f"{topic} has {has} partition(s) already, not {partitions}")
            self._room, self._sender = self._broker.message_bytes([topic]), self._broker.sender()
        except BaseException:
            self._broker.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, record: Mapping[str, Any]) -> None:
        """Returns once the broker has the record."""
        self.send_many([record])

    def send_many(self, records: Iterable[Mapping[str, Any]], rate: float | None = None) -> None:
        """Send in bulk, or at `rate` records a second."""
        rows = (Row(_json(record), self._key_of(record)) for record in records)
        self.send_rows(at_rate(rows, rate) if rate else rows)

    def send_rows(self, rows: Iterable[Row | None], stop: threading.Event | None = None) -> None:
        """Send each row when it is due. None says that the next may be long in coming."""
        stop, start = stop or threading.Event(), time.monotonic()
        ready: list[Row] = []
        size, most = 0, _MOST_MESSAGES * self.rows_per_message
        for row in rows:
            due = start + row.due if row else start
            if not row or len(ready) == most or size > _MOST_BYTES or due > time.monotonic():
                self._flush(ready)
                ready, size = [], 0
                if stop.wait(max(due - time.monotonic(), 0)):
                    return
            if row:
                ready.append(row)
                size += len(row.value or b"")
        self._flush(ready)

    def close(self) -> None:
        self._sender.close()
        self._broker.close()

    def _key_of(self, record: Mapping[str, Any]) -> bytes | None:
        name = name_of(field_of(record, self.key)) if self.key else None
        return None if name is None else name.encode()

    def _flush(self, rows: list[Row]) -> None:
        if not rows:
            return
        packed = (
            rows if self.rows_per_message == 1 else _packed(rows, self.rows_per_message, self._room)
        )
        self._sender.send([Outgoing(self.topic, r.value, r.key, headers=r.headers) for r in packed])
        self.sent += len(rows)
        self.on_sent()


def at_rate(rows: Iterable[Row], rate: float, first: int = 0) -> Iterator[Row]:
    if not rate > 0:
        raise SettingsError("--rate must be above zero")
    return (Row(row.value, row.key, n / rate, row.headers) for n, row in enumerate(rows, first))


def _plain(value: Any) -> Any:
    """What msgspec does not know, read as the estimators read it."""
    if isinstance(value, np.ndarray):
        return list(value) if value.dtype.kind in "mM" and value.ndim else value.tolist()
    return dict(value) if isinstance(value, Mapping) else scalar(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def _json(record: Mapping[str, Any]) -> bytes:
    """msgspec writes infinity as null, which would pass for missing, and a duration as text."""
    if b"null" not in (value := _encode(record)) and b'"P' not in value and b'"-P' not in value:
        return value
    return _encode(
        _as_numbers(msgspec.to_builtins(record, enc_hook=_plain, builtin_types=[timedelta]))
    )


def _as_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_numbers(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_numbers(inner) for inner in value]
    if isinstance(value, timedelta):
        return scalar(value)
    is_infinite = isinstance(value, float) and math.isinf(value)
    return math.copysign(sys.float_info.max, value) if is_infinite else value


def _packed(rows: Iterable[Row], most: int, room: int) -> Iterator[Row]:
    """Neighbours share a message only if they share a key, so that order and placing hold."""
    for (key, plain), run in groupby(rows, lambda row: (row.key, _is_one_line(row))):
        while group := list(islice(run, most)):
            joined = b"\n".join(row.value or b"" for row in group)
            fits = len(joined) + len(key or b"") <= room
            yield from [Row(joined, key)] if plain and fits else group


def _is_one_line(row: Row) -> bool:
    """Of JSON: a binary message cannot be joined to others."""
    return (
        not row.headers and (row.value or b"").startswith(b"{") and b"\n" not in (row.value or b"")
    )

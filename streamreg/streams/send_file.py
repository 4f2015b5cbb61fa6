"""A whole file into a topic, at once or at a pace."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.errors import InputError, SettingsError
from streamreg.formats.header import Expected
from streamreg.formats.source import Source
from streamreg.offline.overlap import ahead
from streamreg.streams.file_rows import Pace, file_rows
from streamreg.streams.produce import Producer, Row, at_rate


class Sending:
    """Opens the file at once, so that a mistake in it shows before any topic is made."""

    def __init__(
        self,
        file: str,
        *,
        key: str | None = None,
        time: str | None = None,
        rate: float | None = None,
        speed: float | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if rate is not None and (speed is not None or not rate > 0):
            raise SettingsError("--rate must be above zero, and does not go with --speed")
        named = {field: option for option, field in (("key", key), ("time", time)) if field}
        self._rate, pace = rate, None if speed is None else Pace(speed)
        self._source = Source(file, Expected(key or time, named), encoding, decimal)
        blocks = file_rows(self._source, key, time, pace)
        self._blocks = chain([next(blocks, [])], blocks)
        self._too_large: list[int] = []
        self._read = 0

    def to(
        self,
        topic: str,
        stop: threading.Event,
        progress: Callable[[int, float | None], None],
        **producing: Any,
    ) -> int:
        """Returns how many records were sent."""
        with (
            self._source,
            Producer(topic, **producing) as producer,
            closing(ahead(self._blocks, stop)) as blocks,
        ):
            producer.on_sent = lambda: progress(producer.sent, None)
            producer.send_rows(self._rows(blocks), stop)
        if self._too_large:
            raise InputError(
                f"sent {producer.sent:,} records, but not {len(self._too_large):,} that are over"
                f" {MESSAGE_BYTES:,} bytes; the first is record {self._too_large[0]}"
            )
        return producer.sent

    def _rows(self, blocks: Iterator[list[Row]]) -> Iterator[Row | None]:
        for block in blocks:
            rows = self._sendable(block)
            yield from at_rate(rows, self._rate, self._read) if self._rate else rows
            yield None

    def _sendable(self, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            self._read += 1
            if len(row.value or b"") + len(row.key or b"") > MESSAGE_BYTES:
                self._too_large.append(self._read)
            else:
                yield row

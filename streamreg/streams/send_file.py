"""A whole file into a topic, at once or at a pace."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from time import monotonic
from typing import Any

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.errors import InputError, SettingsError
from streamreg.formats.header import Expected
from streamreg.formats.source import Source
from streamreg.offline.overlap import ahead
from streamreg.streams.file_rows import Pace, rows_of
from streamreg.streams.produce import Producer, Row, at_rate

_ROWS_BETWEEN_REPORTS = 5000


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
        blocks = rows_of(self._source, key, time, pace)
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
            start = monotonic()
            size = int(self._rate or _ROWS_BETWEEN_REPORTS * producer.rows_per_message) or 1
            for block in blocks:
                for first in range(0, len(block), size):
                    rows = self._sendable(block[first : first + size])
                    lead = producer.sent / self._rate if self._rate else 0
                    if stop.wait(max(start + lead - monotonic(), 0)):
                        break
                    producer.send_rows(
                        at_rate(rows, self._rate) if self._rate else rows, stop, start + lead
                    )
                    progress(producer.sent, None if self._rate else self._source.share_read)
        if self._too_large:
            raise InputError(
                f"sent {producer.sent:,} records, but not {len(self._too_large):,} that are over"
                f" {MESSAGE_BYTES:,} bytes; the first is record {self._too_large[0]}"
            )
        return producer.sent

    def _sendable(self, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            self._read += 1
            if len(row.value or b"") + len(row.key or b"") > MESSAGE_BYTES:
                self._too_large.append(self._read)
            else:
                yield row

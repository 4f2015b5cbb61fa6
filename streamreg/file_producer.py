"""A file into a topic, at once or at a pace, as messages that mean what the file means."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.compiled import Floats
from streamreg.data.times import Clock
from streamreg.errors import InputError, SettingsError
from streamreg.formats.header import Expected
from streamreg.formats.source import Source
from streamreg.offline.overlap import ahead
from streamreg.producer import Producer, Row, at_rate
from streamreg.settings import require_clock

log = logging.getLogger(__name__)

_STRAY_SECONDS = 3600  # of waiting


class FileProducer:
    """Opens the file at once, so that a mistake in it shows before any topic is made."""

    def __init__(
        self,
        file: str,
        *,
        key: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        rate: float | None = None,
        speed: float | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        if rate is not None and (speed is not None or not rate > 0):
            raise SettingsError("--rate must be above zero, and does not go with --speed")
        named = {field: option for option, field in (("key", key), ("time", time)) if field}
        self._rate, pacer = rate, None if speed is None else Pacer(speed)
        require_clock(time_format, None)
        clock, verbatim = Clock(time_format), [key] if key else []
        expected = Expected(key or time, named, verbatim=verbatim, time=time, clock=clock)
        self._source = Source(file, expected, encoding, decimal)
        blocks = file_rows(self._source, key, time, clock, pacer)
        self._blocks = chain([next(blocks, [])], blocks)
        self._too_large: list[int] = []
        self._read = 0

    def send(
        self,
        topic: str,
        stop: threading.Event,
        progress: Callable[[int, float | None], None],
        **options: Any,
    ) -> int:
        """Returns how many records were sent."""
        with (
            self._source,
            Producer(topic, **options) as producer,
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


class Pacer:
    """Turns event times into seconds from the start, at `speed` times their own pace."""

    def __init__(self, speed: float) -> None:
        if not speed > 0:
            raise SettingsError("--speed must be above zero")
        self._speed, self._first = speed, np.nan

    def due(self, seconds: Floats) -> Floats:
        """A record dated far beyond both its neighbours, as in 2099, holds up nothing."""
        around = np.fmax(np.append(seconds[1:], np.nan), np.append(np.nan, seconds[:-1]))
        trusted = np.where((seconds - around) / self._speed > _STRAY_SECONDS, around, seconds)
        if np.isnan(self._first) and not np.isnan(trusted).all():
            self._first = trusted[~np.isnan(trusted)][0]
        return np.nan_to_num(trusted - self._first) / self._speed


def file_rows(
    source: Source, key: str | None, time: str | None, clock: Clock, pacer: Pacer | None
) -> Iterator[list[Row]]:
    """A recording keeps its messages' keys, and paces itself by their timestamps."""
    if source.kind == "recording":
        if key or time:
            raise SettingsError("a recording has its own keys and times: drop --key and --time")
        for messages in filter(None, source.messages()):
            seconds = np.array([message.timestamp / 1000 for message in messages])
            due = pacer.due(seconds) if pacer else np.zeros(len(messages))
            timed = zip(messages, due.tolist(), strict=True)
            yield [Row(m.value, m.key, at, m.headers) for m, at in timed]
        return
    if pacer and not time:
        raise SettingsError("--speed needs --time, the field that holds each record's time")
    for n, batch in enumerate(filter(lambda batch: batch.size, source.batches())):
        if time and not n:
            _warn_if_reversed(clock.read(batch.column(time)), time)
        if time and pacer and np.isnan(seconds := clock.read(batch.column(time))).all():
            raise InputError(f"--time names {time!r}, which holds no times")
        keys = batch.column(key or "").names().cast(pl.Binary).to_list()
        due = pacer.due(seconds) if pacer else np.zeros(batch.size)
        yield list(map(Row, source.as_json(batch), keys, due.tolist()))


def _warn_if_reversed(seconds: Floats, time: str) -> None:
    steps = np.diff(seconds[~np.isnan(seconds)])
    if (steps < 0).sum() > 2 + 4 * (steps > 0).sum():
        log.warning(
            "the file is sorted newest first, so the past would be predicted from the future:"
            " sort it by %r, oldest first",
            time,
        )

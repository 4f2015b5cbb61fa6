"""Cursors that read a job's input again, and compare its output with what is recomputed."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.errors import StreamregError
from streamreg.message import Message, Partition
from streamreg.runtime.commit_log import OffsetRange
from streamreg.runtime.topics import TopicReader

RELATIVE, ABSOLUTE = 1e-6, 1e-9  # what counts as rounding
_SHOWN_BYTES = 400


class Difference(Exception):
    """What was published is not what the input gives."""


class Unverifiable(StreamregError):
    """Too little is left to check. That says nothing against the output."""


class Cursor:
    """Steps through the committed messages of one partition."""

    def __init__(self, broker: Broker, partition: Partition, first: int = 0) -> None:
        self.name = f"{partition.topic}[{partition.number}]"
        self.start, self.end = broker.bounds([partition], committed=True)[partition]
        self._broker, self.partition, self._first = broker, partition, first
        self._reader: TopicReader | None = None
        self._messages: Iterator[Message] = iter(())

    def seek(self, first: int) -> None:
        """Leave out the messages before this offset."""
        self._first = first

    def next(self) -> Message | None:
        """None if there is no more, not even in a transaction that is still being committed."""
        if message := next(self._messages, None):
            return message
        self._reader = self._reader or TopicReader(self._broker, [self.partition], self._first)
        self._messages = self._reader.until(self._reader.ends(committed=False))
        return next(self._messages, None)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None


class InputCursor(Cursor):
    _last = -1

    def take(self, span: OffsetRange) -> list[Message]:
        """The messages of a commit, which must follow on from those of the one before."""
        if span.first <= self._last:
            raise Difference(f"offset {span.first} of {self.name} was processed twice")
        if span.first < self.start:
            raise Unverifiable(
                f"retention has left too little to check: the worker read {self.name} from offset"
                f" {span.first}, and it now starts at {self.start}"
            )
        messages: list[Message] = []
        while len(messages) < span.count and (message := self.next()):
            messages.append(message)
        if len(messages) < span.count or messages[-1].offset > span.last:
            raise Unverifiable(
                f"compaction or deletion has left too little to check: {self.name} no longer has"
                f" all that the worker read at offsets {span.first} to {span.last}"
            )
        if messages[0].offset < span.first or messages[-1].offset < span.last:
            raise Difference(
                f"the worker skipped a record of {self.name} from offset {messages[0].offset}"
            )
        self._last = span.last
        return messages


class OutputCursor(Cursor):
    """Compares line by line, however many lines each message holds."""

    def __init__(self, broker: Broker, partition: Partition) -> None:
        super().__init__(broker, partition)
        self.confirmed = self.expired = 0
        self._lines: list[bytes] = []  # of the current message, last first
        self._offset = -1

    def expect(self, lines: Sequence[bytes], *, exact: bool) -> None:
        for expected in lines:
            # Before the first line that retention has left, there is nothing to compare with.
            seeking = self.start > self._first and not self.confirmed
            if seeking and self.start >= self.end:
                self.expired += 1
                continue
            found = self._peek()
            if found == expected or (found and not exact and _within_rounding(found, expected)):
                self._lines.pop()
                self.confirmed += 1
            elif seeking:
                self.expired += 1
            elif found is None:
                raise Difference(f"{self.name} ends before {_shown(expected)}")
            else:
                raise Difference(
                    f"offset {self._offset} of {self.name} holds {_shown(found)},"
                    f" but the input gives {_shown(expected)}"
                )

    def skip(self) -> None:
        if self._peek() is not None:
            self._lines.pop()

    def expect_end(self) -> None:
        """Nothing else was committed before this cursor was made."""
        if (
            self.start < self.end
            and (found := self._peek()) is not None
            and self._offset < self.end
        ):
            raise Difference(
                f"offset {self._offset} of {self.name} holds {_shown(found)},"
                " which the input does not give"
            )

    def _peek(self) -> bytes | None:
        if not self._lines and (message := self.next()):
            self._lines, self._offset = (message.value or b"").split(b"\n")[::-1], message.offset
        return self._lines[-1] if self._lines else None


def _within_rounding(found: bytes, expected: bytes) -> bool:
    try:
        return _close(msgspec.json.decode(found), msgspec.json.decode(expected))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


def _close(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[name], b[name]) for name in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    return a == b


def _shown(line: bytes) -> str:
    text = line[:_SHOWN_BYTES].decode(errors="replace") + "…" * (len(line) > _SHOWN_BYTES)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

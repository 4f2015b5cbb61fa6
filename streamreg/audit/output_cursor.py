"""Compares what a job published with what is recomputed."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.message import Partition
from streamreg.runtime.past import Difference
from streamreg.runtime.topics import Cursor

RELATIVE, ABSOLUTE = 1e-6, 1e-9  # what counts as rounding
_SHOWN_BYTES = 400


class OutputCursor(Cursor):
    """Compares line by line, however many lines each message holds."""

    def __init__(self, broker: Broker, partition: Partition, exists: bool = True) -> None:
        super().__init__(broker, partition, exists=exists)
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

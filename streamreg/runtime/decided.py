"""The decisions that a job has published, for learning its past again.

A reward is that of the action which was taken. Another model would have drawn another, so it is
given each published decision as if its record had logged it.
"""

from collections import defaultdict, deque
from typing import Any

import msgspec
import numpy as np

from streamreg.brokers.protocol import Broker
from streamreg.data.column import name_of
from streamreg.features.candidates import action_of
from streamreg.features.intake import BAD_FEATURES, HAS_FEATURES, HAS_TARGET, UNUSABLE, Intake
from streamreg.message import Partition
from streamreg.runtime.topics import Cursor


class _Decision(msgspec.Struct):
    topic: str
    partition: int
    offset: int
    row: int | None = None
    action: Any = None
    propensity: float | None = None


_decode = msgspec.json.Decoder(_Decision).decode_lines


class Decided:
    """Reads a task's predictions in step with its input, from the offset `first`."""

    def __init__(self, broker: Broker, predictions: Partition, first: int) -> None:
        self._cursor, self._next = Cursor(broker, predictions, first), first
        self._ahead = defaultdict[tuple[str, int], deque[tuple[int, _Decision]]](deque)
        self._is_trimmed, self._has_found = self._cursor.start > first, False
        self.has_lost = False  # decisions, to retention

    @property
    def position(self) -> int:
        """Before it, no decision is still needed."""
        return min([self._next, *(own[0][0] for own in self._ahead.values() if own)])

    def recall(self, intake: Intake) -> None:
        """A record that had no decision cannot be given one now."""
        assert intake.batch.places is not None
        heads, unfit = intake.block.heads, UNUSABLE | BAD_FEATURES | HAS_TARGET
        is_open = (intake.status & (unfit | HAS_FEATURES) == HAS_FEATURES) & (heads["action"] == 0)
        rows = np.flatnonzero(is_open)
        for row, place in zip(rows, intake.batch.places[rows].iter_rows(named=True), strict=True):
            if decision := self._find(place):
                heads["action"][row] = action_of(name_of(decision.action) or "")
                heads["propensity"][row], self._has_found = decision.propensity or np.nan, True
            else:
                intake.refuse(int(row), "the job published no decision for the record")
                self.has_lost |= self._is_trimmed and not self._has_found

    def close(self) -> None:
        self._cursor.close()

    def _find(self, place: dict[str, Any]) -> _Decision | None:
        own, wanted = self._ahead[place["topic"], place["partition"]], _order(**place)
        while own or self._read():
            if own and (found := _order(own[0][1].offset, own[0][1].row)) > wanted:
                return None
            if own and (decision := own.popleft()[1]) and found == wanted:
                return decision if decision.action is not None else None
        return None

    def _read(self) -> bool:
        if message := self._cursor.next():
            self._next = message.offset + 1
            for decision in _decode(message.value or b""):
                self._ahead[decision.topic, decision.partition].append((message.offset, decision))
        return message is not None


def _order(offset: int, row: int | None = None, **_: Any) -> tuple[int, int]:
    return offset, row or 0

"""The order in which a task takes the messages of several partitions.

Each partition keeps its own order. Between partitions the earliest message goes first, by event
time if the task has one, else by the broker's timestamp; on a tie, the partition listed first.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from streamreg.compiled import Floats
from streamreg.message import Message

# A message is due no later than these many after it, so one dated 2099 holds up nothing.
LOOKAHEAD = 8

Dating = Callable[[Sequence[Message]], Floats]  # each message's event time, or NaN


class PartitionQueue:
    """The messages of one partition that are fetched and not yet taken."""

    def __init__(self, position: int) -> None:
        self.messages: list[Message] = []
        self.fetched = position  # the offset after them
        self.end = position  # of the partition's committed messages, when last asked
        self._stamps = np.empty(0)
        self._times = np.empty(0)
        self._undated = 0  # messages in a row without an event time

    @property
    def position(self) -> int:
        return self.messages[0].offset if self.messages else self.fetched

    @property
    def has_more(self) -> bool:
        return self.fetched < self.end

    def take(self, count: int) -> list[Message]:
        taken, self.messages = self.messages[:count], self.messages[count:]
        self._stamps, self._times = self._stamps[count:], self._times[count:]
        return taken

    def read_times(self, dating: Dating | None) -> bool:
        """Date the new messages, and say whether this partition carries event times."""
        fresh = self.messages[len(self._stamps) :]
        if fresh:
            stamps = np.fromiter(map(attrgetter("timestamp"), fresh), float, len(fresh))
            self._stamps = np.append(self._stamps, stamps)
        if fresh and dating:
            times = dating(fresh)
            self._times = np.append(self._times, times)
            self._undated = self._undated + len(fresh) if np.isnan(times).all() else 0
        return bool(dating) and self._undated <= LOOKAHEAD

    def due(self, by_event_time: bool) -> Floats:
        """When each message that can be placed by now is due. The times never fall."""
        times = self._times if by_event_time else self._stamps
        due = times.copy()
        for ahead in range(1, min(LOOKAHEAD + 1, len(times))):
            np.fmin(due[:-ahead], times[ahead:], out=due[:-ahead])
        due = np.fmax.accumulate(due)
        # Undated at the head: with the first that has a date, or else last of all.
        due[np.isnan(due)] = np.fmin.reduce(due, initial=np.inf)
        if self.has_more:
            return due[:-LOOKAHEAD]
        # A label that came after the ends were asked may have features that are not counted.
        return due[: bisect_left(self.messages, self.end, key=attrgetter("offset"))]


def interleave(
    queues: Sequence[PartitionQueue], dating: Dating | None, limit: int
) -> list[Message]:
    """Take up to `limit` messages, stopping where one that is yet to be fetched could be next."""
    # Two clocks can't be compared, so one partition without event times decides for all.
    dated = [queue.read_times(dating) for queue in queues]
    dues = [queue.due(all(dated)) for queue in queues]
    sources = np.repeat(np.arange(len(queues)), [len(due) for due in dues])
    sources = sources[np.argsort(np.concatenate(dues), kind="stable")][:limit]
    for index, (queue, due) in enumerate(zip(queues, dues, strict=True)):
        if queue.has_more and len(places := np.flatnonzero(sources == index)) == len(due):
            sources = sources[: places[-1] + 1 if len(due) else 0]
    counts = np.bincount(sources, minlength=len(queues))
    taken = [iter(queue.take(count)) for queue, count in zip(queues, counts.tolist(), strict=True)]
    return list(map(next, map(taken.__getitem__, sources.tolist())))

"""The input of all the tasks that a worker holds, in batches that grow with the backlog."""

import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from streamreg.brokers.protocol import Broker
from streamreg.message import Message, Partition
from streamreg.runtime.partition_queue import LOOKAHEAD, PartitionQueue, interleave

# A batch is whatever has arrived, up to these limits, which keep a transaction short.
_BATCH_MESSAGES, _BATCH_BYTES, _BATCH_SECONDS = 50_000, 8 << 20, 0.5
_FIRST_LIMIT = 64
_BACKLOG_BYTES = 100_000  # a poll this large is probably followed by another
_BACKLOG_SECONDS = 0.005
_FILL_SECONDS = 0.05


class InputReader:
    """One reader for every partition. `positions` gives each task's, features before labels."""

    def __init__(
        self,
        broker: Broker,
        positions: Mapping[int, Mapping[Partition, int]],
        time_field: str | None,
    ) -> None:
        self._broker = broker
        self._time_field = time_field
        self._tasks = {
            n: {p: PartitionQueue(at) for p, at in own.items()} for n, own in positions.items()
        }
        self._queues = {p: queue for own in self._tasks.values() for p, queue in own.items()}
        self._reader = broker.reader({p: queue.position for p, queue in self._queues.items()})
        self._merging = len(self._queues) > len(self._tasks)
        self._paused: set[Partition] = set()
        self._limit = _FIRST_LIMIT

    def poll(self, timeout: float) -> dict[int, list[Message]]:
        """Each task's next messages, in the order to process them."""
        waiting = any(queue.messages for queue in self._queues.values())
        self._gather(0 if waiting else timeout)
        if not self._merging:
            queues = zip(self._tasks, self._queues.values(), strict=True)
            return {number: queue.take(len(queue.messages)) for number, queue in queues}
        if not any(queue.messages for queue in self._queues.values()):
            return {number: [] for number in self._tasks}
        self._fill(timeout)
        limit = max(1, self._limit // len(self._tasks))
        return {
            number: interleave(list(own.values()), self._time_field, limit)
            for number, own in self._tasks.items()
        }

    def resize_batches(self, batches: Mapping[int, Sequence[Message]], seconds: float) -> None:
        """Size the next batches by how large these were, and how long they took to process."""
        if count := sum(map(len, batches.values())):
            size = sum(map(payload_bytes, batches.values()))
            fits = count * min(_BATCH_BYTES / size, _BATCH_SECONDS / max(seconds, 1e-6))
            self._limit = int(max(1, min(fits, 8 * self._limit, _BATCH_MESSAGES)))

    def positions(self, task: int) -> dict[Partition, int]:
        """Where the task goes on from, once it has processed all that it was given."""
        return {partition: queue.position for partition, queue in self._tasks[task].items()}

    def lag(self, task: int) -> int:
        """Offsets left to process, as of `refresh_ends`."""
        return sum(max(0, queue.end - queue.position) for queue in self._tasks[task].values())

    def refresh_ends(self) -> None:
        for partition, bounds in self._broker.bounds(list(self._queues), committed=True).items():
            self._queues[partition].end = bounds.end

    def is_drained(self) -> bool:
        """Whether every committed message has been handed out."""
        if any(map(self.lag, self._tasks)):
            return False
        self.refresh_ends()
        # A position past the end is not the end: the next poll will report it.
        return all(queue.position == queue.end for queue in self._queues.values())

    def close(self) -> None:
        self._reader.close()

    def _gather(self, timeout: float) -> None:
        """Wait for the first messages, and then only for those of a backlog."""
        count = size = 0
        while count < self._limit and size < _BATCH_BYTES:
            messages = self._fetch(timeout, self._limit - count)
            count, polled = count + len(messages), payload_bytes(messages)
            size += polled
            if polled < _BACKLOG_BYTES:
                return
            timeout = _BACKLOG_SECONDS

    def _fill(self, timeout: float) -> None:
        """Fetch until each partition has shown its next messages, or has none committed."""
        self.refresh_ends()
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and any(
            queue.has_more and len(queue.messages) < self._share for queue in self._queues.values()
        ):
            self._fetch(_FILL_SECONDS, self._limit)

    @property
    def _share(self) -> int:
        return LOOKAHEAD + max(1, self._limit // len(self._queues))

    def _fetch(self, timeout: float, limit: int) -> list[Message]:
        # Pausing throws away what a client has prefetched, so it is done late and undone late.
        full = {
            partition
            for partition, queue in self._queues.items()
            if self._merging
            and len(queue.messages) >= self._share * (1 if partition in self._paused else 3)
        }
        if full != self._paused:
            self._reader.pause(full)
            self._paused = full
        messages = self._reader.poll(timeout, limit)
        for place, run in groupby(messages, attrgetter("topic", "partition")):
            self._queues[Partition(*place)].messages += run
        for partition, position in self._reader.positions().items():
            self._queues[partition].fetched = position
        return messages


def payload_bytes(messages: Sequence[Message]) -> int:
    """About how much room the messages take."""
    return 32 * len(messages) + sum(map(len, filter(None, map(attrgetter("value"), messages))))

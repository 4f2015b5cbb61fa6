"""The input of all the tasks that a worker holds, in batches that grow with the backlog."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from streamreg.brokers.protocol import Broker
from streamreg.message import Message, Partition
from streamreg.runtime.batch_size import MOST_BYTES, BatchSize
from streamreg.runtime.partition_queue import LOOKAHEAD, Dating, PartitionQueue, interleave

_BACKLOG_BYTES = 100_000  # a poll this large is probably followed by another
_BACKLOG_SECONDS = 0.005
_FILL_SECONDS = 0.05


class InputReader:
    """One reader for every partition. `positions` gives each task's, features before labels."""

    def __init__(
        self,
        broker: Broker,
        positions: Mapping[int, Mapping[Partition, int]],
        dating: Dating | None,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._broker = broker
        self._dating = dating
        self._tasks = {
            n: {p: PartitionQueue(at) for p, at in own.items()} for n, own in positions.items()
        }
        self._queues = {p: queue for own in self._tasks.values() for p, queue in own.items()}
        self._reader = broker.reader({p: queue.position for p, queue in self._queues.items()})
        self._merging = len(self._queues) > len(self._tasks)
        self._paused: set[Partition] = set()
        self._timer, self._size = timer, BatchSize(len(positions))
        self._handed_out: tuple[int, int, int, float] | None = None  # messages, bytes, tasks, when

    def poll(self, timeout: float) -> dict[int, list[Message]]:
        """Each task's next messages, in the order to process them.

        The time until the next poll is taken as their cost, and sizes the next batch.
        """
        if self._handed_out:
            count, size, tasks, when = self._handed_out
            seconds, behind = self._timer() - when, bool(self._behind())
            self._size.observe(count, size, seconds, commits=tasks, behind=behind)
            self._handed_out = None
        waiting = any(queue.messages for queue in self._queues.values())
        self._gather(0 if waiting else timeout)
        began = self._timer()
        if self._merging:
            batches = self._merge(timeout)
        else:
            queues = zip(self._tasks, self._queues.values(), strict=True)
            batches = {number: queue.take(len(queue.messages)) for number, queue in queues}
        if given := [messages for messages in batches.values() if messages]:
            count, size = sum(map(len, given)), sum(map(payload_bytes, given))
            self._handed_out = count, size, len(given), began
        return batches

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

    def _behind(self) -> list[PartitionQueue]:
        return [queue for queue in self._queues.values() if queue.messages or queue.has_more]

    def _gather(self, timeout: float) -> None:
        """Wait for the first messages, and then only for those of a backlog."""
        count, size = sum(len(queue.messages) for queue in self._queues.values()), 0
        while count < self._size.limit and size < MOST_BYTES:
            messages, polled = self._fetch(timeout, self._size.limit - count)
            count, size = count + messages, size + polled
            if messages and not self._merging and any(q.has_more for q in self._queues.values()):
                timeout = _FILL_SECONDS
            elif polled >= _BACKLOG_BYTES:
                timeout = _BACKLOG_SECONDS
            else:
                return

    def _merge(self, timeout: float) -> dict[int, list[Message]]:
        """In rounds, since each ends where some partition's fetched messages do."""
        batches: dict[int, list[Message]] = {number: [] for number in self._tasks}
        if not any(queue.messages for queue in self._queues.values()):
            return batches
        self.refresh_ends()
        room, size = self._size.limit, 0
        while room > 0 and size < MOST_BYTES:
            self._fill(timeout)
            room = min(room, self._size.limit)
            busy = [n for n, own in self._tasks.items() if any(q.messages for q in own.values())]
            before, share = room, -(-room // max(1, len(busy)))
            for number in busy:
                taken = interleave([*self._tasks[number].values()], self._dating, share)
                batches[number] += taken
                room, size = room - len(taken), size + payload_bytes(taken)
            if room == before:
                break
        return batches

    def _fill(self, timeout: float) -> None:
        """Fetch until each partition has shown its next messages, or nothing comes in time."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self._is_short():
            if any(self._fetch(_FILL_SECONDS, self._size.limit)):
                deadline = time.monotonic() + timeout

    def _is_short(self) -> bool:
        share = self._share()
        return any(q.has_more and len(q.messages) < share for q in self._queues.values())

    def _share(self) -> int:
        return LOOKAHEAD + max(1, self._size.limit // max(1, len(self._behind())))

    def _fetch(self, timeout: float, limit: int) -> tuple[int, int]:
        """Returns how many messages came, and their bytes."""
        # Pausing throws away what a client has prefetched, so it is done late and undone late.
        share = self._share()
        full = {
            partition
            for partition, queue in self._queues.items()
            if self._merging
            and len(queue.messages) >= share * (1 if partition in self._paused else 3)
        }
        if full != self._paused:
            self._reader.pause(full)
            self._paused = full
        messages = self._reader.poll(timeout, limit)
        for place, run in groupby(messages, attrgetter("topic", "partition")):
            self._queues[Partition(*place)].messages += run
        for partition, position in self._reader.positions().items():
            self._queues[partition].fetched = position
        if size := payload_bytes(messages):
            self._size.fit(len(messages), size)
        return len(messages), size


def payload_bytes(messages: Sequence[Message]) -> int:
    """About how much room the messages take."""
    return 32 * len(messages) + sum(map(len, filter(None, map(attrgetter("value"), messages))))

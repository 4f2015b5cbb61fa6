"""All that a worker holds in memory for its tasks, so that it can be thrown away together."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress

from streamreg.brokers.protocol import Broker, OffsetGone
from streamreg.errors import StateError
from streamreg.message import Message, Partition
from streamreg.runtime.active_task import OwnedTask
from streamreg.runtime.changelog import DamagedState, State
from streamreg.runtime.copartition import Claims
from streamreg.runtime.input import Feed
from streamreg.runtime.job import Job
from streamreg.runtime.topics import Pulse, read_all
from streamreg.state.store import DiskStore

log = logging.getLogger("streamreg.worker")


class Holdings:
    def __init__(self, broker: Broker, job: Job) -> None:
        self.partitions = job.set_up(broker)  # of every task, held or not
        self.tasks: dict[int, OwnedTask] = {}
        self.claims: Claims | None = None
        self._broker, self._job = broker, job
        self._feed: Feed | None = None
        self._is_rehearsed = False

    @property
    def feed(self) -> Feed:
        """Reads on from the positions in the tasks' states."""
        if self._feed is None:
            self._feed = self._open()
        return self._feed

    @property
    def has_all(self) -> bool:
        return len(self.tasks) == len(self.partitions)

    def has_moved(self, number: int) -> bool:
        """Whether the feed is past the task's committed positions."""
        return not self.feed.positions(number).items() <= self.tasks[number].state.positions.items()

    def add(self, number: int, task: OwnedTask) -> None:
        self._close_feed()
        self.tasks[number], self._is_rehearsed = task, True

    def rehearse(self, pulse: Pulse) -> None:
        """Read a state once, so that a standby with wrong settings fails now, not when needed."""
        if not self._is_rehearsed:
            partition = Partition(self._job.topics.state, 0)
            saved = read_all(self._broker, partition, pulse=pulse)
            # Damage is not certain here: compaction may drop what the owner has just replaced.
            with closing(DiskStore()) as store, closing(saved), suppress(DamagedState):
                State(partition, store, self._job.max_keys).restore(
                    saved, self._job.settings, pulse
                )
            self._is_rehearsed = True

    def keep(self, numbers: Collection[int]) -> None:
        """Throw the other tasks away. All that they committed is on the broker."""
        for number in self.tasks.keys() - numbers:
            self._close_feed()
            self.tasks.pop(number).close()
        if self.claims and not self.tasks:
            self.claims.close()
            self.claims = None

    def poll(self, timeout: float) -> dict[int, list[Message]]:
        try:
            return self.feed.poll(timeout)
        except OffsetGone as gone:
            self._cross(gone)
            return {}

    def pace(self, batches: Mapping[int, Sequence[Message]]) -> None:
        if busy := [self.tasks[number] for number, messages in batches.items() if messages]:
            self.feed.pace(batches, sum(task.meter.process_seconds for task in busy))

    def require_target_seen(self) -> None:
        """One partition may well lack a label. Only if all do is an option wrong."""
        tasks = [owned.state.task for owned in self.tasks.values()]
        max(tasks, key=lambda t: (t.scores.learned, t.counts["records"])).require_target_seen()

    def review(self, pulse: Pulse, *, committed: bool = True) -> None:
        """The work of once a second. Unless `committed`, it waits for open transactions."""
        self.follow_partitions()
        self.feed.refresh_ends()
        if self.claims:
            self.claims.check(pulse, committed=committed)
        for number, task in self.tasks.items():
            task.review(self.feed.lag(number), pulse, committed=committed)

    def follow_partitions(self) -> bool:
        """Pick up new partitions of the input, or refuse them if they would make new tasks."""
        partitions = self._job.tasks(self._broker.topics())
        if added := partitions != self.partitions:
            log.info("the input has new partitions")
            self.partitions = partitions
            self._close_feed()
        return added

    def _open(self) -> Feed:
        positions = {n: self._positions(task, self.partitions[n]) for n, task in self.tasks.items()}
        settings = next(iter(self.tasks.values())).state.task.settings
        if len(self.partitions) > 1 and (settings.key or settings.id) and not self.claims:
            self.claims = Claims(self._broker, self._job.topics.claims, len(self.partitions))
        return Feed(self._broker, positions, settings.time)

    def _positions(self, task: OwnedTask, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """The state is the authority, since a group's offsets expire. What is new is read whole."""
        saved = task.state.positions
        new = [partition for partition in partitions if partition not in saved]
        starts = self._broker.bounds(new) if new else {}
        return {p: saved[p] if p in saved else starts[p].start for p in partitions}

    def _cross(self, gone: OffsetGone) -> None:
        if gone.position < gone.start:
            cause = (
                f"offsets {gone.position} to {gone.start - 1} were removed before they were read"
            )
        else:
            cause = "it was truncated, or deleted and made again"
        if not self._job.skip_gaps:
            raise StateError(f"{gone}: {cause}; --skip-gaps goes on from {gone.start}") from None
        log.warning("%s: %s; going on from %d", gone, cause, gone.start)
        for number, task in self.tasks.items():
            if gone.partition in self.partitions[number]:
                task.state.positions[gone.partition] = gone.start
        self._close_feed()

    def _close_feed(self) -> None:
        if self._feed:
            self._feed.close()
            self._feed = None

"""All that a worker holds in memory for its tasks, so that it can be thrown away together."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress

from streamreg.brokers.protocol import Broker, OffsetGone
from streamreg.errors import StateError
from streamreg.message import Message, Partition
from streamreg.runtime.active_task import ActiveTask
from streamreg.runtime.changelog import Changelog, DamagedState
from streamreg.runtime.copartition import CopartitionCheck
from streamreg.runtime.input import InputReader
from streamreg.runtime.job import Job
from streamreg.runtime.topics import Heartbeat, read_all
from streamreg.state.store import DiskStore

log = logging.getLogger("streamreg.worker")


class TaskManager:
    """A worker's active tasks, the reader of their input, and their co-partition check."""

    def __init__(self, broker: Broker, job: Job) -> None:
        self.partitions = job.set_up(broker)  # of every task, held or not
        self.tasks: dict[int, ActiveTask] = {}
        self.copartition: CopartitionCheck | None = None
        self._broker, self._job = broker, job
        self._input: InputReader | None = None
        self._is_validated = False

    @property
    def input(self) -> InputReader:
        """Reads on from the positions in the tasks' states."""
        if self._input is None:
            self._input = self._open()
        return self._input

    @property
    def has_all(self) -> bool:
        return len(self.tasks) == len(self.partitions)

    def has_moved(self, number: int) -> bool:
        """Whether the input is past the task's committed positions."""
        committed = self.tasks[number].changelog.positions
        return not self.input.positions(number).items() <= committed.items()

    def add(self, number: int, task: ActiveTask) -> None:
        self._close_input()
        self.tasks[number], self._is_validated = task, True

    def validate_state(self, heartbeat: Heartbeat) -> None:
        """Read a state once, so that a standby with wrong settings fails now, not when needed."""
        if not self._is_validated:
            partition = Partition(self._job.topics.state, 0)
            saved = read_all(self._broker, partition, heartbeat=heartbeat)
            # Damage is not certain here: compaction may drop what the owner has just replaced.
            with closing(DiskStore()) as store, closing(saved), suppress(DamagedState):
                changelog = Changelog(partition, store)
                changelog.restore(saved, self._job.settings, self._job.runtime, heartbeat)
            self._is_validated = True

    def keep(self, numbers: Collection[int]) -> None:
        """Throw the other tasks away. All that they committed is on the broker."""
        for number in self.tasks.keys() - numbers:
            self._close_input()
            self.tasks.pop(number).close()
        if self.copartition and not self.tasks:
            self.copartition.close()
            self.copartition = None

    def poll(self, timeout: float) -> dict[int, list[Message]]:
        try:
            return self.input.poll(timeout)
        except OffsetGone as gone:
            self._skip_gap(gone)
            return {}

    def resize_batches(self, batches: Mapping[int, Sequence[Message]]) -> None:
        if busy := [self.tasks[number] for number, messages in batches.items() if messages]:
            self.input.resize_batches(batches, sum(task.meter.process_seconds for task in busy))

    def require_sound(self) -> None:
        """One partition may well lack a label. Only if all do is an option wrong."""
        tasks = [active.changelog.task for active in self.tasks.values()]
        max(tasks, key=lambda t: (t.metrics.learned, t.counts["records"])).require_sound()

    def review(self, heartbeat: Heartbeat, *, committed: bool = True) -> None:
        """The work of once a second. Unless `committed`, it waits for open transactions."""
        self.follow_partitions()
        self.input.refresh_ends()
        if self.copartition:
            self.copartition.check(heartbeat, committed=committed)
        for number, task in self.tasks.items():
            task.review(self.input.lag(number), heartbeat, committed=committed)

    def follow_partitions(self) -> bool:
        """Pick up new partitions of the input, or refuse them if they would make new tasks."""
        partitions = self._job.tasks(self._broker.topics())
        if added := partitions != self.partitions:
            log.info("the input has new partitions")
            self.partitions = partitions
            self._close_input()
        return added

    def _open(self) -> InputReader:
        positions = {n: self._positions(task, self.partitions[n]) for n, task in self.tasks.items()}
        settings = next(iter(self.tasks.values())).changelog.task.settings
        if len(self.partitions) > 1 and (settings.key or settings.id) and not self.copartition:
            self.copartition = CopartitionCheck(
                self._broker, self._job.topics.claims, len(self.partitions)
            )
        return InputReader(self._broker, positions, settings.time)

    def _positions(self, task: ActiveTask, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """The state is the authority, since a group's offsets expire. What is new is read whole."""
        saved = task.changelog.positions
        new = [partition for partition in partitions if partition not in saved]
        starts = self._broker.bounds(new) if new else {}
        return {p: saved[p] if p in saved else starts[p].start for p in partitions}

    def _skip_gap(self, gone: OffsetGone) -> None:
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
                task.changelog.positions[gone.partition] = gone.start
        self._close_input()

    def _close_input(self) -> None:
        if self._input:
            self._input.close()
            self._input = None

"""All that a worker holds in memory for its tasks, so that it can be thrown away together."""

import logging
from collections.abc import Collection
from contextlib import closing, suppress

from streamreg.brokers.protocol import Broker, BrokerError, OffsetGone, Unavailable
from streamreg.message import Message, Partition
from streamreg.runtime import positions
from streamreg.runtime.active_task import ActiveTask
from streamreg.runtime.changelog import Changelog, DamagedState
from streamreg.runtime.copartition import CopartitionCheck
from streamreg.runtime.handover import Requests
from streamreg.runtime.input import InputReader
from streamreg.runtime.job import Job
from streamreg.runtime.topics import Heartbeat, read_all
from streamreg.state.store import DiskStore

log = logging.getLogger("streamreg.worker")


class TaskManager:
    """A worker's active tasks, the reader of their input, and their co-partition check."""

    def __init__(self, broker: Broker, job: Job) -> None:
        self._sources = job.set_up(broker)
        self.partitions = job.tasks(self._sources)  # of every task, held or not
        self.tasks: dict[int, ActiveTask] = {}
        self.copartition: CopartitionCheck | None = None
        self._broker, self._job = broker, job
        self._input: InputReader | None = None
        self._is_validated = False
        self._requests = Requests(broker, job.topics)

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
            batches = self.input.poll(timeout)
        except Unavailable:
            raise
        except BrokerError as error:
            if self.follow_partitions():
                return {}
            if not isinstance(error, OffsetGone):
                raise
            number = next(n for n in self.tasks if error.partition in self.partitions[n])
            positions.skip_gap(self._job, self.tasks[number].changelog, error)
            self._close_input()
            return {}
        # Asked after the read, so that nothing from a topic made again is taken for the old one's.
        return {} if any(batches.values()) and self.follow_partitions() else batches

    def require_sound(self) -> None:
        """One partition may well lack a label. Only if all do is an option wrong."""
        tasks = [active.changelog.task for active in self.tasks.values()]
        best = max(tasks, key=lambda t: (t.metrics.learned, t.counts["records"]))
        best.require_sound(may_go_on=True)

    def review(self, heartbeat: Heartbeat, *, committed: bool = True) -> None:
        """The work of once a second. Unless `committed`, it waits for open transactions."""
        self.follow_partitions()
        requests = self._requests.so_far()
        if [number for number, task in self.tasks.items() if task.consider(requests, heartbeat)]:
            self._close_input()  # its order may now go by another time
        self.input.refresh_ends()
        if self.copartition:
            self.copartition.check(heartbeat, committed=committed)
        for number, task in self.tasks.items():
            task.review(self.input.lag(number), self.copartition, heartbeat, committed=committed)

    def follow_partitions(self) -> bool:
        """Say whether the input has new partitions or topics. Refuses what would make new tasks."""
        sources = self._broker.describe(self._job.sources)
        for name in self._sources.keys() - sources.keys():
            raise Unavailable(f"the topic {name} has been deleted")
        if changed := sources != self._sources:
            log.info("the input's partitions have changed")
            self.partitions = self._job.tasks(sources, len(self.partitions))
            self._sources = sources
            self._close_input()
        return changed

    def _open(self) -> InputReader:
        self.follow_partitions()
        starts = {
            n: positions.resume(
                self._broker, self._job, task.changelog, self.partitions[n], self._sources
            )
            for n, task in self.tasks.items()
        }
        settings = next(iter(self.tasks.values())).changelog.task.settings
        if len(self.partitions) > 1 and (settings.key or settings.id) and not self.copartition:
            self.copartition = CopartitionCheck(
                self._broker, self._job.topics.claims, len(self.partitions)
            )
        return InputReader(self._broker, starts, self._job.schemas.dating(settings))

    def _close_input(self) -> None:
        if self._input:
            self._input.close()
            self._input = None

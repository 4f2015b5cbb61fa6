"""A job as another process sees it: each task's state, and ways to learn its past again."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress

import msgspec

from streamreg.brokers.protocol import Bounds, Broker
from streamreg.compiled import Floats
from streamreg.errors import StateError
from streamreg.features.schema import Schema
from streamreg.message import Partition
from streamreg.pipeline.metrics import OURS, OURS_IN_WARM_UP, RECENT
from streamreg.pipeline.task import Task
from streamreg.runtime import lineage, snapshots
from streamreg.runtime.changelog import restore_live
from streamreg.runtime.commit_log import read_commits
from streamreg.runtime.lineage import Base, Mark, Snapshot
from streamreg.runtime.past import Past, Unverifiable
from streamreg.runtime.topics import Topics, count_tasks
from streamreg.settings import Runtime, Settings
from streamreg.state.store import DiskStore


def recent_losses(task: Task) -> dict[str, Floats]:
    """Of the first target, by measure: a count and a total in which older samples fade."""
    sums = {n: task.metrics.sums[n] for n in task.model.target.measures if n in task.metrics.sums}
    rows = {name: own[[OURS, OURS_IN_WARM_UP], 0, RECENT:] for name, own in sums.items()}
    return {name: working if working.any() else young for name, (working, young) in rows.items()}


class TaskState:
    """What a rebuild needs to know of one task, as of its last commit."""

    def __init__(self, broker: Broker, name: str, number: int) -> None:
        self._broker, topics = broker, Topics.of(name)
        self.log, self._kept = (Partition(t, number) for t in (topics.commits, topics.snapshots))
        offset = broker.bounds([self.log], committed=True)[self.log].end  # before the state is read
        with closing(DiskStore()) as store:
            live = restore_live(broker, name, store, number)
            task = live.task
            self.settings, self.runtime, self.summary = task.settings, task.runtime, task.summary()
            self.revision, self.recent_losses = task.model.revision, recent_losses(task)
        if not live.lineage.base:
            raise StateError(
                f"{name!r} was last run by an older release: run its worker under this one"
            )
        self.base, self.snapshots = live.lineage.base, live.lineage.snapshots
        self.sequence, self.positions, self.schemas = (
            live.head.sequence,
            live.positions,
            live.schemas,
        )
        self._mark, self._labels = (
            Mark(self.sequence, offset, live.head.topic_ids),
            live.head.labels,
        )

    @classmethod
    def all_of(cls, broker: Broker, name: str) -> list["TaskState"]:
        return [cls(broker, name, number) for number in range(count_tasks(broker, name))]

    @contextmanager
    def past(self, base: Base, skip: tuple[str, ...], read: float) -> Iterator[Past]:
        """From the latest state that is on the way to such a one, and has `read` no further."""
        with ExitStack() as stack:
            store = stack.enter_context(closing(DiskStore()))
            # One from before the first commit has no positions, to show whether its input is left.
            usable = list(self._usable(base, skip))
            usable.sort(key=lambda s: (not s.positions, s.read > read, abs(s.read - read)))
            for snapshot in usable:
                if snapshot.read <= read or base.kind != "blank" or self._is_trimmed():
                    with suppress(StateError):  # the worker has just dropped it
                        list(snapshots.loading(self._broker, self._kept, snapshot, store))
                        break
                    store.clear()
            if store:
                yield Past(base, skip, store, snapshot.mark, snapshot.seen)
            elif base.kind == "given":
                raise Unverifiable("the job began from a saved state, and has no snapshot so early")
            else:
                yield Past(base, skip, store, base.mark)

    def what_is_left(self, settings: Settings, runtime: Runtime) -> Base:
        """All the input that the topics still have, up to where the task is."""
        labels, ids = self.label_topics(), self._mark.topic_ids
        now = self._broker.describe({partition.topic for partition in self.positions})
        same = {name for name, topic in now.items() if ids.get(name, topic.id) == topic.id}
        places = sorted(
            (p for p in self.positions if p.topic in same), key=lambda p: p.topic in labels
        )
        bounds = self._broker.bounds(places)
        spans = [(*place, bounds[place].start, self.positions[place]) for place in places]
        left = tuple(span for span in spans if span[2] < span[3])
        return Base(
            "left", self._mark, settings, runtime, self.schemas, self.sequence, left, labels
        )

    def snapshots_with_input(self) -> list[Snapshot]:
        """Those from which retention has left all that came after."""
        bounds = self._bounds()

        def is_left(snapshot: Snapshot) -> bool:
            needed = [*snapshot.positions, (*self.log, snapshot.mark.offset)]
            return all(at >= bounds.get(Partition(t, n), (0,))[0] for t, n, at in needed)

        return list(filter(is_left, self.snapshots))

    def label_topics(self) -> tuple[str, ...]:
        """A state of format 2 leaves them to its commits."""
        if self._labels is not None or not self.settings.id:
            return self._labels or ()
        with closing(read_commits(self._broker, self.log)) as commits:
            for commit in commits:
                if commit.spans:
                    return commit.labels
        raise StateError("the job was last run by an older release: run its worker under this one")

    def _usable(self, base: Base, skip: tuple[str, ...]) -> Iterator[Snapshot]:
        """Those that have seen no record which they skipped and should not have, or the reverse."""
        for snapshot in self.snapshots_with_input():
            changed = tuple(set(skip) ^ set(snapshot.skip))
            stretches = Schema(msgspec.structs.replace(self.settings, skip=changed)).skips
            if snapshot.base == base and not lineage.overlap(stretches, snapshot.seen):
                yield snapshot

    def _bounds(self) -> Mapping[Partition, Bounds]:
        inputs = self._broker.describe({partition.topic for partition in self.positions})
        return self._broker.bounds([self.log, *(p for p in self.positions if p.topic in inputs)])

    def _is_trimmed(self) -> bool:
        return any(start for start, _ in self._bounds().values())

"""A task that this worker owns, and what goes into each of its commits."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing

from streamreg.brokers.protocol import Broker, Writer
from streamreg.errors import StateError
from streamreg.formats.framing import Schemas
from streamreg.formats.messages import Decoding
from streamreg.message import Message, Outgoing, Partition
from streamreg.runtime import commit_log
from streamreg.runtime.changelog import Changelog, JournalEntry
from streamreg.runtime.copartition import CopartitionCheck
from streamreg.runtime.job import Job
from streamreg.runtime.model_topic import ModelFollower, ModelPublisher, merge_models
from streamreg.runtime.outputs import addressed, prediction_messages, rejections_of, status_line
from streamreg.runtime.positions import after_recording, at_time
from streamreg.runtime.status import TaskMeter
from streamreg.runtime.topics import Heartbeat, read_all
from streamreg.settings import Runtime, Settings
from streamreg.state import offsets
from streamreg.state.store import DiskStore

log = logging.getLogger("streamreg.worker")


class ActiveTask:
    """From `prepare` until the commit it is ahead of the broker: after a failure, only close it."""

    def __init__(self, broker: Broker, job: Job, number: int, tasks: int, writer: Writer) -> None:
        self.writer = writer
        self.meter = TaskMeter()
        self._broker, self._job, self._topics = broker, job, job.topics
        self._number, self._tasks = number, tasks
        self._resources = ExitStack()
        self._resources.callback(writer.close)
        self._store = self._resources.enter_context(closing(DiskStore()))
        self._room = self._topics.room(broker)
        self.changelog = Changelog(self._own(self._topics.state), self._store, self._room)
        self._publisher: ModelPublisher
        self._origin: commit_log.Origin | None = None
        self._options: tuple[Settings, Runtime] | None = None
        self._follower: ModelFollower | None = None
        self._merged: Sequence[int] = ()
        self._logged_ids: dict[str, str] = {}
        self._has_rejected = False
        self._queued: list[Outgoing] = []  # by `review`

    def restore(self, saved: Iterable[Message], heartbeat: Heartbeat) -> None:
        self.changelog.restore(saved, self._job.settings, self._job.runtime, heartbeat)
        if self.changelog.is_new:
            self._begin(heartbeat)
        elif self._job.start_from:
            log.info("there is a state on the broker now, so %s is not read", self._job.start_from)
        task, self._logged_ids = self.changelog.task, dict(self.changelog.head.topic_ids)
        if task.was_migrated and not self.changelog.is_new:
            self._snapshot()
        elif self.changelog.has_new_options:
            self._options = task.settings, task.runtime
        self._job.schemas.remember(self.changelog.schemas)
        self.meter.start(task)
        log.info("task %d starts at record %d", self._number, task.counts["records"] + 1)
        merged = self._tasks > 1 and task.settings.key is None
        self._publisher = ModelPublisher(self._topics, self._number, self._room, merged=merged)
        if merged and self._number == 0:
            follower = ModelFollower(self._broker, self._job.name)
            self._follower = self._resources.enter_context(closing(follower))

    def review(
        self,
        lag: int,
        copartition: CopartitionCheck | None,
        heartbeat: Heartbeat,
        *,
        committed: bool,
    ) -> None:
        """The work of once a second, whose messages go out with the next commit."""
        if report := self.meter.read(self.changelog.task, lag):
            about = {"name": self._job.name, "task": self._number, "tasks": self._tasks}
            line = status_line(about | report, self._room)
            self._queued += addressed(self._own(self._topics.status), [line])
        if copartition:
            self._queued += copartition.count_samples(self._number, self.changelog.task.model)
            if keys := copartition.newly_at_home(self._number):
                self.changelog.task.model.mark_unpublished(keys)
                self._publisher.pending = True
        if self._follower and self._follower.catch_up(heartbeat, committed=committed):
            self._merged, weights = merge_models(
                self._follower, self.changelog.head, self._topics, self._room
            )
            self._queued += weights

    def has_pending(self, *, flush: bool) -> bool:
        """Whether there is something to commit even without input."""
        return (
            self.changelog.must_rewrite or bool(self._queued) or self._publisher.is_due(flush=flush)
        )

    def prepare(
        self,
        messages: Sequence[Message],
        positions: Mapping[Partition, int],
        copartition: CopartitionCheck | None,
        flush: bool,
        checkpoint: bool,
    ) -> list[Outgoing]:
        """Process the messages, and return all that must be committed with `positions`."""
        outgoing, self._queued = self._queued, []
        schemas: Schemas = {}
        if messages:
            reads_keys = Decoding.of(self.changelog.task.model.schema).reads_keys
            schemas = self._job.schemas.needed(messages, self.changelog.schemas, reads_keys)
            outgoing += self._process(messages, schemas, copartition)
            self._publisher.pending = True
        task, sequence = self.changelog.task, self.changelog.head.sequence
        published, weights = self._publisher.publish(task, sequence, copartition, flush=flush)
        outgoing += weights + self._log_commit(messages, schemas, published)
        entry = JournalEntry(self._job.labels, messages, published, schemas)
        return outgoing + self.changelog.save(entry, positions, checkpoint=checkpoint)

    def close(self) -> None:
        self._resources.close()

    def _process(
        self, messages: Sequence[Message], schemas: Schemas, copartition: CopartitionCheck | None
    ) -> list[Outgoing]:
        predictions, rejected = (
            self._own(self._topics.predictions),
            self._own(self._topics.rejected),
        )
        outgoing = []
        for batch, results in self.changelog.process(messages, self._job.labels, schemas):
            outgoing += prediction_messages(
                results, predictions, self._job.rows_per_message, self._room
            )
            outgoing += addressed(rejected, rejections_of(results, self._room))
            if copartition:
                outgoing += copartition.add_batch(self._number, self.changelog.task, batch)
            if results.rejections and not self._has_rejected:
                self._has_rejected, reason = True, results.rejections[0].reason
                log.warning("see %s; the first rejection: %s", rejected.topic, reason)
            for notice in results.notices:
                log.warning("%s", notice)
        return outgoing

    def _log_commit(
        self, messages: Sequence[Message], schemas: Schemas, published: Sequence[int]
    ) -> list[Outgoing]:
        head = self.changelog.head
        ids = dict(head.topic_ids.items() - self._logged_ids.items())
        if not (messages or published or self._merged or self._origin or self._options or ids):
            return []
        spans, runs = commit_log.describe_order(messages)
        commit = commit_log.Commit(
            head.sequence,
            commit_log.build(),
            self._origin,
            self._job.labels,
            spans,
            runs,
            published,
            self._merged,
            self._options,
            ids,
            schemas,
            self._room,
        )
        self._logged_ids |= ids
        head.sequence += 1
        self._origin, self._merged, self._options = None, (), None
        return commit.to_messages(self._own(self._topics.commits))

    def _begin(self, heartbeat: Heartbeat) -> None:
        commits = self._own(self._topics.commits)
        with closing(read_all(self._broker, commits, heartbeat=heartbeat)) as past:
            if next(past, None):
                raise StateError(
                    f"{self._topics.state} is empty, but {self._job.name!r} has published before:"
                    " to start again, use a new --name or delete all of its topics"
                )
        self.changelog.task = task = self._job.first_task(self._store)
        checksum = commit_log.checksum(self._store) if self._job.start_from else None
        if self._job.start_at is None:
            recorded = offsets.load(self._store)
            self.changelog.positions = after_recording(self._broker, self._job, recorded, heartbeat)
        else:
            partitions = self._job.tasks(self._broker.describe(self._job.sources))[self._number]
            self.changelog.positions = at_time(self._broker, partitions, self._job.start_at)
        positions = [(*place, at) for place, at in self.changelog.positions.items()]
        self._origin = commit_log.Origin(task.settings, checksum, task.runtime, 0, positions)

    def _snapshot(self) -> None:
        """Earlier commits followed other rules, so `verify` needs the state as it is now."""
        (task := self.changelog.task).checkpoint()
        outputs = self._topics.predictions, self._topics.rejected, self._topics.weights
        ends = {p: end for p, (_, end) in self._broker.bounds([*map(self._own, outputs)]).items()}
        positions = [(*place, at) for place, at in (self.changelog.positions | ends).items()]
        self._origin = commit_log.Origin(
            task.settings, None, task.runtime, len(self._store), positions
        )
        self._queued += commit_log.snapshot_messages(
            self._store, self._own(self._topics.commits), self._room
        )

    def _own(self, topic: str) -> Partition:
        return Partition(topic, self._number)

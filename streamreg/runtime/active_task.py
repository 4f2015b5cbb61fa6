"""A task in the hands of its owner, and what goes into each of its commits."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing

from streamreg.brokers.protocol import Broker, Writer
from streamreg.errors import StateError
from streamreg.formats.encode import json_line
from streamreg.message import Message, Outgoing, Partition
from streamreg.runtime import commit_log
from streamreg.runtime.changelog import Entry, State
from streamreg.runtime.copartition import Claims
from streamreg.runtime.job import Job
from streamreg.runtime.model_topic import ModelFollower, Publisher, merge
from streamreg.runtime.outputs import addressed, prediction_messages, rejections_of
from streamreg.runtime.status import Meter
from streamreg.runtime.topics import Pulse, read_all
from streamreg.state.store import DiskStore

log = logging.getLogger("streamreg.worker")


class OwnedTask:
    """From `prepare` until the commit it is ahead of the broker: after a failure, only close it."""

    def __init__(self, broker: Broker, job: Job, number: int, tasks: int, writer: Writer) -> None:
        self.writer = writer
        self.meter = Meter()
        self._broker, self._job, self._topics = broker, job, job.topics
        self._number, self._tasks = number, tasks
        self._resources = ExitStack()
        self._resources.callback(writer.close)
        self._store = self._resources.enter_context(closing(DiskStore()))
        self.state = State(self._own(self._topics.state), self._store, job.max_keys)
        self._publisher: Publisher
        self._origin: commit_log.Origin | None = None
        self._follower: ModelFollower | None = None
        self._merged: Sequence[int] = ()
        self._has_rejected = False
        self._queued: list[Outgoing] = []  # by `review`

    def restore(self, saved: Iterable[Message], pulse: Pulse) -> None:
        self.state.restore(saved, self._job.settings, pulse)
        if self.state.is_new:
            self._begin(pulse)
        elif self._job.start_from:
            log.info("there is a state on the broker now, so %s is not read", self._job.start_from)
        self.meter.start(self.state.task)
        log.info("task %d starts at record %d", self._number, self.state.task.counts["records"] + 1)
        merged = self._tasks > 1 and self.state.task.settings.key is None
        self._publisher = Publisher(self._topics, self._number, merged=merged)
        if merged and self._number == 0:
            follower = ModelFollower(self._broker, self._job.name)
            self._follower = self._resources.enter_context(closing(follower))

    def review(self, lag: int, pulse: Pulse, *, committed: bool) -> None:
        """The work of once a second, whose messages go out with the next commit."""
        if report := self.meter.read(self.state.task, lag):
            about = {"name": self._job.name, "task": self._number, "tasks": self._tasks}
            self._queued += addressed(self._own(self._topics.status), [json_line(about | report)])
        if self._follower and self._follower.catch_up(pulse, committed=committed):
            self._merged, weights = merge(self._follower, self.state.head, self._topics)
            self._queued += weights

    def has_news(self, *, flush: bool) -> bool:
        """Whether there is something to commit even without input."""
        return self.state.is_new or bool(self._queued) or self._publisher.is_due(flush=flush)

    def prepare(
        self,
        messages: Sequence[Message],
        positions: Mapping[Partition, int],
        claims: Claims | None,
        flush: bool,
        checkpoint: bool,
    ) -> list[Outgoing]:
        """Process the messages, and return all that must be committed with `positions`."""
        outgoing, self._queued = self._queued, []
        if messages:
            outgoing += self._process(messages, claims)
            self._publisher.pending = True
        task, sequence = self.state.task, self.state.head.sequence
        published, weights = self._publisher.publish(task, sequence, flush=flush)
        outgoing += weights + self._note(messages, published)
        entry = Entry(self._job.labels, messages, published)
        return outgoing + self.state.save(entry, positions, checkpoint=checkpoint)

    def close(self) -> None:
        self._resources.close()

    def _process(self, messages: Sequence[Message], claims: Claims | None) -> list[Outgoing]:
        began = time.perf_counter()
        predictions, rejected = (
            self._own(self._topics.predictions),
            self._own(self._topics.rejected),
        )
        outgoing = []
        for batch, outcome in self.state.process(messages, self._job.labels):
            outgoing += prediction_messages(outcome, predictions, self._job.rows_per_message)
            outgoing += addressed(rejected, rejections_of(outcome))
            outgoing += claims.claim(self._number, self.state.task, batch) if claims else ()
            if outcome.rejections and not self._has_rejected:
                self._has_rejected, reason = True, outcome.rejections[0].reason
                log.warning("see %s; the first rejection: %s", rejected.topic, reason)
            for notice in outcome.notices:
                log.warning("%s", notice)
        self.meter.process_seconds = time.perf_counter() - began
        return outgoing

    def _note(self, messages: Sequence[Message], published: Sequence[int]) -> list[Outgoing]:
        if not (messages or published or self._merged or self._origin):
            return []
        head = self.state.head
        spans, runs = commit_log.describe_order(messages)
        note = commit_log.Note(
            head.sequence,
            commit_log.build(),
            self._origin,
            self._job.labels,
            spans,
            runs,
            published,
            self._merged,
        )
        head.sequence += 1
        self._origin, self._merged = None, ()
        return note.written(self._own(self._topics.commits))

    def _begin(self, pulse: Pulse) -> None:
        with closing(read_all(self._broker, self._own(self._topics.commits), pulse=pulse)) as past:
            if next(past, None):
                raise StateError(
                    f"{self._topics.state} is empty, but {self._job.name!r} has published before:"
                    " to start again, use a new --name or delete all of its topics"
                )
        self.state.task = self._job.first_task(self._store)
        checksum = commit_log.checksum(self._store) if self._job.start_from else None
        self._origin = commit_log.Origin(self.state.task.settings, checksum)

    def _own(self, topic: str) -> Partition:
        return Partition(topic, self._number)

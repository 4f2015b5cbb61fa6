"""A task that this worker owns, and what goes into each of its commits."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import msgspec

from streamreg import migrate
from streamreg.brokers.protocol import Broker, Writer
from streamreg.errors import StateError
from streamreg.formats.framing import Schemas
from streamreg.formats.messages import Decoding
from streamreg.message import Message, Outgoing, Partition
from streamreg.pipeline.results import tell_alerts
from streamreg.pipeline.task import Task
from streamreg.runtime import commit_log, handover, outputs, snapshots
from streamreg.runtime.changelog import Changelog, JournalEntry
from streamreg.runtime.commit_log import Commit, Origin, Rebuilt
from streamreg.runtime.copartition import CopartitionCheck
from streamreg.runtime.job import Job
from streamreg.runtime.lineage import Base, Mark
from streamreg.runtime.model_topic import ModelFollower, has_own_weights, merge_models
from streamreg.runtime.past import Past
from streamreg.runtime.positions import after_recording, at_time
from streamreg.runtime.publications import Publications
from streamreg.runtime.status import TaskMeter
from streamreg.runtime.steps import Steps, in_steps
from streamreg.runtime.takeover import Takeover
from streamreg.runtime.topics import Heartbeat, read_all
from streamreg.state import offsets
from streamreg.state.serialization import FORMAT
from streamreg.state.store import DiskStore

log = logging.getLogger("streamreg.worker")


class ActiveTask:
    """From `prepare` until the commit it is ahead of the broker: after a failure, only close it."""

    def __init__(self, broker: Broker, job: Job, number: int, tasks: int, writer: Writer) -> None:
        self.writer, self.meter = writer, TaskMeter()
        self._broker, self._job, self._topics = broker, job, job.topics
        self._number, self._tasks = number, tasks
        self._resources = ExitStack()
        self._resources.callback(writer.close)
        self._store = DiskStore()
        self._follower: ModelFollower | None = None
        self._logged_ids: dict[str, str] = {}
        self._has_rejected = self._is_leaving = False
        self._takeover: Takeover | None = None
        self._ahead: Iterable[Outgoing] = ()  # of the first commit
        # For the next commit: messages, and fields of its entry in the commit log.
        self._queued: list[Outgoing] = []
        self._noted: dict[str, Any] = {}

    @property
    def is_taking_over(self) -> bool:
        return self._takeover is not None

    def restore(self, heartbeat: Heartbeat) -> None:
        self._room = self._topics.room(self._broker, self._tasks)
        state = self._own(self._topics.state)
        self.changelog = Changelog(state, self._store, self._room)
        self._resources.callback(self.changelog.backlog.close)
        # To the uncommitted end: a fenced writer's last commit may still be landing (KAFKA-10167).
        saved = read_all(self._broker, state, committed=False, heartbeat=heartbeat)
        self.changelog.restore(saved, self._job.settings, self._job.runtime, heartbeat)
        if self.changelog.is_new:
            self._begin(heartbeat)
        elif self._job.start_from:
            log.info("there is a state on the broker now, so %s is not read", self._job.start_from)
        task, self._logged_ids = self.changelog.task, dict(self.changelog.head.topic_ids)
        if task.stored_format < migrate.FIRST_OF_TODAYS_RULES and not self.changelog.is_new:
            self._begin_after_migration()
        elif self.changelog.has_new_options:
            self._noted["options"] = task.settings, task.runtime
        self._make_topics(task)
        self._job.schemas.remember(self.changelog.schemas)
        self.meter.start(task)
        log.info("task %d starts at record %d", self._number, task.counts["records"] + 1)
        for notice in task.take_notices():
            log.warning("%s", notice)
        weighs = has_own_weights(task.model, self._number, self._tasks)
        self._publications = Publications(
            self.changelog, self._topics, self._number, self._room, weighs=weighs
        )
        self._snapshots = snapshots.Keeper(self._broker, self._topics, self._number)
        if self._number == 0 and not weighs:
            follower = ModelFollower(self._broker, self._job.name)
            self._follower = self._resources.enter_context(closing(follower))

    def opening(self) -> Steps:
        """The commits that follow `restore`. What they carry counts only from the next one."""
        yield from in_steps(self._ahead)
        yield from self.changelog.opening()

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
            self._queued += self._to(
                self._topics.status, [outputs.status_line(about | report, self._room)]
            )
        if copartition:
            self._queued += copartition.count_samples(self._number, self.changelog.task.model)
            if keys := copartition.newly_at_home(self._number):
                self.changelog.task.model.keys.mark_unpublished(keys)
                self._publications.expect_changes()
        if self._follower and self._follower.catch_up(heartbeat, committed=committed):
            merged, weights = merge_models(self._follower, self.changelog, self._topics, self._room)
            self._noted |= {"merged": merged} if merged else {}
            self._queued += weights

    def consider(self, requests: Mapping[int, handover.Request], heartbeat: Heartbeat) -> bool:
        """Go on with the next request for a rebuild, and say whether it has taken over."""
        lineage = self.changelog.lineage
        waiting = sorted(at for at in requests if at > lineage.answered)
        if not waiting or self._noted or self._is_leaving:
            return False
        takeover = self._takeover = self._takeover or Takeover(
            self._broker, self._job, self._number, requests[waiting[0]], self.changelog, heartbeat
        )
        if not all(requests[at].states for at in waiting):
            takeover.refusal = handover.WITHDRAWN
        elif not takeover.go_on():
            return False
        lineage.answered, self._takeover = waiting[0], None
        if refusal := takeover.refusal:
            takeover.abandon()
            self._noted["declined"] = takeover.request.id, refusal
            if takeover.request.states:
                log.warning("task %d keeps its model, despite a rebuild: %s", self._number, refusal)
            return False
        self._take_over(takeover.request, takeover.past)
        self._store.close()
        self._store = takeover.store
        return True

    def leave(self) -> None:
        """A request that is not yet answered is left to the next owner."""
        takeover, self._takeover, self._is_leaving = self._takeover, None, True
        if takeover:
            takeover.abandon()

    def take_step(self) -> bool:
        """Give the next commit a step of the backlog, and say whether there was any."""
        if has_step := bool(self.changelog.backlog):
            self._queued += self.changelog.backlog.step()
        return has_step

    def has_pending(self, *, flush: bool) -> bool:
        """Whether there is something to commit even without input or a step."""
        has_news = self.changelog.must_rewrite or bool(self._queued or self._noted)
        return has_news or self._publications.is_due(flush=flush)

    def prepare(
        self,
        messages: Sequence[Message],
        positions: Mapping[Partition, int],
        copartition: CopartitionCheck | None,
        flush: bool,
        checkpoint: bool,
    ) -> list[Outgoing]:
        """Process the messages, and return all that must be committed with `positions`."""
        changelog, outgoing, self._queued = self.changelog, self._queued, []
        self._snapshots.review(changelog, self._store)
        schemas: Schemas = {}
        if messages:
            reads_keys = Decoding.of(changelog.task.model.schema).reads_keys
            schemas = self._job.schemas.needed(messages, changelog.schemas, reads_keys)
            outgoing += self._process(messages, schemas, copartition)
            self._publications.expect_changes()
        published, weights = self._publications.publish(copartition, flush=flush)
        outgoing += weights + self._log_commit(messages, schemas, published)
        entry = JournalEntry(self._job.labels, messages, published, schemas)
        return outgoing + changelog.save(entry, positions, checkpoint=checkpoint)

    def close(self) -> None:
        self._resources.close()
        if self._takeover:
            self._takeover.store.close()
        self._store.close()

    def _process(
        self, messages: Sequence[Message], schemas: Schemas, copartition: CopartitionCheck | None
    ) -> list[Outgoing]:
        topics, room, outgoing = self._topics, self._room, []
        predictions, rows = self._own(topics.predictions), self._job.rows_per_message
        for batch, results in self.changelog.process(messages, self._job.labels, schemas):
            outgoing += outputs.prediction_messages(results, predictions, rows, room)
            outgoing += self._to(topics.rejected, outputs.rejections_of(results, room))
            outgoing += self._to(topics.alerts, outputs.alerts_of(results.alerts))
            outgoing += outputs.packed_messages(
                results.scored, self._own(topics.scored), rows, room
            )
            if copartition:
                outgoing += copartition.add_batch(self._number, self.changelog.task, batch)
            if results.rejections and not self._has_rejected:
                self._has_rejected, reason = True, results.rejections[0].reason
                log.warning("see %s; the first rejection: %s", topics.rejected, reason)
            results.tell(log)
        return outgoing

    def _log_commit(
        self, messages: Sequence[Message], schemas: Schemas, published: Sequence[int]
    ) -> list[Outgoing]:
        head, noted, self._noted = self.changelog.head, self._noted, {}
        ids = dict(head.topic_ids.items() - self._logged_ids.items())
        if not (messages or published or noted or ids):
            return []
        noted["spans"], noted["runs"] = commit_log.describe_order(messages)
        noted |= {"labels": self._job.labels, "published": published, "topic_ids": ids}
        commit = Commit(
            head.sequence, commit_log.build(), schemas=schemas, room=self._room, **noted
        )
        self._logged_ids |= ids
        head.sequence += 1
        return commit.to_messages(self._own(self._topics.commits))

    def _begin(self, heartbeat: Heartbeat) -> None:
        commits = self._own(self._topics.commits)
        with closing(read_all(self._broker, commits, heartbeat=heartbeat)) as past:
            if next(past, None):
                raise StateError(
                    f"{self._topics.state} is empty, but {self._job.name!r} has published before:"
                    " to start again, use a new --name or `streamreg delete`"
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
        self._originate(Origin(task.settings, checksum, task.runtime, 0, positions))

    def _begin_after_migration(self) -> None:
        """Earlier commits followed other rules, so `verify` needs the state as it is now."""
        (task := self.changelog.task).checkpoint()
        checked = self._topics.predictions, self._topics.rejected, self._topics.weights
        ends = {p: end for p, (_, end) in self._broker.bounds([*map(self._own, checked)]).items()}
        positions = [(*place, at) for place, at in (self.changelog.positions | ends).items()]
        self._originate(Origin(task.settings, None, task.runtime, len(self._store), positions))
        commits = self._own(self._topics.commits)
        self._ahead = commit_log.snapshot_messages(self._store, commits, self._room)

    def _originate(self, origin: Origin) -> None:
        task, self._noted["origin"] = (
            self.changelog.task,
            msgspec.structs.replace(origin, format=FORMAT),
        )
        kind: Any = "given" if origin.parts or origin.start_checksum is not None else "blank"
        settings = msgspec.structs.replace(task.settings, skip=())
        self.changelog.lineage.base = Base(
            kind, Mark(self.changelog.head.sequence), settings, task.runtime
        )

    def _take_over(self, request: handover.Request, past: Past) -> None:
        task = past.task
        alerts = task.succeed(self.changelog.task, request.revision)
        self.changelog.replace(task, past.seen)
        self._make_topics(task)
        self._publications.start_over()
        self.changelog.lineage.base = past.base
        self._queued += self._to(self._topics.alerts, outputs.alerts_of(alerts))
        records = task.counts["records"]
        self._noted["rebuilt"] = Rebuilt(
            request.id, request.revision, past.base, past.skip, records
        )
        self.meter.start(task)
        log.info("task %d goes on as revision %d", self._number, request.revision)
        tell_alerts(alerts, log)

    def _make_topics(self, task: Task) -> None:
        """Those that only some options need."""
        needs = {
            self._topics.scored: task.runtime.scored,
            self._topics.forecasts: task.settings.horizon,
        }
        if asked := list(filter(needs.get, needs)):
            for topic in asked:
                self._broker.create(topic, self._tasks)
            self._room = self._topics.room(self._broker, self._tasks, asked)

    def _own(self, topic: str) -> Partition:
        return Partition(topic, self._number)

    def _to(self, topic: str, lines: Sequence[bytes]) -> list[Outgoing]:
        return outputs.addressed(self._own(topic), lines)

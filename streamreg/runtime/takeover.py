"""A rebuilt state, made ready beside the Task that it is to replace.

All its steps leave the job as it was. Only the commit that follows `Changelog.replace` changes it.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from streamreg.brokers.protocol import Broker, BrokerError
from streamreg.errors import StateError, StreamregError
from streamreg.message import Partition
from streamreg.runtime import handover, snapshots
from streamreg.runtime.changelog import Changelog
from streamreg.runtime.job import Job
from streamreg.runtime.past import Difference, Past
from streamreg.runtime.steps import Steps
from streamreg.runtime.topics import Heartbeat
from streamreg.state.store import DiskStore

_WORK = "takeover"


class Takeover:
    def __init__(
        self,
        broker: Broker,
        job: Job,
        number: int,
        request: handover.Request,
        changelog: Changelog,
        heartbeat: Heartbeat,
    ) -> None:
        self.request, self.store = request, DiskStore()
        self.refusal: str | None = None
        self.past: Past
        self._broker, self._job, self._changelog = broker, job, changelog
        self._log, self._heartbeat = Partition(job.topics.commits, number), heartbeat
        self._has_begun = False

    def go_on(self) -> bool:
        """Between two commits. True once `past` is level with the job, or there is a `refusal`."""
        backlog = self._changelog.backlog
        if not self._has_begun:
            self._has_begun, steps = True, self._steps()
            if next(steps, None) is not None:  # the first sends nothing, and a small state has none
                backlog.add(_WORK, steps)
        if _WORK in backlog:
            return False
        if not self.refusal:
            with self._refusing():
                self._draw_level()
        return True

    def abandon(self) -> None:
        self._changelog.backlog.drop(_WORK)
        self._changelog.abandon()
        self.store.close()

    def _steps(self) -> Steps:
        changelog = self._changelog
        with self._refusing():
            if self.request.revision <= changelog.task.model.revision:
                raise StateError("another rebuild has taken over since this one began")
            changelog.is_held = True
            yield from self._load()
            yield from self._catch_up()
            while changelog.is_busy:
                yield []
            if changelog.needs_staging(self.store):
                yield []
                # The journal from here on serves both Tasks.
                self._draw_level()
                (task := self.past.task).succeed(changelog.task, self.request.revision)
                task.model.keys.mark_unpublished(sorted(task.model.keys.saved()))
                self.past.checkpoint()
                yield from changelog.stage(self.store)
                yield from self._catch_up()

    def _load(self) -> Steps:
        state, place = self.request.states[self._log.number], handover.staging(self._job.topics)
        yield from snapshots.loading(self._broker, place, state, self.store, self._heartbeat)
        self.past = Past(
            state.base, state.skip, self.store, state.mark, state.seen, self._job.runtime.max_keys
        )

    def _catch_up(self) -> Steps:
        """With the commits made by now. Those made meanwhile are few."""
        until = self._changelog.head.sequence
        with closing(self.past.walk(self._broker, self._log, until, self._heartbeat)) as batches:
            yield from ([] for _ in batches)

    def _draw_level(self) -> None:
        self.past.advance(self._broker, self._log, self._changelog.head.sequence, self._heartbeat)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except BrokerError:
            raise
        except (Difference, StreamregError) as error:
            self.refusal = str(error)

"""The only loop: restore, poll, process, commit.

Exactly once rests on three rules, which `_take`, `_commit` and `_serve` keep:

1. A task's state is read only after its earlier writers are fenced, so what is read is final.
2. Outputs, state and input positions are committed together or not at all.
3. After any doubt, memory is thrown away, and rule 1 applies again.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

from streamreg.brokers.protocol import Broker, Fenced, Membership, Unavailable
from streamreg.errors import NoRoom
from streamreg.fork import require_polars_threads
from streamreg.message import Message
from streamreg.runtime.active_task import ActiveTask
from streamreg.runtime.job import Job
from streamreg.runtime.positions import parse_start
from streamreg.runtime.registry import RegistryDown, SchemaSource
from streamreg.runtime.retention import LogRetention
from streamreg.runtime.status import Status, StatusTracker
from streamreg.runtime.task_manager import TaskManager
from streamreg.settings import Runtime, Settings

log = logging.getLogger("streamreg.worker")

_POLL_SECONDS, _LAST_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.2, 0.05, 0.01
_REVIEW_SECONDS = 1.0  # also how long without input counts as idle
_STEPS_SECONDS = 0.5  # for long work, between two polls
_SETTLING_SECONDS, _STANDBY_SECONDS = 0.01, 0.05
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0  # after a failure


class _Stopped(Exception):
    """Asked to stop in the middle of a long read."""


class Worker:
    """Turns topics of records into topics of predictions and weights, exactly once.

    Workers of one name share its tasks: there is one, or with `partitioned` one per partition.
    `settings` may be None to go on with those of the saved state. The broker stays the caller's.
    """

    def __init__(
        self,
        broker: Broker,
        name: str,
        inputs: str | Sequence[str],
        settings: Settings | None,
        labels: str | Sequence[str] = (),
        *,
        partitioned: bool = False,
        rows_per_message: int = 1,
        skip_gaps: bool = False,
        start_from: str | PathLike[str] | None = None,
        runtime: Runtime | None = None,
        schemas: SchemaSource | None = None,
        start_at: str | None = None,
    ) -> None:
        self._broker = broker
        self._job = Job(
            name=name,
            inputs=(inputs,) if isinstance(inputs, str) else tuple(inputs),
            labels=(labels,) if isinstance(labels, str) else tuple(labels),
            settings=settings,
            partitioned=partitioned,
            rows_per_message=rows_per_message,
            skip_gaps=skip_gaps,
            start_from=Path(start_from) if start_from else None,
            runtime=runtime or Runtime(),
            schemas=schemas or SchemaSource(),
            start_at=parse_start(start_at, settings.timezone if settings else None),
        )
        self._tracker = StatusTracker()
        self._retention = LogRetention(broker, self._job.topics.commits, self._job.sources)
        self._stop: threading.Event
        self._manager: TaskManager
        self._group: Membership
        self._next_review = 0.0
        self._last_input = time.monotonic()
        self._pause = _SHORTEST_PAUSE

    @property
    def status(self) -> Status:
        """A snapshot about a second old, which any thread may take."""
        return self._tracker.status

    def run(self, stop: threading.Event | None = None, until_idle: bool = False) -> dict[str, Any]:
        """Work until `stop` is set, or the input ends. Returns the summary of the tasks held."""
        require_polars_threads()
        self._stop = stop or threading.Event()
        try:
            # Not retried: a broker that is down from the start is most likely a wrong address.
            self._manager = TaskManager(self._broker, self._job)
            with closing(self._broker.join(self._job.name, self._job.topics.state)) as self._group:
                self._serve(until_idle)
        finally:
            self._tracker.enter("stopped")
        return dict(self.status.summary)

    def _take(self, number: int) -> None:
        self._tracker.enter("restoring", f"the state of task {number}")
        self._retention.review()
        writer = self._group.claim(number)  # rule 1
        task = ActiveTask(self._broker, self._job, number, len(self._manager.partitions), writer)
        self._manager.add(number, task)
        task.restore(self._heartbeat)
        for step in task.opening():
            self._heartbeat()
            writer.commit(step, self._manager.input.positions(number))

    def _commit(
        self,
        number: int,
        messages: Sequence[Message] = (),
        *,
        flush: bool = False,
        checkpoint: bool = False,
    ) -> None:
        task, positions = self._manager.tasks[number], self._manager.input.positions(number)
        outgoing = task.prepare(messages, positions, self._manager.copartition, flush, checkpoint)
        with task.meter.committing():
            task.writer.commit(outgoing, positions)  # rule 2

    def _serve(self, until_idle: bool) -> None:
        while not self._stop.is_set():
            try:
                self._work(until_idle)
                return
            except (Fenced, _Stopped) as error:
                log.info("letting go: %s", error)
            except Unavailable as error:
                service = "schema registry" if isinstance(error, RegistryDown) else "broker"
                self._tracker.enter("outage", f"the {service}: {error}")
            except NoRoom as error:
                self._tracker.enter("outage", f"disk space: {error}")
            finally:
                self._manager.keep(())  # rule 3
            self._stop.wait(self._pause)
            self._pause, self._next_review = min(2 * self._pause, _LONGEST_PAUSE), 0.0

    def _work(self, until_idle: bool) -> None:
        while not self._stop.is_set():
            if self._follow_group():
                self._run_once(_LAST_POLL_SECONDS if until_idle else _POLL_SECONDS)
                if until_idle and self._is_done():
                    self._finish(at_end=True)
                    return
        if self._manager.tasks:
            self._finish(at_end=False)

    def _follow_group(self) -> bool:
        """Hold the tasks that the group says, and tell whether there are any to work on."""
        owned = self._group.owned()
        if owned is not None:
            self._manager.keep(owned)
        if owned and owned == self._manager.tasks.keys():
            return True
        if time.monotonic() >= self._next_review:
            self._manager.follow_partitions()  # which also notices an outage
            self._next_review = time.monotonic() + _REVIEW_SECONDS
        if owned is None:
            self._tracker.enter("standby", "the group to settle")
            self._stop.wait(_SETTLING_SECONDS)
        elif not owned:
            self._tracker.enter("standby", "a task: other workers of this name hold them all")
            self._manager.validate_state(self._heartbeat)
            self._stop.wait(_STANDBY_SECONDS)
        else:
            self._take(min(owned - self._manager.tasks.keys()))
            self._next_review = 0.0
        return False

    def _run_once(self, timeout: float) -> None:
        """Poll once, and commit what that brought."""
        if reviewing := time.monotonic() >= self._next_review:
            self._review()
        is_busy = any(task.changelog.backlog for task in self._manager.tasks.values())
        batches = self._manager.poll(_BUSY_POLL_SECONDS if is_busy else timeout)
        if any(batches.values()):
            self._last_input = time.monotonic()
        for number, messages in batches.items():
            task = self._manager.tasks[number]
            # A position left behind a marker would look like a gap once retention passed it.
            moved = reviewing and self._manager.has_moved(number)
            if messages or moved or task.has_pending(flush=self._is_idle()):
                self._commit(number, messages, flush=self._is_idle())
                self._pause = _SHORTEST_PAUSE
        self._take_steps()

    def _take_steps(self) -> None:
        """For a time, and not for so many bytes, since a quota may make each one slow."""
        tasks, deadline = self._manager.tasks, time.monotonic() + _STEPS_SECONDS
        while time.monotonic() < deadline:
            backlogs = {n: own for n, task in tasks.items() if (own := task.changelog.backlog)}
            if not backlogs:
                return
            tasks[number := min(backlogs, key=lambda n: backlogs[n].last_step)].take_step()
            self._commit(number)

    def _review(self, *, committed: bool = True) -> None:
        self._manager.review(self._heartbeat, committed=committed)
        self._retention.review()
        self._tracker.show({number: task.meter for number, task in self._manager.tasks.items()})
        self._next_review = time.monotonic() + _REVIEW_SECONDS

    def _is_idle(self) -> bool:
        return time.monotonic() - self._last_input >= _REVIEW_SECONDS

    def _is_done(self) -> bool:
        """The holder of task 0 leaves last, and so sees every task to its end."""
        if any(task.is_taking_over for task in self._manager.tasks.values()):
            return False
        if (
            0 in self._manager.tasks and not self._manager.has_all
        ) or not self._manager.input.is_drained():
            return False
        return not self._manager.follow_partitions()

    def _finish(self, *, at_end: bool) -> None:
        """Publish all that is waiting, and leave a checkpoint, so that nothing must be rerun."""
        for number, task in self._manager.tasks.items():
            task.leave()
            while task.take_step() or task.has_pending(flush=True):
                self._commit(number, flush=True)
        # Alone, a worker can wait for its own commits to land; it must not wait for another's.
        self._review(committed=not self._manager.has_all)
        for number, task in self._manager.tasks.items():
            self._commit(number, flush=True, checkpoint=True)
            # That checkpoint's steps, and split keys whose home the review has settled.
            while task.take_step() or task.has_pending(flush=True):
                self._commit(number, flush=True, checkpoint=True)
        if at_end and self._manager.has_all:
            self._manager.require_sound()

    def _heartbeat(self) -> None:
        """Keeps the worker in its group, live to its probes and able to stop, in a long read."""
        self._tracker.touch()
        if self._stop.is_set() and self.status.state != "owner":
            raise _Stopped("asked to stop while restoring")
        self._group.owned()

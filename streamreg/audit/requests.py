"""A rebuild's side of the handover: asking for a takeover, seeing it through, and withdrawing."""

import threading
import time
import uuid
from collections.abc import Collection
from contextlib import closing, suppress

from streamreg.brokers.protocol import Broker, Fenced, Membership
from streamreg.errors import StateError
from streamreg.message import Partition
from streamreg.runtime import handover
from streamreg.runtime.active_task import ActiveTask
from streamreg.runtime.commit_log import Commit, read_commits
from streamreg.runtime.job import Job
from streamreg.runtime.topics import Topics, count_tasks

_POLL_SECONDS, _LOOK_SECONDS = 0.2, 1.0


class Answers:
    """What the tasks' commit logs say of one request, from these offsets on."""

    def __init__(self, broker: Broker, topics: Topics, request: str, offsets: list[int]) -> None:
        self._broker, self._request = broker, request
        self._unread = {Partition(topics.commits, n): at for n, at in enumerate(offsets)}
        self.taken_over: list[int] = []
        self.declined: dict[int, str] = {}

    @classmethod
    def to(cls, broker: Broker, topics: Topics, request: handover.Request) -> "Answers":
        return cls(broker, topics, request.id, [state.mark.offset for state in request.states])

    def waiting(self) -> list[int]:
        """Read on, and name the tasks that have yet to answer."""
        for log, (_, end) in self._broker.bounds([*self._unread], committed=True).items():
            if end > (first := self._unread[log]):
                self._unread[log] = end
                with closing(read_commits(self._broker, log, first)) as commits:
                    if any(self._note(log.number, commit) for commit in commits):
                        del self._unread[log]
        return [log.number for log in self._unread]

    def _note(self, number: int, commit: Commit) -> bool:
        if commit.declined and commit.declined[0] == self._request:
            self.declined[number] = commit.declined[1]
        elif commit.rebuilt and commit.rebuilt.id == self._request:
            self.taken_over.append(number)
        return number in self.declined or number in self.taken_over


def send(broker: Broker, topics: Topics, request: handover.Request) -> None:
    with closing(broker.sender()) as sender:
        sender.send(request.to_messages(topics, broker.message_bytes([topics.rebuilds])))


def see_through(broker: Broker, job: Job, request: handover.Request, stop: threading.Event) -> bool:
    """Wait until every task has taken over, unless `stop` is set first. Raises if one declines."""
    answers = Answers.to(broker, job.topics, request)
    while True:
        waiting = answers.waiting()
        for number, reason in answers.declined.items():
            raise StateError(f"task {number} has kept its model: {reason}")
        if not waiting or stop.is_set():
            return not waiting
        if broker.members(job.name):
            stop.wait(_POLL_SECONDS)
            continue
        with suppress(Fenced), closing(broker.join(job.name, job.topics.state)) as group:
            _StandIn(broker, job, group, stop).answer(waiting, len(request.states))
        stop.wait(_POLL_SECONDS)


def withdraw(broker: Broker, name: str, stop: threading.Event | None = None) -> list[int]:
    """Void every request so far. Returns the tasks that had taken the latest one over by then."""
    topics, stop = Topics.of(name), stop or threading.Event()
    logs = [Partition(topics.commits, number) for number in range(count_tasks(broker, name))]
    asked = [each for each in handover.Requests(broker, topics).so_far().values() if each.states]
    if not asked or not (latest := Answers.to(broker, topics, asked[-1])).waiting():
        raise StateError(f"no rebuild of {name!r} is waiting to take over")
    ends, withdrawal = broker.bounds(logs, committed=True), handover.Request(uuid.uuid4().hex)
    send(broker, topics, withdrawal)
    # A worker may be just about to take over. One that comes later reads the withdrawal first.
    answers = Answers(broker, topics, withdrawal.id, [ends[log].end for log in logs])
    while broker.members(name) and latest.waiting() and answers.waiting():
        if stop.wait(_POLL_SECONDS):
            break
    latest.waiting()
    return sorted(latest.taken_over)


class _StandIn:
    """Does what the tasks' worker would, by the same rules, until a worker comes."""

    def __init__(self, broker: Broker, job: Job, group: Membership, stop: threading.Event) -> None:
        self._broker, self._job, self._group, self._stop = broker, job, group, stop
        self._requests = handover.Requests(broker, job.topics)
        self._next_look = 0.0

    def answer(self, numbers: Collection[int], tasks: int) -> None:
        while (owned := self._group.owned()) is None and not self._stop.wait(_POLL_SECONDS / 10):
            pass
        for number in sorted((owned or frozenset()).intersection(numbers)):
            writer = self._group.claim(number)
            with closing(ActiveTask(self._broker, self._job, number, tasks, writer)) as task:
                self._serve(task)

    def _serve(self, task: ActiveTask) -> None:
        task.restore(self._heartbeat)
        for step in task.opening():
            self._heartbeat()
            task.writer.commit(step, task.changelog.positions)
        while True:
            self._heartbeat()
            task.consider(self._requests.so_far(), self._heartbeat)
            task.review(0, None, self._heartbeat, committed=True)
            if not (task.take_step() or task.has_pending(flush=True)):
                return
            outgoing = task.prepare((), {}, None, flush=True, checkpoint=True)
            task.writer.commit(outgoing, task.changelog.positions)

    def _heartbeat(self) -> None:
        """A worker that has come is a standby, whose input waits, for as long as this goes on."""
        self._group.owned()
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if self._stop.is_set() or self._broker.members(self._job.name) > 1:
                raise Fenced("the task is left to a worker")

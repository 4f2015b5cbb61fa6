"""A worker's model inside your own process."""

import logging
import os
import threading
import time
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing

from streamreg.brokers import connect
from streamreg.data.batch import Record
from streamreg.errors import StateError, StreamregError
from streamreg.fork import require_polars_threads
from streamreg.model import saving
from streamreg.model.keys import key_score, part_name
from streamreg.model.model import Model
from streamreg.predictor import Predictor
from streamreg.runtime.model_topic import ModelFollower

log = logging.getLogger(__name__)

_POLL_SECONDS, _CHECK_SECONDS = 0.2, 1.0


class NoModelYet(StateError):
    """The job has run, but has had no label."""


class LiveModel(Predictor):
    """Follows the model that the worker `name` publishes, and predicts with no round trip.

    Any thread may call it, and it goes on answering while the broker or the worker is down.
    It waits up to `timeout` seconds for a worker that has yet to publish.
    """

    def __init__(
        self,
        name: str,
        broker: str | None = None,
        *,
        timeout: float = 10.0,
        client: str | None = None,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        require_polars_threads()
        super().__init__(name)
        self._process = os.getpid()
        self._broker = connect(broker, client=client, properties=properties)
        self._closed, self._in_touch = threading.Event(), 0.0
        self._parts: defaultdict[int, dict[str, bytes]] = defaultdict(dict)
        self._tasks: dict[int, Model] = {}
        try:
            follower = self._first_follower(time.monotonic() + timeout)
        except BaseException:
            self._broker.close()
            raise
        self._thread = threading.Thread(target=self._follow, args=[follower], daemon=True)
        self._thread.start()

    def held(self) -> AbstractContextManager[object]:
        if os.getpid() != self._process:
            raise StreamregError(
                "this LiveModel was made before a fork, and would never be updated here: make it"
                " only after the fork, as in gunicorn's post_fork or Celery's worker_process_init"
            )
        return self._lock

    @property
    def staleness(self) -> float:
        return time.monotonic() - self._in_touch

    def close(self) -> None:
        if os.getpid() != self._process:  # the thread and the connection are the parent's
            return
        self._closed.set()
        self._thread.join()
        self._broker.close()

    def _task_of(self, record: Record) -> Model:
        """With `--partitioned`, the task that has learned most of the key, or else the first."""
        first = self._tasks[min(self._tasks)]
        if len(self._tasks) == 1:
            return first
        part = part_name(first.key_of(record))
        holders = [number for number in sorted(self._tasks) if part in self._parts[number]]
        if holders[1:] and first.settings.key:
            holders = [max(holders, key=lambda number: key_score(self._parts[number][part])[1])]
        return self._tasks[holders[0]] if holders else first

    def _first_follower(self, deadline: float) -> ModelFollower:
        follower = ModelFollower(self._broker, self.name)
        try:
            self._catch_up(follower)
            while not self._tasks:
                if time.monotonic() > deadline:
                    raise NoModelYet(
                        f"{self.name!r} has published no model: it needs a label first"
                    )
                self._take(follower, follower.poll(_POLL_SECONDS))
        except BaseException:
            follower.close()
            raise
        return follower

    def _follow(self, first: ModelFollower | None) -> None:
        while not self._closed.is_set():
            try:
                with closing(first or ModelFollower(self._broker, self.name)) as follower:
                    while not self._closed.is_set():
                        if first is None or self.staleness > _CHECK_SECONDS:
                            self._catch_up(first := follower)
                        self._take(follower, follower.poll(_POLL_SECONDS))
            except StreamregError as error:
                if first:
                    log.warning("answering from the last model of %s: %s", self.name, error)
                first = None
                self._closed.wait(_CHECK_SECONDS)

    def _catch_up(self, follower: ModelFollower) -> None:
        asked = time.monotonic()
        self._take(follower, follower.catch_up())
        self._in_touch = asked

    def _take(self, follower: ModelFollower, changed: Mapping[int, set[str]]) -> None:
        for task, names in changed.items():
            if saving.PART in follower.parts[task] and (seal := follower.seals[task]):
                # Whatever the model writes goes to the chain's front, and is dropped with it.
                shared = {
                    n: follower.parts[task][n] for n in saving.PARTS if n in follower.parts[task]
                }
                gone = {name for name in names if name not in follower.parts[task]}
                latest = Model.open(ChainMap(shared, self._parts[task]))
                with self._lock:
                    for name in names - gone:
                        self._parts[task][name] = follower.parts[task][name]
                    for name in gone:
                        self._parts[task].pop(name, None)
                    self._tasks[task] = latest  # which may read those parts
                    self.settings, self.target = (
                        latest.settings,
                        self._tasks[min(self._tasks)].target,
                    )
                    self._published = max(self._published, seal.time)

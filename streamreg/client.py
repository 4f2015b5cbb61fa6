"""A worker's model inside your own process."""

import logging
import os
import threading
import time
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from streamreg.brokers import connect
from streamreg.data.batch import Record
from streamreg.errors import SettingsError, StateError, StreamregError
from streamreg.fork import require_polars_threads
from streamreg.model import saving
from streamreg.model.keys import key_score, part_name
from streamreg.model.known_fields import KnownFields
from streamreg.model.model import Model
from streamreg.runtime.model_topic import ModelFollower
from streamreg.settings import TIMESTAMP, Settings
from streamreg.targets import Target

log = logging.getLogger(__name__)

_POLL_SECONDS, _CHECK_SECONDS = 0.2, 1.0


class NoModelYet(StateError):
    """The job has run, but has had no label."""


class LiveModel:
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
        self.name, self._process = name, os.getpid()
        self._broker = connect(broker, client=client, properties=properties)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._parts: defaultdict[int, dict[str, bytes]] = defaultdict(dict)
        self._tasks: dict[int, Model] = {}
        self._known = WeakKeyDictionary[Model, KnownFields]()
        self.settings: Settings
        self._published = self._in_touch = 0.0
        try:
            follower = self._first_follower(time.monotonic() + timeout)
        except BaseException:
            self._broker.close()
            raise
        self._thread = threading.Thread(target=self._follow, args=[follower], daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def predict(self, record: Record) -> dict[str, Any]:
        """The worker's prediction for a raw record: `version`, `mean`, `lower` and so on."""
        self._require_own_process()
        with self._lock:
            return self._task_of(record).predict(self._as_of_now(record))

    def decide(self, record: Record) -> dict[str, Any]:
        """For a job that decides: the `action` to take, its `propensity`, and the `ranking`.

        The job learns from it once the record is in its input with those two, and has a reward.
        """
        if not self.settings.decides:
            raise SettingsError(f"{self.name!r} makes no decisions: it was run without --actions")
        return self.predict(record)

    @property
    def target(self) -> Target:
        return self._tasks[min(self._tasks)].target

    def unknown_fields(self, record: Record) -> list[str]:
        """Those that the model has not learned from, or not with such a kind of value."""
        with self._lock:
            task = self._task_of(record)
            if not (known := self._known.get(task)):
                known = self._known[task] = KnownFields(task)
        return known.unknown_in(record)

    def explain(self, record: Record) -> dict[str, Any]:
        """Each field's contribution. With "(base)", they add up to the prediction's mean.

        For yes/no they add up to the log of the odds, and for classes to the log of the likeliest
        one's probability.
        """
        self._require_own_process()
        with self._lock:
            return self._task_of(record).explain(self._as_of_now(record))

    def draw(
        self, records: Sequence[Record], random: np.random.Generator | None = None
    ) -> list[Any]:
        """Each record's expected outcome under one draw of each key's weights.

        For yes/no it is the score whose sign is the answer. Pick the largest to Thompson-sample.
        """
        self._require_own_process()
        random, drawn = random or np.random.default_rng(), dict[int, Any]()
        with self._lock:
            by_key = defaultdict(list)
            for place, record in enumerate(records):
                by_key[self._task_of(record).key_of(record)].append(place)
            for places in by_key.values():
                task = self._task_of(records[places[0]])
                target = task.target
                names = target.classes if target.has_classes else task.settings.target
                rows = task.draw(
                    [self._as_of_now(records[place]) for place in places], random
                ).tolist()
                for place, row in zip(places, rows, strict=True):
                    drawn[place] = (
                        dict(zip(names, row, strict=False))
                        if row[1:] or target.has_classes
                        else row[0]
                    )
        return [drawn[place] for place in range(len(records))]

    def held(self) -> AbstractContextManager[object]:
        """Inside this block, all calls get the same model. Other threads wait."""
        return self._lock

    @property
    def age(self) -> float:
        """Seconds since the worker published this model. It also grows while no labels come."""
        return max(time.time() - self._published, 0.0)

    @property
    def staleness(self) -> float:
        """Seconds since this model was last known to be the latest on the broker."""
        return time.monotonic() - self._in_touch

    def close(self) -> None:
        if os.getpid() != self._process:  # the thread and the connection are the parent's
            return
        self._closed.set()
        self._thread.join()
        self._broker.close()

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise StreamregError(
                "this LiveModel was made before a fork, and would never be updated here: make it"
                " only after the fork, as in gunicorn's post_fork or Celery's worker_process_init"
            )

    def _as_of_now(self, record: Record) -> Record:
        """A record that is not yet a message would get the present time from the broker."""
        is_stamped = self.settings.time == TIMESTAMP and isinstance(record, Mapping)
        return {TIMESTAMP: int(1000 * time.time()), **record} if is_stamped else record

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
                    self.settings = latest.settings
                    self._published = max(self._published, seal.time)

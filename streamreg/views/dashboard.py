"""The report's page, live from a worker's topics."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec

from streamreg.audit import housekeeping
from streamreg.brokers.protocol import Broker, BrokerError, Forbidden
from streamreg.errors import StreamregError, nearest
from streamreg.formats.encode import json_line
from streamreg.listening.http_server import respond, serving
from streamreg.message import Message
from streamreg.runtime.topics import Topics, count_tasks
from streamreg.settings import Settings
from streamreg.views.followers import DiskModelFollower, TopicFollower
from streamreg.views.outputs import NO_KEY, AlertHistory, WeightsHistory, key_name
from streamreg.views.page import compose, document
from streamreg.views.rejections import RejectionCounts
from streamreg.views.run import WORST_KEYS, FittedModel, Run, Throughput, key_hash
from streamreg.views.status_history import StatusHistory

RECENT_OFFSETS = 2000  # of a topic that is not compacted, which is all of its past that is read
QUIET_SECONDS = 10
_BUSIEST_KEYS = 40
_UNREADABLE = "Cannot read the worker's topics: {}. Trying again."


@contextmanager
def dashboard(broker: Broker, name: str, address: str) -> Iterator[str]:
    """Serves at `[HOST:]PORT` while it is entered, and yields the page's URL."""

    def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/":
            return respond(start, HTTPStatus.OK, page, "text/html")
        if request["PATH_INFO"] != "/view":
            return respond(start, HTTPStatus.NOT_FOUND, b"the dashboard is at /\n")
        key = parse_qs(request["QUERY_STRING"]).get("key", [""])[0]
        with one_at_a_time:  # so that many viewers take no more memory than one
            view = msgspec.json.encode(compose([live.snapshot(key)]))
        return respond(start, HTTPStatus.OK, view, "application/json")

    page, one_at_a_time = document(None), threading.Lock()
    with closing(LiveRun(broker, name)) as live, serving(application, address) as url:
        yield url


class LiveRun:
    """What has been heard from a worker, as a Run.

    Raises at once if there is no such worker. The broker stays the caller's.
    """

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker, self._tasks = broker, count_tasks(broker, name)
        self._name, self._topics, self._lock = name, Topics.of(name), threading.Lock()
        self._settings: Settings | None = None
        self._models = DiskModelFollower()
        self._hint: tuple[str, str | None] = NO_KEY, None  # an unknown key, and the nearest
        self._forget_outputs()
        outputs = [self._topics.status, self._topics.weights, self._topics.rejected]
        outputs += broker.describe([self._topics.alerts])
        # Apart, so that scores need not wait for a great many models to be read.
        self._followers = [
            TopicFollower(
                broker, name, outputs, RECENT_OFFSETS, self._take_outputs, self._forget_outputs
            ),
            TopicFollower(
                broker, name, [self._topics.models], None, self._take_models, self._forget_models
            ),
        ]

    def snapshot(self, key: str = NO_KEY) -> Run:
        """With the model of `key`, or else of the busiest."""
        with self._lock:
            throughput = self._statuses.throughput(time.time(), QUIET_SECONDS)
        notice = self._explain_silence(throughput)
        with self._lock:
            worst = self._models.scores.worst(WORST_KEYS)
            keys = [score.key for score in self._models.scores.busiest(_BUSIEST_KEYS) + worst]
            chosen = (key_name(key) or keys[0]) if keys else NO_KEY
            fitted = self._fitted(chosen)
            return Run(
                name=self._name,
                notice=notice,
                settings=self._settings,
                reported=self._statuses.reported(),
                reasons=self._reasons.commonest(self._settings),
                worst_keys=worst,
                keys=sorted({*keys, *[chosen] * bool(fitted.weights)} - {NO_KEY}),
                models=[fitted] if fitted.weights or chosen else [],
                throughput=throughput,
                alerts=list(self._alerts.latest),
            )

    def catch_up(self) -> None:
        """Wait until all that had been published at the start has been read."""
        for follower in self._followers:
            while not follower.has_caught_up.wait(0.1):
                if follower.fault:
                    raise BrokerError(follower.fault)

    def close(self) -> None:
        for follower in self._followers:
            follower.close()
        with self._lock:
            self._models.close()

    def _fitted(self, key: str) -> FittedModel:
        weights = self._weights.of(key)
        if not (model := self._models.model_of(key)):
            if not weights and self._hint[0] != key:  # once, since it compares every key
                self._hint = key, nearest(key, self._models.scores.names())
            return FittedModel(key, weights, None, None if weights else self._hint[1])
        self._settings = model.settings
        # A quiet key may have published nothing in the stretch of the topic that was read.
        latest = msgspec.json.decode(json_line(model.weights(key_hash(key))))
        if not weights or latest["version"] > weights[-1]["version"]:
            weights.append(latest)
        return FittedModel(key, weights, model)

    def _explain_silence(self, throughput: list[Throughput]) -> str:
        """An idle worker says no more than a dead one, but the broker can tell them apart."""
        if fault := self._followers[0].fault or self._followers[1].fault:
            return _UNREADABLE.format(fault)
        if not throughput:
            return "Waiting for a report from the worker."
        if (age := time.time() - throughput[-1].time) < QUIET_SECONDS:
            return ""
        try:
            workers, lag = (
                self._broker.members(self._name),
                housekeeping.lag(self._broker, self._name, self._tasks),
            )
        except Forbidden as error:
            return (
                f"The worker is idle or has stopped. To tell which, this page needs more: {error}."
            )
        except StreamregError as error:
            return _UNREADABLE.format(error)
        throughput.append(throughput[-1]._replace(time=time.time(), lag=lag))
        ago = f"{age:.0f} seconds" if age < 120 else f"{age / 60:,.0f} minutes"
        if workers and not lag:
            return f"The worker is idle: it has read all its input, and last reported {ago} ago."
        state = "is running, but makes no progress" if workers else "has stopped"
        return f"The worker {state}. Its lag is {lag:,} offsets, and its scores are from {ago} ago."

    def _take_outputs(self, messages: list[Message]) -> None:
        with self._lock:
            takers = {
                self._topics.status: self._statuses.add,
                self._topics.weights: self._weights.add,
                self._topics.rejected: self._reasons.add,
                self._topics.alerts: self._alerts.add,
            }
            for message in messages:
                # Anyone may write to a topic, and what is not the worker's is passed over.
                with suppress(msgspec.DecodeError, KeyError, TypeError, ValueError):
                    takers[message.topic](message.value or b"")

    def _take_models(self, messages: list[Message]) -> None:
        with self._lock:
            for message in messages:
                self._models.add(message)

    def _forget_outputs(self) -> None:
        with self._lock:
            self._statuses, self._weights = StatusHistory(), WeightsHistory()
            self._reasons, self._alerts = RejectionCounts(), AlertHistory()

    def _forget_models(self) -> None:
        with self._lock:
            self._models.close()
            self._models = DiskModelFollower()

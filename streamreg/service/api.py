"""The routes. openapi.json describes them."""

import asyncio
import hmac
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from functools import lru_cache, partial
from http import HTTPStatus
from importlib import metadata, resources
from typing import Any

import msgspec
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from streamreg import limits
from streamreg.data.batch import field_of, with_field
from streamreg.data.column import name_of
from streamreg.errors import InputError, StateError, StreamregError
from streamreg.formats import json_records
from streamreg.predictor import Predictor
from streamreg.service.recorder import Entry, Recorder

Answer = Callable[[dict[str, Any]], Entry]

MOST_BYTES = 8 * limits.RECORD_BYTES
MOST_RECORDS = {
    "/predict": 10_000,
    "/explain": 100,
    "/decide": 1000,
    "/label": 10_000,
    "/forecast": 1000,
}
# More go to a thread, so as to hold up no one else.
_AT_ONCE = {"/predict": 16, "/explain": 0, "/decide": 4, "/label": 16, "/forecast": 0}
_WRITE_SECONDS = 5.0
_IN_TOUCH_SECONDS = 15
_MOST_UNKNOWN = 20
_NO_MODEL = "there is no model yet: it is being loaded, or the job has had no label"
_RETRY = {"Retry-After": "1"}


class Api(Collector):
    def __init__(self, token: str | None, answers_to: Callable[[str], bool]) -> None:
        self.model: Predictor | None = None  # until there is one that is ready to answer
        self.recorder: Recorder | None = None
        self._token = token and f"Bearer {token}".encode()
        self._answers_to = lru_cache(maxsize=64)(answers_to)
        self._requests, self._records = Counter[tuple[str, int]](), Counter[str]()
        self._seconds, self._unknown = dict.fromkeys(MOST_RECORDS, 0.0), 0
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        prometheus.ProcessCollector(registry=self._registry)
        routes = [
            Route("/predict", self._posted("/predict", self._asked), methods=["POST"]),
            Route("/decide", self._posted("/decide", self._decision), methods=["POST"]),
            Route("/label", self._posted("/label", self._label), methods=["POST"]),
            Route("/explain", self._posted("/explain", self._explanation), methods=["POST"]),
            Route("/forecast", self._posted("/forecast", self._forecast), methods=["POST"]),
            Route("/health", self._health),
            Route("/live", _live),
            Route("/metrics", self._metrics),
            Route("/openapi.json", self._description),
        ]
        self.application = Starlette(routes=routes, exception_handlers={HTTPException: _refusal})

    def collect(self) -> Iterator[Metric]:
        if not (model := self.model):
            return
        name = model.name
        for metric, text, value in (
            ("model_age_seconds", "Since the worker published this model.", model.age),
            ("staleness_seconds", "Since it was last known to be the latest.", model.staleness),
        ):
            gauge = GaugeMetricFamily(f"streamreg_serve_{metric}", text, labels=["name"])
            gauge.add_metric([name], value)
            yield gauge
        counters: list[tuple[str, str, list[str], dict[Any, Any]]] = [
            ("requests", "Requests answered.", ["path", "status"], self._requests),
            ("records", "Records answered.", ["path"], {(p,): n for p, n in self._records.items()}),
            (
                "seconds",
                "Time spent answering.",
                ["path"],
                {(p,): s for p, s in self._seconds.items()},
            ),
            (
                "unknown",
                "Records with a field that the model does not know.",
                [],
                {(): self._unknown},
            ),
        ]
        for metric, text, labels, counts in counters:
            counter = CounterMetricFamily(
                f"streamreg_serve_{metric}", text, labels=["name", *labels]
            )
            for values, count in list(counts.items()):
                counter.add_metric([name, *map(str, values)], count)
            yield counter

    def _posted(self, path: str, answer: Answer) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            status = 200
            try:
                self._admit(request)
                asked, began = _parsed(await _body(request), path), time.perf_counter()
                count = len(asked) if isinstance(asked, list) else 1
                work = partial(_all, answer, asked)
                entries = work() if count <= _AT_ONCE[path] else await run_in_threadpool(work)
                if self.recorder:
                    await _written(self.recorder.send(entries))
                if not all(entry.is_answered for entry in entries):
                    raise _no_model()
                self._records[path] += count
                self._seconds[path] += time.perf_counter() - began
                answers = [entry.answer for entry in entries]
                return _json(answers if isinstance(asked, list) else answers[0])
            except HTTPException as refusal:
                status = int(refusal.status_code)
                raise
            finally:
                self._requests[path, status] += 1

        return respond

    def _asked(self, record: dict[str, Any]) -> Entry:
        """Before there is a model, a request is still recorded: its label will teach the first."""
        if self.recorder and (self.model or not self.recorder.settings.decides):
            return self.recorder.ask(record, self._prediction)
        return Entry(self._prediction(record))

    def _decision(self, record: dict[str, Any]) -> Entry:
        if self.model and not self.model.settings.decides:
            raise HTTPException(HTTPStatus.CONFLICT, "the job has no --actions: ask /predict")
        return self._asked(record) if self.model else Entry({})

    def _label(self, record: dict[str, Any]) -> Entry:
        if not self.recorder:
            raise HTTPException(HTTPStatus.CONFLICT, "only `serve --record` takes labels")
        return self.recorder.label(record, self.model.target if self.model else None)

    def _prediction(self, record: dict[str, Any]) -> dict[str, Any]:
        """Empty while there is no model."""
        if not (model := self.model):
            return {}
        answer = model.predict(record)
        answer["model_age"] = round(model.age, 3)
        if unknown := model.unknown_fields(record):
            answer["unknown_fields"] = unknown[:_MOST_UNKNOWN]
            self._unknown += 1
        return answer

    def _explanation(self, record: dict[str, Any]) -> Entry:
        if not (model := self.model):
            raise _no_model()
        with model.held():
            answer = self._prediction(record)
            if (field := model.settings.action) and not name_of(field_of(record, field)):
                record = with_field(record, field, answer["action"])
            return Entry(answer | {"contributions": model.explain(record)})

    def _forecast(self, record: dict[str, Any]) -> Entry:
        if not (model := self.model):
            raise _no_model()
        if not model.settings.horizon:
            raise HTTPException(HTTPStatus.CONFLICT, "the job has no --horizon: ask /predict")
        try:
            steps = model.forecast(model.settings.key and field_of(record, model.settings.key))
        except StateError as error:  # of the key
            raise InputError(str(error)) from None
        return Entry({"forecasts": steps, "model_age": round(model.age, 3)})

    async def _health(self, request: Request) -> Response:
        """It passes during an outage, since the last model still answers. Probes need no token."""
        if not (model := self.model):
            unready = {"healthy": False, "error": _NO_MODEL}
            return _json(unready, HTTPStatus.SERVICE_UNAVAILABLE, _RETRY)
        ages = {"model_age": round(model.age, 3), "staleness": round(model.staleness, 3)}
        return _json({"healthy": True, "following": model.staleness < _IN_TOUCH_SECONDS} | ages)

    async def _metrics(self, request: Request) -> Response:
        self._admit(request)
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    async def _description(self, request: Request) -> Response:
        described = json.loads((resources.files(__package__) / "openapi.json").read_bytes())
        described["info"]["version"] = metadata.version("streamreg")
        return _json(described)

    def _admit(self, request: Request) -> None:
        headers = dict(request.scope["headers"])
        if self._token:
            if not hmac.compare_digest(headers.get(b"authorization", b""), self._token):
                reason = "send the token in the header Authorization: Bearer TOKEN"
                raise HTTPException(HTTPStatus.UNAUTHORIZED, reason, {"WWW-Authenticate": "Bearer"})
        elif not self._answers_to(headers.get(b"host", b"localhost").decode("latin-1")):
            raise HTTPException(HTTPStatus.FORBIDDEN, "ask for this service as localhost")
        if int(headers.get(b"content-length", 0)) > MOST_BYTES:
            raise _too_large()


async def _live(request: Request) -> Response:
    return _json({"live": True})


async def _body(request: Request) -> bytes:
    body = b""
    try:
        async for piece in request.stream():
            if len(body := body + piece) > MOST_BYTES:
                raise _too_large()
    except (ClientDisconnect, asyncio.CancelledError):  # the latter when the service stops
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the request was cut short") from None
    return body


def _too_large() -> HTTPException:
    return HTTPException(413, f"the request is larger than {MOST_BYTES >> 20} MiB")


def _parsed(body: bytes, path: str) -> Any:
    try:
        asked = msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        try:
            asked = json_records.loosely(body)
        except InputError:
            reason = f"the body is not valid JSON: {error}"
            raise HTTPException(HTTPStatus.BAD_REQUEST, reason) from None
    if isinstance(asked, list) and len(asked) > MOST_RECORDS[path]:
        raise HTTPException(413, f"{path} takes at most {MOST_RECORDS[path]:,} records at a time")
    if not isinstance(asked, list) and len(body) > limits.RECORD_BYTES:
        raise HTTPException(413, f"the record is larger than {limits.RECORD_BYTES >> 20} MiB")
    return asked


def _no_model() -> HTTPException:
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, _NO_MODEL, _RETRY)


async def _written(futures: list[Future[None]]) -> None:
    """A caller who is not answered must not act. So what has yet to be sent is given up."""
    if all(future.done() and not future.exception() for future in futures):
        return
    try:
        await asyncio.wait_for(asyncio.gather(*map(asyncio.wrap_future, futures)), _WRITE_SECONDS)
    except (TimeoutError, asyncio.CancelledError, StreamregError) as error:
        cause = str(error) or "the broker has not answered"
        reason = f"it was not recorded, so send it again with the same id: {cause}"
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, reason, _RETRY) from None


def _all(answer: Answer, asked: Any) -> list[Entry]:
    answers: list[Entry] = []
    try:
        for record in asked if isinstance(asked, list) else [asked]:
            if not isinstance(record, dict):
                raise InputError("the record is not a JSON object")
            answers.append(answer(record))
    except InputError as error:
        place = f"at index {len(answers)}, " if isinstance(asked, list) else ""
        raise HTTPException(422, f"{place}{error}") from None
    return answers


async def _refusal(request: Request, refusal: Any) -> Response:
    hint = ": see /openapi.json" if refusal.status_code in (404, 405) else ""
    return _json({"error": refusal.detail + hint}, refusal.status_code, refusal.headers)


def _json(value: Any, status: int = HTTPStatus.OK, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value), int(status), headers, "application/json")

"""A worker's status for Prometheus at /metrics, and for an orchestrator at /health and /live."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import get_args
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamreg.listening.http_server import respond, serving
from streamreg.pipeline.alerts.wording import KINDS
from streamreg.runtime.status import Phase, Status

log = logging.getLogger("streamreg.views.metrics")

STUCK_SECONDS = 120  # a turn takes a second, but the very first also compiles
_COUNTERS = {
    "records": "Records read.",
    "predicted": "Predictions published.",
    "learned": "Samples learned.",
    "rejected": "Records rejected.",
    "tombstones": "Tombstones skipped.",
    "deletes": "Deletes of rows, skipped.",
    "skipped": "Records in a stretch of --skip.",
    "expired": "Records whose label never came.",
    "replaced": "Predictions that gave way, unscored, to newer ones of their id.",
    "labels_repeated": "Labels that came again.",
    "labels_corrected": "Labels that came again with another value.",
    "labels_too_late": "Labels that came after their record had expired.",
    "labels_expired": "Labels whose features never came.",
}
_WAITING = {
    "waiting": "Records waiting for a label.",
    "labels_waiting": "Labels waiting for their features.",
}
_OVERALL = {
    "mean_reward": "Of the actions taken.",
    "auc": "The area under the ROC curve, over all samples.",
    "average_precision": "The area under the precision-recall curve, over all samples.",
}
_RECENT = {
    "mae": ("recent_mae", "Mean absolute error"),
    "log_loss": ("recent_log_loss", "Log loss"),
    "baseline": ("recent_baseline_error", "The baseline's error"),
    "coverage": ("recent_coverage_ratio", "The share of outcomes inside their interval"),
}


@contextmanager
def monitoring(name: str, status: Callable[[], Status], address: str) -> Iterator[str]:
    """Serves at `[HOST:]PORT` while it is entered, and yields the URL."""
    registry = CollectorRegistry()
    registry.register(_WorkerCollector(name, status))
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            return metrics(request, start)
        if request["PATH_INFO"] not in _PROBES:
            return respond(start, HTTPStatus.NOT_FOUND, b"try /metrics, /health or /live\n")
        healthy = _PROBES[request["PATH_INFO"]](now := status())
        body = {"healthy": healthy, "state": now.state, "waiting_for": now.waiting_for}
        code = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
        return respond(start, code, msgspec.json.encode(body) + b"\n", "application/json")

    with serving(application, address) as url:
        log.info("serving %smetrics and %shealth", url, url)
        yield url


def is_healthy(status: Status) -> bool:
    """A restore may take as long as its state is large, and restarting it would not help."""
    if status.state in ("outage", "stopped"):
        return False
    return status.state == "restoring" or time.time() - status.updated < STUCK_SECONDS


def is_live(status: Status) -> bool:
    """Whether to leave the worker running. It rides out an outage by itself."""
    return status.state == "outage" or is_healthy(status)


_PROBES = {"/health": is_healthy, "/live": is_live}


class _WorkerCollector(Collector):
    def __init__(self, name: str, status: Callable[[], Status]) -> None:
        self._name, self._status = name, status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        states = {state: float(state == status.state) for state in get_args(Phase)}
        yield self._by("state", "state", "1 for what the worker is doing.", states)
        yield self._gauge("healthy", "1 if /health passes.", is_healthy(status))
        yield self._gauge("tasks", "Tasks held.", len(status.tasks))
        # The figures of tasks that it has let go are another worker's to report.
        if status.state == "owner":
            yield from self._work(status)

    def _work(self, status: Status) -> Iterator[Metric]:
        summary = status.summary
        for name, text in _COUNTERS.items():
            if name in summary:
                counter = CounterMetricFamily(f"streamreg_{name}", text, labels=["name"])
                counter.add_metric([self._name], summary[name])
                yield counter
        for name, text in (_WAITING | _OVERALL).items():
            if summary.get(name) is not None:
                yield self._gauge(name, text, summary[name])
        if value := summary.get("policy_value"):
            figures = {name: value[name] for name in ("estimate", "lower", "upper", "logged")}
            yield self._by("figure", "policy_value", "The model's own mean reward.", figures)
        if counts := summary.get("label_counts"):
            yield self._by("class", "labels_of_class", "Labels learned of each class.", counts)
        open_alerts = Counter(alert["kind"] for alert in summary.get("alerts", ()))
        by_kind = {kind: float(open_alerts[kind]) for kind in KINDS}
        yield self._by("kind", "open_alerts", "Alerts that are raised now.", by_kind)
        yield self._gauge(
            "revision", "How often the job has been rebuilt.", summary.get("revision", 0)
        )
        yield self._gauge("lag_offsets", "Offsets of input left to process.", status.lag)
        yield self._gauge("commit_seconds", "The mean of recent commits.", status.commit_seconds)
        if status.last_label:
            age = max(time.time() - status.last_label, 0)
            yield self._gauge("last_label_age_seconds", "Since this process last learned.", age)
        for name, recent in summary["recent"].items():
            metric, text = _RECENT[name]
            by_target = recent if isinstance(recent, dict) else {summary["target"]: recent}
            yield self._by("target", metric, f"{text}, over about 500 samples.", by_target)

    def _gauge(self, name: str, text: str, value: float) -> Metric:
        gauge = GaugeMetricFamily(f"streamreg_{name}", text, labels=["name"])
        gauge.add_metric([self._name], value)
        return gauge

    def _by(self, label: str, name: str, text: str, values: dict[str, float]) -> Metric:
        gauge = GaugeMetricFamily(f"streamreg_{name}", text, labels=["name", label])
        for which, value in values.items():
            if value is not None:
                gauge.add_metric([self._name, which], value)
        return gauge

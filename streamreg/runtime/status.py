"""What a worker says about itself: to its logs, its status topic and other threads."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from streamreg.pipeline import ranking
from streamreg.pipeline.latest import SAMPLES
from streamreg.pipeline.metrics import baseline_rule, scored_weight
from streamreg.pipeline.task import Task

log = logging.getLogger("streamreg.worker")

Phase = Literal["starting", "standby", "restoring", "owner", "outage", "stopped"]
_REMINDER_SECONDS = 30.0
_SERIES = 1024  # samples in one status


@dataclass(frozen=True)
class Status:
    """A worker at one moment. The figures are those of the tasks that it last held."""

    state: Phase = "starting"
    waiting_for: str | None = None
    tasks: tuple[int, ...] = ()  # held now
    # Task.summary(): the counts, `waiting`, the scores, and under `recent` those of the last 500.
    summary: Mapping[str, Any] = field(default_factory=dict)
    lag: int = 0  # offsets of input left to process
    rows_per_second: float = 0.0
    commit_seconds: float = 0.0  # the mean of the latest second's commits
    last_label: float | None = None  # when this process last learned, in seconds since the epoch
    updated: float = field(default_factory=time.time)  # stands still if the loop is stuck


class TaskMeter:
    """One task's pace, from one reading to the next."""

    def __init__(self) -> None:
        self.status = Status()
        self._commits, self._commit_seconds = 0, 0.0
        self._read_at = time.monotonic()

    @contextmanager
    def committing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._commits += 1
        self._commit_seconds += time.perf_counter() - began

    def start(self, task: Task) -> None:
        self.status, self._read_at = Status(summary=task.summary(), lag=-1), time.monotonic()

    def read(self, task: Task, lag: int) -> dict[str, Any] | None:
        """Bring `status` up to date, and return a status message unless nothing has changed."""
        before, summary, now = self.status, task.summary(), time.monotonic()
        rows = summary["records"] - before.summary["records"]
        learned = summary["learned"] > before.summary["learned"]
        mean = self._commit_seconds / self._commits if self._commits else before.commit_seconds
        self.status = Status(
            summary=summary,
            lag=lag,
            rows_per_second=rows / (now - self._read_at),
            commit_seconds=mean,
            last_label=time.time() if learned else before.last_label,
        )
        self._commits, self._commit_seconds, self._read_at = 0, 0.0, now
        if not rows and not before.rows_per_second and lag == before.lag:
            return None
        shown = ("lag", "rows_per_second", "commit_seconds", "last_label")
        figures = {name: getattr(self.status, name) for name in shown}
        progress, series = task.progress(), task.metrics.latest.take_series(baseline_rule(summary))
        if len(series.get("sample", ())) > SAMPLES:  # or the samples are all of them
            progress["series"] = {name: own[-_SERIES:].tolist() for name, own in series.items()}
        return {"time": self.status.updated, **figures, "summary": progress}


class StatusTracker:
    """Holds the worker's status. Each change replaces it whole, so readers need no lock."""

    def __init__(self) -> None:
        self.status = Status()
        self._said: tuple[str | None, float] = None, 0.0

    def enter(self, state: Phase, waiting_for: str | None = None) -> None:
        """Record a state in which the worker is not processing, and log what it waits for."""
        self.status = replace(
            self.status,
            state=state,
            waiting_for=waiting_for,
            tasks=(),
            rows_per_second=0.0,
            updated=time.time(),
        )
        said, when = self._said
        overdue = state != "standby" and time.monotonic() - when > _REMINDER_SECONDS
        if waiting_for and (waiting_for != said or overdue):
            level = logging.WARNING if state == "outage" else logging.INFO
            log.log(level, "waiting for %s", waiting_for)
            self._said = waiting_for, time.monotonic()

    def touch(self) -> None:
        self.status = replace(self.status, updated=time.time())

    def show(self, meters: Mapping[int, TaskMeter]) -> None:
        own = [meter.status for meter in meters.values()]
        labels = filter(None, [self.status.last_label, *(status.last_label for status in own)])
        self.status = Status(
            state="owner",
            tasks=tuple(sorted(meters)),
            summary=pooled([status.summary for status in own]),
            lag=sum(status.lag for status in own),
            rows_per_second=sum(status.rows_per_second for status in own),
            commit_seconds=max(status.commit_seconds for status in own),
            last_label=max(labels, default=None),
        )
        self._said = None, 0.0


def pooled(summaries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Several tasks' summaries as one: counts add, and scores are weighted by samples.

    Of names, such as that of the baseline's rule, it has the one that holds for most samples.
    """
    together = _pool([(summary, scored_weight(summary)) for summary in summaries], power=1)
    if tables := [(s["by_threshold"], scored_weight(s)) for s in summaries if "by_threshold" in s]:
        together["by_threshold"] = ranking.pooled(tables)
    if "weight" in together:
        together["weight"] = sum(map(scored_weight, summaries))
    revision = max(summary.get("revision", 0) for summary in summaries)
    return together | ({"revision": revision} if revision else {})


def _pool(weighted: Sequence[tuple[Any, float]], power: int) -> Any:
    known = [(value, weight) for value, weight in weighted if value is not None]
    first = known[0][0] if known else None
    if isinstance(first, Mapping):
        if isinstance(first.get("samples"), int):  # scores that are counted apart
            known = [(value, value["samples"]) for value, _ in known]
        names = dict.fromkeys(name for value, _ in known for name in value)
        return {
            name: _pool([(v.get(name), w) for v, w in known], 2 if name == "rmse" else power)
            for name in names
        }
    if isinstance(first, list):
        return [item for value, _ in known for item in value]
    if isinstance(first, str):
        samples = Counter[str]()
        for value, weight in known:
            samples[value] += weight  # type: ignore[assignment]
        return samples.most_common(1)[0][0]
    if isinstance(first, int):
        return sum(value for value, _ in known)
    if isinstance(first, float) and len(known) > 1 and (total := sum(w for _, w in known)):
        return (sum(value**power * weight for value, weight in known) / total) ** (1 / power)
    return first

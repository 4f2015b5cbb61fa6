"""A worker's status messages, with those of its tasks added up."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from streamreg.runtime.status import pooled
from streamreg.views.downsampling import downsample
from streamreg.views.outputs import Summary
from streamreg.views.progress import GAP, KEPT, ProgressHistory
from streamreg.views.run import Reported, Throughput

T = TypeVar("T")

_THROUGHPUT_MESSAGES = 900
_MOMENTS = 300
_INSTANT = 0.001  # seconds


class _Status(msgspec.Struct):
    task: int
    time: float
    lag: int
    rows_per_second: float
    summary: dict[str, Any]


class StatusHistory:
    def __init__(self) -> None:
        self._histories = defaultdict[int, ProgressHistory](ProgressHistory)
        self._throughputs = defaultdict[int, deque[Throughput]](
            lambda: deque(maxlen=_THROUGHPUT_MESSAGES)
        )

    def add(self, line: bytes) -> None:
        status = msgspec.json.decode(line, type=_Status)
        self._histories[status.task].add(status.summary | {"time": status.time})
        waiting = status.summary.get("waiting")
        self._throughputs[status.task].append(
            Throughput(status.time, status.rows_per_second, status.lag, waiting)
        )

    def reported(self) -> Reported:
        """A revision counts once every task has it."""
        tasks = [history for history in self._histories.values() if history.by_revision]
        shared = [n for n in (tasks[0].by_revision if tasks else ()) if _all_have(tasks, n)]
        bins = [history.reliability for history in tasks if history.reliability]
        return Reported(
            revisions=[_together([t.by_revision[n].items for t in tasks]) for n in shared],
            samples=_in_turn(history.samples for history in tasks),
            series=[one for history in tasks for one in (GAP, *history.series)],
            examples=_in_turn(history.examples for history in tasks),
            words=sum((history.words for history in tasks), Counter()),
            reliability=np.sum(bins, axis=0).tolist() if bins else [],
            confusions=sum((Counter(history.confusions) for history in tasks), Counter()),
        )

    def throughput(self, now: float, quiet: float) -> list[Throughput]:
        """A task that was silent for `quiet` seconds processed nothing in them."""
        series = [list(_with_stops(list(own), now, quiet)) for own in self._throughputs.values()]
        return [
            Throughput(
                time,
                sum(task.rows_per_second for task in each),
                sum(task.lag for task in each),
                None if each[0].waiting is None else sum(task.waiting or 0 for task in each),
            )
            for time, each in _moments(series, attrgetter("time"))
        ]


def _all_have(tasks: Iterable[ProgressHistory], revision: int) -> bool:
    return all(revision in history.by_revision for history in tasks)


def _together(series: Sequence[Sequence[Summary]]) -> list[Summary]:
    if len(series) == 1:
        return list(series[0])
    together = (
        pooled(each) | {"time": time} for time, each in _moments(series, itemgetter("time"))
    )
    return list({summary["learned"]: summary for summary in together}.values())


def _in_turn(series: Iterable[Sequence[T]]) -> list[T]:
    """The tasks' items in turn, so that the latest hold some of each."""
    aged = sorted((pair for own in series for pair in enumerate(reversed(own))), key=itemgetter(0))
    return [item for _, item in reversed(aged[:KEPT])]


def _with_stops(reports: list[Throughput], now: float, quiet: float) -> Iterator[Throughput]:
    for report, following in zip(reports, [*(r.time for r in reports[1:]), now], strict=True):
        yield report
        if report.rows_per_second and following - report.time >= quiet:
            yield report._replace(time=report.time + _INSTANT, rows_per_second=0.0)


def _moments(
    series: Sequence[Sequence[T]], time_of: Callable[[T], float]
) -> Iterator[tuple[float, list[T]]]:
    """Times from when every series has begun, each with the latest item of every series."""
    ordered = [sorted(items, key=time_of) for items in series if items]  # clocks may step back
    begun = max((time_of(items[0]) for items in ordered), default=0)
    times = sorted({time for items in ordered for time in map(time_of, items) if time >= begun})
    for time in downsample(times, float, _MOMENTS) if len(times) > _MOMENTS else times:
        yield time, [items[bisect_right(items, time, key=time_of) - 1] for items in ordered]

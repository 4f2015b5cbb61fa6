"""Where along a plot a report or a sample belongs: at its time, if there is one."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamreg.features.schema import Schema
from streamreg.views.figures.style import axis, count_axis
from streamreg.views.outputs import Summary
from streamreg.views.run import Run

_DATED = 5e10  # seconds from 1970, within which every zone has a calendar


def zone(run: Run) -> str:
    return (run.settings and run.settings.timezone) or "UTC"


def on_the_clock(run: Run, seconds: Iterable[float]) -> np.ndarray:
    """Milliseconds, which Plotly shows as UTC, moved to the job's own zone."""
    own = ZoneInfo(zone(run))

    def offset(moment: float) -> float:
        ahead = abs(moment) < _DATED and datetime.fromtimestamp(moment, own).utcoffset()
        return ahead.total_seconds() if ahead else 0.0

    return np.array([1000 * (moment + offset(moment)) for moment in seconds], float)


def date_axis(run: Run) -> dict[str, Any]:
    return axis(f"time ({zone(run)})", type="date")


class Timeline(NamedTuple):
    """`field` is the one of a summary that places it."""

    run: Run
    field: str
    title: str

    @classmethod
    def of(cls, runs: Sequence[Run], count: str = "learned", title: str = "") -> "Timeline":
        """A job without --time is rebuilt by the broker's clock, which its reports are near to."""
        if all(map(_time_passes, runs)):
            return cls(runs[0], "event_time", "")
        if len(runs) == 1 and runs[0].reported.revisions[1:]:
            return cls(runs[0], "time", "")
        return cls(runs[0], count, title or "samples learned")

    def places(self, summaries: Sequence[Summary]) -> np.ndarray:
        places = np.array([summary[self.field] for summary in summaries], float)
        return places if self.title else on_the_clock(self.run, np.fmax.accumulate(places))

    def axis(self) -> dict[str, Any]:
        return count_axis(self.title) if self.title else date_axis(self.run)

    def skipped(self) -> list[dict[str, Any]]:
        """The stretches of --skip, as Plotly's shapes."""
        if self.title or not self.run.settings:
            return []
        style = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
        style |= {"fillcolor": "rgba(230,159,0,0.18)", "line": {"width": 0}}
        style |= {"label": {"text": "skipped", "textposition": "top center"}}
        ends = (on_the_clock(self.run, skip).tolist() for skip in Schema(self.run.settings).skips)
        return [style | {"x0": start, "x1": stop} for start, stop in ends]


def _time_passes(run: Run) -> bool:
    summaries = [summary for own in run.reported.revisions for summary in own]
    times = [summary["event_time"] for summary in summaries if summary["event_time"] is not None]
    return len(set(np.maximum.accumulate(times or [0]))) > 1

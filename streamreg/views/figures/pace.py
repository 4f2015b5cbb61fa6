"""Whether a worker keeps up."""

from collections.abc import Sequence

from streamreg.views.figures.style import axis, count_axis, figure, line
from streamreg.views.layout import Panel
from streamreg.views.run import Pace

_PLOTS = {
    "rows_per_second": ("Throughput", "records a second"),
    "lag": ("Lag", "offsets of input"),
    "waiting": ("Waiting for a label", "records"),
}


def pace(history: Sequence[Pace]) -> list[Panel]:
    milliseconds = [1000 * moment.time for moment in history]
    return [
        Panel(
            title,
            f"{unit.capitalize()}. Times are UTC.",
            figure=figure(
                [line(milliseconds, [getattr(moment, name) for moment in history], unit)],
                axis(type="date", nticks=4, tickformat="%H:%M:%S", hoverformat="%d %b %H:%M:%S"),
                count_axis(rangemode="tozero", minallowed=0, nticks=5),
            ),
        )
        for name, (title, unit) in _PLOTS.items()
        if history and getattr(history[-1], name) is not None
    ]

"""A series on the calendar with its next steps, and the backtest's scores by lead."""

from typing import Any

import numpy as np

from streamreg.data.times import spelt_exactly
from streamreg.model import forecasts
from streamreg.views.figures.samples import interval_name
from streamreg.views.figures.style import BLUE, GREY, INK, Trace, axis, band, figure, line
from streamreg.views.layout import Panel
from streamreg.views.run import FittedModel, Run, key_hash

_HORIZONS, _LEAST_STEPS = 4, 60  # of the past that is shown
_MOST_BANDS = 4


def fan(run: Run, fitted: FittedModel) -> Panel | None:
    model, key = fitted.model, key_hash(fitted.key)
    if not model or not (message := forecasts.message(model, key)):
        return None
    steps, (times, labels) = message["forecasts"], forecasts.past(model, key)
    shown = min(max(_HORIZONS * len(steps), _LEAST_STEPS), len(labels))
    dates = [*map(spelt_exactly, times[-shown:].tolist()), *(step["time"] for step in steps)]
    x = np.arange(shown, len(dates))
    traces = band(x, _column(steps, "lower"), _column(steps, "upper"), interval_name(run))
    quantiles = [step["quantiles"] for step in steps]
    levels = list(quantiles[0])
    pairs = list(zip(levels, levels[::-1], strict=True))[: len(levels) // 2]
    for low, high in pairs[:: -(-len(pairs) // _MOST_BANDS) or 1]:
        traces += band(x, _column(quantiles, low), _column(quantiles, high), f"{low} to {high}")
    traces += [line(x, _column(steps, "mean"), "forecast")]
    traces += [line(np.arange(shown), labels[-shown:], "outcome", INK, width=1.2)]
    dated = [trace | {"x": [dates[int(n)] for n in trace["x"]]} for trace in traces]
    note = f"The next {len(steps):,} steps of {message['step']}. Times are in UTC."
    return Panel("Forecast", note, figure(dated, axis(type="date"), axis(run.targets[0])))


def by_lead(run: Run) -> list[Panel]:
    scores = {
        int(lead): own
        for lead, own in run.summary["forecasts"]["by_lead"].items()
        if own["samples"]
    }
    if not scores:
        return []

    def panel(measure: str, title: str, note: str, *more: Trace, **y: Any) -> Panel:
        ours, naive = scores.values(), [own["seasonal_naive"] for own in scores.values()]
        traces = [line([*scores], _column(ours, measure), "forecast", BLUE)]
        traces += [line([*scores], _column(naive, measure), "seasonal naive", GREY), *more]
        return Panel(
            f"{title} by lead",
            note,
            figure(traces, axis("steps ahead", tickformat=",d"), axis(**y)),
        )

    promised = (
        [line([*scores], [run.level] * len(scores), "promised", INK, dash="dot")]
        if run.level
        else []
    )
    return [
        panel(
            "mae",
            "Mean absolute error",
            "Of forecasts that were made so far ahead.",
            rangemode="tozero",
        ),
        panel(
            "quantile_loss",
            "Quantile loss",
            "The mean pinball loss of the quantiles.",
            rangemode="tozero",
        ),
        panel(
            "coverage",
            "Coverage",
            "The share of outcomes inside the interval.",
            *promised,
            tickformat=".0%",
        ),
    ]


def _column(rows: Any, name: str) -> np.ndarray:
    return np.array([row[name] for row in rows], float)

"""The latest predictions beside their outcomes."""

from collections.abc import Sequence

import numpy as np

from streamreg.views.figures import style
from streamreg.views.figures.style import BLUE, GREY, ORANGE, axis, band, dots, figure, line
from streamreg.views.history import Sample, column
from streamreg.views.layout import Panel
from streamreg.views.run import Run

_LATEST = 100
_SCATTERED = 1500
_BINS = 40


def interval_name(run: Run) -> str:
    return f"{run.level * 100:g}% interval" if run.level else "interval"


def predictions(run: Run, samples: Sequence[Sample]) -> Panel | None:
    if run.confusions or not (samples := samples[-_LATEST:]):
        return None
    x, outcome = column(samples, "sample"), column(samples, "outcome")
    x_axis = axis("sample", tickformat=",d")
    if gaps := (np.diff(x) != 1).any():  # one key's samples, or those of several tasks
        x, x_axis = np.arange(1.0, len(x) + 1), axis("samples, oldest first", tickformat=",d")
    if run.binary:
        traces = by_answer(x, column(samples, "probability"), outcome, size=6)
        y_axis = axis(f"probability of {run.targets[0]}", range=[-0.04, 1.04], tickformat=".0%")
        note = "The probability given before the label came, coloured by the label."
    else:
        mean, lower, upper = (column(samples, name) for name in ("mean", "lower", "upper"))
        traces = band(x, lower, upper, interval_name(run), shape="hvh")
        traces += [line(x, mean, "predicted", width=1.2, shape="hvh"), dots(x, outcome, "outcome")]
        bulk = np.r_[mean, lower, upper]
        bulk = np.nanquantile(bulk, [0.02, 0.98]) if np.isfinite(bulk).any() else outcome
        y_axis = axis(run.targets[0], range=style.padded_range(np.r_[outcome, bulk], 0.08))
        note = "Each was made before its label came."
    note += " Samples between these may be left out." if gaps else ""
    return Panel("Latest predictions", note, figure(traces, x_axis, y_axis))


def by_answer(x: np.ndarray, y: np.ndarray, outcome: np.ndarray, **marker: object) -> list:
    answers = (outcome == 1, "yes", BLUE), (outcome == 0, "no", ORANGE)
    return [dots(x[chosen], y[chosen], name, colour, **marker) for chosen, name, colour in answers]


def residual_scatter(run: Run) -> Panel | None:
    if run.is_classifier or not (samples := run.samples[-_SCATTERED:]):
        return None
    mean = column(samples, "mean")
    residuals = column(samples, "outcome") - mean
    if not (known := np.isfinite(residuals)).any():
        return None
    x_axis = axis("predicted", range=style.padded_range(_bulk(mean[known]), 0.1))
    y_axis = axis("outcome − predicted", range=style.padded_range(_bulk(residuals[known]), 0.3))
    y_axis |= {"zeroline": True, "zerolinecolor": GREY}
    return Panel(
        "Residuals by prediction",
        "A bend suggests a missing field, or a --basis for a linear model.",
        figure([dots(mean, residuals, "residual", BLUE, opacity=0.35)], x_axis, y_axis),
    )


def residual_histogram(run: Run) -> Panel | None:
    outcome = column(run.samples, "outcome")
    residuals = outcome - column(run.samples, "probability" if run.binary else "mean")
    if run.confusions or not (known := np.isfinite(residuals)).any():
        return None
    residuals, outcome = residuals[known], outcome[known]
    note = f"Of {len(residuals):,} recent samples."
    if run.binary:
        low, high = -1.0, 1.0
        groups = [(outcome == 1, "yes", BLUE), (outcome == 0, "no", ORANGE)]
    else:
        low, high = _bulk(residuals)
        groups = [(np.ones(len(residuals), bool), "samples", BLUE)]
        note += " The end bars hold outliers."
    edges = np.linspace(low, high if high > low else low + max(abs(low), 1), _BINS + 1)
    traces = [
        {
            "type": "bar",
            "x": style.values((edges[1:] + edges[:-1]) / 2),
            "y": np.histogram(residuals[chosen].clip(low, high), edges)[0].tolist(),
            "name": name,
            "marker": {"color": colour, "opacity": 0.8},
        }
        for chosen, name, colour in groups
    ]
    x_axis = axis("outcome − " + ("probability" if run.binary else "predicted"), showgrid=False)
    plot = figure(traces, x_axis, axis("samples"), bargap=0.08, barmode="stack")
    return Panel("Residuals", note, plot)


def _bulk(numbers: np.ndarray) -> np.ndarray:
    return np.quantile(numbers, [0.005, 0.995])

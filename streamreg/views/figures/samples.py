"""The latest predictions beside their outcomes."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from streamreg.pipeline.metrics import baseline_rule
from streamreg.views.figures import style
from streamreg.views.figures.style import BLUE, GREY, ORANGE, axis, band, dots, figure, line
from streamreg.views.figures.timeline import date_axis, on_the_clock
from streamreg.views.layout import Panel, rule_name
from streamreg.views.progress import GAP, Sample, column
from streamreg.views.run import Run, of_key

_LATEST, _OF_A_KEY = 100, 400
_SCATTERED = 1500
_BINS = 40
_PAUSE = 5  # times a long step between samples


def interval_name(run: Run) -> str:
    return f"{run.level * 100:g}% interval" if run.level else "interval"


def predictions(run: Run, key: str | None = None) -> Panel | None:
    """Of one key, or else of the stream."""
    series = of_key(run.reported.series, key) if key else run.reported.series
    stretches = [list(own) for is_gap, own in groupby(series, GAP.__eq__) if not is_gap]
    if run.has_classes or not stretches:
        return None
    times = [one.time for one in series[-_OF_A_KEY:] if one is not GAP]
    is_timed = None not in times and len(set(times)) > 1
    if is_pooled := is_timed and not run.binary and 2 * len(set(times)) < len(times):
        stretches = [*map(_pooled_by_time, stretches)]
    most, samples = _OF_A_KEY if key else _LATEST, list[Sample]()
    for own in stretches[-most:]:
        samples += [GAP, *sorted(own[-most:], key=lambda one: (one.time or 0) * is_timed)]
    samples = samples[1:][-most:]
    has_gaps, samples = GAP in samples, _with_pauses(samples) if is_timed else samples
    x, x_axis = column(samples, "sample"), axis("sample", tickformat=",d")
    if is_timed:
        x = on_the_clock(run, column(samples, "time"))
        apart = np.abs(x - np.nanmedian(x))
        usual = x[apart <= 20 * np.nanquantile(apart, 0.9)]  # one record may be dated 2099
        x_axis = date_axis(run) | {"range": style.padded_range(usual, 0.02)}
    elif (np.diff(x) != 1).any():  # one key's samples, or those of several tasks
        x, x_axis = np.arange(1.0, len(x) + 1), axis("samples, oldest first", tickformat=",d")
    outcome = column(samples, "outcome")
    if run.binary:
        traces = by_answer(x, column(samples, "probability"), outcome, size=6)
        y_axis = axis(f"probability of {run.targets[0]}", range=[-0.04, 1.04], tickformat=".0%")
        note = "The probability given before the label came, coloured by the label."
    else:
        mean, lower, upper = (column(samples, name) for name in ("mean", "lower", "upper"))
        traces = band(x, lower, upper, interval_name(run))
        note = "Each was made before its label came."
        if np.isfinite(baseline := column(samples, "baseline")).any():
            traces.append(line(x, baseline, "baseline", GREY, width=1, dash="dot"))
            note += f" The baseline is {rule_name(baseline_rule(run.summary))}."
        traces += [line(x, mean, "predicted", width=1.2), dots(x, outcome, "outcome")]
        bulk = np.r_[mean, lower, upper]
        bulk = np.nanquantile(bulk, [0.02, 0.98]) if np.isfinite(bulk).any() else []
        shown = np.r_[outcome[np.isfinite(outcome)], bulk]
        y_axis = axis(run.targets[0], range=style.padded_range(shown, 0.08))
    note += " Samples that share a time are averaged." * is_pooled
    note += " Gaps are samples that came too fast to be reported." * has_gaps
    return Panel("Latest predictions", note, figure(traces, x_axis, y_axis))


def _with_pauses(samples: Sequence[Sample]) -> list[Sample]:
    """A line across a night or an outage would show predictions that were never made."""
    steps = np.nan_to_num(np.diff(column(samples, "time"), prepend=np.nan))
    pauses = (steps > _PAUSE * np.quantile(steps, 0.9)).tolist()
    return [
        one for own, pause in zip(samples, pauses, strict=True) for one in [GAP] * pause + [own]
    ]


def _pooled_by_time(samples: Sequence[Sample]) -> list[Sample]:
    """Many that share a time, as the keys of a panel do, would hide each other."""
    times, places = np.unique(column(samples, "time"), return_inverse=True)

    def means(name: str) -> list[float]:
        is_known = np.isfinite(values := column(samples, name))
        sums, counts = (np.bincount(places, own) for own in (np.nan_to_num(values), is_known))
        return (sums / np.where(counts, counts, np.nan)).tolist()

    rows = zip(times.tolist(), *map(means, ("outcome", "mean", "baseline")), strict=True)
    return [Sample(time=time, outcome=y, mean=mean, baseline=rule) for time, y, mean, rule in rows]


def by_answer(x: np.ndarray, y: np.ndarray, outcome: np.ndarray, **marker: object) -> list:
    answers = (outcome == 1, "yes", BLUE), (outcome == 0, "no", ORANGE)
    return [dots(x[chosen], y[chosen], name, colour, **marker) for chosen, name, colour in answers]


def residual_scatter(run: Run) -> Panel | None:
    if run.is_classifier or not (samples := run.scored[-_SCATTERED:]):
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
    outcome = column(run.scored, "outcome")
    residuals = outcome - column(run.scored, "probability" if run.binary else "mean")
    if run.has_classes or not (known := np.isfinite(residuals)).any():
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

"""How well a run has done: its predictions' scores, and whether its worker keeps up.

Each plot of a score takes one run, or several to compare.
"""

from collections.abc import Sequence

import numpy as np

from streamreg.pipeline.metrics import scored_samples
from streamreg.views.figures import style
from streamreg.views.figures.style import GREY, PALETTE, axis, count_axis, figure, line
from streamreg.views.history import downsample
from streamreg.views.layout import Panel
from streamreg.views.run import Run, Throughput, score

Coloured = Sequence[tuple[Run, str]]
_STRETCHES = 80
_THROUGHPUT_PLOTS = {
    "rows_per_second": ("Throughput", "records a second"),
    "lag": ("Lag", "offsets of input"),
    "waiting": ("Waiting for a label", "records"),
}


def alone(run: Run) -> Coloured:
    return [(run, PALETTE[0])]


def stretch_means(run: Run, target: str, *path: str) -> tuple[np.ndarray, np.ndarray]:
    """The end of each stretch of samples, and a cumulative score's mean over that stretch alone."""
    points = [(s["learned"], score(s, target, *path), scored_samples(s)) for s in run.summaries]
    # Reports from before the target's type was settled have other scores.
    if not (points := [point for point in points if point[1] is not None]):
        return np.zeros(0), np.zeros(0)
    # A view that begins late in a long stream leaves out the stretch that it did not see.
    if len(points) == 1 or points[0][0] <= points[-1][0] / 2:
        points.insert(0, (0, 0.0, 0))
    kept = np.array(downsample(points, lambda point: point[0], _STRETCHES), float)
    ends = kept[:, 0]
    if len(ends) > 2 and ends[-1] - ends[-2] < (ends[-1] - ends[0]) / _STRETCHES:
        kept = np.delete(kept, -2, axis=0)  # a short stretch is noisy
    ends, means, counts = kept[np.diff(kept[:, 2], prepend=-1) != 0].T  # but for the warm-up's
    return ends[1:], np.maximum(np.diff(counts * means) / np.diff(counts), 0)


def error(runs: Coloured, target: str) -> Panel | None:
    traces, tops = [], []
    lasting = [pair for pair in runs if len(stretch_means(pair[0], target, pair[0].loss)[0]) > 1]
    if not lasting:
        return None
    for run, colour in lasting:
        x, y = stretch_means(run, target, run.loss)
        traces.append(line(x, y, _name(run, runs), colour))
        tops.append((style.settled_range(x, y, 0 * y) or [0, 0])[1])
    first = lasting[0][0]
    x, y = stretch_means(first, target, "baseline", first.loss)
    whose = "" if len(runs) == 1 else f", in {first.name}"
    traces.append(line(x, y, "naive", GREY, dash="dot"))
    top = max(*tops, (style.settled_range(x, y, 0 * y) or [0, 0])[1])
    y_axis = axis(first.loss_name.lower(), range=[0, top] if top else None)
    return Panel(
        _titled("Error over time", first, target),
        f"Each point covers the samples since the last. Naive is the best simple rule{whose}.",
        figure(traces, count_axis("samples learned"), y_axis, hovermode="x unified"),
    )


def coverage(runs: Coloured, target: str) -> Panel | None:
    traces, shares = [], []
    bounded = [pair for pair in runs if score(pair[0].summary, target, "coverage") is not None]
    for run, colour in (pair for pair in bounded if len(pair[0].summaries) > 1):
        x = [summary["learned"] for summary in run.summaries]
        recent, overall = (
            np.array([score(summary, target, *path) for summary in run.summaries], float)
            for path in (["recent", "coverage"], ["coverage"])
        )
        traces.append(line(x, recent, "recent" if len(runs) == 1 else run.name, colour))
        if len(runs) == 1:
            traces.append(line(x, overall, "overall", style.INK, width=1))
        shares += style.settled_range(x, recent, overall) or [overall[-1]]
    if not traces:
        return None
    ends = [min(trace["x"][0] for trace in traces), max(trace["x"][-1] for trace in traces)]
    for level in sorted({run.level for run, _ in bounded if run.level}):
        traces.append(line(ends, [level, level], f"promised {level * 100:g}%", GREY, dash="dot"))
        shares.append(level)
    shown = [max(min(shares) - 0.05, 0), min(max(shares) + 0.05, 1.005)]
    y_axis = axis("outcomes covered", tickformat=".0%", hoverformat=".1%", range=shown)
    return Panel(
        _titled("Coverage", runs[0][0], target),
        "Outcomes inside their interval. Recent: about the last 500.",
        figure(traces, count_axis("samples learned"), y_axis, hovermode="x unified"),
    )


def reliability(runs: Coloured) -> Panel | None:
    traces = []
    for run, colour in runs:
        if bins := [row for row in run.reliability if row[0]]:
            counts, predicted, true = np.array(bins).T
            traces.append(
                line(predicted / counts, true / counts, _name(run, runs), colour)
                | {
                    "mode": "lines+markers",
                    "marker": {"size": style.values(5 + 11 * np.sqrt(counts / counts.max()))},
                    "customdata": style.values(counts),
                    "hovertemplate": "said %{x:.1%}, was %{y:.1%}, in %{customdata:,} samples",
                }
            )
    if not traces:
        return None
    traces.append(line([0, 1], [0, 1], "perfect", GREY, dash="dot"))
    scale = {"range": [-0.04, 1.04], "tickformat": ".0%"}
    return Panel(
        "Reliability",
        "How often the answer was yes, by predicted probability. Larger dots hold more samples.",
        figure(traces, axis("predicted probability", **scale), axis("share of yes", **scale)),
    )


def honesty(runs: Coloured, target: str) -> Panel | None:
    first = runs[0][0]
    if not first.is_classifier:
        return coverage(runs, target)
    return reliability(runs) if target == first.targets[0] else None


def _name(run: Run, runs: Coloured) -> str:
    return run.summary["model"] if len(runs) == 1 else run.name


def _titled(title: str, run: Run, target: str) -> str:
    return f"{title}: {target}" if len(run.targets) > 1 else title


def throughput(history: Sequence[Throughput]) -> list[Panel]:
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
        for name, (title, unit) in _THROUGHPUT_PLOTS.items()
        if history and getattr(history[-1], name) is not None
    ]

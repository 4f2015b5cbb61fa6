"""How well a run has done: its predictions' scores, and whether its worker keeps up.

Each plot of a score takes one run, or several to compare.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from streamreg.pipeline.metrics import scored_samples
from streamreg.views.downsampling import downsample
from streamreg.views.figures import style
from streamreg.views.figures.style import GREY, PALETTE, Trace, axis, count_axis, figure, line
from streamreg.views.figures.timeline import Timeline
from streamreg.views.layout import Panel
from streamreg.views.outputs import Summary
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


def stretch_means(
    summaries: Sequence[Summary], target: str, *path: str
) -> tuple[list[Summary], np.ndarray]:
    """The end of each stretch of samples, and a cumulative score's mean over that stretch alone."""
    # Reports from before the target's type was settled have other scores.
    if not (scored := [s for s in summaries if score(s, target, *path) is not None]):
        return [], np.zeros(0)
    kept = downsample(scored, lambda summary: summary["learned"], _STRETCHES)
    ends = [summary["learned"] for summary in kept]
    if len(ends) > 2 and ends[-1] - ends[-2] < (ends[-1] - ends[0]) / _STRETCHES:
        del kept[-2]  # a short stretch is noisy
    kept = list({scored_samples(summary): summary for summary in kept}.values())
    counts, means = np.array([(scored_samples(s), score(s, target, *path)) for s in kept]).T
    means = np.maximum(np.diff(counts * means, prepend=0) / np.diff(counts, prepend=0), 0)
    # The first stretch is all of a past that was rebuilt, or that a late view did not see.
    first = int(kept[0].get("revision", 0) > 0 or (len(kept) > 1 and ends[0] > ends[-1] / 2))
    return kept[first:], means[first:]


def error(runs: Coloured, target: str) -> Panel | None:
    first, timeline = runs[0][0], Timeline.of([run for run, _ in runs])

    def curve(summaries: Sequence[Summary], name: str, colour: str, *whose: str) -> Trace:
        ends, means = stretch_means(summaries, target, *whose, first.loss)
        return line(timeline.places(ends), means, name, colour, dash="dot" if whose else "solid")

    if first.reported.revisions[1:] and len(runs) == 1:
        alike = [own for own in first.reported.revisions if own[-1]["target"] == first.target]
        traces = [*_rebuilt_past(alike, target, first.loss, timeline)]
        for own, colour in zip(alike[::-1], PALETTE, strict=False):
            traces.append(curve(own, f"revision {own[-1].get('revision', 0)}", colour))
    else:
        traces = [curve(run.summaries, _name(run, runs), colour) for run, colour in runs]
    if not any(trace["x"][1:] for trace in traces):
        return None
    traces.append(curve(first.summaries, "baseline", GREY, "baseline"))
    traces = [trace for trace in traces if trace["x"]]
    ranges = (style.settled_range(own["x"], own["y"], np.zeros(len(own["y"]))) for own in traces)
    top = max(shown[1] if shown else 0 for shown in ranges)
    y_axis = axis(first.loss_name.lower(), range=[0, top] if top else None)
    return Panel(
        _titled("Error over time", first, target),
        "Each point covers the samples since the last. The baseline is the best simple rule.",
        figure(traces, timeline.axis(), y_axis, hovermode="x unified", shapes=timeline.skipped()),
    )


def _rebuilt_past(
    revisions: Sequence[Sequence[Summary]], target: str, loss: str, timeline: Timeline
) -> Iterator[Trace]:
    """The mean that the latest revision had when it took over, beside that of the one before."""
    if len(revisions) > 1:
        before, after = revisions[-2:]
        span = timeline.places([before[0], after[0]])
        means = ("before", before[-1], PALETTE[1]), ("as rebuilt", after[0], PALETTE[0])
        for name, summary, colour in means:
            if (mean := score(summary, target, loss)) is not None:
                yield line(span, [mean, mean], f"mean {name}", colour, dash="dash", width=1)


def coverage(runs: Coloured, target: str) -> Panel | None:
    traces, shares, timeline = [], [], Timeline.of([run for run, _ in runs])
    bounded = [pair for pair in runs if score(pair[0].summary, target, "coverage") is not None]
    for run, colour in (pair for pair in bounded if len(pair[0].summaries) > 1):
        x = timeline.places(run.summaries)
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
    ends = np.nanquantile([x for trace in traces for x in trace["x"]], [0, 1])
    for level in sorted({run.level for run, _ in bounded if run.level}):
        traces.append(line(ends, [level, level], f"promised {level * 100:g}%", GREY, dash="dot"))
        shares.append(level)
    shown = [max(min(shares) - 0.05, 0), min(max(shares) + 0.05, 1.005)]
    y_axis = axis("outcomes covered", tickformat=".0%", hoverformat=".1%", range=shown)
    return Panel(
        _titled("Coverage", runs[0][0], target),
        "Outcomes inside their interval. Recent: about the last 500.",
        figure(traces, timeline.axis(), y_axis, hovermode="x unified"),
    )


def reliability(runs: Coloured) -> Panel | None:
    traces = []
    for run, colour in runs:
        if bins := [row for row in run.reported.reliability if row[0]]:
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

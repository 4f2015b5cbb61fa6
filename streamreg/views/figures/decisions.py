"""What a job that decides has earned, what it has chosen, and what its policy is worth."""

import numpy as np

from streamreg.views.downsampling import downsample
from streamreg.views.figures import style
from streamreg.views.figures.style import GREY, PALETTE, axis, figure, line
from streamreg.views.figures.timeline import Timeline
from streamreg.views.layout import Panel, Table, TableColumn, Tile, number, percent, sentence
from streamreg.views.outputs import Summary
from streamreg.views.run import Run

_STRETCHES = 40


def tiles(run: Run) -> list[Tile]:
    value = run.summary["policy_value"]
    known = value["estimate"] is not None
    reach = f"{number(value['lower'])} to {number(value['upper'])}" if known else "no estimate"
    return [
        Tile("Mean reward", number(run.summary["mean_reward"]), "of the actions taken"),
        Tile("Policy's value", number(value["estimate"]), reach),
    ]


def panels(run: Run) -> list[Panel | None]:
    return [_reward(run), _value(run), _shares(run), _actions(run)]


def _stretches(run: Run, count: str) -> list[Summary]:
    kept = downsample([*run.summaries], lambda summary: summary[count], _STRETCHES)
    ends = np.array([summary[count] for summary in kept])
    return [kept[n] for n in np.flatnonzero(np.diff(ends, prepend=0) > 0)]


def _reward(run: Run) -> Panel | None:
    if not (summaries := _stretches(run, "learned")):
        return None
    counts, means = np.array([(s["learned"], s["mean_reward"]) for s in summaries]).T
    latest = np.diff(counts * means, prepend=0) / np.diff(counts, prepend=0)
    x = (timeline := Timeline.of([run], "learned", "rewards learned")).places(summaries)
    traces = [line(x, latest, "lately", PALETTE[0]), line(x, means, "overall", GREY)]
    return Panel(
        "Reward over time",
        "Of the actions that were taken. Each point of the first line covers those since the last.",
        figure(traces, timeline.axis(), axis("mean reward"), hovermode="x unified"),
    )


def _value(run: Run) -> Panel | None:
    title, latest = "The policy's value", run.summary["policy_value"]
    if latest["estimate"] is None:
        return Panel(title, sentence(f"there is no estimate, since {latest.get('reason')}"))
    known = [s for s in _stretches(run, "learned") if s["policy_value"]["estimate"] is not None]
    x = (timeline := Timeline.of([run], "learned", "rewards learned")).places(known)
    names = "estimate", "lower", "upper", "logged"
    ours, lower, upper, logged = np.array([[s["policy_value"][n] for s in known] for n in names])
    traces = [line(x, ours, "the model's policy", PALETTE[0]), line(x, logged, "logged", GREY)]
    for name, bound in ("lower", lower), ("upper", upper):
        traces.append(line(x, bound, name, PALETTE[0], dash="dot", width=1) | {"showlegend": False})
    shown = style.settled_range(x, np.minimum(lower, logged), np.maximum(upper, logged))
    return Panel(
        title,
        "The mean reward that the model's own choices would have had so far, with its interval.",
        figure(traces, timeline.axis(), axis("mean reward", range=shown), hovermode="x unified"),
    )


def _shares(run: Run) -> Panel | None:
    summaries, names = _stretches(run, "predicted"), [*run.summary["actions"]][: len(PALETTE)]
    if not summaries[1:]:
        return None
    x = np.array([summary["predicted"] for summary in summaries])
    traces, timeline = [], Timeline.of([run], "predicted", "decisions")
    for name, colour in zip(names, PALETTE, strict=False):
        counts = np.array([summary["actions"].get(name, np.nan) for summary in summaries])
        counts[0] = np.nan_to_num(counts[0])
        shares = np.diff(counts, prepend=0) / np.diff(x, prepend=0)
        traces.append(line(timeline.places(summaries), shares.clip(0, 1), name, colour))
    y_axis = axis("share of decisions", tickformat=".0%", hoverformat=".1%", rangemode="tozero")
    return Panel(
        "Each action's share",
        "Of the commonest actions, among the decisions since the point before.",
        figure(traces, timeline.axis(), y_axis, hovermode="x unified"),
    )


def _actions(run: Run) -> Panel | None:
    if not (counts := dict(sorted(run.summary["actions"].items(), key=lambda pair: -pair[1]))):
        return None
    columns = [
        TableColumn("Action"),
        TableColumn("Taken", "number"),
        TableColumn("Share", "number"),
    ]
    total = sum(counts.values())
    rows = [[name, f"{count:,}", percent(count / total)] for name, count in counts.items()]
    return Panel("Actions", table=Table(columns, rows, [*counts.values()]))

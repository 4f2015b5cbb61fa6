"""One model's weights, now and over time, and the figures that it sets for itself."""

from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streamreg.views.downsampling import downsample
from streamreg.views.figures import style
from streamreg.views.figures.style import GREY, axis, band, count_axis, figure, line
from streamreg.views.layout import Panel, Section, Table, TableColumn, number, present

Message = Mapping[str, Any]

_Z = NormalDist().inv_cdf(0.95)
_PLOTTED, _LISTED, _POINTS = 12, 100, 100
_ENCODED = "=(any)"  # such a weight is of a category's mean label, and tells a reader nothing
_NOT_FIGURES = ("key", "mae", "log_loss")
_FIGURES = {
    "alpha": "α, the prior's precision",
    "beta": "β, the noise's precision",
    "noise": "Noise, as a standard deviation",
    "drift": "Drift rate",
    "tree_share": "The trees' share of the answer",
    "log_evidence": "Log evidence",
}


class Weight(NamedTuple):
    mean: float | None
    std: float | None


def by_name(message: Message) -> dict[str, Weight]:
    """With several targets or classes, a weight's name begins with its target's or class's."""

    def flat(values: Message) -> dict[str, Any]:
        if not any(isinstance(value, dict) for value in values.values()):
            return dict(values)
        return {f"{t}: {name}": v for t, own in values.items() for name, v in own.items()}

    stds = flat(message.get("std", {}))
    means = flat(message.get("weights", {})).items()
    return {n: Weight(mean, stds.get(n)) for n, mean in means if not n.endswith(_ENCODED)}


def clearest(history: Sequence[Mapping[str, Weight]], count: int) -> list[str]:
    """Those that stay furthest from zero, in standard deviations if any. In their own order."""
    strength = dict.fromkeys(history[-1], 0.0)
    for weights in history[len(history) // 2 :]:  # not the last alone, lest a live page flicker
        for name in weights.keys() & strength.keys():
            strength[name] += abs(weights[name].mean or 0) / (weights[name].std or 1)
    chosen = set(sorted(strength, key=lambda name: -strength[name])[:count])
    return [name for name in strength if name in chosen]


def over_time(messages: Sequence[Message]) -> list[Section]:
    if len(messages := downsample(messages, lambda message: message["version"], _POINTS)) < 2:
        return []
    x, history = [message["version"] for message in messages], list(map(by_name, messages))
    names, unknown = clearest(history, _PLOTTED), Weight(None, None)
    panels = [_weight(name, x, [then.get(name, unknown) for then in history]) for name in names]
    note = "By samples learned" + (", with 90% credible bands." if "std" in messages[-1] else ".")
    figures = [
        _figure(name, x, [message.get(name) for message in messages])
        for name, value in messages[-1].items()
        if isinstance(value, float) and name not in _NOT_FIGURES
    ]
    return [
        Section("Weights over time", panels, note + _among(names, history[-1]), "small"),
        Section("What the model sets for itself", figures[:_PLOTTED], "", "small"),
    ]


def say_something(message: Message) -> bool:
    """Intercepts alone do not, where the model also has parts that are not linear."""
    return "importance" not in message or any(not n.endswith("intercept") for n in by_name(message))


def only(message: Message, shared: Collection[str], are_shared: bool) -> Message:
    """With just the weights that are shared, or just the others."""

    def kept(values: Message) -> Message:
        return {
            name: kept(value) if isinstance(value, dict) else value
            for name, value in values.items()
            if isinstance(value, dict) or (name in shared) == are_shared
        }

    return {**message, "weights": kept(message.get("weights", {}))}


def tables(message: Message, shared: Collection[str]) -> list[Panel]:
    own = f"In your units, after {message['version']:,} samples."
    own += " They are only the linear part of the model." * ("tree_share" in message)
    others = "Learned from other keys: this one has not had these values, or they have not varied."
    return present(
        [
            _table("Latest weights", own, only(message, shared, False)),
            _table("Shared weights", others, only(message, shared, True)),
        ]
    )


def _table(title: str, note: str, message: Message) -> Panel | None:
    if not (weights := by_name(message)):
        return None
    names, columns = (
        clearest([weights], _LISTED),
        [TableColumn("Feature"), TableColumn("Weight", "number")],
    )
    rows = [[name, number(weights[name].mean)] for name in names]
    if "std" in message:
        columns += [TableColumn("Std", "number"), TableColumn("90% credible interval", "number")]
        for row, name in zip(rows, names, strict=True):
            row += [number(weights[name].std), _interval(weights[name])]
    return Panel(title, note + _among(names, weights), table=Table(columns, rows))


def _interval(weight: Weight) -> str:
    if weight.mean is None or weight.std is None:
        return number(None)
    return f"{number(weight.mean - _Z * weight.std)} to {number(weight.mean + _Z * weight.std)}"


def _among(names: Sequence[str], weights: Mapping[str, Weight]) -> str:
    if len(names) == len(weights):
        return ""
    return f" The {len(names)} of {len(weights):,} that are most clearly not zero."


def _weight(name: str, x: list[int], history: Sequence[Weight]) -> Panel:
    mean, std = np.array(history, float).T
    low, high = mean - _Z * std, mean + _Z * std
    traces = [*band(x, low, high, "90%"), line(x, mean, "weight")]
    shown = style.settled_range(x, mean, low, high)
    y_axis = axis(range=shown, zeroline=True, zerolinecolor=GREY, nticks=5)
    plot = figure(traces, count_axis(nticks=5), y_axis, showlegend=False, hovermode="x unified")
    return Panel(name, figure=plot)


def _figure(name: str, x: list[int], history: Sequence[float | None]) -> Panel:
    kind, _, target = name.partition(".")
    y = np.array(history, float)
    y_axis = axis(range=style.settled_range(x, y), nticks=5)
    if kind in ("alpha", "beta") and np.nanmax(y) > 100 * np.nanmin(y) > 0:
        decades = np.log10(np.nanmax(y) / np.nanmin(y))
        y_axis = axis(type="log", dtick=int(np.ceil(decades / 4)), minexponent=3)
    plot = figure(
        [line(x, y, kind, style.PALETTE[2])], count_axis(nticks=5), y_axis, showlegend=False
    )
    return Panel(_FIGURES.get(kind, kind) + (f": {target}" if target else ""), figure=plot)

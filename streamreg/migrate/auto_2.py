"""`auto`'s arrays of format 2, where its layers shared a few records, as each layer's own."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from streamreg.compiled import Floats
from streamreg.compiled.struct import within
from streamreg.learners.auto.layer import TIERS
from streamreg.learners.auto.layers.crosses import Crosses
from streamreg.learners.auto.layers.network import Network
from streamreg.learners.auto.learner import Auto
from streamreg.learners.auto.several import AutoSeveral
from streamreg.learners.base import Arrays, Learner


def _each(layer: str, names: str) -> list[str]:
    return [f"{layer}.{name}" for name in names.split()]


# For each number of an old record, in order, the field that it has become, if any.
_STREAM = [
    *("Tally.clock", "", "", "Tally.count"),
    *("Trees.schedule.due", "", "Tally.classes", "Tally.mean"),
    *_each("Scale", "variance low high"),
    *("", "", ""),
    *_each("History", "together apart"),
    *("", "Extrapolation.leads"),
    *_each("Sleep", "quick_loss long_loss"),
    *_each("Probabilities", "sharpness evidence"),
    *_each("Interval", "low_end high_end"),
    *("Changes.recent_error", ""),
    *("Trees.recorded", "Trees.schedule.recording_from"),
]
_SCHEDULE = [*_each("Trees.schedule", "start adoption rows columns scores"), ""]
_KEY = [
    *("", "Tally.count", "Tally.mean"),
    *_each("History", "last second third fast slow time"),
    *("Scale.variance", "TreeInputs.residual", "", "Spread.error"),
    *("LabelTrees.last", "LabelTrees.slow", "Changes.recent_error", ""),
]
# A context followed four outputs. These are its first numbers, and then came the two layers' own.
_CONTEXT = [
    *("Tally.clock", "Scale.unit", "", "", "Spread.key_error"),
    *("Tally.age", "TreeInputs.residual", "", "Interval.group"),
]
_OUTPUTS, _HISTORY, _CHANGES = 4, 14, 14
_SERIAL = 4  # the column that a token's row has gained
_RATIOS, _LINEAR = 10, 5  # the expert that a number has gained, and the one that it starts from
_BASE = -5  # among the experts

_ARRAYS = {
    "seasons": "History.seasons.rows",
    "moments": "Wide.moments",
    "wide": "Wide.weights",
    "effects": "RandomEffects.squares",
    "inputs": "Trees.inputs",
    **{f"forests.{n}": f"Trees.forests.{n}" for n in ("columns", "thresholds", "leaves")},
    **{f"forests.{n}": f"Trees.forests.{n}" for n in ("fill", "gains")},
    **{f"plain.{n}": f"Line.filters.{n}" for n in ("columns", "runs", "m", "p")},
    **{f"recalling.{n}": f"Autoregression.filters.{n}" for n in ("columns", "runs", "m", "p")},
}
_RECORDS = {"seen": "Interval.seen", "screen.start": "Outliers.start"}
_MIXES = {"linear_mix": "LinearBlend", "base_mix": "BaseBlend", "mix": "FinalBlend"}


def shared_arrays(old: Arrays, learner: Learner) -> Arrays:
    return _by_target(_shared, old, learner)


def key_arrays(old: Arrays, learner: Learner) -> Arrays:
    return _by_target(_key, old, learner)


def contexts(learner: Learner) -> Callable[[Floats], Floats]:
    """For predictions that wait. Those of several targets are interleaved."""
    auto, targets = _one(learner), learner.targets

    def convert(old: Floats) -> Floats:
        new = np.zeros((len(old), learner.out_width))
        for t in range(targets):
            new[:, t::targets] = _predictions(old[:, t::targets], auto)
        return new

    return convert


def _one(learner: Learner) -> Auto:
    auto = learner.one if isinstance(learner, AutoSeveral) else learner
    assert isinstance(auto, Auto)
    return auto


def _by_target(convert: Callable[[Arrays, Auto], Arrays], old: Arrays, learner: Learner) -> Arrays:
    if learner.targets == 1:
        return convert(old, _one(learner))
    each = (convert(within(old, str(t)), _one(learner)) for t in range(learner.targets))
    return {f"{t}.{name}": array for t, new in enumerate(each) for name, array in new.items()}


def _shared(old: Arrays, auto: Auto) -> Arrays:
    new = {to: old[name] for name, to in _ARRAYS.items()}
    new |= {to: old[name][0] for name, to in _RECORDS.items()}
    for name, blend in _MIXES.items():
        weights = old[name][:-1]
        if name == "base_mix" and auto.family != "yes-no":
            weights = np.r_[weights, 0.0]
        new |= dict.fromkeys(
            _each(f"{blend}.mix", "weights answers"), np.tile(weights[:, None], TIERS)
        )
        new[f"{blend}.mix.steepness"] = np.full(TIERS, old[name][-1])
    new["Trees.outcomes"] = np.insert(old["outcomes"], 2, 1.0, axis=1)  # each row's weight
    rows = old["values"]  # the trees knew a token by its place
    new["TargetEncoding.table.rows"] = np.insert(rows, _SERIAL, np.arange(len(rows)), axis=1)
    new["TargetEncoding.serials"] = np.array(len(rows) - 1.0)
    (on_base, _, _), (_, unit, start) = old["forests.about"]
    names = [*_STREAM, *_SCHEDULE, *_each("Trees.forests", "on_base unit start")]
    numbers = np.r_[old["stream"][0], old["schedule"][0], on_base, unit, start]
    new |= dict(zip(names, numbers, strict=True))
    if not auto.likelihood.has_classes:
        del new["Tally.classes"]
    new |= _of_a_number(old, new) if auto.likelihood.is_number else {}
    return {name: np.asarray(array) for name, array in new.items() if name}


def _of_a_number(old: Arrays, new: Arrays) -> Arrays:
    low, high, first_scale = new["Scale.low"], new["Scale.high"], new["Outliers.start"][1]
    mean, (reach, count), skew = new["Tally.mean"], old["quantiles"].T, old["corrections"][:, 2]
    size = np.hypot(mean, np.sqrt(new["Scale.variance"]) * (low < 0 < high))
    bias, unit = old["corrections"][:, :2].T
    factor = np.sqrt(old["noise"][0, 0] or 1) * np.exp(old["corrections"][count.argmax(), 4])
    return {
        "Spread.model.filters.m": np.log([[[factor]]]),
        "Scale.size": size,
        "Scale.below": (size - mean) / 2,
        "Scale.latest": mean,
        # The first scale of the labels is what a model that had locked at zero still knows of them.
        "Outliers.peak": max((high - low) / 2, first_scale),
        "Outliers.own_peak": old["screen.tail"][0, 0],
        "Extrapolation.leads": np.array([new["Extrapolation.leads"]]),
        "Interval.groups": np.c_[reach, count, bias, unit, skew],
    }


def _key(old: Arrays, auto: Auto) -> Arrays:
    keys = auto.blank(1)["keys"]
    columns = dict(_columns(auto, "key"))
    _scatter(keys, columns, _KEY, old["records"])
    keys[:, columns["Changes.previous"] :][:, : old["previous"].shape[1]] = old["previous"]
    if "Scale.size" in columns:
        keys[:, columns["Scale.size"]] = np.abs(keys[:, columns["Tally.mean"]])
    keys[:, columns["Slopes"] :][:, : old["slopes"].size] = old["slopes"].ravel()
    return {"keys": keys}


def _predictions(old: Floats, auto: Auto) -> Floats:
    new, columns = np.zeros((len(old), auto.out_width)), dict(_columns(auto, "context"))
    ends = np.cumsum([_OUTPUTS, len(_CONTEXT), _HISTORY, _CHANGES])
    outputs, first, history, changes, rest = np.split(old, ends, axis=1)
    _scatter(new, columns, _CONTEXT, first)
    new[:, : len(auto.outputs)] = outputs[:, : len(auto.outputs)]
    if auto.likelihood.is_number and rest.shape[1]:
        rest = np.insert(rest, _RATIOS, rest[:, _LINEAR], axis=1)
    if rest.shape[1] and not auto.likelihood.has_classes:  # later experts repeat the base
        rest = np.c_[rest, rest[:, [_BASE] * (Network.EXPERTS + Crosses.EXPERTS)]]
    runs = columns["History"], columns["Changes"], auto.layout.end.context
    for start, run in zip(runs, (history, changes, rest), strict=True):
        new[:, start : start + run.shape[1]] = run
    return new


def _columns(auto: Auto, record: str) -> Iterator[tuple[str, int]]:
    """Where each layer's numbers start in a key or a context, and each of its fields."""
    for layer, place in auto.layout.places.items():
        yield layer.__name__, (start := getattr(place, record))
        for name, (_, offset) in getattr(layer, record.upper()).fields.items():
            yield f"{layer.__name__}.{name}", start + offset // 8


def _scatter(new: Floats, columns: Mapping[str, int], names: list[str], old: Floats) -> None:
    for name, column in zip(names, old.T, strict=True):
        if name in columns:  # or the job has no such layer
            new[:, columns[name]] = column

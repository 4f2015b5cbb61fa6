"""River and Vowpal Wabbit on a stream of records, at their defaults and over a grid of settings.

The best of the grid is picked in hindsight, which flatters the peer.
"""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import vowpalwabbit
from river import linear_model, optim, preprocessing

Features = dict[str, float]


class Event(NamedTuple):
    """A sample to predict, or with `label` to learn."""

    sample: int
    key: Any
    x: Features
    label: float | None = None


class Peer(Protocol):
    def predict(self, x: Features) -> float: ...

    def learn(self, x: Features, y: float) -> None: ...


class RiverSgd:
    def __init__(self, binary: bool, scaled: bool, rate: float, intercept_rate: float) -> None:
        kind = linear_model.LogisticRegression if binary else linear_model.LinearRegression
        model = kind(optim.SGD(rate), intercept_lr=intercept_rate)
        self.model: Any = preprocessing.StandardScaler() | model if scaled else model
        self.binary = binary

    def predict(self, x: Features) -> float:
        return self.model.predict_proba_one(x)[True] if self.binary else self.model.predict_one(x)

    def learn(self, x: Features, y: float) -> None:
        self.model.learn_one(x, bool(y) if self.binary else y)


class RiverBayes:
    def __init__(self, smoothing: float | None) -> None:
        self.model = linear_model.BayesianLinearRegression(smoothing=smoothing)

    def predict(self, x: Features) -> float:
        return self.model.predict_one(x | {"constant": 1.0})

    def learn(self, x: Features, y: float) -> None:
        self.model.learn_one(x | {"constant": 1.0}, y)


class Vw:
    def __init__(self, binary: bool, flags: str) -> None:
        link = "--loss_function logistic --link logistic" if binary else ""
        self.model, self.binary = vowpalwabbit.Workspace(f"--quiet {link} {flags}"), binary

    def predict(self, x: Features) -> float:
        return self.model.predict(self._line(x))

    def learn(self, x: Features, y: float) -> None:
        self.model.learn(f"{2 * y - 1 if self.binary else y} {self._line(x)}")

    @staticmethod
    def _line(x: Features) -> str:
        return "| " + " ".join(f"{name}:{value!r}" for name, value in x.items())


Grid = Iterator[tuple[str, Callable[[], Peer]]]  # the peer's default comes first


def river_grid(binary: bool) -> Grid:
    rates = (0.01, 0.1, 0.3, 1.0) if binary else (0.01, 0.003, 0.0001)
    for scaled, rate, intercept in itertools.product((True, False), rates, (0.01, 0.3)):
        name = f"SGD {rate}, intercept {intercept}{'' if scaled else ', unscaled'}"
        yield name, partial(RiverSgd, binary, scaled, rate, intercept)
    for smoothing in () if binary else (None, 0.999, 0.8):
        yield f"Bayesian, smoothing {smoothing}", partial(RiverBayes, smoothing)


def vw_grid(binary: bool) -> Grid:
    decaying = [f"-l {rate}" for rate in (2, 10, 50)]
    constant = [f"-l {rate} --power_t 0" for rate in (0.01, 0.1, 0.5, 2)]
    for flags in ("", "--coin", *decaying, *constant):
        yield flags or "defaults", partial(Vw, binary, flags)


def events_of(
    records: Iterable[dict[str, Any]], target: str, options: dict[str, Any]
) -> list[Event]:
    """The records as a peer takes them: categories spread out, gaps left out, labels joined."""
    key, id_field = options.get("key"), options.get("id")
    unused = {target, key, id_field, options.get("time"), *options.get("ignore", ())}
    events, waiting = [], {}
    for row, record in enumerate(records):
        x = {}
        for name, value in record.items():
            if name in unused or value is None:
                continue
            category = isinstance(value, str) or name in options.get("categorical", ())
            x[f"{name}={value}" if category else name] = 1.0 if category else float(value)
        sample = record[id_field] if id_field else row
        if x:
            waiting[sample] = Event(sample, record.get(key), x)
            events.append(waiting[sample])
        if record.get(target) is not None:
            events.append(waiting.pop(sample)._replace(label=float(record[target])))
    return events


def score(make: Callable[[], Peer], events: list[Event], binary: bool) -> float:
    """Mean absolute error, or log loss, of the issued predictions. Infinite if they diverge."""
    models: dict[Any, Peer] = defaultdict(make)
    issued, losses = {}, []
    with suppress(ArithmeticError, ValueError), warnings.catch_warnings(action="ignore"):
        for sample, key, x, label in events:
            if label is None:
                issued[sample] = models[key].predict(x)
                if not math.isfinite(issued[sample]):
                    return math.inf
                continue
            error = abs(issued.pop(sample) - label)
            losses.append(-math.log(max(1 - error, 1e-15)) if binary else error)
            models[key].learn(x, label)
        return sum(losses) / len(losses)
    return math.inf


def compare(events: list[Event], binary: bool) -> dict[str, dict[str, Any]]:
    """For each peer: its default score, its best score, and the setting that gave that."""
    results = {}
    for peer, grid in (("river", river_grid), ("vw", vw_grid)):
        scores = [(score(make, events, binary), setting) for setting, make in grid(binary)]
        best, setting = min(scores)
        results[peer] = {"default": scores[0][0], "best": best, "setting": setting}
    return results

"""The learners on arrays against River's loops: the same rows, each predicted and then learned."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from river import linear_model

from benchmarks.figures import ratio, spread
from streamreg.compiled import Floats
from streamreg.learners import chosen
from streamreg.learners.base import LEARN, PREDICT, Events, Feature, Kind
from streamreg.settings import Settings

ROWS, NOISE = 50_000, 0.5


def _river_lms() -> tuple[Callable[..., Any], Callable[..., Any]]:
    model = linear_model.LinearRegression()
    return model.predict_one, model.learn_one


def _river_bayes() -> tuple[Callable[..., Any], Callable[..., Any]]:
    model = linear_model.BayesianLinearRegression(beta=NOISE**-2)
    return lambda x: model.predict_dist_one(x).mu, model.learn_one


def _river_logistic() -> tuple[Callable[..., Any], Callable[..., Any]]:
    model = linear_model.LogisticRegression()
    return lambda x: model.predict_proba_one(x)[True], model.learn_one


class Case(NamedTuple):
    options: dict[str, Any]
    features: int
    peer: Callable[[], tuple[Callable[..., Any], Callable[..., Any]]]
    target: float  # times the peer's rows a second


FIXED = {"model": "bayes", "alpha": 1.0, "beta": NOISE**-2}  # as River's, which estimates neither
CASES = {
    "lms": Case({"model": "lms"}, 16, _river_lms, 100),
    "lms --step": Case({"model": "lms", "step": 0.01}, 16, _river_lms, 100),
    "bayes": Case({"model": "bayes"}, 16, _river_bayes, 150),
    "bayes --alpha --beta": Case(FIXED, 16, _river_bayes, 150),
    "bayes, 128 features": Case({"model": "bayes"}, 128, _river_bayes, 35),
    "bayes --alpha --beta, 128 features": Case(FIXED, 128, _river_bayes, 35),
    "bpm": Case({"model": "bpm"}, 16, _river_logistic, 25),
}


def measure(repeats: int = 5) -> dict[str, dict[str, Any]]:
    """For each case: rows per CPU-second on both sides, their ratio, and the target."""
    return {name: _compare(case, repeats) for name, case in CASES.items()}


def _compare(case: Case, repeats: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, case.features))
    truth = x @ random.normal(size=case.features)
    y = truth + random.normal(0, NOISE, ROWS)
    if case.options["model"] == "bpm":
        y, truth = (y > 0).astype(float), np.vectorize(statistics.NormalDist(0, NOISE).cdf)(truth)
    _ours(case, x, y)  # compiles
    rates: dict[str, list[float]] = {"streamreg": [], "river": []}
    errors = {}
    for _ in range(repeats):
        for side, run in (("streamreg", _ours), ("river", _theirs)):
            seconds, predictions = run(case, x, y)
            rates[side].append(ROWS / seconds)
            late = np.s_[ROWS // 2 :]
            errors[side] = float(np.std((predictions - truth)[late]) / np.std(truth))
            if not errors[side] < 0.3:
                raise AssertionError(f"{side} did not learn in {case.options}: {errors[side]}")
    figures = {side: spread(rates[side]) | {"relative_error": errors[side]} for side in rates}
    return figures | {"ratio": ratio(rates["streamreg"], rates["river"], case.target)}


def _ours(case: Case, x: Floats, y: Floats) -> tuple[float, Floats]:
    settings = Settings.of(target="y", **case.options)
    numbers = [Feature(f"x{j}", Kind.NUMBER) for j in range(case.features)]
    learner = chosen(settings)(settings, [Feature("intercept", Kind.INTERCEPT), *numbers])
    events = Events(
        phi=np.column_stack([np.ones(len(x)), x]),
        targets=y[:, None],
        slots=np.full(len(x), 0),
        flags=np.full(len(x), PREDICT | LEARN, np.uint8),
        origins=np.arange(len(x)),
        out=np.full((len(x), learner.out_width), np.nan),
        unseen=np.zeros((len(x), 2)),
        weights=np.ones(len(x)),
    )
    models, shared = learner.blank(1), learner.blank_shared()
    start = time.thread_time()
    learner.step(models, shared, events)
    return time.thread_time() - start, events.out[:, 0]


def _theirs(case: Case, x: Floats, y: Floats) -> tuple[float, Floats]:
    names = [f"x{j}" for j in range(case.features)]
    rows, labels = [dict(zip(names, row, strict=True)) for row in x.tolist()], y.tolist()
    if case.options["model"] == "bpm":
        labels = [label == 1 for label in labels]
    predict, learn = case.peer()
    predictions = []
    start = time.thread_time()
    for row, label in zip(rows, labels, strict=True):
        predictions.append(predict(row))
        learn(row, label)
    return time.thread_time() - start, np.array(predictions)

"""The estimators and `LiveModel` in Python, against River's Bayesian regression and its forest."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl
from river import forest, linear_model

from benchmarks import synthetic
from benchmarks.figures import ratio, spread
from streamreg import LiveModel, Producer
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.estimators import Regressor
from streamreg.runtime.worker import Worker

ROWS, FOREST_ROWS, FRAME_ROWS = 10_000, 500, 300_000


def measure(repeats: int = 5) -> dict[str, Any]:
    """Rows a CPU-second."""
    records = synthetic.table(ROWS)
    rows, labels = records.drop("y").to_dicts(), records["y"].to_list()

    def rate(
        predict: Callable[[Any], float], learn: Callable[..., Any] = lambda x, y: None
    ) -> float:
        means, began = [], time.process_time()
        for x, y in zip(rows, labels, strict=True):
            means.append(predict(x))
            learn(x, y)
        seconds = time.process_time() - began
        if not np.std(np.subtract(means, labels)[ROWS // 2 :]) < 1.25 * synthetic.NOISE:
            raise AssertionError("the predictions are wrong")
        return ROWS / seconds

    rates, plain = defaultdict(list), synthetic.table(FRAME_ROWS)
    frames = {"a frame": plain, "with a category": synthetic.with_categories(plain, 1, 100)}
    with tempfile.TemporaryDirectory() as folder:
        with (
            Producer("in", address := f"{folder}/b.db") as producer,
            closing(connect(address)) as broker,
        ):
            producer.send_many(records.to_dicts())
            Worker(broker, "w", "in", configure(target="y")).run(until_idle=True)
        with LiveModel("w", address) as live:
            for _ in range(repeats + 1):
                river, ours = linear_model.BayesianLinearRegression(beta=4), Regressor("bayes")
                rates["bayes"].append(rate(ours.predict_one, ours.learn_one))
                rates["River"].append(rate(river.predict_one, river.learn_one))
                rates["auto"].append(rate((auto := Regressor()).predict_one, auto.learn_one))
                rates["River's forest"].append(_forest_rate(rows, labels))
                for name, frame in frames.items():
                    rates[name].append(_frame_rate(frame))
                rates["LiveModel"].append(rate(lambda x: live.predict(x)["mean"]))
                rates["River, predicting"].append(rate(lambda x, m=river: m.predict_dist_one(x).mu))
    warm = {name: values[1:] for name, values in rates.items()}
    return {name: spread(values) for name, values in warm.items()} | {
        "bayes / River": ratio(warm["bayes"], warm["River"], 3),
        "auto / River's forest": ratio(warm["auto"], warm["River's forest"], 10),
        "with a category / a frame": ratio(warm["with a category"], warm["a frame"], 0.5),
        "LiveModel / River, predicting": ratio(warm["LiveModel"], warm["River, predicting"], 1),
    }


def _forest_rate(rows: list[dict[str, float]], labels: list[float]) -> float:
    """While its trees are small, which flatters it."""
    model, began = forest.ARFRegressor(seed=0), time.process_time()
    for x, y in zip(rows[:FOREST_ROWS], labels, strict=False):
        model.predict_one(x)
        model.learn_one(x, y)
    return FOREST_ROWS / (time.process_time() - began)


def _frame_rate(frame: pl.DataFrame) -> float:
    began = time.process_time()
    issued = Regressor().learn_many(frame.drop("y"), frame["y"])
    seconds, errors = time.process_time() - began, issued["mean"] - frame["y"].to_numpy()
    if not np.std(errors[len(frame) // 2 :]) < 1.25 * synthetic.NOISE:
        raise AssertionError("the predictions are wrong")
    return len(frame) / seconds

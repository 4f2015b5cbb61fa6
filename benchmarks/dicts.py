"""One record at a time in Python, against River's Bayesian regression."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from river import linear_model

from benchmarks import synthetic
from benchmarks.figures import ratio, spread
from streamreg import LiveModel, Producer
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.estimators import Regressor
from streamreg.runtime.worker import Worker

ROWS = 10_000


def measure(repeats: int = 5) -> dict[str, Any]:
    """Rows a CPU-second."""
    records = synthetic.table(ROWS)
    rows, labels = records.drop("y").to_dicts(), records["y"].to_list()

    def rate(
        predict: Callable[[Any], float], learn: Callable[..., Any] = lambda x, y: None
    ) -> float:
        means, began = [], time.thread_time()
        for x, y in zip(rows, labels, strict=True):
            means.append(predict(x))
            learn(x, y)
        seconds = time.thread_time() - began
        if not np.std(np.subtract(means, labels)[ROWS // 2 :]) < 1.25 * synthetic.NOISE:
            raise AssertionError("the predictions are wrong")
        return ROWS / seconds

    rates = defaultdict(list)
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
                rates["LiveModel"].append(rate(lambda x: live.predict(x)["mean"]))
                rates["River, predicting"].append(rate(lambda x, m=river: m.predict_dist_one(x).mu))
    warm = {name: values[1:] for name, values in rates.items()}
    return {name: spread(values) for name, values in warm.items()} | {
        "bayes / River": ratio(warm["bayes"], warm["River"], 3),
        "LiveModel / River, predicting": ratio(warm["LiveModel"], warm["River, predicting"], 1),
    }

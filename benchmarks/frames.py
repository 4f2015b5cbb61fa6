"""Data frames in a notebook: `backtest`, a saved model and `fit`, beside LightGBM's defaults."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

import streamreg
from benchmarks import synthetic
from benchmarks.figures import spread
from streamreg.estimators import Regressor

SIZES = 2000, 300_000


def measure(repeats: int = 3) -> dict[str, Any]:
    """Seconds; and the error on new rows, in units of the noise."""
    figures = {}
    for size in SIZES:
        records = synthetic.with_categories(synthetic.curved(2 * size), 2, 500)
        table = pd.DataFrame(records.to_dict(as_series=False))
        table = table.astype(dict.fromkeys(("c0", "c1"), "category"))
        turns = [_turn(table[:size], table[size:]) for _ in range(repeats + 1)][1:]
        by_name = defaultdict(list)
        for name, value in (pair for turn in turns for pair in turn.items()):
            by_name[name].append(value)
        figures[f"{size:,} rows"] = {name: spread(values) for name, values in by_name.items()}
    return figures


def _turn(past: pd.DataFrame, future: pd.DataFrame) -> dict[str, float]:
    found, new = {}, future.drop(columns="y")

    def timed(name: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        began, result = time.perf_counter(), call(*arguments, **options)
        found[name] = time.perf_counter() - began
        return result

    result = timed("backtest", streamreg.backtest, past, target="y")
    timed("its report", result._repr_html_)
    timed("predict_many", timed("load", lambda: result.model).predict_many, new)
    for name, model in ("auto", Regressor()), ("LightGBM", lightgbm.LGBMRegressor(verbose=-1)):
        timed(f"{name}: fit", model.fit, past.drop(columns="y"), past["y"])
        errors = timed(f"{name}: predict", model.predict, new) - future["y"]
        found[f"{name}: error"] = float(np.sqrt(np.mean(errors**2))) / synthetic.NOISE
    return found

"""The cost of a row against the number of features and of keys, drawn as costs.png."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks import synthetic
from streamreg import replay

MODELS = "lms", "bayes", "adaptive"
FEATURES, KEYS = (4, 16, 64, 128, 256, 512), (1, 10, 100, 1000, 10_000, 100_000)
CELLS = 32_000_000  # enough that the costs of starting and ending are small
PLOT = Path(__file__).parents[1] / "docs" / "images" / "costs.png"


def measure() -> dict[str, Any]:
    """Microseconds of wall time a row, for a replay of a CSV file in a warm process."""
    costs: dict[str, Any] = {"features": defaultdict(dict), "keys": defaultdict(dict)}
    _microseconds(synthetic.with_keys(synthetic.table(100), 2), key="key")
    for features in FEATURES:
        records = synthetic.table(min(CELLS // features, 2_000_000), features)
        for model, cost in _microseconds(records).items():
            costs["features"][model][features] = cost
    records = synthetic.table(1_000_000)
    for keys in KEYS:
        for model, cost in _microseconds(synthetic.with_keys(records, keys), key="key").items():
            costs["keys"][model][keys] = cost
    _draw(costs)
    return costs


def _microseconds(records: pl.DataFrame, **options: str) -> dict[str, float]:
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        path = synthetic.written(records, Path(folder, "a.csv"))
        for model in MODELS:
            began = time.perf_counter()
            summary = replay(path, Path(folder, model), target="y", model=model, **options)
            costs[model] = 1e6 * (time.perf_counter() - began) / summary["learned"]
    return costs


def _draw(costs: dict[str, Any]) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    labels = "features", "keys, over a million rows of 16 features"
    for axes, by_model, label in zip(figure.subplots(1, 2), costs.values(), labels, strict=True):
        for model, points in by_model.items():
            axes.loglog(list(points), list(points.values()), "o-", label=model)
            axes.set_xticks(list(points), [f"{x:,}" for x in points])
        axes.set(xlabel=label, ylabel="µs a row")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.savefig(PLOT, dpi=110)

"""Labels that come late: flights against LightGBM refitted daily, and forecasts a day ahead."""

import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl

import streamreg
from benchmarks.suite import SUITE, streams
from tests.support.data import DATA

FLIGHTS = DATA / "streams" / "flights.jsonl.gz"
FORECASTS = "metro_traffic", "victoria_electricity", "melbourne_pedestrians"


def measure() -> dict[str, Any]:
    joined = {"id": "id", "time": "time"}
    delay = joined | {"target": "arr_delay", "ignore": "late"}
    figures = {
        "flights": _scores(FLIGHTS, "mae", **delay) | {"LightGBM": _refitted_daily()},
        "flights, by destination": _scores(FLIGHTS, "mae", **delay, key="dest"),
        "late or not": _scores(FLIGHTS, "log_loss", **joined, target="late", ignore="arr_delay"),
    }
    for name in FORECASTS:
        options = {role: streams()[name][role] for role in ("time", "key")}
        figures[name] = _scores(SUITE / f"{name}.csv.gz", "mae", target="y", delay="24h", **options)
    return figures


def _scores(path: Path, loss: str, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        summary = streamreg.replay(path, out=folder, **options)
    scores = {loss: summary[loss], "best simple rule": summary["baseline"][loss]}
    return {name: f"{value:.4g}" for name, value in scores.items()}


def _refitted_daily() -> str:
    """Its MAE, fitted each midnight on the flights that have landed. It says 0 on the first day."""
    events = pl.read_ndjson(FLIGHTS, infer_schema_length=None)
    events = events.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
    labels = events.drop_nulls("arr_delay").select("id", "arr_delay", landed="time")
    flights = events.drop_nulls("carrier").drop("arr_delay", "late").join(labels, on="id")
    left, landed = (flights[name].dt.epoch("d").to_numpy() for name in ("time", "landed"))
    features = flights.with_columns(weekday=pl.col("time").dt.weekday())
    features = features.drop("id", "time", "landed", "arr_delay")
    categories = [j for j, kind in enumerate(features.dtypes) if kind == pl.String]
    x = features.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy()
    y, said = flights["arr_delay"].cast(float).to_numpy(), np.zeros(len(flights))
    for day in np.unique(left)[1:]:
        known = lightgbm.Dataset(x[landed < day], y[landed < day], categorical_feature=categories)
        model = lightgbm.train({"num_threads": 1, "verbose": -1}, known)
        said[left == day] = model.predict(x[left == day], num_threads=1)
    return f"{np.abs(said - y).mean():.4g}"

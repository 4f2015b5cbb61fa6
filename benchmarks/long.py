"""The untuned default model on ten long streams, most of them full of ids.

It is scored on the second half of each, where a model is mature. The streams' peers.json has the
lowest error of LightGBM, CatBoost and Vowpal Wabbit there.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
from rich.table import Table

import streamreg
from tests.support.data import DATA

LONG = DATA / "long"


def measure(names: Iterable[str] = ()) -> dict[str, dict[str, float]]:
    index, peers = (json.loads((LONG / f"{name}.json").read_text()) for name in ("index", "peers"))
    results = {}
    for name in names or index:
        about, path = index[name], LONG / f"{name}.csv.gz"
        options = {option: about[option] or None for option in ("time", "key", "categorical")}
        field = "probability" if about["task"] == "yes_no" else "mean"
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            streamreg.replay(path, out=folder, target="y", **options)
            seconds = time.process_time() - start
            schema = {"row": pl.Int64, field: pl.Float64}
            said = pl.read_ndjson(Path(folder, "predictions.jsonl"), schema=schema).sort("row")
        labels = pl.read_csv(path, columns=["y"], infer_schema_length=None)["y"].cast(float)
        y, predicted = (column[len(labels) // 2 :].to_numpy() for column in (labels, said[field]))
        if field == "mean":
            error = np.sqrt(np.mean((predicted - y) ** 2))
        else:
            error = -np.log(np.where(y == 1, predicted, 1 - predicted).clip(1e-6)).mean()
        results[name] = peers[name] | {"ours": float(error), "seconds": seconds}
    return results


def table(results: dict[str, dict[str, float]]) -> Table:
    peers = {"best": "best peer", "lightgbm": "LightGBM", "catboost": "CatBoost", "vw": "VW"}
    caption = "RMSE or log loss on the second half, and then its ratio to each peer's"
    shown = Table("Stream", "Error", *peers.values(), "CPU s", caption=caption, box=None)
    for name, found in results.items():
        ratios = (f"{found['ours'] / found[peer]:.3f}" for peer in peers)
        shown.add_row(name, f"{found['ours']:.4g}", *ratios, f"{found['seconds']:.1f}")
    by_peer = ([found["ours"] / found[peer] for found in results.values()] for peer in peers)
    means = (f"{statistics.geometric_mean(ratios):.3f}" for ratios in by_peer)
    seconds = sum(found["seconds"] for found in results.values())
    shown.add_row("Geometric mean", "", *means, f"{seconds:.1f}")
    return shown

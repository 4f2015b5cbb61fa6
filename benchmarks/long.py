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
from typing import Any

import numpy as np
import polars as pl
from rich.table import Table

import streamreg
from tests.support.data import DATA

LONG = DATA / "long"
PARTITIONS = 8


def measure(names: Iterable[str] = ()) -> dict[str, dict[str, float]]:
    index, peers = (json.loads((LONG / f"{name}.json").read_text()) for name in ("index", "peers"))
    results = {}
    for name in names or index:
        about, path = index[name], LONG / f"{name}.csv.gz"
        rows = pl.read_csv(path, infer_schema_length=None)
        said, seconds = replayed(path, about)
        results[name] = peers[name] | {"ours": error(said, rows, about), "seconds": seconds}
        if about["time"] and rows[about["time"]].is_duplicated().any():
            results[name]["held back"] = error(replayed(path, about, delay="1s")[0], rows, about)
        if not about["key"]:  # the tasks share nothing, so each is a replay of its own rows
            partitions = np.random.default_rng(0).integers(PARTITIONS, size=len(rows))
            for partition in range(PARTITIONS):
                own = partitions == partition
                said[own] = replayed(rows.filter(own), about)[0]
            results[name]["split"] = error(said, rows, about)
    return results


def replayed(
    source: Path | pl.DataFrame, about: dict[str, Any], **options: Any
) -> tuple[np.ndarray, float]:
    """Each row's prediction, and the CPU time."""
    options |= {option: about[option] or None for option in ("time", "key", "categorical")}
    field = "probability" if about["task"] == "yes_no" else "mean"
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        streamreg.replay(source, out=folder, target="y", **options)
        seconds = time.process_time() - start
        schema = {"row": pl.Int64, field: pl.Float64}
        said = pl.read_ndjson(Path(folder, "predictions.jsonl"), schema=schema).sort("row")
    return said[field].to_numpy(writable=True), seconds


def error(said: np.ndarray, rows: pl.DataFrame, about: dict[str, Any]) -> float:
    y, said = rows["y"].cast(float).to_numpy()[len(rows) // 2 :], said[len(rows) // 2 :]
    if about["task"] == "yes_no":
        return float(-np.log(np.where(y == 1, said, 1 - said).clip(1e-6)).mean())
    return float(np.sqrt(np.mean((said - y) ** 2)))


def table(results: dict[str, dict[str, float]]) -> Table:
    peers = {"best": "best peer", "lightgbm": "LightGBM", "catboost": "CatBoost", "vw": "VW"}
    caption = "RMSE or log loss on the second half, and then its ratio to each peer's"
    titles = "Stream", "Error", *peers.values(), "CPU s", f"On {PARTITIONS} tasks, over one"
    shown = Table(*titles, caption=caption, box=None)
    for name, found in results.items():
        ratios = (f"{found['ours'] / found[peer]:.3f}" for peer in peers)
        split = f"{found['split'] / found['ours']:.3f}" if "split" in found else ""
        shown.add_row(name, f"{found['ours']:.4g}", *ratios, f"{found['seconds']:.1f}", split)
    by_peer = ([found["ours"] / found[peer] for found in results.values()] for peer in peers)
    means = (f"{statistics.geometric_mean(ratios):.3f}" for ratios in by_peer)
    seconds = sum(found["seconds"] for found in results.values())
    shown.add_row("Geometric mean", "", *means, f"{seconds:.1f}")
    held = [found.get("held back", found["ours"]) / found["best"] for found in results.values()]
    shown.add_row("Without labels of the same time", "", f"{statistics.geometric_mean(held):.3f}")
    return shown

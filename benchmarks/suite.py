"""The untuned default model against LightGBM, Vowpal Wabbit and River's forest, on 40 real streams.

Each row is predicted before it is learned, and scored from the 21st on. The suite's peers.json has
the lowest error of Vowpal Wabbit over a grid, of LightGBM in several forms, and of TF-IDF.
"""

import json
import math
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rich.console import Group
from rich.table import Table

import streamreg
from benchmarks import forests
from tests.support.data import DATA

SUITE = DATA / "suite"
UNSCORED = 20
FOREST_ROWS = 6000  # River's forest learns some 500 rows a second


def streams() -> dict[str, dict[str, Any]]:
    """Every fourth was held out from the tuning. docs/benchmarks.md has the exceptions."""
    index = json.loads((SUITE / "index.json").read_text())
    return {name: index[name] | {"held_out": n % 4 == 2} for n, name in enumerate(sorted(index))}


def measure(names: Iterable[str] = (), run_peers: bool = True) -> dict[str, dict[str, Any]]:
    recorded, results = json.loads((SUITE / "peers.json").read_text()), {}
    for name, about in streams().items():
        if names and name not in names:
            continue
        rows = pl.read_csv(SUITE / f"{name}.csv.gz", infer_schema_length=None)
        loss = "log_loss" if about["task"] in ("yes_no", "classes") else "rmse"
        vw = min(found[loss] for peer, found in recorded[name].items() if peer.startswith("vw"))
        result = about | _replay(name, about, rows["y"], loss) | {"vw": vw}
        result |= {
            "best": recorded[name]["best"][loss],
            "best_mae": recorded[name]["best"].get("mae"),
        }
        if about["time"] and rows[about["time"]].is_duplicated().any():
            result["forecast"] = _replay(name, about, rows["y"], loss, delay="1s")["ours"]
        fitted = [found[loss] for peer, found in recorded[name].items() if peer.startswith("l")]
        result |= {"best_lightgbm": min(fitted)} if fitted else {}
        if run_peers:
            result |= _peers(rows, about, loss)
        results[name] = result
    return results


def _replay(
    name: str, about: dict[str, Any], labels: pl.Series, loss: str, **options: Any
) -> dict[str, Any]:
    options |= {option: about[option] or None for option in ("time", "key", "categorical")}
    if about["task"] == "classes" and labels.dtype.is_numeric():
        options["target_type"] = "classes"
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        summary = streamreg.replay(SUITE / f"{name}.csv.gz", out=folder, target="y", **options)
        seconds = time.process_time() - start
        lines = Path(folder, "predictions.jsonl").read_text().splitlines()
        alerts = map(json.loads, Path(folder, "alerts.jsonl").read_text().splitlines())
    raised = [a["kind"] for a in alerts if a["state"] == "raised"]
    by_row = {prediction["row"]: prediction for prediction in map(json.loads, lines)}
    said, labels = [by_row[row + 1] for row in range(UNSCORED, len(labels))], labels[UNSCORED:]
    found = {"seconds": seconds, "baseline": summary["baseline"][loss], "alerts": raised}
    if loss == "log_loss":
        return found | {"ours": _log_loss(list(map(_probability_of, said, labels)))}
    mean, lower, upper = (np.array([p[n] for p in said], float) for n in ("mean", "lower", "upper"))
    y = labels.to_numpy()
    by_size = ((lower <= y) & (y <= upper))[np.argsort(mean, kind="stable")]
    tenth = len(y) // 10
    return found | {
        "ours": _rmse(mean - y),
        "mae": np.abs(mean - y).mean(),
        "total": mean.sum() / y.sum(),
        "coverage": by_size.mean(),
        "ends": min(by_size[:tenth].mean(), by_size[-tenth:].mean()),
    }


def _probability_of(prediction: dict[str, Any], label: Any) -> float:
    if "probabilities" in prediction:
        return prediction["probabilities"].get(str(label), 0.0)
    if "probability" not in prediction:  # before the labels have shown that they are classes
        return 0.0
    is_yes = str(label).lower() in ("1", "true", "yes")
    return prediction["probability"] if is_yes else 1 - prediction["probability"]


def _peers(rows: pl.DataFrame, about: dict[str, Any], loss: str) -> dict[str, float]:
    labels = rows["y"].rank("dense") - 1 if loss == "log_loss" else rows["y"]
    y, classes = labels.cast(float).to_numpy(), labels.n_unique() * (loss == "log_loss")
    features = forests.hand_made(rows.with_columns(y=y), about)
    if not features.width:
        return {}

    def scored(said: np.ndarray) -> float:
        if classes:
            return _log_loss(said[np.arange(len(y)), y.astype(int)][UNSCORED:])
        return _rmse((said[:, 0] - y)[UNSCORED:])

    start = time.process_time()
    found = {"lightgbm": scored(forests.refitted_lightgbm(features, y, classes))}
    found["lightgbm_seconds"] = time.process_time() - start
    if len(y) <= FOREST_ROWS:
        found["river"] = scored(forests.adaptive_forest(features, y, classes))
    return found


def _log_loss(probabilities: Any) -> float:
    return float(-np.log(np.clip(probabilities, 1e-6, 1)).mean())


def _rmse(errors: np.ndarray) -> float:
    return math.sqrt(np.mean(errors**2))


def table(results: dict[str, dict[str, Any]]) -> Group:
    peers = {"best": "best peer", "lightgbm": "LightGBM", "vw": "VW", "river": "River"}
    peers["baseline"] = "baseline"
    checks = {"total": "Σ/Σy", "coverage": "90%", "ends": "ends"}
    each = Table(
        *("Stream", "Error", *peers.values(), *checks.values()),
        caption="RMSE or log loss, and then its ratio to each peer's. * held out",
        box=None,
    )
    for name, found in results.items():
        ratios = [found["ours"] / found[peer] if peer in found else None for peer in peers]
        shown = [f"{v:.3f}" if v else "" for v in (*ratios, *map(found.get, checks))]
        each.add_row(name[:20] + "*" * found["held_out"], f"{found['ours']:.4g}", *shown)

    overall = Table("Geometric mean (worst)", "Streams", *peers.values(), box=None)
    for task in "numbers and yes/no", "classes":
        group = [r for r in results.values() if (r["task"] == "classes") == (task == "classes")]
        for title, chosen in (task, group), ("  held out", [r for r in group if r["held_out"]]):
            means = (_mean_ratio(chosen, "ours", peer) for peer in peers)
            overall.add_row(title, str(len(chosen)), *means)
    held_back = [
        found | {"ours": found.get("forecast", found["ours"])}
        for found in results.values()
        if found["task"] != "classes"
    ]
    ratio = _mean_ratio(held_back, "ours", "best_lightgbm")
    overall.add_row("Without labels of the same time", str(len(held_back)), "", ratio)
    numeric = [found for found in results.values() if "mae" in found]
    overall.add_row("MAE of numbers", str(len(numeric)), _mean_ratio(numeric, "mae", "best_mae"))
    if timed := [found for found in results.values() if "lightgbm" in found]:
        ours, theirs = (sum(found[n] for found in timed) for n in ("seconds", "lightgbm_seconds"))
        overall.add_row("CPU time", str(len(timed)), f"{ours:.0f} s", f"{ours / theirs:.2f}")
    alerts = Table("Alerts", "Streams", "With any", "Per 100,000 records", box=None)
    for order in sorted({found["order"] for found in results.values()}):
        chosen = [found for found in results.values() if found["order"] == order]
        counts, rows = [len(found["alerts"]) for found in chosen], sum(r["rows"] for r in chosen)
        shown = len(counts), np.count_nonzero(counts), round(1e5 * sum(counts) / rows, 1)
        alerts.add_row(order, *map(str, shown))
    return Group(each, overall, alerts)


def _mean_ratio(results: list[dict[str, Any]], ours: str, peer: str) -> str:
    ratios = [found[ours] / found[peer] for found in results if peer in found]
    return f"{statistics.geometric_mean(ratios):.3f} ({max(ratios):.2f})" if ratios else ""

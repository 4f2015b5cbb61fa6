"""`--horizon` on six real panels, against Chronos-2 and seasonal naive.

Each panel ends with some windows, each as long as its horizon and forecast from all that came
before it. The score is the pinball loss at three quantiles, with each series scaled by the error of
its seasonal naive forecast before the first window. The panels' peers.json has the peers' scores.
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

PANELS = DATA / "forecast"
LEVELS = np.array([0.1, 0.5, 0.9])


def measure(names: Iterable[str] = ()) -> dict[str, dict[str, float]]:
    index, peers = (json.loads((PANELS / f"{n}.json").read_text()) for n in ("index", "peers"))
    results = {}
    for name in names or index:
        rows = pl.read_csv(
            PANELS / f"{name}.csv.gz", schema_overrides={"series": pl.String, "y": pl.Float64}
        )
        results[name] = score(rows, index[name]) | {p: s["loss"] for p, s in peers[name].items()}
    return results


def score(rows: pl.DataFrame, about: dict[str, Any]) -> dict[str, float]:
    """The windows are asked for by records without labels, each sent as its window begins."""
    horizon, season = about["horizon"], about["season"]
    rows = rows.with_columns(step=pl.col("time").rank("dense").cast(pl.Int64) - 1)
    first = rows["step"].max() + 1 - horizon * about["windows"]
    tested = rows.filter(pl.col("step") >= first)
    origin = first + (pl.col("step") - first) // horizon * horizon
    asked = tested.with_columns(y=None, step=origin - 0.5)
    stream = pl.concat([rows, asked], how="vertical_relaxed").sort("step", maintain_order=True)
    said, summary, seconds = _replay(stream.drop("step"), horizon=horizon)
    said = said.filter(stream["y"].is_null())
    misses = tested["y"].to_numpy()[:, None] - said["quantiles"].struct.unnest().to_numpy()
    losses = tested.with_columns(loss=np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(1))
    naive = pl.col("y").diff(season).abs().mean().alias("scale")
    scales = rows.filter(pl.col("step") < first).group_by("series").agg(naive)
    by_series = losses.group_by("series").agg(pl.col("loss").mean()).join(scales, on="series")
    covered = [lead["coverage"] for lead in summary["forecasts"]["by_lead"].values()]
    return {
        "ours": by_series.filter(pl.col("scale") > 0)
        .select((pl.col("loss") / pl.col("scale")).mean())
        .item(),
        "total": said["mean"].sum() / tested["y"].sum(),
        "least_coverage": min(covered),
        "most_coverage": max(covered),
        "seconds": seconds,
    }


def _replay(rows: pl.DataFrame, **options: Any) -> tuple[pl.DataFrame, dict[str, Any], float]:
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        roles = {"target": "y", "key": "series", "time": "time", "keep_order": True}
        summary = streamreg.replay(rows, out=out, **roles, **options)
        seconds = time.perf_counter() - began
        return (
            pl.read_ndjson(Path(out, "predictions.jsonl"), infer_schema_length=None),
            summary,
            seconds,
        )


def table(results: dict[str, dict[str, float]]) -> Table:
    peers = "chronos-2", "seasonal naive"
    caption = "The quantile loss, and then its ratio to each peer's"
    shown = Table(
        "Panel", "Loss", *peers, "Σ/Σy", "90% by lead", "Seconds", caption=caption, box=None
    )
    for name, found in results.items():
        ratios = (f"{found['ours'] / found[peer]:.3f}" for peer in peers)
        coverage = f"{found['least_coverage']:.1%} to {found['most_coverage']:.1%}"
        shown.add_row(
            name,
            f"{found['ours']:.4f}",
            *ratios,
            f"{found['total']:.3f}",
            coverage,
            f"{found['seconds']:.1f}",
        )
    by_peer = ([found["ours"] / found[peer] for found in results.values()] for peer in peers)
    shown.add_row("Geometric mean", "", *(f"{statistics.geometric_mean(r):.3f}" for r in by_peer))
    return shown

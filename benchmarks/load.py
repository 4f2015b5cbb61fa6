"""What keys, late labels, bad records and a longer stream cost `replay`."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import synthetic
from benchmarks.figures import ratio
from benchmarks.processes import in_turn, replay
from benchmarks.synthetic import check, with_keys, with_late_labels, with_times, written
from streamreg.learners import MODELS
from tests.support.learners import is_binary

ROWS, KEYS, LAG = 2_000_000, 10_000, 10_000
SHORT = {"lwr": 100_000}  # rows; the others take 300,000
FULL_KEYS, FULL_WAITING, MOST_KEYS = 100_000, 1_000_000, 1_000_000


def measure(repeats: int = 3) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        return {
            "speed against the plain stream": _burdens(Path(name), repeats),
            "ten times the rows": _longer(Path(name)),
            "keys and waiting labels": _capacity(Path(name)),
            "keys and three categories": _many_keys(Path(name)),
        }


def _burdens(folder: Path, repeats: int) -> dict[str, Any]:
    records = synthetic.table(ROWS)
    bad = pl.Series(np.random.default_rng(2).random(ROWS) < 0.01)
    spoilt = records.with_columns(
        x3=pl.when(bad).then(pl.lit("oops")).otherwise(pl.col("x3").cast(str))
    )
    streams = {
        "plain": (records, ""),
        "10,000 keys": (with_keys(records, KEYS), "--key key"),
        "every label late": (with_late_labels(records, LAG), "--id id"),
        "1% bad records": (spoilt, "--numeric x3"),
        "ISO times": (with_times(records), "--time at"),
    }
    files = {
        name: written(frame, folder / f"{n}.csv")
        for n, (name, (frame, _)) in enumerate(streams.items())
    }
    figures = {}
    for model in "auto", "adaptive", "bayes":
        commands = {
            name: replay(files[name], files[name].with_suffix(""), f"--model {model} {options}")
            for name, (_, options) in streams.items()
        }
        costs = in_turn(commands, repeats)
        for name, file in files.items():
            check(
                file.with_suffix(""), records["y"].filter(~bad) if "bad" in name else records["y"]
            )
        plain = costs.pop("plain").seconds
        figures[model] = {
            name: ratio(plain, cost.seconds, 0.8 if "ISO" in name else 0.5)
            for name, cost in costs.items()
        }
    return figures


def _longer(folder: Path) -> dict[str, Any]:
    """Time per row leaves out starting up, which a replay of 100 rows measures."""
    figures = {}
    for model in MODELS:
        rows = SHORT.get(model, 300_000)
        records = synthetic.table(10 * rows)
        records = records.with_columns(pl.col("y") > 0) if is_binary(model) else records
        commands = {
            str(n): replay(
                written(records[:n], folder / f"{n}.csv"), folder / "out", f"--model {model}"
            )
            for n in (100, rows, 10 * rows)
        }
        in_turn({"compiling": commands["100"]}, 1)
        start, short, long = in_turn(commands, 1).values()
        if json.loads((folder / "out" / "summary.json").read_text())["learned"] != 10 * rows:
            raise AssertionError(f"{model} did not learn every row")
        for n, cost in (rows, short), (10 * rows, long):
            each = 1e6 * (cost.seconds[0] - start.seconds[0]) / n
            figures[f"{model}, {n:,} rows"] = f"{each:.2f} µs a row, {cost.peak_mib[0]:.0f} MiB"
    return figures


def _capacity(folder: Path) -> dict[str, Any]:
    """Each key learns ten rows; then a million records wait, and at last get their labels."""
    figures = {}
    for share in 10, 1:
        keys, waiting = FULL_KEYS // share, FULL_WAITING // share
        records = with_keys(synthetic.table(10 * keys + waiting), keys)
        path = written(with_late_labels(records, waiting - 1), folder / "capacity.csv")
        cost = in_turn({"all": replay(path, folder / "out", "--key key --id id")}, 1)["all"]
        if json.loads((folder / "out" / "summary.json").read_text())["learned"] != len(records):
            raise AssertionError("some labels were not joined")
        figures[f"{keys:,} keys, {waiting:,} waiting"] = cost.figures()
    return figures


def _many_keys(folder: Path) -> dict[str, Any]:
    """Two rows a key. Time should grow no faster than the keys, and memory stay under 2 GiB."""
    figures = {}
    for keys in MOST_KEYS // 10, MOST_KEYS:
        records = with_keys(synthetic.with_categories(synthetic.table(2 * keys, 4), 3, 50), keys)
        command = replay(written(records, folder / "keys.csv"), folder / "out", "--key key")
        figures[f"{keys:,} keys"] = in_turn({"all": command}, 1)["all"].figures()
    return figures

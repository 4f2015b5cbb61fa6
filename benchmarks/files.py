"""`replay` as a whole process, against Vowpal Wabbit, a River loop and the bare decoder."""

import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import synthetic
from benchmarks.figures import ratio
from benchmarks.processes import in_turn, python, replay, vw
from benchmarks.synthetic import check, written
from tests.support.data import DATA

ROWS, RIVER_ROWS = 5_000_000, 100_000
TARGETS = {"lms": 4.5, "bayes": 4, "adaptive": 2.5, "auto": 2}
DECODER = "import sys, polars as pl; pl.scan_csv(sys.argv[1]).sum().collect(engine='streaming')"
RIVER = """
import csv, sys
from river import linear_model
model = linear_model.BayesianLinearRegression(beta=4)
with open(sys.argv[1]) as rows, open(sys.argv[2], "w") as out:
    for row in csv.DictReader(rows):
        x = {name: float(value) for name, value in row.items()}
        y = x.pop("y")
        print(model.predict_dist_one(x).mu, file=out)
        model.learn_one(x, y)
"""


def measure(repeats: int = 3) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        return _synthetic(Path(name), repeats) | {"flights": _flights(Path(name), repeats)}


def _synthetic(folder: Path, repeats: int) -> dict[str, Any]:
    records = synthetic.table(ROWS)
    large, small = (
        written(records, folder / "a.csv"),
        written(records[:RIVER_ROWS], folder / "b.csv"),
    )
    in_turn({model: replay(small, folder / model, f"--model {model}") for model in TARGETS}, 1)
    commands = {model: replay(large, folder / model, f"--model {model}") for model in TARGETS}
    commands["Vowpal Wabbit"] = vw(written(records, folder / "a.vw"))
    commands["polars, decoding alone"] = python("-c", DECODER, large)
    commands["River Bayesian"] = python("-c", RIVER, small, folder / "river.out")
    costs = in_turn(commands, repeats)
    for path in (folder / "a.out", *(folder / model for model in TARGETS)):
        check(path, records["y"])
    check(folder / "river.out", records["y"][:RIVER_ROWS])
    figures = {
        name: cost.figures(RIVER_ROWS if "River" in name else ROWS) for name, cost in costs.items()
    }
    for model, target in TARGETS.items():
        figures[f"{model} / Vowpal Wabbit"] = ratio(
            costs["Vowpal Wabbit"].seconds, costs[model].seconds, target
        )
    river = [seconds * ROWS / RIVER_ROWS for seconds in costs["River Bayesian"].seconds]
    return figures | {"bayes / River Bayesian": ratio(river, costs["bayes"].seconds, 10)}


def _flights(folder: Path, repeats: int) -> dict[str, Any]:
    """Vowpal Wabbit cannot join, so it gets each flight as one line, with its label at once."""
    path = DATA / "streams" / "flights.jsonl.gz"
    events = pl.read_ndjson(path, infer_schema_length=None)
    labels = events.select("id", "arr_delay").drop_nulls()
    flights = events.drop_nulls("carrier").drop("arr_delay", "late", "time").join(labels, on="id")
    features = [
        pl.format(f"{name}{'=' if kind == pl.String else ':'}{{}}", name)
        for name, kind in flights.drop("id", "arr_delay").schema.items()
    ]
    lines = flights.select(
        pl.concat_str("arr_delay", pl.lit("|"), *features, separator=" ", ignore_nulls=True)
    )
    lines.write_csv(folder / "flights.vw", include_header=False)
    options = "--target arr_delay --ignore late --id id --time time --model"
    commands = {model: replay(path, folder / model, f"{options} {model}") for model in TARGETS}
    in_turn(commands, 1)
    costs = in_turn(commands | {"Vowpal Wabbit": vw(folder / "flights.vw", "--coin")}, repeats)
    for out in (
        folder / "flights.out",
        *(folder / model / "predictions.jsonl" for model in TARGETS),
    ):
        if out.read_bytes().count(b"\n") < len(flights):
            raise AssertionError(f"{out} lacks predictions")
    return {name: cost.figures() for name, cost in costs.items()}

"""What `--entity` does to the error on real streams, and what it and `--weight` cost in time."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import long, synthetic
from benchmarks.figures import ratio
from benchmarks.processes import in_turn, replay
from producers.payments import payments
from tests.support.data import DATA

ENTITIES = {
    "long/air_time": "tailnum",
    "long/app_installs": "ip",
    "long/delays": "origin",
    "long/lectures": "s,d",
    "long/m5_sales": "item_id",
    "long/movielens": "user_id,item_id",
    "suite/amazon_access": "MGR_ID",
    "suite/avazu_clicks": "site_id",
    "suite/king_county_houses": "zipcode",
    "suite/orange_juice_sales": "store",
}
ROWS = 1_000_000


def measure(repeats: int = 3) -> dict[str, Any]:
    return {"error, over that without": errors(), "speed, over that without": speeds(repeats)}


def errors() -> dict[str, str]:
    """On the second half of each stream."""
    figures = {}
    for name, entity in ENTITIES.items():
        path = DATA / f"{name}.csv.gz"
        about = json.loads(path.with_name("index.json").read_text())[name.partition("/")[2]]
        rows = pl.read_csv(path, infer_schema_length=None)
        plain, ours = (
            long.error(long.replayed(path, about, entity=named)[0], rows, about)
            for named in (None, entity)
        )
        figures[f"{name} by {entity}"] = f"{ours / plain:.3f}"
    return figures


def speeds(repeats: int) -> dict[str, Any]:
    random, paid = np.random.default_rng(0), payments(ROWS)
    paid = paid.select(pl.exclude("id", "chargeback"), y=pl.col("chargeback").is_not_null())
    ids = {name: np.char.add(name, random.integers(50_000, size=ROWS).astype(str)) for name in "ab"}
    numbers, weights = synthetic.table(ROWS), random.lognormal(size=ROWS).round(2)
    cases = [
        ("two entities, payments", paid, "--time time", "--entity card,device", 0.6),
        ("two entities, 16 numbers", numbers.with_columns(**ids), "", "--entity a,b", 0.6),
        ("weight, auto", numbers.with_columns(w=weights), "--ignore w", "--weight w", 0.95),
        (
            "weight, bayes",
            numbers.with_columns(w=weights),
            "--ignore w --model bayes",
            "--weight w",
            0.95,
        ),
    ]
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "rows.csv"), Path(folder, "out")
        for title, rows, usual, option, target in cases:
            commands = {each: replay(file, out, f"{usual} {each}") for each in ("", option)}
            rows[:5000].write_csv(file)
            in_turn(commands, 1)  # compiles
            rows.write_csv(file)
            plain, ours = in_turn(commands, repeats).values()
            figures[title] = ours.figures() | {"speed": ratio(plain.seconds, ours.seconds, target)}
    return figures

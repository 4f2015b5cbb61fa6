"""The time and the memory of a replay with `--horizon 28`, beside the same replay without it."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.figures import ratio
from benchmarks.processes import in_turn, replay

PANELS = (1000, 2000, False), (1000, 1000, True), (100_000, 60, False), (100_000, 40, True)
WEEK = np.array([0.8, 0.8, 0.9, 1, 1.3, 1.6, 0.6])
OPTIONS = {"plain": "--key series --time time", "horizon": "--key series --time time --horizon 28"}


def measure(repeats: int = 3) -> dict[str, Any]:
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        file, out = Path(name, "sales.csv"), Path(name, "out")
        commands = {name: replay(file, out, options) for name, options in OPTIONS.items()}
        _sales(10, 100, has_fields=True).write_csv(file)
        in_turn(commands, 1)  # compiles
        for series, days, has_fields in PANELS:
            _sales(series, days, has_fields).write_csv(file)
            plain, ours = in_turn(commands, repeats).values()
            title = f"{series:,} series of {days:,} days" + ", with two fields" * has_fields
            figures[title] = ours.figures() | {"speed": ratio(plain.seconds, ours.seconds, 0.4)}
    return figures


def _sales(series: int, days: int, has_fields: bool) -> pl.DataFrame:
    random, (day, key) = np.random.default_rng(0), np.divmod(np.arange(series * days), series)
    promotion = (random.random(len(day)) < 0.2) & has_fields
    sold = random.poisson(random.gamma(1, 10, series)[key] * WEEK[day % 7] * 1.5**promotion)
    columns = {"time": np.datetime64("2020-01-01") + day, "series": key, "y": sold}
    fields = {"promotion": promotion, "price": random.uniform(1, 2, len(day)).round(2)}
    return pl.DataFrame(columns | fields if has_fields else columns)

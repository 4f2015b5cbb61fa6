"""The memory and the state of `auto` on a stream whose ids are ever new, at two ages."""

import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.processes import in_turn, replay
from streamreg.offline.folder import STATE

AGES = 3_000_000, 30_000_000


def measure() -> dict[str, Any]:
    figures = {}
    for rows in AGES:
        with tempfile.TemporaryDirectory() as name:
            _stream(rows).sink_csv(file := Path(name, "rows.csv"))
            cost = in_turn({"auto": replay(file, out := Path(name, "out"))}, 1)["auto"]
            state = {"state_mib": (out / STATE).stat().st_size / 2**20}
            figures[f"{rows:,} records"] = cost.figures(rows) | state
    return figures


def _stream(rows: int) -> pl.LazyFrame:
    """A user stays for 20 records, and looks at 4 of the items of the time. Each pair matters."""
    row = pl.col("row")
    user = row // 20
    item = row // 50 + (user * 4 + row % 4).hash(1) % 1000
    x, taste, noise = (
        own.hash(n) / 2.0**64 for n, own in enumerate((row, user * rows + item, row))
    )
    return pl.LazyFrame({"row": pl.int_range(rows, dtype=pl.UInt64, eager=True)}).select(
        user=pl.format("u{}", user), item=pl.format("i{}", item), x=x, y=x + taste + noise / 10
    )

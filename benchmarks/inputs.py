"""`replay` on the inputs that users bring, against Vowpal Wabbit on the same rows in its format."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from benchmarks import synthetic
from benchmarks.figures import ratio
from benchmarks.processes import in_turn, replay, vw
from benchmarks.synthetic import check, written

ROWS = 2_000_000


class Case(NamedTuple):
    records: Callable[[], pl.DataFrame]
    model: str
    target: float  # times Vowpal Wabbit
    suffix: str = ".csv"
    reshaped: Callable[[pl.DataFrame], pl.DataFrame] = pl.DataFrame.clone
    vw_flags: tuple[str, ...] = ()
    tolerance: float = 1.25  # of the error, in units of the noise


CASES = {
    "quoted CSV": Case(lambda: synthetic.with_quoted_text(synthetic.table(ROWS)), "bayes", 2.5),
    "Parquet": Case(lambda: synthetic.table(ROWS), "bayes", 3, ".parquet"),
    "JSON Lines": Case(lambda: synthetic.table(ROWS), "bayes", 1, ".jsonl"),
    "nested JSON Lines": Case(
        lambda: synthetic.table(ROWS), "bayes", 1.3, ".jsonl", synthetic.nested
    ),
    "a curved truth": Case(lambda: synthetic.curved(ROWS), "auto", 1, vw_flags=("-q", "ff")),
    "9 categories of 5,000 values": Case(
        lambda: synthetic.with_categories(synthetic.table(ROWS // 2), 9, 5000), "auto", 0.5
    ),
    "1,000 numbers": Case(lambda: synthetic.table(ROWS // 40, 1000), "auto", 0.4, tolerance=2),
}


def measure(repeats: int = 3) -> dict[str, Any]:
    figures = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            figures[f"{name}, {case.model}"] = _compare(case, Path(folder), repeats)
    return figures


def _compare(case: Case, folder: Path, repeats: int) -> dict[str, Any]:
    records, out = case.records(), folder / "out"
    small, large = (
        replay(written(rows, folder / f"{len(rows)}{case.suffix}"), out, f"--model {case.model}")
        for rows in map(case.reshaped, (records[:2000], records))
    )
    in_turn({"compiling": small}, 1)
    peer = vw(written(records, folder / "rows.vw"), *case.vw_flags)
    ours, theirs = in_turn({"ours": large, "theirs": peer}, repeats).values()
    check(out, records["y"], case.tolerance)
    against = ratio(theirs.seconds, ours.seconds, case.target)
    return ours.figures(len(records)) | {"times Vowpal Wabbit": against}

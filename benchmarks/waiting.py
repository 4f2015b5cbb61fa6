"""The memory that a record takes while it waits for its label, under the default model.

It is the growth of a whole process's peak, from a tenth of the records waiting to all.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import synthetic
from benchmarks.processes import in_turn, python, replay
from streamreg import subscribe

PROMPT = 5000  # labels that the model has learned before any record waits
AFTERWARDS = 100  # labels that a resumed replay or a restarted worker gets
CASES = {
    "untimed": {"timed": False, "flowing": False},
    "with --time": {"timed": True, "flowing": False},
    "with --time, and late labels flowing": {"timed": True, "flowing": True},
}


def measure(size: int = 1_000_000) -> dict[str, Any]:
    found, peaks, few = {}, {}, size // 10
    for name, case in CASES.items():
        # Both sizes get as many late labels, so that their models are as large.
        timed, flow = case["timed"], size if case["flowing"] else 0
        _peaks(few, min(flow, few), timed)  # compiling would set the peak
        low, high = _peaks(few, flow, timed), _peaks(size, flow, timed)
        found[name] = {run: round((high[run] - low[run]) * 2**20 / (size - few)) for run in high}
        peaks[name] = {run: round(peak) for run, peak in high.items()}
    return {
        "bytes for each waiting record": found | {"target": "at most 500"},
        f"peak MiB with {size:,} waiting": peaks,
    }


def _stream(waiting: int, flow: int, timed: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Events that leave so many waiting after `flow` late labels; and the next few labels."""
    records = synthetic.with_categories(synthetic.table(PROMPT + waiting + flow, 2), 1, 20)
    late = synthetic.with_late_labels(records[PROMPT:], waiting)
    late = late.with_columns(pl.col("id") + PROMPT)
    events = pl.concat([records[:PROMPT].with_row_index("id"), late], how="diagonal")
    events = synthetic.with_times(events) if timed else events
    return events[:-waiting], events[-waiting:][:AFTERWARDS]


def _peaks(waiting: int, flow: int, timed: bool) -> dict[str, float]:
    """In MiB."""
    options = f"--target y --id id --max-waiting {2 * waiting}"
    options += " --time at --expire-after 1000d" if timed else ""
    peaks = {}

    def run(name: str, command: list[str]) -> None:
        (peaks[name],) = in_turn({name: command}, 1)[name].peak_mib

    with tempfile.TemporaryDirectory() as scratch:
        folder, broker = Path(scratch), f"{scratch}/broker.db"
        streamreg, reach = python("-m", "streamreg"), ["--broker", broker]
        worker = [*streamreg, "run", "--name", "job", "--input", "events", "--until-idle", *reach]
        first, more = _stream(waiting, flow, timed)
        for events, left, replayed, worked, resume in [
            (first, waiting, "a replay", "a worker", []),
            (
                more,
                waiting - len(more),
                "its --resume",
                "its restart",
                ["--resume", folder / "out"],
            ),
        ]:
            path = synthetic.written(events, folder / "events.csv")
            out = folder / ("resumed" if resume else "out")
            run(replayed, [*replay(path, out, options), *map(str, resume)])
            _require_waiting(json.loads((out / "summary.json").read_text()), left)

            produce = [*streamreg, "produce", path, "--topic", "events", *reach]
            subprocess.run(produce, check=True, capture_output=True)
            run(worked, [*worker, *options.split()])
            *_, status = subscribe("job.status", broker=broker, until_idle=True)
            _require_waiting(status["summary"], left)
    return peaks


def _require_waiting(summary: dict[str, Any], expected: int) -> None:
    if summary["waiting"] != expected:
        raise AssertionError(f"{summary['waiting']:,} records wait, and not {expected:,}")

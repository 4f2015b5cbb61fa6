"""Starting up: `--help`, a warm replay of 100 rows, and a first one that must compile."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks import synthetic
from benchmarks.figures import ratio, spread
from benchmarks.processes import in_turn, python, replay


def measure(repeats: int = 5) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        path, out = synthetic.written(synthetic.table(100), Path(name, "a.csv")), Path(name, "out")
        commands = {
            "import river.linear_model": python("-c", "import river.linear_model"),
            "--help": python("-m", "streamreg", "--help"),
            "warm replay": replay(path, out),
        }
        in_turn(commands, 1)
        river, helped, warm = (cost.seconds for cost in in_turn(commands, repeats).values())
        first = {}
        for model in "auto", "adaptive", "bayes", "lms":
            command = {model: replay(path, out, f"--model {model}")}
            first[model] = in_turn(command, 1, NUMBA_CACHE_DIR=f"{name}/{model}")[model].seconds[0]
    return {
        "seconds": dict(zip(commands, map(spread, (river, helped, warm)), strict=True)),
        "--help / River's import": ratio(helped, river, "at most 0.25"),
        "warm replay / River's import": ratio(warm, river, "at most 2"),
        "seconds of a first replay": first,
    }

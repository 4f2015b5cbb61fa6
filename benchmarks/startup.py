"""Starting up: `--help`, a warm replay of 100 rows, and a first one that must compile."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks import changes, synthetic
from benchmarks.figures import ratio, spread
from benchmarks.processes import in_turn, python, replay, under
from tests.support.data import ROOT

RELEASE = "797c11d"
FIRST_USE_TARGETS = {"lms": "at most 0.4", "auto": "at most 0.5"}  # as a share of the release's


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
        release, first, shares = changes.export(RELEASE), {}, {}
        for model in "auto", "adaptive", "bayes", "lms":
            command = replay(path, out, f"--model {model}")
            first[model] = _first_use(under(ROOT, command))
            if target := FIRST_USE_TARGETS.get(model):
                shares[model] = ratio([first[model]], [_first_use(under(release, command))], target)
    return {
        "seconds": dict(zip(commands, map(spread, (river, helped, warm)), strict=True)),
        "--help / River's import": ratio(helped, river, "at most 0.25"),
        "warm replay / River's import": ratio(warm, river, "at most 2"),
        "seconds of a first replay": first,
        f"first replay / that of {RELEASE}": shares,
    }


def _first_use(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as empty:
        return in_turn({"first": command}, 1, NUMBA_CACHE_DIR=empty)["first"].seconds[0]

"""Whole processes, timed in turn."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.figures import spread

# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: list[float]
    cpu_seconds: list[float]
    peak_mib: list[float]

    def figures(self, rows: int | None = None) -> dict[str, Any]:
        rate = {"rows_per_second": spread([rows / s for s in self.seconds])} if rows else {}
        return {name: spread(values) for name, values in self._asdict().items()} | rate


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def replay(file: Path, out: Path, options: str = "") -> list[str]:
    flags = options.split() if "--target" in options else ["--target", "y", *options.split()]
    return python("-m", "streamreg", "replay", file, "--out", out, "--overwrite", *flags)


def under(code: Path, command: list[str]) -> list[str]:
    """The Python command, with the package that is in the folder `code`."""
    # Without -P, a package in the current folder would come first.
    return ["env", f"PYTHONPATH={code}", command[0], "-P", *command[1:]]


def vw(data: Path, *flags: str) -> list[str]:
    out = data.with_suffix(".out")
    return python("-m", "vowpalwabbit", "--quiet", "-d", data, "-p", out, *flags)


def in_turn(commands: Mapping[str, list[str]], repeats: int, **environment: str) -> dict[str, Cost]:
    costs: defaultdict[str, Cost] = defaultdict(lambda: Cost([], [], []))
    for _ in range(repeats):
        for name, command in commands.items():
            os.sync()  # or one command would pay for writing out the last one's files
            done = subprocess.run(
                python("-c", _METER, *command), capture_output=True, env=os.environ | environment
            )
            if done.returncode:
                raise RuntimeError(f"{name} failed: {done.stderr.decode()}")
            for values, figure in zip(costs[name], done.stdout.split(), strict=True):
                values.append(float(figure))
    return dict(costs)

"""Starting up: `--help`, a warm replay of 100 rows, and a first one that must compile.

Also a job's processes: how long a worker takes to start, and its memory and that of `serve`.
"""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
import requests

from benchmarks import changes, synthetic
from benchmarks.figures import ratio, spread
from benchmarks.processes import in_turn, python, replay, under
from streamreg import Producer
from tests.support.broker_tools import eventually
from tests.support.data import ROOT
from tests.support.kafka_server import free_addresses

RELEASE, ROWS = "797c11d", 100_000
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
        "a job": job(),
    }


def job() -> dict[str, Any]:
    """Under `auto`, with 16 numbers, a category and 1,000 keys."""
    records = synthetic.with_categories(synthetic.table(ROWS + 300), 1, 20)
    records = records.with_columns(shop=pl.int_range(pl.len()) % 1000)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
        reach = "--name=job", f"--broker={folder}/broker.db"
        options = "--input=in", "--target=y", "--key=shop", "--until-idle"
        worker = python("-m", "streamreg", "run", *reach, *options)

        def work(some: pl.DataFrame, **environment: str) -> dict[str, float]:
            with Producer("in", f"{folder}/broker.db") as producer:
                producer.send_many(some.to_dicts())
            cost = in_turn({"worker": worker}, 1, **environment)["worker"]
            return {name: values[0] for name, values in cost._asdict().items()}

        work(records[:100])  # which compiles, if need be
        return {
            f"a worker, through {ROWS:,} records": work(records[100 : ROWS + 100]),
            "its restart, with 100 more": work(records[-200:-100]),
            "the same without kernels": work(records[-100:], NUMBA_CACHE_DIR=empty),
            "serve, peak MiB": _serving(reach, records.row(0, named=True)),
        }


def _serving(reach: tuple[str, ...], record: dict[str, Any]) -> float:
    (place,) = free_addresses(1)

    def answers() -> bool:
        with suppress(OSError):
            return requests.post(f"http://{place}/predict", json=record).ok
        return False

    serve = python("-m", "streamreg", "serve", *reach, f"--listen={place}")
    with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(answers, 300)
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _first_use(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as empty:
        return in_turn({"first": command}, 1, NUMBA_CACHE_DIR=empty)["first"].seconds[0]

"""Every command as a whole process on real Kafka, beside the latest release, at two sizes."""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks import synthetic
from benchmarks.changes import export
from benchmarks.figures import ratio, spread
from benchmarks.processes import in_turn, python, under
from tests.support.data import ROOT
from tests.support.kafka_server import KafkaServer

RELEASE = "797c11d"
SIZES = 2000, 300_000
MODEL = "--target y --time at"
STEPS = (  # in an order in which each has what it needs
    "replay {file} --out {own}/replayed " + MODEL,
    "fit {file} --out {own}/fitted " + MODEL,
    "report {own}/replayed --out {own}/report.html",
    "inspect {own}/replayed",
    "produce {file} --topic {name}",
    "run --name {name} --input {name} --until-idle " + MODEL,
    "subscribe {name}.predictions --from-start --until-idle",
    "record {name} --out {own}/recording --until-idle",
    "verify --name {name}",
    "rebuild --name {name} --ignore x9",
    "delete --name {name} --yes",
)


def measure(repeats: int = 3) -> dict[str, Any]:
    """Seconds, and their ratio to the release's."""
    sides, figures = {"release": export(RELEASE), "now": ROOT}, {}
    with KafkaServer() as server, tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            records = synthetic.with_categories(synthetic.curved(size), 2, 500)
            file = synthetic.written(synthetic.with_times(records), Path(folder, f"{size}.csv"))
            seconds = defaultdict(lambda: defaultdict(list))
            for turn in range(-(size == SIZES[0]), repeats):  # the very first compiles
                for step in STEPS:
                    commands = {
                        side: under(code, _command(step, file, f"{side}-{size}-{turn}"))
                        for side, code in sides.items()
                    }
                    for side, cost in in_turn(commands, 1, STREAMREG_BROKER=server.address).items():
                        seconds[step.split()[0]][side] += cost.seconds * (turn >= 0)
            figures[f"{size:,} rows"] = {
                name: spread(own["now"]) | {"of the release": _share(**own)}
                for name, own in seconds.items()
            }
    return figures


def _command(step: str, file: Path, name: str) -> list[str]:
    (own := file.with_name(name)).mkdir(exist_ok=True)
    return python("-m", "streamreg", *step.format(file=file, own=own, name=name).split())


def _share(now: list[float], release: list[float]) -> float:
    return ratio(now, release)["median"]

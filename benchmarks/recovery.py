"""Taking over from a dead worker at two ages of a stream, and scaling out with --partitioned.

Real processes on real Kafka, with default time-outs, a model per key and labels waiting.
"""

import signal
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.figures import ratio, spread
from tests.faults.harness import Harness
from tests.faults.scenario import Scenario
from tests.support.kafka_server import KafkaServer

AGES = 250_000, 2_500_000  # records; at both, as many labels are waiting as may
WARMING_RECORDS, SCALING_RECORDS = 50_000, 2_000_000


def measure(repeats: int = 3) -> dict[str, Any]:
    with KafkaServer() as server:
        takeovers = {f"{age:,} records": _takeovers(server, age, repeats) for age in AGES}
        rates = defaultdict(list)
        for _ in range(repeats):
            for workers in 1, 2:
                rates[workers].append(_rows_per_cpu_second(server, workers))
    return {
        "seconds_to_take_over": takeovers | {"target": "under 10, at either age"},
        "rows_per_cpu_second": {
            "1 worker": spread(rates[1]),
            "2 workers": spread(rates[2]),
            "ratio": ratio(rates[2], rates[1], "0.85 to 1.15"),
        },
    }


@contextmanager
def _harness(server: KafkaServer, partitions: int, rate: int) -> Iterator[Harness]:
    """Whatever is measured inside, the output must be that of an undisturbed run."""
    scenario = Scenario(uuid.uuid4().hex, keyed=True, rows_per_message=100, partitions=partitions)
    with (
        tempfile.TemporaryDirectory() as folder,
        Harness(
            scenario, Path(folder), server, ["kafka-python"], 0, rate, properties={}
        ) as harness,
    ):
        yield harness
        harness.finish()


def _takeovers(server: KafkaServer, age: int, repeats: int) -> dict[str, Any]:
    """From the kill to the standby's first committed prediction; and of that, its own work."""
    whole, own = [], []
    with _harness(server, partitions=1, rate=1000) as harness:
        owner = harness.start()
        harness.top_up(age)
        harness.wait("the backlog", lambda: owner.panel.records >= age)
        for _ in range(repeats):
            harness.start()
            time.sleep(3)
            seconds = _takeover(harness)
            whole.append(seconds[0])
            own.append(seconds[1])
    return {"in all": spread(whole), "once the group has noticed": spread(own)}


def _takeover(harness: Harness) -> tuple[float, float]:
    owner = harness.owner()
    (standby,) = set(harness.workers) - {owner}
    owner.process.kill()
    killed = time.monotonic()
    harness.bury(owner, -signal.SIGKILL)
    harness.wait("the group to notice", lambda: standby.panel.state != b"standby")
    noticed = time.monotonic()
    harness.owner()
    return time.monotonic() - killed, time.monotonic() - noticed


def _rows_per_cpu_second(server: KafkaServer, count: int) -> float:
    with _harness(server, partitions=2, rate=0) as harness:
        workers = [harness.start() for _ in range(count)]

        def cpu_once_done() -> float:
            done = harness.source.records
            harness.wait("the end", lambda: sum(w.panel.records for w in workers) == done)
            return sum(sum(psutil.Process(w.process.pid).cpu_times()[:2]) for w in workers)

        harness.wait("equal shares", lambda: all(w.panel.tasks == 2 // count for w in workers))
        harness.top_up(WARMING_RECORDS)  # each loads its kernels
        before = cpu_once_done()
        harness.send(harness.source.messages(SCALING_RECORDS))
        return SCALING_RECORDS / (cpu_once_done() - before)

"""The long run: many faults over millions of records, with memory watched."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from streamreg.brokers import CLIENTS
from tests.faults.harness import Harness
from tests.faults.scenario import Scenario
from tests.support.kafka_server import KafkaServer

SECONDS_PER_FAULT = 2.2  # about; it spreads the records over the run
BROKER_KILLS = 4  # each takes as long as ten other faults
MOST_GROWTH = 1.2


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--records", type=int, default=5_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--embedded", action="store_true", help="else Kafka, through both clients")
    parser.add_argument("--keyed", action="store_true", help="a model per key, and --partitioned")
    options = parser.parse_args()
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = None if options.embedded else stack.enter_context(KafkaServer())
        scenario = Scenario("long", options.keyed, rows_per_message=100)
        rate = max(1000, int(options.records / options.faults / SECONDS_PER_FAULT))
        harness = stack.enter_context(
            Harness(scenario, folder, server, CLIENTS, options.seed, rate)
        )
        inflicted, memory = Counter(), []
        for index, fault in enumerate(plan(harness, options.faults), 1):
            print(f"{index:4} at {harness.source.records:>10,} records: {fault}", file=sys.stderr)
            harness.inflict(fault)
            inflicted[fault] += 1
            memory += filter(None, map(megabytes, harness.workers))
        counts = harness.finish(options.records)
        print(*(f"{times:4} × {fault}" for fault, times in sorted(inflicted.items())), sep="\n")
        print(f"No difference after {options.faults} faults: {dict(counts)}")
        flat = [is_flat("workers under faults", memory), is_flat("one worker", rebuild(harness))]
    print(f"{time.monotonic() - began:.0f} s")
    return 0 if all(flat) else 1


def plan(harness, count):
    rare = [fault for fault in harness.faults() if fault == "kill the broker"] * BROKER_KILLS
    rare += [fault for fault in harness.faults() if fault.startswith("rebuild")]  # and longer still
    common = [fault for fault in harness.faults() if fault not in rare]
    faults = (common + rare + common * count)[:count]
    harness.random.shuffle(faults)
    return faults


def rebuild(harness):
    """The victims die young, so a leak would show only in one that reads the whole stream."""
    worker, memory = harness.start(until_idle=True, name="rebuilt"), []
    while worker.process.is_alive():
        memory += filter(None, [megabytes(worker)])
        time.sleep(0.1)
    assert worker.process.exitcode == 0, harness.log.read_text()[-4000:]
    return memory


def megabytes(worker):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(worker.process.pid).memory_info().rss / 1e6
    return None


def is_flat(what, memory):
    half = len(memory) // 2
    early, late = max(memory[:half]), max(memory[half:])
    print(f"Peak memory of {what}: {early:.0f} MB in the first half, {late:.0f} MB in the second")
    return late <= MOST_GROWTH * early


if __name__ == "__main__":
    sys.exit(main())

"""The worker on real Kafka, against bare transactional copy loops and a River consumer.

Exactly once, on 16 numeric features. Latency is measured while `auto` is young, and refits most.
"""

import base64
import io
import json
import multiprocessing
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import confluent_kafka
import fastavro
import numpy as np
import polars as pl
from google.protobuf import descriptor_pb2, message_factory

from benchmarks import kafka_loops as loops
from benchmarks.figures import ratio, spread
from streamreg.brokers import connect
from streamreg.formats import protobuf
from streamreg.message import Outgoing, Partition
from streamreg.runtime.topics import read_all
from tests.support.kafka_server import KafkaServer

FEATURES, NOISE, BUNDLE = 16, 0.5, 500
NAMES = [*(f"x{j}" for j in range(FEATURES)), "y"]
RATE, LIVE_SECONDS, SETTLING_SECONDS = 1000, 4, 1


class Contender(NamedTuple):
    loop: Callable[..., loops.Clock]
    rows: int  # a few seconds' worth
    bundle: int = 1  # rows a message
    copies: bool = False
    format: str = "json"


PURE = partial(loops.worker, client="kafka-python", model="auto")
FAST = partial(loops.worker, client="confluent", model="auto")
LINEAR = partial(FAST, model="adaptive")
CONTENDERS = {
    "river": Contender(loops.river, 15_000),
    "bare kafka-python": Contender(loops.bare_kafka_python, 60_000, copies=True),
    "kafka-python": Contender(PURE, 60_000),
    "bare confluent": Contender(loops.bare_confluent, 300_000, copies=True),
    "confluent": Contender(FAST, 300_000),
    "confluent, Avro": Contender(FAST, 300_000, format="avsc"),
    "confluent, Protobuf": Contender(FAST, 300_000, format="proto"),
    "confluent, adaptive": Contender(LINEAR, 300_000),
    "confluent, adaptive, 500 rows": Contender(partial(LINEAR, rows=BUNDLE), 600_000, BUNDLE),
}
SPEED_TARGETS = [  # at least
    ("kafka-python", "bare kafka-python", 0.8),
    ("confluent", "bare confluent", 0.25),
    ("confluent, adaptive", "bare confluent", 0.4),
    ("confluent, Avro", "confluent", 0.7),
    ("confluent, Protobuf", "confluent", 0.7),
    ("confluent, adaptive", "river", 8),
    ("confluent, adaptive, 500 rows", "river", 20),
]
LATENCY_TARGETS = [  # at most
    ("kafka-python", "bare kafka-python", 1.5),
    ("confluent", "bare confluent", 1.5),
]


def measure(repeats: int = 3) -> dict[str, Any]:
    """Rows a second and a CPU-second, and p99 latency in ms, each with its ratios and targets."""
    wall, cpu, p99 = (defaultdict[str, list[float]](list) for _ in range(3))
    # The contenders share one process, apart from the one that feeds and watches them.
    with KafkaServer() as server, closing(Bench(server.address)) as bench:
        for contender in CONTENDERS.values():  # compiles, here and in the broker
            bench.throughput(contender)
        for _ in range(repeats):
            for name, contender in CONTENDERS.items():
                rates = bench.throughput(contender)
                wall[name].append(rates[0])
                cpu[name].append(rates[1])
            for name in (name for target in LATENCY_TARGETS for name in target[:2]):
                p99[name].append(float(np.percentile(bench.latencies(CONTENDERS[name]), 99)))
    return {
        "rows_per_second": _compared(wall, SPEED_TARGETS),
        "rows_per_cpu_second": _compared(cpu, SPEED_TARGETS),
        "p99_ms": _compared(p99, LATENCY_TARGETS),
    }


def _compared(figures: dict[str, list[float]], targets: list[Any]) -> dict[str, Any]:
    ratios = {
        f"{ours} / {peer}": ratio(figures[ours], figures[peer], target)
        for ours, peer, target in targets
    }
    return {name: spread(values) for name, values in figures.items()} | ratios


def _avro(path: Path) -> Callable[[dict[str, float]], bytes]:
    """Writes the schema, and returns its encoder."""
    fields = [{"name": name, "type": "double"} for name in NAMES]
    path.write_text(json.dumps(schema := {"type": "record", "name": "Row", "fields": fields}))
    parsed = fastavro.parse_schema(schema)

    def encode(record: dict[str, float]) -> bytes:
        fastavro.schemaless_writer(stream := io.BytesIO(), parsed, record)
        return stream.getvalue()

    return encode


def _protobuf(path: Path) -> Callable[[dict[str, float]], bytes]:
    fields = "".join(f"double {name} = {number};" for number, name in enumerate(NAMES, 1))
    path.write_text(f'syntax = "proto3"; message Row {{ {fields} }}')
    compiled = base64.b64decode(protobuf.bundle(protobuf.sources_of(path)))
    files = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    row = message_factory.GetMessages(files)["Row"]
    return lambda record: row(**record).SerializeToString()


ENCODERS = {"avsc": _avro, "proto": _protobuf}


class Bench:
    def __init__(self, address: str) -> None:
        self._address, self._broker = address, connect(address, client="confluent")
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._folder, random = tempfile.TemporaryDirectory(), np.random.default_rng(0)
        x = random.normal(size=(max(c.rows for c in CONTENDERS.values()), FEATURES)).round(4)
        self._truth = x @ random.normal(size=FEATURES)
        y = (self._truth + random.normal(0, NOISE, len(x))).round(4)
        table = pl.DataFrame(x, NAMES[:-1]).with_columns(y=y)
        self._rows = table.write_ndjson().encode().splitlines()

    def throughput(self, contender: Contender) -> list[float]:
        rows, bundle = contender.rows, contender.bundle
        values = (b"\n".join(self._rows[i : i + bundle]) for i in range(0, rows, bundle))
        if contender.format in ENCODERS:
            schema = Path(self._folder.name, f"row.{contender.format}")
            values = map(ENCODERS[contender.format](schema), map(json.loads, values))
            contender = contender._replace(loop=partial(contender.loop, schema=str(schema)))
        if self._broker.create(topic := f"in-{rows}-{bundle}-{contender.format}"):
            with closing(self._broker.sender()) as sender:
                sender.send([Outgoing(topic, value) for value in values])
        out, running = self._start(contender, topic, rows // bundle)
        rates = running.result().rates()
        written = read_all(self._broker, out, committed=False)
        self._check(contender, [message.value or b"" for message in written], rows)
        return [rate * bundle for rate in rates]

    def latencies(self, contender: Contender) -> np.ndarray:
        """Milliseconds from each row's sending until a reader sees its committed result."""
        count, values = RATE * (SETTLING_SECONDS + LIVE_SECONDS), list[bytes]()
        self._broker.create(topic := uuid.uuid4().hex)
        out, running = self._start(contender, topic, count)
        sent, seen, started = list[float](), list[float](), threading.Event()
        feeder = threading.Thread(
            target=self._feed, args=(topic, count, sent, started), daemon=True
        )
        feeder.start()
        with closing(self._broker.reader({out: 0})) as reader:
            while len(values) < count and not (running.done() and running.exception()):
                if messages := reader.poll(1, count):
                    started.set()
                    seen += [time.perf_counter()] * len(messages)
                    values += [message.value or b"" for message in messages]
        running.result()
        self._check(contender, values, count)
        return 1000 * np.subtract(seen, sent)[RATE * SETTLING_SECONDS :]

    def close(self) -> None:
        self._pool.shutdown()
        self._folder.cleanup()
        self._broker.close()

    def _start(self, contender: Contender, topic: str, count: int) -> tuple[Partition, Future[Any]]:
        out = Partition(f"{(name := uuid.uuid4().hex)}.predictions", 0)
        self._broker.create(out.topic)
        return out, self._pool.submit(contender.loop, self._address, topic, name, count)

    def _feed(self, topic: str, count: int, sent: list[float], started: threading.Event) -> None:
        """One row, and once it has come through, the rest at a steady rate."""
        config = {"bootstrap.servers": self._address, "linger.ms": 0, "socket.nagle.disable": True}
        producer, began = confluent_kafka.Producer(config), 0.0
        for index, row in enumerate(self._rows[:count]):
            time.sleep(max(0, began + index / RATE - time.perf_counter()))
            sent.append(time.perf_counter())
            producer.produce(topic, row, None, 0)
            if not index:
                started.wait()
                began = time.perf_counter()
        producer.flush()

    def _check(self, contender: Contender, values: list[bytes], rows: int) -> None:
        if contender.copies:
            if values != self._rows[:rows]:
                raise AssertionError("the copy differs from its input")
            return
        means = pl.read_ndjson(io.BytesIO(b"\n".join(values)), schema={"mean": pl.Float64})["mean"]
        if len(means) != rows:
            raise AssertionError(f"{len(means)} predictions for {rows} rows")
        error = float(np.std((means.to_numpy() - self._truth[:rows])[rows // 2 :]))
        if not error < NOISE / 2:
            raise AssertionError(f"the predictions are {error} from the truth")

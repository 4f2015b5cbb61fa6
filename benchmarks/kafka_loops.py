"""The contenders on Kafka. Each reads `count` messages of `topic`, and writes `name`.predictions.

The peers are written by hand on the clients themselves, with the worker's own tuning.
"""

import gc
import json
import threading
import time
from contextlib import closing

import confluent_kafka
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from river import linear_model

from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.runtime.registry import SchemaSource
from streamreg.runtime.worker import Worker
from tests.support.workers import after_each_commit

_MOST_MESSAGES = 50_000


class Clock:
    """Times a contender from its first batch to its last, so that starting up is left out."""

    def __init__(self, count: int) -> None:
        gc.freeze()
        gc.set_threshold(200_000)  # as the streamreg command does
        self.count, self.position = count, 0
        self._marks: list[tuple[int, float, float]] = []

    @property
    def is_done(self) -> bool:
        return self.position >= self.count

    def mark(self, position: int) -> None:
        if position > self.position:
            self.position = position
            self._marks.append((position, time.perf_counter(), time.process_time()))

    def rates(self) -> tuple[float, float]:
        """Messages a second, and a CPU-second."""
        messages, wall, cpu = (b - a for a, b in zip(self._marks[0], self._marks[-1], strict=True))
        return messages / wall, messages / cpu


def worker(
    address: str,
    topic: str,
    name: str,
    count: int,
    client: str,
    model: str,
    rows: int = 1,
    schema: str | None = None,
) -> Clock:
    clock, stop = Clock(count), threading.Event()

    def mark(_: object, positions: dict[tuple[str, int], int]) -> None:
        clock.mark(positions[topic, 0])
        if clock.is_done:
            stop.set()

    with closing(connect(address, client=client)) as broker, after_each_commit(broker, mark):
        settings, schemas = configure(target="y", model=model), SchemaSource(file=schema)
        Worker(broker, name, topic, settings, rows_per_message=rows, schemas=schemas).run(stop)
    return clock


def river(address: str, topic: str, name: str, count: int) -> Clock:
    """What users write today. It is not exactly once, and saves no state."""
    clock, model = Clock(count), linear_model.BayesianLinearRegression()
    producer = KafkaProducer(bootstrap_servers=address, batch_size=256 << 10, linger_ms=50)
    with closing(_consumer(address, topic)) as consumer, closing(producer):
        while not clock.is_done:
            for messages in consumer.poll(200).values():
                for message in messages:
                    x = json.loads(message.value)
                    y, belief = x.pop("y"), model.predict_dist_one(x)
                    model.learn_one(x, y)
                    prediction = {"offset": message.offset, "mean": belief.mu, "std": belief.sigma}
                    producer.send(f"{name}.predictions", json.dumps(prediction).encode())
                clock.mark(messages[-1].offset + 1)
    return clock


def bare_kafka_python(address: str, topic: str, name: str, count: int) -> Clock:
    """Copies each poll in one transaction, with its offsets."""
    clock, out = Clock(count), f"{name}.predictions"
    producer = KafkaProducer(
        bootstrap_servers=address,
        transactional_id=name,
        batch_size=256 << 10,
        linger_ms=50,
        retry_backoff_ms=2,
        metrics_enabled=False,
    )
    with closing(_consumer(address, topic)) as consumer, closing(producer):
        producer.init_transactions()
        while not clock.is_done:
            for place, messages in consumer.poll(200, _MOST_MESSAGES).items():
                position = OffsetAndMetadata(messages[-1].offset + 1, "", -1)
                producer.begin_transaction()
                for message in messages:
                    producer.send(out, message.value, partition=0)
                producer.flush()
                producer.send_offsets_to_transaction({place: position}, name)
                producer.commit_transaction()
                clock.mark(position.offset)
    return clock


def bare_confluent(address: str, topic: str, name: str, count: int) -> Clock:
    clock, out = Clock(count), f"{name}.predictions"
    common = {"bootstrap.servers": address, "socket.nagle.disable": True, "log_level": 0}
    tuned = {"linger.ms": 50, "batch.size": 256 << 10, "retry.backoff.ms": 2}
    producer = confluent_kafka.Producer(common | tuned | {"transactional.id": name})
    reading = {"group.id": name, "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    with closing(confluent_kafka.Consumer(common | reading)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        producer.list_topics(out)
        producer.init_transactions(30)
        while not clock.is_done:
            if messages := consumer.consume(1, 0.2):
                messages += consumer.consume(_MOST_MESSAGES, 0)
                position = confluent_kafka.TopicPartition(topic, 0, messages[-1].offset() + 1)
                producer.begin_transaction()
                for message in messages:
                    producer.produce(out, message.value(), None, 0)
                producer.flush()
                producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata())
                producer.commit_transaction()
                clock.mark(position.offset)
    return clock


def _consumer(address: str, topic: str) -> KafkaConsumer:
    consumer = KafkaConsumer(
        bootstrap_servers=address,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        metrics_enabled=False,
    )
    consumer.assign([TopicPartition(topic, 0)])
    return consumer

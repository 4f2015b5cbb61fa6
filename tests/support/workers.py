"""Workers, and what they publish, from a test."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest import mock

import pytest

from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.formats.encode import prediction_lines
from streamreg.formats.messages import decode
from streamreg.message import Outgoing
from streamreg.pipeline.task import Task
from streamreg.runtime.worker import Worker
from tests.support.broker_tools import eventually, read_all, send
from tests.support.pipeline import encoded

# For what no broker's peculiarities can touch.
embedded_only = pytest.mark.parametrize("broker_options", ["embedded"], indirect=True)


def bayes(**options):
    return configure(**{"target": "y", "model": "bayes", **options})


def put(broker, topic, records, partitions=1, place=None):
    """Create the topic if need be. `place(record)` is a record's partition."""
    broker.create(topic, partitions)
    places = map(place or (lambda _: None), records)
    send(
        broker,
        [
            Outgoing(topic, encoded(r), b"k" if r is None else None, at)
            for r, at in zip(records, places, strict=True)
        ],
    )


def work(broker, topic, settings, name=None, **options):
    """Run to the end of `topic`, under the name `topic`-w unless given another."""
    worker = Worker(broker, name or f"{topic}-w", topic, settings, **options)
    return worker.run(until_idle=True)


def lines(broker, topic):
    messages = sorted(read_all(broker, topic), key=lambda message: message.partition)
    return [line for message in messages for line in message.value.split(b"\n")]


def published(broker, topic):
    return [json.loads(line) for line in lines(broker, topic)]


def undisturbed(messages, settings):
    """The predictions of one Task that is never saved."""
    outcomes = map(Task(settings, {}).process, decode(messages))
    return [line for outcome in outcomes for line in prediction_lines(outcome).splitlines()]


@contextmanager
def running(worker, until_idle=False):
    """In a thread until the block ends. Yields the future of its summary."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        summary = pool.submit(worker.run, stop, until_idle)
        try:
            yield summary
        finally:
            stop.set()


@contextmanager
def after_each_commit(broker, action):
    """Calls `action(messages, positions)`. If that raises, the worker ends as if it were killed."""
    join = broker.join

    def joining(*arguments):
        membership = join(*arguments)
        claim = membership.claim
        membership.claim = lambda task: watched(claim(task))
        return membership

    def watched(writer):
        commit = writer.commit
        writer.commit = lambda *arguments: (commit(*arguments), action(*arguments))
        return writer

    with mock.patch.object(broker, "join", joining):
        yield


def trim(broker_options, topic, start):
    """Remove the first partition's messages before `start`, as retention would."""
    if "client" in broker_options:
        from confluent_kafka import TopicPartition

        admin = kafka_admin(broker_options)
        for done in admin.delete_records([TopicPartition(topic, 0, start)]).values():
            done.result()
    else:
        update = "UPDATE partitions SET start = ? WHERE topic = ? AND number = 0"
        alter(broker_options, update, start, topic)


def set_retention(broker_options, topic, ms, size=-1):
    if "client" in broker_options:
        from kafka.admin import ConfigResource, KafkaAdminClient

        limits = {"retention.ms": str(ms), "retention.bytes": str(size)}
        with KafkaAdminClient(bootstrap_servers=broker_options["address"]) as admin:
            admin.alter_configs([ConfigResource("TOPIC", topic, limits)])
    else:
        update = "UPDATE topics SET retention_ms = ?, retention_bytes = ? WHERE name = ?"
        alter(broker_options, update, ms, size, topic)
    eventually(lambda: retention_of(broker_options, topic) == (ms, size))


def retention_of(broker_options, topic):
    """Its retention.ms and retention.bytes."""
    if "client" in broker_options:
        from confluent_kafka.admin import ConfigResource

        admin = kafka_admin(broker_options)
        (config,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
        return tuple(int(config.result()[f"retention.{unit}"].value) for unit in ("ms", "bytes"))
    with closing(sqlite3.connect(broker_options["address"])) as db:
        query = "SELECT retention_ms, retention_bytes FROM topics WHERE name = ?"
        return db.execute(query, [topic]).fetchone()


def add_partition(broker_options, topic):
    with closing(connect(**broker_options)) as broker:
        count = broker.topics()[topic]
    if "client" in broker_options:
        from confluent_kafka.admin import NewPartitions

        admin = kafka_admin(broker_options)
        admin.create_partitions([NewPartitions(topic, count + 1)])[topic].result()
    else:
        alter(broker_options, "INSERT INTO partitions (topic, number) VALUES (?, ?)", topic, count)


def kafka_admin(broker_options):
    from confluent_kafka.admin import AdminClient

    return AdminClient({"bootstrap.servers": broker_options["address"]})


def alter(broker_options, statement, *values):
    with closing(sqlite3.connect(broker_options["address"])) as db, db:
        db.execute(statement, values)


def delete_topic(broker_options, topic):
    if "client" in broker_options:
        admin = kafka_admin(broker_options)
        admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in admin.list_topics(timeout=30).topics)
    else:
        with closing(sqlite3.connect(broker_options["address"])) as db, db:
            logs = "SELECT id FROM partitions WHERE topic = ?"
            db.execute(f"DELETE FROM batches WHERE log IN ({logs})", [topic])
            db.execute("DELETE FROM partitions WHERE topic = ?", [topic])
            db.execute("DELETE FROM topics WHERE name = ?", [topic])

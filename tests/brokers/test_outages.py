"""A broker that is absent, frozen or killed. Both clients share each outage, to save time."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from streamreg.brokers import CLIENTS, connect
from streamreg.brokers.protocol import Fenced, Unavailable
from streamreg.message import Outgoing, Partition
from tests.support.broker_tools import eventually, owning, read_to, values
from tests.support.kafka_server import KafkaServer, free_addresses

PROPERTIES = {"default.api.timeout.ms": "3000", "session.timeout.ms": "2000"}


@pytest.fixture(scope="module")
def server():
    with KafkaServer() as server:
        yield server


def errors_of(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.exception(60) for future in [pool.submit(call) for call in calls]]


@pytest.mark.slow
def test_an_absent_broker_is_one_line_and_leaves_no_thread_or_noise(capfd, caplog):
    (address,) = free_addresses(1)
    threads = set(threading.enumerate())
    for error in errors_of([connect(address, client=client).topics for client in CLIENTS]):
        assert isinstance(error, Unavailable)
        assert str(error).startswith(f"cannot reach Kafka at {address}")
        assert "refused" in str(error).lower()
        assert "\n" not in str(error)
    assert set(threading.enumerate()) <= threads
    assert (capfd.readouterr().err, caplog.text) == ("", "")


class Worker:
    """One of everything, in use before the outage."""

    def __init__(self, stack, address, client, topic):
        def keep(thing):
            return stack.enter_context(closing(thing))

        self.topic, self.partition = topic, Partition(topic, 0)
        self.broker = keep(connect(address, client=client, properties=PROPERTIES))
        self.broker.create(topic)
        self.broker.create(f"{topic}.sent")
        self.membership = stack.enter_context(owning(self.broker, topic))
        self.writer = keep(self.membership.claim(0))
        self.sender = keep(self.broker.sender())
        self.reader = keep(self.broker.reader({self.partition: 0}))
        self.spare = self.broker.reader({self.partition: 0})
        self.leaver = self.broker.join(f"{topic}.other", topic)
        self.writer.commit([Outgoing(topic, b"before")], {})
        self.sender.send([Outgoing(f"{topic}.sent", b"before")])
        assert len(read_to(self.reader, {self.partition: 2})) == 1

    def doomed_calls(self):
        return [
            lambda: self.writer.commit([Outgoing(self.topic, b"during")], {}),
            lambda: self.sender.send([Outgoing(f"{self.topic}.sent", b"during")]),
            lambda: self.broker.bounds([self.partition]),
        ]

    def commit_again(self):
        try:
            with closing(self.membership.claim(0)) as writer:
                writer.commit([Outgoing(self.topic, b"after")], {})
        except (Fenced, Unavailable):
            return False
        return True


@pytest.mark.parametrize(("stop", "go"), [("kill", "start"), ("freeze", "thaw")])
@pytest.mark.kafka
def test_no_call_hangs_in_an_outage_and_the_same_objects_work_after_it(server, topic, stop, go):
    with ExitStack() as stack:
        workers = [Worker(stack, server.address, c, f"{topic}.{c}") for c in CLIENTS]
        getattr(server, stop)()
        try:
            errors = errors_of([call for worker in workers for call in worker.doomed_calls()])
            assert [type(error) for error in errors] == [Unavailable] * len(errors), errors
            for worker in workers:
                assert worker.reader.poll(0.1, 10) == []
            closes = [thing.close for worker in workers for thing in (worker.spare, worker.leaver)]
            assert errors_of(closes) == [None] * len(closes)
        finally:
            getattr(server, go)()
        for worker in workers:
            eventually(worker.commit_again)
            worker.sender.send([Outgoing(f"{worker.topic}.sent", b"after")])
            end = worker.broker.bounds([worker.partition])[worker.partition].end
            assert {m.value for m in read_to(worker.reader, {worker.partition: end})} == {b"after"}
            sent = values(worker.broker, f"{worker.topic}.sent")
            assert sent in ([b"before", b"after"], [b"before", b"during", b"after"])


@pytest.mark.kafka
def test_a_commit_whose_last_step_is_never_answered_ends_as_unknown(server, topic):
    with ExitStack() as stack:
        workers = [Worker(stack, server.address, c, f"{topic}.{c}") for c in CLIENTS]
        producers = [worker.writer._producer for worker in workers]
        for worker, producer in zip(workers, producers, strict=True):
            producer.begin()
            producer.send({worker.partition: [Outgoing(worker.topic, b"unknown")]})
        server.freeze()
        try:
            errors = errors_of([producer.commit for producer in producers])
        finally:
            server.thaw()
        assert [type(error) for error in errors] == [Unavailable] * 2
        for worker in workers:
            eventually(worker.commit_again)
            assert values(worker.broker, worker.topic).count(b"unknown") <= 1

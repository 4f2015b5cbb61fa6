import random
from contextlib import closing

import pytest

from streamreg.brokers import partitions_of
from streamreg.message import Outgoing
from streamreg.runtime.batch_size import MOST_BYTES, BatchSize
from streamreg.runtime.input import InputReader
from tests.support.broker_tools import send
from tests.support.workers import embedded_only


def drained(reader, clock, fixed, each):
    """The size of each batch, where a commit costs `fixed` seconds and a message `each`."""
    sizes = []
    while not reader.is_drained():
        for messages in filter(None, (batches := reader.poll(0.2)).values()):
            clock[0] += fixed + each * len(messages)
        sizes.append(sum(map(len, batches.values())))
    return list(filter(None, sizes))


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(
    ("broker_options", "partitions", "used", "fixed"),
    [
        *(("embedded", 1, 1, fixed) for fixed in (0.001, 0.49, 5)),
        ("embedded", 64, 64, 0.6),
        ("embedded", 64, 1, 0.6),
        ("kafka-python", 16, 16, 0.6),
        ("confluent", 16, 16, 0.6),
    ],
    indirect=["broker_options"],
)
def test_batches_grow_with_the_backlog_whatever_a_commit_costs(
    broker, topic, partitions, used, fixed, partitioned
):
    broker.create(topic, partitions)
    for _ in range(20):  # as a paced producer sends them
        send(broker, [Outgoing(topic, b"{}", None, i % used) for i in range(1000)])
    places, clock = partitions_of(broker, topic), [0.0]
    tasks = {p.number: {p: 0} for p in places} if partitioned else {0: dict.fromkeys(places, 0)}
    with closing(InputReader(broker, tasks, None, timer=lambda: clock[0])) as reader:
        sizes = drained(reader, clock, fixed, 1e-6)
    assert sum(sizes) == 20_000 and len(sizes) <= 16


@embedded_only
def test_many_small_tasks_each_get_their_input_in_their_first_commit(broker, topic):
    broker.create(topic, 72)
    send(broker, [Outgoing(topic, b"{}", None, i % 72) for i in range(72 * 50)])
    tasks = {p.number: {p: 0} for p in partitions_of(broker, topic)}
    with closing(InputReader(broker, tasks, None)) as reader:
        reader.refresh_ends()
        assert [len(messages) for messages in reader.poll(5).values()] == [50] * 72


@embedded_only
def test_costly_messages_are_taken_a_few_at_a_time(broker, topic):
    broker.create(topic)
    send(broker, [Outgoing(topic, b"{}")] * 3000)
    tasks, clock = {0: dict.fromkeys(partitions_of(broker, topic), 0)}, [0.0]
    with closing(InputReader(broker, tasks, None, timer=lambda: clock[0])) as reader:
        sizes = drained(reader, clock, 0.001, 0.05)
    assert max(sizes[5:]) * 0.05 <= 1.1


@pytest.mark.parametrize("seed", range(40))
def test_a_backlog_is_worked_off_at_most_of_the_possible_rate_as_costs_change(seed):
    draw, size = random.Random(seed), BatchSize()
    for _ in range(3):
        fixed, each = 10 ** draw.uniform(-3, 1), 10 ** draw.uniform(-5, -2)
        counts, times = [], []
        for _ in range(80):
            counts.append(size.limit)
            times.append((fixed + each * size.limit) * draw.uniform(0.8, 1.25))
            size.observe(counts[-1], 100 * counts[-1], times[-1], behind=True)
        best = 50_000 / (fixed + each * 50_000)
        assert sum(counts[20:]) / sum(times[20:]) > 0.6 * best


@pytest.mark.parametrize("fixed", [0.01, 0.45, 0.6, 3])
def test_a_worker_keeps_up_with_a_paced_producer(fixed):
    size, rate, each, backlog = BatchSize(), 2000, 2e-4, 100_000.0
    for _ in range(200):
        count = max(1, min(size.limit, int(backlog)))
        seconds = fixed + each * count
        backlog += rate * seconds - count
        size.observe(count, 100 * count, seconds, behind=count == size.limit)
    steady = rate * fixed / (1 - rate * each)
    assert backlog < 3 * steady + 1


def test_a_batch_of_large_messages_is_bounded_in_bytes():
    size = BatchSize()
    size.observe(64, 64 << 19, 5.0, behind=True)
    assert size.limit == 16


@embedded_only
def test_merged_partitions_are_bounded_in_bytes_when_messages_suddenly_grow(broker, topic):
    broker.create(topic, 2)
    send(broker, [Outgoing(topic, b"{}", None, i % 2) for i in range(4000)])
    tasks = {0: dict.fromkeys(partitions_of(broker, topic), 0)}
    with closing(InputReader(broker, tasks, None, timer=lambda: 0.0)) as reader:
        drained(reader, [0.0], 0, 0)
        send(broker, [Outgoing(topic, b" " * 100_000, None, i % 2) for i in range(600)])
        sizes = drained(reader, [0.0], 0, 0)
    assert sum(sizes) == 600 and max(sizes) * 100_000 <= 2 * MOST_BYTES

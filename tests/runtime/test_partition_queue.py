import json
import random

import pytest

from streamreg.message import Message
from streamreg.runtime.partition_queue import LOOKAHEAD, PartitionQueue, interleave
from streamreg.runtime.registry import SchemaSource
from streamreg.settings import Settings


def dating(field):
    return SchemaSource().dating(Settings.of(target="y", time=field))


def partition(topic, times, stamps=None):
    return [
        Message(topic, 0, at, stamps[at] if stamps else 0, None, json.dumps({"t": t}).encode())
        for at, t in enumerate(times)
    ]


def merged(partitions, field="t", seed=0):
    """Fetches come in random sizes, from random partitions."""
    draw, queues, taken = random.Random(seed), [PartitionQueue(0) for _ in partitions], []
    for queue, messages in zip(queues, partitions, strict=True):
        queue.end = len(messages)
    for _ in range(10_000):
        queue, messages = draw.choice(list(zip(queues, partitions, strict=True)))
        fetched = messages[queue.fetched : queue.fetched + draw.randrange(30)]
        queue.messages, queue.fetched = queue.messages + fetched, queue.fetched + len(fetched)
        taken += interleave(queues, dating(field), draw.randrange(1, 50))
        if len(taken) == sum(map(len, partitions)):
            return taken
    raise AssertionError("the merge is stuck")


@pytest.mark.parametrize("seed", range(20))
def test_sorted_partitions_merge_as_a_stable_sort_however_they_are_fetched(seed):
    draw = random.Random(seed)
    times = [sorted(draw.choices(range(60), k=draw.randrange(150))) for _ in "abc"]
    partitions = [partition(topic, own) for topic, own in zip("abc", times, strict=True)]
    expected = sorted(sum(partitions, []), key=lambda m: json.loads(m.value)["t"])  # noqa: RUF017
    assert merged(partitions, seed=seed) == expected


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("odd", ["2099-01-01T00:00:00Z", 0, None, "soon"])
def test_one_odd_time_does_not_put_labels_before_their_features(odd, seed):
    times = list(range(1000, 1200))
    features = partition("features", [odd if t in (1000, 1100) else t for t in times])
    order = merged([features, labels := partition("labels", [t + 1 for t in times])], seed=seed)
    places = [(order.index(f), order.index(y)) for f, y in zip(features, labels, strict=True)]
    assert all(0 < label - feature <= 3 * LOOKAHEAD for feature, label in places)


@pytest.mark.parametrize("field", [None, "t"])
def test_without_event_times_on_every_partition_the_brokers_timestamps_decide(field):
    features = partition("features", range(100), stamps=range(0, 200, 2))
    labels = partition("labels", [None] * 100, stamps=range(1, 200, 2))
    assert [m.timestamp for m in merged([features, labels], field)] == list(range(200))


def test_only_a_partition_with_committed_messages_left_is_waited_for():
    busy, quiet = PartitionQueue(0), PartitionQueue(0)
    busy.messages, busy.fetched, busy.end, quiet.end = partition("a", range(5)), 5, 4, 1
    assert interleave([busy, quiet], dating("t"), 100) == []
    quiet.fetched = 1  # it was only a marker
    assert [m.offset for m in interleave([busy, quiet], dating("t"), 100)] == [0, 1, 2, 3]
    assert busy.position == 4

import json
import random
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.formats.messages import decode
from streamreg.message import Message, Partition
from streamreg.model.model import Model
from streamreg.runtime import model_topic
from streamreg.runtime.chunks import ChunkWriter
from streamreg.runtime.model_topic import ModelFollower, Seal, model_messages
from streamreg.runtime.outputs import weights_line
from streamreg.runtime.topics import Topics
from tests.support.broker_tools import send
from tests.support.pipeline import curved, encoded, features_of, linear, run
from tests.support.workers import embedded_only


@embedded_only
def test_a_follower_sees_whole_publications_only(broker):
    Topics.of("w").create(broker, 1)
    writer, large = ChunkWriter(Partition("w.models", 0)), random.Random(0).randbytes(2_000_000)
    send(broker, model_messages(writer, {"model": b"1", "key/a": b"a"}, Seal(0, 10.0)))
    *parts, seal = model_messages(writer, {"model": large, "key/b": b"b"}, Seal(1, 11.0))
    send(broker, parts)
    with closing(ModelFollower(broker, "w")) as follower:
        follower.catch_up()
        assert follower.parts == [{"model": b"1", "key/a": b"a"}]
        send(broker, [seal])
        assert follower.poll(5) == {0: {"model", "key/b"}}
        assert follower.parts == [{"model": large, "key/a": b"a", "key/b": b"b"}]
        assert follower.seals == [Seal(1, 11.0)]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr(model_topic, "time", clock)
    return clock


@embedded_only
@pytest.mark.parametrize(
    ("options", "most_bytes", "most_lag"),
    [({}, 2500, 26), ({"key": "shop"}, 4000, 26), ({"model": "bayes", "ignore": "shop"}, 1000, 6)],
)
def test_a_slow_stream_costs_little_a_record_and_its_readers_keep_up(
    broker, clock, options, most_bytes, most_lag
):
    """Five records a second, and then a pause."""
    records = [row | {"shop": f"s{i % 40}"} for i, row in enumerate(curved(3300))]
    (topics := Topics.of("w")).create(broker, 1)
    task, sizes = run(records[:3000], **options).task, []
    publisher = model_topic.ModelPublisher(topics, 0, weighs=True)

    def publish(flush):
        publisher.pending = True
        messages = publisher.publish(task, 0, flush=flush)[1]
        send(broker, messages)
        return sum(len(message.value or b"") for message in messages)

    while task.model.keys.unpublished:
        publish(flush=True)
    for record in records[3000:]:
        clock.now += 0.2
        task.process(*decode([Message("in", 0, 0, 0, None, encoded(record))]))
        sizes.append(publish(flush=False))
    assert sum(sizes) < most_bytes * len(sizes)
    assert np.diff(np.flatnonzero([1, *sizes, 1])).max() <= most_lag
    clock.now += 1
    publish(flush=True)
    with closing(ModelFollower(broker, "w")) as follower:
        follower.catch_up()
    copy = Model.open(follower.parts[0])
    for record in map(features_of, records[:80]):
        assert copy.predict(record) == task.model.predict(record)


def test_many_keys_take_turns_within_the_budget_of_traffic(monkeypatch, clock):
    monkeypatch.setattr(model_topic, "_BYTES_PER_SECOND", 50_000)
    task = run(
        [row | {"shop": i} for i, row in enumerate(linear(1000))], model="bayes", key="shop"
    ).task
    paced, keys, size = model_topic.ModelPublisher(Topics.of("w"), 0, weighs=True), [], 0
    while paced.pending:
        some, messages = paced.publish(task, 0, flush=False)
        keys, size = keys + some, size + sum(len(message.value) for message in messages)
        assert size <= 50_000 * (clock.now + 1.5)
        clock.now += 0.05
    assert len(keys) == len(set(keys)) == 1000
    assert size >= 50_000 * clock.now / 2


def test_weights_too_large_for_a_message_say_what_they_omit():
    named = {f"{i:0250}": 0.1 for i in range(2048)}
    line = weights_line({"version": 3, "weights": named, "std": named})
    assert len(line) < MESSAGE_BYTES
    assert json.loads(line) == {"version": 3, "weights": named, "omitted": ["std"]}

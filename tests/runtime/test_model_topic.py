import json
import random
from contextlib import closing
from types import SimpleNamespace

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.message import Partition
from streamreg.runtime import model_topic
from streamreg.runtime.chunks import ChunkWriter
from streamreg.runtime.model_topic import ModelFollower, Seal, model_messages
from streamreg.runtime.outputs import weights_line
from streamreg.runtime.topics import Topics
from tests.support.broker_tools import send
from tests.support.pipeline import linear, run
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


def test_many_keys_take_turns_within_the_budget_of_traffic(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr(model_topic, "time", clock)
    monkeypatch.setattr(model_topic, "_BYTES_PER_SECOND", 50_000)
    task = run(
        [row | {"shop": i} for i, row in enumerate(linear(1000))], model="bayes", key="shop"
    ).task
    paced, keys, size = model_topic.ModelPublisher(Topics.of("w"), 0, merged=False), [], 0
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

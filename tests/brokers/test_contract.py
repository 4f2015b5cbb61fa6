"""What every broker does with topics and messages. test_contract_groups.py has the rest."""

import random
import threading
import time
from contextlib import closing

import pytest

from streamreg.brokers import partitions_of
from streamreg.brokers.protocol import MESSAGE_BYTES, BrokerError, OffsetGone
from streamreg.message import Message, Outgoing, Partition
from tests.support.broker_tools import (
    eventually,
    numbered,
    read_all,
    read_to,
    send,
    values,
    writing,
)


def test_a_topic_is_created_once_and_keeps_its_partitions(broker, topic):
    assert broker.create(topic, 3)
    assert not broker.create(topic, 5)
    assert broker.topics()[topic] == 3
    partitions = partitions_of(broker, topic)
    assert partitions == [(topic, 0), (topic, 1), (topic, 2)]
    assert broker.bounds(partitions) == dict.fromkeys(partitions, (0, 0))


def test_a_topic_that_deletes_by_age_is_refused_where_compaction_is_needed(broker, topic):
    broker.create(topic)
    with pytest.raises(BrokerError, match="deletes old messages"):
        broker.create(topic, compacted=True)
    assert broker.create(f"{topic}.state", compacted=True)
    assert not broker.create(f"{topic}.state", compacted=True)


def test_names_and_sizes_that_kafka_would_refuse_are_refused(broker, topic):
    for name in "", "..", "a b", "a/b", "é", "a\n", "x" * 250:
        with pytest.raises(BrokerError, match="not a topic's name"):
            broker.create(name)
        with pytest.raises(BrokerError, match="not a topic's name"):
            broker.bounds([Partition(name, 0)])
    with pytest.raises(BrokerError, match="1 to 10,000 partitions"):
        broker.create(topic, 0)


def test_a_misspelt_topic_is_named_with_the_nearest_and_never_created(broker, topic):
    broker.create(topic)
    wrong = f"{topic}s"
    for use in (
        lambda: partitions_of(broker, wrong),
        lambda: broker.bounds([Partition(wrong, 0)]),
        lambda: broker.reader({Partition(wrong, 0): 0}),
        lambda: broker.join("group", wrong),
        lambda: send(broker, [Outgoing(wrong, b"x")]),
    ):
        with pytest.raises(BrokerError, match=f"no topic '{wrong}'; the nearest is '{topic}'"):
            use()
    assert wrong not in broker.topics()


def test_a_missing_partition_is_named(broker, topic):
    broker.create(topic, 2)
    with pytest.raises(BrokerError, match="no partition 2: it has 2"):
        broker.bounds([Partition(topic, 2)])
    with pytest.raises(BrokerError, match="no partition -1"):
        send(broker, [Outgoing(topic, b"x", partition=-1)])


def test_messages_come_back_as_they_were_sent(broker, topic):
    broker.create(topic)
    now = int(time.time() * 1000)
    sent = [(b"k", b"\xff\xfe"), (None, b""), (b"k", None), (b"", b"x" * MESSAGE_BYTES)]
    send(broker, [Outgoing(topic, v, k, timestamp=now - i) for i, (k, v) in enumerate(sent)])
    expected = [Message(topic, 0, i, now - i, k, v) for i, (k, v) in enumerate(sent)]
    received = read_all(broker, topic)
    assert received == expected
    assert {type(message) for message in received} == {Message}


def test_only_a_message_without_a_time_gets_the_present(broker, topic):
    broker.create(topic)
    before = int(time.time() * 1000)
    send(broker, [Outgoing(topic, b"then", timestamp=0), Outgoing(topic, b"now")])
    then, now = read_all(broker, topic)
    assert then.timestamp <= 1
    assert before <= now.timestamp <= time.time() * 1000 + 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"value": b"x" * MESSAGE_BYTES, "key": b"k"}, "900,001 bytes; the limit is 900,000"),
        ({"value": None}, "needs a key"),
        ({"value": b"x", "timestamp": -5}, "has the time -5"),
    ],
)
def test_a_bad_message_stops_its_whole_send_but_not_the_sender(broker, topic, fields, cause):
    broker.create(topic)
    with closing(broker.sender()) as sender:
        with pytest.raises(BrokerError, match=cause):
            sender.send([Outgoing(topic, b"before"), Outgoing(topic, **fields)])
        sender.send([Outgoing(topic, b"after")])
    assert values(broker, topic) == [b"after"]


def test_keys_go_where_kafkas_java_client_puts_them(broker, topic):
    # From UtilsTest.testMurmur2 in Apache Kafka.
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    hashes[b"a-little-bit-long-string"] = -985981536
    broker.create(topic, 7)
    send(broker, [Outgoing(topic, b"", key) for key in hashes])
    placed = {message.key: message.partition for message in read_all(broker, topic)}
    assert placed == {key: (value & 0x7FFFFFFF) % 7 for key, value in hashes.items()}


def test_messages_without_a_key_are_spread_evenly(broker, topic):
    broker.create(topic, 3)
    send(broker, numbered(topic, range(30)))
    assert set(broker.bounds(partitions_of(broker, topic)).values()) == {(0, 10)}


def test_more_messages_than_a_client_queues_arrive_once_and_in_order(broker, topic):
    broker.create(topic)
    messages = numbered(topic, range(110_000))
    send(broker, messages)
    assert values(broker, topic) == [message.value for message in messages]


def test_any_mix_of_limits_and_pauses_reads_each_message_once(broker, topic):
    broker.create(topic, 3)
    partitions = partitions_of(broker, topic)
    for partition in partitions:
        send(broker, numbered(topic, range(300), partition.number))
    starts = dict(zip(partitions, (0, 17, 299), strict=True))
    expected, draw = dict(starts), random.Random(1)
    with closing(broker.reader(starts)) as reader:
        for _ in range(30):
            paused = draw.sample(partitions, draw.randrange(4))
            reader.pause(paused)
            for message in reader.poll(0.03, draw.choice([1, 7, 40])):
                partition = Partition(topic, message.partition)
                assert partition not in paused
                assert message.offset == int(message.value) == expected[partition]
                expected[partition] += 1
            assert reader.positions() == expected
        reader.pause([])
        rest = read_to(reader, dict.fromkeys(partitions, 300), limit=50)
    assert sorted((m.partition, m.offset) for m in rest) == [
        (p.number, offset) for p in partitions for offset in range(expected[p], 300)
    ]


def test_a_waiting_poll_returns_the_first_message_and_moves_no_further(broker, topic):
    broker.create(topic)
    partition = Partition(topic, 0)
    with closing(broker.reader({partition: 0})) as reader:
        assert reader.poll(0.3, 100) == []
        assert reader.positions() == {partition: 0}
        late = threading.Timer(0.1, send, [broker, numbered(topic, [7])])
        late.start()
        assert [message.value for message in reader.poll(3600, 100)] == [b"7"]
        late.join()
        time.sleep(0.3)  # news of the partition's end is now waiting
        assert reader.poll(0, 100) == []
        assert reader.positions() == {partition: 1}


def test_a_position_past_the_end_is_reported_and_never_reset(broker, topic):
    broker.create(topic)
    send(broker, numbered(topic, range(3)))
    with closing(broker.reader({Partition(topic, 0): 9})) as reader:
        for _ in range(2):
            with pytest.raises(OffsetGone, match=r"is 9, but the topic now holds offsets 0 to 3"):
                reader.poll(5, 10)


def test_headers_come_back_as_they_were_sent(broker, topic):
    headers = [(), (("a", b"1"), ("a", b""), ("é", b"\xff")), ()]
    broker.create(topic)
    send(broker, [Outgoing(topic, b"v", headers=own) for own in headers])
    assert [message.headers for message in read_all(broker, topic)] == headers


def test_a_group_counts_its_members_and_can_be_deleted_with_its_topic(broker, topic):
    broker.create(topic)
    assert broker.members(topic) == 0
    with writing(broker, topic) as writer:
        writer.commit([Outgoing(topic, b"v")], {})
        assert broker.members(topic) == 1
    eventually(lambda: broker.members(topic) == 0)
    for _ in range(2):
        broker.delete_group(topic)
        broker.delete(topic)
        eventually(lambda: not broker.describe([topic]))

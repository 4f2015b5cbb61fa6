"""What is particular to Kafka, and the traps of its clients, on a real broker."""

import time
from contextlib import closing

import confluent_kafka
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from streamreg.brokers import CLIENTS, connect
from streamreg.brokers.kafka.errors import StaleMember
from streamreg.brokers.protocol import BrokerError, OffsetGone
from streamreg.message import Outgoing, Partition
from tests.support.broker_tools import (
    Owner,
    eventually,
    numbered,
    owning,
    read_all,
    read_to,
    send,
    values,
    writing,
)

pytestmark = pytest.mark.parametrize("broker_options", CLIENTS, indirect=True)


@pytest.fixture(scope="module")
def admin(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka) as admin:
        yield admin


def committed(kafka, group, topic):
    with closing(confluent_kafka.Consumer({"bootstrap.servers": kafka, "group.id": group})) as peer:
        return peer.committed([confluent_kafka.TopicPartition(topic, 0)], 30)[0].offset


def test_a_compacted_topic_never_deletes_and_has_small_segments(broker, admin, topic):
    broker.create(topic, compacted=True)
    config = admin.describe_configs([ConfigResource("TOPIC", topic)])["topic"][topic]
    assert config["cleanup.policy"]["value"] == "compact"
    assert config["segment.bytes"]["value"] == str(16 << 20)


def test_an_open_transaction_is_unseen_and_the_next_claim_aborts_it(broker, kafka, topic):
    broker.create(topic)
    partition = Partition(topic, 0)
    send(broker, [Outgoing(topic, b"before")])
    former = confluent_kafka.Producer(
        {"bootstrap.servers": kafka, "transactional.id": f"{topic}-0"}
    )
    former.init_transactions(30)
    former.begin_transaction()
    former.produce(topic, b"open")
    former.flush(30)
    assert broker.bounds([partition]) == {partition: (0, 2)}
    assert broker.bounds([partition], committed=True) == {partition: (0, 1)}
    with closing(broker.reader({partition: 0})) as reader:
        assert [m.value for m in read_to(reader, {partition: 1}) + reader.poll(0.3, 9)] == [
            b"before"
        ]
        assert reader.positions() == {partition: 1}
        with writing(broker, topic):
            assert broker.bounds([partition], committed=True) == {partition: (0, 3)}
            assert read_to(reader, {partition: 3}) == []


def test_a_position_that_retention_has_passed_names_the_gap(broker, admin, topic):
    broker.create(topic)
    send(broker, numbered(topic, range(600)))
    admin.delete_records({TopicPartition(topic, 0): 500})
    reader = broker.reader({Partition(topic, 0): 100})
    with closing(reader), pytest.raises(OffsetGone) as caught:
        reader.poll(5, 10)
    assert (caught.value.position, caught.value.start, caught.value.end) == (100, 500, 600)


def test_retention_that_overtakes_a_running_reader_names_the_gap(broker, admin, topic):
    broker.create(topic)
    partition = Partition(topic, 0)
    with closing(broker.reader({partition: 0})) as reader:
        reader.pause([partition])
        send(broker, numbered(topic, range(10)))
        admin.delete_records({TopicPartition(topic, 0): 4})
        reader.pause([])
        with pytest.raises(OffsetGone, match="is 0, but the topic now holds offsets 4 to 10"):
            read_to(reader, {partition: 10})


def test_a_topic_that_kafka_has_compacted_is_read_to_its_end(broker_options, topic):
    broker_options["properties"] |= {"segment.ms": "100", "delete.retention.ms": "0"}
    with closing(connect(**broker_options)) as broker:
        broker.create(topic, compacted=True)
        with writing(broker, topic) as writer:
            for number in range(20):
                writer.commit([Outgoing(topic, b"%d" % number, b"key")], {})
            time.sleep(0.2)  # the next message rolls the segment, which frees it for cleaning
            writer.commit([Outgoing(topic, b"last", b"other")], {})
        eventually(lambda: len(values(broker, topic)) < 21)
        assert values(broker, topic)[-2:] == [b"19", b"last"]


def test_a_marker_that_compaction_has_emptied_is_read_past(broker_options, kafka, topic):
    broker_options["properties"] |= {"segment.ms": "100", "delete.retention.ms": "0"}
    config = {"bootstrap.servers": kafka, "transactional.id": topic, "log_level": 0}
    with closing(connect(**broker_options)) as broker, closing(broker.sender()) as sender:
        broker.create(topic, compacted=True)
        former = confluent_kafka.Producer(config)
        former.init_transactions(30)
        former.begin_transaction()
        former.produce(topic, b"aborted", b"key")
        former.flush(30)
        # Its marker is the last that the producer writes, so the cleaner keeps the bare header.
        confluent_kafka.Producer(config).init_transactions(30)

        def is_cleaned_up_to(offset):
            time.sleep(0.15)  # so that this message rolls a segment
            sender.send([Outgoing(topic, b"x" * 500, b"key")])
            return read_all(broker, topic)[0].offset > offset

        for _ in range(3):  # one cleaning sets the marker's term, and a later one ends it
            end = broker.bounds([Partition(topic, 0)])[topic, 0].end
            eventually(lambda end=end: is_cleaned_up_to(end))


def test_a_reader_does_not_bring_back_a_deleted_topic(broker, admin, topic):
    broker.create(topic)
    with closing(broker.reader({Partition(topic, 0): 0})) as reader:
        reader.poll(0.2, 1)
        admin.delete_topics([topic])
        for _ in range(10):
            reader.poll(0.1, 1)
    assert topic not in broker.topics()


def test_a_message_that_the_broker_refuses_fails_the_commit_and_its_positions(broker, kafka, topic):
    broker.create(topic, 2)
    partition = Partition(topic, 0)
    in_2099 = Outgoing(topic, b"refused", partition=1, timestamp=4_070_908_800_000)
    with owning(broker, topic) as membership:
        with closing(membership.claim(0)) as writer:
            writer.commit([], {partition: 1})
            with pytest.raises(BrokerError, match="too far from the broker's clock"):
                writer.commit([Outgoing(topic, b"accepted", partition=0), in_2099], {partition: 2})
        with closing(membership.claim(0)) as writer:
            writer.commit([], {Partition(topic, 1): 0})
    assert values(broker, topic) == []
    assert committed(kafka, topic, topic) == 1


def test_a_topics_own_limit_on_size_is_named(broker, admin, topic):
    admin.create_topics({topic: {"configs": {"max.message.bytes": "1000"}}}, wait_for_metadata=True)
    with pytest.raises(BrokerError, match=r"has 2,000 bytes.* the topic's max\.message\.bytes"):
        send(broker, [Outgoing(topic, b"x" * 2000)])


def test_the_broker_itself_refuses_the_metadata_kept_by_an_evicted_member(broker, topic):
    broker.create(topic)
    with owning(broker, topic) as membership, closing(membership.claim(0)) as writer:
        kept = membership._metadata
        membership.close()
        writer._producer.begin()
        with pytest.raises(StaleMember):
            writer._producer.send_offsets({Partition(topic, 0): 1}, kept)


def test_a_thawed_worker_is_fenced_even_if_nobody_has_claimed_its_task(
    broker, broker_options, topic
):
    broker.create(topic)
    with Owner(broker_options, topic) as owner:
        assert owner.tell("first") == "done"
        owner.freeze()
        with owning(broker, topic) as membership:
            assert owner.tell("zombie") == "Fenced"
            generation = membership._metadata
            eventually(lambda: membership._metadata is not generation)  # it has joined again
            assert membership.owned() == {0}
            membership.claim(0).close()
    assert values(broker, topic) == [b"first"]


def test_a_rebalance_in_mid_commit_costs_the_owner_only_a_second_try(broker, topic, monkeypatch):
    broker.create(topic)
    with writing(broker, topic) as writer:
        deliver, joined = writer._producer.send, []

        def deliver_while_another_joins(routed):
            deliver(routed)
            if not joined:
                joined.append(broker.join(topic, topic))
                eventually(lambda: joined[0].owned() is not None)

        monkeypatch.setattr(writer._producer, "send", deliver_while_another_joins)
        writer.commit([Outgoing(topic, b"once")], {})
        joined[0].close()
    # The first try took offset 0, and its abort marker offset 1.
    assert [(m.offset, m.value) for m in read_all(broker, topic)] == [(2, b"once")]


def test_a_group_settles_while_its_owner_is_too_busy_to_ask(broker, topic):
    broker.create(topic, 2)
    with owning(broker, topic), owning(broker, topic) as second:
        assert len(second.owned()) == 1


def test_a_worker_without_tasks_tells_the_group_when_it_leaves(broker_options, topic):
    broker_options["properties"] = {"session.timeout.ms": "600000", "heartbeat.interval.ms": "100"}
    with closing(connect(**broker_options)) as broker:
        broker.create(topic)
        with owning(broker, topic), closing(broker.join(topic, topic)) as standby:
            eventually(lambda: standby.owned() == set())
        with owning(broker, topic) as successor:  # or the group would still be waiting for it
            assert successor.owned() == {0}


def test_workers_on_different_clients_share_a_group_and_read_each_other(broker_options, topic):
    (other,) = set(CLIENTS) - {broker_options["client"]}
    with (
        closing(connect(**broker_options)) as one,
        closing(connect(**broker_options | {"client": other})) as two,
    ):
        one.create(topic, 2)
        with owning(one, topic) as first, owning(two, topic) as second:
            assert sorted([*first.owned(), *second.owned()]) == [0, 1]
            with closing(first.claim(*first.owned())) as writer:
                writer.commit([Outgoing(topic, b"shared")], {})
        assert values(two, topic) == [b"shared"]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_compressed_input_is_read(broker, kafka, topic, codec):
    broker.create(topic)
    with KafkaProducer(bootstrap_servers=kafka, compression_type=codec) as producer:
        producer.send(topic, b"a" * 1000).get(30)
    assert values(broker, topic) == [b"a" * 1000]


def test_both_clients_give_a_topic_the_same_id(broker, kafka, topic):
    broker.create(topic, 2)
    found = set()
    for client in CLIENTS:
        with closing(connect(kafka, client=client)) as other:
            found |= set(other.describe([topic, f"{topic}-missing"]).values())
    ((partitions, topic_id),) = found
    assert partitions == 2 and int(topic_id, 16)


def test_a_session_time_out_that_the_cluster_forbids_is_named(broker_options, topic):
    broker_options["properties"] = {"session.timeout.ms": "600"}
    with closing(connect(**broker_options)) as broker:
        broker.create(topic)
        membership = broker.join(topic, topic)
        with closing(membership), pytest.raises(BrokerError, match=r"timeout\.ms is outside"):
            eventually(membership.owned)

"""Traps that can be sprung only by reaching into kafka-python."""

import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.cluster import ClusterMetadata

from streamreg.brokers import connect
from streamreg.brokers.protocol import Unavailable
from tests.support.broker_tools import eventually, numbered, values, writing


def test_a_sequence_error_fails_a_commit_that_kafka_python_would_pass(kafka, topic):
    with closing(connect(kafka, client="kafka-python")) as broker:
        broker.create(topic)
        with writing(broker, topic) as writer:
            writer.commit(numbered(topic, [1]), {})
            writer._producer._manager.set_sequence_number(TopicPartition(topic, 0), 99)
            with pytest.raises(Unavailable):
                writer.commit(numbered(topic, [2]), {})
        with writing(broker, topic):
            assert values(broker, topic) == [b"1"]


def test_kafka_python_never_offers_generation_minus_one_as_proof(kafka, topic):
    notes = []
    with closing(connect(kafka, client="kafka-python")) as broker:
        broker.create(topic)
        with closing(broker._client.member(topic, topic, lambda *n: notes.append(n))) as member:
            eventually(lambda: member.poll(0.1) or (notes and notes[-1][0]))
            notes.clear()
            member._consumer._coordinator.maybe_leave_group()
            assert member._consumer.group_metadata().generation_id == -1
            eventually(lambda: member.poll(0.1) or len(notes) > 1)
    assert notes[0] == (None, None)
    assert notes[1][1].generation_id > 0


def test_a_join_that_new_metadata_sets_off_is_finished_across_polls(kafka, topic):
    notes = [None]
    with closing(connect(kafka, client="kafka-python")) as broker:
        broker.create(topic)
        member = broker._client.member(topic, topic, lambda tasks, _: notes.append(tasks))
        with closing(member), KafkaAdminClient(bootstrap_servers=kafka) as admin:
            eventually(lambda: member.poll(0.1) or notes[-1] == {0})
            admin.create_partitions({topic: 2})
            eventually(lambda: broker.topics()[topic] == 2)
            member._consumer.topics()  # refreshes its metadata
            member.poll(0)  # begins the join, and does not wait for it
            time.sleep(0.3)
            eventually(lambda: member.poll(0.1) or notes[-1] == {0, 1})


def test_kafka_python_retries_a_transactions_requests_without_a_long_sleep(kafka, topic):
    with closing(connect(kafka, client="kafka-python")) as broker:
        broker.create(topic)
        with writing(broker, topic) as writer:
            assert writer._producer._producer._sender.config["retry_backoff_ms"] <= 5


def test_a_member_whose_first_metadata_fails_is_still_assigned_its_task(kafka, topic, monkeypatch):
    notes, fetch, failed = [None], ClusterMetadata._do_refresh_metadata, []

    async def fail_once(cluster, node):
        if cluster._topics and not failed:
            failed.append(node)
            cluster.request_update()
            await cluster._manager._net.sleep(0.3)  # so that the client's own loop waits for this
            raise errors.KafkaConnectionError("lost")
        await fetch(cluster, node)

    with closing(connect(kafka, client="kafka-python")) as broker:
        broker.create(topic)
        monkeypatch.setattr(ClusterMetadata, "_do_refresh_metadata", fail_once)
        with closing(broker._client.member(topic, topic, lambda t, _: notes.append(t))) as member:
            eventually(lambda: member.poll(0.1) or notes[-1] == {0})
    assert failed


def test_a_member_whose_heartbeats_end_in_an_error_takes_them_up_again(kafka, topic):
    async def fail_once():
        del coordinator._do_heartbeat
        raise RuntimeError("of the client's own")

    properties = {"session.timeout.ms": "1000", "heartbeat.interval.ms": "100"}
    with closing(connect(kafka, client="kafka-python", properties=properties)) as broker:
        broker.create(topic)
        notes = [None]
        with closing(broker._client.member(topic, topic, lambda t, _: notes.append(t))) as member:
            eventually(lambda: member.poll(0.1) or notes[-1] == {0})
            (coordinator := member._consumer._coordinator)._do_heartbeat = fail_once
            with pytest.raises(Unavailable):
                eventually(lambda: member.poll(0.1))
            last = coordinator.heartbeat.last_receive
            eventually(lambda: member.poll(0.1) or coordinator.heartbeat.last_receive > last)

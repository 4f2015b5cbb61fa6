"""What every broker does with groups, claims and commits."""

from contextlib import closing

import pytest

from streamreg.brokers.protocol import BrokerError, Fenced, Unavailable
from streamreg.message import Outgoing, Partition
from tests.support.broker_tools import (
    Owner,
    eventually,
    numbered,
    owning,
    read_all,
    read_to,
    values,
    writing,
)


def test_a_commit_publishes_to_several_topics(broker, topic):
    state, output = topic, f"{topic}.out"
    broker.create(state, compacted=True)
    broker.create(output)
    with writing(broker, state) as writer:
        for number in range(3):
            messages = [*numbered(output, [number]), Outgoing(state, b"%d" % number, b"key")]
            writer.commit(iter(messages), {Partition(output, 0): number})
        writer.commit([Outgoing(state, None, b"key")], {})
        writer.commit([], {Partition(output, 0): 3})
    assert values(broker, output) == [b"0", b"1", b"2"]
    assert values(broker, state) == [b"0", b"1", b"2", None]


def test_a_commit_that_fails_in_part_publishes_nothing_and_spends_the_writer(broker, topic):
    state, output = topic, f"{topic}.out"
    broker.create(state, compacted=True)
    broker.create(output)
    with owning(broker, state) as membership:
        with closing(membership.claim(0)) as writer:
            with pytest.raises(BrokerError, match="needs a key") as caught:
                writer.commit([Outgoing(output, b"lost"), Outgoing(state, b"keyless")], {})
            assert not isinstance(caught.value, Fenced | Unavailable)
            with pytest.raises(Fenced, match="spent"):
                writer.commit([Outgoing(output, b"late")], {})
        assert values(broker, output) == []
        with closing(membership.claim(0)) as writer:
            writer.commit([Outgoing(output, b"kept")], {})
    assert values(broker, output) == [b"kept"]


def test_a_reader_reaches_exactly_the_end_of_a_topic_that_ends_in_a_commit(broker, topic):
    broker.create(topic)
    partition = Partition(topic, 0)
    with writing(broker, topic) as writer:
        writer.commit(numbered(topic, range(3)), {})
        writer.commit(numbered(topic, range(3, 5)), {})
        writer.commit([], {})  # returns only once the markers before it are written
    end = broker.bounds([partition])[partition].end
    assert broker.bounds([partition], committed=True)[partition].end == end
    with closing(broker.reader({partition: 0})) as reader:
        assert len(read_to(reader, {partition: end}, limit=2)) == 5
        assert reader.poll(0.3, 10) == []
        assert reader.positions() == {partition: end}


@pytest.mark.parametrize("count", [0, 1])
def test_a_later_claim_fences_an_earlier_one(broker, topic, count):
    broker.create(topic)
    with (
        owning(broker, topic) as membership,
        closing(membership.claim(0)) as earlier,
        closing(membership.claim(0)) as later,
    ):
        with pytest.raises(Fenced):
            earlier.commit(numbered(topic, range(count)), {})
        later.commit([Outgoing(topic, b"later")], {})
    assert values(broker, topic) == [b"later"]


def test_a_joining_worker_waits_without_disturbing_the_owner_and_then_takes_over(broker, topic):
    broker.create(topic)
    count = 0
    with owning(broker, topic) as first, closing(first.claim(0)) as writer:
        writer.commit([], {})
        with closing(broker.join(topic, topic)) as second:
            while second.owned() is None or count < 5:
                writer.commit(numbered(topic, [count]), {})
                count += 1
            assert (first.owned(), second.owned()) == ({0}, set())
            with pytest.raises(Fenced, match="does not own task 0"):
                second.claim(0)
            writer.commit(numbered(topic, [count]), {})
            first.close()
            assert eventually(second.owned) == {0}
            with pytest.raises(Fenced):
                writer.commit([Outgoing(topic, b"late")], {})
    assert values(broker, topic) == [b"%d" % number for number in range(count + 1)]


def test_tasks_are_shared_evenly_and_only_those_that_move_are_fenced(broker, topic):
    broker.create(topic, 4)
    with owning(broker, topic) as first:
        writers = {task: first.claim(task) for task in range(4)}
        with closing(broker.join(topic, topic)) as second:
            eventually(lambda: len(second.owned() or ()) == len(first.owned() or ()) == 2)
            kept, moved = first.owned(), second.owned()
            assert kept | moved == {0, 1, 2, 3}
            for task in kept:
                writers[task].commit([Outgoing(topic, b"", partition=task)], {})
            for task in moved:
                with pytest.raises(Fenced):
                    writers[task].commit([Outgoing(topic, b"", partition=task)], {})
        eventually(lambda: first.owned() == {0, 1, 2, 3})
        for writer in writers.values():
            writer.close()
    assert {message.partition for message in read_all(broker, topic)} == kept


def test_groups_do_not_share_tasks(broker, topic):
    broker.create(topic)
    with writing(broker, topic) as writer, closing(broker.join(f"{topic}b", topic)) as other:
        assert eventually(other.owned) == {0}
        other.claim(0).close()
        writer.commit(numbered(topic, [1]), {})
    assert values(broker, topic) == [b"1"]


def test_a_killed_workers_task_passes_on(broker, broker_options, topic):
    broker.create(topic)
    with Owner(broker_options, topic) as owner:
        assert owner.tell("first") == "done"
    with writing(broker, topic) as writer:
        writer.commit([Outgoing(topic, b"second")], {})
    assert values(broker, topic) == [b"first", b"second"]


@pytest.mark.parametrize("order", ["zombie", "claim"])
@pytest.mark.slow
def test_a_worker_frozen_past_its_time_out_can_neither_commit_nor_claim(
    broker, broker_options, topic, order
):
    broker.create(topic)
    with Owner(broker_options, topic) as owner:
        assert owner.tell("first") == "done"
        owner.freeze()
        with writing(broker, topic) as writer:
            assert owner.tell(order) == "Fenced"
            writer.commit([Outgoing(topic, b"second")], {})
    assert values(broker, topic) == [b"first", b"second"]

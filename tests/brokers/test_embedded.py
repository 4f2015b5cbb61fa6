"""What is particular to the embedded broker: its file, its retention and its processes."""

import random
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from streamreg.brokers import connect, partitions_of
from streamreg.brokers.embedded import database, log
from streamreg.brokers.embedded.group import assign_tasks
from streamreg.brokers.protocol import BrokerError, OffsetGone, Unavailable
from streamreg.message import Message, Outgoing, Partition
from tests.support.broker_tools import Owner, numbered, owning, read_all, send, values, writing

SAMPLE = Path(__file__).parents[1] / "samples" / "broker-1.db"
IN, DAY_MS = Partition("in", 0), 86_400_000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "broker.db"


@pytest.fixture
def broker_options(path):
    limits = {"retention.bytes": "100000", "segment.bytes": "1000"}
    return {"address": str(path), "properties": limits | {"session.timeout.ms": "600000"}}


@pytest.fixture
def skip_days(monkeypatch):
    def skip(days):
        monkeypatch.setattr(log, "now_ms", lambda: database.now_ms() + days * DAY_MS)

    return skip


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def fill(broker, rounds):
    for _ in range(rounds):
        send(broker, [Outgoing("in", b"x" * 1000)] * 20)


def test_reading_a_missing_file_creates_nothing_and_sees_it_appear(broker, path):
    assert broker.topics() == {}
    with pytest.raises(BrokerError, match="no topic 'in'"):
        partitions_of(broker, "in")
    assert list(path.parent.iterdir()) == []
    with closing(connect(str(path))) as other:
        other.create("in")
    assert broker.topics() == {"in": 1}


def test_a_missing_folder_is_a_clear_error(tmp_path):
    with pytest.raises(BrokerError, match="its folder"):
        connect(str(tmp_path / "absent" / "broker.db")).create("in")


def test_the_sample_of_format_1_is_read_and_written(broker, path):
    shutil.copy(SAMPLE, path)
    assert broker.topics() == {"trips": 2, "trips.state": 1}
    assert read_all(broker, "trips") == [
        Message("trips", 0, 0, 1000, None, b'{"x":1}'),
        Message("trips", 0, 1, 2000, b"a", b"\xff"),
        Message("trips", 1, 0, 3000, b"b", None),
    ]
    with writing(broker, "trips.state") as writer:
        writer.commit([Outgoing("trips.state", b"third", b"k")], {})
    state = read_all(broker, "trips.state")
    assert [(m.offset, m.value) for m in state] == [(1, b"second"), (2, b"third")]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a streamreg broker"),
        (lambda path: sql(path, "CREATE TABLE mine (x)"), "not a streamreg broker"),
        (lambda path: sql(shutil.copy(SAMPLE, path), "PRAGMA user_version = 3"), "format 3"),
        (lambda path: path.write_bytes(SAMPLE.read_bytes()[:9000]), "damaged"),
    ],
)
def test_a_foreign_newer_or_truncated_file_is_refused_and_left_alone(broker, path, spoil, cause):
    spoil(path)
    before = path.read_bytes()
    for use in broker.topics, lambda: broker.create("in"):
        with pytest.raises(BrokerError, match=cause):
            use()
    assert path.read_bytes() == before


def test_a_flipped_bit_is_reported_and_not_delivered(broker, path):
    path.write_bytes(SAMPLE.read_bytes().replace(b'{"x":1}', b'{"x":3}'))
    with pytest.raises(BrokerError, match=r"trips\[0\] is damaged"):
        read_all(broker, "trips")


def test_a_full_disk_fails_the_commit_whole_and_passes(broker):
    broker.create("in")
    with owning(broker, "in") as membership:
        writer, connection = membership.claim(0), broker._database._connection
        connection.execute("PRAGMA max_page_count = 1")  # no page more than it has
        with pytest.raises(Unavailable, match="free some disk space"):
            writer.commit([Outgoing("in", b"x" * 1000)] * 500, {IN: 7})
        assert connection.execute("SELECT * FROM positions").fetchall() == []
        connection.execute("PRAGMA max_page_count = 1000000")
        membership.claim(0).commit([Outgoing("in", b"after")], {})
    assert values(broker, "in") == [b"after"]


def test_a_process_stuck_in_mid_write_blocks_writers_for_a_while_but_no_reader(
    broker, path, monkeypatch
):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.05)
    broker.create("in")
    with closing(sqlite3.connect(path)) as stuck:
        stuck.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="is locked"):
            fill(broker, 1)
        assert values(broker, "in") == []
    fill(broker, 1)


def test_the_file_stops_growing_while_a_group_keeps_up(broker, path):
    broker.create("in")
    broker.create("out")
    broker.create("state", compacted=True)
    pages = []
    with writing(broker, "state") as writer:
        for turn in range(1, 121):
            fill(broker, 1)
            outputs = [Outgoing("out", b"y" * 20_000), Outgoing("state", b"z" * 9000, b"key")]
            writer.commit(outputs, {IN: 20 * turn})
            pages += sql(path, "PRAGMA page_count")
    assert pages[-1][0] <= 1.1 * pages[30][0]
    assert 100 <= len(values(broker, "in")) <= 120


def test_input_is_kept_until_a_group_has_read_it(broker, skip_days):
    broker.create("in")
    fill(broker, 20)
    assert broker.bounds([IN]) == {IN: (0, 400)}  # four times the limit, but no worker has begun
    with writing(broker, "in") as writer:
        writer.commit([], {IN: 50})
    skip_days(29)
    fill(broker, 1)
    assert broker.bounds([IN]) == {IN: (40, 420)}
    skip_days(31)  # the group has been abandoned
    fill(broker, 1)
    assert broker.bounds([IN]) == {IN: (400, 440)}
    with pytest.raises(OffsetGone, match="is 50, but the topic now holds offsets 400 to 440"):
        broker.reader({IN: 50}).poll(0, 1)


def test_age_counts_from_arrival_and_not_from_a_messages_own_time(broker, skip_days):
    broker.create("in")
    for day, value in (0, b"a"), (6, b"b"), (8, b"c"):
        skip_days(day)
        send(broker, [Outgoing("in", value, timestamp=1)])
    assert values(broker, "in") == [b"b", b"c"]


def test_compaction_keeps_each_keys_latest_value_and_in_time_drops_tombstones(broker, skip_days):
    broker.create("state", compacted=True)
    draw, latest = random.Random(1), {}
    for turn in range(50):
        changes = [
            (b"%d" % draw.randrange(20), draw.choice([None, b"%d" % turn])) for _ in range(9)
        ]
        send(broker, [Outgoing("state", value, key) for key, value in changes])
        latest |= dict(changes)
        messages = read_all(broker, "state")
        assert {message.key: message.value for message in messages} == latest
    assert len(messages) < 100
    skip_days(1)
    send(broker, [Outgoing("state", b"x" * 5000, b"large")])
    kept = {key: value for key, value in latest.items() if value} | {b"large": b"x" * 5000}
    assert sorted((m.key, m.value) for m in read_all(broker, "state")) == sorted(kept.items())


def test_a_topic_that_ends_in_a_compacted_gap_is_read_to_its_end(path):
    limits = {"segment.bytes": "1", "delete.retention.ms": "0"}
    with closing(connect(str(path), properties=limits)) as broker:
        broker.create("state", compacted=True)
        changes = (b"a", b"1"), (b"b", b"2"), (b"b", None)
        send(broker, [Outgoing("state", value, key) for key, value in changes])
        assert values(broker, "state") == [b"1"]


def test_a_killed_owner_is_replaced_at_once_and_leaves_no_file(broker, broker_options, path):
    broker.create("in")
    with Owner(broker_options, "in") as owner:
        assert owner.tell("first") == "done"
    with closing(broker.join("in", "in")) as successor:
        assert successor.owned() == {0}
    assert list(path.parent.glob("*.member-*")) == []


def test_processes_that_start_together_create_one_file_and_lose_nothing(broker, path):
    program = (
        "import sys\n"
        "from streamreg.brokers import connect\n"
        "from streamreg.message import Outgoing\n"
        "broker = connect(sys.argv[1]); input(); print(broker.create('in'))\n"
        "for i in range(50):\n"
        "    broker.sender().send([Outgoing('in', b'%d' % i, sys.argv[2].encode())])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    senders = [subprocess.Popen([sys.executable, "-c", program, path, k], **pipes) for k in "abcd"]
    time.sleep(0.5)
    for sender in senders:
        print(file=sender.stdin, flush=True)
    assert sorted(sender.communicate()[0] for sender in senders) == ["False\n"] * 3 + ["True\n"]
    messages = read_all(broker, "in")
    for key in b"a", b"b", b"c", b"d":
        assert [int(m.value) for m in messages if m.key == key] == list(range(50))


def test_sharing_is_even_settled_and_takes_from_others_only_for_a_newcomer():
    draw, owners, members = random.Random(1), {}, ["first"]
    for turn in range(300):
        if len(members) > 1 and draw.random() < 0.5:
            changed = members.pop(draw.randrange(len(members)))
        else:
            members.append(changed := str(turn))
        assigned = assign_tasks(11, owners, members)
        load = Counter(assigned.values())
        assert sorted(assigned) == list(range(11))
        assert max(load[m] for m in members) - min(load[m] for m in members) <= 1
        assert all(changed in (owners[t], assigned[t]) for t in owners if owners[t] != assigned[t])
        assert assign_tasks(11, assigned, members) == assigned
        owners = assigned


def test_no_statement_needs_a_sqlite_after_3_31(tmp_path, monkeypatch):
    statements, plain = [], sqlite3.connect

    def traced(*arguments, **options):
        connection = plain(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with closing(connect(str(tmp_path / "old.db"))) as broker:
        broker.create("in")
        with writing(broker, "in") as writer:
            writer.commit(numbered("in", range(3)), {IN: 0})
        assert len(values(broker, "in")) == 3
    newer = r"sqlite_schema|RETURNING|ON CONFLICT DO|IIF\(|STRICT|unixepoch|UPDATE .* FROM"
    assert statements and not [each for each in statements if re.search(newer, each)]


def test_a_poll_is_filled_however_much_the_last_one_left_over(tmp_path):
    with closing(connect(str(tmp_path / "held.db"))) as broker:
        broker.create("in", 8)
        for _ in range(10):
            send(broker, numbered("in", range(100), partition=0))
        with closing(broker.reader(dict.fromkeys(partitions_of(broker, "in"), 0))) as reader:
            polls = [reader.poll(0, limit) for limit in (99, 500, 500)]
    assert list(map(len, polls)) == [99, 500, 401]
    assert [message.offset for poll in polls for message in poll] == list(range(1000))

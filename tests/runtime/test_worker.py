import json
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, nullcontext

import pytest

from streamreg.audit.verify import verify
from streamreg.brokers import CLIENTS, connect
from streamreg.brokers.protocol import BrokerError
from streamreg.configure import configure
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.message import Outgoing
from streamreg.offline.replay import replay
from streamreg.runtime.worker import Worker
from streamreg.settings import Runtime
from streamreg.state.store import DiskStore
from streamreg.views.monitoring import is_live
from tests.support.broker_tools import eventually, read_all, send
from tests.support.command import command, refusal, streamreg
from tests.support.kafka_server import PASSWORD, free_addresses
from tests.support.pipeline import linear, messy, read_lines, write_lines
from tests.support.workers import (
    add_partition,
    bayes,
    embedded_only,
    kafka_admin,
    lines,
    published,
    put,
    running,
    trim,
    undisturbed,
    work,
)


def has_read(worker, records):
    return lambda: worker.status.summary.get("records") == records


def test_a_restarted_worker_goes_on_as_if_it_had_never_stopped(broker, topic):
    records, settings = messy(600), bayes(id="id", key="shop", time="t")
    put(broker, topic, records[:400])
    work(broker, topic, settings)
    put(broker, topic, records[400:])
    summary = work(broker, topic, None, runtime=Runtime(max_keys=2))
    expected = undisturbed(read_all(broker, topic), settings)
    assert lines(broker, f"{topic}-w.predictions") == expected
    assert (summary["records"], summary["predicted"]) == (len(records), len(expected))
    assert len(published(broker, f"{topic}-w.rejected")) == summary["rejected"] > 0


def test_versions_go_on_rising_after_a_restart(broker, topic):
    for _ in range(2):
        put(broker, topic, linear(100))
        work(broker, topic, bayes())
    versions = [weights["version"] for weights in published(broker, f"{topic}-w.weights")]
    assert versions == sorted(set(versions))
    assert {100, 200} <= set(versions)


def test_a_gap_in_the_input_stops_the_worker_unless_it_is_told_to_go_on(
    broker, broker_options, topic
):
    put(broker, topic, linear(100))
    work(broker, topic, bayes())
    put(broker, topic, linear(500))
    trim(broker_options, topic, 500)
    with pytest.raises(StateError, match=r"offsets 100 to 499 were removed.*--skip-gaps"):
        work(broker, topic, bayes())
    assert work(broker, topic, bayes(), skip_gaps=True)["records"] == 200
    offsets = [prediction["offset"] for prediction in published(broker, f"{topic}-w.predictions")]
    assert offsets == [*range(100), *range(500, 600)]


def test_a_second_worker_that_joins_while_the_first_restores_changes_nothing(
    broker, broker_options, topic, monkeypatch
):
    put(broker, topic, linear(300))
    work(broker, topic, bayes())
    put(broker, topic, linear(300, seed=1))
    with closing(connect(**broker_options)) as other:
        first, second = (Worker(b, f"{topic}-w", topic, bayes()) for b in (broker, other))
        reader, reading = broker.reader, threading.Event()

        def once_the_second_has_joined(positions):
            reading.set()
            eventually(lambda: second.status.tasks or "other" in (second.status.waiting_for or ""))
            monkeypatch.undo()
            return reader(positions)

        monkeypatch.setattr(broker, "reader", once_the_second_has_joined)
        with running(first):
            eventually(reading.is_set)
            with running(second):
                eventually(lambda: has_read(first, 600)() or has_read(second, 600)())
    assert lines(broker, f"{topic}-w.predictions") == undisturbed(read_all(broker, topic), bayes())


@pytest.mark.slow
def test_added_partitions_are_picked_up(broker, broker_options, topic):
    put(broker, topic, linear(50))
    worker = Worker(broker, f"{topic}-w", topic, bayes())
    with running(worker):
        eventually(has_read(worker, 50))
        add_partition(broker_options, topic)
        eventually(lambda: broker.topics()[topic] == 2)
        put(broker, topic, linear(20), place=lambda _: 1)
        eventually(has_read(worker, 70))


def test_a_backlog_of_two_topics_joins_every_label_however_they_are_partitioned(broker, topic):
    # With so little room to wait, only a merge by time joins them all.
    features = [{"id": i, "t": 10 * i, "x": i % 7} for i in range(3000)]
    features[0]["t"] = "2099-01-01T00:00:00Z"
    put(broker, f"{topic}-y", [{"id": i, "t": 10 * i + 50, "y": i % 5} for i in range(3000)], 4)
    put(broker, topic, features, 3)
    options = {"labels": f"{topic}-y", "runtime": Runtime(max_waiting=50)}
    summary = work(broker, topic, bayes(id="id", time="t"), **options)
    assert (summary["predicted"], summary["learned"]) == (3000, 3000)


@embedded_only
def test_tombstones_are_counted_and_leave_no_lag(broker, topic):
    put(broker, topic, [{"x": 1, "y": 1}, None, {"x": 2, "y": 2}, None])
    summary = work(broker, topic, bayes())
    assert (summary["learned"], summary["tombstones"]) == (2, 2)
    last = published(broker, f"{topic}-w.status")[-1]
    assert (last["lag"], last["summary"]["records"]) == (0, 4)


@embedded_only
@pytest.mark.slow
def test_an_idle_worker_publishes_every_model_and_then_falls_silent(broker, topic):
    put(broker, topic, [row | {"shop": i} for i, row in enumerate(linear(3000))])
    worker = Worker(broker, "w", topic, bayes(key="shop"))
    with running(worker):
        eventually(has_read(worker, 3000))
        eventually(lambda: len(published(broker, "w.weights")) == 3000)
        eventually(lambda: published(broker, "w.status")[-1]["summary"]["records"] == 3000)
        eventually(lambda: published(broker, "w.status")[-1]["rows_per_second"] == 0)
        state, reviewed = read_all(broker, "w.state")[-1], worker.status.updated
        eventually(lambda: worker.status.updated > reviewed + 2)
        assert read_all(broker, "w.state")[-1] == state
        status = worker.status
    assert (status.state, status.tasks, status.lag) == ("owner", (0,), 0)
    assert status.commit_seconds > 0 and status.last_label <= status.updated
    assert worker.status.state == "stopped"


@embedded_only
def test_messages_of_several_rows_hold_the_same_predictions(broker, topic):
    rows = [json.dumps(row).encode() for row in linear(1000)]
    put(broker, topic, [b"\n".join(rows[i : i + 250]) for i in range(0, 1000, 250)])
    work(broker, topic, bayes(), rows_per_message=100)
    assert lines(broker, f"{topic}-w.predictions") == undisturbed(read_all(broker, topic), bayes())
    assert len(read_all(broker, f"{topic}-w.predictions")) == 10


@embedded_only
def test_outputs_too_large_for_a_message_are_made_to_fit(broker, topic):
    wide = [{"id": f"{i:01000}", "x": 1, "y": i} for i in range(2000)]
    put(
        broker,
        topic,
        ["\n".join(map(json.dumps, wide[i : i + 500])).encode() for i in range(0, 2000, 500)]
        + [b"\x01" * 800_000],
    )
    work(broker, topic, bayes(id="id"), rows_per_message=5000)
    assert len(lines(broker, f"{topic}-w.predictions")) == 2000
    assert published(broker, f"{topic}-w.rejected")[0]["cut_from"] == 800_000


@embedded_only
def test_a_worker_goes_on_from_the_state_of_a_replay(broker, topic, tmp_path):
    records = linear(300)
    for name, part in ("head", records[:200]), ("whole", records):
        replay(
            write_lines(tmp_path / f"{name}.jsonl", part),
            tmp_path / name,
            target="y",
            model="bayes",
        )
    for part in records[200:250], records[250:]:
        put(broker, topic, part)
        work(broker, topic, None, start_from=tmp_path / "head")
    expected = read_lines(tmp_path / "whole" / "predictions.jsonl")[200:]
    assert [p["mean"] for p in published(broker, f"{topic}-w.predictions")] == [
        p["mean"] for p in expected
    ]


@embedded_only
def test_a_keys_predictions_and_weights_have_one_message_key(broker, topic):
    put(broker, topic, [{"k": k, "x": 1, "y": 1} for k in (True, 'a"b"', "c\\", 1.5, 7, "é")])
    work(broker, topic, bayes(key="k"))
    for output in "predictions", "weights":
        keys = {message.key.decode() for message in read_all(broker, f"{topic}-w.{output}")}
        assert keys == {"true", 'a"b"', "c\\", "1.5", "7", "é"}


@embedded_only
def test_a_model_is_rebuilt_under_a_new_name_while_the_old_one_runs(broker, topic):
    put(broker, topic, linear(200))
    old, ridge = Worker(broker, "old", topic, bayes()), configure(target="y", model="ridge", l2=5)
    with running(old):
        eventually(has_read(old, 200))
        put(broker, topic, linear(200, seed=1))
        work(broker, topic, ridge, "new")
        eventually(has_read(old, 400))
    history = read_all(broker, topic)
    assert lines(broker, "new.predictions") == undisturbed(history, ridge)
    assert lines(broker, "old.predictions") == undisturbed(history, bayes())


@embedded_only
def test_other_settings_are_refused_even_to_a_standby(broker, topic):
    put(broker, topic, linear(10))
    owner = Worker(broker, f"{topic}-w", topic, bayes())
    with running(owner):
        eventually(has_read(owner, 10))
        with pytest.raises(StateError, match="made with no --alpha, not --alpha 2"):
            work(broker, topic, bayes(alpha=2))
    with pytest.raises(StateError, match="made with no --alpha, not --alpha 2"):
        work(broker, topic, bayes(alpha=2))


@embedded_only
def test_a_standby_is_live_however_long_it_takes_to_read_the_state(broker, topic, monkeypatch):
    def slowly(_, heartbeat):
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 1000)
        heartbeat()
        raise InputError(f"live: {is_live(standby.status)}")

    put(broker, topic, linear(10))
    owner, standby = (Worker(broker, f"{topic}-w", topic, bayes()) for _ in range(2))
    with running(owner):
        eventually(has_read(owner, 10))
        monkeypatch.setattr("streamreg.runtime.task_manager.TaskManager.validate_state", slowly)
        with pytest.raises(InputError, match="live: True"):
            standby.run()


@embedded_only
def test_a_misspelt_target_is_an_error_at_the_end(broker, topic):
    put(broker, topic, [{"x": 1, "minutes": 2}])
    with pytest.raises(InputError, match=r"'minuets'.*the nearest is 'minutes'"):
        work(broker, topic, bayes(target="minuets"))


@embedded_only
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": "w.predictions"}, "would read its own output"),
        ({"inputs": ["in", "in"]}, "named twice"),
        ({"inputs": []}, "--input must name"),
        ({"inputs": "inn"}, "no topic 'inn'; the nearest is 'in'"),
        ({"labels": "late"}, "--labels needs --id"),
        ({"settings": None}, "no state yet, so --target"),
        ({"name": "a b"}, "not a topic's name"),
        ({"rows_per_message": 0}, "at least 1"),
        ({"settings": bayes(delay=5)}, "--delay is for backtests"),
        ({"partitioned": True, "start_from": "state"}, "can't be used with --partitioned"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_any_topic_is_made(broker, options, cause):
    broker.create("in")
    with pytest.raises((SettingsError, BrokerError), match=cause):
        Worker(broker, **{"name": "w", "inputs": "in", "settings": bayes(), **options}).run()
    assert list(broker.topics()) == ["in"]


@embedded_only
def test_a_topic_of_someone_elses_is_not_taken_for_a_state(broker, topic):
    put(broker, topic, linear(10))
    broker.create("w.state", compacted=True)
    send(broker, [Outgoing("w.state", b'{"stock": 12}', b"item-1")])
    with pytest.raises(StateError, match="not written by streamreg"):
        work(broker, topic, bayes(), "w")


@embedded_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_commits_and_exits_cleanly(broker, broker_options, topic, number):
    put(broker, topic, linear(100))
    where = "--name", "w", "--broker", broker_options["address"]
    arguments = command("run", "--input", topic, "--target", "y", "--model", "bayes", *where)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(
                lambda: "w.state" in broker.topics() and len(lines(broker, "w.predictions")) == 100
            )
        finally:
            process.send_signal(number)
        assert "100 records: 100 predicted, 100 learned" in process.stderr.read()
    assert process.returncode == 0
    assert published(broker, "w.weights")[-1]["version"] == 100
    assert json.loads(streamreg("inspect", "--json", *where).stdout)["summary"]["learned"] == 100


def test_a_misspelt_topic_a_broker_that_is_down_and_a_wrong_password_are_named(
    kafka_server, tmp_path
):
    def cause(address, *more):
        return refusal(
            "run", "--name", "w", "--input", "tripz", "--target", "y", "--broker", address, *more
        )

    (config := tmp_path / "wrong.toml").write_text(
        f"""[kafka]
        security.protocol = "SASL_SSL"
        ssl.ca.location = "{kafka_server.folder / "ca.pem"}"
        sasl = {{ mechanism = "PLAIN", username = "alice", password = "not-{PASSWORD}" }}"""
    )
    assert "there is no topic 'tripz'" in cause(kafka_server.address)
    assert "cannot reach Kafka" in cause(*free_addresses(1))
    assert "authentication failed" in cause(kafka_server.sasl_address, "--config", config)


@embedded_only
@pytest.mark.parametrize("joined", [{}, {"id": "id"}])
def test_a_worker_that_has_learned_nothing_takes_corrected_options(broker, topic, joined):
    put(broker, topic, [{"id": i, "x": 1} for i in range(20)])
    refused = pytest.raises(InputError, match="no record has had 'yy'")
    with nullcontext() if joined else refused:  # with ids, the labels may just be late
        work(broker, topic, configure(target="yy", **joined))
    put(broker, topic, [{"id": i, "x": 1, "y": 2.5} for i in range(10, 40)])
    summary = work(broker, topic, bayes(**joined))
    assert (summary["model"], summary["records"], summary["learned"]) == ("bayes", 50, 30)
    assert summary["predicted"] == (40 if joined else 50)
    assert verify(broker, f"{topic}-w").predictions == summary["predicted"]
    with pytest.raises(StateError, match="made with --target y"):
        work(broker, topic, configure(target="yy", **joined))


@embedded_only
def test_the_limit_on_waiting_may_change_at_a_start_and_then_stays(broker, topic):
    for start, most, waiting in (0, 50, 30), (30, 10, 10), (60, None, 10):
        put(
            broker,
            topic,
            [{"id": i, "x": 1, "y": 1 if i % 30 == 29 else None} for i in range(start, start + 31)],
        )
        summary = work(broker, topic, bayes(id="id"), runtime=Runtime(max_waiting=most))
        assert summary["waiting"] == waiting
    put(broker, topic, [{"id": i, "y": 1} for i in range(90)])
    work(broker, topic, None)
    assert str(verify(broker, f"{topic}-w")).startswith("confirmed to the bit")


def test_only_the_jobs_own_topics_are_asked_about(broker, topic, monkeypatch):
    put(broker, topic, linear(50), 2)
    monkeypatch.setattr(broker, "topics", lambda: pytest.fail("every topic was listed"))
    assert work(broker, topic, bayes(), partitioned=True)["learned"] == 50


@pytest.mark.parametrize("codec", ["lz4", "snappy", "zstd"])
@pytest.mark.parametrize("broker_options", CLIENTS, indirect=True)
def test_topics_that_the_broker_compresses_are_read(broker, broker_options, topic, codec):
    from confluent_kafka.admin import NewTopic

    admin, plain = kafka_admin(broker_options), {"compression.type": codec}
    configs = {topic: plain, f"{topic}-w.state": plain | {"cleanup.policy": "compact"}}
    for made in admin.create_topics(
        [NewTopic(t, 1, config=c) for t, c in configs.items()]
    ).values():
        made.result()
    eventually(lambda: len(broker.describe(configs)) == 2)
    for learned in 100, 200:
        put(broker, topic, linear(100))
        assert work(broker, topic, bayes())["learned"] == learned


@pytest.mark.parametrize("process", [1, 2])
@pytest.mark.parametrize("first", ["SIGINT", "SIGTERM"])
def test_a_second_signal_kills_even_the_first_process_of_a_container(first, process):
    code = f"""
import os, signal
from streamreg.cli.terminal import working
os.getpid = lambda: {process}
with working():
    signal.raise_signal(signal.{first})
    if not (os.getpid() == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL):
        signal.raise_signal(signal.SIGTERM)  # the system drops it otherwise
"""
    expected = 128 + signal.SIGTERM if process == 1 else -signal.SIGTERM
    assert subprocess.run([sys.executable, "-c", code]).returncode == expected


@embedded_only
def test_a_worker_waits_while_its_temporary_folder_is_full(broker, monkeypatch):
    put(broker, "in", [row | {"shop": n} for n, row in enumerate(linear(300))])
    is_full, create = [True], DiskStore.__init__

    def cramped(store):
        create(store)
        if is_full:
            store._db.execute("PRAGMA max_page_count = 1")

    monkeypatch.setattr(DiskStore, "__init__", cramped)
    worker = Worker(broker, "w", "in", bayes(key="shop"))
    with running(worker):
        eventually(lambda: worker.status.state == "outage")
        is_full.clear()
        eventually(lambda: worker.status.summary.get("records") == 300)
    verdict = verify(broker, "w")
    assert (verdict.difference, verdict.predictions) == (None, 300)


@embedded_only
def test_a_part_too_large_to_keep_stops_the_worker(broker, monkeypatch):
    put(broker, "in", linear(30))
    create = DiskStore.__init__

    def narrow(store):
        create(store)
        store._db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100)

    monkeypatch.setattr(DiskStore, "__init__", narrow)
    with (
        pytest.raises(StateError, match="too big"),
        running(Worker(broker, "w", "in", bayes()), until_idle=True) as summary,
    ):
        summary.result(60)

import json
from contextlib import closing
from pathlib import Path

import pytest

from streamreg.brokers import connect
from streamreg.errors import StateError
from streamreg.message import Message, Partition
from streamreg.runtime import changelog
from streamreg.runtime.changelog import Changelog, JournalEntry, restore_live
from streamreg.runtime.worker import Worker
from streamreg.settings import Runtime
from tests.support.broker_tools import eventually, read_all
from tests.support.command import streamreg
from tests.support.pipeline import encoded, linear, messy, published
from tests.support.workers import (
    after_each_commit,
    bayes,
    embedded_only,
    lines,
    put,
    running,
    trim,
    undisturbed,
    work,
)

PLACE, INPUT = Partition("w.state", 0), Partition("in", 0)
SAMPLE = Path(__file__).parents[1] / "samples" / "state-topic-1.jsonl"


class Log:
    """A State, and all that it has written."""

    def __init__(self, settings):
        self.state, self.messages, self._read = Changelog(PLACE, store := {}), [], 0
        self.state.task = changelog.Task(settings, store)
        self.commit([])

    def commit(self, records, publish=0, checkpoint=False):
        batch = [
            Message(*INPUT, at, 0, None, encoded(r)) for at, r in enumerate(records, self._read)
        ]
        self._read += len(batch)
        self.state.process(batch, (), {})
        entry = JournalEntry((), batch, self.state.task.model.keys.take_unpublished(publish))
        saved = self.state.save(entry, {INPUT: self._read}, checkpoint=checkpoint)
        self.messages += [Message(*PLACE, 0, 0, chunk.key, chunk.value) for chunk in saved]
        return {chunk.key.decode().partition("#")[0] for chunk in saved if chunk.value}

    def compacted(self):
        return [m for m in {m.key: m for m in self.messages}.values() if m.value]


def restored(messages):
    state = Changelog(PLACE, {})
    state.restore(messages, None, Runtime())
    return state


@pytest.mark.slow
def test_after_any_commit_the_topic_holds_the_task_and_its_position():
    log, records = Log(bayes(id="id", key="shop", time="t")), messy(300)
    kinds = set()
    for start in range(0, len(records), 9):
        kinds |= {name.partition("/")[0] for name in log.commit(records[start : start + 9], 1)}
        for state in restored(log.messages), restored(log.compacted()):
            assert state.positions == log.state.positions
            assert state.task.summary() == log.state.task.summary()
            assert list(state.task.model.keys.unpublished) == list(
                log.state.task.model.keys.unpublished
            )
    assert kinds == {"head", "journal", "part"}
    assert published(restored(log.compacted()).task) == published(log.state.task)


def test_a_commit_costs_in_proportion_to_its_batch_or_the_keys_that_changed():
    log = Log(bayes(key="shop"))
    log.commit([row | {"shop": i} for i, row in enumerate(linear(500))], None, checkpoint=True)
    written = log.commit([row | {"shop": 7} for row in linear(200)])
    assert len([name for name in written if name.startswith("part/key/")]) == 1
    assert log.commit([row | {"shop": i} for i, row in enumerate(linear(100))]) == {
        "journal/0",
        "head",
    }


@pytest.mark.parametrize(("limit", "value"), [("_KEY_BYTES", 1000), ("_LONGEST_RERUN_SECONDS", 0)])
def test_the_size_of_a_checkpoint_and_the_time_of_a_rerun_are_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(changelog, limit, value)
    written = Log(bayes(key="shop")).commit(
        [row | {"shop": i} for i, row in enumerate(linear(100))]
    )
    assert "part/model" in written


def test_a_checkpoint_leaves_no_journal_behind():
    log = Log(bayes(id="id"))
    for i in range(300):
        log.commit([{"id": i, "x": i}])
    assert any(m.key.startswith(b"journal") for m in log.compacted())
    log.commit([], checkpoint=True)
    assert not any(m.key.startswith(b"journal") for m in log.compacted())


@pytest.mark.parametrize("lost", [b"head", b"journal/0", b"part/key/", b"part/model"])
def test_a_state_with_anything_missing_is_refused(lost):
    log = Log(bayes(key="shop"))
    log.commit([row | {"shop": i} for i, row in enumerate(linear(50))], checkpoint=True)
    log.commit([row | {"shop": i} for i, row in enumerate(linear(50))])
    with pytest.raises(StateError, match=r"w.state\[0\] is damaged"):
        restored([m for m in log.compacted() if not m.key.startswith(lost)])


def test_the_first_format_can_be_read():
    """y = 2x for shop A and −2x for B: a checkpoint with C waiting, then its label."""
    saved = map(json.loads, SAMPLE.read_text().splitlines())
    state = restored(
        Message(*PLACE, at, 0, key.encode(), value and bytes.fromhex(value))
        for at, (key, value) in enumerate(saved)
    )
    assert (state.head.entries, state.positions) == (1, {INPUT: 10})
    assert (state.task.summary()["learned"], state.task.summary()["waiting"]) == (9, 0)
    slopes = {w["key"]: w["weights"]["x"] for w in published(state.task)}
    # With α = β = 1 and no intercept, the weight is Σxy / (1 + Σx²).
    assert slopes == pytest.approx({"A": 60 / 31, "B": -60 / 31, "C": 1 / 2})


def test_a_large_state_and_its_journal_are_recovered_without_the_input(
    broker, broker_options, topic
):
    features = [
        {"id": i, **{f"x{j}": (i * 7919 + j) ** 0.5 for j in range(20)}} for i in range(25_000)
    ]
    rows, settings = list(map(encoded, features)), bayes(id="id")
    put(
        broker,
        topic,
        [b"\n".join(rows[i : i + 500]) for i in range(0, len(rows), 500)] + [{"id": 0, "y": 0}],
    )
    work(broker, topic, settings, rows_per_message=500)
    assert b"part/waiting/0.records#1" in {m.key for m in read_all(broker, f"{topic}-w.state")}
    put(broker, topic, [{"id": i, "y": i % 9} for i in range(1, 20)])

    def die_at_the_end(_, positions):
        if positions[topic, 0] == 70:
            raise SystemExit

    with after_each_commit(broker, die_at_the_end), pytest.raises(SystemExit):
        work(broker, topic, settings)
    assert read_all(broker, f"{topic}-w.state")[-2].key.startswith(b"journal")
    put(broker, topic, [{"id": 30, "y": 1}, features[0] | {"id": -1}])
    expected = undisturbed(read_all(broker, topic), settings)
    trim(broker_options, topic, 70)
    assert work(broker, topic, settings)["learned"] == 21
    assert lines(broker, f"{topic}-w.predictions") == expected


def test_a_compacted_state_topic_that_ends_in_a_marker_is_read_to_its_end(
    broker_options, topic, tmp_path
):
    broker_options["properties"] |= {"segment.ms": "100", "delete.retention.ms": "0"}
    if "client" not in broker_options:
        broker_options["properties"] = {"segment.bytes": "1", "delete.retention.ms": "0"}
    with closing(connect(**broker_options)) as broker:
        put(broker, topic, linear(5))
        worker, offsets = Worker(broker, name := f"{topic}-w", topic, bayes()), set()

        def is_compacted():
            put(broker, topic, linear(5))
            offsets.update(now := {m.offset for m in read_all(broker, f"{name}.state")})
            return offsets != now

        with running(worker):
            eventually(lambda: worker.status.tasks)
            eventually(is_compacted)
        work(broker, topic, bayes())
        assert lines(broker, f"{name}.predictions") == undisturbed(read_all(broker, topic), bayes())
    client = ["--client", broker_options["client"]] if "client" in broker_options else []
    arguments = "--out", tmp_path / "state.rec", "--broker", broker_options["address"], *client
    assert b"saved" in streamreg("record", f"{name}.state", "--until-idle", *arguments).stderr


def test_a_position_moves_past_markers_so_that_retention_makes_no_false_gap(kafka, topic):
    options = {"address": kafka, "client": "confluent"}
    with closing(connect(**options)) as broker:
        put(broker, topic, linear(20))
        work(broker, topic, bayes())
        chained, settings = f"{topic}-w.predictions", bayes(target="mean", features="version")
        assert work(broker, chained, settings, f"{topic}-next")["records"] == 20
        trim(options, chained, broker.bounds([(chained, 0)])[chained, 0].end)
        assert work(broker, chained, settings, f"{topic}-next")["records"] == 20


@embedded_only
def test_a_worker_whose_state_was_deleted_does_not_publish_everything_again(broker, broker_options):
    put(broker, "in", linear(10))
    work(broker, "in", bayes(), "w")
    trim(broker_options, "w.state", broker.bounds([PLACE])[PLACE].end)
    with pytest.raises(StateError, match="has published before"):
        work(broker, "in", bayes(), "w")


@embedded_only
def test_the_live_state_is_read_without_disturbing_the_worker(broker):
    put(broker, "in", linear(100))
    worker = Worker(broker, "w", "in", bayes())
    with running(worker):
        eventually(lambda: worker.status.summary.get("records") == 100)
        assert restore_live(broker, "w", {}).task.summary() == worker.status.summary
        with pytest.raises(StateError, match="has tasks 0 to 0, not 1"):
            restore_live(broker, "w", {}, task=1)

"""A large state goes out in steps. The truth is one Task that is never saved, under each option."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, repeat

import numpy as np
import pytest

import streamreg
from streamreg.audit import requests
from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.brokers import CLIENTS, connect
from streamreg.errors import StateError
from streamreg.formats.messages import decode
from streamreg.message import Message, Partition
from streamreg.model.model import Model
from streamreg.pipeline.task import Task
from streamreg.runtime import snapshots, steps, worker
from streamreg.runtime.changelog import Changelog, restore_live
from streamreg.runtime.model_topic import ModelFollower
from streamreg.runtime.worker import Worker
from streamreg.settings import Runtime
from tests.support import command
from tests.support.broker_tools import eventually, read_all
from tests.support.pipeline import write_lines
from tests.support.workers import (
    after_each_commit,
    bayes,
    embedded_only,
    lines,
    published,
    put,
    running,
    undisturbed,
    work,
)

pytestmark = pytest.mark.slow

OLD, NEW = bayes(key="k"), bayes(key="k", alpha=2.0)


class Killed(BaseException):
    """Nothing in the worker catches it."""


class Stream:
    """A job's input, and what its topics must hold."""

    def __init__(self, broker, topic, keys, fields):
        self.broker, self.topic, self.name = broker, topic, f"{topic}-w"
        self._keys, self._fields, self._random = keys, fields, np.random.default_rng(0)
        self._numbers = count()

    def records(self, size):
        names = ["y", *(f"x{n}" for n in range(self._fields))]
        rows = self._random.normal(size=(size, len(names))).tolist()
        keys = (next(self._numbers) % self._keys for _ in rows)
        return [
            dict(zip(names, r, strict=True)) | {"k": k} for r, k in zip(rows, keys, strict=True)
        ]

    def send(self, size):
        put(self.broker, self.topic, self.records(size))

    def work(self, settings=None, **options):
        return work(self.broker, self.topic, settings, **options)

    def ask_for_a_rebuild(self, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(requests, "see_through", lambda *_: False)
            Rebuild(self.broker, self.name, alpha=2.0).run()

    def check(self):
        """Returns how many predictions the old model gave."""
        records = read_all(self.broker, self.topic)
        found = published(self.broker, f"{self.name}.predictions")
        before = sum("revision" not in prediction for prediction in found)
        old, new = (list(map(json.loads, undisturbed(records, each))) for each in (OLD, NEW))
        assert found == old[:before] + [p | {"revision": 1} for p in new[before:]]
        assert verify(self.broker, self.name).difference is None
        weights = published(self.broker, f"{self.name}.weights")
        assert len({(w.get("revision"), w["key"], w["version"]) for w in weights}) == len(weights)
        truth = models_of(restore_live(self.broker, self.name, {}).task.model)
        assert {w["key"]: w["weights"] for w in weights} == truth == self.served()
        return before

    def served(self):
        with closing(ModelFollower(self.broker, self.name)) as follower:
            follower.catch_up()
        return models_of(Model.open(dict(follower.parts[0])))

    def compacted_state(self):
        latest = {m.key: m for m in read_all(self.broker, f"{self.name}.state")}
        return sorted((m for m in latest.values() if m.value), key=lambda m: m.offset)


@pytest.fixture
def stream(broker, monkeypatch):
    """Its keys' parts have several chunks each, which steps cut apart."""
    monkeypatch.setattr(steps, "STEP_BYTES", 3000)
    monkeypatch.setattr("streamreg.runtime.chunks.value_bytes", lambda _: 550)
    monkeypatch.setattr(worker, "_REVIEW_SECONDS", 0.0)
    monkeypatch.setattr(worker, "_STEPS_SECONDS", 0.002)
    return Stream(broker, "in", keys=5, fields=12)


def is_killed_after(commits, stream, **options):
    made = count(1)

    def action(*_):
        if next(made) == commits:
            raise Killed

    with suppress(Killed), after_each_commit(stream.broker, action):
        stream.work(**options)
        return False
    return True


class Watch:
    """Feeds a worker, and after each step restores from what compaction would leave."""

    def __init__(self, stream):
        self.state, self._stream = restore_live(stream.broker, stream.name, {}), stream
        self._latest = {m.key: m for m in stream.compacted_state()}
        self._truths = [Task(settings, {}) for settings in (OLD, NEW)]

    def run(self, commits=None, until=lambda state: False):
        """The worker is killed after so many commits, or once the state is so."""
        made = count(1)

        def action(messages, _):
            for chunk in (message for message in messages if message.topic.endswith(".state")):
                self._latest.pop(chunk.key, None)
                self._latest[chunk.key] = Message(chunk.topic, 0, 0, 0, chunk.key, chunk.value)
            if any(m.key.startswith((b"part.", b"lineage")) for m in messages if m.key):
                self._restore()
            if (number := next(made)) == commits or until(self.state):
                raise Killed
            if number % 3 == 0:
                self._stream.send(2)

        own = Worker(self._stream.broker, self._stream.name, "in", None)
        with pytest.raises(Killed), after_each_commit(self._stream.broker, action):
            own.run()

    def _restore(self):
        self.state = Changelog(Partition("state", 0), {})
        self.state.restore([m for m in self._latest.values() if m.value], None, Runtime())
        truth, end = self._truths[self.state.task.model.revision], self.state.positions["in", 0]
        for batch in decode(read_all(self._stream.broker, "in")[truth.counts["records"] : end]):
            truth.process(batch)
        assert models_of(self.state.task.model) == models_of(truth.model)


def models_of(model):
    model.keys.save()
    return {w["key"]: w["weights"] for w in map(model.weights, model.keys.saved())}


@embedded_only
def test_a_kill_at_any_step_of_a_takeover_changes_no_prediction(stream, monkeypatch):
    stream.send(100)
    stream.work(OLD)
    stream.ask_for_a_rebuild(monkeypatch)
    watch, kills = Watch(stream), count(8, 8)
    while not watch.state.task.model.revision:
        watch.run(next(kills), until=lambda state: state.task.model.revision)
    for commits in 1, 2, 3:
        assert watch.state.unsealed.gone is not None
        watch.run(commits)
        watch.state = restore_live(stream.broker, stream.name, {})
    stream.work()
    assert next(kills) > 24 and stream.check() > 110
    restore_live(stream.broker, stream.name, store := {})
    parts = {m.key.partition(b"#")[0] for m in stream.compacted_state() if b"part" in m.key}
    assert len(parts) == len(store)  # no stale copy is left


@embedded_only
def test_a_kill_at_any_step_of_a_checkpoint_or_a_snapshot_changes_nothing(stream, monkeypatch):
    stream.send(30)
    stream.work(OLD)
    monkeypatch.setattr("streamreg.runtime.changelog._LONGEST_RERUN_SECONDS", 0)
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(snapshots, "MOST", 100)
    first = (watch := Watch(stream)).state.head.generations[1]
    for commits in 5, 11, 17:
        stream.send(5)
        watch.run(commits)
    watch.run(until=lambda state: state.head.generations[1] > first + 1 and state.lineage.snapshots)
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 3600.0)
    stream.work()
    stream.check()
    served = stream.served()
    with monkeypatch.context() as patch:  # so that it begins at the latest snapshot
        patch.setattr("streamreg.audit.rebuild.RECENT_OFFSETS", 0)
        outcome = Rebuild(stream.broker, stream.name).run()
    assert outcome.records < len(read_all(stream.broker, "in")) and stream.served() == served


@embedded_only
def test_a_large_first_state_survives_a_kill_at_each_step(stream, tmp_path):
    file = write_lines(tmp_path / "first.jsonl", first := stream.records(60))
    streamreg.replay(file, tmp_path / "fit", target="y", model="bayes", key="k")
    put(stream.broker, "in", later := stream.records(30))
    kills = next(n for n in count(1) if not is_killed_after(n, stream, start_from=tmp_path / "fit"))
    put(stream.broker, "all", first + later)
    expected = map(json.loads, undisturbed(read_all(stream.broker, "all"), OLD)[60:])
    found = published(stream.broker, f"{stream.name}.predictions")
    assert kills > 5 and [p["mean"] for p in found] == [p["mean"] for p in expected]
    assert verify(stream.broker, stream.name, tmp_path / "fit").difference is None


def stall_the_first_staging(monkeypatch):
    """It takes one step, and never ends. Returns an event that is set by then."""
    stage, has_stalled = Changelog.stage, threading.Event()

    def stalling(*arguments):
        commits = stage(*arguments)
        if has_stalled.is_set():
            yield from commits
            return
        yield next(commits)
        has_stalled.set()
        yield from repeat([])

    monkeypatch.setattr(Changelog, "stage", stalling)
    return has_stalled


@embedded_only
def test_a_rebuild_that_stands_in_leaves_the_task_to_a_worker_that_comes(stream, monkeypatch):
    stream.send(100)
    stream.work(OLD)
    has_stalled, stop = stall_the_first_staging(monkeypatch), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        rebuild = pool.submit(Rebuild(stream.broker, stream.name, alpha=2.0).run, stop=stop)
        try:
            assert has_stalled.wait(60)
            with running(Worker(stream.broker, stream.name, "in", None)):
                assert rebuild.result(60).has_taken_over
        finally:
            stop.set()
    stream.send(20)
    stream.work()
    assert stream.check() == 100


@embedded_only
def test_a_request_is_withdrawn_from_a_worker_in_the_middle_of_its_takeover(stream, monkeypatch):
    stream.send(100)
    stream.work(OLD)
    with pytest.raises(StateError, match=r"no rebuild .* is waiting"):
        requests.withdraw(stream.broker, stream.name)
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        asked = stall_the_first_staging(patch)
        with running(own := Worker(stream.broker, stream.name, "in", None)):
            eventually(lambda: own.status.state == "owner")
            rebuild = pool.submit(Rebuild(stream.broker, stream.name, alpha=2.0).run)
            assert asked.wait(60)
            assert requests.withdraw(stream.broker, stream.name) == []
            with pytest.raises(StateError, match="kept its model: the request was withdrawn"):
                rebuild.result()
    stream.send(20)
    stream.work()
    assert stream.check() == 120
    assert Rebuild(stream.broker, stream.name, alpha=2.0).run().has_taken_over
    stream.send(20)
    stream.work()
    assert stream.check() == 120


def test_the_command_withdraws_a_request_that_no_worker_has_seen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(connect()) as broker:
        (stream := Stream(broker, "in", keys=2, fields=2)).send(20)
        stream.work(OLD)
        stream.ask_for_a_rebuild(monkeypatch)
        assert (
            b"keeps its model" in command.streamreg("rebuild", "--name=in-w", "--withdraw").stderr
        )
        assert "revision" not in stream.work()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_job_goes_on_predicting_through_a_takeover_under_a_quota(
    kafka_server, client, topic, monkeypatch
):
    monkeypatch.setattr(steps, "STEP_BYTES", 100_000)
    monkeypatch.setattr(worker, "_STEPS_SECONDS", 0.05)
    properties = {"client.id": topic, "session.timeout.ms": "4000"}
    with closing(connect(kafka_server.address, client="confluent")) as free:
        (stream := Stream(free, topic, keys=120, fields=30)).send(360)
        stream.work(OLD)
        stream.ask_for_a_rebuild(monkeypatch)
        kafka_server.throttle(topic, 400_000)
        sizes, predicted = [], []

        def action(messages, _):
            sizes.append(sum(len(m.value or b"") for m in messages if m.topic.endswith("state")))
            predicted.append(any(m.topic.endswith("predictions") for m in messages))
            if any(b'"revision":1' in m.value for m in messages if "predictions" in m.topic):
                raise Killed
            if sizes[-1] > 50_000 or len(sizes) % 4 == 0:
                stream.send(1)
                time.sleep(worker._STEPS_SECONDS)  # the quota lets a first burst through at once

        limited = connect(kafka_server.address, client=client, properties=properties)
        own = Worker(limited, stream.name, topic, None)
        with closing(limited), after_each_commit(limited, action), pytest.raises(Killed):
            own.run()
        stream.send(5)
        stream.work()
        assert stream.check() < len(lines(free, f"{stream.name}.predictions"))
    staging = [n for n, size in enumerate(sizes) if size > 50_000]
    assert sum(sizes) > 600_000 and max(sizes) < 300_000
    assert any(predicted[staging[0] : staging[5]])

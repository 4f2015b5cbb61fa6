"""Waiting records on their way through the spool and a state's segments."""

import numpy as np
import pytest

from streamreg.formats import messages
from streamreg.message import Message
from streamreg.pipeline.join import join, segments, spool
from streamreg.pipeline.task import Task
from tests.support.pipeline import encoded, everything, linear, messy, run, with_late_labels

KEYED = {"id": "id", "key": "shop", "time": "t"}


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segments, "PIECE", 16)


def feed(task, records):
    sent = [Message("in", 0, i, 0, None, encoded(record)) for i, record in enumerate(records)]
    for batch in messages.decode(sent, [], messages.Decoding.of(task.model.schema), None):
        task.process(batch)


def of_waiting(names):
    return {name for name in names if name.startswith("waiting/")}


@pytest.mark.parametrize("model", ["auto", "bayes"])
@pytest.mark.parametrize("incremental", [False, True])
def test_neither_the_disk_nor_a_restart_changes_a_bit(model, incremental, monkeypatch):
    records = messy(500, seed=3)
    expected = everything(run(records, model=model, **KEYED))
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 256)
    places = np.random.default_rng(0).integers(1, len(records), 12).tolist()
    found = run(records, 37, places, incremental=incremental, model=model, **KEYED)
    assert everything(found) == expected


def test_a_checkpoint_writes_only_the_segments_that_changed():
    task = run([{"id": i, "x": 1} for i in range(64)], id="id", model="lms").task
    assert len(of_waiting(task.checkpoint(incremental=True))) == 8
    assert not of_waiting(task.checkpoint(incremental=True))
    feed(task, [{"id": 20, "y": 1}])
    assert of_waiting(task.checkpoint(incremental=True)) == {"waiting/1"}
    assert Task(None, dict(task.store)).summary()["waiting"] == 63


def test_a_segment_leaves_the_state_with_its_last_record():
    task = run([{"id": i, "x": 1} for i in range(32)], id="id", model="lms").task
    task.checkpoint(incremental=True)
    feed(task, [{"id": i, "y": 1} for i in range(16)])
    assert of_waiting(task.checkpoint(incremental=True)) == {"waiting/0", "waiting/0.records"}
    assert of_waiting(task.store) == {"waiting/1", "waiting/1.records"}


@pytest.mark.slow
def test_the_spool_follows_what_waits_and_not_what_has_passed(monkeypatch):
    monkeypatch.setattr(join, "IN_MEMORY_BYTES", 256)
    words = [
        run(with_late_labels(linear(count), 50), 20, id="id", model="lms").task.join.spool.words
        for count in (2_000, 20_000)
    ]
    assert words[1] < 3 * words[0]

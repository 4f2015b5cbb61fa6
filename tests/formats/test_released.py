"""Files as a release wrote them, which every later release must open. Never write them anew.

The recording holds 12 records of two shops, whose y is 2x and −2x, and the labels of the first 11.
Each state is that of a replay of it, and `weights.jsonl` has the weights that it held.
"""

from pathlib import Path

import pytest

from streamreg import replay
from streamreg.pipeline.task import Task
from streamreg.state.file import read_state
from streamreg.views.inspection import inspection
from tests.support.learners import is_binary
from tests.support.pipeline import read_lines, write_lines

SAMPLES = Path(__file__).parents[1] / "samples"
HELD = {line["model"]: line["weights"] for line in read_lines(SAMPLES / "states-1/weights.jsonl")}


def test_a_recording_of_format_1_replays_whole(tmp_path):
    options = {"target": "y", "id": "id", "key": "shop", "model": "ols"}
    summary = replay(SAMPLES / "recording-1.jsonl", tmp_path, **options)
    counts = [summary[name] for name in ("records", "learned", "waiting", "rejected", "tombstones")]
    assert counts == [25, 11, 1, 1, 1]
    last = {line["key"]: line["weights"] for line in read_lines(tmp_path / "weights.jsonl")}
    found = last["A"]["x"], last["B"]["x"], last["A"]["colour=grün"]
    assert found == pytest.approx((2, -2, 0), abs=1e-9)
    assert read_lines(tmp_path / "rejected.jsonl")[0]["record"] == "//4="


@pytest.mark.parametrize("model", HELD)
def test_a_state_of_format_1_has_its_weights(model):
    read_state(SAMPLES / "states-1" / model, store := {})
    for key, weights in HELD[model].items():
        assert inspection(Task(None, store), key)["weights"]["weights"] == pytest.approx(weights)


@pytest.mark.parametrize("model", HELD)
def test_a_state_of_format_1_joins_its_waiting_record_and_goes_on(model, tmp_path):
    label = {"high": True} if is_binary(model) else {"y": 8}
    record = {"id": 12, "t": 1767226400, "shop": "A", "x": 4, "colour": "red"}
    stream = write_lines(tmp_path / "more.jsonl", [{"id": 11} | label, {"id": 10} | label, record])
    summary = replay(stream, tmp_path / "out", resume=SAMPLES / "states-1" / model)
    assert (summary["learned"], summary["labels_repeated"], summary["waiting"]) == (12, 1, 1)
    (prediction,) = read_lines(tmp_path / "out" / "predictions.jsonl")
    assert prediction["version"] == 8
    assert prediction.get("probability", 1) > 0.5 and prediction.get("mean", 8) > 4


def test_a_state_of_format_1_knows_how_far_it_has_read(tmp_path):
    summary = replay(SAMPLES / "recording-1.jsonl", tmp_path, resume=SAMPLES / "states-1" / "ols")
    assert (summary["records"], read_lines(tmp_path / "predictions.jsonl")) == (25, [])

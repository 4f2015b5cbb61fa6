import json
import threading
import zipfile
from contextlib import nullcontext

import pytest

from streamreg import replay
from streamreg.errors import InputError, SettingsError, StateError, StreamregError
from streamreg.formats import blocks
from tests.support.pipeline import linear, messy, read_lines, write_lines

FILES = (
    "predictions.jsonl",
    "weights.jsonl",
    "rejected.jsonl",
    "history.jsonl",
    "summary.json",
    "state",
)
OPTIONS = {"target": "y", "id": "id", "time": "t", "key": "shop"}
RECORDS = [record for record in messy(400) if record]


def contents(folder):
    return {name: (folder / name).read_bytes() for name in FILES}


@pytest.fixture
def stream(tmp_path):
    return write_lines(tmp_path / "stream.jsonl", RECORDS)


@pytest.fixture
def whole(stream, tmp_path):
    replay(stream, tmp_path / "whole", **OPTIONS)
    return tmp_path / "whole"


def test_every_file_is_the_same_to_the_byte_however_the_input_is_cut(
    whole, stream, tmp_path, monkeypatch
):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 333)
    summary = replay(stream, tmp_path / "cut", **OPTIONS)
    assert contents(tmp_path / "cut") == contents(whole)
    assert summary == json.loads((whole / "summary.json").read_text())


@pytest.mark.parametrize("cut", [0, 1, 77])
def test_resuming_on_the_rest_gives_the_same_bytes(cut, whole, tmp_path):
    with pytest.raises(InputError, match="no record has had 'y'") if cut == 1 else nullcontext():
        replay(write_lines(tmp_path / "a.jsonl", RECORDS[:cut]), tmp_path / "a", **OPTIONS)
    replay(
        write_lines(tmp_path / "b.jsonl", RECORDS[cut:]),
        tmp_path / "b",
        resume=tmp_path / "a" / "state",
    )
    a, b, expected = contents(tmp_path / "a"), contents(tmp_path / "b"), contents(whole)
    assert a["predictions.jsonl"] + b["predictions.jsonl"] == expected["predictions.jsonl"]
    assert b["summary.json"] == expected["summary.json"]


def test_resuming_on_the_same_file_learns_no_record_twice(whole, stream, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 5000)
    stop = threading.Event()
    first = replay(stream, tmp_path / "a", stop=stop, progress=lambda *_: stop.set(), **OPTIONS)
    replay(stream, tmp_path / "b", resume=tmp_path / "a", **OPTIONS)
    assert 0 < first["records"] < len(RECORDS)
    assert contents(tmp_path / "b")["summary.json"] == contents(whole)["summary.json"]


def test_a_state_remembers_each_file_that_it_has_read(tmp_path):
    a, b = (write_lines(tmp_path / f"{n}.jsonl", linear(10, seed=n)) for n in range(2))
    replay(a, tmp_path, target="y")
    learned = [replay(f, tmp_path, resume=tmp_path, overwrite=True)["learned"] for f in (b, a, b)]
    assert learned == [20, 20, 20]


@pytest.mark.parametrize(("added", "refused"), [("\n4,4\n", False), ("00\n4,4\n", True)])
def test_a_file_may_grow_but_not_within_a_line_that_was_read(added, refused, tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,1\n2,2\n3,3")
    replay(path, tmp_path / "a", target="y")
    path.write_text(path.read_text() + added)
    with pytest.raises(InputError, match="record 3 was only half") if refused else nullcontext():
        assert replay(path, tmp_path / "b", resume=tmp_path / "a")["learned"] == 4


def test_a_resumed_model_predicts_a_table_that_has_no_target(tmp_path):
    replay(write_lines(tmp_path / "a.jsonl", linear(200)), tmp_path / "a", target="y")
    (tmp_path / "new.csv").write_text("B,A\n1,2\n")
    replay(tmp_path / "new.csv", tmp_path / "b", resume=tmp_path / "a")
    assert read_lines(tmp_path / "b" / "predictions.jsonl")[0]["mean"] == pytest.approx(4, abs=0.1)


def test_delayed_labels_are_all_scored_and_a_resumed_backtest_stays_honest(tmp_path):
    records, options = linear(60), {"target": "y", "delay": 10}
    summary = replay(write_lines(tmp_path / "all.jsonl", records), tmp_path / "all", **options)
    replay(write_lines(tmp_path / "a.jsonl", records[:25]), tmp_path / "a", **options)
    resumed = replay(
        write_lines(tmp_path / "b.jsonl", records[25:]), tmp_path / "b", resume=tmp_path / "a"
    )
    assert (summary["learned"], summary["waiting"]) == (60, 0)
    assert resumed == summary


def test_the_baseline_knows_no_label_that_the_model_did_not(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"x": 1, "y": y} for y in (10, 20, 30, 40)])
    naive = {
        delay: replay(path, tmp_path / f"{delay}", target="y", delay=delay)["baseline"]["mae"]
        for delay in (1, 9)
    }
    assert naive == {1: (20 + 20) / 2, 9: None}  # the rest came before any label


def test_weights_go_out_as_often_as_asked_and_at_the_end(tmp_path):
    replay(write_lines(tmp_path / "a.jsonl", linear(25)), tmp_path, target="y", weights_every=10)
    assert [w["version"] for w in read_lines(tmp_path / "weights.jsonl")] == [10, 20, 25]


def test_earlier_output_is_kept_unless_asked(whole, stream):
    before = contents(whole)
    with pytest.raises(StreamregError, match="--overwrite"):
        replay(stream, whole, **OPTIONS)
    with pytest.raises(FileNotFoundError):
        replay(stream.with_name("absent"), whole, overwrite=True, **OPTIONS)
    assert contents(whole) == before


def test_a_misspelt_target_leaves_nothing_in_the_way(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", linear(5))
    with pytest.raises(InputError, match="the nearest is 'y'"):
        replay(path, tmp_path / "out", target="yy")
    assert replay(path, tmp_path / "out", target="y")["learned"] == 5


def truncate(state):
    state.write_bytes(state.read_bytes()[:-40])


def flip_a_bit(state):
    content = bytearray(state.read_bytes())
    content[500] ^= 1
    state.write_bytes(content)


def date_forward(state):
    with zipfile.ZipFile(state, "a") as archive:
        archive.comment = b"streamreg state 99"


@pytest.mark.parametrize(
    ("harm", "cause"), [(truncate, "truncated"), (flip_a_bit, "damaged"), (date_forward, "newer")]
)
def test_a_state_that_cannot_be_trusted_is_refused_and_nothing_is_overwritten(
    harm, cause, whole, stream
):
    harm(whole / "state")
    before = contents(whole)
    with pytest.raises(StateError, match=cause):
        replay(stream, whole, resume=whole / "state", overwrite=True)
    assert contents(whole) == before


def test_an_earlier_state_serves_as_a_prior(tmp_path):
    records, options = linear(60), {"target": "y", "model": "bayes", "alpha": 2, "beta": 25}
    replay(write_lines(tmp_path / "all.jsonl", records), tmp_path / "all", **options)
    replay(write_lines(tmp_path / "a.jsonl", records[:20]), tmp_path / "a", **options)
    replay(
        write_lines(tmp_path / "b.jsonl", records[20:]),
        tmp_path / "b",
        prior=tmp_path / "a" / "state",
        **options,
    )
    whole, second = (read_lines(tmp_path / name / "predictions.jsonl") for name in ("all", "b"))
    for field in ("mean", "std"):
        assert [p[field] for p in second] == pytest.approx([p[field] for p in whole[20:]])


def test_a_written_prior_gives_the_first_prediction(tmp_path):
    (tmp_path / "prior.json").write_text(
        '{"mean": {"x": 3, "c=a": 1}, "precision": {"x": 4, "c=a": 1}}'
    )
    path = write_lines(tmp_path / "a.jsonl", [{"x": 2, "c": "a", "y": 0}])
    replay(
        path, tmp_path, target="y", model="bayes", alpha=2, beta=1, prior=tmp_path / "prior.json"
    )
    first = read_lines(tmp_path / "predictions.jsonl")[0]
    assert (first["mean"], first["std"] ** 2) == pytest.approx((7, 1 + 1 / 2 + 4 / 4 + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"mean": {"a": 1, "b": 1}, "precision": [[1, 2], [2, 1]]}}, "positive definite"),
        ({"prior": {"mean": {"a": 1}, "precision": {"b": 1}}}, "different features"),
        ({"alpha": 0}, "--alpha must be from"),
        ({"level": float("nan")}, "--level must be from"),
        ({"alhpa": 1}, "nearest is 'alpha'"),
        ({"step": 0.1}, "--model bayes does not use --step"),
        ({"model": "bays"}, "nearest is 'bayes'"),
        ({"key": "y"}, "named by --target and --key"),
        ({"delay": "1h"}, "needs --time"),
        ({"id": "i", "time": "t", "expire_after": "soon"}, "a duration such as"),
        ({"model": "bpm", "target": "y,z"}, "one --target"),
    ],
)
def test_a_bad_setting_is_refused_by_name_before_anything_is_written(
    options, message, stream, tmp_path
):
    with pytest.raises(SettingsError, match=message):
        replay(stream, tmp_path / "out", **{"target": "y", "model": "bayes"} | options)
    assert not (tmp_path / "out").exists()

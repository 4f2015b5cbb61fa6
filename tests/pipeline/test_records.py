"""Records as they come: each is used whole, or rejected with its reason."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg import limits
from streamreg.errors import InputError
from tests.support.pipeline import linear, run

GOOD = {"x": 1, "y": 2}


@pytest.mark.parametrize("batch", [1, 3, 100])
def test_bad_records_are_rejected_with_place_and_reason_and_touch_nothing(batch):
    bad = [b"\xff\xfe", b"[]", {"x": "abc", "y": 1}, {"x": 1, "y": "oops"}, b'{"x":1e999,"y":1}']
    result = run([GOOD, *bad, GOOD], batch)
    assert result.reasons == {
        1: "the record is not UTF-8",
        2: "the record is not a JSON object",
        3: "'x' is not a number",
        4: "the target 'y' is not a number",
        5: "'x' is beyond ±1e+50",
    }
    assert base64.b64decode(result.rejected[0]["record"]) == b"\xff\xfe"
    assert json.loads(result.rejected[2]["record"]) == bad[2]
    assert repr(result.weights()) == repr(run([GOOD, GOOD]).weights())


def test_a_rejected_record_brings_no_field_and_no_category():
    records = [
        {"x": 1, "c": "a", "y": 1},
        {"x": "?!", "c": "b", "z": 1, "y": 1},
        b'{"w":1e999,"v":1}',
    ]
    assert list(run(records, model="ridge").weights()[None]["weights"]) == ["intercept", "x", "c=a"]


@pytest.mark.parametrize("model", ["ols", "adaptive"])
def test_every_spelling_of_a_missing_number_means_the_same(model):
    start, gaps = linear(20), [{}, *({"a": v} for v in (None, "", " ", "NA", "nan", float("nan")))]
    results = {run([*start, {"b": 1, "y": 1} | gap, start[0]], model=model).lines for gap in gaps}
    assert len(results) == 1
    assert run([*start, {"a": 0, "b": 1, "y": 1}, start[0]], model=model).lines not in results


def test_a_missing_number_takes_the_mean_of_the_rows_learned_so_far():
    records = [{"x": 1, "y": 3}, {"x": 5, "y": 11}, {"x": 100}, {}, {"x": 3}]
    result = run(records, model="ols")
    assert result.means()[3] == result.means()[4] == pytest.approx(7)
    assert result.weights()[None]["feature_means"] == {"x": 3}


def test_na_is_a_value_among_categories():
    result = run([{"c": c, "y": 1} for c in ("EU", "NA", None)], model="ridge")
    assert list(result.weights()[None]["weights"]) == ["intercept", "c=EU", "c=NA"]


def test_numbers_are_numbers_however_they_are_written():
    plain = [{"x": x, "y": 1.0} for x in (3.0, 3.5, 3.5, 1.0, 1e20)]
    mixed = [{"x": x, "y": "1"} for x in (3, 3.5, " 3.5", True, 10**20)]
    assert run(mixed).lines == run(plain).lines


def test_tombstones_are_counted():
    summary = run([GOOD, None, GOOD, None]).summary
    assert [summary[n] for n in ("records", "learned", "tombstones", "rejected")] == [4, 2, 2, 0]


def test_nested_objects_and_lists_flatten_and_can_be_named_whole():
    record = {"a": {"b": 1, "c": [2, 3]}, "meta": {"p": 1, "q": "z"}, "label": {"y": 1}}
    summary = run([record], target="label.y", ignore="meta").summary
    assert (summary["learned"], list(summary["fields"])) == (1, ["a.b", "a.c.0", "a.c.1"])


def test_a_message_holds_one_object_on_any_lines_or_several_as_json_lines():
    result = run([json.dumps(GOOD, indent=2).encode(), b'{"x":1}\n{oops\n\n{"x":2}\n', b""])
    assert [(p["offset"], p["row"]) for p in result.predictions] == [(0, 1), (1, 1), (1, 3)]
    assert [(r["offset"], r["row"]) for r in result.rejected] == [(1, 2), (2, 1)]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"x":"' + b"a" * limits.RECORD_BYTES + b'"}', "larger than 1 MiB"),
        (b'{"x":' * 40 + b"1" + b"}" * 40, "nested more than 32"),
        (b'{"x":' + b"[" * 100_000, "nested more than 32"),
        ({"x": [0] * 5000}, "more than 4096 fields"),
        ({f"f{i}": 0 for i in range(5000)}, "more than 4096 fields"),
        ({"z": [0] * 3000}, "2048 features"),
        ({"n" * 300: 1}, "longer than 256"),
        ({"a.b": 1, "a": {"b": 2}}, "two fields flatten"),
        (b'{"c":"\\ud800"}', "not UTF-8"),
        ({"x": 10**400}, "beyond"),
        ({"x": 1, "y": 1e60}, "beyond"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_record_past_a_limit_costs_that_record_alone(record, reason):
    result = run([GOOD, record, GOOD])
    assert reason in result.reasons[1]
    assert (result.summary["learned"], result.summary["fields"]) == (2, {"x": "number"})


def test_a_new_field_in_every_record_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "FEATURES", 20)
    result = run([{f"f{i}": 1, "y": 1} for i in range(3000)] + [{"f0": 1, "y": 1}], model="lms")
    assert (result.summary["learned"], result.task.model.design.width) == (20, 20)


@pytest.mark.parametrize(("first", "later"), [("unknown", 3.5), (1, "abc")])
def test_a_run_stops_when_most_values_contradict_a_fields_first(first, later):
    records = [{"x": first, "y": 1}] + [{"x": later, "y": 1}] * 40
    with pytest.raises(InputError, match=r"'x' began as a .* --categorical"):
        run(records, 7)
    with pytest.raises(InputError, match="'x' began as a"):
        run(records[:6]).task.require_target_seen()
    assert run(records, categorical="x").summary["learned"] == 41


def test_a_yes_no_target_that_turns_up_later_stops_a_numeric_model():
    with pytest.raises(InputError, match="--model adaptive-bpm"):
        run([{"id": 1, "x": 1}, {"id": 1, "y": True}], id="id")


def test_one_stray_yes_does_not_stop_a_model_that_has_long_learned_numbers():
    assert list(run([*linear(1000), {"a": 1, "y": True}], 300).reasons) == [1000]


def test_the_first_usable_record_picks_the_model_even_after_a_restore():
    result = run([b"{", None, {"x": 1, "y": "Yes"}], restore_at=(0, 2), id="id")
    assert (result.summary["model"], result.summary["learned"]) == ("adaptive-bpm", 1)


@pytest.mark.parametrize("model", ["bpm", "sparse-bpm", "adaptive-bpm"])
def test_yes_and_no_may_be_written_in_any_usual_way(model):
    def spelt(no, yes):
        records = [r | {"y": yes if r["y"] > 1 else no} for r in linear(30)]
        return run([*records, {"a": 1, "y": 2}], model=model)

    pairs = [(False, True), (0, 1), (-1, 1), ("no", "YES"), ("False", "true"), ("0", "1.0")]
    assert len({spelt(*pair).lines for pair in pairs}) == 1
    assert list(spelt(0, 1).reasons) == [30]


def test_a_misspelt_target_is_warned_of_and_is_an_error_at_the_end():
    result = run([{"x": 1, "price": 2}] * 150, 50, target="prize")
    assert result.notices == [
        "no record has had 'prize', which --target names; the nearest is 'price'"
    ]
    with pytest.raises(InputError, match="nearest is 'price'"):
        result.task.require_target_seen()


def test_several_targets_are_each_predicted_and_must_come_together():
    records = [r | {"z": -r["y"]} for r in linear(30)]
    result, alone = (
        run([*records, {"a": 1, "y": 1}], target="y,z", model="ridge"),
        run(linear(30), model="ridge"),
    )
    assert [mean["y"] for mean in result.means()] == pytest.approx(alone.means())
    assert [-mean["z"] for mean in result.means()] == pytest.approx(alone.means())
    assert result.reasons == {30: "the target 'z' is missing"}
    assert result.weights()[None]["weights"]["z"]["a"] == pytest.approx(-2, abs=0.2)


names = st.sampled_from(["x", "y", "id", "k", "t", "c", "intercept"]) | st.text(max_size=3)
scalars = st.none() | st.integers() | st.floats() | st.text(max_size=8) | st.floats(-9, 9)
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=3) | st.dictionaries(names, v, max_size=3), max_leaves=5
)
arbitrary = st.binary(max_size=20).map(lambda b: b.replace(b"\n", b"")) | st.dictionaries(
    names, values, max_size=5
)


@pytest.mark.parametrize("model", ["adaptive", "bayes", "adaptive-bpm"])
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(arbitrary | st.none(), max_size=12), st.booleans())
def test_no_record_crashes_the_task_or_makes_a_model_non_finite(model, records, joined):
    options = {"model": model} | ({"id": "id", "time": "t"} if joined else {})
    records = [{"x": 1, "y": 1}, *records, {"id": "last", "x": 2}]
    try:
        result = run(records, **options)
    except InputError as error:
        assert "yes/no" in str(error)
        return
    assert result.summary["records"] == len(records)
    assert all(p.get("mean", p.get("probability")) is not None for p in result.predictions)
    assert np.isfinite(list(result.weights()[None]["weights"].values())).all()
    single = run(records, 1, **options)
    assert (single.lines, single.rejected) == (result.lines, result.rejected)


@pytest.mark.parametrize("batch", [1, 3])
def test_padding_around_a_key_never_matters(batch):
    result = run([{"k": k, "x": 1, "y": 1} for k in ("7", "7\n", "7\u00a0")], batch, key="k")
    assert [(p["key"], p["version"]) for p in result.predictions] == [("7", n) for n in range(3)]


@pytest.mark.parametrize("role", ["id", "key"])
def test_an_id_or_a_key_too_long_to_publish_is_rejected(role):
    result = run([{"n": "a" * size, "x": 1} for size in (1024, 1025)], **{role: "n"})
    assert result.reasons == {1: "'n' is over 1024 bytes long"}


def test_a_delayed_backtest_does_not_take_a_late_label_for_a_row():
    result = run([{"id": 1, "x": 1}, {"id": 1, "y": 2}], id="id", delay=1)
    assert len(result.predictions) == 1 and "a label alone" in result.reasons[1]

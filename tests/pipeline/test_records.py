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
    result = run([GOOD, *bad, GOOD], batch, numeric="x")
    assert result.reasons == {
        1: "the record is not UTF-8",
        2: "the record is not a JSON object",
        3: "'x' is not a number",
        4: "the target 'y' is not a number: 'oops'",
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
    assert list(run(records, model="ridge", numeric="x").weights()[None]["weights"]) == [
        "intercept",
        "x",
        "c=a",
    ]


@pytest.mark.parametrize("model", ["ols", "adaptive"])
def test_every_spelling_of_a_missing_number_means_the_same(model):
    start, gaps = (
        linear(20),
        [{}, *({"a": v} for v in (None, "", " ", "NA", "\\N", "nan", float("nan")))],
    )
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


def test_the_number_of_features_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "FEATURES", 20)
    result = run([{"z": [i] * 30, "c": f"v{i}", "y": 1} for i in range(200)], model="lms")
    assert (result.summary["learned"], len(result.weights()[None]["weights"])) == (200, 20)
    assert "not learned from" in result.notices[0]


@pytest.mark.parametrize(("first", "later"), [(404, "timeout"), ("timeout", 404), (True, "2.9.1")])
def test_a_field_may_change_its_kind_at_any_age(first, later):
    records = linear(3000)
    records[2000]["code"] = first
    for record in records[2001::10]:
        record["code"] = later
    assert run(records).summary["learned"] == 3000


@pytest.mark.parametrize("odd", ["unknown", "\\N", "n/a", True, "2026-01-01"])
def test_an_odd_first_value_decides_nothing(odd):
    records = linear(1000)
    result, clean = run([records[0] | {"a": odd}, *records]), run(records)
    assert result.summary["learned"] == 1001 and result.summary["fields"]["a"] == "number"
    assert result.summary["recent"]["mae"] < 1.1 * clean.summary["recent"]["mae"]


def test_numbers_feed_a_number_and_other_text_a_category():
    price = {1: 10, 2: 20, 3: 30, 4: 40, "5+": 70}
    rooms = [list(price)[i] for i in np.random.default_rng(0).integers(5, size=500)]
    result = run([{"rooms": r, "y": price[r]} for r in rooms] + [{"rooms": r} for r in price])
    assert result.summary["learned"] == 500
    assert result.means()[-5:] == pytest.approx(list(price.values()), abs=1)


@pytest.mark.parametrize(
    "tagged",
    [
        lambda tags: dict.fromkeys(tags, 1),
        lambda tags: dict.fromkeys(tags, True),
        lambda tags: dict.fromkeys(tags, "yes"),
        lambda tags: tags,
    ],
)
@pytest.mark.parametrize("model", ["adaptive", "ridge"])
def test_that_a_tag_is_present_is_learned(tagged, model):
    random, worth = np.random.default_rng(0), {"pool": 5, "gym": 2, "lift": 0}
    lists = [random.permutation(list(worth))[: random.integers(4)].tolist() for _ in range(600)]
    records = [
        {"tags": tagged(t), "y": sum(map(worth.get, t)) + random.normal(0, 0.1)} for t in lists
    ]
    asked = [{"tags": tagged(t)} for t in ([], ["pool"], ["gym", "pool"], ["pool", "gym"])]
    assert run(records + asked, model=model).means()[-4:] == pytest.approx([0, 5, 7, 7], abs=0.15)


def test_declared_text_is_read_as_words():
    notes = ["Late, LATE again!", "on time", "café was late", None, "On the dot"] * 40
    records = [{"note": note, "y": 5.0 * ("late" in (note or "").lower())} for note in notes]
    result = run([*records, {"note": "so late"}], text="note", model="ridge", l2=0.01)
    assert result.summary["fields"] == {"note": "text"} and result.means()[-1] > 3
    assert "note=café" in result.weights()[None]["weights"]


@pytest.mark.parametrize("option", [{"ignore": "emb"}, {"features": "a,b"}])
def test_what_is_left_out_is_not_read(option):
    bulky = [[0.5] * 5000, {"n" * 300: 1}, json.loads("[" * 40 + "]" * 40)]
    records = linear(30)
    result = run([r | {"emb": bulky[i % 3]} for i, r in enumerate(records)], **option)
    assert result.lines == run(records).lines and not result.task.notices()


def test_a_record_that_is_only_predicted_changes_nothing():
    records = [r | {"c": f"v{i % 300}"} for i, r in enumerate(linear(1000))]
    result = run(records + [{"a": 1, "c": "new", "other": 3}] * 8, model="bayes")
    assert len({(p["mean"], p["std"]) for p in result.predictions[-8:]}) == 1
    assert result.weights() == run(records, model="bayes").weights()


def test_a_new_feature_widens_a_prediction_by_its_prior():
    result = run([{"x": 2, "c": "a", "y": 1}], model="bayes", alpha=2, beta=4)
    assert result.predictions[0]["std"] ** 2 == pytest.approx(1 / 4 + (1 + 2**2 + 1) / 2)


def test_the_first_usable_record_picks_the_type_even_after_a_restore():
    result = run([b"{", None, {"x": 1, "y": "Yes"}], restore_at=(0, 2), id="id")
    assert result.summary["label_counts"] == {"false": 0, "true": 1}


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
        result.task.require_sound()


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
    result = run(records, **options)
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


@pytest.mark.parametrize("option", ["entity", "weight"])
def test_an_entity_or_a_weight_that_is_always_null_is_named(option):
    records = [{"x": n, "own": None, "y": n / 2} for n in range(200)]
    warning = f"no record has had a value for 'own', which --{option} names"
    assert any(warning in notice for notice in run(records, **{option: "own"}).notices)
    records[50]["own"] = 1
    assert not any(warning in notice for notice in run(records, **{option: "own"}).notices)

"""Every route from a record to a prediction gives the same bits, on unfriendly streams."""

import csv
import json
from collections import Counter, OrderedDict, defaultdict
from contextlib import closing, suppress
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamreg import LiveModel, Producer, replay, subscribe
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.data import frames
from streamreg.errors import InputError
from streamreg.estimators import Classifier, Regressor
from streamreg.runtime.worker import Worker
from streamreg.targets.labels import read_column, read_label
from tests.support.learners import is_binary
from tests.support.pipeline import read_lines, run, write_lines

PLACE = {"topic", "partition", "offset", "row"}
ODD = ["unknown", "5+", "NA", "\\N", " 3.5", "2.9.1", "TRUE", "", "grün", "1e60", "2026-02-03", 7]
ODD += ["12%", "-$1,200.50", "(£3)", "3-", "1.200,50 €", "$", "5 Jan 2026", "2026/01/05 10:00:00"]
ODD += ["31/12/2026", "12/31/2026 1:05 PM", "01/02/2026", "31/31/2026", "2026-01-05 10:00:00 UTC"]
MAPPINGS = [dict, OrderedDict, MappingProxyType, lambda r: defaultdict(float, r), Counter]
MODELS = ["auto", "adaptive", "bayes", "lms", "adaptive-bpm", "sparse-bpm"]


def unfriendly(seed, yes_no, count=400, nested=False):
    random, records = np.random.default_rng(seed), []

    def pick(values):
        return values[random.integers(len(values))]

    for i in range(count):
        x = round(random.normal(), 3)
        record = {"x": x, "rooms": pick([1, 2, 3, "5+"]), "city": f"c{random.zipf(1.3)}"}
        record["note"] = " ".join(pick(["late", "Très", "ok!", "x_1"]) for _ in range(3))
        for name in "x", "rooms", "city", "note":
            if random.random() < 0.08:
                record[name] = pick(ODD)
        if random.random() < 0.3:
            record[f"f{random.integers(i // 8 + 1)}"] = pick([1, 1, 2.5, "v", True])
        if nested and random.random() < 0.5:
            record["deep"] = {"tags": [pick(["a", "b", "3", "NA"]) for _ in range(i % 4)], "n": [x]}
        y = round(2 * x + random.normal(), 3)
        labels = [y > 0, "Yes" if y > 0 else "no", int(y > 0)] if yes_no else [y, str(y)]
        if random.random() < 0.8:
            record["y"] = pick(labels) if random.random() < 0.95 else pick(["oops", "NA", 1e60])
        records.append(record)
    return records


def options_of(model):
    own = {"sparse-bpm": {"hash_bits": 12}, "auto": {"target_type": "number"}}  # as in a Regressor
    return {"model": model, "text": "note"} | own.get(model, {})


def estimator_of(model):
    return (Classifier if is_binary(model) else Regressor)(**options_of(model))


def answers(predictions):
    return [{name: p[name] for name in p.keys() - PLACE} for p in predictions]


def without_label(record):
    return {name: value for name, value in record.items() if name != "y"}


def accepted(records, result):
    return [record for offset, record in enumerate(records) if offset not in result.reasons]


@pytest.mark.parametrize("model", [None, *MODELS])
def test_json_csv_and_the_worker_agree(model, tmp_path):
    records, options = unfriendly(1, model and is_binary(model)), options_of(model)
    expected = answers(run(records, 1, **options).predictions)
    assert 300 < len(expected) < 400
    junk = [b"{", b"[1]", b"\xff"]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, sorted(set().union(*records)))
        writer.writeheader()
        writer.writerows(records)
    for path in write_lines(tmp_path / "in.jsonl", records[:9] + junk + records[9:]), file.name:
        replay(path, tmp_path / "out", target="y", overwrite=True, **options)
        assert answers(read_lines(tmp_path / "out" / "predictions.jsonl")) == expected
    with Producer("in", address := str(tmp_path / "b.db")) as producer:
        for half in records[:150], records[150:]:
            producer.send_many(half)
            with closing(connect(address)) as broker:
                Worker(broker, "w", "in", configure(target="y", **options)).run(until_idle=True)
    assert answers(subscribe("w.predictions", address, until_idle=True)) == expected


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_one_record_at_a_time_agrees_with_any_kind_of_mapping(model, seed):
    records = unfriendly(seed, is_binary(model), nested=True)
    estimator, found = estimator_of(model), []
    result = run(records, **options_of(model))
    for offset, record in enumerate(records):
        x = MAPPINGS[offset % len(MAPPINGS)](without_label(record))
        with suppress(InputError):
            predicted = estimator.predict_dist_one(x)
            if record.get("y", "NA") != "NA":
                estimator.learn_one(x, record["y"])
            found.append(predicted)
        assert dict(x) == without_label(record)
    assert found == answers(result.predictions)
    assert json.dumps(estimator.posterior) == json.dumps(result.weights()[None])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("nested", [False, True])
def test_frames_agree(model, nested):
    result = run(records := unfriendly(2, is_binary(model), nested=nested), **options_of(model))
    estimator, found = estimator_of(model), []
    output = "probability" if is_binary(model) else "mean"
    for start in range(0, 400, 70):
        frame = pd.DataFrame(accepted(records, result)[start : start + 70])
        found += estimator.learn_many(frame.drop(columns="y"), frame["y"])[output].tolist()
    assert found == [prediction[output] for prediction in result.predictions]


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_a_column_that_is_empty_at_first_may_later_hold_text(frame_of):
    model, cells = Classifier(), np.random.default_rng(0).choice(["a", "b"], 100).tolist()
    model.learn_many(frame_of({"c": [np.nan] * 10}), ["Yes", "NO"] * 5)
    model.learn_many(frame_of({"c": cells}), ["Yes" if c == "a" else "NO" for c in cells])
    assert [model.predict_one({"c": c}) for c in "ab"] == [True, False]


@pytest.mark.parametrize("model", [None, *MODELS])
def test_the_live_model_agrees(model, tmp_path):
    records = unfriendly(3, model and is_binary(model), nested=True)
    records, options = (
        [r | {"k": i % 7} for i, r in enumerate(records)],
        options_of(model) | {"key": "k"},
    )
    asked = [without_label(r) | {"k": i % 9} for i, r in enumerate(records[300:])]
    with Producer("in", address := str(tmp_path / "b.db")) as producer:
        producer.send_many(records[:300])
    with closing(connect(address)) as broker:
        Worker(broker, "w", "in", configure(target="y", **options)).run(until_idle=True)
    found = []
    with LiveModel("w", address) as live:
        for n, record in enumerate(asked):
            with suppress(InputError):
                found.append(
                    live.predict(MAPPINGS[n % len(MAPPINGS)](record)) | {"key": record["k"]}
                )
    predictions = run(records[:300] + asked, **options).predictions
    assert found == answers(p for p in predictions if p["offset"] >= 300)


@pytest.mark.parametrize("model", [None, *MODELS])
@pytest.mark.parametrize("keyed", [{}, {"key": "rooms"}])
@pytest.mark.slow
def test_leaving_out_what_is_only_predicted_or_rejected_changes_no_other_answer(model, keyed):
    records, options = (
        unfriendly(4, model and is_binary(model), nested=True),
        options_of(model) | keyed,
    )
    whole = run(records, 64, **options)
    kept = [p for p in whole.predictions if records[p["offset"]].get("y", "NA") != "NA"]
    assert answers(run([records[p["offset"]] for p in kept], **options).predictions) == answers(
        kept
    )


def test_a_count_is_never_predicted_below_zero_nor_learned_so_on_any_route():
    model = Regressor("lms", target_type="count")
    model.learn_many(np.arange(200)[:, None] % 2.0, np.arange(200) % 2 * 10)
    assert model.predict_one({"x0": -5.0}) == model.predict_many(np.array([[-5.0]]))[0] == 0
    with pytest.raises(InputError, match="count"):
        model.learn_one({"x0": 1.0}, -3)
    with pytest.raises(InputError, match="count"):
        model.learn_many(np.ones((1, 1)), [-3])


@pytest.mark.parametrize(
    "label", [*ODD, 0, 1, -1, -0.0, 2, 2.5, 0.5, -3, 1e15, True, np.float32(3), np.nan, None, "yes"]
)
def test_a_label_is_read_alone_as_it_is_in_a_column(label):
    (kind,), (number,) = read_column(frames.labels([label]))
    np.testing.assert_equal(read_label(label), (kind, number))

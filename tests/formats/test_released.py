"""Files as a release wrote them, which every later release must open. Never write them anew.

The recording holds 12 records of two shops, whose y is 2x and −2x, and the labels of the first 11.
Each state is that of a replay of it, and `weights.jsonl` has the weights that it held.

A `probes.jsonl` has records without a label, and what the release predicted for them from the
samples beside it. All the data are synthetic.

The states and the killed worker of format 2 have files of their own, beside this one.
"""

import pickle
import shutil

import pytest

from streamreg import LiveModel, Producer, replay, subscribe
from streamreg.pipeline.task import Task
from streamreg.state.file import read_state
from streamreg.views.inspection import inspection
from tests.support.command import refusal, streamreg
from tests.support.learners import is_binary
from tests.support.pipeline import read_lines, write_lines
from tests.support.released import SAMPLES, assert_close, assert_near, read_json, unzipped

HELD = {line["model"]: line["weights"] for line in read_lines(SAMPLES / "states-1/weights.jsonl")}


def assert_replays_whole(recording, out, options):
    summary = replay(SAMPLES / recording, out, **options)
    counts = [summary[name] for name in ("records", "learned", "waiting", "rejected", "tombstones")]
    assert counts == [25, 11, 1, 1, 1]
    last = {line["key"]: line["weights"] for line in read_lines(out / "weights.jsonl")}
    found = last["A"]["x"], last["B"]["x"], last["A"]["colour=grün"]
    assert found == pytest.approx((2, -2, 0), abs=1e-9)
    assert read_lines(out / "rejected.jsonl")[0]["record"] == "//4="


def test_a_recording_of_format_1_replays_whole(tmp_path):
    options = {"target": "y", "id": "id", "key": "shop", "model": "ols"}
    assert_replays_whole("recording-1.jsonl", tmp_path, options)


def test_a_recording_of_format_2_replays_whole(tmp_path):
    """Its records are Avro, under a schema that it holds, with the id in the key.

    The shop is in a header, beside a binary one and a null one. The labels are JSON.
    """
    options = {"target": "y", "id": "_key", "key": "_header.shop", "model": "ols"}
    assert_replays_whole("recording-2.jsonl", tmp_path, options)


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


def probes(folder, sample=None):
    lines = read_lines(SAMPLES / folder / "probes.jsonl")
    held = [(line["record"], line["prediction"]) for line in lines if line.get("sample") == sample]
    assert held
    return held


def assert_as_released(prediction, released, rel=1e-9):
    """Within another processor's rounding. The spread is worked out under today's rules."""
    for field, value in released.items():
        name = field[0] if isinstance(field, tuple) else field
        if name not in ("lower", "upper"):
            assert prediction[field] == pytest.approx(value, rel=0.5 if name == "std" else rel)


@pytest.mark.parametrize("sample", ["adaptive", "adaptive-bpm", "prior", "delay"])
def test_an_unkeyed_state_of_format_1_predicts_as_it_did(sample, tmp_path):
    """Replays of records with the numbers x and z and the category colour, the last two with gaps.

    adaptive, adaptive-bpm  120 records, --time t --basis poly:x:2 --basis calendar:t
    prior                   12 records, --model bayes, with a --prior on x and z
    delay                   60 records, --delay 5, so that five labels are still held back
    """
    records, released = zip(*probes("unkeyed-1", sample), strict=True)
    stream = write_lines(tmp_path / "probes.jsonl", records)
    replay(stream, tmp_path / "out", resume=SAMPLES / "unkeyed-1" / sample)
    predictions = read_lines(tmp_path / "out" / "predictions.jsonl")
    for prediction, expected in zip(predictions, released, strict=True):
        assert_as_released(prediction, expected, 0.02 if sample == "delay" else 1e-9)


@pytest.mark.parametrize(
    ("sample", "label", "field"),
    [
        ("adaptive", 9, "mean"),
        ("bayes", 9, "mean"),
        ("classifier", True, "probability"),
        ("multi-target", {"y": 9, "w": 9}, "mean"),
    ],
)
def test_a_pickled_estimator_of_format_1_predicts_as_it_did_and_learns_on(sample, label, field):
    """Each had `learn_one` on 80 records like those of the unkeyed states.

    adaptive      Regressor()
    bayes         Regressor("bayes", alpha=0.5, beta=4, half_life=200, basis="poly:x:2",
                            categorical=["colour"], level=0.8)
    classifier    Classifier()
    multi-target  MultiTargetRegressor(), on the targets y and w
    """
    model = pickle.loads((SAMPLES / "estimators-1" / f"{sample}.pickle").read_bytes())
    for record, released in probes("estimators-1", sample):
        assert_as_released(flat(model.predict_dist_one(record)), flat(released))
    model.learn_one(record, label)
    before, after = flat({field: released[field]}), flat(model.predict_dist_one(record))
    assert all(after[name] > before[name] for name in before)
    assert model.posterior["version"] == 81


def flat(prediction):
    return {
        (field, target): number
        for field, value in prediction.items()
        for target, number in (value if isinstance(value, dict) else {None: value}).items()
    }


@pytest.fixture(params=["number", "yes-no", "classes", "several", "bayes"])
def pickled(request):
    """Each had `learn_one` on 85 records like those of the states of format 2, so has its trees.

    number           Regressor()
    yes-no, classes  Classifier()
    several          MultiTargetRegressor(), on the targets y and w
    bayes            Regressor("bayes")

    Beside each are its `weights`, its answers to some `probes`, and ten `more` samples with what it
    predicted before it learned each. No refit takes effect among those.
    """
    folder = SAMPLES / "estimators-2"
    model = pickle.loads(unzipped(folder / f"{request.param}.pickle.gz"))
    return model, read_json(folder / f"{request.param}.json.gz")


def test_a_pickled_estimator_of_format_2_predicts_as_it_did(pickled):
    model, released = pickled
    assert_close(model.posterior["weights"], released["weights"])
    for probe in released["probes"]:
        assert_near(model.predict_dist_one(probe["record"]), probe["prediction"])
        assert_close(model.predict_one(probe["record"]), probe["answer"], 0.02)


def test_a_pickled_estimator_of_format_2_learns_on_and_is_pickled_again(pickled):
    model, released = pickled
    record = released["probes"][0]["record"]
    before = model.predict_dist_one(record)
    for sample in released["more"]:
        model.learn_one(sample["record"], sample["label"])
    copy = pickle.loads(pickle.dumps(model))
    assert copy.posterior["version"] == 95
    assert copy.predict_dist_one(record) == model.predict_dist_one(record) != before


RUN = "run --name eta --input sales --target y --id id --key shop --time t"


@pytest.fixture
def killed(tmp_path):
    """An embedded broker, with no limit on retention, whose worker `RUN` had SIGKILL.

    Shop A has the even ids and y = 2x, shop B the odd ids and y = −2x; grün adds 3 and blue −2.
    A first run left a checkpoint after the ids 0 to 59 and the labels up to 55. The second took
    the ids 60 to 66 and seven labels in four commits, which are still in the journal. The ids 57,
    59, 63, 65 and 66 wait, and so does the label of 68. Only 57 is teal, and only 66 is pink.
    """
    return str(shutil.copy(SAMPLES / "killed-1" / "broker.db", tmp_path))


def published(broker, output):
    return list(subscribe(f"eta.{output}", broker=broker, until_idle=True))


def counts(broker):
    summary = published(broker, "status")[-1]["summary"]
    names = "records", "learned", "waiting", "labels_waiting", "labels_repeated", "rejected"
    return [summary[name] for name in names]


def test_a_killed_workers_models_of_format_1_answer_before_it_restarts(killed):
    with LiveModel("eta", broker=killed) as model:
        for record, released in probes("killed-1"):
            assert_as_released(model.predict(record), released)


def test_commits_of_format_1_alone_get_no_verdict(killed):
    assert "other rules" in refusal("verify", "--name", "eta", "--broker", killed)


def test_a_killed_worker_of_format_1_reruns_its_journal_to_the_same_models(killed):
    records, released = zip(*probes("killed-1"), strict=True)
    with Producer("sales", broker=killed) as producer:
        producer.send_many(
            record | {"id": 100 + i, "t": 1767229620} for i, record in enumerate(records)
        )
    streamreg(*RUN.split(), "--broker", killed, "--until-idle")
    for prediction, expected in zip(published(killed, "predictions")[67:], released, strict=True):
        assert_as_released(prediction, expected, rel=0.01)  # the journal ran by those too
    assert counts(killed) == [133, 62, 8, 1, 0, 0]


def test_a_killed_worker_of_format_1_goes_on_and_counts_each_record_once(killed):
    """`more.jsonl` has the missing labels, that of 64 again, and the ids 67 to 89.

    All of those but 89 get a label. The worker starts twice, so it also reads what it has saved.
    """
    issued = published(killed, "predictions")
    more = read_lines(SAMPLES / "killed-1" / "more.jsonl")
    for records in more[:3], more[3:]:
        with Producer("sales", broker=killed) as producer:
            producer.send_many(records)
        streamreg(*RUN.split(), "--broker", killed, "--until-idle")
    assert counts(killed) == [180, 89, 1, 0, 1, 0]
    verdict = streamreg("verify", "--name", "eta", "--broker", killed).stdout.decode()
    assert verdict.startswith("confirmed to the bit: 23 predictions") and "from commit" in verdict

    predictions = published(killed, "predictions")
    assert len(issued) == 67 and predictions[:67] == issued
    assert [prediction["id"] for prediction in predictions] == list(range(90))
    sent = enumerate(subscribe("sales", broker=killed, until_idle=True))
    assert [p["offset"] for p in predictions] == [at for at, record in sent if "x" in record]

    last = {message["key"]: message for message in published(killed, "weights")}
    assert (last["A"]["version"], last["B"]["version"]) == (45, 44)
    with LiveModel("eta", broker=killed) as model:
        means = [model.predict({"shop": shop, "x": 3, "colour": "grün"})["mean"] for shop in "AB"]
    assert means == pytest.approx([9, -3], abs=0.3)

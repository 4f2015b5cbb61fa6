"""States of format 2 as release 797c11d wrote them. Never write them anew.

All the data are synthetic. A record has the numbers x and z, the latter with gaps, and the category
colour; the label has a step in x, which only trees find. "Key" is --key shop, "time" is --time t,
and "text" is the free text note. With --id, records wait, and so do two labels that came first.

number            112 samples; text
number-refitting  125; key, time; between the start of a refit and its adoption
number-id         112; --id, --scored, key, time, text, and ids that are text
number-delay      90; --delay 5
number-wide       66; 66 more numbers
number-wild       90; the last six labels are grossly off, and so are the next six
count             90; time
yes-no-id         112; --id, text
yes-no-expiry     112; --id, --label-on-expiry false, key, time; only a yes is ever sent
zero-one          90, all 0 or 1; later labels prove to be numbers
classes           99; text; between the start of a refit and its adoption
classes-id        112; --id, key, time
several-delay     74 of the targets y and w; --delay 10h, key, time
several-id        74; --id
five-labels       5; key
no-label          6 records, which all wait; --id, text; the labels prove to be classes
alert             1,040 records, 105 with a label; time; `unit` and `labels_stopped` are open.
                  Both then clear, and `missing` is raised
adaptive          100; --id, key, time
adaptive-bpm      100; --id
bayes             100; --id, time
sparse-bpm        100; --id, text, --hash-bits 10

Those not named after a model are of `auto`, with fitted trees from 66 samples up. NAME.json.gz has:

summary           of the replay that wrote the state
probes, answers   records without a label, and what the release predicted for them from the state
more, then        the records that follow, and the release's output when it resumed on them. They
                  bring the missing labels, a new colour and shop, and take `auto` past a refit
before_new_trees  how many of those predictions came before that refit had any effect
"""

from functools import cache

import numpy as np
import pytest

from streamreg import replay
from streamreg.learners.auto.layers.trees import Trees
from streamreg.pipeline.task import Task
from streamreg.state.file import read_state
from streamreg.state.serialization import unpack
from tests.support.pipeline import read_lines, write_lines
from tests.support.released import SAMPLES, assert_close, assert_near, counts, read_json, unzipped

STATES = SAMPLES / "states-2"
NAMES = [path.name.removesuffix(".json.gz") for path in sorted(STATES.glob("*.json.gz"))]
WILD = "number-wild"  # the release answered with the labels that it was holding back
each_state = pytest.mark.parametrize("name", NAMES)


def released(name):
    return read_json(STATES / f"{name}.json.gz")


def resumed(state, records, folder):
    folder.mkdir(exist_ok=True)
    stream, out = write_lines(folder / "more.jsonl", records), folder / "out"
    found = {"summary": replay(stream, out, resume=state)}
    for output in "predictions", "scored", "alerts", "weights":
        path = out / f"{output}.jsonl"
        found[output] = read_lines(path) if path.exists() else []
    return found | {"weights": list({line.get("key"): line for line in found["weights"]}.values())}


@pytest.fixture(scope="module")
def continued(tmp_path_factory):
    @cache
    def outputs(name):
        return resumed(STATES / name, released(name)["more"], tmp_path_factory.mktemp(name))

    return outputs


def test_no_state_of_format_2_is_missing():
    assert len(NAMES) == 21


@each_state
def test_a_state_of_format_2_has_its_summary(name, tmp_path):
    assert_close(resumed(STATES / name, [], tmp_path)["summary"], released(name)["summary"])


@each_state
def test_a_state_of_format_2_goes_on_and_counts_each_record_once(name, continued):
    found, expected = continued(name), released(name)["then"]
    assert counts(found["summary"]) == counts(expected["summary"])
    for output in "predictions", "scored":
        assert list(map(identity, found[output])) == list(map(identity, expected[output]))


def identity(message):
    return [message.get(field) for field in ("row", "id", "key", "time", "version", "label")]


@pytest.mark.parametrize("name", [name for name in NAMES if name != WILD])
def test_a_state_of_format_2_goes_on_about_as_well_as_it_did(name, continued):
    """By the loss on the new labels alone, which the earlier ones would drown."""
    before, expected = released(name)["summary"], released(name)["then"]["summary"]
    score = "mae" if "mae" in expected else "log_loss"

    def total(summary):
        loss = summary.get(score) or 0
        return summary["learned"] * (sum(loss.values()) if isinstance(loss, dict) else loss)

    # A model that was learned anew for another type of target starts its scores anew too.
    earlier = 0 if name == "zero-one" else total(before)
    assert total(continued(name)["summary"]) - earlier < 1.25 * (total(expected) - earlier)


@each_state
def test_a_state_of_format_2_goes_on_alike_when_it_is_saved_again(name, continued, tmp_path):
    more = released(name)["more"]
    first = resumed(STATES / name, more[:1], tmp_path / "first")
    rest = resumed(tmp_path / "first" / "out" / "state", more[1:], tmp_path / "rest")
    assert first["predictions"] + rest["predictions"] == continued(name)["predictions"]
    assert rest["summary"] == continued(name)["summary"]


def test_the_open_alerts_of_format_2_clear_and_another_is_raised(continued):
    found, expected = continued("alert")["alerts"], released("alert")["then"]["alerts"]
    assert [alert["state"] for alert in found] == ["cleared", "raised", "cleared"]
    assert_close(found, expected)


@pytest.mark.parametrize("name", [name for name in NAMES if name != WILD])
def test_a_state_of_format_2_predicts_as_it_did(name, tmp_path):
    found = resumed(STATES / name, released(name)["probes"], tmp_path)["predictions"]
    for prediction, expected in zip(found, released(name)["answers"], strict=True):
        assert_near(prediction, expected)


def test_a_state_of_format_2_comes_back_from_the_wild_labels_that_it_had_held(continued):
    found, expected = continued(WILD)["predictions"], released(WILD)["then"]["predictions"]
    assert (
        np.mean([abs(a["mean"] - b["mean"]) for a, b in zip(found, expected, strict=True)][-10:])
        < 1
    )


@pytest.mark.parametrize("name", ["bayes", "adaptive-bpm", "sparse-bpm"])
def test_a_model_whose_rules_are_those_of_format_2_learns_as_it_did(name, continued):
    assert_close(continued(name), released(name)["then"], 1e-7)


@pytest.mark.parametrize("name", ["number", "yes-no-id", "classes"])
def test_a_state_of_format_2_has_the_whole_window_of_its_trees(name):
    read_state(STATES / name, store := {})
    stored = unpack(store["model"])[1]
    trees = Task(None, store).model.keys.shared[Trees]
    assert trees.recorded == len(stored["shared/inputs"]) > 60
    inputs, outcomes = trees.state()["inputs"], trees.state()["outcomes"]
    np.testing.assert_array_equal(inputs, stored["shared/inputs"])
    np.testing.assert_array_equal(np.delete(outcomes, 2, axis=1), stored["shared/outcomes"])
    assert (outcomes[:, 2] == 1).all()  # the weights


@pytest.mark.parametrize("model", ["adaptive", "auto"])
def test_a_model_that_had_locked_at_zero_recovers(model, tmp_path):
    """It had 3,000 labels of 0 but for two, and then 1,000 like these, which it ignored."""
    (state := tmp_path / "state").write_bytes(unzipped(SAMPLES / "locked-2" / f"{model}.gz"))
    random = np.random.default_rng(1)
    labels = (random.random(3000) < 0.1) * random.uniform(20, 80, 3000)
    found = resumed(state, [{"y": y} for y in labels.tolist()], tmp_path / "on")["predictions"]
    assert found[0]["mean"] < 1e-3
    assert np.mean([p["mean"] for p in found[1000:]]) == pytest.approx(5, rel=0.25)

"""--label-on-expiry: no click within the time means no."""

import numpy as np
import pytest

from streamreg.configure import configure_job
from streamreg.errors import SettingsError
from tests.support.pipeline import everything, run

OPTIONS = {"id": "id", "time": "t", "label_on_expiry": "false", "expire_after": "30m"}


def clicks(count, seed=0, click=True):
    """An impression a second, and its click within ten minutes. Also each one's true chance."""
    random, events = np.random.default_rng(seed), []
    x = random.normal(size=count).round(3)
    chances = 1 / (1 + np.exp(2 - x))
    for n in range(count):
        events.append({"id": n, "t": 1.7e9 + n, "x": x[n]})
        if random.random() < chances[n]:
            events.append({"id": n, "t": 1.7e9 + n + random.uniform(0.1, 600), "y": click})
    return sorted(events, key=lambda event: event["t"]), chances


def test_probabilities_are_calibrated_at_every_age_although_the_yeses_come_first():
    events, chances = clicks(12_000)
    found = run(events, **OPTIONS)
    said = np.array([p["probability"] for p in found.predictions])
    for part in np.s_[2500:4000], np.s_[4000:8000], np.s_[8000:]:
        assert said[part].mean() == pytest.approx(chances[part].mean(), abs=0.03)
    assert np.abs(said - chances)[8000:].mean() < 0.04
    counts = found.summary["label_counts"]
    assert counts["false"] == found.summary["expired"] and found.summary["waiting"] < 1850


def test_it_learns_what_whole_rows_would_teach_in_the_same_order():
    events, _ = clicks(3000)
    found = run(events, model="bpm", **OPTIONS)
    clicked = {event["id"] for event in events if "y" in event}
    whole = [{"x": e["x"], "y": e["id"] in clicked} for e in events if "x" in e]
    plain = run(whole[: found.summary["learned"]], model="bpm")
    assert found.summary["learned"] > 1000 and found.weights() == plain.weights()


@pytest.mark.parametrize(
    ("default", "click", "field"),
    [("false", True, "probability"), (0, 7.5, "mean"), ("left", "buy", "class")],
)
def test_any_type_of_target_gives_the_same_bits_however_it_is_batched(default, click, field):
    events, _ = clicks(900, click=click)
    events[100:100] = [b"{", events[50], {"id": 800, "y": click}, {"x": 1.0, "y": click}]
    options = OPTIONS | {"label_on_expiry": default, "expire_after": "5m", "max_waiting": 280}
    whole = run(events, **options)
    assert field in whole.predictions[-1] and whole.summary["learned"] > 500
    assert whole.summary["labels_too_late"] and len(whole.rejected) == 1
    assert everything(run(events, batch=13, restore_at=[104, 650], **options)) == everything(whole)


def test_any_message_in_a_topic_of_labels_is_a_yes():
    events, _ = clicks(2500)
    places = {n for n, event in enumerate(events) if "y" in event}
    bare = [{"id": e["id"], "t": e["t"], "button": 1} if "y" in e else e for e in events]
    assert run(bare, labels=places, **OPTIONS).lines == run(events, labels=places, **OPTIONS).lines


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"id": None}, "needs --id"),
        ({"expire_after": None}, "needs --expire-after"),
        ({"target_type": "number"}, "must be a number, not 'false'"),
        ({"label_on_expiry": "null"}, "'null' reads as missing"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(SettingsError, match=cause):
        configure_job(target="y", **OPTIONS | options)

"""Labels that change, come very late, are misspelt or are skipped."""

import numpy as np
import pytest

from streamreg.pipeline.join import index
from tests.support.pipeline import everything, run

DAY, START = 86400, 1.7e9
EXPIRY = {"id": "id", "time": "t", "label_on_expiry": "false", "expire_after": "10d"}
LATER = [{"t": START + 400 * DAY, "x": 0}] * 300  # by which all that waited has expired


def customers(count=600, whole=False, fields=1, values=(False, True)):
    """Each begins with the default. A fifth change three days later, in a label or a whole row."""
    x, events = np.random.default_rng(0).normal(size=count).round(3).tolist(), []
    for n in range(count):
        row = {"id": n, "t": START + 3600 * n} | {f"x{k}": x[n] for k in range(fields)}
        events.append(row | {"y": values[0]})
        if x[n] > 0.85:
            change = {"id": n, "t": row["t"] + 3 * DAY, "y": values[1]}
            events.append((row if whole else {}) | change)
    return sorted(events, key=lambda event: event["t"]), sum(each > 0.85 for each in x)


@pytest.mark.parametrize("whole", [False, True])
def test_a_default_that_changes_before_expiry_is_learned_as_it_ended(whole):
    events, churned = customers(whole=whole)
    result = run(events + LATER, 50, (200,), model="bpm", **EXPIRY)
    assert result.summary["label_counts"] == {"false": 600 - churned, "true": churned}
    assert result.summary["accuracy"] > 0.85
    assert "corrections" not in {alert["kind"] for alert in result.alerts}


@pytest.mark.parametrize(
    ("labels", "learned"),
    [
        ({2: False, 3: True}, True),
        ({2: True, 3: False}, False),
        ({-2: False, -1: True}, True),
        ({2: False, 11: True}, False),
    ],
    ids=str,
)
def test_the_last_label_before_expiry_is_learned(labels, learned):
    events = [{"id": 1, "t": START + day * DAY, "y": y} for day, y in labels.items()]
    events = sorted([*events, {"id": 1, "t": START, "x": 1}], key=lambda event: event["t"])
    result = run(events + LATER, model="bpm", scored=True, **EXPIRY)
    assert [line["label"] for line in result.scored] == [learned]


@pytest.mark.parametrize(
    ("shape", "model"),
    [
        ({}, "bpm"),
        ({"whole": True}, "bpm"),
        ({"fields": 12}, "bpm"),
        ({"values": (0, 25.5)}, "lms"),
        ({"values": ("open", "lost")}, "auto"),
    ],
    ids=str,
)
def test_without_the_option_an_alert_names_it(shape, model):
    events, options = customers(**shape)[0], {"id": "id", "time": "t", "model": model}
    result = run(events, **options)
    (alert,) = [alert for alert in result.alerts if alert["kind"] == "corrections"]
    assert "--label-on-expiry" in alert["message"]
    assert everything(run(events, 7, (150, 400), **options)) == everything(result)


@pytest.mark.parametrize("reuses_ids", [False, True])
def test_mere_corrections_and_reused_ids_raise_no_such_alert(reuses_ids):
    random, events = np.random.default_rng(0), []
    for n in range(5000):
        y = bool(random.random() < 0.3)
        events.append({"id": n % 200 if reuses_ids else n, "x": 1, "y": y})
        events += [{"id": n, "y": not y}] * (not reuses_ids and random.random() < 0.03)
    assert "corrections" not in {a["kind"] for a in run(events, id="id", model="bpm").alerts}


@pytest.mark.parametrize("default", [0, 1, 2.5, "left"])
def test_a_label_without_its_target_is_rejected_unless_the_target_is_yes_no(default):
    events = [{"id": 1, "t": START, "x": 1}, {"id": 1, "t": START + 1, "amuont": 30}]
    result = run(events, labels={1}, **EXPIRY | {"label_on_expiry": default})
    assert result.reasons == {1: "a label needs the target"}


@pytest.mark.parametrize("known", [{"target_type": "yes-no"}, {"model": "bpm"}], ids=str)
def test_any_label_is_a_one_where_zero_is_known_to_mean_no(known):
    events = [{"id": 1, "t": START, "x": 1}, {"id": 1, "t": START + 1}, *LATER]
    result = run(events, labels={1}, **EXPIRY | {"label_on_expiry": 0} | known)
    assert result.summary["label_counts"] == {"false": 0, "true": 1}


def claims(days_for, timed_labels=True, count=4000):
    """One an hour, whose label takes `days_for(amount)`."""
    amounts, events = np.random.default_rng(0).exponential(100, count).tolist(), []
    for n, amount in enumerate(amounts):
        events.append((time := START + 3600 * n, {"id": n, "t": time, "x": 1}))
        time += DAY * days_for(amount)
        events.append((time, {"id": n, "y": amount} | ({"t": time} if timed_labels else {})))
    return [event for _, event in sorted(events, key=lambda e: e[0])], np.mean(amounts)


@pytest.mark.parametrize("timed_labels", [False, True])
def test_the_default_wait_follows_the_delays(timed_labels):
    events, mean = claims(lambda amount: amount / 12, timed_labels)
    options = {"id": "id", "time": "t", "model": "ridge"}
    result = run(events, **options)
    assert result.summary["unscored_share"] == 0 and result.summary["wait_seconds"] > 60 * DAY
    assert result.task.model.predict({"x": 1})["mean"] == pytest.approx(mean, rel=0.01)
    assert everything(run(events, 61, (900, 3000), **options)) == everything(result)


def test_labels_that_come_too_late_make_the_wait_longer():
    events, _ = claims(lambda amount: 20 if amount > 100 else 0.5)
    summary = run(events, id="id", time="t", model="lms").summary
    assert 0 < summary["expired"] < 14 * 24 * 0.45  # only those of the first two weeks


def test_labels_of_forgotten_ids_make_the_wait_longer_too():
    filler = [b'{"id":%d,"x":1,"y":1}' % -n for n in range(1, index.REMEMBERED + 9)]
    clock = [[{"x": 1, "t": START + day * DAY}] * 20 for day in (8, 30)]
    events = [{"id": 1, "x": 1, "t": START}, *clock[0], *filler, {"id": 1, "y": 1}]
    result = run(events + clock[0] + clock[1], 100_000, id="id", time="t", model="lms")
    assert result.summary["wait_seconds"] == 14 * DAY


def test_a_wait_that_is_given_holds_and_the_summary_says_what_it_left_out():
    events, _ = claims(lambda amount: amount / 12)
    summary = run(events, id="id", time="t", model="lms", expire_after="7d").summary
    assert summary["unscored_share"] == summary["expired"] / 4000
    assert summary["unscored_share"] == pytest.approx(np.exp(-0.84), abs=0.03)


@pytest.mark.parametrize("extra", [{}, {"status": "done"}], ids=str)
@pytest.mark.parametrize("topic", [False, True])
def test_a_skipped_label_needs_no_key(extra, topic):
    events = []
    for n in range(30):
        events.append({"id": n, "k": n % 2, "t": START + 10 * n, "x": 1})
        events.append({"id": n, "t": START + 10 * n + 1, "y": 1} | extra)
    options = {"id": "id", "key": "k", "time": "t", "skip": f"{START + 100}..{START + 200}"}
    summary = run(events, labels=range(1, 60, 2) if topic else (), model="lms", **options).summary
    assert [summary[n] for n in ("predicted", "learned", "skipped", "rejected")] == [30, 20, 20, 0]


def test_a_skipped_row_with_no_features_is_still_predicted():
    events = [{"k": n % 2, "t": START + 10 * n, "y": 1} for n in range(30)]
    options = {"key": "k", "time": "t", "skip": f"{START + 100}..{START + 200}"}
    summary = run(events, model="lms", **options).summary
    assert [summary[name] for name in ("predicted", "learned", "rejected")] == [30, 20, 0]

"""The baseline is the best of the simple rules."""

import numpy as np
import pytest

from tests.support.pipeline import run, with_late_labels

HOURS, WEEK = 24 * 30, 24 * 7
NOISE = np.random.default_rng(0).normal(size=HOURS)
STREAMS = {
    "mean": 5 + NOISE,
    "last label": NOISE.cumsum(),
    "a day ago": np.resize(5 * NOISE[:24], HOURS) + np.arange(HOURS) / 24,
    "a week ago": np.resize(5 * NOISE[:WEEK], HOURS) + NOISE / 10,
}


def hourly(labels, **fields):
    return [{"t": 1.7e9 + 3600 * i, "y": y, **fields} for i, y in enumerate(labels)]


def errors(y, rule):
    """A rule that has nothing to say follows the last label. The first label is the warm-up."""
    if rule == "mean":
        return y[1:] - y.cumsum()[:-1] / np.arange(1, len(y))
    lag = {"last label": 1, "a day ago": 24, "a week ago": WEEK}[rule]
    return y[1:] - np.r_[y[: lag - 1], y[:-lag]]


@pytest.mark.parametrize("model", ["auto", "ridge"])
@pytest.mark.parametrize("rule", STREAMS)
def test_each_rule_wins_on_its_own_stream(rule, model):
    summary = run(hourly(STREAMS[rule].tolist()), 100, (333,), time="t", model=model).summary
    missed = errors(STREAMS[rule], rule)
    expected = {"rmse": np.sqrt(np.mean(missed**2)), "mae": np.abs(missed).mean(), "rule": rule}
    assert summary["baseline"] == pytest.approx(expected)
    assert list(summary).index("rmse") < list(summary).index("mae")


def test_without_a_time_there_is_no_day_or_week():
    y = STREAMS["a day ago"]
    best = min(np.sqrt(np.mean(errors(y, rule) ** 2)) for rule in ("mean", "last label"))
    assert run(hourly(y.tolist())).summary["baseline"]["rmse"] == pytest.approx(best)


@pytest.mark.parametrize("rule", STREAMS)
def test_each_key_has_its_own_history(rule):
    y = STREAMS[rule]
    pairs = zip(hourly(y.tolist(), k="up"), hourly((-y).tolist(), k="down"), strict=True)
    baseline = run([r for pair in pairs for r in pair], time="t", key="k").summary["baseline"]
    assert baseline["rule"] == rule
    missed = np.r_[y[0], errors(y, rule), errors(y, rule)]  # the second key's first guess is 0
    assert baseline["mae"] == pytest.approx(np.abs(missed).mean())


@pytest.mark.parametrize("options", [{"id": "id"}, {"delay": "5"}], ids=str)
def test_the_last_label_is_the_last_that_had_come(options):
    y = STREAMS["last label"]
    records = hourly(y.tolist())
    summary = run(with_late_labels(records, 5) if "id" in options else records, **options).summary
    missed = (y[6:] - y[:-6])[: summary["learned"] - 6]
    assert summary["baseline"]["mae"] == pytest.approx(np.abs(missed).mean())


@pytest.mark.parametrize("names", [(False, True), ("red", "green", "blue")], ids=str)
def test_labels_that_come_in_runs_are_best_told_by_the_last(names):
    labels = [names[i // 20 % len(names)] for i in range(600)]
    baseline = run(hourly(labels)).summary["baseline"]
    assert baseline["rule"] == "last label"
    assert baseline["accuracy"] == pytest.approx(1 - 1 / 20, abs=2 / 600)

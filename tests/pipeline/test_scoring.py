"""--scored"""

import numpy as np
import pytest

from tests.support.pipeline import TARGETS, curved, run, with_late_labels


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("late", ["at once", "id", "delay"])
def test_each_label_stands_beside_the_very_prediction_that_was_issued(kind, late):
    records, options = curved(300, kind), TARGETS[kind] | {"scored": True}
    sent = with_late_labels(records, 20) if late == "id" else records
    found = run(
        sent, batch=70, **options | {"id": {"id": "id"}, "delay": {"delay": 20}}.get(late, {})
    )
    assert len(found.scored) == found.summary["learned"] >= 279
    for scored, issued, record in zip(found.scored, found.predictions, records, strict=False):
        tail = scored.pop("tail_probability")
        label = {name: record[name] for name in "yz"} if kind == "several" else record["y"]
        assert scored == issued | {"label": label}
        assert all(0 < p <= 1 for p in (tail.values() if kind == "several" else [tail]))


@pytest.mark.parametrize("model", ["auto", "lms"])
@pytest.mark.parametrize("noise", ["normal", "standard_cauchy", "exponential"])
def test_tail_probabilities_are_calibrated_whatever_the_errors_shape(model, noise):
    random = np.random.default_rng(0)
    x = random.normal(size=12_000)
    y = 2 * x + np.clip(getattr(random, noise)(size=len(x)), -300, 300)
    y[11_000] += 5000
    records = [{"x": a, "y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    tails = np.array([s["tail_probability"] for s in run(records, model=model, scored=True).scored])
    for level in 0.01, 0.1, 0.5:
        assert np.mean(tails[1000:11_000] <= level) == pytest.approx(
            level, rel=0.3 if level < 0.1 else 0.1
        )
    assert tails[11_000] < 0.001


def test_an_expired_record_is_scored_with_the_presumed_label():
    records = [{"id": n, "t": 1.7e9 + n, "x": n % 3} for n in range(100)] + [{"id": 95, "y": True}]
    records += [{"id": n, "t": 1.7e9 + n, "x": 1} for n in range(100, 200)]
    options = {"id": "id", "time": "t", "label_on_expiry": "no", "expire_after": "20s"}
    labels = {s["id"]: s["label"] for s in run(records, scored=True, **options).scored}
    assert [n for n, label in labels.items() if label] == [95] and len(labels) > 150

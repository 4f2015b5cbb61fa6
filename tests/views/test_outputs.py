"""What the views remember stays bounded, and keeps what matters."""

import json
import random

import numpy as np

from streamreg.settings import Settings
from streamreg.views import outputs
from streamreg.views.downsampling import DownsampledSeries
from streamreg.views.outputs import KeyScore, KeyScores, WeightsHistory
from streamreg.views.rejections import RejectionCounts


def test_a_thinned_series_keeps_its_ends_and_leaves_no_wide_gap():
    series = DownsampledSeries(float)
    for place in range(50_000):
        series.add(place)
        assert len(series.items) <= 200 and series.items[-1] == place
    assert series.items[0] == 0 and np.diff(series.items).max() < 50_000 / 30
    series.add(7)
    assert series.items == [7]


def test_the_worst_and_the_busiest_keys_outlast_the_rest(monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_KEYS", 100)
    draw, scores = random.Random(0), KeyScores()
    every = [KeyScore(str(n), 10 + draw.randrange(10**9), draw.random()) for n in range(5000)]
    for score in [*every, KeyScore("new", 1, 99.0)]:
        scores.add(score)
    assert scores.worst(10) == sorted(every, key=lambda score: -score.loss)[:10]
    assert scores.busiest(10) == sorted(every, key=lambda score: -score.samples)[:10]
    assert len(scores.worst(5000)) <= 100


def test_endless_reasons_are_pooled_and_none_is_lost():
    reasons = RejectionCounts()
    for n in range(2000):
        reasons.add(json.dumps({"reason": f"field {n}", "record": "x" * 1000}).encode())
    found = reasons.commonest(Settings.of(target="y"))
    assert len(found) == 501 and sum(reason.count for reason in found) == 2000
    assert found[0].text == "other reasons" and len(found[0].example) == 240


def test_a_weights_history_drops_the_keys_that_nobody_looks_at(monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_BYTES", 10_000)
    kept = WeightsHistory()
    for key in range(1000):
        kept.add(json.dumps({"key": key, "version": 1, "covariance": [[1]]}).encode())
        assert kept.of("0") == [{"key": 0, "version": 1}]
    assert kept.of("999") and sum(bool(kept.of(str(key))) for key in range(1000)) < 35

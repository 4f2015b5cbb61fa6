"""AUC, average precision and the table of thresholds, against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics

from streamreg.pipeline import ranking
from streamreg.pipeline.cohorts import WORKING
from streamreg.runtime.status import pooled
from tests.support.pipeline import linear, run

TOLERANCE = 0.001  # as docs/messages.md states it


def scores_of(p, y, weights):
    sums = {}
    ranking.add(sums, p[:, None], 1.0 * y[:, None], weights, np.full(len(p), WORKING, np.uint8))
    return ranking.scores(sums), sums


@pytest.mark.parametrize(
    ("centre", "spread", "digits"), [(0, 1, 9), (-7, 2, 9), (-12, 5, 9), (0, 10, 9), (-2, 1, 0)]
)
@pytest.mark.parametrize("skew", [0, 1.5])
def test_the_scores_are_scikit_learns(centre, spread, digits, skew):
    random = np.random.default_rng(0)
    p = 1 / (1 + np.exp(-random.normal(centre, spread, 200_000).round(digits)))
    y, weights = random.random(len(p)) < p, random.lognormal(0, skew, len(p))
    found, sums = scores_of(p, y, weights)
    given = {"sample_weight": weights}
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, p, **given), abs=TOLERANCE)
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(y, p, **given), abs=TOLERANCE
    )
    for threshold in "0", "0.02", "0.5":
        row, flagged = found["by_threshold"][threshold], p >= float(threshold)
        assert row["precision"] == pytest.approx(metrics.precision_score(y, flagged, **given))
        assert row["recall"] == pytest.approx(metrics.recall_score(y, flagged, **given))
    few = scores_of(p[:5], y[:5], weights[:5])[1]
    assert [array.shape for array in sums.values()] == [array.shape for array in few.values()]


def test_certain_predictions_rank_too():
    found = scores_of(np.array([0.0, 1.0]), np.array([False, True]), np.ones(2))[0]
    assert (found["auc"], found["average_precision"]) == (1, 1)


@pytest.mark.parametrize("model", ["auto", "bpm"])
def test_a_summary_scores_the_predictions_that_were_given(model):
    y = np.array([record["y"] > 3 + n % 3 for n, record in enumerate(linear(2000))])
    records = [record | {"y": own} for record, own in zip(linear(2000), y.tolist(), strict=True)]
    result = run(records, restore_at=[700], model=model)
    p = [prediction["probability"] for prediction in result.predictions[1:]]
    assert result.summary["auc"] == pytest.approx(metrics.roc_auc_score(y[1:], p), abs=TOLERANCE)


def test_one_class_has_no_ranking_and_a_number_no_such_score():
    assert run([{"x": n, "y": False} for n in range(9)]).summary["auc"] is None
    assert "auc" not in run(linear(9)).summary


def test_the_tables_of_several_tasks_add_up():
    random = np.random.default_rng(0)
    p = np.r_[random.random(300), random.random(100) / 3]
    y, ones = random.random(400) < p, np.ones(400)
    parts = [
        scores_of(p[rows], y[rows], ones[rows])[0] | {"learned": len(p[rows])}
        for rows in (np.s_[:300], np.s_[300:])
    ]
    for threshold, row in scores_of(p, y, ones)[0]["by_threshold"].items():
        assert pooled(parts)["by_threshold"][threshold] == pytest.approx(row)

"""The parts of a fit of trees, each against what it should come to."""

import numpy as np
import pytest

from streamreg.learners.auto import boosting, search
from streamreg.learners.auto.binning import bin_columns
from streamreg.learners.auto.likelihood import Gaussian, Logistic


@pytest.mark.parametrize("rows", [1, 70, 2500, 9000])
def test_a_bin_is_the_number_of_edges_below_a_value(rows):
    random = np.random.default_rng(rows)
    inputs = random.normal(size=(rows, 7)) * [1, 1e-300, 1e300, 1, 1, 0, 1]
    inputs[:, 3] = inputs[:, 3].round()
    inputs[random.random(inputs.shape) < [0, 0, 0.005, 0, 0.3, 0, 1]] = np.nan
    bins, edges, stand_ins = bin_columns(inputs, order := random.permutation(rows))
    filled = np.where(np.isnan(inputs), stand_ins, inputs)[order]
    for j in range(7):
        np.testing.assert_array_equal(bins[j], np.searchsorted(edges[j], filled[:, j]))
    assert len(np.unique(bins[0])) >= min(rows, 31)


def test_a_sample_of_rows_estimates_the_sums_of_all_without_bias():
    random, rows = np.random.default_rng(0), 4 * search.SEARCH_ROWS
    gradients, curvatures = random.standard_t(2, (rows, 1)) + 1, random.random((rows, 1))
    none = np.zeros(0, np.int64)
    own, sums = search.Search(np.zeros((0, rows), np.uint8), none, none, rows, 1, 1.0), []
    for start in np.arange(0.01, 1, 0.02):
        own.sample(gradients, curvatures, np.ones((1, 1)), start)
        assert np.abs(gradients).argmax() in own.rows[: own.size]
        sums.append(4 * own.sums[: 2 * own.size].reshape(-1, 2).sum(axis=0, dtype=float))
    np.testing.assert_allclose(np.mean(sums, 0), [gradients.sum(), curvatures.sum()], rtol=0.01)


@pytest.mark.parametrize("likelihood", [Gaussian(), Logistic()], ids=["number", "yes-no"])
def test_a_step_in_one_of_many_columns_is_found_where_it_is(likelihood):
    inputs = np.random.default_rng(0).random((4000, 200))
    labels, binned = 1.0 * (inputs[:, 137] > 0.3), bin_columns(inputs, np.arange(4000))
    forest = boosting.fit(
        binned, likelihood, np.ones(4000), np.arange(200), labels, np.zeros((4000, 1))
    )
    assert forest.gains[137] > 0.8 * forest.gains.sum() and forest.loss < 0.02
    assert forest.thresholds[forest.columns == 137][0] == pytest.approx(0.3, abs=0.01)

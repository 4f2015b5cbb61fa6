import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.learners import Model, fitted, linear

GRID = np.column_stack([np.ones(50), np.linspace(0, 1, 50)])


@pytest.mark.parametrize("seed", range(3))
def test_each_answer_is_weighted_least_squares_over_the_window(seed):
    phi, t = linear(seed, 100, 4, targets=2)
    predictions = Model("lwr", 4, target="y,z", bandwidth=1.5, window=30).learn(phi, t)
    for row in range(10, 100):
        near, labels = phi[:row][-30:], t[:row][-30:]
        weights = np.exp(-np.sum((near - phi[row]) ** 2, axis=1) / (2 * 1.5**2))
        w = np.linalg.solve(near.T * weights @ near, near.T * weights @ labels)
        assert_allclose(predictions[row], [*phi[row] @ w, weights.sum(), weights.sum()])


def test_it_publishes_the_unweighted_fit_of_the_window():
    phi, t = linear(0, 100, 4)
    expected = np.linalg.lstsq(phi[-30:], t[-30:])[0]
    assert_allclose(fitted("lwr", phi, t, window=30).weights().mean.T, expected)


@pytest.mark.parametrize("bandwidth", [0.1, None])
def test_a_query_out_of_reach_falls_back_on_the_nearest_targets(bandwidth):
    mean, support = fitted("lwr", GRID, 3 * GRID[:, 1], bandwidth=bandwidth).predict([[1, 1000]])[0]
    assert (mean, support) == (pytest.approx(3, abs=1e-3), 0)


@pytest.mark.parametrize("bandwidth", [0.1, None])
def test_equal_samples_give_their_mean_and_support_only_their_own_place(bandwidth):
    model = fitted("lwr", [[1, 0.3]] * 20, np.arange(20), bandwidth=bandwidth)
    assert_allclose(model.predict([[1, 0.3], [1, 0.4]]), [[9.5, 20], [9.5, 0]])


def test_no_samples_give_no_support():
    assert Model("lwr", 2, bandwidth=0.1).predict([[1, 0.5]]).tolist() == [[0, 0]]


def test_the_default_bandwidth_follows_a_curve_in_any_units():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 800)
    phi, t = np.column_stack([np.ones(800), x]), np.sin(2 * x) + random.normal(0, 0.1, 800)
    predictions = Model("lwr", 2).learn(phi, t)[400:]
    assert np.std(predictions[:, 0] - t[400:]) < 0.115
    assert_allclose(Model("lwr", 2).learn(phi * [1, 1e6], t)[400:], predictions)

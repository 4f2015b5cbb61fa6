import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from tests.support.learners import Model, fading, fitted, linear

NAMED = np.array([[3.0, 1.0], [1.0, 2.0]])
PRIOR = {"features": ["x2", "intercept"], "mean": [[2], [-1]], "precision": NAMED.tolist()}


def prior_of(width, alpha, named):
    mean, precision = np.zeros(width), alpha * np.eye(width)
    if named:
        mean[[2, 0]], precision[np.ix_([2, 0], [2, 0])] = [2, -1], NAMED
    return mean, precision


def marginal_likelihood(phi, t, alpha, beta, named=False):
    mean, precision = prior_of(phi.shape[1], alpha, named)
    covariance = phi @ np.linalg.solve(precision, phi.T) + np.eye(len(t)) / beta
    return stats.multivariate_normal.logpdf(t[:, 0], phi @ mean, covariance)


def test_one_row_gives_the_textbook_prediction():
    model = fitted("bayes", [[1]], [2], alpha=1, beta=0.25, intercept=False, level=0.95)
    reach = 1.959964 * 2.19089
    assert_allclose(model.predict([[1]])[0], [0.4, 2.19089, 0.4 - reach, 0.4 + reach], atol=1e-5)


def test_alpha_is_a_precision():
    model = fitted("bayes", [[1]], [1], alpha=100, beta=1, intercept=False)
    assert model.weights().mean[0, 0] == pytest.approx(1 / 101)


def test_the_order_of_rows_does_not_matter():
    for labels in itertools.permutations([2, 3, 4, 5]):
        weights = fitted("bayes", [[1]] * 4, labels, alpha=1, beta=1, intercept=False).weights()
        assert_allclose([weights.mean[0, 0], weights.covariance[0, 0, 0]], [2.8, 0.2])


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("half_life", [None, 8.0])
@pytest.mark.parametrize("given", [{"alpha": 0.4, "beta": 5.0}, {"alpha": 3.0}, {"beta": 2.0}, {}])
def test_the_posterior_is_the_batch_formula_at_the_published_scales(named, half_life, given):
    phi, t = linear(0, 45, 5)
    model = fitted("bayes", phi, t, half_life=half_life, prior=PRIOR if named else None, **given)
    weights = model.weights()
    alpha, beta = weights.figures["alpha"], weights.figures["beta"]
    assert weights.figures.items() >= given.items()
    mean, precision = prior_of(5, alpha, named)
    weighted = beta * phi.T * fading(45, half_life)
    covariance = np.linalg.inv(precision + weighted @ phi)
    assert_allclose(weights.covariance[0], covariance, atol=1e-12)
    assert_allclose(weights.mean[0], covariance @ (precision @ mean + weighted @ t[:, 0]))
    variance = 1 / beta + np.sum(phi @ covariance * phi, axis=1)
    assert_allclose(model.predict(phi)[:, 1] ** 2, variance)
    if not half_life:
        expected = marginal_likelihood(phi, t, alpha, beta, named)
        assert weights.figures["log_evidence"] == pytest.approx(expected)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("given", [{}, {"alpha": 3.0}, {"beta": 2.0}])
@pytest.mark.parametrize("seed", range(3))
def test_the_estimates_maximise_the_evidence(named, given, seed):
    phi, t = linear(seed, 64, 8, noise=1.5)
    free = [name for name in ("alpha", "beta") if name not in given]

    def loss(logs):
        scales = given | dict(zip(free, np.exp(logs), strict=True))
        return -marginal_likelihood(phi, t, named=named, **scales)

    best = np.exp(optimize.minimize(loss, np.zeros(len(free))).x)
    figures = fitted("bayes", phi, t, prior=PRIOR if named else None, **given).weights().figures
    assert_allclose([figures[name] for name in free], best, rtol=5e-3)


def test_there_is_no_interval_until_there_is_a_scale():
    phi, t = linear(0, 4, 2)
    assert np.isnan(Model("bayes", 2).learn(phi, t)[:, 1:]).all(axis=1).tolist() == [1, 1, 0, 0]
    assert np.isnan(Model("bayes", 2).learn(phi, 0 * t)[:, 1:]).all()
    assert np.isfinite(Model("bayes", 2, beta=1).learn(phi, t)).all()


def test_a_perfect_fit_keeps_the_estimates_finite():
    phi, t = linear(0, 3000, 4, noise=0)
    model = Model("bayes", 4)
    assert_allclose(model.learn(phi, t)[20:, 0], t[20:, 0], atol=1e-9)
    assert all(0 < model.weights().figures[name] < np.inf for name in ("alpha", "beta"))


@pytest.mark.parametrize(
    "given", [{"alpha": 1e-50, "beta": 1e50}, {"alpha": 1e50}, {"alpha": 1e-50}]
)
def test_extreme_scales_and_rows_give_finite_intervals(given):
    for seed in range(40):
        random = np.random.default_rng(seed)
        cells = random.choice([0, 1e-60, 1e-30, 1, 1e50], (70, 31)) * random.uniform(
            -1, 1, (70, 31)
        )
        predictions = Model("bayes", 30, intercept=False, **given).learn(cells[:, 1:], cells[:, 0])
        assert np.isfinite(predictions[10:]).all()


def test_intervals_do_not_collapse_while_features_outnumber_rows():
    covered = []
    for seed in range(30):
        phi, t = linear(seed, 32, 20)
        _, _, lower, upper = Model("bayes", 20).learn(phi, t)[4:].T
        covered.append((lower < t[4:, 0]) & (t[4:, 0] < upper))
    assert np.mean(covered) > 0.75


def test_a_signal_that_starts_late_is_found():
    phi, t = linear(0, 4000, 4)
    t[:500] = np.random.default_rng(1).normal(0, 0.5, (500, 1))
    assert np.std(Model("bayes", 4).learn(phi, t)[3000:, 0] - t[3000:, 0]) < 0.65


def test_a_trend_in_epoch_seconds_is_found():
    phi, t = linear(0, 2000, 3)
    seconds = 60.0 * np.arange(2000)
    t = t[:, 0] + seconds / 1000
    predictions = Model("bayes", 4).learn(np.column_stack([phi, 1.7e9 + seconds]), t)
    assert np.std(predictions[500:, 0] - t[500:]) < 0.55


def test_each_target_has_its_own_noise():
    phi, t = linear(0, 4000, 4, targets=2)
    t *= [1, 1000]
    model = Model("bayes", 4, target="y,z")
    lower, upper = np.hsplit(model.learn(phi, t)[100:, 4:], 2)
    assert_allclose(np.mean((lower < t[100:]) & (t[100:] < upper), axis=0), 0.9, atol=0.02)
    figures = model.weights().figures
    assert_allclose([figures["beta.y"], figures["beta.z"]], [4, 4e-6], rtol=0.1)


def test_the_evidence_prefers_the_basis_that_made_the_data():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 256)
    t = 1 - x + x**3 + random.normal(0, 0.3, 256)
    fits = [fitted("bayes", np.vander(x, degree + 1, increasing=True), t) for degree in range(8)]
    assert np.argmax([fit.weights().figures["log_evidence"] for fit in fits]) == 3

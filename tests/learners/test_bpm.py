"""bpm and sparse-bpm against the moment-matching formulas, written with a plain covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from tests.support.learners import Model, fitted, linear


def yes_no(seed, rows, width):
    phi, t = linear(seed, rows, width, noise=1)
    return phi, (t[:, 0] > 0).astype(float)


def filtered(mean, covariance, x, label, noise):
    """The probability of true, and the mean and covariance after the label."""
    sign, spread = 2 * label - 1, np.sqrt(x @ covariance @ x + noise)
    z, pull = sign * (mean @ x) / spread, covariance @ x / spread
    v = norm.pdf(z) / norm.cdf(z)
    return (
        norm.cdf(sign * z),
        mean + sign * v * pull,
        covariance - v * (v + z) * np.outer(pull, pull),
    )


@pytest.mark.parametrize("seed", range(3))
def test_streaming_is_assumed_density_filtering_from_the_users_prior(seed):
    phi, labels = yes_no(seed, 80, 4)
    prior = {"features": ["x3", "x1"], "mean": [[2], [-1]], "precision": [[3, 1], [1, 2]]}
    mean, covariance = np.array([0, -1, 0, 2.0]), np.eye(4)
    covariance[np.ix_([3, 1], [3, 1])] = np.linalg.inv(prior["precision"])
    model = Model("bpm", 4, noise_variance=0.3, prior=prior)
    for x, label, found in zip(phi, labels, model.learn(phi, labels), strict=True):
        probability, mean, covariance = filtered(mean, covariance, x, label, 0.3)
        assert found[0] == pytest.approx(probability)
    assert_allclose(model.weights().mean[0], mean)
    assert_allclose(model.weights().covariance[0], covariance, atol=1e-12)


def test_a_half_life_fades_the_labels_and_not_the_prior():
    phi, labels = yes_no(0, 80, 3)
    precision, shift, keep = np.eye(3), np.zeros(3), 0.5 ** (1 / 10)
    for x, label in zip(phi, labels, strict=True):
        covariance = np.linalg.inv(precision)
        _, mean, covariance = filtered(covariance @ shift, covariance, x, label, 1)
        matched = np.linalg.inv(covariance)
        precision = matched - (1 - keep) * (precision - np.eye(3))
        shift = matched @ mean - (1 - keep) * shift
    weights = fitted("bpm", phi, labels, half_life=10).weights()
    assert_allclose(weights.mean[0], np.linalg.solve(precision, shift))


def test_a_window_of_one_is_filtering():
    phi, labels = yes_no(1, 80, 3)
    assert_allclose(
        Model("bpm", 3, window=1).learn(phi, labels), Model("bpm", 3).learn(phi, labels)
    )


def test_a_longer_window_comes_closer_to_batch_ep():
    phi, labels = yes_no(2, 120, 5)
    batch = fitted("bpm", phi, labels)
    batch.refine(phi, labels, 30)
    gaps = [
        abs(fitted("bpm", phi, labels, window=window).weights().mean - batch.weights().mean).max()
        for window in (1, 30, 120)
    ]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < 1e-3


@pytest.mark.parametrize("half_life", [None, 20.0])
@pytest.mark.parametrize("window", [None, 7, 200])
def test_streaming_goes_on_from_a_refined_model(window, half_life):
    phi, labels = yes_no(3, 60, 3)
    model = fitted("bpm", phi, labels, window=window, half_life=half_life)
    model.refine(phi, labels, 30)
    refined = model.weights().mean
    model.learn(np.zeros((1, 3)), [1])  # says nothing, but settles a site and factors afresh
    assert_allclose(model.weights().mean, refined, rtol=0.03 if half_life else 1e-8)


@pytest.mark.parametrize(
    ("name", "options"), [("bpm", {}), ("bpm", {"window": 20}), ("sparse-bpm", {"hash_bits": 12})]
)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("passes", [0, 5])
@pytest.mark.parametrize("outlier", [1e6, 1e50])
def test_a_flat_contradiction_leaves_a_proper_posterior(name, options, intercept, passes, outlier):
    x, labels = [1] * 1000 + [outlier, 0], [1] * 1000 + [0, 1]
    phi = np.column_stack([np.ones(1002), x] if intercept else [x])
    model = fitted(name, phi, labels, intercept=intercept, **options)
    figures = model.refine(phi, labels, passes) if passes else {}
    weights = model.weights()
    assert np.isfinite([*weights.mean[0], *figures.values()]).all()
    covariance = np.diag(weights.variance[0]) if name == "sparse-bpm" else weights.covariance[0]
    assert np.isfinite(np.linalg.cholesky(covariance)).all()


def test_sparse_weights_are_filtered_independently():
    phi, labels = yes_no(4, 80, 5)
    phi *= np.random.default_rng(0).random(phi.shape) < 0.6
    model, mean, variance = Model("sparse-bpm", 5, noise_variance=0.3), np.zeros(5), np.ones(5)
    for x, label, found in zip(phi, labels, model.learn(phi, labels), strict=True):
        probability, mean, covariance = filtered(mean, np.diag(variance), x, label, 0.3)
        variance = np.diag(covariance)
        assert found[0] == pytest.approx(probability)
    assert_allclose([model.weights().mean[0], model.weights().variance[0]], [mean, variance])


@pytest.mark.parametrize("passes", [1, 4])
def test_sparse_ep_is_full_ep_when_no_row_has_two_features(passes):
    phi, labels = yes_no(5, 60, 3)
    phi *= np.eye(3)[np.arange(60) % 3]
    sparse, full = (fitted(name, phi, labels) for name in ("sparse-bpm", "bpm"))
    for model in (sparse, full):
        model.refine(phi, labels, passes)
    assert_allclose(sparse.weights().mean, full.weights().mean)
    assert_allclose(sparse.weights().variance[0], np.diag(full.weights().covariance[0]))


def test_features_that_collide_in_a_row_are_one_feature():
    def table(hashes, values):
        model = Model("sparse-bpm", len(values), hash_bits=8)
        model.learner.hashes = np.array(hashes)
        model.learn([values], [1])
        return model.shared["table"]

    assert_allclose(table([3, 19, 3 + 256, 77], [0.5, 1, 2, 0]), table([3, 19], [2.5, 1]))

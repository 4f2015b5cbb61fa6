"""ols, ridge and the mean of bayes against the batch formulas."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.learners import Model, fading, fitted, linear

PRIOR = {"features": ["intercept"], "mean": [[2, 5]], "precision": [[3]]}
# Each with its λ.
PENALISED = [
    ("ols", {}, 0),
    ("ridge", {}, 1),
    ("ridge", {"l2": 0.0}, 0),
    ("ridge", {"l2": 7.0}, 7),
    ("bayes", {"alpha": 0.4, "beta": 5.0}, 0.08),
]


def batch(phi, t, ridge=0, half_life=None):
    root, width = np.sqrt(fading(len(phi), half_life))[:, None], phi.shape[1]
    design = np.vstack([root * phi, np.sqrt(ridge) * np.eye(width)])
    return np.linalg.pinv(design, rcond=1e-11) @ np.vstack(
        [root * t, np.zeros((width, t.shape[1]))]
    )


def deficient(seed, rows):
    """An intercept beside two categories, a repeated column, and one in other units."""
    random = np.random.default_rng(seed)
    a, b = random.normal(20, 5, (2, rows))
    one_hot = [np.eye(values)[random.integers(0, values, rows)] for values in (3, 7)]
    phi = np.column_stack([np.ones(rows), one_hot[0], a, one_hot[1], b, 1.8 * a + 32, b])
    return phi, phi @ random.normal(size=(phi.shape[1], 2)) + random.normal(size=(rows, 2))


@pytest.mark.parametrize(("name", "options", "ridge"), PENALISED)
@pytest.mark.parametrize("half_life", [None, 15.0])
@pytest.mark.parametrize("seed", range(4))
def test_every_row_equals_the_batch_formula(name, options, ridge, half_life, seed):
    phi, t = deficient(seed, 50) if seed % 2 else linear(seed, 50, 20, targets=2)
    model = Model(name, phi.shape[1], target="y,z", half_life=half_life, **options)
    for row in range(len(phi)):
        expected = batch(phi[:row], t[:row], ridge, half_life)
        assert_allclose(model.weights().mean.T, expected, atol=1e-8)
        assert_allclose(model.learn(phi[[row]], t[row])[0, :2], phi[row] @ expected, atol=1e-7)


@pytest.mark.parametrize("half_life", [None, 300.0])
def test_rounding_never_raises_the_rank_of_a_long_stream(half_life):
    phi, t = deficient(0, 200_000)
    model = fitted("ols", phi, t, target="y,z", half_life=half_life)
    assert_allclose(model.weights().mean.T, batch(phi, t, 0, half_life), atol=1e-8)


@pytest.mark.parametrize("difference", [False, True])
def test_ols_finds_the_shortest_weights_beside_epoch_seconds(difference):
    random = np.random.default_rng(0)
    start, length = 1.7e9 + 3600 * np.arange(60), random.integers(0, 1000, 60)
    kind = np.eye(2)[random.integers(0, 2, 60)]
    phi = np.column_stack([np.ones(60), start, start + length, length * difference, kind])
    t = 0.01 * length + 1e-4 * (start - start[0]) + kind[:, 0] + random.normal(0, 0.1, 60)
    with mpmath.workdps(80):
        design = mpmath.matrix(phi.tolist())
        gram = design.T * design + mpmath.eye(6) * mpmath.mpf(10) ** -30
        exact = np.array(list(mpmath.lu_solve(gram, design.T * mpmath.matrix(t.tolist()))), float)
    weights = fitted("ols", phi, t).weights().mean[0]
    # How a weight is split between two times and their difference is itself ill-conditioned.
    assert_allclose(weights, exact, rtol=1e-6, atol=0.01 * difference)
    assert_allclose(phi @ weights, phi @ exact, atol=1e-6)


@pytest.mark.parametrize(("name", "options"), [("ols", {}), ("ridge", {}), ("bayes", {})])
@pytest.mark.parametrize("fault", ["epoch", "twins", "wide"])
def test_awkward_designs_give_sound_predictions(name, options, fault):
    phi, t = linear(1, 600, 150 if fault == "wide" else 4)
    extra = 1.7e9 + 60 * np.arange(600) if fault == "epoch" else phi[:, 1]
    model = Model(name, phi.shape[1] + 1, **options)
    predictions = model.learn(np.column_stack([phi, extra]), t)
    assert np.isfinite(predictions[2:]).all()
    assert np.std(predictions[400:, 0] - t[400:, 0]) < 0.7
    assert np.isfinite([*model.weights().figures.values()]).all()


@pytest.mark.parametrize(
    ("name", "options"), [*[case[:2] for case in PENALISED], ("bayes", {}), ("bpm", {})]
)
def test_forgetting_survives_a_million_rows_without_a_feature(name, options):
    phi, t = linear(2, 1_000_700, 3, noise=0.1)
    phi[200:-500, 2] = 0
    t = phi @ [0.5, -1, 2] + np.random.default_rng(0).normal(0, 0.1, len(t))
    t = t > 0 if name == "bpm" else t
    model = Model(name, 3, half_life=50, **options)
    assert np.isfinite(model.learn(phi[:-500], t[:-500])[2:]).all()
    weights = model.weights()
    if weights.covariance is not None:
        assert weights.covariance[0, 2, 2] == pytest.approx(1 / weights.figures.get("alpha", 1))
    late = model.learn(phi[-500:], t[-500:])[-200:, 0]
    assert np.mean(abs(late - t[-200:])) < 0.25


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[case[:2] for case in PENALISED],
        ("bayes", {"alpha": 0.4, "beta": 5.0, "prior": PRIOR}),
        ("bayes", {}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_merged_partitions_equal_one_stream(name, options, seed):
    phi, t = deficient(seed, 128)
    # The second partition met its features in another order, and never met two of them.
    columns = np.r_[0, 1 + np.random.default_rng(seed).permutation(phi.shape[1] - 1)]
    phi[40:, columns[-2:]], columns = 0, columns[:-2]
    options = options | {"target": "y,z"}
    merged = fitted(name, phi[:40], t[:40], **options)
    other = fitted(name, phi[40:, columns], t[40:], **options)
    assert merged.learner.merges
    merged.learner.absorb(merged.models, 0, other.models, 0, columns)
    single = fitted(name, phi, t, **options)
    assert_allclose(merged.weights().mean, single.weights().mean, atol=1e-7)
    assert merged.weights().figures == pytest.approx(single.weights().figures)
    assert_allclose(merged.learn(phi[:50], t[:50]), single.learn(phi[:50], t[:50]), atol=1e-6)


@pytest.mark.parametrize("name", ["ols", "ridge", "bayes"])
def test_faded_partitions_do_not_merge(name):
    assert not Model(name, 2, half_life=10).learner.merges

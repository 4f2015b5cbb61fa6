import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.learners import Model, fitted, linear


def test_a_fixed_step_with_decay_is_the_formula():
    phi, t = linear(0, 50, 7, targets=2)
    w = np.zeros((2, 7))
    for x, y in zip(phi, t, strict=True):
        w = 0.98 * w + 0.05 * np.outer(y - w @ x, x)
    assert_allclose(fitted("lms", phi, t, target="y,z", step=0.05, decay=0.02).weights().mean, w)


@pytest.mark.parametrize(("step", "scale"), [(0.9, 1), (0.01, 1e3), (1e50, 1e50)])
def test_a_diverging_step_is_named_and_leaves_no_garbage(step, scale):
    phi, t = linear(0, 2000, 6)
    model = Model("lms", 6, step=step)
    model.learn(scale * phi, t)
    assert "makes lms diverge" in model.learner.complaint(model.shared)
    assert abs(model.predict(scale * phi)).max() < 1000 * abs(t).max()


def test_a_step_that_only_sometimes_overshoots_is_allowed():
    phi, t = linear(0, 20_000, 6)
    assert (0.15 * np.sum(phi**2, axis=1) > 2).any()
    assert np.std(Model("lms", 6, step=0.15).learn(phi, t) - t) < 1


@pytest.mark.parametrize("intercept", [True, False])
def test_the_normalised_step_ignores_units(intercept):
    phi, t = linear(1, 2000, 5)
    plain = Model("lms", 5, intercept=intercept).learn(phi, t)
    scaled = Model("lms", 5, intercept=intercept).learn(phi * [1, 1e-40, 1e40, 1e3, 1e-3], t)
    assert_allclose(scaled, plain, atol=1e-8)
    assert np.std(plain[300:] - t[300:]) < 0.55


def test_the_normalised_step_ignores_origins():
    phi, t = linear(1, 2000, 3)
    moved = Model("lms", 3).learn(np.add(phi, [0, 1.7e9, -300]), t)
    assert_allclose(moved, Model("lms", 3).learn(phi, t), atol=1e-3)


def test_the_normalised_step_recovers_when_a_feature_changes_scale():
    phi, t = linear(2, 3000, 4)
    phi[:1000, 1] *= 1e-12
    predictions = Model("lms", 4).learn(phi, t)
    assert np.std(predictions[1001:] - t[1001:]) < 0.6

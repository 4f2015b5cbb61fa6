"""Figures that others have published: worked examples, NIST's certified values, and Infer.NET's."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.data import data_file
from tests.support.learners import fitted

STEPS = np.arange(101) / 101
# The digits that streaming Givens rotations keep on each of NIST's sets.
NIST = {
    "Norris": 12.5,
    "Pontius": 11.8,
    "NoInt1": 14.8,
    "NoInt2": 15,
    "Filip": 6.8,
    "Longley": 11.7,
    "Wampler1": 10.4,
    "Wampler2": 13.0,
    "Wampler3": 9.5,
    "Wampler4": 7.7,
    "Wampler5": 5.7,
}
# Infer.NET's Bayes Point Machine tutorial: income, age and 1.
PEOPLE = np.array([[63, 16, 28, 55, 22, 20], [38, 23, 40, 27, 18, 40], [1] * 6]).T
BOUGHT = [1, 0, 1, 1, 0, 0]
STRANGERS = [[58, 36, 1], [18, 24, 1], [22, 37, 1]]
CONVERGED = [0.0632254, -0.0064526, -1.4081564], [0.9555115, 0.1565489, 0.2870480]


def noise(deviation):
    return np.random.RandomState(123456789).normal(0, deviation, 101)


def powers(x, degree):
    return np.vander(x, degree + 1, increasing=True)


def mean(model):
    return model.weights().mean[0]


def test_a_line_and_its_overfit():
    t = 4.89 * STEPS + 0.57 + noise(1)
    assert_allclose(mean(fitted("ols", powers(STEPS, 1), t)), [0.88610652, 4.47519348], atol=1e-8)
    overfit = [2.67447838, -29.5236348, 157.30608584, -100.87380088]
    overfit += [-878.60832646, 2223.43071676, -2000.28206982, 631.1108615]
    assert_allclose(mean(fitted("ols", powers(STEPS, 7), t)), overfit, rtol=2e-6)
    tamed = [1.41073906, 1.26572925, 2.4105707, 1.43899706]
    tamed += [0.67592376, 0.0429147, -0.57058274, -1.17864515]
    assert_allclose(mean(fitted("ridge", powers(STEPS, 7), t, l2=0.1)), tamed, atol=1e-8)


def test_a_wave():
    x = 4 * np.pi * STEPS
    phi = np.column_stack([np.ones(101), np.sin(x), np.cos(x)])
    t = phi @ [1.85, 0.57, 4.37] + noise(1)
    assert_allclose(mean(fitted("ols", phi, t)), [1.96075676, 0.40288363, 4.46959679], atol=1e-8)
    descended = mean(fitted("lms", phi, t, step=0.25))
    assert_allclose(descended, [1.65071005, 1.00202272, 4.63906078], atol=1e-8)


def test_a_parabola():
    x = 3 * STEPS
    t = 1.75 + 0.25 * x - x**2 + noise(0.2)
    bayes = fitted("bayes", powers(x, 3), t, alpha=0.4, beta=5)
    assert_allclose(mean(bayes), [1.96347251, -0.23303374, -0.70623777, -0.05194818], atol=1e-8)
    centre, std, *_ = bayes.predict(powers([1.5], 3))[0]
    assert_allclose([centre, std**2], [-0.15043818, 0.20442483], atol=1e-8)
    local = fitted("lwr", powers(x, 1), t, bandwidth=1).predict([[1, 1.5]])
    assert_allclose(local[0, 0], -0.66735609, atol=1e-8)


@pytest.mark.parametrize("name", NIST)
@pytest.mark.data
def test_ols_is_within_a_digit_of_givens_on_nist(name):
    lines = data_file(f"nist/{name}.dat").read_text().splitlines()
    certified = dict(re.findall(r"^\s*B(\d+)\s+(\S+)", "\n".join(lines[:60]), re.MULTILINE))
    t, x = np.hsplit(np.loadtxt(lines[60:]), [1])
    polynomial = x.shape[1] == 1
    phi = x ** np.array([*certified], int) if polynomial else np.column_stack([np.ones(len(x)), x])
    expected = np.array([*certified.values()], float)
    assert_allclose(mean(fitted("ols", phi, t)), expected, rtol=10 ** (1 - NIST[name]))


@pytest.mark.parametrize(
    ("passes", "weights", "probabilities"),
    [
        (0, [0.0135983, -0.1216023, -0.2769533], [0.2927474, 0.0558904, 0.0839623]),
        (1, [0.0135983, -0.1216023, -0.2769533], [0.2927474, 0.0558904, 0.0839623]),
        (5, [0.0632776, -0.0064662, -1.408841], [0.9555958, 0.1565142, 0.2870408]),
        (50, *CONVERGED),
    ],
)
def test_the_bayes_point_machine_tutorial(passes, weights, probabilities):
    model = fitted("bpm", PEOPLE, BOUGHT, noise_variance=0.1, intercept=False)
    if passes:
        model.refine(PEOPLE, BOUGHT, passes)
    assert_allclose(mean(model), weights, atol=3e-7)
    assert_allclose(model.predict(STRANGERS)[:, 0], probabilities, atol=1e-7)


def test_the_tutorial_with_unit_noise_has_the_published_evidence():
    model = fitted("bpm", PEOPLE, BOUGHT, intercept=False)
    assert model.refine(PEOPLE, BOUGHT, 50) == {"log_evidence": pytest.approx(-9.477096220081785)}
    assert_allclose(mean(model), [0.109666345041522, -0.062557928550261, -0.827699303548466])


def test_a_window_reaches_the_converged_answer_in_one_pass():
    model = fitted("bpm", PEOPLE, BOUGHT, noise_variance=0.1, window=6, intercept=False)
    assert_allclose(model.predict(STRANGERS)[:, 0], CONVERGED[1], atol=1e-3)

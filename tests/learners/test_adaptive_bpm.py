"""The default model of yes or no, on streams whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import ndtr

from tests.support.learners import Model, fitted, linear


def probit_stream(seed, rows, width):
    """Rows, their labels, and the true probability of each."""
    phi, margins = linear(seed, rows, width, noise=0)
    truth = ndtr(margins[:, 0])
    return phi, np.random.default_rng(seed + 100).random(rows) < truth, truth


def run(phi, labels, slots=0, **options):
    model = Model("adaptive-bpm", phi.shape[1], slots=np.max(slots) + 1, **options)
    return model.learn(phi, labels, slots=slots)[:, 0]


def distance(probabilities, truth):
    return np.abs(probabilities - truth).mean()


def test_probabilities_start_at_a_half_and_approach_the_truth():
    phi, labels, truth = probit_stream(0, 10_000, 6)
    probabilities = run(phi, labels)
    assert probabilities[0] == 0.5
    assert distance(probabilities[5000:], truth[5000:]) < 0.02


@pytest.mark.parametrize("key", [None, "k"])
def test_the_published_weights_give_nearly_the_predicted_probability(key):
    phi, labels, _ = probit_stream(1, 5000, 4)
    phi[:, 1:] = 30 * phi[:, 1:] + 1000
    model = fitted("adaptive-bpm", phi, labels, key=key)
    assert distance(ndtr(phi @ model.weights().mean[0]), model.predict(phi)[:, 0]) < 0.01


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("seed", range(3))
def test_units_and_origins_change_only_rounding(seed, key):
    random = np.random.default_rng(seed)
    phi, labels, _ = probit_stream(seed, 1500, 5)
    phi[:, 1], phi[:, 2] = phi[:, 1].round(), phi[:, 2] > 1
    phi[random.random(1500) < 0.3, 4] = np.nan
    units = random.choice([-1, 1], 5) * 10 ** random.uniform(-20, 20, 5)
    moved, slots = (phi + random.uniform(-1e3, 1e3, 5)) * units, np.arange(1500) % 3
    moved[:, 0] = 1
    np.testing.assert_allclose(
        run(moved, labels, slots, key=key), run(phi, labels, slots, key=key), atol=1e-7
    )


def test_a_label_far_in_the_tail_leaves_a_sound_model():
    phi = np.c_[np.ones(1002), [*[1] * 1000, 1e6, 0]]
    model = fitted("adaptive-bpm", phi, [*[True] * 1000, False, True])
    assert np.linalg.eigvalsh(model.models["p"]).min() > 0
    assert 0.98 < model.predict([[1, 1]])[0, 0] < 1


@pytest.mark.parametrize("row", [0, 1, 2, 5, 500])
@pytest.mark.parametrize("wild", [1e12, -1e12])
def test_one_wild_feature_value_does_no_lasting_harm(row, wild):
    phi, labels, _ = probit_stream(2, 1000, 4)
    clean = run(phi, labels)
    phi[row, 2] = wild
    assert distance(run(phi, labels)[row + 100 :], clean[row + 100 :]) < 0.01


def test_a_rule_that_flips_is_learned_again():
    phi, labels, truth = probit_stream(3, 7000, 4)
    labels[5000:] ^= True
    probabilities = run(phi, labels)
    assert distance(probabilities[5200:5500], 1 - truth[5200:5500]) < 0.12
    assert distance(probabilities[6500:], 1 - truth[6500:]) < 0.06


def test_a_million_equal_labels_with_a_feature_at_zero_leave_it_ready_to_learn():
    phi, labels, truth = probit_stream(4, 1_003_000, 3)
    phi[1000:-2000, 2], labels[1000:-2000] = 0, False
    model = Model("adaptive-bpm", 3)
    prior = model.models["p"][..., 2, 2].copy()
    assert (model.learn(phi[:-2000], labels[:-2000]) > 0).all()
    assert (model.models["p"][..., 2, 2] <= prior).all()
    assert distance(model.learn(phi[-2000:], labels[-2000:])[1000:, 0], truth[-1000:]) < 0.06


def test_a_rare_event_gets_its_rate():
    labels = np.random.default_rng(5).random(200_000) < 0.002
    probabilities = run(linear(5, 200_000, 4)[0], labels)[20_000:]
    assert distance(probabilities, 0.002) < 0.0007


def test_opposite_keys_do_not_talk_and_a_new_key_is_unsure():
    x, slots = np.random.default_rng(6).normal(size=2000), np.arange(2000) % 2
    model = Model("adaptive-bpm", 2, slots=3, key="k")
    model.learn(np.c_[np.ones(2000), x], (x > 0) ^ slots, slots=slots)
    a, b, c = model.predict([[1, 1]] * 3, slots=[0, 1, 2])[:, 0]
    assert a > 0.99
    assert b < 0.01
    assert 0.3 < c < 0.7


def test_keys_with_few_rows_learn_from_each_other():
    phi, labels, truth = probit_stream(7, 20_000, 8)
    probabilities = run(phi, labels, np.arange(20_000) % 2000, key="k")
    assert distance(probabilities[10_000:], truth[10_000:]) < 0.03

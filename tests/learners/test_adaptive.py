"""The default model of a number, on streams whose truth is known."""

import numpy as np
import pytest

from streamreg.errors import SettingsError
from streamreg.learners.base import LEARN, PREDICT, Events
from tests.support.learners import Model, fitted, linear

MEAN, STD, LOWER, UPPER = range(4)
NOISE_MAE = 0.5 * np.sqrt(2 / np.pi)  # of the noise that `linear` adds


def run(phi, y, **options):
    return Model("adaptive", phi.shape[1], **options).learn(phi, y)


def run_late(phi, y, delay):
    """Each label comes `delay` rows after its prediction."""
    model, count = Model("adaptive", phi.shape[1]), len(phi)
    order = np.argsort(np.r_[np.arange(count), np.arange(count) + delay + 0.5])
    rows, place = order % count, np.argsort(order)
    flags = np.where(order < count, PREDICT, LEARN).astype(np.uint8)
    out = np.empty((2 * count, model.learner.out_width))
    rest = np.zeros((len(rows), 2)), np.ones(len(rows))
    events = Events(phi[rows], y[rows], np.zeros_like(rows), flags, place[rows], out, *rest)
    model.learner.step(model.models, model.shared, events)
    return out[place[:count]]


def mae(out, y):
    return np.abs(out[:, MEAN] - y[:, 0]).mean()


def coverage(out, y):
    return np.mean((out[:, LOWER] <= y[:, 0]) & (y[:, 0] <= out[:, UPPER]))


def test_the_mean_is_zero_before_a_label_and_the_interval_waits_for_a_scale():
    out = run(np.ones((5, 1)), [7, 9, 8, 7, 9])
    assert out[:, MEAN][:4].tolist() == [0, 7, 7, 8]
    assert np.isnan(out[:3, STD:]).all()
    assert (out[3:, LOWER] < out[3:, UPPER]).all()


@pytest.mark.parametrize("model", ["adaptive", "adaptive-bpm"])
def test_no_intercept_is_refused(model):
    with pytest.raises(SettingsError, match="--no-intercept"):
        Model(model, 2, intercept=False)


def test_on_a_still_stream_it_agrees_with_least_squares():
    phi, y = linear(0, 5000, 6)
    phi[:, 1:] = phi[:, 1:] * [1, 10, 0.01, 1e3, 2] + [0, 50, 1, -4e3, 3]
    weights = fitted("adaptive", phi, y).weights()
    errors = 0.5 * np.sqrt(np.diag(np.linalg.inv(phi.T @ phi)))
    assert (abs(weights.mean[0] - np.linalg.lstsq(phi, y)[0][:, 0]) < 2 * errors).all()
    assert (np.sqrt(np.diag(weights.covariance[0])) > 0.7 * errors).all()
    assert weights.figures["noise"] == pytest.approx(0.5, rel=0.25)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("rows", [1, 2, 5, 30, 900])
def test_the_published_weights_give_the_predicted_mean(key, rows):
    phi, y = linear(1, 950, 4, targets=2)
    phi[:, 1:] = 30 * phi[:, 1:] + 1000
    y += np.cumsum(np.random.default_rng(1).normal(size=y.shape), axis=0)
    model = Model("adaptive", 4, slots=3, target="y,z", key=key)
    model.learn(phi[:rows], y[:rows], slots=np.arange(rows) % 2)
    for slot in range(3):
        predicted = model.predict(phi[:5], slots=slot)[:, :2]
        np.testing.assert_allclose(phi[:5] @ model.weights(slot).mean.T, predicted, atol=1e-8)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_units_and_origins_change_only_rounding(seed, whole, key):
    random = np.random.default_rng(seed)
    phi, y = linear(seed, 1500, 6)
    y[700:] += 20 * phi[700:, 1:2]
    y[:3] = -abs(y[:3]) - 1
    phi[:, 2] = np.exp(2 * phi[:, 2])
    phi[:, 3] = np.arange(1500)
    if whole:
        phi, y = phi.round(), y.round()
    phi[random.random(1500) < 0.3, 4] = np.nan
    units = random.choice([-1, 1], 6) * 10 ** random.uniform(-20, 20, 6)
    moved = (phi + random.uniform(-1e3, 1e3, 6)) * units
    moved[:, 0], unit, slots = 1, abs(units[0]), np.arange(1500) % 3
    plain = Model("adaptive", 6, slots=3, key=key).learn(phi, y, slots=slots)
    other = Model("adaptive", 6, slots=3, key=key).learn(moved, y * unit, slots=slots)
    np.testing.assert_allclose(other[6:] / unit, plain[6:], atol=1e-5)


def test_a_missing_number_is_its_column_s_mean():
    phi, y = linear(2, 600, 3)
    phi[:, 2] += 40
    model = fitted("adaptive", phi, y)
    absent, usual = model.predict([[1, 0.3, np.nan], [1, 0.3, phi[:, 2].mean()]])[:, MEAN]
    assert absent == pytest.approx(usual, abs=0.01)


def test_a_million_rows_with_a_feature_at_zero_leave_it_ready_to_learn():
    phi, y = linear(3, 1_002_000, 3)
    quiet = np.s_[1000:1_001_000]
    y[quiet] -= np.linalg.lstsq(phi, y)[0][2] * phi[quiet, 2:]
    phi[quiet, 2] = 0
    y[1_001_000:] += 3 * phi[1_001_000:, 2:]
    model = Model("adaptive", 3)
    prior = model.models["p"][..., 2, 2].copy()
    assert np.isfinite(model.learn(phi[:-1000], y[:-1000])[3:]).all()
    assert (model.models["p"][..., 2, 2] <= prior).all()
    assert np.linalg.eigvalsh(model.models["p"]).min() > 0
    assert mae(model.learn(phi[-1000:], y[-1000:])[300:], y[-700:]) < 1.2 * NOISE_MAE


@pytest.mark.parametrize("step", [1e-3, 1, 86400])
def test_epoch_seconds_are_a_sound_feature(step):
    phi, y = linear(4, 20_000, 3)
    phi = np.c_[phi, 1.7e9 + step * np.arange(len(phi))]
    y += 0.01 * np.arange(len(phi))[:, None]
    model = Model("adaptive", 4)
    assert mae(model.learn(phi, y)[200:], y[200:]) < 1.03 * NOISE_MAE
    assert model.weights().mean[0, 3] * step == pytest.approx(0.01, rel=0.02)


def test_identical_columns_share_their_weight_and_still_follow_drift():
    phi, y = linear(5, 30_000, 3)
    y += np.sin(np.arange(len(phi)) / 300)[:, None] * phi[:, 2:]
    model = Model("adaptive", 5)
    repeated = model.learn(phi[:, [0, 1, 2, 2, 2]], y)
    assert mae(repeated[-5000:], y[-5000:]) < 1.03 * mae(run(phi, y)[-5000:], y[-5000:])
    np.testing.assert_allclose(model.weights().mean[0, 2:], model.weights().mean[0, 2], rtol=0.1)


def test_more_features_than_rows_beat_the_mean_and_keep_coverage():
    phi, y = linear(6, 200, 300)
    out = run(phi, y)
    assert mae(out[50:], y[50:]) < np.abs(y[50:] - y.mean()).mean()
    assert 0.84 < coverage(out[10:], y[10:]) < 0.96


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("row", [0, 1, 2, 3, 4, 10, 300])
@pytest.mark.parametrize("wild", [1e12, -1e50])
@pytest.mark.parametrize("column", ["label", "feature"])
def test_one_wild_value_hardly_moves_later_predictions(column, wild, row, key):
    phi, y = linear(7, 600, 4)
    clean = run(phi, y, key=key)
    (y if column == "label" else phi)[row, -1] = wild
    out = run(phi, y, key=key)
    soon, later = max(row + 1, 3), max(row + 1, 60)
    assert np.abs(out[soon:, MEAN] - clean[soon:, MEAN]).max() < (0.1 if row > 100 else 10)
    assert np.abs(out[later:, MEAN] - clean[later:, MEAN]).mean() < 0.05
    assert np.mean(out[later:, STD]) < 1.15 * np.mean(clean[later:, STD])


@pytest.mark.parametrize("column", ["label", "feature"])
def test_one_row_in_a_hundred_may_be_wild(column):
    phi, y = linear(8, 20_000, 4)
    wild = np.random.default_rng(8).random(len(phi)) < 0.01
    (y if column == "label" else phi)[wild, -1] = 1e12
    out = run(phi, y)[~wild]
    assert mae(out[100:], y[~wild][100:]) < 1.05 * NOISE_MAE


@pytest.mark.parametrize(("shift", "rows"), [(3, 20), (100, 40), (1e6, 400)])
def test_a_level_shift_is_followed(shift, rows):
    phi, y = linear(9, 6000, 4)
    y[2000:] += shift
    out, after = run(phi, y), np.s_[2000 + rows : 2200 + rows]
    assert mae(out[after], y[after]) < 2 * NOISE_MAE
    assert mae(out[3000:], y[3000:]) < 1.1 * NOISE_MAE
    assert 0.85 < coverage(out[4000:], y[4000:]) < 0.95


def test_weights_that_flip_are_learned_again():
    phi, y = linear(10, 3000, 6)
    y[2000:] *= -1
    assert mae(run(phi, y)[2300:], y[2300:]) < 1.15 * NOISE_MAE


@pytest.mark.parametrize(("unit", "origin"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_a_feature_whose_sensor_is_replaced_is_learned_again(unit, origin):
    phi, y = linear(11, 16_000, 4)
    phi[2000:, 3] = phi[2000:, 3] * unit + origin
    assert mae(run(phi, y)[-2000:], y[-2000:]) < 1.15 * NOISE_MAE


def test_a_target_that_was_constant_is_followed_when_it_moves():
    phi, y = linear(12, 21_000, 3)
    y[:500], y[1000:20_000] = 4.0, 2.0
    out = run(phi, y)
    assert (out[1:500, MEAN] == 4).all()
    assert mae(out[600:1000], y[600:1000]) < 1.15 * NOISE_MAE
    assert np.abs(out[5000:20_000, MEAN] - 2).max() < 1e-3
    assert mae(out[20_300:], y[20_300:]) < 1.2 * NOISE_MAE


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("noise", ["normal", "standard_cauchy", "exponential"])
def test_intervals_cover_at_the_level_asked_for(level, noise):
    phi, y = linear(14, 20_000, 4, noise=0)
    y += getattr(np.random.default_rng(0), noise)(size=y.shape)
    tolerance = 0.025 * np.sqrt(level * (1 - level))
    assert coverage(run(phi, y, level=level), y) == pytest.approx(level, abs=tolerance)


def test_intervals_are_wide_where_the_noise_is():
    phi, y = linear(15, 20_000, 4, noise=0)
    y += np.random.default_rng(0).normal(size=y.shape) * np.exp(0.7 * phi[:, 1:2])
    out = run(phi, y)
    for part in (phi[:, 1] < -1, phi[:, 1] > 1):
        assert coverage(out[part], y[part]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("delay", [30, 1000])
def test_late_labels_earn_no_trust_for_what_was_not_known_in_time(delay):
    """The noise stays put for ten rows: a gift to prompt labels, and a trap for late ones."""
    phi, y = linear(16, 30_000, 4, noise=0)
    noise = np.repeat(np.random.default_rng(0).normal(size=3000), 10)[:, None]
    y += noise
    out, rest = run_late(phi, y, delay), np.s_[5000:]
    assert mae(run(phi, y)[rest], y[rest]) < 0.5 * np.abs(noise).mean()
    assert mae(out[rest], y[rest]) < 1.03 * np.abs(noise).mean()
    assert coverage(out[rest], y[rest]) == pytest.approx(0.9, abs=0.025)


def test_several_targets_keep_their_own_scales():
    phi, y = linear(17, 3000, 4, targets=3)
    y = y * [1e-9, 1e9, 0] + [0, 5e9, 3]
    out = run(phi, y, target="a,b,c").reshape(-1, 4, 3)
    for t, unit in enumerate([1e-9, 1e9]):
        assert mae(out[100:, :, t], y[100:, t:]) < 1.05 * NOISE_MAE * unit
        assert coverage(out[:, :, t], y[:, t:]) == pytest.approx(0.9, abs=0.02)
    assert (out[1:, MEAN, 2] == 3).all()


def test_opposite_keys_do_not_talk_and_a_new_key_gets_a_wide_answer():
    random = np.random.default_rng(18)
    x, slots = random.normal(size=1000), np.arange(1000) % 2
    y = np.where(slots, -2, 2) * x + random.normal(0, 0.01, 1000)
    model = Model("adaptive", 2, slots=3, key="k")
    model.learn(np.c_[np.ones(1000), x], y, slots=slots)
    a, b, c = model.predict([[1, 1]] * 3, slots=[0, 1, 2])
    assert (a[MEAN], b[MEAN]) == pytest.approx((2, -2), abs=0.01)
    assert max(a[STD], b[STD]) < 0.02
    assert abs(c[MEAN]) < 1
    assert c[LOWER] < -2 < 2 < c[UPPER]


@pytest.mark.parametrize("offsets", [0, 5])
def test_keys_with_few_rows_learn_from_each_other(offsets):
    phi, y = linear(19, 20_000, 12)
    slots = np.random.default_rng(0).integers(0, 2000, len(phi))
    y += np.random.default_rng(1).normal(0, offsets, (2000, 1))[slots]
    out = Model("adaptive", 12, slots=2000, key="k").learn(phi, y, slots=slots)
    assert mae(out[10_000:], y[10_000:]) < (1.4 if offsets else 1.05) * NOISE_MAE
    first = np.unique(slots, return_index=True)[1]
    for part in (first, np.s_[:]):
        assert coverage(out[part], y[part]) == pytest.approx(0.9, abs=0.02)


def test_an_odd_key_among_many_alike_becomes_its_own():
    phi, y = linear(20, 40_000, 4)
    slots = np.arange(len(phi)) % 100
    y[slots == 0] *= -1000
    out = Model("adaptive", 4, slots=100, key="k").learn(phi, y, slots=slots)[20_000:]
    y, odd = y[20_000:], slots[20_000:] == 0
    assert mae(out[odd], y[odd]) < 1.15 * 1000 * NOISE_MAE
    assert mae(out[~odd], y[~odd]) < 1.05 * NOISE_MAE
    assert coverage(out[odd], y[odd]) > 0.84


@pytest.mark.parametrize("model", ["adaptive", "adaptive-bpm"])
def test_a_key_of_sixteen_features_takes_under_seven_kilobytes(model):
    assert sum(array.nbytes for array in Model(model, 17, key="k").models.values()) < 7000


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("model", ["adaptive", "adaptive-bpm"])
def test_no_run_of_extreme_or_missing_values_makes_a_model_non_finite(model, key):
    sizes = [0, 1e-300, 1e-101, 1e-99, 1e-16, 1, 1e16, 1e50]
    for seed in range(40):
        random, learned = np.random.default_rng(seed), Model(model, 4, slots=3, key=key)
        run_length = random.choice([1, 10, 500])
        cells = np.repeat(random.choice(sizes, (5000 // run_length, 5)), run_length, axis=0)
        cells *= random.uniform(-1, 1, cells.shape) if seed % 2 else random.integers(-1, 2, 5)
        phi, y = (
            cells[:, :4],
            cells[:, 4] > 0 if learned.learner.family == "yes-no" else cells[:, 4],
        )
        phi[random.random(phi.shape) < 0.1], phi[:, 0] = np.nan, 1
        out = learned.learn(phi, y, slots=random.integers(0, 3, len(phi)))
        weights = learned.weights()
        assert not np.isinf(out).any(), seed
        for array in (out[:, MEAN], weights.mean, weights.covariance, *learned.models.values()):
            assert np.isfinite(array).all(), seed
        assert np.linalg.eigvalsh(learned.models["p"]).min() > -1e-12, seed

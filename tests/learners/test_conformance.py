"""What every learner must do, whatever its mathematics."""

import numpy as np
import pytest

from streamreg.errors import SettingsError
from streamreg.learners import MODELS
from streamreg.learners.base import LEARN, PREDICT
from streamreg.settings import LearnerOption, Settings, declared
from tests.support.learners import Model, linear

PRIOR = {"features": ["x1", "intercept"], "mean": [[2], [-1]], "precision": [[3, 1], [1, 2]]}
SMALL = {"sparse-bpm": {"hash_bits": 10}, "lwr": {"window": 40}}
VARIANTS = [(model, SMALL.get(model, {})) for model in MODELS] + [
    ("auto", {"target": "y,z"}),
    ("adaptive", {"target": "y,z"}),
    ("auto", {"quantiles": [0.2, 0.9]}),
    ("adaptive", {"quantiles": [0.2, 0.9], "target": "y,z"}),
    ("bayes", {"alpha": 0.4, "beta": 5.0}),
    ("bayes", {"alpha": 0.4, "half_life": 20.0}),
    ("bayes", {"prior": PRIOR}),
    ("bayes", {"target": "y,z"}),
    ("ridge", {"half_life": 20.0, "target": "y,z"}),
    ("ols", {"half_life": 20.0, "target": "y,z"}),
    ("lms", {"decay": 0.001, "target": "y,z"}),
    ("lwr", {"bandwidth": 2.0, "window": 40, "target": "y,z"}),
    ("bpm", {"window": 8, "prior": PRIOR}),
    ("bpm", {"half_life": 20.0}),
]
FIXED_STEP = ("lms", {"step": 0.01})  # which refuses rows that are too large for it
# For each option, a value that differs from the default.
CHANGES = {
    "alpha": 30.0,
    "beta": 0.3,
    "l2": 9.0,
    "step": 0.02,
    "decay": 0.1,
    "noise_variance": 0.1,
    "bandwidth": 3.0,
    "half_life": 5.0,
    "window": 9,
    "hash_bits": 8,
    "level": 0.5,
    "quantiles": [0.3],
    "prior": PRIOR,
}
ROWS, WIDTH, KEYS = 600, 6, 3


def each(variants):
    names = ["-".join([model, *options]) for model, options in variants]
    return pytest.mark.parametrize(("name", "options"), variants, ids=names)


every_variant = each([*VARIANTS, FIXED_STEP])
keyed_or_not = pytest.mark.parametrize("keys", [1, KEYS])


def build(name, options, width=WIDTH, keys=1):
    return Model(name, width, slots=keys, key="k" if keys > 1 else None, **options)


def labelled(model, targets):
    return (targets > 0).astype(float) if model.learner.family == "yes-no" else targets


def stream(model, seed, rows=ROWS):
    """Rows with zeros, a column that repeats another, and two that appear late."""
    phi, targets = linear(seed, rows, WIDTH, model.learner.targets)
    phi[:, 2] *= phi[:, 2] > 0
    phi[:, 3] = phi[:, 1]
    phi[:100, 4] = phi[:200, 5] = 0
    return phi, labelled(model, targets)


def schedule(seed, keys):
    """For each event its row, flags and key. Labels come at once, late or never."""
    random = np.random.default_rng(seed)
    events = []
    for row, key in enumerate(random.integers(0, keys, ROWS)):
        delay = random.choice([0, 0, 3, 40, None])
        events.append((row, row, PREDICT | (LEARN if delay == 0 else 0), key))
        if delay:
            events.append((row + delay + 0.5, row, LEARN, key))
    return np.array([event[1:] for event in sorted(events)])


def play(model, phi, targets, events, cuts=(), between=None, slot_of=None):
    """The predictions' bytes. A call is also cut where a label needs a prediction made in it."""
    issued = np.full((len(phi), model.learner.out_width), np.nan)
    start, cuts = 0, set(cuts)
    for end in range(len(events) + 1):
        waits = end < len(events) and events[end, 0] in events[start:end, 0]
        if end > start and (end in cuts or waits or end == len(events)):
            rows, flags, keys = events[start:end].T
            slots = keys if slot_of is None else slot_of[keys]
            out = model.step(phi[rows], targets[rows], flags, slots, keys, issued[rows])
            issued[rows[flags & PREDICT > 0]] = out[flags & PREDICT > 0]
            start = end
        if between and end in cuts:
            model = between(model)
    return issued.tobytes(), model


@every_variant
@pytest.mark.parametrize("batch", [1, 7])
def test_batches_of_any_size_give_the_same_bytes(name, options, batch):
    whole, cut = build(name, options), build(name, options)
    phi, targets = stream(whole, 0)
    parts = [cut.learn(phi[i : i + batch], targets[i : i + batch]) for i in range(0, ROWS, batch)]
    assert whole.learn(phi, targets).tobytes() == np.vstack(parts).tobytes()
    assert whole.saved() == cut.saved()


@every_variant
@keyed_or_not
@pytest.mark.parametrize("seed", range(2))
def test_cuts_and_restores_change_nothing_when_labels_are_late(name, options, keys, seed):
    def restored(model):
        fresh = build(name, options, keys=keys)
        fresh.restore(model.saved())
        return fresh

    plain = build(name, options, keys=keys)
    rows = *stream(plain, seed), schedule(seed, keys)
    cuts = [0, 1, 77, *np.random.default_rng(seed).integers(0, ROWS, 40)]
    predictions, resumed = play(build(name, options, keys=keys), *rows, cuts, restored)
    assert predictions == play(plain, *rows)[0]
    assert resumed.saved() == plain.saved()


@every_variant
def test_a_key_may_have_any_slot(name, options):
    first, second = build(name, options, keys=KEYS), build(name, options, keys=9)
    rows, slot_of = (*stream(first, 1), schedule(1, KEYS)), np.array([7, 0, 4])
    assert play(first, *rows)[0] == play(second, *rows, slot_of=slot_of)[0]
    assert first.saved() == second.saved(slot_of)


@every_variant
@keyed_or_not
def test_predicting_changes_nothing_and_never_sees_the_label(name, options, keys):
    model = build(name, options, keys=keys)
    phi, targets = stream(model, 2, 260)
    for i in range(len(phi)):
        where, before = {"slots": i % keys, "keys": i % keys}, model.saved()
        alone = model.predict(phi[i : i + 1], **where)
        model.weights(i % keys)
        assert model.saved() == before
        assert model.learn(phi[i : i + 1], targets[i], **where).tobytes() == alone.tobytes()


# The trees of auto draw lots among all columns, and so depend on when each came.
@each([variant for variant in [*VARIANTS, FIXED_STEP] if variant[0] != "auto"])
@keyed_or_not
def test_widening_is_padding(name, options, keys):
    def run(widths):
        model, predictions = build(name, options | {"indicators": [5]}, widths[0][0], keys), []
        phi, targets = stream(model, 3)
        phi, key = np.pad(phi, [(0, 0), (0, 20)]), np.arange(ROWS) % keys
        phi[:, 5] = phi[:, 5] > 0
        if model.learner.takes_missing:
            phi[:100, 4] = phi[:, WIDTH:] = np.nan
        for width, rows in widths:
            model.widen(width)
            if len(phi[rows]):
                where = {"slots": key[rows], "keys": key[rows]}
                predictions.append(model.learn(phi[rows, :width], targets[rows], **where))
        return np.vstack(predictions).tobytes(), model.saved()

    early = run([(6, np.s_[:])])
    assert run([(4, np.s_[:100]), (5, np.s_[100:200]), (6, np.s_[200:])]) == early
    assert run([(4, np.s_[:50]), (6, np.s_[50:])]) == early
    assert run([(2, np.s_[:0]), (6, np.s_[:])]) == early
    assert run([(6, np.s_[:300]), (19, np.s_[300:])])[0] == early[0]


@every_variant
def test_it_learns(name, options):
    model = build(name, options)
    phi, raw = linear(4, 1500, WIDTH, model.learner.targets, noise=0.1)
    late = model.learn(phi, labelled(model, raw))[1000:, : model.learner.targets]
    if model.learner.family == "yes-no":
        assert np.mean((late > 0.5) == (raw[1000:] > 0)) > 0.88
    else:
        assert np.std(late - raw[1000:]) < 0.25 * np.std(raw)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("width", [0, 1])
def test_it_answers_before_any_label_and_with_hardly_a_feature(name, width):
    if name.startswith(("auto", "adaptive")):  # which need their intercept
        width += 1
    model = build(name, SMALL.get(name, {}) | {"intercept": width > 0}, width)
    predictions = model.learn(np.ones((20, width)), np.ones(20))
    assert predictions[0, 0] == (0.5 if model.learner.family == "yes-no" else 0)
    assert np.isfinite(predictions[:, 0]).all()
    assert model.weights().mean.shape == (1, width)
    model.widen(3)
    assert np.isfinite(model.learn(np.ones((2, 3)), np.ones(2))[:, 0]).all()


@each(VARIANTS)
def test_no_row_makes_a_model_non_finite(name, options):
    for seed in range(60):
        random, model = np.random.default_rng(seed), build(name, options)
        sizes = random.choice([0, 1e-300, 1e-160, 1e-74, 1e-30, 1e-8, 1, 1e9, 1e30, 1e50], 4)
        shape = (80, WIDTH + model.learner.targets)
        cells = random.choice(sizes, shape if seed % 2 else shape[1])
        cells = cells * (
            random.uniform(-1, 1, shape) if seed % 3 else random.integers(-1, 2, shape)
        )
        cells[:, 0] = 1
        predictions = model.learn(cells[:, :WIDTH], labelled(model, cells[:, WIDTH:]))
        weights = model.weights()
        assert np.isfinite(predictions[:, : model.learner.targets]).all(), seed
        assert not np.isinf(predictions).any(), seed
        published = weights.mean, weights.covariance, weights.variance, [*weights.figures.values()]
        state = model.models | model.shared_arrays()
        if name == "auto":  # NaN is what it has not seen, and to its trees that is −∞
            cuts = "forests.thresholds", "forests.fill"
            state = {n: a[~np.isnan(a)] for n, a in state.items() if not n.endswith(cuts)}
        for array in (*state.values(), *published):
            assert array is None or np.isfinite(array).all(), seed


@every_variant
def test_published_uncertainty_is_positive_definite(name, options):
    model = build(name, options)
    model.learn(*stream(model, 5))
    weights = model.weights()
    assert weights.mean.shape == (model.learner.targets, WIDTH)
    for covariance in [] if weights.covariance is None else weights.covariance:
        np.testing.assert_allclose(covariance, covariance.T, atol=1e-12)
        assert np.linalg.eigvalsh(covariance).min() > 0
    assert weights.variance is None or (weights.variance > 0).all()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "option",  # those left out need a whole task, and have tests of their own
    [
        n
        for n, (_, o) in declared(Settings).items()
        if isinstance(o, LearnerOption)
        and n not in ("horizon", "weight", "actions", "action", "propensity")
    ],
)
def test_an_option_has_an_effect_or_is_refused(name, option):
    width = 40 if option == "hash_bits" else 3  # enough features to collide
    usual = build(name, {}, width)
    if option not in usual.learner.options:
        with pytest.raises(SettingsError, match=f"does not use --{option.replace('_', '-')}"):
            build(name, {option: CHANGES[option]}, width)
        return
    changed = build(name, {option: CHANGES[option]}, width)
    phi, targets = linear(6, 60, width)
    predictions = [model.learn(phi, labelled(model, targets))[30:] for model in (usual, changed)]
    assert changed.learner.quantiles or not np.allclose(*predictions)

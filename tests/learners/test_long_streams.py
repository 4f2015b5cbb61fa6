"""What `auto` learns from pairs of ids, and when the layers for that sleep."""

import numpy as np
import pytest

from streamreg.learners.auto import refit
from streamreg.learners.auto.layers import sleep
from streamreg.learners.auto.layers.crosses import Crosses
from streamreg.learners.auto.layers.label_trees import LabelTrees
from streamreg.learners.auto.layers.network import Network
from streamreg.learners.auto.layers.trees import Trees
from streamreg.learners.common import perceptron, table
from streamreg.learners.common.perceptron import Perceptron
from tests.support.pipeline import TARGETS, everything, run, with_late_labels

pytestmark = pytest.mark.slow


def records_of(y, **columns):
    """Columns of whole numbers are ids."""
    cells = {
        name: [f"{name}{value}" for value in column]
        if column.dtype.kind == "i"
        else column.tolist()
        for name, column in columns.items()
    }
    return [
        dict(zip(["y", *cells], row, strict=True))
        for row in zip(y.tolist(), *cells.values(), strict=True)
    ]


def stack_of(result):
    return result.task.model.keys.shared


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def pairs(count, values, seed=0):
    """Two ids, and a number for each pair that neither id alone says anything of."""
    random = np.random.default_rng(seed)
    a, b = random.integers(values, size=(2, count))
    return a, b, random.normal(size=(values, values))[a, b], random


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(sleep, "REVIEW", 512)
    for layer in Trees, LabelTrees, Network, Crosses:
        monkeypatch.setattr(layer, "TRIAL", 2048)


@pytest.mark.parametrize("lag", [0, 500])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e6, 1e3), (0, 1e-9)])
def test_a_number_that_a_pair_decides_is_learned_down_to_its_noise(origin, unit, lag):
    a, b, truth, random = pairs(24_000, 40)
    y = origin + unit * (truth + random.normal(0, 0.1, len(a)))
    records = records_of(y, a=a, b=b, x=random.normal(size=len(a)))
    result = run(with_late_labels(records, lag), id="id") if lag else run(records)
    assert rmse((np.array(result.means()) - y)[-4000:]) < 0.12 * unit
    covered = [
        p["lower"] <= v <= p["upper"]
        for p, v in zip(result.predictions[-4000:], y[-4000:], strict=True)
    ]
    assert 0.85 < np.mean(covered) < 0.95
    importance = result.weights()[None]["importance"]
    assert min(importance["a"], importance["b"]) > 10 * importance.get("x", 0)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_class_that_a_pair_decides_is_learned(classes):
    a, b, truth, _ = pairs(24_000, 40)
    y = (1000 * truth).astype(int) % classes
    result = run(records_of(y > 0 if classes == 2 else np.char.add("c", y.astype(str)), a=a, b=b))
    said = [
        prediction["probability"] > 0.5 if classes == 2 else int(prediction["class"][1:])
        for prediction in result.predictions[-2000:]
    ]
    assert np.mean(said == y[-2000:]) > 0.995


def test_tastes_are_predicted_for_pairs_that_never_came_together():
    random = np.random.default_rng(0)
    users, items = np.divmod(random.permutation(300 * 300)[:50_000], 300)
    likes, traits = random.normal(size=(2, 300, 3))
    y = (likes[users] * traits[items]).sum(axis=1) + random.normal(0, 0.3, len(users))
    errors = np.array(run(records_of(y, user=users, item=items)).means()) - y
    assert rmse(errors[-5000:]) < 0.6 < y.std() / 2


@pytest.mark.parametrize("values", [300, 5000, 10**9])
def test_an_id_that_tells_nothing_does_no_harm(values):
    random = np.random.default_rng(values)
    x, shop = random.normal(size=20_000), random.integers(50, size=20_000)
    y = np.abs(x) + random.normal(size=50)[shop] + random.normal(0, 0.5, len(x))
    without, with_id = (
        rmse((np.array(run(records_of(y, x=x, shop=shop, **more)).means()) - y)[1000:])
        for more in ({}, {"user": random.integers(values, size=len(x))})
    )
    assert with_id < 1.01 * without


@pytest.mark.parametrize("seed", range(4))
def test_labels_that_change_their_size_wildly_leave_every_weight_finite(seed):
    a, b, truth, random = pairs(4000, 5, seed)
    sizes = np.repeat(random.permutation([0, 1e-45, 1e-9, 1, 1e45]), 800)
    result = run(records_of(truth * sizes, a=a, b=b), target_type="number")
    assert np.isfinite(result.means()).all()
    for layer in Network, Crosses:
        assert all(np.isfinite(array).all() for array in stack_of(result)[layer].state().values())


def test_useless_layers_sleep_and_wake_when_the_stream_changes(hasty):
    a, b, truth, random = pairs(24_000, 20)
    x = random.normal(size=len(a))
    y = x + random.normal(0, 0.3, len(a)) + truth * (np.arange(len(a)) >= 18_000)
    records = records_of(y, a=a, b=b, x=x)
    calm = stack_of(run(records[:18_000]))
    for layer in calm[Network], calm[Crosses]:
        assert layer.is_asleep and layer.until > len(records)
    assert calm[Network].perceptron.count < 9000
    assert rmse((np.array(run(records).means()) - y)[-1000:]) < 0.45


@pytest.mark.parametrize("bend", [0.35, 3], ids=["unnoticed", "noticed"])
def test_trees_that_sleep_come_back_for_a_curve(monkeypatch, hasty, bend):
    monkeypatch.setattr(refit, "MOST_ROWS", 4096)
    monkeypatch.setattr(Network, "TRIAL", 1)
    monkeypatch.setattr(Network, "is_ready", False)  # or it would learn the curve instead
    x, noise = np.random.default_rng(0).normal(size=(2, 26_000))
    truth = x + bend * np.sign(np.sin(3 * x)) * (np.arange(len(x)) >= 8000)
    records = records_of(truth + noise, x=x)
    calm = stack_of(run(records[:8000]))
    assert calm[Trees].is_asleep and calm[LabelTrees].is_asleep and not calm[Trees].is_ready
    assert rmse((np.array(run(records).means()) - truth)[-2000:]) < 0.55 * bend


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("kind", ["number", "yes-no", "classes"])
def test_sleep_and_full_tables_change_no_byte_at_a_restart(monkeypatch, hasty, kind, incremental):
    monkeypatch.setattr(table, "_MOST_BYTES", 1)
    a, b, truth, random = pairs(9000, 10)
    score = random.normal(size=len(a)) + 3 * truth * (np.arange(len(a)) >= 5000)
    labels = {"number": score, "yes-no": score > 0, "classes": np.digitize(score, [-1, 1])}[kind]
    ids = {f"id{n}": np.arange(len(a)) // 4 for n in range(4)}
    records = with_late_labels(records_of(labels, a=a, b=b, **ids), 5)
    options = {"id": "id"} | TARGETS[kind]
    whole = run(records, **options)
    assert stack_of(whole)[Crosses].table.size <= 4 * table.HEADROOM
    restarted = run(records, 333, range(0, len(records), 2500), incremental=incremental, **options)
    assert everything(restarted)[:6] == everything(whole)[:6]


def test_ever_new_ids_leave_the_tables_bounded(monkeypatch):
    monkeypatch.setattr(table, "_MOST_BYTES", 1)
    a, b, truth, _ = pairs(15_000, 10)
    ids = {f"id{n}": np.arange(len(a)) // 4 for n in range(4)}
    result = run(records_of(truth, a=a, b=b, **ids))
    for held in stack_of(result)[Crosses].table, stack_of(result)[Network].embeddings:
        assert 2 * table.HEADROOM <= held.size <= 4 * table.HEADROOM
    assert rmse((np.array(result.means()) - truth)[-2000:]) < 0.1


@pytest.mark.parametrize("outputs", [1, 3])
def test_an_embedding_moves_against_the_slope_of_the_loss(outputs):
    random, network = np.random.default_rng(outputs), Perceptron(outputs)
    embeddings = np.ones((3, perceptron.COLUMNS))
    vectors = embeddings[:, perceptron.VECTOR :].view(np.float32)
    vectors[:] = random.normal(size=vectors.shape)
    rows, values, errors = np.arange(3), np.array([1.0, -0.5, 2.0]), random.normal(size=outputs)

    def loss(vectors):
        """The network as its paper would write it, in double precision."""
        weights, terms = network.weights.view(np.float32), values[:, None] * vectors
        first = terms.sum(axis=0).clip(0)
        products = terms[0] * terms[1] + terms[0] * terms[2] + terms[1] * terms[2]
        first[: perceptron.PAIRWISE] = products[: perceptron.PAIRWISE]
        first = np.r_[first, 1, np.zeros(7)]
        second = (weights[: perceptron.HIDDEN, : len(first)] @ first).clip(0)
        return errors @ weights[perceptron.HIDDEN :] @ np.r_[first, second]

    before, said = vectors.astype(float), np.zeros(outputs)
    nudges = 1e-6 * np.eye(before.size).reshape(-1, *before.shape)
    slopes = np.reshape([loss(before + n) - loss(before - n) for n in nudges], (3, -1)) / 2e-6
    network.forward(embeddings, rows, values, said)
    assert errors @ said == pytest.approx(loss(before), rel=1e-4)
    network.backward(errors)
    network.teach(embeddings, rows, values, np.zeros(3))
    squares = perceptron.FIRST_SQUARES + 1 + (slopes**2).sum(axis=1, keepdims=True)
    steps = perceptron.EMBEDDING_RATE * slopes / np.sqrt(squares)
    assert before - vectors == pytest.approx(steps, abs=1e-4)

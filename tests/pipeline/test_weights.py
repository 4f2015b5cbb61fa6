"""--weight, against repeated samples, closed forms and scikit-learn."""

import math

import numpy as np
import pytest
from sklearn import metrics

from streamreg import fit
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.estimators import Regressor
from streamreg.runtime.status import pooled
from tests.support.learners import is_binary
from tests.support.pipeline import (
    everything,
    linear,
    messy,
    read_lines,
    run,
    with_late_labels,
    write_lines,
)

EXACT = [
    *({"model": model} for model in ("ols", "ridge", "bayes", "lms", "lwr", "bpm")),
    *({"model": model, "half_life": 20} for model in ("ols", "ridge", "bayes", "bpm")),
    {"model": "bayes", "alpha": 2, "beta": 3},
    {"model": "lms", "step": 0.05, "decay": 0.01},
    {"model": "bpm", "window": 10},
    {"model": "sparse-bpm", "hash_bits": 10},
]
every_exact = pytest.mark.parametrize("options", EXACT, ids=str)


def labelled(count, model="bayes"):
    records = linear(count)
    for n, record in enumerate(records):
        record["y"] = record["y"] > 1 if is_binary(model) else record["y"]
        record |= {"colour": f"c{n % 3}"} | ({"b": None} if n % 7 == 6 else {})
    return records


def weighted(records, weights):
    return [record | {"w": weight} for record, weight in zip(records, weights, strict=True)]


def answers(result):
    return [p["probability"] if "probability" in p else p["mean"] for p in result.predictions]


@every_exact
def test_a_whole_weight_equals_so_many_copies(options):
    records = labelled(150, options["model"])
    counts = np.random.default_rng(0).integers(4, size=150).tolist()
    ours = run(weighted(records, counts), batch=40, weight="w", **options)
    copied = run([r for r, n in zip(records, counts, strict=True) for _ in range(n)], **options)
    firsts = (np.cumsum(counts) - counts)[(kept := np.array(counts) > 0)]
    assert np.allclose(np.array(answers(ours))[kept], np.array(answers(copied))[firsts], atol=1e-8)
    assert ours.summary["learned"] == kept.sum() and "w" not in ours.summary["fields"]


@every_exact
def test_a_weight_near_a_whole_one_gives_nearly_its_model(options):
    records = labelled(400, options["model"])
    counts = np.random.default_rng(0).integers(1, 4, size=400)
    whole, near, plain = (
        np.array(answers(run(weighted(records, weights.tolist()), weight="w", **options)))[200:]
        for weights in (counts, counts + 1e-9, counts * 0 + 1)
    )
    assert np.median(np.abs(near - whole)) < np.median(np.abs(plain - whole))


@pytest.mark.parametrize(
    ("options", "ridge"),
    [({"model": "ols"}, 0), ({"model": "ridge", "l2": 5}, 5), (EXACT[10], 2 / 3)],
)
def test_any_weights_give_weighted_least_squares(options, ridge):
    records, weights = linear(60), np.random.default_rng(0).lognormal(0, 3, 60)
    found = run(weighted(records, weights.tolist()), weight="w", **options).weights()[None]
    phi, y = np.array([[1, r["a"], r["b"]] for r in records]), [r["y"] for r in records]
    truth = np.linalg.solve(phi.T * weights @ phi + ridge * np.eye(3), phi.T * weights @ y)
    assert np.allclose(list(found["weights"].values()), truth)


@pytest.mark.parametrize("model", ["bpm", "sparse-bpm"])
def test_fit_weighs_every_pass(model, tmp_path):
    records, found = labelled(40, model), []
    for rows, weight in (
        (weighted(records, [2, 1] * 20), "w"),
        (np.repeat(records, [2, 1] * 20), None),
    ):
        file = write_lines(tmp_path / "rows.jsonl", rows)
        fit(file, tmp_path / "out", target="y", model=model, weight=weight, overwrite=True)
        found.append(read_lines(tmp_path / "out" / "weights.jsonl")[-1]["weights"])
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(
    ("model", "low", "high"),
    [("auto", 10, 20), ("adaptive", 10, 20), ("auto", False, True), ("adaptive-bpm", False, True)],
)
def test_a_model_learns_the_weighted_mean_in_any_unit(model, low, high, key):
    random = np.random.default_rng(0)
    is_high, x = (random.random(6000) < 0.25).tolist(), random.normal(size=6000).tolist()
    records = [{"x": x[n], "k": n % 3, "y": high if own else low} for n, own in enumerate(is_high)]
    shares = []
    for unit in 1, 1024:
        rows = weighted(records, [unit * (9 if own else 1) for own in is_high])
        said = answers(run(rows, weight="w", model=model, key=key))[3000:]
        shares.append((np.mean(said) - low) / (high - low))
    assert shares[0] == shares[1] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("place", [0, 1, 1000])
def test_one_wild_weight_does_not_silence_the_samples_after_it(place):
    records = linear(3000)
    records[1500:] = [record | {"y": record["y"] - 4 * record["a"]} for record in records[1500:]]
    result = run(weighted(records, [1] * place + [1e15] + [1] * (2999 - place)), weight="w")
    assert np.abs(np.subtract(result.means(), [r["y"] for r in records]))[-300:].mean() < 0.2


@pytest.mark.parametrize("model", ["auto", "adaptive-bpm", "bpm"])
def test_weights_that_balance_a_rare_class_cost_little_and_raise_no_alert(model):
    random = np.random.default_rng(0)
    x = random.normal(size=40_000)
    y = random.random(len(x)) < 1 / (1 + np.exp(5.5 - x))
    records = [
        {"x": a, "y": b, "w": 1 + 149 * b} for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    result, given = (
        run(records, 10_000, model=model, weight="w"),
        {"sample_weight": 1 + 149 * y[20_000:]},
    )
    ideal = 1 / (1 + np.exp(5.5 - math.log(150) - x))
    ours, best = (
        metrics.log_loss(y[20_000:], p[20_000:], **given) for p in (answers(result), ideal)
    )
    assert ours < best + 0.03 and not result.summary["alerts"]


def test_several_tasks_are_pooled_by_their_weights():
    parts = [
        weighted(linear(count, seed), [weight] * count)
        for count, seed, weight in [(90, 0, 1), (30, 1, 50)]
    ]
    each = [run(records, model="lms", weight="w").summary for records in parts]
    assert pooled(each)["weight"] == 89 + 29 * 50
    assert pooled(each)["mae"] == pytest.approx(
        np.average([s["mae"] for s in each], weights=[89, 1450])
    )


def test_a_missing_weight_is_1_and_a_bad_one_rejects_its_record():
    records = linear(9)
    result = run(weighted(records, [1, None, "", "NA", "1", -1, "heavy", 1e16, 1]), weight="w")
    assert result.reasons == {
        5: "the weight 'w' is negative",
        6: "the weight 'w' is not a number",
        7: "the weight 'w' is beyond 1e+15",
    }
    assert result.means() == run(records[:5] + records[8:]).means()


@pytest.mark.parametrize("expiry", [{}, {"label_on_expiry": "0", "expire_after": "1m"}])
def test_a_late_label_has_its_own_weight_or_else_that_of_its_features(expiry):
    records = [{"id": 1, "x": 0, "w": 3}, {"id": 2, "x": 0, "w": 3}, {"id": 3, "y": 70, "w": 6}]
    records += [{"id": 1, "y": 10}, {"id": 2, "y": 20, "w": 1}, {"id": 3, "x": 0, "w": 2}]
    records = [r | {"t": 1.7e9} for r in records] + [{"x": 0, "t": 1.8e9}] * 40
    result = run(records, 1, range(7), model="ols", id="id", time="t", weight="w", **expiry)
    assert result.means()[-1] == pytest.approx((3 * 10 + 20 + 6 * 70) / 10)


def test_the_weight_is_a_feature_only_if_that_is_asked_for():
    records = [{"w": 1 + n % 5, "x": n % 2, "y": 2 + 2 * (n % 5)} for n in range(200)]
    apart, both = (run(records, model="ols", weight="w", numeric=named) for named in (None, "w"))
    assert "--numeric w" in apart.notices[0] and "--numeric" not in str(both.notices)
    assert both.means()[-1] == pytest.approx(10) and apart.means()[-1] < 8
    assert not run(
        weighted(linear(200), [2] * 200), model="ols", weight="w", ignore="w", batch=9
    ).notices


def test_the_scores_are_weighted():
    records, weights = linear(500), np.random.default_rng(0).lognormal(size=500)
    result = run(weighted(records, weights.tolist()), model="bayes", weight="w")
    y, said, weights = np.array([r["y"] for r in records]), result.predictions[1:], weights
    scored = y[1:], [p["mean"] for p in said]
    assert result.summary["mae"] == pytest.approx(
        metrics.mean_absolute_error(*scored, sample_weight=weights[1:])
    )
    means = (np.cumsum(weights * y) / np.cumsum(weights))[:-1]
    assert result.summary["baseline"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(y[1:], means, sample_weight=weights[1:])
    )
    assert result.summary["warm_up"]["samples"] == 1


@pytest.mark.parametrize("model", ["auto", "adaptive", "bayes", "lwr"])
def test_batches_and_restarts_change_no_bit(model):
    random = np.random.default_rng(0)
    records = [
        record | {"w": [0, 0.5, 2, 30, None][random.integers(5)]}
        if type(record) is dict
        else record
        for record in messy(300)
    ]
    options = {"model": model, "id": "id", "time": "t", "key": "shop", "weight": "w"}
    assert everything(run(records, **options)) == everything(run(records, 7, [50, 333], **options))


def test_an_estimator_takes_the_weight_from_its_field():
    model = Regressor("ols", weight="w")
    model.learn_one({"w": 3}, 10)
    model.learn_many(np.ones((1, 0)), [50])
    for _ in range(20):
        model.learn_one({"w": 0}, 1000)
    assert model.predict_one({"w": 7}) == pytest.approx(20)


def test_late_labels_are_weighted_as_prompt_ones_are():
    records = weighted(linear(100), np.random.default_rng(0).lognormal(size=100).tolist())
    late = run(with_late_labels(records, 10), model="ols", id="id", weight="w")
    prompt = run(records[:90], model="ols", weight="w")
    assert late.weights()[None]["weights"] == pytest.approx(prompt.weights()[None]["weights"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"horizon": 3, "time": "t"}, "does not use --weight"), ({"key": "w"}, "named by --key and")],
)
def test_where_it_cannot_be_used_it_is_refused(options, reason):
    with pytest.raises(SettingsError, match=reason):
        configure(target="y", weight="w", **options)

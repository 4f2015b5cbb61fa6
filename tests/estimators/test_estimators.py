import doctest
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, datasets, evaluate, linear_model, metrics, multiclass, preprocessing

from streamreg import learners
from streamreg.errors import InputError, SettingsError
from streamreg.estimators import Classifier, MultiTargetRegressor, Regressor, classifier, regressor
from tests.support.learners import is_binary
from tests.support.pipeline import linear, messy, run


def estimator(model, **options):
    options |= {"hash_bits": 14} if model == "sparse-bpm" else {}
    return (Classifier if is_binary(model) else Regressor)(model, **options)


@pytest.mark.parametrize("model", learners.MODELS)
@pytest.mark.slow
def test_each_learner_passes_rivers_checks(model):
    checks.check_estimator(estimator(model))


@pytest.mark.parametrize("kind", [Classifier, MultiTargetRegressor])
@pytest.mark.slow
def test_the_other_defaults_pass_rivers_checks(kind):
    checks.check_estimator(kind())


@pytest.mark.parametrize("module", [regressor, classifier])
def test_the_examples_in_docstrings_hold(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_they_work_in_rivers_pipelines_and_evaluation():
    scaled = preprocessing.StandardScaler() | Classifier("bpm")
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), scaled, metrics.Accuracy()).get() > 0.87
    )
    assert (
        evaluate.progressive_val_score(datasets.TrumpApproval(), Regressor(), metrics.MAE()).get()
        < 0.25
    )


def test_bayes_agrees_with_rivers():
    ours = Regressor("bayes", alpha=2, beta=5, intercept=False)
    theirs = linear_model.BayesianLinearRegression(alpha=2, beta=5)
    for record in linear(40):
        y = record.pop("y")
        ours.learn_one(record, y)
        theirs.learn_one(record, y)
        assert ours.predict_one({"a": 1, "b": 2}) == pytest.approx(
            theirs.predict_one({"a": 1, "b": 2})
        )


@pytest.mark.parametrize("model", learners.MODELS)
def test_one_record_at_a_time_gives_the_pipelines_bits(model):
    records = [
        r
        for r in messy(300, binary=is_binary(model))
        if isinstance(r, dict) and {"x", "y"} <= r.keys()
    ]
    records = [{k: v for k, v in r.items() if k != "id"} for r in records if r["x"] != "oops"]
    options = {"basis": ["calendar:t", "poly:x:2"]} | (
        {"hash_bits": 14} if model == "sparse-bpm" else {}
    )
    one = estimator(model, **options)
    for record, expected in zip(
        records, run(records, model=model, **options).predictions, strict=True
    ):
        x = {name: value for name, value in record.items() if name != "y"}
        before = pickle.dumps(one)
        assert one.predict_dist_one(x).items() <= expected.items()
        assert pickle.dumps(one) == before
        one.learn_one(x, record["y"])


@pytest.mark.parametrize("model", learners.MODELS)
def test_arrays_in_bulk_equal_rows_one_by_one(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 3))
    y = X @ [1, -2, 0.5] > 0 if is_binary(model) else X @ [1, -2, 0.5] + random.normal(size=120)
    X[7, 1], output = np.nan, "probability" if is_binary(model) else "mean"
    rows, bulk, one = (
        [dict(zip(("x0", "x1", "x2"), x, strict=True)) for x in X],
        estimator(model),
        estimator(model),
    )
    issued = []
    for x, label in zip(rows, y, strict=True):
        issued.append(one.predict_dist_one(x)[output])
        one.learn_one(x, label)
    assert bulk.learn_many(X, y)[output].tolist() == issued
    assert bulk.predict_dist_many(X)[output].tolist() == [
        one.predict_dist_one(x)[output] for x in rows
    ]
    assert repr(bulk.posterior) == repr(one.posterior) and np.isnan(X[7, 1])


def test_data_frames_keep_their_names_and_may_hold_categories():
    frame = pl.DataFrame([r | {"c": "pq"[i % 2]} for i, r in enumerate(linear(100))])
    model = Regressor("ridge", l2=1e-6)
    model.learn_many(frame.select("c", "b", "a"), frame["y"])
    assert model.posterior["weights"]["a"] == pytest.approx(2, abs=0.05)
    assert model.predict_many(frame.select("b", "a").head(1))[0] == model.predict_one(
        frame.select("a", "b").row(0, named=True)
    )


def test_several_targets_in_bulk_equal_least_squares():
    X, Y = np.random.default_rng(0).normal(size=(2, 30, 2))
    model = MultiTargetRegressor("ols", intercept=False)
    model.learn_many(X, Y)
    assert model.predict_dist_many(np.eye(2))["mean"] == pytest.approx(np.linalg.lstsq(X, Y)[0])


def test_bad_input_raises_and_changes_nothing():
    model = Regressor()
    model.learn_many([[1.0], [2.0]], [1, 2])
    before = pickle.dumps(model)
    for call, message in [
        (lambda: model.learn_one({"x0": 1e60, "new": 1}, 1), "'x0' is beyond"),
        (lambda: model.learn_one({"x0": 1}, float("nan")), "a target must be a number"),
        (lambda: model.learn_many([[1.0], [np.inf]], [1, 2]), "in row 1"),
        (lambda: model.learn_many([[1.0]], [1, 2]), "1 rows and 2 targets"),
        (lambda: Classifier("bpm").learn_one({}, 2), "not true/false"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert pickle.dumps(model) == before
    with pytest.raises(SettingsError, match="Classifier"):
        Regressor("bpm")


def test_probabilities_of_a_frame_have_a_column_for_each_class_as_in_river():
    X = pd.DataFrame(linear(60), index=range(100, 160))
    y, ours, theirs = X.pop("y") > 1, Classifier(), linear_model.LogisticRegression()
    for model in ours, theirs:
        model.learn_many(X, y)
    for frame in X, pl.DataFrame(X.to_dict("list")):
        found, expected = ours.predict_proba_many(frame), theirs.predict_proba_many(frame)
        assert type(found) is type(expected) and list(found.columns) == list(expected.columns)
    by_row = {index: ours.predict_proba_one(row) for index, row in X.to_dict("index").items()}
    assert ours.predict_proba_many(X).to_dict("index") == by_row
    assert ours.predict_proba_many(X[:0]).shape == (0, 2)


@pytest.mark.parametrize("library", [pd, pl])
def test_one_against_the_rest_learns_classes_from_dicts_and_from_mini_batches(library):
    scores = np.random.default_rng(0).normal(size=(300, 3))
    rows = [dict(zip("abc", row, strict=True)) for row in scores.tolist()]
    labels = [max(row, key=row.get) for row in rows]
    one, many = (multiclass.OneVsRestClassifier(Classifier()) for _ in range(2))
    for row, label in zip(rows, labels, strict=True):
        one.learn_one(row, label)
    for start in range(0, 300, 100):
        part = slice(start, start + 100)
        many.learn_many(library.DataFrame(rows[part]), library.Series(labels[part]))
    for answers in map(one.predict_one, rows), many.predict_many(library.DataFrame(rows)):
        assert np.mean(np.array(list(answers)) == labels) > 0.85


@pytest.mark.parametrize("keys", [(0, 1), (10, 2), ("a", (1, 2)), (7,)])
def test_targets_come_back_under_the_callers_keys(keys):
    one, many, records = MultiTargetRegressor("ols"), MultiTargetRegressor("ols"), linear(10)
    labels = [{key: n + record["a"] for n, key in enumerate(keys)} for record in records]
    for record, label in zip(records, labels, strict=True):
        one.learn_one(record, label)
    many.learn_many(pd.DataFrame(records), pd.DataFrame(labels))
    for model in one, many, pickle.loads(pickle.dumps(one)):
        assert model.predict_one(records[0]) == pytest.approx(labels[0])

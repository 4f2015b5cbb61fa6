import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, linear_model, metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted

from streamreg import StreamregError
from streamreg.estimators import Classifier, MultiTargetRegressor, Regressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
Y = X @ [1, -2, 3] + 5 + 0.1 * RANDOM.normal(size=400)


@pytest.mark.parametrize("weights", [None, RANDOM.integers(0, 4, 400)])
def test_a_fit_is_scikit_learns_own_least_squares(weights):
    ours = Regressor("ols").fit(-X, Y).fit(X, Y, weights)
    theirs = linear_model.LinearRegression().fit(X, Y, weights)
    assert ours.predict(X) == pytest.approx(theirs.predict(X))
    assert ours.score(X, Y, weights) == pytest.approx(theirs.score(X, Y, weights))
    assert ours.get_params() == {"model": "ols"}


def test_several_targets_are_fitted_and_scored():
    both = np.c_[Y, -2 * Y + X[:, 0] ** 2]
    ours, theirs = MultiTargetRegressor("ols"), linear_model.LinearRegression()
    assert ours.fit(X, both).predict(X) == pytest.approx(theirs.fit(X, both).predict(X))
    assert ours.score(X, both) == pytest.approx(theirs.score(X, both))


def test_a_clone_has_the_options_and_nothing_that_was_learned():
    fitted = Regressor("ridge", l2=3).fit(X, Y)
    check_is_fitted(fitted)
    copy = clone(fitted)
    assert copy.get_params() == {"model": "ridge", "l2": 3}
    with pytest.raises(NotFittedError):
        check_is_fitted(copy)
    with pytest.raises(StreamregError, match="call fit first"):
        copy.predict(X)
    assert is_regressor(copy) and is_classifier(Classifier())
    assert (pickle.loads(pickle.dumps(fitted)).predict(X) == fitted.predict(X)).all()


def test_a_grid_search_in_a_pipeline_finds_the_penalty():
    pipeline = make_pipeline(StandardScaler(), Regressor("ridge"))
    search = GridSearchCV(pipeline, {"regressor__l2": [1e4, 0.1, 1e3]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"regressor__l2": 0.1} and search.score(X, Y) > 0.99


def test_a_table_that_is_sorted_by_its_label_is_not_taken_for_drift():
    assert cross_val_score(Classifier(), *datasets.load_iris(return_X_y=True)).mean() > 0.92
    order = np.argsort(Y)
    assert Regressor().fit(X[order], Y[order]).score(X, Y) > 0.99


def test_rows_are_learned_by_their_time_or_in_order_where_old_ones_fade():
    frame, y = pd.DataFrame({"t": 1.7e9 + 60 * np.arange(400), "x": X[:, 0]}), np.arange(400) // 200
    timed = Regressor(time="t").fit(frame[::-1], y[::-1] + 0.5)
    assert timed.predict(frame[-1:]) == pytest.approx(1.5, abs=0.1)
    assert Regressor("ols", half_life=10).fit(X, y).predict(X).mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "names", [(0, 1), (1, -1), (2, 1), ("yes", "no"), ("dog", "cat"), ("NA", "N"), ("None", "yes")]
)
def test_two_classes_are_answered_with_the_callers_labels_in_sorted_columns(names):
    labels = np.array(names)[(Y > 5).astype(int)]
    fitted = Classifier().fit(X, labels)
    assert fitted.classes_.tolist() == sorted(names) and fitted.predict(X).dtype == labels.dtype
    assert fitted.score(X, labels) == metrics.accuracy_score(labels, fitted.predict(X)) > 0.95
    assert metrics.get_scorer("roc_auc")(fitted, X, labels) > 0.99
    assert fitted.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_sparse_input_and_wrappers_work():
    codes = RANDOM.integers(0, 30, (600, 1))
    pipeline = make_pipeline(OneHotEncoder(), CalibratedClassifierCV(Classifier("bpm"), cv=2))
    assert pipeline.fit(codes, codes[:, 0] % 2).score(codes, codes[:, 0] % 2) == 1


def test_partial_fit_goes_on_from_a_fit():
    pieces = Regressor("ols").fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    assert pieces.predict(X) == pytest.approx(Regressor("ols").fit(X, Y).predict(X))


def test_other_columns_than_the_fits_are_refused_and_a_failed_fit_changes_nothing():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fitted = Regressor("ols").fit(frame, Y)
    for other in X, frame[["a", "b"]], frame.rename(columns={"c": "d"}):
        with pytest.raises(StreamregError, match="the columns that fit had"):
            fitted.predict(other)
    for bad, cause in [(Y[1:], "399 targets"), (Y * np.nan, "no row with a label")]:
        with pytest.raises(StreamregError, match=cause):
            fitted.fit(frame, bad)
    with pytest.raises(StreamregError, match="sample_weight"):
        fitted.fit(frame, Y, -np.ones(400))
    assert fitted.score(frame[["c", "b", "a"]], Y) > 0.99


@pytest.mark.parametrize("names", [("Yes", "yes", "no"), (1, "b", 2.5), (0, 1, -1)])
def test_each_distinct_label_of_a_table_is_a_class(names):
    labels = np.array(names, object)[np.digitize(Y, [3, 7])]
    fitted = Classifier().fit(pd.DataFrame(X), labels)
    assert set(fitted.classes_) == set(names) and fitted.score(X, labels) > 0.9
    assert fitted.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_partial_fit_counts_a_row_as_often_as_its_weight():
    weights, noisy = np.arange(400) % 3, Y + np.random.default_rng(1).normal(size=400)
    model = Regressor("ols").partial_fit(X[:200], noisy[:200], sample_weight=weights[:200])
    model.partial_fit(X[200:], noisy[200:], sample_weight=weights[200:])
    inputs = np.c_[np.ones(400), X]
    solved = np.linalg.lstsq(inputs.repeat(weights, axis=0), noisy.repeat(weights))[0]
    assert model.predict(X) == pytest.approx(inputs @ solved)
    with pytest.raises(StreamregError, match="no sample_weight"):
        Regressor("ols").partial_fit(X, Y).partial_fit(X, Y, sample_weight=weights)


def test_partial_fit_has_a_column_for_each_class_that_was_named():
    model = Classifier().partial_fit(np.tile(X, (4, 1)), np.tile(Y > 5, 4) * 1, classes=[0, 1, 2])
    assert model.predict_proba(X).shape == (400, 3)
    assert (model.partial_fit(X + 9, np.full(400, 2)).predict(X + 9) == 2).mean() > 0.9

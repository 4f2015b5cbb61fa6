"""Classes whose names could be taken for answers, for numbers, or for no label at all."""

from collections import Counter

import numpy as np
import pytest

from streamreg.estimators import Classifier
from tests.support.pipeline import everything, linear, run, with_late_labels


def named(names, first=(), count=400):
    """The class follows `a`. The stream begins with the `first` ones."""
    cuts = np.linspace(-1, 1, len(names) + 1)[1:-1]
    records = [r | {"y": names[np.digitize(r["a"], cuts)]} for r in linear(count)]
    return [next(r for r in records if r["y"] == name) for name in first] + records


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("names", "first"),
    [
        (["None", "Mild", "Severe"], ["None", "None", "Mild"]),
        (["none", "some"], ["some"]),
        (["EU", "NA", "APAC"], ["EU"]),
        (["+", "-"], ["+"]),
        (["T", "B"], ["T", "B"]),
        (["F", "M"], ["F"] * 5),
        (["N", "S", "E", "Y"], ["N", "Y", "N"]),
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_is_a_class(names, first, late):
    records = named(names, first)
    sent, options = (with_late_labels(records, 3), {"id": "id"}) if late else (records, {})
    result = run(sent, **options)
    labels = [record["y"] for record in records][: -3 if late else None]
    assert result.summary["label_counts"] == Counter(labels) and not result.rejected
    assert result.summary["accuracy"] > 0.8
    assert everything(run(sent, 3, (1, 2, 9), **options)) == everything(result)


def test_the_user_hears_that_a_blank_is_learned():
    assert "'NA' is learned as a class" in run(named(["EU", "NA"], ["EU"])).notices[0]


@pytest.mark.parametrize("blank", ["None", "NA", "-", "?", "NaN"])
@pytest.mark.parametrize("labels", [(1.5, 2.5), (True, False)], ids=str)
def test_among_numbers_and_answers_a_blank_is_no_label(blank, labels):
    result = run([{"x": 1, "y": y} for y in (*labels, blank) * 20], labels={59}, id="id")
    assert (result.summary["learned"], [*result.reasons]) == (40, [59])


def test_features_with_a_blank_still_wait_for_their_class():
    records = with_late_labels(named(["red", "green"]), 3)
    assert run([{"y": "NA"} | r for r in records], id="id").lines == run(records, id="id").lines


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), (False, True)])
def test_a_third_answer_becomes_a_class_at_any_age(no, yes):
    records = named([no, yes], count=1200) + named([no, "maybe", yes], count=600)
    result, names = run(records), {str(no).lower(), "maybe", str(yes).lower()}
    assert result.predictions[-1]["probabilities"].keys() == names
    assert len(result.rejected) <= 13
    labels = [str(r["y"]).lower() for n, r in enumerate(records) if n not in result.reasons]
    assert result.summary["label_counts"] == Counter(labels)
    pairs = zip(result.predictions[-300:], labels[-300:], strict=True)
    assert np.mean([p["class"] == y for p, y in pairs]) > 0.85
    assert everything(run(records, 70, (1100, 1220))) == everything(result)


def test_a_few_stray_words_leave_an_old_stream_of_answers_as_it_is():
    records = named(["no", "yes"], count=1500)
    result = run(records[:1200] + [{"a": 0, "y": "ERROR"}] * 5 + records[1200:])
    assert len(result.rejected) == 5 and result.predictions[-1]["version"] == 1499
    assert "probability" in result.predictions[-1]


def test_a_classifier_takes_none_for_a_class():
    records = named(["None", "Mild", "Severe"], ["None"])
    one, many = Classifier(), Classifier()
    for record in records:
        one.learn_one({"0": record["a"]}, record["y"])
    many.learn_many(np.array([[r["a"]] for r in records]), [r["y"] for r in records])
    assert one.predict_one({"0": -2}) == "None"
    assert many.predict_many(np.array([[-2.0], [0.0]])).tolist() == ["None", "Mild"]


def hints(labels, **options):
    result = run([{"x": 1, "y": y} for y in np.asarray(labels).tolist()], model="lms", **options)
    return [
        notice for notice in result.notices + result.task.notices() if "--target-type" in notice
    ]


@pytest.mark.parametrize("count", [60, 1000])
@pytest.mark.parametrize(
    "codes", [(200, 200, 200, 404, 500), (0, 1, 2), range(5), (10, 20)], ids=str
)
def test_numbers_that_look_like_codes_get_a_hint(codes, count):
    labels = np.random.default_rng(0).choice(codes, count)
    (hint,) = hints(labels)
    assert "--target-type classes" in hint and not hints(labels, target_type="number")


def test_counts_and_amounts_get_none():
    random = np.random.default_rng(0)
    for labels in random.poisson(2, 500), random.poisson(60, 500), random.normal(size=500):
        assert not hints(labels)


def test_a_class_is_one_however_its_accents_are_composed():
    names = "cafe\u0301", "tea", "caf\u00e9", "tea"
    result = run([{"x": n % 2, "y": names[n % 4]} for n in range(200)], batch=7)
    assert result.summary["label_counts"] == {"caf\u00e9": 100, "tea": 100}

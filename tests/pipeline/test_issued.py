"""The summary is what a reader would compute, who joins the labels to the predictions."""

from collections import defaultdict

import numpy as np
import pytest

from streamreg.runtime.status import pooled
from tests.support.pipeline import everything, linear, run

MOST = 8  # predictions of an id


def orders(count, seed, as_answer=False):
    """Each is created, updated up to 11 times, and mostly labelled: once or twice, or too soon."""
    random, events = np.random.default_rng(seed), []
    for n in range(count):
        time, km, wait = 1.7e9 + 60.0 * n, random.normal(), 3 * random.normal()
        for stage in range(random.choice([1, 2, 3, 12], p=[0.3, 0.4, 0.25, 0.05])):
            known = {"wait": round(wait, 3)} if stage else {}
            order = {"id": n, "shop": n % 3, "km": round(km, 3), "stage": min(stage, 1)}
            events.append((time := time + random.uniform(1, 300), order | known))
            if random.random() < 0.02:
                events.append((time, b"{"))
        y = round(5 + km + wait + random.normal() / 2, 3)
        is_early = random.random() < 0.05
        for _ in range(random.choice(3, p=[0.1, 0.8, 0.1])):
            when = 1.7e9 + 60.0 * n if is_early else time + random.uniform(1, 900)
            events.append((when, {"id": n, "y": y > 6 if as_answer else y}))
    events.sort(key=lambda event: event[0])
    return [e | {"t": time} if isinstance(e, dict) else e for time, e in events]


def joined(records, predictions, on_expiry=None):
    """(prediction, label, whether it is its id's first), for each that should be scored."""
    labels, issued = {}, defaultdict(list)
    for offset, record in enumerate(records):
        if isinstance(record, dict) and "y" in record:
            labels.setdefault(record["id"], (offset, record["y"]))
    for prediction in predictions:
        issued[prediction["id"]].append(prediction)
    for n, own in issued.items():
        offset, label = labels.get(n, (0, on_expiry))
        if on_expiry is None:  # a label that comes first answers the first prediction
            own = [p for p in own if p["offset"] < offset] or own[:1]
        for prediction in own[:1] + own[1:][1 - MOST :] if label is not None else ():
            yield prediction, label, prediction is own[0]


def scores(triples):
    said, y, _ = zip(*triples, strict=True)
    y = np.array(y)
    if y.dtype == bool:
        p = np.array([each["probability"] for each in said])
        given = np.where(y, p, 1 - p)
        return {"log_loss": -np.log(given).mean(), "accuracy": np.mean((p >= 0.5) == y)}
    errors = y - [each["mean"] for each in said]
    bounded = [(p, t) for p, t in zip(said, y, strict=True) if p["lower"] is not None]
    coverage = np.mean([p["lower"] <= t <= p["upper"] for p, t in bounded]) if bounded else None
    return {"rmse": np.mean(errors**2) ** 0.5, "mae": np.abs(errors).mean(), "coverage": coverage}


def assert_scores_are_the_readers(result, triples):
    summary = result.summary
    began = min(p["offset"] for p in result.predictions if p["version"])
    working = [each for each in triples if each[0]["offset"] >= began]
    early = [each for each in triples if each[0]["offset"] < began]
    first = [each for each in working if each[2]]
    assert summary["learned"] == len(triples) and summary["replaced"] > 0
    assert {name: summary[name] for name in scores(working)} == pytest.approx(scores(working))
    assert summary["warm_up"] == pytest.approx(scores(early) | {"samples": len(early)})
    assert summary["first"] == pytest.approx(scores(first) | {"samples": len(first)})
    lines = [{n: v for n, v in line.items() if n != "tail_probability"} for line in result.scored]
    expected = [p | {"label": label} for p, label, _ in triples]
    assert sorted(lines, key=lambda p: p["offset"]) == sorted(expected, key=lambda p: p["offset"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("as_answer", [False, True])
@pytest.mark.parametrize("model", ["auto", "exact"])
def test_every_prediction_of_an_id_is_scored(model, as_answer, seed):
    records = orders(500, seed, as_answer)
    model = model if model == "auto" else "bpm" if as_answer else "bayes"
    result = run(records, 97, (300,), id="id", time="t", model=model, scored=True)
    assert_scores_are_the_readers(result, [*joined(records, result.predictions)])


@pytest.mark.parametrize("seed", range(3))
def test_every_prediction_is_scored_when_its_time_is_up(seed):
    records = [r for r in orders(500, seed, True) if r == b"{" or r.get("y", True)]
    records += [{"t": 1.7e9 + 86400, "km": 0}] * 20
    options = {"label_on_expiry": "false", "expire_after": "2h", "model": "bpm"}
    result = run(records, 97, (300,), id="id", time="t", scored=True, **options)
    assert_scores_are_the_readers(result, [*joined(records, result.predictions[:-20], False)])
    true = {r["id"] for r in records if r != b"{" and "y" in r}
    assert result.summary["label_counts"] == {"false": 500 - len(true), "true": len(true)}


@pytest.mark.parametrize("model", ["auto", "bayes"])
@pytest.mark.parametrize("limit", [{}, {"expire_after": "10m"}, {"max_waiting": 20}], ids=str)
def test_updates_survive_batching_and_restoring(model, limit):
    records = orders(200, 5)
    options = {"id": "id", "key": "shop", "time": "t", "model": model, "scored": True} | limit
    whole, places = everything(run(records, **options)), range(3, len(records), 41)
    assert everything(run(records, 5, places, incremental=True, **options)) == whole
    summary = whole[4]
    fates = "learned", "waiting", "expired", "replaced"
    assert summary["predicted"] == sum(summary[name] for name in fates)


def test_a_first_prediction_is_learned_from_what_was_known_then():
    result = run(orders(2500, 0), id="id", time="t")
    first = result.summary["first"]
    assert first["mae"] == pytest.approx(np.sqrt(9.25 * 2 / np.pi), rel=0.1)
    assert result.summary["mae"] < 0.7 * first["mae"]


def test_a_label_enters_the_baseline_once():
    """With updates, the rules say what they would if each id had only its last."""
    y = np.random.default_rng(0).normal(5, 1, 300)
    repeats, records = np.where(y > 5, 4, 1), []
    for n, label in enumerate(y.tolist()):
        records += [{"id": n, "x": 1}] * repeats[n] + [{"id": n, "y": label}]
    missed = y[1:] - y.cumsum()[:-1] / np.arange(1, len(y))
    baseline = run(records, id="id", model="lms").summary["baseline"]
    assert baseline["mae"] == pytest.approx(np.average(np.abs(missed), weights=repeats[1:]))


@pytest.mark.parametrize("roles", [{"key": "k"}, {"time": "t"}, {"key": "k", "time": "t"}])
def test_a_request_with_no_features_may_come_again(roles):
    request = {"id": 1} | {name: {"k": "a", "t": 1.7e9}[name] for name in roles.values()}
    result = run([request, request, {"id": 1}, {"id": 1, "y": 2}], id="id", model="lms", **roles)
    assert (len(result.predictions), result.summary["learned"], [*result.reasons]) == (2, 2, [2])


def test_predictions_before_the_first_label_are_not_in_the_headline():
    y = np.random.default_rng(0).random(6000) < 0.01
    records = []
    for n in range(len(y)):
        records += [{"id": n, "x": n % 7}] + [{"id": n - 2000, "y": bool(y[n - 2000])}] * (
            n >= 2000
        )
    summary = run(records, id="id", model="bpm").summary
    assert summary["warm_up"]["samples"] == 2001
    assert summary["warm_up"]["log_loss"] == pytest.approx(np.log(2))
    for scored in summary, summary["baseline"]:
        assert scored["accuracy"] == pytest.approx(1 - y[2001:4000].mean(), abs=0.002)


def test_the_summaries_of_tasks_pool_by_the_samples_of_each_score():
    one, other = (run(orders(count, count), id="id", model="lms").summary for count in (30, 200))
    idle = run([{"id": 1, "x": 1}], id="id", model="lms").summary
    together = pooled([one, other, idle])
    weights = [each["learned"] - each["warm_up"]["samples"] for each in (one, other)]
    assert together["mae"] == pytest.approx(np.average([one["mae"], other["mae"]], weights=weights))
    for part in "first", "warm_up":
        errors, weights = ([each[part][n] for each in (one, other)] for n in ("mae", "samples"))
        assert together[part]["mae"] == pytest.approx(np.average(errors, weights=weights))
    assert pooled([idle, idle])["mae"] is None


def shops(days=150):
    """Six, that share each day's shock."""
    shocks = np.random.default_rng(0).normal(100, 30, days).tolist()
    return [
        {"t": 1.7e9 + 86400 * day, "shop": shop, "y": shock + shop}
        for day, shock in enumerate(shocks)
        for shop in range(6)
    ]


def test_a_backtest_says_when_it_saw_labels_of_the_same_time():
    leaky = run(shops(), 50, (100,), time="t", key="shop")
    assert leaky.summary["same_time_share"] == pytest.approx(5 / 6)
    assert any("83%" in notice and "--delay 1s" in notice for notice in leaky.task.notices())
    forecast = run(shops(), time="t", key="shop", delay="1s")
    assert forecast.summary["same_time_share"] == 0 and not forecast.task.notices()
    assert forecast.summary["rmse"] > 27


def test_labels_of_other_times_or_of_other_models_are_no_leak():
    timed = [record | {"t": 1.7e9 + n} for n, record in enumerate(linear(300))]
    assert run(timed, time="t", model="lms").summary["same_time_share"] == 0
    assert run(shops(), time="t", key="shop", model="lms").summary["same_time_share"] == 0

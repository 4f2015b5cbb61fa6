"""Decisions: what the policy finds, its propensities, its value on a log, and bad records."""

import json
import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamreg import replay
from streamreg.configure import configure
from streamreg.errors import InputError, SettingsError
from streamreg.estimators import Bandit
from tests.support import bandits
from tests.support.data import DATA
from tests.support.pipeline import everything, read_lines, run

DECIDES = {"actions": "offers"}


@pytest.mark.parametrize(
    ("world", "steps", "most"),
    [(bandits.Clicks, 12_000, 0.5), (bandits.Amounts, 4000, 0.2), (bandits.Passing, 2000, 0.1)],
)
def test_it_finds_the_best_action_for_each_context(world, steps, most):
    assert bandits.regret(world(0), steps)[steps // 2 :].mean() < most


def test_it_finds_a_change_of_the_best_and_back():
    regret = bandits.regret(bandits.Change(0), 18_000)
    assert regret[10_000:12_000].mean() < 0.15 and regret[13_000:].mean() < 0.3


@pytest.mark.parametrize("unit", [1, 1e-6, 1e9])
def test_it_finds_a_new_best_action_in_any_unit(unit):
    bandit, random, chosen = Bandit(0), np.random.default_rng(0), []
    for n in range(4000):
        means = {"a": 0.2, "b": 0.4} | ({"new": 0.6} if n >= 3000 else {})
        chosen.append(action := bandit.decide({}, list(means))["action"])
        bandit.learn_one({}, action, unit * (random.random() < means[action]))
    assert chosen[2500:3000].count("b") > 400 and chosen[3600:].count("new") > 320


@pytest.mark.parametrize("odd", [0.5, 1e12])
def test_one_odd_reward_among_yeses_and_noes_erases_nothing(odd):
    bandit, random, right = Bandit(0), np.random.default_rng(0), []
    for n in range(4000):
        x = {"side": "lr"[random.integers(2)]}
        right.append((action := bandit.decide(x, ["l", "r"])["action"]) == x["side"])
        earned = random.random() < 0.1 + 0.5 * right[-1]
        bandit.learn_one(x, action, odd if n == 2000 else earned)
    assert np.mean(right[2000:2200]) > 0.8 and np.mean(right[3500:]) > 0.9


def logged(count, seed=0):
    random = np.random.default_rng(seed)
    taken = random.integers(4, size=count).tolist()
    records = [{"offers": [0, 1, 2, 3], "action": a, "propensity": 0.25} for a in taken]
    return [r | {"y": bool(random.random() < 0.3 + 0.02 * r["action"])} for r in records]


def test_each_action_comes_as_often_as_its_propensity_says():
    decisions = run(logged(12) + [{"offers": [0, 1, 2, 3]}] * 20_000, **DECIDES).predictions[12:]
    chances = {decision["action"]: decision["propensity"] for decision in decisions}
    counts = Counter(decision["action"] for decision in decisions)
    assert sum(chances.values()) == pytest.approx(1) and max(chances.values()) > 0.4
    expected = [20_000 * chances[action] for action in counts]
    assert stats.chisquare(list(counts.values()), expected).pvalue > 0.001


def visits(count, seed=0):
    """Candidates that come and go, late rewards, logged actions, and fields that come late."""
    random, records = np.random.default_rng(seed), []
    for n in range(count):
        ids = random.choice(9, random.integers(1, 6), replace=False).tolist()
        offers = [
            {"id": k, "size": k / 2, "tags": ["x", f"t{k % 3}"]} if k % 2 else f"n{k}" for k in ids
        ]
        record = {"id": n, "t": 1.7e9 + 60 * n, "user": f"u{n % 7}", "x": round(random.normal(), 2)}
        record |= {"offers": offers} | ({"late": n % 5, "note": "a few words"} if n > 60 else {})
        if n % 4 == 0:
            first = offers[0]["id"] if ids[0] % 2 else offers[0]
            record |= {"action": first, "propensity": 1 / len(ids)}
        records.append(record)
        if n >= 5 and n % 3:
            reward = bool(random.integers(2)) if n < 150 else round(random.exponential(), 2)
            records.append({"id": n - 5, "y": reward})
    return records


@pytest.mark.parametrize(
    "options",
    [{}, {"key": "user", "entity": "user"}, {"label_on_expiry": "false", "expire_after": "10m"}],
    ids=str,
)
def test_batches_and_restarts_change_no_bit(options):
    records, options = visits(250), options | DECIDES | {"id": "id", "time": "t"}
    whole = run(records, **options)
    assert everything(whole) == everything(run(records, 7, [1, 50, 333], **options))
    assert whole.lines == run(records, 50, range(0, 400, 90), incremental=True, **options).lines
    assert not whole.rejected and whole.summary["learned"] > 150
    asked = [record for record in records if "offers" in record]
    for record, decision in zip(asked, whole.predictions, strict=True):
        ids = [each["id"] if type(each) is dict else each for each in record["offers"]]
        assert sorted(decision["ranking"], key=str) == sorted(ids, key=str)
        assert decision["action"] == record.get("action", decision["action"]) in ids


def test_a_question_gets_the_ranking_of_the_stream_and_is_explained():
    records, options = visits(200), DECIDES | {"id": "id", "time": "t", "entity": "user"}
    question = next(record for record in visits(260)[len(records) :] if "action" in record)
    model, decision = (
        run(records, **options).task.model,
        run([*records, question], **options).predictions[-1],
    )
    free = {name: value for name, value in question.items() if name not in ("action", "propensity")}
    assert model.predict(question).items() <= decision.items()
    assert model.predict(free)["ranking"] == decision["ranking"]
    assert sum(model.explain(question).values()) == pytest.approx(decision["mean"])


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({}, "no candidates in 'offers'"),
        ({"offers": []}, "no candidates"),
        ({"offers": list(range(5001))}, "more than 5,000 candidates"),
        ({"offers": ["a", "b", "a"]}, "'a' is listed twice"),
        ({"offers": [7, "7"]}, "listed twice"),
        ({"offers": [{"price": 1}]}, "no 'id'"),
        ({"offers": [["a"]]}, "must be a name"),
        ({"offers": {"a": 1}}, "must be a list"),
        ({"offers": "[a, b"}, "not a list in JSON"),
        ({"offers": [{"id": "a", "price": 1e99}]}, "is beyond"),
        ({"offers": ["a"], "action": "b"}, "'b' is not among the candidates"),
        *(
            ({"offers": ["a"], "action": "a", "propensity": p}, "above 0")
            for p in (0, -1, 1.5, "x", True)
        ),
        ({"offers": ["a"], "propensity": 1}, "needs 'action'"),
        ({"offers": ["a"], "y": 1}, "a reward needs its 'action'"),
        ({"offers": ["a"], "action": "a", "y": "much"}, "not a number or yes/no"),
    ],
)
def test_a_bad_record_is_rejected_with_its_reason(record, reason):
    result = run([{"offers": ["a"]}, record | {"x": 1}, {"offers": ["a"]}], **DECIDES)
    assert list(result.reasons) == [1] and reason in result.reasons[1]
    assert [decision["propensity"] for decision in result.predictions] == [1, 1]


def test_the_reward_is_of_an_ids_latest_decision_or_of_the_action_that_its_label_names():
    asked = {"offers": ["a", "b", "c"], "propensity": 0.5}
    records = []
    for n in range(0, 120, 2):
        records += [
            asked | {"id": n, "action": "a"},
            asked | {"id": n, "action": "b"},
            {"id": n, "y": 5},
        ]
        records += [asked | {"id": n + 1, "action": "a"}, {"id": n + 1, "y": -5, "action": "c"}]
    result = run([*records, {"id": "last", "offers": ["a", "b", "c"]}], id="id", **DECIDES)
    assert result.predictions[-1]["ranking"] == ["b", "a", "c"]
    assert [result.summary[name] for name in ("learned", "replaced")] == [120, 60]
    value = result.summary["policy_value"]
    assert value["samples"] == 60 and "50% of the rewards are of another" in value["reason"]


def test_an_action_keeps_the_spelling_of_its_record():
    lists = [[1, 2], [1.0, 2.5], [True, False], [{"id": 1}], [{"id": True}], [{"id": 1.0}]]
    rankings = [Bandit().decide({}, listed)["ranking"] for listed in lists]
    spelt = [" ".join(sorted(map(repr, ranking))) for ranking in rankings]
    assert spelt == ["1 2", "1.0 2.5", "False True", "1", "True", "1.0"]


def test_a_question_that_logs_the_action_0_is_answered_with_it():
    model = run(logged(50), **DECIDES).task.model
    assert {model.predict({"offers": [0, 1, 2], "action": 0})["action"] for _ in range(30)} == {0}


@pytest.mark.parametrize(("step", "kinds"), [(10, set()), (-10, {"shift"})])
def test_only_rewards_that_fall_raise_an_alert(step, kinds):
    noise = np.random.default_rng(0).normal(50, 2, 9000).tolist()
    records = [r | {"y": noise[n] + step * (n > 6000)} for n, r in enumerate(logged(9000))]
    assert {alert["kind"] for alert in run(records, **DECIDES).alerts} == kinds


def test_a_list_without_commas_is_not_read_as_one_name():
    assert "not a list" in run([{"offers": "['a' 'b']"}], **DECIDES).reasons[0]


def test_the_value_moves_with_the_rewards_origin():
    values = [
        run([r | {"y": r["y"] + origin} for r in logged(500)], **DECIDES).summary["policy_value"]
        for origin in (2.0, 1e6)
    ]
    assert values[1]["estimate"] - 1e6 == pytest.approx(values[0]["estimate"] - 2, abs=0.1)
    assert values[1]["upper"] - values[1]["lower"] < 0.4


@pytest.mark.parametrize("logs", [{}, {"action": "a", "propensity": 0.5}])
def test_a_replay_warns_if_no_record_says_what_earned_a_reward(logs, tmp_path, caplog):
    lines = [json.dumps(r) for r in ({"id": 1, "offers": ["a", "b"]} | logs, {"id": 1, "y": 1})]
    (file := tmp_path / "log.jsonl").write_text("\n".join(lines))
    replay(file, tmp_path / "out", target="y", id="id", **DECIDES)
    assert ("this replay drew" in caplog.text) == (not logs)


@pytest.mark.parametrize("spelling", ["0,1,2,3", "[0, 1, 2, 3]", "['0', '1', '2', '3']", None])
def test_a_table_gives_what_records_do(spelling, tmp_path):
    table, file = pl.DataFrame(logged(50)), tmp_path / ("log.csv" if spelling else "log.parquet")
    table.with_columns(offers=pl.lit(spelling)).write_csv(
        file
    ) if spelling else table.write_parquet(file)
    replay(file, tmp_path / "out", target="y", **DECIDES)
    means = [decision["mean"] for decision in read_lines(tmp_path / "out" / "predictions.jsonl")]
    assert means == run(logged(50), **DECIDES).means()


def test_without_candidates_they_are_the_actions_seen():
    records = [{"x": 1}, {"arm": "a", "y": 0}, {"x": 1}, {"arm": 2, "y": 1}, {"x": 1}]
    result = run(records, 2, [2, 4], action="arm")
    assert [p["ranking"] for p in result.predictions] == [["a"], ["a"], [2, "a"], [2, "a"]]
    assert "no earlier one had" in result.reasons[0]
    assert "with a propensity" in result.summary["policy_value"]["reason"]


@pytest.mark.parametrize("shape", bandits.LOGS.values(), ids=bandits.LOGS)
def test_the_interval_holds_the_policys_true_value(shape):
    found = [bandits.value_and_truth(seed, rows=600, **shape) for seed in range(20)]
    given = [(value, truth) for value, truth in found if value["estimate"] is not None]
    assert len(given) >= 10 and np.mean([v["lower"] <= t <= v["upper"] for v, t in given]) >= 0.8


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"offers": [0, 1, 2, 3, "never"]}, "never tried"),
        ({"propensity": 0.1}, "too small"),
        ({"y": True}, "the same"),
    ],
)
def test_a_log_that_cannot_tell_gives_no_value(change, reason):
    value = run([r | change for r in logged(2000)], **DECIDES).summary["policy_value"]
    assert value["estimate"] is None and reason in value["reason"] and value["logged"] > 0.3


@pytest.mark.data
def test_on_hillstroms_trial_it_is_worth_nearly_the_best_email(tmp_path):
    file, ignored = DATA / "logs" / "hillstrom_email.csv.gz", "conversion,spend"
    value = replay(file, tmp_path, target="visit", action="segment", ignore=ignored)["policy_value"]
    assert value["logged"] + 0.02 < value["lower"] < 0.183 < value["upper"] + 0.005


def test_a_copy_of_a_bandit_goes_on_alike():
    def play(bandit, world):
        for n in range(50):
            x, offered, _ = world.step(n)
            yield (decision := bandit.decide(x, offered))
            bandit.learn_one(x, decision["action"], world.random.random())

    list(play(bandit := Bandit(3), bandits.Passing(0)))
    copy = pickle.loads(pickle.dumps(bandit))
    assert list(play(copy, bandits.Passing(1))) == list(play(bandit, bandits.Passing(1)))


def test_a_bandit_refuses_what_a_job_would():
    with pytest.raises(InputError, match="no candidates"):
        Bandit().decide({}, [])
    with pytest.raises(InputError, match="a reward must be"):
        Bandit().learn_one({}, "a", None)
    with pytest.raises(InputError, match="beyond"):
        Bandit().decide({"x": 1e99}, ["a"])


@pytest.mark.parametrize(
    "options", [{"model": "bayes"}, {"weight": "w"}, {"target_type": "classes"}]
)
def test_options_that_do_not_suit_are_refused(options):
    with pytest.raises(SettingsError):
        configure(target="y", **DECIDES, **options)

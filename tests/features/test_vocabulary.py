import numpy as np
import pytest

from streamreg.features import hashing, vocabulary
from tests.support.pipeline import linear, run


def features(result):
    return [feature.name for feature in result.task.model.layout.features]


def test_a_small_category_is_exactly_one_hot():
    random = np.random.default_rng(0)
    codes, y = random.integers(30, size=400), random.normal(size=400)
    records = [{"c": f"v{c}", "y": t} for c, t in zip(codes, y.tolist(), strict=True)]
    weights = run(records, model="ridge", l2=2, intercept=False).weights()[None]["weights"]
    assert weights == pytest.approx(
        {f"c=v{c}": y[codes == c].sum() / (2 + sum(codes == c)) for c in range(30)}
    )


def test_a_panel_whose_members_take_turns_is_not_taken_for_an_id():
    result = run([record | {"city": f"c{i % 46}"} for i, record in enumerate(linear(200))])
    assert (len(features(result)), result.notices) == (3 + 46 + 1, [])


def test_a_forgotten_id_is_pointed_out_and_costs_little():
    records = linear(100_000)
    result = run([record | {"uuid": f"u{i}"} for i, record in enumerate(records)], 10_000)
    result.task.checkpoint()
    assert len(features(result)) == 3 + vocabulary.AT_SIGHT_WITHOUT_REPEATS + 1
    assert sum(map(len, result.task.store.values())) < 100_000
    assert result.notices == [
        "'uuid' looks like an id or free text, as no value repeats: --ignore it"
    ]
    assert result.summary["mae"] < 1.02 * run(records, 10_000).summary["mae"]


def test_a_common_value_earns_a_feature_however_late_it_comes():
    rare = [{"c": f"v{i // 2}", "y": 0} for i in range(3000)]
    mixed = [{"c": "new" if i % 10 == 0 else f"w{i}", "y": 0} for i in range(200)]
    names = features(run(rare + mixed, model="lms"))
    assert names[-2:] == ["c=(other)", "c=new"] and len(names) == vocabulary.AT_SIGHT + 3


def test_a_declared_category_has_more_values_but_still_a_bound():
    result = run([{"c": i // 10, "y": 0} for i in range(4000)], categorical="c", model="lms")
    assert len(features(result)) == vocabulary.MOST_VALUES + 2


def test_sparse_bpm_tells_thousands_of_values_apart():
    records = [{"c": f"v{i % 5000}", "y": i % 2 == 0} for i in range(20_000)]
    result = run(records, 5000, model="sparse-bpm")
    last = [p["probability"] for p in result.predictions[-5000:]]
    assert np.mean([(p > 0.5) == (i % 2 == 0) for i, p in enumerate(last)]) > 0.99
    weights = result.weights()[None]["weights"]
    assert weights["c=v0"] > 0 > weights["c=v1"]


def test_features_that_would_share_a_name_are_kept_apart():
    result = run([{"intercept": 2, "c": "a", "c=a": 3, "y": 1}], model="lms")
    assert features(result) == ["intercept", "c=a", "intercept'", "c=a'"]


def test_the_table_agrees_with_a_dict_when_hashes_collide():
    random, known = np.random.default_rng(0), {}
    table = hashing.table_of(np.zeros(0, np.int64), np.zeros(0, np.int64), 24)
    pool = np.array([(len(table) - 2 + i % 5) + len(table) * (i - 12) for i in range(24)])
    for step, hashed in enumerate(random.choice(pool[pool != 0], 2000).tolist()):
        if known.pop(hashed, None) is None:
            hashing.put(table, hashed, known.setdefault(hashed, step))
        else:
            hashing.remove(table, hashed)
        assert hashing.get_all(table, pool).tolist() == [
            known.get(h, hashing.MISSING) for h in pool
        ]

import numpy as np
import pytest

from streamreg import hashing
from streamreg.features import tallies
from streamreg.model.weights import named
from tests.support.pipeline import linear, run


def features(result):
    return named(result.task.model)[0]


def test_a_small_category_is_exactly_one_hot():
    random = np.random.default_rng(0)
    codes, y = random.integers(30, size=400), random.normal(size=400)
    records = [{"c": f"v{c}", "y": t} for c, t in zip(codes, y.tolist(), strict=True)]
    weights = run(records, model="ridge", l2=2, intercept=False).weights()[None]["weights"]
    assert weights == pytest.approx(
        {f"c=v{c}": y[codes == c].sum() / (2 + sum(codes == c)) for c in range(30)}
    )


def test_a_panel_whose_members_take_turns_is_not_taken_for_an_id():
    records = [record | {"city": f"c{i % 46}"} for i, record in enumerate(linear(200))]
    result = run(records, model="adaptive")
    assert run(records).notices == []
    assert (len(features(result)), result.notices) == (3 + 46 + 1, [])


def test_a_forgotten_id_is_pointed_out_and_costs_little():
    records = linear(100_000)
    with_ids = [record | {"uuid": f"u{i}"} for i, record in enumerate(records)]
    result = run(with_ids, 10_000, model="adaptive")
    result.task.checkpoint()
    assert len(features(result)) == 3 + tallies.AT_SIGHT_WITHOUT_REPEATS + 1
    assert sum(map(len, result.task.store.values())) < 100_000
    assert result.notices == [
        "'uuid' looks like an id or free text, as no value repeats: --ignore it"
    ]
    assert result.summary["mae"] < 1.02 * run(records, 10_000, model="adaptive").summary["mae"]


def test_forgotten_ids_do_the_default_no_harm_and_a_whole_number_is_pointed_out():
    records = linear(10_000)
    result = run([record | {"uuid": f"u{i}", "row": i} for i, record in enumerate(records)])
    assert any("'row' looks like an id" in notice for notice in result.notices)
    assert result.summary["mae"] < 1.02 * run(records).summary["mae"]


def test_a_common_value_earns_a_feature_however_late_it_comes():
    rare = [{"c": f"v{i // 2}", "y": 0} for i in range(3000)]
    mixed = [{"c": "new" if i % 10 == 0 else f"w{i}", "y": 0} for i in range(200)]
    names = features(run(rare + mixed, model="lms"))
    assert names[-2:] == ["c=(other)", "c=new"] and len(names) == tallies.AT_SIGHT + 3


def test_a_declared_category_has_more_values_but_still_a_bound():
    result = run([{"c": i // 10, "y": 0} for i in range(4000)], categorical="c", model="lms")
    assert len(features(result)) == tallies.MOST_VALUES + 2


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


@pytest.mark.parametrize("place", [0, 3, 800])
@pytest.mark.parametrize("crowd", [[0.5] * 1536, {f"k{i}": "v" for i in range(300)}], ids=len)
def test_one_record_with_a_crowd_of_fields_costs_only_itself(place, crowd):
    records = linear(1600)
    odd = [r | {"z": crowd} if i == place else r for i, r in enumerate(records)]
    result, clean = run(odd, model="ridge"), run(records, model="ridge")
    result.task.checkpoint()
    assert (features(result), result.summary["learned"]) == (features(clean), 1600)
    assert result.means()[tallies.TRIAL :] == clean.means()[tallies.TRIAL :]
    assert sum(map(len, result.task.store.values())) < 50_000


def test_a_wide_table_is_exact_from_its_first_row():
    x, y = np.random.default_rng(0).normal(size=(30, 100)), np.arange(30.0)
    records = [{"x": row, "y": t} for row, t in zip(x.tolist(), y.tolist(), strict=True)]
    weights = run(records, model="ridge", intercept=False).weights()[None]["weights"]
    assert list(weights.values()) == pytest.approx(np.linalg.solve(np.eye(100) + x.T @ x, x.T @ y))


def test_a_crowd_of_fields_that_stays_is_learned():
    x = np.random.default_rng(0).normal(size=(300, 50))
    later = [{"z": row, "y": 3 * row[49]} for row in x.tolist()]
    weights = run([{"y": 0.0}] * 20 + later, model="ridge").weights()[None]["weights"]
    assert weights["z.49"] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("lasting", [1, 10])
def test_fields_that_come_and_go_leave_the_model_bounded_and_the_user_is_told(lasting):
    records = [r | {f"f{i // lasting}": i} for i, r in enumerate(linear(4000))]
    late = [r | {"new": r["b"], "y": r["y"] + 5 * r["b"]} for r in linear(300, seed=1)]
    result = run(records + late, model="ridge")
    assert len(features(result)) < 80 and "new" in features(result)
    assert result.summary["learned"] == 4300 and "few others have" in result.notices[0]

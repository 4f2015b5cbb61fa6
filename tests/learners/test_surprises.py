"""Labels that a model did not expect. It neither locks nor forgets, and keeps to each scale."""

import json

import numpy as np
import polars as pl
import pytest

from streamreg import backtest
from streamreg.estimators import Classifier
from streamreg.learners.auto.layers.frame import Frame
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.common import table
from tests.support.data import data_file
from tests.support.pipeline import run
from tests.support.streams import coverage, mae, predicted

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("model", ["adaptive", "auto"])
HOUR, DAY = 3600.0, 86400.0


@both
@pytest.mark.parametrize("first", [(30, 60), (1, 2), (0.01, 0.02)])
def test_labels_that_were_nearly_all_zero_do_not_lock_the_model(model, first):
    random = np.random.default_rng(0)
    y = (random.random(9000) < 0.1) * random.uniform(20, 80, 9000)
    y[:3000] = 0
    y[[40, 70]] = first
    out = predicted(random.normal(size=(len(y), 2)), y, model=model)
    assert out["mean"][3600:4300].mean() == pytest.approx(5, rel=0.35)
    assert out["mean"][6000:].mean() == pytest.approx(5, rel=0.15)


@both
@pytest.mark.parametrize("seed", range(3))
def test_one_label_in_five_hundred_is_part_of_the_mean(model, seed):
    random = np.random.default_rng(seed)
    y = (random.random(40_000) < 0.002) * random.uniform(20, 80, 40_000)
    out = predicted(random.normal(size=(len(y), 2)), y, model=model)
    assert out["mean"][20_000:].mean() == pytest.approx(y.mean(), rel=0.35)


@pytest.mark.parametrize("unit", [0.01, 1, 1e6])
def test_rare_amounts_are_learned_after_so_many_zeros_that_they_passed_for_noes(unit):
    random = np.random.default_rng(0)
    y = (random.random(40_000) < 0.002) * random.uniform(20, 80, 40_000) * unit
    y[:3000] = 0
    out = predicted(random.normal(size=(len(y), 2)), y)
    assert out["mean"][20_000:].mean() == pytest.approx(y[3000:].mean(), rel=0.2)


def test_the_few_events_of_a_far_larger_key_are_learned():
    sizes, shares = np.r_[np.ones(11), 40], []
    for random in map(np.random.default_rng, range(8)):
        keys = random.integers(len(sizes), size=20_000)
        y = (random.random(len(keys)) < 0.004) * sizes[keys] * random.gamma(4, 0.25, len(keys))
        rows = zip(keys.tolist(), random.normal(size=len(y)), y, strict=True)
        said = run([{"k": k, "x": x, "y": own} for k, x, own in rows], 2000, key="k").means()
        shares.append(np.mean(said[16_000:], where=keys[16_000:] == 11) / (0.004 * 40))
    assert np.median(shares) > 1 / 3  # it has had some five events, so it is rightly shrunk


def test_rare_events_that_no_line_can_foresee_are_left_to_the_trees():
    random = np.random.default_rng(0)
    chance = np.where(abs(x := random.normal(size=30_000)) > 2.5, 0.8, 0.001)
    y = (random.random(len(x)) < chance) * random.gamma(4, 0.25, len(x))
    said = run([{"x": a, "y": own} for a, own in zip(x, y, strict=True)], 2000).means()
    assert np.std((said - chance)[15_000:]) < 0.6 * chance.std()


def test_a_lasting_change_of_the_amounts_leaves_zeros_at_zero():
    random = np.random.default_rng(0)
    y = (random.random(12_000) < 0.2) * random.normal(50, 2, 12_000)
    y[4000:] += (y[4000:] > 0) * random.normal(500, 2, 8000)
    records = [{"x": x, "y": own} for x, own in zip(random.normal(size=len(y)), y, strict=True)]
    result = run(records, 2000)
    assert result.task.model.keys.shared[Frame].stream["origin"] == 0
    assert np.mean(result.means()[9000:]) == pytest.approx(110, rel=0.1)


@both
@pytest.mark.parametrize("factor", [10, -1000])
def test_a_new_key_of_another_scale_leaves_the_others_unharmed(model, factor):
    random = np.random.default_rng(0)
    keys, x = random.integers(500, size=16_300), random.normal(size=(16_300, 2))
    y = 20 + 4 * random.normal(size=500)[keys] + 2 * x[:, 0] + random.normal(size=len(x))
    odd, after = np.s_[15_000:15_300], np.s_[15_300:]
    calm = predicted(x, y, model=model, keys=keys)
    keys[odd], y[odd] = -1, factor * y[odd]
    out = predicted(x, y, model=model, keys=keys)
    assert mae(out[after], y[after]) < 1.1 * mae(calm[after], y[after])
    assert mae(out[15_200:15_300], y[15_200:15_300]) < 0.3 * abs(20 * factor)


@both
@pytest.mark.parametrize("factor", [5, 0, 0.02])
def test_after_one_unusual_day_the_shops_are_back_on_the_next(model, factor):
    random = np.random.default_rng(0)
    day, keys = np.divmod(np.arange(42 * 400), 400)
    x = random.normal(size=(len(day), 1))
    y = random.uniform(20, 60, 400)[keys] + 2 * x[:, 0] + 3 * random.normal(size=len(day))
    calm, after = predicted(x, y, model=model, keys=keys, times=day * DAY), day == 41
    y[day == 40] *= factor
    out = predicted(x, y, model=model, keys=keys, times=day * DAY)
    assert mae(out[after], y[after]) < 1.25 * mae(calm[after], y[after])


@both
@pytest.mark.parametrize("usual", [100, -300])
def test_a_sale_that_a_field_announces_is_learned_from_the_first_sales(model, usual):
    hour = np.arange(14 * 24 * 6)
    sale = hour // 24 % 14 == 13
    y = usual + 900 * sale + 10 * np.random.default_rng(0).normal(size=len(hour))
    out, later = predicted(sale[:, None], y, model=model, times=hour * HOUR), hour >= 14 * 24 * 2
    assert mae(out[later & sale], y[later & sale]) < 50
    assert mae(out[later & ~sale], y[later & ~sale]) < 11


@pytest.mark.parametrize("sign", [1, -1])
def test_keys_from_one_to_ten_thousand_are_each_predicted_in_their_own_scale(sign):
    random = np.random.default_rng(0)
    keys, x = random.integers(200, size=15_000), random.normal(size=(15_000, 2))
    mean = sign * np.geomspace(1, 10_000, 200)[keys] * np.exp(x[:, 0] / 5)
    y = mean * (1 + 0.1 * random.normal(size=len(x)))
    out = predicted(x, y, keys=keys)
    for tenth in range(10):
        part = (keys // 20 == tenth) & (np.arange(len(x)) > 7500)
        assert np.abs(out["mean"] / mean - 1)[part].mean() < 0.1
        assert 0.84 < coverage(out[part], y[part]) < 0.96


def test_each_category_is_covered_whatever_its_noise():
    random = np.random.default_rng(0)
    x = np.c_[random.integers(3, size=9000), random.normal(size=9000)]
    y = 10 * x[:, 1] + np.array([1, 5, 2])[x[:, 0].astype(int)] * random.normal(size=len(x))
    out, later = predicted(x, y, categorical="x0"), np.arange(len(x)) > 2000
    for kind in range(3):
        part = later & (x[:, 0] == kind)
        assert coverage(out[part], y[part]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("ever", [False, True], ids=["never before", "now and then"])
@pytest.mark.parametrize("curved", [False, True])
def test_a_record_that_lacks_the_strongest_field_gets_a_wide_interval(ever, curved):
    random = np.random.default_rng(0)
    x = random.normal(size=(7000, 3))
    y = 10 * (np.abs(x[:, 0]) if curved else x[:, 0]) + x[:, 1] + random.normal(size=len(x))
    asked, given = np.arange(len(x)) >= 6000, y.copy()
    x[asked | (ever & (random.random(len(x)) < 0.05)), 0], given[asked] = np.nan, np.nan
    assert 0.8 < coverage(predicted(x, given)[asked], y[asked]) < 0.97


def test_random_walks_are_forecast_at_their_last_value_and_ever_less_surely():
    random, days, walks = np.random.default_rng(0), 200, 30
    y = 100 + np.cumsum(random.normal(size=(days + 3, walks)), axis=0)
    day, keys = np.divmod(np.arange(y.size), walks)
    given = np.where(day < days, y.ravel(), np.nan)
    out = predicted(np.zeros((y.size, 0)), given, keys=keys, times=day * DAY)
    ahead = out.reshape(y.shape)[days:]
    assert np.abs(ahead["mean"] - y[days - 1]).mean(axis=1).max() < 0.5
    widths = (ahead["upper"] - ahead["lower"]).mean(axis=1)
    assert widths == pytest.approx(2 * 1.645 * np.sqrt([1, 2, 3]), rel=0.2)


@pytest.mark.parametrize(("origin", "scale"), [(0, 60), (0, 1 / 60), (1e4, 1)])
def test_after_a_lasting_change_of_unit_the_curves_are_still_known(origin, scale):
    random = np.random.default_rng(0)
    x = random.normal(size=(8000, 2))
    y = 30 + 10 * np.abs(x[:, 0]) + random.normal(size=len(x))
    calm = predicted(x, y)
    changed = np.where(np.arange(len(x)) < 5000, y, origin + scale * y)
    out, after = predicted(x, changed), np.s_[6100:]
    assert mae(out[after], changed[after]) / scale < 1.15 * mae(calm[after], y[after])


@pytest.mark.parametrize("most_keys", [None, 7])
def test_what_zeros_and_ones_have_taught_is_kept_when_twos_follow(most_keys):
    """The shops that are asked about had their last label long before the change."""
    random, rows = np.random.default_rng(0), np.arange(5060)
    shops, x = random.integers(20, size=len(rows)) + 20 * (rows >= 3500), random.normal(size=5060)
    chance = np.where(shops % 2, 0.75, 0.25) + 0.15 * np.tanh(x)
    y = np.where(rows < 5000, random.random(len(rows)) < chance, 2)
    columns = zip(shops.tolist(), x.tolist(), y.tolist(), strict=True)
    records = [{"k": k, "x": v, "y": label} for k, v, label in columns]
    asked = [{"k": k, "x": v} for k in range(20) for v in (-1.0, 1.0)]
    stream = records + records[4000:4500] + asked
    result = run(stream, key="k", max_keys=most_keys)
    said = result.predictions[-len(asked) :]
    assert result.task.model.target.name == "number" and min(p["version"] for p in said) > 100
    truth = [(0.75 if r["k"] % 2 else 0.25) + 0.15 * np.tanh(r["x"]) for r in asked]
    assert np.abs(np.array([p["mean"] for p in said]) - truth).mean() < 0.1
    assert run(stream, 700, [4000, 5040, 5300], key="k").lines == result.lines


def test_many_classes_with_few_labels_each_are_told_apart_as_by_the_nearest_centroid():
    random = np.random.default_rng(0)
    classes = random.integers(100, size=2000)
    x = random.normal(size=(100, 16))[classes] + 0.8 * random.normal(size=(2000, 16))
    centroids = np.array([x[:1000][classes[:1000] == k].mean(axis=0) for k in range(100)])
    nearest = ((x[1000:, None] - centroids) ** 2).sum(axis=2).argmin(axis=1)
    said = Classifier().learn_many(x, [f"c{k}" for k in classes])["class"]
    hits = [name == f"c{k}" for name, k in zip(said[1000:], classes[1000:], strict=True)]
    assert np.mean(hits) > np.mean(nearest == classes[1000:]) - 0.01


def test_the_trees_still_know_a_category_after_others_have_been_evicted(monkeypatch):
    """All shops have the same mean, so only a shop's identity tells which way x acts."""
    random, rows = np.random.default_rng(0), np.arange(12_000)
    shops, x = random.integers(8, size=len(rows)) + 8 * (rows >= 2000), random.normal(size=12_000)
    y = np.where(shops % 2, 3, -3) * x + random.normal(size=len(rows))
    columns = zip(shops.tolist(), x.tolist(), y.tolist(), strict=True)
    records = [
        {"shop": f"s{shop}", "x": v, "y": label, "users": [f"u{i // 2}", f"v{i // 2}"]}
        for i, (shop, v, label) in enumerate(columns)
    ]
    monkeypatch.setattr(table, "_MOST_BYTES", 1)
    result = run(records, categorical="users")
    encoding = result.task.model.keys.shared[TargetEncoding]
    assert encoding.table.size < encoding.serials - 4000
    errors = np.abs(np.array(result.means()) - y)[7000:]
    assert errors.reshape(-1, 250).mean(axis=1).max() < 1.25


@pytest.mark.parametrize("share", [0.7, 0.0])
def test_a_bad_day_of_late_yeses_and_noes_is_not_expected_again_a_week_later(share):
    random = np.random.default_rng(0)
    day, x = np.arange(16_000) / 400, random.normal(size=16_000)
    chance = 1 / (1 + 4 * np.exp(-x / 2))
    y = random.random(len(x)) < np.where(day.astype(int) == 28, share, chance)
    records = [{"t": t, "x": a, "y": b} for t, a, b in zip(*listed(day * DAY, x, y), strict=True)]
    said = np.array([p["probability"] for p in run(records, time="t", delay="1d").predictions])
    for later in range(31, 38):
        today = day.astype(int) == later
        assert said[today].mean() == pytest.approx(chance[today].mean(), rel=0.3)


def test_a_lasting_change_in_the_share_of_yeses_is_followed_at_once_and_then_learned():
    random = np.random.default_rng(0)
    x, after = random.normal(size=12_000), np.arange(12_000) >= 6000
    chance = 1 / (1 + np.exp(np.where(after, -1 + 2 * x, 3 - x)))
    y = random.random(len(x)) < chance
    records = [{"x": a, "y": b} for a, b in zip(*listed(x, y), strict=True)]
    said = np.array([p["probability"] for p in run(records).predictions])
    assert said[6100:6500].mean() == pytest.approx(chance[6100:6500].mean(), abs=0.1)
    assert np.abs(said - chance)[9000:].mean() < 0.05


def test_keys_of_any_size_are_predicted_in_their_own_scale_when_labels_have_both_signs():
    random = np.random.default_rng(0)
    keys, x = random.integers(20, size=12_000), random.normal(size=(12_000, 2))
    size = np.geomspace(1, 1000, 20)[keys]
    mean = size * (3 * x[:, 0] - x[:, 1])
    out = predicted(x, mean + size * random.normal(size=len(x)), keys=keys)
    for quarter in range(4):
        part = (keys // 5 == quarter) & (np.arange(len(x)) > 6000)
        assert (np.abs(out["mean"] - mean) / size)[part].mean() < 0.6


def listed(*arrays):
    return [array.tolist() for array in arrays]


def test_no_answer_is_so_small_that_a_reader_of_json_refuses_it():
    random = np.random.default_rng(0)
    y = (random.random(3000) < 0.004) * random.gamma(4, 10, 3000)
    means = predicted(random.normal(size=(3000, 1)), y, keys=random.integers(20, size=3000))["mean"]
    assert not ((means != 0) & (np.abs(means) < np.finfo(float).tiny)).any()


@pytest.mark.data
def test_a_surge_is_followed_however_far_it_goes():
    tweets = pl.read_csv(data_file("suite/tweet_volume.csv.gz"))
    key = json.loads(data_file("suite/index.json").read_text())["tweet_volume"]["key"]
    said = backtest(tweets, target="y", time="time", key=key).predictions["mean"]
    after_peaks = tweets.with_columns(said).filter(pl.col("y").shift().over(key) > 7000)
    assert len(after_peaks) > 2 and after_peaks["mean"].min() > 2000

from collections import Counter

import numpy as np
import pytest

from streamreg.pipeline.join import index
from tests.support.pipeline import linear, messy, run

EXACT = {"model": "bayes", "alpha": 1, "beta": 1, "intercept": False}
DAY = 86400


def counts(result, *names):
    return [result.summary[name] for name in names]


def test_labels_that_come_late_twice_first_or_never_are_all_counted():
    records = [{"id": name, "x": x, "t": 0} for name, x in zip("ABC", (1, 2, 3), strict=True)]
    records += [{"id": "B", "y": 4}, {"id": "A", "y": 2}, {"id": "A", "y": 99}, {"id": "D", "y": 8}]
    records += [{"id": "D", "x": 4, "t": 1}] + [{"x": 0, "t": 8 * DAY}] * 5
    result = run(records, id="id", time="t", **EXACT)
    assert counts(result, "learned", "labels_corrected", "expired", "waiting") == [3, 1, 1, 0]
    assert [p["id"] for p in result.predictions[:4]] == list("ABCD")
    assert result.weights()[None]["weights"]["x"] == pytest.approx((8 + 2 + 32) / (1 + 4 + 1 + 16))


def test_the_score_is_that_of_the_prediction_that_was_issued():
    records = [{"id": 1, "x": 1}, {"id": 2, "x": 1, "y": 10}, {"id": 1, "y": 10}]
    for batch in (1, 3):
        assert run(records, batch, id="id", **EXACT).summary["warm_up"]["mae"] == 10


@pytest.mark.parametrize("extra", [{"x": 1}, {"x": "oops"}, {"note": "hello"}, {"t": "soon"}])
def test_a_label_is_a_label_whatever_else_it_holds(extra):
    label = {"id": 7, "y": 2} | extra
    result = run([{"id": 7, "x": 1}, label, label], id="id", time="t", **EXACT)
    assert counts(result, "predicted", "learned", "rejected", "labels_repeated") == [1, 1, 0, 1]
    assert result.weights()[None]["weights"] == {"x": pytest.approx(1)}


def test_a_record_on_a_labels_topic_waits_even_if_it_has_features():
    records = [{"id": 1, "x": 5, "y": 2}, {"id": 1, "x": 1}, {"id": 2}, {"y": 1}]
    result = run(records, labels={0, 2, 3}, id="id", **EXACT)
    assert result.reasons == {2: "a label needs the target", 3: "a label needs the --id field"}
    assert result.weights()[None]["weights"] == {"x": pytest.approx(1)}


def test_ids_join_however_they_are_spelt_and_keep_their_spelling():
    big = 2**63 + 1
    features = [{"id": i, "x": 1} for i in (1, "2", "007", big, big + 1, 'a"b')]
    labels = [{"id": i, "y": 1} for i in ("1", 2.0, 7, big)]
    result = run(features + labels, id="id", **EXACT)
    assert [p["id"] for p in result.predictions] == [r["id"] for r in features]
    assert counts(result, "learned", "waiting", "labels_waiting") == [3, 3, 1]


@pytest.mark.parametrize("place", [0, 5, 20])
@pytest.mark.parametrize("stray", ["2099-01-01T00:00:00Z", "1970-01-01"])
def test_one_stray_date_expires_no_other_record(place, stray):
    records = [{"id": i, "x": 1, "t": f"2026-03-01T00:{i:02}:00Z"} for i in range(20)]
    records.insert(place, {"id": "stray", "x": 1, "t": stray})
    records += [{"id": i, "y": 1, "t": "2026-03-01T03:00:00+01:00"} for i in range(20)]
    assert run(records, id="id", time="t", **EXACT).summary["learned"] == 20


def test_a_record_from_the_future_does_not_keep_others_from_expiring():
    records = [{"id": "stray", "x": 1, "t": "2099-01-01"}]
    records += [{"id": i, "x": 1, "t": 1.7e9 + i * DAY} for i in range(60)]
    assert run(records, id="id", time="t", **EXACT).summary["expired"] > 30


def test_the_cap_expires_the_oldest_and_the_user_hears_of_labels_that_come_too_late():
    records = [{"id": i, "x": 1} for i in range(5)] + [{"id": i, "y": 1} for i in range(5)]
    result = run(records, id="id", max_waiting=3, **EXACT)
    assert counts(result, "learned", "expired", "labels_too_late") == [3, 2, 2]
    assert "after their features have expired" in result.notices[0]


def by_the_book(records, most):
    """The join, in plain Python: the learned (x, y) pairs and the counts."""
    waiting, left, learned, tally = {}, {}, [], Counter()
    for record in records:
        i, held = record["id"], waiting.get(record["id"], {})
        if "y" in record and "x" in held:
            learned += [(x, record["y"]) for x in waiting.pop(i)["x"]]
            left[i] = "labels_corrected"
        elif "y" in record and (i in left or held):
            tally[left.get(i, "labels_corrected")] += 1
        elif "y" in held:
            learned.append((record["x"], waiting.pop(i)["y"]))
            left[i] = "labels_corrected"
        elif "y" in record:
            waiting[i] = record
        else:
            xs = [*waiting.pop(i, {}).get("x", ()), record["x"]]
            if len(xs) > min(8, most):
                del xs[1]
                tally["replaced"] += 1
            left.pop(i, None)
            waiting[i] = record | {"x": xs}
        while sum(len(each.get("x", [0])) for each in waiting.values()) > most:
            oldest = waiting.pop(next(iter(waiting)))
            tally["expired" if "x" in oldest else "labels_expired"] += len(oldest.get("x", [0]))
            left |= {oldest["id"]: "labels_too_late"} if "x" in oldest else {}
    return np.array(learned), tally


@pytest.mark.parametrize(("seed", "most"), [(0, 5), (1, 100), (2, 1000)])
def test_the_join_agrees_with_a_plain_one(seed, most):
    random = np.random.default_rng(seed)
    records = [
        {
            "id": int(random.integers(i // 4, i // 4 + 2 * most)),
            "xy"[random.integers(2)]: random.normal(),
        }
        for i in range(8000)
    ]
    result = run(records, 700, (3000,), id="id", max_waiting=most, **EXACT)
    pairs, tally = by_the_book(records, most)
    x, y = pairs.T
    assert {name: result.summary[name] for name in tally} == tally
    assert result.summary["learned"] == len(x)
    assert result.weights()[None]["weights"]["x"] == pytest.approx(x @ y / (1 + x @ x))


def test_only_so_many_finished_ids_are_remembered():
    count = index.REMEMBERED + 10
    records = [r for i in range(count) for r in (b'{"id":%d,"x":1}' % i, b'{"id":%d,"y":1}' % i)]
    result = run([*records, {"id": 9, "y": 1}, {"id": 10, "y": 1}], 100_000, id="id", model="lms")
    assert counts(result, "learned", "labels_repeated", "labels_waiting") == [count, 1, 1]


@pytest.mark.parametrize("seed", range(3))
def test_every_record_is_accounted_for(seed):
    records = messy(400, seed)
    result = run(records, 50, id="id", time="t", expire_after="30m", model="lms")
    summary = result.summary
    assert (len(result.predictions), len(result.rejected)) == (
        summary["predicted"],
        summary["rejected"],
    )
    fates = sum(count for name, count in summary.items() if name.startswith("labels_"))
    assert len(records) == fates + sum(counts(result, "predicted", "rejected", "tombstones"))
    assert summary["predicted"] == sum(counts(result, "learned", "waiting", "expired", "replaced"))


@pytest.mark.parametrize(("delay", "lag"), [("0", 0), ("3", 3), ("4m", 3)])
def test_a_delay_equals_labels_that_really_come_late(delay, lag):
    table = [record | {"t": 60 * i} for i, record in enumerate(linear(80))]
    stream = []
    for i, record in enumerate(table):
        stream.append({name: value for name, value in record.items() if name != "y"} | {"id": i})
        stream += [{"id": i - lag, "y": table[i - lag]["y"]}] if i >= lag else []
    assert run(table, 9, time="t", delay=delay).means() == run(stream, id="id", time="t").means()


def test_a_stray_date_frees_no_delayed_label():
    table = [record | {"t": 1.7e9 + 60 * i} for i, record in enumerate(linear(40))]
    table[20]["t"] = "2099-01-01"
    versions = [p["version"] for p in run(table, time="t", delay="10m").predictions]
    assert versions[20] == versions[19] == 10 and versions[-1] == 30


@pytest.mark.parametrize(
    ("wrong", "count"), [("2099-01-01", 8), ("2099-01-01", 900), ("2026-05-01", 60)]
)
def test_a_burst_of_wrong_dates_expires_nothing(wrong, count):
    records = [{"id": i, "x": 1, "t": 1772323200 + i} for i in range(3000)]  # March 2026
    records += [{"id": f"w{i}", "x": 1, "t": wrong} for i in range(count)]
    records += [{"id": i, "y": 1, "t": 1772330000} for i in range(3000)]
    assert counts(run(records, id="id", time="t", model="lms"), "learned", "expired") == [3000, 0]


def test_a_leap_in_time_that_lasts_is_believed():
    records = [{"id": i, "x": 1, "t": 1.7e9 + i + 30 * DAY * (i >= 300)} for i in range(400)]
    assert counts(run(records, id="id", time="t", model="lms"), "expired", "waiting") == [300, 100]


@pytest.mark.parametrize("lead", [0, 5])
@pytest.mark.parametrize("extra", [{"status": "done"}, {"took": 3, "city": "A"}])
def test_labels_with_fields_of_their_own_that_come_first_are_joined(lead, extra):
    table, records = linear(500), []
    for i in range(500 + lead):
        records += [{"id": i, "y": table[i]["y"]} | extra] if i < 500 else []
        if (j := i - lead) >= 0:
            records.append({"id": j, "a": table[j]["a"], "b": table[j]["b"], "city": "A"})
    result = run(records, 7, (3,), id="id")
    # Nothing can tell the first labels from whole samples, until their features have come.
    assert counts(result, "predicted", "learned", "waiting") == [501 + lead, 501 + lead, 0]
    assert result.summary["recent"]["mae"] < 0.2


def test_an_id_that_is_used_again_for_like_records_joins_nothing():
    records = [{"id": 1, "x": 1, "z": 2, "y": 5}, {"id": 1, "x": 1, "z": 3}] * 3
    assert counts(run(records, id="id", **EXACT), "predicted", "labels_joined") == [4, 2]

"""--entity. The truth is each feature's definition, summed over all of an entity's records."""

import math
from contextlib import closing

import numpy as np
import pytest

from producers.payments import payments
from streamreg import LiveModel
from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.features import entities
from streamreg.model.span import Span
from tests.support import fraud
from tests.support.pipeline import TARGETS, curved, everything, messy, run, with_late_labels
from tests.support.workers import published, put, work

pytestmark = pytest.mark.slow

START = 1.7e9
CARDS = {"entity": "card", "time": "t"}


def paid(count, cards=5, seed=0):
    random, time, records = np.random.default_rng(seed), START, []
    for _ in range(count):
        time += round(random.exponential(900))
        card, country = f"c{random.integers(cards)}", f"n{random.geometric(0.4) % 12}"
        amount = round(random.lognormal(3), 2)
        record = {"t": time, "card": card, "country": country, "amount": amount}
        records.append(record | {"y": round(random.normal(), 3)})
    return records


@pytest.fixture
def seen(monkeypatch):
    """The features of each sample, by what it does and the number of its record."""
    found, step = {"predicted": {}, "learned": {}}, Span.step

    def spy(span):
        names = [feature.name for feature in span._model.vocabulary.features]
        rows = span.samples.block.heads["record"], span.events.flags, span.events.phi
        for record, flags, phi in zip(*rows, strict=False):
            for doing in ["predicted"] * (flags & 1) + ["learned"] * (flags >> 1 & 1):
                found[doing][record] = dict(zip(names, phi.tolist(), strict=True))
        step(span)

    monkeypatch.setattr(Span, "step", spy)
    return found


def test_each_feature_is_what_its_name_says(seen):
    records = paid(400)
    run(records, target_type="number", **CARDS)
    for n in range(100, 400):
        now, ours = records[n], seen["predicted"][n + 1]
        own = [r for r in records[:n] if r["card"] == now["card"]]
        ages, amounts = np.array([(now["t"] - r["t"], r["amount"]) for r in own]).T
        countries = [r["country"] for r in own]
        is_new = [countries.index(country) == k for k, country in enumerate(countries)]
        truth = {
            "records of this card in the last 10 minutes": np.exp(-ages / 600).sum(),
            "records of this card in the last 30 days": np.exp(-ages / 2_592_000).sum(),
            "time since this card's last record": ages[-1],
            "amount of this card in the last hour": np.exp(-ages / 3600) @ amounts,
            "amount beside this card's usual": (1 + now["amount"]) / (1 + amounts.mean()) - 1,
            "new values of country for this card in the last day": np.exp(-ages / 86400) @ is_new,
        }
        assert {k: math.expm1(ours[k]) for k in truth} == pytest.approx(truth, rel=1e-4, abs=1e-5)
        had = ours["time since this card first had this country"]
        if now["country"] in countries:
            age = ages[countries.index(now["country"])]
            assert 300 * (math.exp(had) - 2) == pytest.approx(age, abs=300)
        else:
            assert had == 0


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_a_late_label_is_learned_with_what_its_prediction_saw_and_moves_no_count(model, seen):
    records = with_late_labels(paid(200), 30)
    run(records, batch=25, restore_at=[160], model=model, id="id", target_type="number", **CARDS)
    late = {doing: dict(by_record) for doing, by_record in seen.items()}
    numbers = [n + 1 for n, record in enumerate(records) if "card" in record]
    for n in numbers[100:170]:
        assert late["predicted"][n].items() <= late["learned"][n].items()
    run(paid(200), model=model, target_type="number", **CARDS)
    name = "records of this card in the last day"
    counts = [late["predicted"][n][name] for n in numbers[100:]]
    assert counts == [seen["predicted"][n][name] for n in range(101, 201)]


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_an_entity_is_known_by_its_latest_labels_once_they_have_come(model, seen):
    records = [r | {"y": 9.0 * (r["card"] == "c0" and n > 150)} for n, r in enumerate(paid(300))]
    run(records, model=model, delay=50, target_type="number", **CARDS)
    own = [n for n, record in enumerate(records) if record["card"] == "c0" and n > 100]
    means = {n: seen["predicted"][n + 1]["y in this card's last 3 labels"] for n in own}
    assert all(mean == 0 for n, mean in means.items() if n <= 200) and means[own[-1]] > 6


@pytest.mark.parametrize(
    "options",
    [
        {"entity": "shop,colour", "time": "t"},
        {"entity": "shop", "key": "shop", "model": "bayes"},
        {"entity": "colour", "ignore": "colour", "time": "t", "model": "adaptive"},
    ],
    ids=str,
)
def test_batches_and_restarts_change_no_bit(options):
    records, options = messy(400), options | {"id": "id"}
    whole = run(records, **options)
    assert everything(whole) == everything(run(records, 7, [3, 50, 333], **options))
    assert whole.lines == run(records, 50, range(0, 700, 100), incremental=True, **options).lines


@pytest.mark.parametrize("kind", ["classes", "several"])
def test_it_serves_every_type_of_target(kind):
    plain, ours = (
        run(curved(500, kind), entity=e, **TARGETS[kind]).summary for e in (None, "shop")
    )
    loss = "log_loss" if kind == "classes" else "mae"
    assert ours[loss] == pytest.approx(plain[loss], rel=0.1) and ours["fields"]["shop"] == "entity"


def test_without_a_time_the_spans_are_of_records(seen):
    run([{"card": n % 2, "y": n % 3 / 2} for n in range(3)], entity="card", model="bayes")
    count = seen["predicted"][3]["records of this card in the last 600 records"]
    assert count == pytest.approx(math.log1p(math.exp(-2 / 600)))


def test_a_wrong_date_a_skip_and_a_rejected_record_leave_a_card_as_it_should_be(seen):
    times = [START + 60 * n for n in range(40)]
    records = [{"t": t, "card": "a", "y": n % 3 / 2} for n, t in enumerate(times)]
    records[5]["t"], records[30]["y"] = 4e9, "oops"
    result = run(records, model="bayes", skip=f"{times[20]}..{times[25]}", **CARDS)
    counted = np.delete(times, [*range(6), *range(20, 25), 30, 39])
    count = seen["predicted"][40]["records of this card in the last hour"]
    assert math.expm1(count) == pytest.approx(np.exp((counted - times[-1]) / 3600).sum(), rel=1e-5)
    assert list(result.reasons) == [30]


def test_a_late_record_fades_itself_and_leaves_the_clocks_alone(seen):
    times = [*(START + 20 * np.arange(10)).tolist(), START - 3600, START - 86400, None]
    records = [{"t": t, "card": "a", "y": n % 3 / 2} for n, t in enumerate(times)]
    run(records, model="bayes", **CARDS)
    count = seen["predicted"][13]["records of this card in the last hour"]
    assert math.expm1(count) == pytest.approx(
        np.exp((np.array(times[:12]) - times[9]) / 3600).sum()
    )


def test_the_longest_idle_entities_make_room(monkeypatch, seen):
    monkeypatch.setattr(entities, "ROOM", 0)
    cards = ["regular" if n % 1000 == 0 else n for n in range(30_001)] + [1]
    records = [{"t": START + n, "card": card, "y": n % 3 / 2} for n, card in enumerate(cards)]
    result = run(records, model="lms", **CARDS)
    assert len(result.task.model.activity.state()["0.table.rows"]) <= 8192
    counts = [
        seen["predicted"][n]["records of this card in the last day"] for n in (30_001, 30_002)
    ]
    assert math.expm1(counts[0]) > 25 and counts[1] == 0
    assert result.lines == run(records, 4000, [12_000], model="lms", **CARDS).lines


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_a_question_gets_the_workers_answer_and_moves_nothing(model, tmp_path):
    records, address = paid(300), str(tmp_path / "broker.db")
    question = {name: value for name, value in records[-1].items() if name != "y"}
    with closing(connect(address)) as broker:
        put(broker, "in", records)
        work(broker, "in", configure(target="y", model=model, **CARDS))
        for _ in range(2):  # the second time, only a record without a label has come
            with LiveModel("in-w", address) as live:
                answers = [live.predict(question)["mean"] for _ in range(3)]
                shares = live.explain(question)
                assert not live.unknown_fields(question)
            put(broker, "in", [question])
            work(broker, "in", None)
            assert answers == 3 * [published(broker, "in-w.predictions")[-1]["mean"]]
            assert sum(shares.values()) == pytest.approx(answers[0])
            assert "records of this card in the last hour" in shares
        assert verify(broker, "in-w").difference is None


def test_a_rebuild_adds_an_entity_and_partitions_may_not_split_one(tmp_path):
    with closing(connect(str(tmp_path / "broker.db"))) as broker:
        put(broker, "in", paid(200))
        work(broker, "in", configure(target="y", time="t", model="bayes"))
        Rebuild(broker, "in-w", entity="card").run()
        assert work(broker, "in", None)["fields"]["card"] == "entity"
        with pytest.raises(SettingsError, match="would split"):
            work(broker, "in", configure(target="y", **CARDS), "other", partitioned=True)


@pytest.mark.parametrize("options", [{"id": "card"}, {"numeric": "card"}, {"horizon": 2}])
def test_an_entity_that_cannot_be_one_is_refused(options):
    with pytest.raises(SettingsError, match="--entity"):
        configure(target="y", **CARDS, **options)


@pytest.mark.slow
def test_fraud_is_found_only_by_its_activity():
    table = payments(60_000, seed=5)
    plain, ours = (fraud.score(table, fraud.replayed(table, e)) for e in ([], ["card", "device"]))
    assert plain < 0.15 and ours > 0.6

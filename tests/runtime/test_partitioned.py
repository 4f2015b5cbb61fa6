import zlib
from contextlib import ExitStack, closing

import pytest
from kafka.partitioner.default import murmur2

from streamreg import LiveModel
from streamreg.audit.verify import verify
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.errors import InputError, StateError
from streamreg.runtime import copartition
from streamreg.runtime.worker import Worker
from tests.support.broker_tools import eventually
from tests.support.pipeline import linear
from tests.support.workers import add_partition, bayes, embedded_only, published, put, running, work

pytestmark = pytest.mark.slow


def by_crc32(field):
    return lambda record: zlib.crc32(str(record[field]).encode()) % 3


def by_murmur2(field):
    return lambda record: (murmur2(str(record[field]).encode()) & 0x7FFFFFFF) % 3


def shops(count, seed=0):
    return [row | {"shop": f"s{i % 12}"} for i, row in enumerate(linear(count, seed))]


def last_weights(broker, name):
    return {weights.get("key"): weights for weights in published(broker, f"{name}.weights")}


def put_halves(broker, topic, count, features_by, labels_by):
    put(broker, topic, [{"id": i, "x": i % 7} for i in range(count)], 3, features_by("id"))
    put(broker, f"{topic}-y", [{"id": i, "y": i % 5} for i in range(count)], 3, labels_by("id"))


def test_state_follows_its_partition_from_worker_to_worker(broker, broker_options, topic):
    settings, name = bayes(key="shop"), f"{topic}-w"
    put(broker, topic, shops(300), 3, by_crc32("shop"))
    with closing(connect(**broker_options)) as other:
        first, second = (
            Worker(b, name, topic, settings, partitioned=True) for b in (broker, other)
        )
        with running(first):
            eventually(lambda: first.status.summary.get("records") == 300)
            with running(second):
                eventually(lambda: second.status.tasks)
                put(broker, topic, shops(300, seed=1), 3, by_crc32("shop"))
                eventually(lambda: len(published(broker, f"{name}.predictions")) == 600)
            eventually(lambda: first.status.tasks == (0, 1, 2))
    work(broker, topic, settings, f"{topic}-one")
    assert last_weights(broker, name) == last_weights(broker, f"{topic}-one")


@pytest.mark.parametrize(
    ("broker_options", "options"),
    [
        ("embedded", {"model": "ols"}),
        ("embedded", {"model": "ridge", "l2": 30}),
        ("embedded", {"model": "bayes", "alpha": 40, "beta": 3}),
        ("kafka-python", {"model": "bayes", "alpha": 40, "beta": 3}),
        ("confluent", {"model": "bayes", "alpha": 40, "beta": 3}),
    ],
    indirect=["broker_options"],
)
def test_two_workers_publish_the_weights_of_one(broker, broker_options, topic, options):
    settings, name = configure(target="y", **options), f"{topic}-w"
    for seed in range(2):
        put(broker, topic, linear(300, seed), 3)
        with ExitStack() as stack:
            brokers = broker, stack.enter_context(closing(connect(**broker_options)))
            workers = [Worker(b, name, topic, settings, partitioned=True) for b in brokers]
            for summary in [stack.enter_context(running(w, until_idle=True)) for w in workers]:
                summary.result(60)
    single = work(broker, topic, settings, f"{topic}-one")
    versions = [weights["version"] for weights in published(broker, f"{name}.weights")]
    assert versions == sorted(set(versions)) and versions[-1] == single["learned"] == 600
    merged, alone = last_weights(broker, name)[None], last_weights(broker, f"{topic}-one")[None]
    assert merged["weights"] == pytest.approx(alone["weights"], rel=1e-10)
    assert merged.get("std", {}) == pytest.approx(alone.get("std", {}), rel=1e-10)
    verdict = verify(broker, name)
    assert (verdict.difference, verdict.weights) == (None, len(versions))


@embedded_only
def test_the_summary_of_several_tasks_scores_all_their_predictions(broker, topic):
    records = linear(300)
    put(broker, topic, records, 3, lambda record: 2 * (record["a"] > 1))
    summary = work(broker, topic, bayes(), "w", partitioned=True)
    targets = [r["y"] for r in sorted(records, key=lambda record: record["a"] > 1)]
    pairs = zip(published(broker, "w.predictions"), targets, strict=True)
    errors = [p["mean"] - y for p, y in pairs if p["version"]]  # each task has its warm-up
    assert summary["mae"] == pytest.approx(sum(map(abs, errors)) / 298)
    assert summary["rmse"] == pytest.approx((sum(e * e for e in errors) / 298) ** 0.5)


@embedded_only
@pytest.mark.parametrize("partitioner", [by_crc32, by_murmur2])
def test_any_one_partitioner_is_accepted(broker, topic, partitioner):
    put_halves(broker, topic, 200, partitioner, partitioner)
    assert (
        work(broker, topic, bayes(id="id"), labels=f"{topic}-y", partitioned=True)["learned"] == 200
    )


def test_features_by_crc32_and_labels_by_murmur2_are_refused_or_joined_by_one_task(broker, topic):
    put_halves(broker, topic, 200, by_crc32, by_murmur2)
    with pytest.raises(InputError, match=r"the same --id is in partitions.*would split a join"):
        work(broker, topic, bayes(id="id"), labels=f"{topic}-y", partitioned=True)
    assert (
        work(broker, topic, bayes(id="id"), f"{topic}-one", labels=f"{topic}-y")["learned"] == 200
    )


@embedded_only
def test_a_split_join_is_found_from_a_sample_of_many_ids(broker, topic, monkeypatch):
    monkeypatch.setattr(copartition, "SAMPLE", 50)
    put_halves(broker, topic, 3000, by_crc32, by_crc32)
    work(broker, topic, bayes(id="id"), labels=f"{topic}-y", partitioned=True)
    put(broker, topic, [{"id": -i, "x": 1} for i in range(1, 1000)], place=by_crc32("id"))
    put(broker, f"{topic}-y", [{"id": -i, "y": 1} for i in range(1, 1000)], place=by_murmur2("id"))
    with pytest.raises(InputError, match="would split a join"):
        work(broker, topic, bayes(id="id"), labels=f"{topic}-y", partitioned=True)


@embedded_only
def test_one_stray_id_is_reported_and_stops_nothing(broker, topic, caplog):
    put_halves(broker, topic, 30, by_crc32, by_crc32)
    work(broker, topic, bayes(id="id"), labels=f"{topic}-y", partitioned=True)
    put(broker, f"{topic}-y", [{"id": 5, "y": 1}], place=lambda r: (by_crc32("id")(r) + 1) % 3)
    work(broker, topic, bayes(id="id"), labels=f"{topic}-y", partitioned=True)
    assert "a label there is not joined" in caplog.text


@pytest.mark.parametrize("strays_first", [False, True])
@pytest.mark.parametrize("astray", [1, 2])
@embedded_only
def test_a_few_records_in_the_wrong_partition_cost_only_themselves(
    broker, broker_options, topic, strays_first, astray
):
    settings, home = bayes(key="shop"), by_crc32("shop")
    strays = [{"shop": "s0", "a": 1.0, "y": 1000.0}] * 4
    steps = [(shops(240), home), (strays, lambda record: (home(record) + astray) % 3)]
    for records, place in steps[::-1] if strays_first else steps:
        put(broker, topic, records, 3, place)
        summary = work(broker, topic, settings, "w", partitioned=True)
    assert summary["predicted"] == 244
    versions = {w["version"] for w in published(broker, "w.weights") if w["key"] == "s0"}
    assert max(versions) == 20 and (strays_first or 4 not in versions)
    with LiveModel("w", broker_options["address"]) as model:
        assert model.predict({"shop": "s0", "a": 1.0})["version"] == 20
    assert verify(broker, "w").difference is None


def test_strays_in_a_backlog_stop_nothing(broker, topic):
    home, name = by_crc32("shop"), f"{topic}-w"
    put(broker, topic, shops(1) * 4, 3, lambda record: (home(record) + 1) % 3)
    put(broker, topic, shops(240), 3, home)
    assert work(broker, topic, bayes(key="shop"), partitioned=True)["learned"] == 244
    weights = published(broker, f"{name}.weights")
    assert {w["key"] for w in weights if w["version"] == 20} == {f"s{i}" for i in range(12)}


@embedded_only
@pytest.mark.parametrize("keys", [1, 12, 100])
def test_keys_that_are_scattered_throughout_are_refused(broker, topic, keys):
    records = [row | {"shop": i % keys, "turn": i // keys} for i, row in enumerate(linear(400))]
    put(broker, topic, records, 3, lambda record: record["turn"] % 3)
    with pytest.raises(InputError, match=r"the same --key is in partitions.*would split a model"):
        work(broker, topic, bayes(key="shop", ignore="turn"), "w", partitioned=True)


@embedded_only
@pytest.mark.parametrize("options", [{}, {"key": "shop"}])
def test_without_a_known_key_a_live_model_answers_as_the_first_task(
    broker, broker_options, topic, options
):
    put(broker, topic, shops(240), 3, by_crc32("shop"))
    work(broker, topic, bayes(**options), "w", partitioned=True)
    put(broker, topic, [probe := {"shop": "new", "a": 1.0}], place=lambda _: 0)
    work(broker, topic, None, "w", partitioned=True)
    own = [p for p in published(broker, "w.predictions") if p["partition"] == 0]
    with LiveModel("w", broker_options["address"]) as model:
        assert model.predict(probe).items() <= own[-1].items()


@embedded_only
def test_topics_of_three_and_four_partitions_are_refused(broker):
    broker.create("in", 3)
    broker.create("late", 4)
    with pytest.raises(InputError, match="in has 3, late has 4"):
        work(broker, "in", bayes(id="id"), labels="late", partitioned=True)


@embedded_only
def test_a_change_in_the_number_of_partitions_is_refused(broker, broker_options):
    put(broker, "in", linear(30), 2)
    worker = Worker(broker, "w", "in", bayes(), partitioned=True)
    with running(worker) as summary:
        eventually(lambda: worker.status.tasks)
        with pytest.raises(StateError, match="add --partitioned"):
            work(broker, "in", bayes(), "w")
        add_partition(broker_options, "in")
        with pytest.raises(StateError, match="has a state for 2, and in has 3"):
            summary.result(60)


@pytest.mark.parametrize(
    ("broker_options", "options"),
    [
        ("embedded", {}),
        ("embedded", {"model": "lms"}),
        ("embedded", {"model": "bayes", "half_life": 10}),
        ("kafka-python", {}),
    ],
    indirect=["broker_options"],
)
def test_tasks_that_cannot_merge_each_learn_alone_and_the_first_speaks_for_the_job(
    broker, broker_options, topic, options
):
    records, settings, name = shops(600), configure(target="y", **options), f"{topic}-w"
    put(broker, topic, records, 3, by_crc32("shop"))
    work(broker, topic, settings, name, partitioned=True)
    predictions = published(broker, f"{name}.predictions")
    for number in range(3):
        own = f"{topic}-{number}"
        put(broker, own, [record for record in records if by_crc32("shop")(record) == number])
        work(broker, own, settings, f"{own}-w")
        alone = [one["mean"] for one in published(broker, f"{own}-w.predictions")]
        assert [one["mean"] for one in predictions if one["partition"] == number] == alone
    assert last_weights(broker, name) == last_weights(broker, f"{topic}-0-w")
    probe, address = {"shop": "s1", "a": 1.0}, broker_options["address"]
    with (
        LiveModel(name, address) as job,
        LiveModel(f"{topic}-0-w", address) as first,
    ):
        assert job.predict(probe) == first.predict(probe)
    verdict = verify(broker, name)
    assert (verdict.difference, verdict.predictions) == (None, 600) and verdict.weights

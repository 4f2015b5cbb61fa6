import math
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from streamreg import LiveModel, Producer, replay, subscribe
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.errors import StreamregError
from streamreg.runtime.model_topic import ModelFollower
from streamreg.runtime.worker import Worker
from tests.support.broker_tools import eventually
from tests.support.kafka_server import KafkaServer
from tests.support.learners import is_binary
from tests.support.pipeline import TARGETS, curved, features_of, linear, messy, write_lines
from tests.support.workers import running


def feed(address, records, **options):
    with Producer("in", address) as producer, closing(connect(address)) as broker:
        producer.send_many(records)
        Worker(broker, "w", "in", configure(**{"target": "y"} | options)).run(until_idle=True)


@pytest.fixture
def address(tmp_path):
    return str(tmp_path / "broker.db")


@pytest.mark.parametrize(
    "model", ["auto", "adaptive", "bayes", "lwr", "adaptive-bpm", "sparse-bpm"]
)
def test_its_answer_is_the_workers(model, address):
    options = {
        "model": model,
        "id": "id",
        "time": "t",
        "key": "shop",
        "basis": ["poly:x:2", "calendar:t"],
    }
    options |= {"hash_bits": 12} if model == "sparse-bpm" else {}
    feed(
        address, [r for r in messy(200, binary=is_binary(model)) if isinstance(r, dict)], **options
    )
    known = {
        "shop": "s1",
        "t": "2026-01-01T10:00Z",
        "x": 0.5,
        "colour": "c1",
        "extra": {"sizes": [1, 2]},
    }
    changes = [{}, {"x": None}, {"x": "0.25"}, {"shop": "new"}, {"colour": "new"}, {"new": 1}]
    for asked in (known | change for change in changes):
        with LiveModel("w", address) as live:
            answer = live.predict(asked)
        feed(address, [asked], **options)
        *_, published = subscribe("w.predictions", address, until_idle=True)
        assert answer.items() <= published.items()
        assert answer.keys() > {"version"}


@pytest.mark.parametrize("model", ["auto", "adaptive", "bayes"])
def test_its_answer_is_the_workers_for_plain_numbers_at_each_version(model, address):
    feed(address, linear(20), model=model)
    with LiveModel("w", address) as live:
        for version in 20, 40:
            eventually(lambda v=version: live.predict({})["version"] == v)
            answer = live.predict(asked := {"a": 0.5, "b": -1})
            feed(address, [asked, *linear(20, seed=version)], model=model)
            assert (
                answer.items()
                <= list(subscribe("w.predictions", address, until_idle=True))[-21].items()
            )


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.slow
def test_it_follows_a_model_whose_large_arrays_come_as_deltas(kind, address):
    records = [r | {"user": f"u{i % 3000}"} for i, r in enumerate(curved(4201, kind))]
    options, asked = {"time": "t", "key": "shop"} | TARGETS[kind], features_of(records.pop())
    with (
        Producer("in", address) as producer,
        closing(connect(address)) as broker,
        running(Worker(broker, "w", "in", configure(**{"target": "y"} | options))),
    ):
        producer.send_many(records[:4000])
        eventually(lambda: {"w.models", "w.state"} <= broker.topics().keys())
        with LiveModel("w", address, timeout=120) as live:
            for stop in 4100, 4200:
                producer.send_many([*records[stop - 100 : stop], asked])
                versions = Counter(record["shop"] for record in records[:stop])
                for shop, version in versions.items():
                    record = asked | {"shop": shop}
                    eventually(lambda r=record, v=version: live.predict(r)["version"] == v)
            answer, explained = live.predict(asked), live.explain(asked)
            drawn = [live.draw([asked], np.random.default_rng(seed))[0] for seed in range(60)]
            assert live.predict(asked) == answer
    with closing(connect(address)) as broker, closing(ModelFollower(broker, "w")) as follower:
        follower.catch_up()
        assert "delta-1" in follower.parts[0]
    *_, published = subscribe("w.predictions", address, until_idle=True)
    with LiveModel("w", address) as late:
        assert late.predict(asked) == answer and answer.items() <= published.items()
    if kind == "classes":
        assert Counter(max(d, key=d.get) for d in drawn).most_common(1)[0][0] == answer["class"]
        score = math.log(answer["probabilities"][answer["class"]])
    else:
        p = answer.get("probability")
        score = math.log(p / (1 - p)) if p else answer["mean"]
        if kind == "several":
            score, explained, drawn = score["z"], explained["z"], [d["z"] for d in drawn]
        assert np.std(drawn) > 0 and np.mean(drawn) == pytest.approx(score, abs=np.std(drawn))
    assert sum(explained.values()) == pytest.approx(score)


def test_threads_share_it_while_it_follows_the_worker(address):
    feed(address, linear(10))
    done = threading.Event()

    def ask(a):
        answers = {}
        while not done.wait(0.001):
            answer = live.predict({"a": a, "b": 0})
            assert answers.setdefault(answer["version"], answer) == answer
        return live.predict({"a": a, "b": 0})["mean"]

    with LiveModel("w", address) as live, ThreadPoolExecutor(3) as threads:
        asking = threads.map(ask, (-1, 0, 1))
        try:
            feed(address, linear(500, seed=1))
            eventually(lambda: live.predict({})["version"] == 510)
        finally:
            done.set()
        assert list(asking) == pytest.approx([-1, 1, 3], abs=0.1)


@pytest.mark.kafka
def test_it_answers_through_an_outage_says_how_stale_it_is_and_then_catches_up():
    with KafkaServer() as server:
        feed(server.address, linear(20))
        with LiveModel("w", server.address) as live:
            before = live.predict({"a": 1})
            server.kill()
            eventually(lambda: live.staleness > 3)
            assert live.predict({"a": 1}) == before and live.age > 3
            server.start()
            feed(server.address, linear(20, seed=1))
            eventually(lambda: live.predict({})["version"] == 40 and live.staleness < 3)


def test_draws_follow_the_posterior_and_arms_share_one(address):
    feed(address, linear(8), model="bayes", alpha=1, beta=4)
    arms, random = [{"a": a, "b": 1} for a in (0, 1, 2)], np.random.default_rng(0)
    with LiveModel("w", address) as live:
        drawn, predicted = (
            np.array([live.draw(arms, random) for _ in range(1000)]),
            live.predict(arms[2]),
        )
    assert drawn[:, 0] + drawn[:, 2] == pytest.approx(2 * drawn[:, 1])
    assert drawn[:, 2].mean() == pytest.approx(predicted["mean"], abs=0.05)
    assert drawn[:, 2].var() == pytest.approx(predicted["std"] ** 2 - 1 / 4, rel=0.15)


@pytest.mark.parametrize("model", ["auto", "adaptive", "adaptive-bpm", "sparse-bpm"])
def test_draws_favour_the_better_arm_even_with_a_gap(model, address):
    records = [r | {"b": r["b"] + 1000 * (model != "sparse-bpm")} for r in linear(300)]
    feed(address, [r | {"y": r["y"] > 1} if is_binary(model) else r for r in records], model=model)
    with LiveModel("w", address) as live:
        drawn = np.array(
            [live.draw([{"a": -2}, {"a": 2}], np.random.default_rng(s)) for s in range(30)]
        )
    assert (drawn[:, 0] < 0).all() and (drawn[:, 1] > 0).all() and drawn[:, 1].std() > 0


def test_a_misspelt_name_is_refused(address):
    feed(address, linear(3))
    with pytest.raises(StreamregError, match="nearest is 'w'"):
        LiveModel("ww", address)


def test_it_knows_the_models_that_a_worker_started_from(address, tmp_path):
    records = [record | {"k": i % 3} for i, record in enumerate(linear(90))]
    replay(write_lines(tmp_path / "past.jsonl", records), tmp_path, target="y", key="k")
    with Producer("in", address) as producer, closing(connect(address)) as broker:
        producer.send(asked := {"k": 0, "a": 1, "b": 1})
        Worker(broker, "w", "in", None, start_from=tmp_path).run(until_idle=True)
    with LiveModel("w", address) as live:
        (published,) = subscribe("w.predictions", address, until_idle=True)
        assert live.predict(asked).items() <= published.items()
        assert [live.predict({"k": k})["version"] for k in range(3)] == [30] * 3

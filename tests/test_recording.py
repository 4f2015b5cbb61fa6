"""`streamreg serve --record`, over real HTTP."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import jsonschema
import pytest

from streamreg.brokers import connect
from streamreg.brokers.embedded.broker import EmbeddedSender
from streamreg.brokers.protocol import Unavailable
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.runtime.worker import Worker
from streamreg.service import api
from streamreg.service.recorder import Recorder
from tests.support.broker_tools import eventually, read_all
from tests.support.service import ask, is_up, serving
from tests.support.workers import published

ASKED = {"device": "phone", "offers": ["a", "b", {"id": 3, "price": 2}]}


class Job:
    def __init__(self, broker, labels, options):
        self.broker, self._labels = broker, labels
        for topic in "in", *labels:
            broker.create(topic)
        self.work(configure(**{"target": "y", "id": "id"} | options))

    def work(self, settings=None):
        return Worker(self.broker, "w", "in", settings, self._labels).run(until_idle=True)


@pytest.fixture
def recording(tmp_path):
    @contextmanager
    def start(labels=(), token=None, **options):
        with closing(connect(address := str(tmp_path / "broker.db"))) as broker:
            job, probe = (
                Job(broker, labels, options),
                "/health" if "actions" in options else "/live",
            )
            with (
                closing(Recorder(broker, "w")) as recorder,
                serving(address, probe, recorder=recorder, token=token) as job.listen,
            ):
                yield job

    return start


def test_a_decision_is_in_the_input_as_it_was_answered_and_counts_once(recording):
    with recording(actions="offers", time="t") as job, ThreadPoolExecutor(4) as pool:
        requests = [ASKED | {"id": n // 3} for n in range(60)]
        answers = [a for _, a in pool.map(lambda r: ask(job.listen, "/decide", r), requests)]
        assert all(answers[n] == answers[n - n % 3] for n in range(60))
        taken = {a["id"]: (a["action"], a["propensity"]) for a in answers}
        for _ in range(2):
            assert ask(job.listen, "/label", [{"id": n, "y": n % 2} for n in range(20)])[0] == 200
        summary, paths = job.work(), ask(job.listen, "/openapi.json")[1]
        for topic in "in", "w.predictions":
            records = [r for r in published(job.broker, topic) if "action" in r]
            assert {r["id"]: (r["action"], r["propensity"]) for r in records} == taken
    assert len(records) == summary["learned"] == summary["labels_repeated"] == 20
    assert len({action for action, _ in taken.values()}) == 3
    jsonschema.validate(answers[0], paths["components"]["schemas"]["Prediction"])


def test_an_id_is_given_where_there_is_none_and_may_be_the_messages_key(recording):
    with recording(["clicks"], actions="offers", id="_key") as job:
        name = ask(job.listen, "/decide", ASKED)[1]["id"]
        assert ask(job.listen, "/label", {"_key": name, "y": 1}) == (
            200,
            {"id": name, "recorded": True},
        )
        assert [m.key.decode() for t in ("in", "clicks") for m in read_all(job.broker, t)] == [
            name
        ] * 2
        assert job.work()["learned"] == 1


@pytest.mark.parametrize("blank", [None, ""])
def test_a_blank_action_is_filled_in_where_the_record_has_it(recording, blank):
    with recording(actions="offers", action="took.it", propensity="took.p") as job:
        asked = ASKED | {"id": 1, "took": {"it": blank, "p": blank}}
        answer = ask(job.listen, "/decide", asked)[1]
        took = {"it": answer["action"], "p": answer["propensity"]}
        assert published(job.broker, "in") == [asked | {"took": took}]
        assert ask(job.listen, "/explain", asked)[0] == 200
        assert ask(job.listen, "/label", {"id": 1, "y": 1e60})[0] in (400, 422)
        assert ask(job.listen, "/label", {"id": 1, "y": 1})[0] == 200
        assert job.work()["policy_value"]["samples"] == 1


def test_a_caller_can_tell_that_the_broker_is_down_and_a_retry_is_safe(recording, monkeypatch):
    def refuse(*_):
        raise Unavailable("the broker is down")

    monkeypatch.setattr(api, "_WRITE_SECONDS", 0.3)
    with recording(actions="offers") as job:
        send, stalled = EmbeddedSender.send, threading.Event()
        for n, fault in enumerate([refuse, lambda *a: (stalled.wait(), send(*a))]):
            with monkeypatch.context() as patch:
                patch.setattr(EmbeddedSender, "send", fault)
                for identity in f"{n}-first", f"{n}-behind":
                    status, answer = ask(job.listen, "/decide", ASKED | {"id": identity})
                    assert status == 503 and "not recorded" in answer["error"]
        stalled.set()
        monkeypatch.setattr(api, "_WRITE_SECONDS", 60)
        retried = [ask(job.listen, "/decide", ASKED | {"id": i})[1] for i in ("0-first", "1-first")]
        written = published(job.broker, "in")
    assert sorted((r["id"], r["action"]) for r in written) == [
        (a["id"], a["action"]) for a in retried
    ]


def test_a_job_that_predicts_is_taught_from_its_first_request(recording):
    with recording(model="ols") as job:
        assert ask(job.listen, "/predict", {"id": 1, "x": 2})[0] == 503
        assert ask(job.listen, "/label", {"id": 1, "y": 6})[0] == 200
        assert job.work()["learned"] == 1
        eventually(lambda: is_up(job.listen))
        assert ask(job.listen, "/predict", {"id": 1, "x": 2})[1]["mean"] == pytest.approx(6)
        assert "id" not in ask(job.listen, "/predict", {"x": 2})[1]
        assert ask(job.listen, "/decide", {"x": 2})[0] == 409
        assert len(read_all(job.broker, "in")) == 2


def test_what_the_job_would_reject_is_refused_and_none_of_its_request_is_written(recording):
    token = "sixteen-characters"
    with recording(actions="offers", token=token) as job:
        for path, body, reason in [
            ("/decide", [ASKED, {"offers": []}], "no candidates"),
            ("/decide", ASKED | {"y": 1}, "send that to /label"),
            ("/label", {"y": 1}, "needs 'id'"),
            ("/label", {"id": 1}, "needs 'y'"),
            ("/label", {"id": 1, "y": "much"}, "not a number"),
        ]:
            assert ask(job.listen, path, body)[0] == 401
            status, answer = ask(job.listen, path, body, Authorization=f"Bearer {token}")
            assert status == 422 and reason in json.dumps(answer)
        assert not read_all(job.broker, "in")


def test_a_job_without_ids_cannot_be_recorded(recording):
    with pytest.raises(SettingsError, match="--id"), recording(id=None):
        pass

"""An embedded broker whose worker `RUN`, of release 797c11d, had SIGKILL. Never write it anew.

The broker has no limit on retention, and its state and models are compacted. The records are like
those of `test_released_states.py`, two hours apart, and each label comes up to eight records late.
The worker's checkpoints and its snapshot were brought forward, to keep the file small.

It had predicted the ids 0 to 349. It left a snapshot after the id 69, a checkpoint after 336 whose
window is in two deltas, and a journal of the rest. Some records wait, and so does the label of 353.
Only 300 is teal and only 349 is mauve, and both wait.

`released.json.gz` has `probes` and LiveModel's `answers` to them; and `more`, with the ids 350 to
389, the missing labels and one label again, and the release's `predictions` when it went on.
"""

import re
from contextlib import closing
from datetime import UTC, datetime

import pytest

from streamreg import LiveModel, Producer, subscribe
from streamreg.brokers import connect
from streamreg.runtime.changelog import restore_live
from streamreg.runtime.worker import Worker
from streamreg.state.serialization import FORMAT
from tests.support.command import refusal, streamreg
from tests.support.released import SAMPLES, assert_near, read_json, unzipped
from tests.support.workers import after_each_commit

pytestmark = pytest.mark.slow

RUN = "run --name eta --input sales --target y --id id --key shop --time t"
RELEASED = read_json(SAMPLES / "killed-2" / "released.json.gz")
ISSUED, ALL = 350, 390


@pytest.fixture
def killed(tmp_path):
    (path := tmp_path / "broker.db").write_bytes(unzipped(SAMPLES / "killed-2" / "broker.db.gz"))
    return str(path)


def read(broker, topic):
    return list(subscribe(topic, broker=broker, until_idle=True))


def work(broker, records):
    with Producer("sales", broker=broker) as producer:
        producer.send_many(records)
    streamreg(*RUN.split(), "--broker", broker, "--until-idle")


def confirmed_predictions(broker):
    verdict = streamreg("verify", "--name", "eta", "--broker", broker).stdout.decode()
    assert verdict.startswith("confirmed")
    return int(re.search(r"(\d+) predictions", verdict)[1])


def test_a_killed_workers_models_of_format_2_answer_before_it_restarts(killed):
    with LiveModel("eta", broker=killed) as model:
        for probe, answer in zip(RELEASED["probes"], RELEASED["answers"], strict=True):
            if answer["version"]:
                assert_near(model.predict(probe), answer)
            else:  # a new key, about which the release asked trees that had no leaf for one
                assert answer["lower"] < model.predict(probe)["mean"] < answer["upper"]


def test_a_killed_worker_of_format_2_goes_on_and_counts_each_record_once(killed):
    """The worker starts twice, so it also reads what it has saved."""
    issued = read(killed, "eta.predictions")
    work(killed, RELEASED["more"][:3])
    work(killed, RELEASED["more"][3:])
    summary = read(killed, "eta.status")[-1]["summary"]
    names = "records", "learned", "waiting", "labels_waiting", "labels_repeated", "rejected"
    assert [summary[name] for name in names] == [2 * ALL, ALL - 1, 1, 0, 1, 0]

    predictions = read(killed, "eta.predictions")
    assert len(issued) == ISSUED and predictions[:ISSUED] == issued
    assert [prediction["id"] for prediction in predictions] == list(range(ALL))
    sent = enumerate(read(killed, "sales"))
    assert [p["offset"] for p in predictions] == [at for at, record in sent if "x" in record]
    versions = {message["key"]: message["version"] for message in read(killed, "eta.weights")}
    assert sum(versions.values()) == ALL - 1
    assert confirmed_predictions(killed) >= ALL - ISSUED


def test_a_killed_worker_of_format_2_goes_on_about_as_it_did(killed):
    work(killed, RELEASED["more"])
    pairs = zip(read(killed, "eta.predictions")[ISSUED:], RELEASED["predictions"], strict=True)
    gaps = [abs(found["mean"] - then["mean"]) / then["std"] for found, then in pairs]
    assert sum(gaps) / len(gaps) < 0.2


def test_commits_are_confirmed_from_the_upgrade_on(killed):
    assert "other rules" in refusal("verify", "--name", "eta", "--broker", killed)
    work(killed, RELEASED["more"])
    assert confirmed_predictions(killed) == ALL - ISSUED


@pytest.mark.parametrize(
    ("first", "options"),
    [(360, ()), (20, ["--from-earliest"])],
    ids=["after the upgrade", "before it"],
)
def test_a_killed_worker_of_format_2_is_rebuilt_without_a_stretch(first, options, killed):
    skip = f"{time_of(first)}..{time_of(first + 15)}"
    work(killed, RELEASED["more"])
    streamreg("rebuild", "--name", "eta", "--broker", killed, "--skip", skip, *options)
    versions = {message["key"]: message["version"] for message in read(killed, "eta.weights")}
    assert ALL - 25 < sum(versions.values()) < ALL - 10
    assert confirmed_predictions(killed) == ALL - ISSUED


def time_of(record):
    return datetime.fromtimestamp(1767225600 + 7200 * record, UTC).strftime("%FT%TZ")


def test_each_commit_of_an_upgrade_leaves_a_whole_state(killed, monkeypatch):
    # A snapshot would write a second delta, and so hide that the old series was longer.
    monkeypatch.setattr("streamreg.runtime.snapshots.Keeper.review", lambda *_: None)
    formats = []

    def restore(*_):
        formats.append(restore_live(broker, "eta", {}).task.stored_format)

    with closing(connect(killed)) as broker, after_each_commit(broker, restore):
        Worker(broker, "eta", "sales", None).run(until_idle=True)
    assert formats[-1] == FORMAT

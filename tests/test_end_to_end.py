"""Real data through the commands and a real Kafka broker."""

import gzip
import json

import pytest

from streamreg import replay
from tests.support.command import printed, streamreg
from tests.support.data import data_file
from tests.support.pipeline import read_lines

pytestmark = pytest.mark.data

PLACE = ("topic", "partition", "offset", "row")


@pytest.fixture(autouse=True)
def on_kafka(kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAMREG_BROKER", kafka)


@pytest.mark.parametrize(
    ("name", "model"), [("trump", "lms"), ("trump", "bayes"), ("phishing", "bpm")]
)
def test_a_restarted_worker_equals_a_replay_of_the_file_and_of_its_recording(
    name, model, topic, tmp_path
):
    path, options = data_file(f"streams/{name}.csv"), ("--target", "y", "--model", model)
    header, *rows = path.read_bytes().splitlines(True)
    for half in (rows[:500], rows[500:]):
        streamreg("produce", "-", "--topic", topic, input=b"".join([header, *half]))
        streamreg("run", "--name", f"{topic}-w", "--input", topic, "--until-idle", *options)
    live = printed("subscribe", f"{topic}-w.predictions", "--from-start", "--until-idle")
    streamreg("record", topic, "--out", "recording.gz", "--until-idle")
    streamreg("replay", "recording.gz", "--out", "recorded", *options)
    replay(path, "file", target="y", model=model)

    def numbers(predictions):
        return [{k: v for k, v in p.items() if k not in PLACE} for p in predictions]

    assert len(live) == len(rows) and live == read_lines(tmp_path / "recorded/predictions.jsonl")
    assert numbers(live) == numbers(read_lines(tmp_path / "file/predictions.jsonl"))
    weights = printed("subscribe", f"{topic}-w.weights", "--until-idle")
    assert weights[-1] == read_lines(tmp_path / "file/weights.jsonl")[-1]


def test_flights_as_two_topics_join_every_label_that_a_replay_joins(topic):
    path = data_file("streams/flights.jsonl.gz")
    lines = gzip.decompress(path.read_bytes()).splitlines(True)
    # Labels first, so that the broker's timestamps would give the wrong order.
    for name, is_label in ((f"{topic}-labels", True), (topic, False)):
        own = b"".join(line for line in lines if ("late" in json.loads(line)) == is_label)
        streamreg(
            "produce", "-", "--topic", name, "--key", "id", "--partitions", 3 + is_label, input=own
        )
    options = {"target": "arr_delay", "ignore": "late", "id": "id", "time": "time"}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    streamreg(
        "run",
        "--name",
        f"{topic}-w",
        "--input",
        topic,
        "--labels",
        f"{topic}-labels",
        "--until-idle",
        *flags,
    )
    live = printed("inspect", "--name", f"{topic}-w", "--json")[0]["summary"]
    replayed = replay(path, "out", **options)
    assert live["learned"] == replayed["learned"] == 38_287
    assert live["mae"] == pytest.approx(replayed["mae"], abs=0.05)

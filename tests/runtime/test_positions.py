import json
import time
from contextlib import closing

import pytest

from streamreg.audit.verify import Unverifiable, verify
from streamreg.errors import StateError
from streamreg.formats import recording
from streamreg.message import Outgoing
from streamreg.offline.replay import replay
from streamreg.runtime.worker import Worker
from streamreg.subscriber import follow
from tests.support.broker_tools import eventually, send
from tests.support.pipeline import encoded, linear
from tests.support.workers import (
    bayes,
    delete_topic,
    embedded_only,
    published,
    put,
    running,
    trim,
    work,
)


def replayed(broker, topic, folder):
    """The folder of a replay of all that the topic holds."""
    with closing(follow(broker, [topic], True, True, None)) as polls:
        lines = [recording.header_line([topic], []), *map(recording.message_lines, polls)]
    (folder / "recording").write_bytes(b"".join(lines))
    replay(folder / "recording", folder / "out", target="y", model="bayes")
    return folder / "out"


def test_a_topic_made_again_is_a_gap_even_once_it_has_grown(broker, broker_options, topic):
    put(broker, topic, linear(100), 2)
    work(broker, topic, bayes())
    delete_topic(broker_options, topic)
    put(broker, topic, linear(300, seed=1))
    with pytest.raises(StateError, match=r"deleted and made again; --skip-gaps"):
        work(broker, topic, bayes())
    assert work(broker, topic, bayes(), skip_gaps=True)["learned"] == 400
    assert work(broker, topic, bayes())["learned"] == 400
    with pytest.raises(Unverifiable, match="deleted after it was read"):
        verify(broker, f"{topic}-w")


def test_a_running_worker_waits_for_a_deleted_topic_and_reads_the_new_one_whole(
    broker, broker_options, topic
):
    put(broker, topic, linear(10))
    worker = Worker(broker, f"{topic}-w", topic, bayes(), skip_gaps=True)
    with running(worker) as summary:
        eventually(lambda: worker.status.summary.get("records") == 10)
        delete_topic(broker_options, topic)
        eventually(lambda: summary.done() or worker.status.state == "outage")
        put(broker, topic, linear(300, seed=1))
        eventually(lambda: summary.done() or worker.status.summary["records"] >= 300)
    assert summary.result()["records"] == 310


def test_a_worker_goes_on_from_the_offsets_of_a_replayed_recording(broker, topic, tmp_path):
    rows = [json.dumps(row).encode() for row in linear(200)]
    put(broker, topic, [b"\n".join(rows[i : i + 5]) for i in range(0, 200, 5)], 2)
    state = replayed(broker, topic, tmp_path)
    for learned in 250, 300:
        put(broker, topic, linear(50, seed=learned))
        assert work(broker, topic, None, start_from=state)["learned"] == learned
    assert len(published(broker, f"{topic}-w.predictions")) == 100
    verdict = verify(broker, f"{topic}-w", state)
    assert (verdict.difference, verdict.predictions) == (None, 100)


@embedded_only
@pytest.mark.parametrize("count", [40, 100, 150])
def test_another_topic_of_the_recorded_name_is_read_whole(broker, broker_options, tmp_path, count):
    put(broker, "in", linear(100))
    state = replayed(broker, "in", tmp_path)
    delete_topic(broker_options, "in")
    put(broker, "in", linear(count, seed=1))
    assert work(broker, "in", None, start_from=state)["learned"] == 100 + count


@embedded_only
def test_what_expired_after_the_recording_is_a_gap(broker, broker_options, tmp_path):
    put(broker, "in", linear(100))
    state = replayed(broker, "in", tmp_path)
    put(broker, "in", linear(100, seed=1))
    trim(broker_options, "in", 130)
    with pytest.raises(StateError, match="offsets 100 to 129 were removed"):
        work(broker, "in", None, start_from=state)
    assert work(broker, "in", None, start_from=state, skip_gaps=True)["learned"] == 170


@pytest.mark.parametrize(
    ("start", "first"),
    [("latest", 30), ("earliest", 0), ("15m", 16), ("2001-01-01", 0), ("2099-01-01", 30)],
)
def test_a_new_job_begins_at_a_time_and_an_old_one_goes_on(broker, topic, start, first):
    now, records = int(1000 * time.time()), linear(40)
    stamps = [now - 60_000 * (30 - n) - 30_000 for n in range(30)]
    broker.create(topic)
    send(
        broker,
        [Outgoing(topic, encoded(r), timestamp=t) for r, t in zip(records, stamps, strict=False)],
    )
    work(broker, topic, bayes(), start_at=start)
    put(broker, topic, records[30:])
    work(broker, topic, bayes(), start_at=start)
    assert [p["offset"] for p in published(broker, f"{topic}-w.predictions")] == [*range(first, 40)]
    assert verify(broker, f"{topic}-w").predictions == 40 - first

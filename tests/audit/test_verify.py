import json
import subprocess

import pytest

from streamreg.audit.verify import Unverifiable, verify
from streamreg.brokers.protocol import BrokerError
from streamreg.message import Outgoing
from streamreg.offline.replay import replay
from streamreg.runtime import commit_log, outputs
from streamreg.runtime.input import InputReader
from streamreg.runtime.worker import Worker
from tests.support.broker_tools import eventually, read_all, send
from tests.support.command import command, streamreg
from tests.support.pipeline import linear, messy, write_lines
from tests.support.workers import alter, bayes, embedded_only, lines, put, running, trim, work

pytestmark = embedded_only


def distort(monkeypatch, change):
    """Make workers publish `change(lines)` in place of their predictions."""
    honest = outputs.prediction_messages

    def dishonest(*arguments):
        messages = honest(*arguments)
        return [messages[0]._replace(value=line) for line in change([m.value for m in messages])]

    monkeypatch.setattr(outputs, "prediction_messages", dishonest)


def nudge(by):
    def change(lines):
        parsed = [json.loads(line) for line in lines]
        return [
            json.dumps(p | {"mean": p["mean"] * (1 + by)}).encode() if p["offset"] >= 40 else line
            for p, line in zip(parsed, lines, strict=True)
        ]

    return change


def test_output_made_from_several_partitions_over_several_runs_is_confirmed(broker):
    records = messy(900)
    for run, rows in enumerate([1, 50, 7]):
        put(broker, "in", records[run::3], partitions=3)
        summary = work(broker, "in", bayes(id="id", key="shop"), "w", rows_per_message=rows)
    verdict = verify(broker, "w")
    assert (verdict.difference, verdict.other_build) == (None, None)
    counts = summary["records"], summary["predicted"], summary["rejected"]
    assert (verdict.records, verdict.predictions, verdict.rejections) == counts
    assert verdict.weights == len(lines(broker, "w.weights")) > 0


def test_a_running_worker_can_be_verified(broker):
    put(broker, "in", linear(100))
    worker = Worker(broker, "w", "in", bayes())
    with running(worker):
        eventually(lambda: worker.status.summary.get("records"))
        for seed in range(10):
            put(broker, "in", linear(2000, seed))
            assert verify(broker, "w").difference is None


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (nudge(1e-15), "offset 40 of w.predictions[0] holds"),
        (lambda lines: lines[:10] + lines[11:], "offset 10 of w.predictions[0] holds"),
        (lambda lines: lines[:10] + lines[9:], "offset 10 of w.predictions[0] holds"),
        (lambda lines: lines[:-1], "w.predictions[0] ends before"),
        (lambda lines: lines + lines[-1:], "which the input does not give"),
    ],
    ids=["last bits", "lost", "twice", "last lost", "last twice"],
)
def test_the_first_difference_is_named(broker, monkeypatch, change, found):
    put(broker, "in", linear(50))
    distort(monkeypatch, change)
    work(broker, "in", bayes(), "w")
    assert found in verify(broker, "w").difference


def test_input_that_a_worker_skipped_is_a_difference(broker, monkeypatch):
    put(broker, "in", linear(50))
    poll = InputReader.poll
    monkeypatch.setattr(
        InputReader, "poll", lambda *a: {0: [m for m in poll(*a)[0] if m.offset != 20]}
    )
    work(broker, "in", bayes(), "w")
    assert "skipped a record of in[0]" in verify(broker, "w").difference


def test_weights_from_elsewhere_are_a_difference(broker):
    put(broker, "in", linear(50))
    work(broker, "in", bayes(), "w")
    send(broker, [Outgoing("w.weights", b'{"version": 51, "note": "\x1b[2J"}')])
    assert r'"note": "\x1b[2J"}, which the input does not give' in verify(broker, "w").difference


@pytest.mark.parametrize(("by", "agrees"), [(1e-12, True), (1e-3, False)])
def test_another_processors_output_is_compared_within_rounding(broker, monkeypatch, by, agrees):
    put(broker, "in", linear(50))
    distort(monkeypatch, nudge(by))
    monkeypatch.setattr(commit_log, "build", lambda: "streamreg on an abacus")
    work(broker, "in", bayes(), "w")
    monkeypatch.undo()
    said = str(verify(broker, "w"))
    assert said.startswith("confirmed within rounding" if agrees else "differs after 40 ")
    assert ("abacus" in said) == agrees


@pytest.mark.parametrize("trimmed", ["in", "w.commits"])
def test_it_says_when_retention_has_left_too_little(broker, broker_options, trimmed):
    put(broker, "in", linear(200))
    work(broker, "in", bayes(), "w")
    trim(broker_options, trimmed, 1)
    with pytest.raises(Unverifiable, match=f"too little.*{trimmed}"):
        verify(broker, "w")


def test_it_says_when_compaction_has_left_too_little(broker, broker_options):
    broker.create("in", compacted=True)
    send(broker, [Outgoing("in", b'{"x": 1, "y": 2}', b"%d" % i) for i in range(50)])
    work(broker, "in", bayes(), "w")
    alter(broker_options, "DELETE FROM batches WHERE key = ?", b"20")
    with pytest.raises(Unverifiable, match="compaction"):
        verify(broker, "w")


def test_what_retention_has_left_of_the_output_is_checked(broker, broker_options):
    put(broker, "in", linear(200))
    work(broker, "in", bayes(), "w")
    trim(broker_options, "w.predictions", 150)
    verdict = verify(broker, "w")
    assert (verdict.difference, verdict.predictions, verdict.expired) == (None, 50, 150)


def test_a_worker_that_began_from_a_saved_state_needs_that_state(broker, tmp_path):
    replay(
        write_lines(tmp_path / "past.jsonl", linear(50)),
        tmp_path / "past",
        target="y",
        model="bayes",
    )
    put(broker, "in", linear(50, seed=1))
    work(broker, "in", None, "w", start_from=tmp_path / "past")
    with pytest.raises(Unverifiable, match="--start-from"):
        verify(broker, "w")
    verdict = verify(broker, "w", tmp_path / "past")
    assert (verdict.difference, verdict.predictions) == (None, 50)


def test_the_command_exits_with_3_on_a_difference(broker, broker_options):
    put(broker, "in", linear(50))
    work(broker, "in", bayes(), "eta")
    arguments = "verify", "--name", "eta", "--broker", broker_options["address"]
    assert streamreg(*arguments).stdout.startswith(b"confirmed to the bit: 50 predictions")
    send(broker, [Outgoing("eta.predictions", read_all(broker, "eta.predictions")[0].value)])
    done = subprocess.run(command(*arguments), capture_output=True)
    assert (done.returncode, done.stdout[:16]) == (3, b"differs after 50")
    with pytest.raises(BrokerError, match=r"no worker named 'etta'.*'eta'"):
        verify(broker, "etta")

"""A rebuilt job answers as one that was run so from the start, which is the truth here."""

import threading
from contextlib import closing
from unittest import mock

import msgspec
import numpy as np
import pytest

import streamreg
from streamreg import LiveModel
from streamreg.audit import housekeeping
from streamreg.audit.compare import compare_jobs
from streamreg.audit.job_state import TaskState
from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.data.times import spelt
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.message import Outgoing, Partition
from streamreg.runtime import lineage, snapshots
from streamreg.runtime.topics import Topics
from streamreg.runtime.worker import Worker
from streamreg.settings import Runtime
from streamreg.views.report import report_jobs
from tests.support import command
from tests.support.broker_tools import eventually, send
from tests.support.pipeline import curved, encoded, features_of, run, with_late_labels, write_lines
from tests.support.workers import bayes, embedded_only, published, put, running, trim, work

pytestmark = pytest.mark.slow

RECORDS = [r | {"t": 1.7e9 + 10 * n} for n, r in enumerate(curved(4000))]
BAD = range(1500, 1860)  # an hour
POISONED = [
    r | {"y": 60 * r["y"], "shop": "gone"} if n in BAD else r for n, r in enumerate(RECORDS)
]
CLEAN = [r for n, r in enumerate(RECORDS) if n not in BAD]
HOUR = f"{spelt(RECORDS[BAD.start]['t'])}..{spelt(RECORDS[BAD.stop]['t'])}"
ANSWER = "version", "mean", "lower", "upper"


def answers(predictions):
    return [[prediction[name] for name in ANSWER] for prediction in predictions]


def latest(broker, name, count):
    return answers(published(broker, f"{name}.predictions")[-count:])


def truth(records, count, **options):
    return answers(run(records, **options).predictions[-count:])


def started(broker, records=POISONED[:2500], **options):
    put(broker, "in", records)
    return work(broker, "in", bayes(time="t", **options), "w")


def test_a_poisoned_hour_is_alerted_skipped_and_rebuilt_under_load(broker_options, broker, topic):
    name, done, sent = f"{topic}-w", threading.Event(), [2500]
    put(broker, topic, POISONED[:2500])

    def load():
        with closing(connect(**broker_options)) as own, closing(own.sender()) as sender:
            while not done.wait(0.02) and sent[0] < 3800:
                sender.send([Outgoing(topic, encoded(r)) for r in POISONED[sent[0] : sent[0] + 2]])
                sent[0] += 2

    with (
        closing(connect(**broker_options)) as own,
        running(worker := Worker(own, name, topic, configure(target="y", time="t"))) as summary,
    ):
        eventually(lambda: worker.status.summary.get("records") == 2500 or summary.done(), 240)
        raised = {(a["kind"], a.get("field")) for a in published(broker, f"{name}.alerts")}
        assert {("unit", "y"), ("error", "y"), ("shift", "shop")} <= raised
        (producer := threading.Thread(target=load)).start()
        try:
            outcome = Rebuild(broker, name, skip=[HOUR]).run()
        finally:
            done.set()
            producer.join()
        put(broker, topic, POISONED[sent[0] :])
        eventually(lambda: worker.status.summary.get("records") == 4000 or summary.done())
    assert (outcome.has_taken_over, outcome.skipped) == (True, len(BAD))
    old, new = outcome.comparison.scores
    assert new["rmse"] < old["rmse"] and outcome.comparison.samples == 2000
    predictions = published(broker, f"{name}.predictions")
    assert [p["offset"] for p in predictions] == list(range(4000))
    revised = [p for p in predictions if p.get("revision") == 1]
    assert len(revised) >= 200 and answers(revised) == truth(CLEAN, len(revised), time="t")
    verdict = verify(broker, name)
    assert (verdict.difference, verdict.predictions, verdict.revision) == (None, 4000, 1)


@embedded_only
def test_with_no_worker_waiting_records_still_get_their_labels(broker):
    late = with_late_labels(POISONED, 100)
    started(broker, late[:5000], id="id")
    Rebuild(broker, "w", skip=[HOUR]).run()
    summary = started(broker, late[5000:], id="id")
    # Their labels have no time, and so wait in vain.
    kept = [record for record in late if "t" not in record or record["id"] not in BAD]
    assert latest(broker, "w", 1000) == truth(kept, 1000, model="bayes", id="id", time="t")
    assert (summary["learned"], summary["revision"]) == (3900 - len(BAD), 1)
    assert verify(broker, "w").difference is None


@embedded_only
def test_other_options_equal_a_replay_and_the_deployed_worker_goes_on(broker):
    started(broker, RECORDS[:2500], ignore="a")
    dry = Rebuild(broker, "w", model="auto", unset=["ignore"]).run(dry_run=True)
    old, new = (
        run(RECORDS[:2500], time="t", **o).means() for o in ({"model": "bayes", "ignore": "a"}, {})
    )
    labels = np.array([r["y"] for r in RECORDS[500:2500]])
    expected = [np.abs(means[500:] - labels).mean() for means in (old, new)]
    assert [scores["mae"] for scores in dry.comparison.scores] == pytest.approx(expected)
    assert not dry.has_taken_over and not published(broker, "w.rebuilds")
    Rebuild(broker, "w", model="auto", unset=["ignore"]).run()
    with mock.patch("streamreg.runtime.active_task.log") as log:
        assert started(broker, RECORDS[2500:], ignore="a")["model"] == "auto"
    assert "has been rebuilt, and goes on with --model auto" in str(log.warning.call_args_list)
    assert latest(broker, "w", 1500) == truth(RECORDS, 1500, time="t")
    with pytest.raises(StateError, match="streamreg rebuild"):
        started(broker, [], ignore="b")
    assert verify(broker, "w").difference is None


@embedded_only
def test_skips_are_remembered_and_can_be_taken_back(broker):
    started(broker)
    Rebuild(broker, "w", skip=[HOUR]).run()
    assert Rebuild(broker, "w", alpha=2.0).run().skipped == len(BAD)
    started(broker, POISONED[2500:3000])
    assert latest(broker, "w", 500) == truth(CLEAN[:-1000], 500, model="bayes", time="t", alpha=2.0)
    Rebuild(broker, "w", unskip=[HOUR.replace("Z", "+00:00")]).run()
    assert started(broker, POISONED[3000:])["revision"] == 3
    assert latest(broker, "w", 1000) == truth(POISONED, 1000, model="bayes", time="t", alpha=2.0)
    assert verify(broker, "w").difference is None


@embedded_only
def test_without_a_time_field_skips_go_by_the_brokers_and_may_reach_into_the_future(broker):
    stamped = [Outgoing("in", encoded(r), timestamp=int(1000 * r["t"])) for r in POISONED]
    broker.create("in")
    for part in stamped[:1700], stamped[1700:]:
        send(broker, part)
        summary = work(broker, "in", bayes(ignore="t"), "w")
        if len(part) == 1700:
            Rebuild(broker, "w", skip=[HOUR]).run()
    assert (summary["predicted"], summary["learned"]) == (4000, len(CLEAN))
    assert latest(broker, "w", 2000) == truth(CLEAN, 2000, model="bayes", ignore="t")


@embedded_only
@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        (
            {"skip": ["2001-01-01..2001-01-02"]},
            InputError,
            "covers no record: by 't', they are from 2023",
        ),
        ({"skip": ["2001-01-01..2099-01-01"]}, InputError, "learned nothing"),
        ({"skip": ["yesterday"]}, SettingsError, "FROM..TO"),
        ({"unskip": [HOUR]}, SettingsError, "does not skip"),
        ({"target": "Y"}, InputError, "no record has had 'Y'"),
        ({"unset": ["tim"]}, SettingsError, "nearest is 'time'"),
    ],
)
def test_a_mistake_changes_nothing(broker, options, error, cause):
    started(broker, RECORDS[:200])
    with pytest.raises(error, match=cause):
        Rebuild(broker, "w", **options).run()
    assert "revision" not in started(broker, [])


@embedded_only
@pytest.mark.parametrize("sends", [0, 1, 2])
def test_killed_at_any_point_it_leaves_the_old_job_or_the_new_one_whole(broker, sends):
    started(broker)
    sender, left = broker.sender(), iter(range(sends, -1, -1))

    def dying(messages):
        if (remaining := next(left)) or sends == 0:
            sender.send(messages if remaining else [])
        if remaining <= 1:
            raise KeyboardInterrupt

    with (
        mock.patch.object(broker, "sender", return_value=mock.Mock(send=dying)),
        pytest.raises(KeyboardInterrupt),
    ):
        Rebuild(broker, "w", skip=[HOUR]).run()
    started(broker, POISONED[2500:])
    was_requested = sends == 2  # the state, and then the request
    expected = truth(CLEAN if was_requested else POISONED, 1500, model="bayes", time="t")
    assert latest(broker, "w", 1500) == expected and verify(broker, "w").difference is None


@embedded_only
def test_of_two_rebuilds_at_once_the_second_is_declined(broker):
    started(broker)
    second = Rebuild(broker, "w", alpha=3.0)
    Rebuild(broker, "w", skip=[HOUR]).run()
    with pytest.raises(StateError, match="another rebuild has taken over"):
        second.run()
    assert TaskState(broker, "w", 0).settings.alpha is None


def test_undoing_takes_only_the_input_since_a_snapshot(broker_options, broker, topic, monkeypatch):
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(snapshots, "MOST", 100)
    stray, name = RECORDS[5] | {"t": 4e9}, f"{topic}-w"
    for part in [*POISONED[:1199], stray], POISONED[1200:1400], POISONED[1400:2500]:
        put(broker, topic, part)
        work(broker, topic, bayes(time="t"))
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 3600.0)
    trim(broker_options, topic, 1200)
    with pytest.raises(StateError, match=r"now starts at 1200.*snapshots.*--from-earliest"):
        Rebuild(broker, name, alpha=2.0).run()
    assert Rebuild(broker, name, skip=[HOUR]).run().records <= 1300
    put(broker, topic, POISONED[2500:3000])
    work(broker, topic, None)
    expected = [*CLEAN[:1199], stray, *CLEAN[1200:-1000]]
    assert latest(broker, name, 500) == truth(expected, 500, model="bayes", time="t")
    Rebuild(broker, name, alpha=2.0, from_earliest=True).run()
    put(broker, topic, POISONED[3000:])
    work(broker, topic, None)
    assert latest(broker, name, 1000) == truth(
        CLEAN[1200:], 1000, model="bayes", time="t", alpha=2.0
    )


def test_snapshots_stay_few_and_some_are_of_every_age():
    kept = []
    for hour in range(1000):
        kept = snapshots.thinned([*kept, mock.Mock(time=3600.0 * hour)])
        ages = [hour - snapshot.time / 3600 for snapshot in kept]
        assert len(kept) <= snapshots.MOST
        for wanted in (2, 6, 24, 48) if hour > 100 else ():
            assert any(wanted <= age <= 5 * wanted for age in ages), ages


@pytest.mark.parametrize("seed", range(20))
def test_the_stretches_hold_every_time_that_was_seen(seed):
    random, seen, every = np.random.default_rng(seed), (), []
    for _ in range(30):
        times = random.choice(
            [np.nan, 4e9, *(1e3 * random.normal(size=9)).round()], random.integers(5)
        )
        seen, every = lineage.widened(seen, times), every + [t for t in times if t == t]
        assert len(seen) <= 8 and all(lineage.overlap([(t, t)], seen) for t in every)
        assert not lineage.overlap([(1e6, 1e9)], seen)


@embedded_only
def test_a_job_that_began_from_a_saved_state_can_skip(broker, tmp_path):
    file = write_lines(tmp_path / "first.jsonl", RECORDS[:1000])
    streamreg.replay(file, tmp_path / "fit", target="y", model="bayes", time="t")
    put(broker, "in", POISONED[1000:2500])
    work(broker, "in", None, "w", start_from=tmp_path / "fit")
    with pytest.raises(StateError, match="began from a saved state"):
        Rebuild(broker, "w", alpha=2.0).run()
    Rebuild(broker, "w", skip=[HOUR]).run()
    started(broker, POISONED[2500:])
    assert latest(broker, "w", 1500) == truth(CLEAN, 1500, model="bayes", time="t")
    assert verify(broker, "w", tmp_path / "fit").difference is None


@embedded_only
@pytest.mark.parametrize("key", ["shop", None])
def test_partitioned_jobs_and_their_live_models_follow(broker_options, broker, key):
    def place(record):
        return record["shop"] in ("s1", "gone")

    def go(name, records):
        put(broker, name, records, 2, place)
        return work(broker, name, bayes(time="t", key=key), f"{name}-w", partitioned=True)

    go("in", POISONED[:2500])
    go("clean", CLEAN[: 2500 - len(BAD)])
    asked = [features_of(RECORDS[0]) | {"shop": shop} for shop in ("s0", "s1", "gone")]
    address = broker_options["address"]
    with LiveModel("in-w", address) as live, LiveModel("clean-w", address) as clean:
        Rebuild(broker, "in-w", skip=[HOUR]).run()
        expected = [clean.predict(record) | {"revision": 1} for record in asked]
        eventually(lambda: list(map(live.predict, asked)) == expected)
    with LiveModel("in-w", address) as late:
        assert list(map(late.predict, asked)) == expected
    go("in", RECORDS[2500:]), go("clean", RECORDS[2500:])
    ours, theirs = (
        {w.get("key"): w for w in published(broker, f"{n}-w.weights")} for n in ("in", "clean")
    )
    assert all(ours[each] == theirs[each] | {"revision": 1} for each in theirs)
    assert verify(broker, "in-w").difference is None


@embedded_only
def test_scores_are_published_and_verified_from_when_they_are_asked_for(broker):
    started(broker, RECORDS[:100])
    assert "w.scored" not in broker.topics()
    put(broker, "in", RECORDS[100:300])
    work(broker, "in", None, "w", runtime=Runtime(scored=True))
    assert [s["label"] for s in published(broker, "w.scored")] == [r["y"] for r in RECORDS[100:300]]
    assert verify(broker, "w").difference is None
    send(broker, [Outgoing("w.scored", b"{}")])
    assert "w.scored" in verify(broker, "w").difference


@embedded_only
def test_live_jobs_are_compared_on_the_input_that_all_have_read(broker, tmp_path):
    started(broker, RECORDS[:1000])
    work(broker, "in", bayes(time="t", ignore="a"), "young", start_at="latest")
    started(broker, RECORDS[1000:1500])
    work(broker, "in", None, "young")
    started(broker, POISONED[1500:2000])
    means = run(RECORDS[:1500], model="bayes", time="t").means()[1000:]
    found = compare_jobs(broker, ["w", "young"])
    errors = np.abs(np.subtract(means, [r["y"] for r in RECORDS[1000:1500]]))
    assert (found.samples, found.scores[0]["mae"]) == (500, pytest.approx(errors.mean()))
    report_jobs(broker, ["w", "young"], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "latest 500 samples" in page and "60 times larger than usual" in page


def test_jobs_are_listed_and_only_a_stopped_ones_own_topics_are_deleted(broker, topic):
    name, other = f"{topic}-w", f"{topic}-w2"
    put(broker, topic, POISONED[:1800])
    put(broker, f"{name}.scored", [{"someone": "else's"}])
    for each in name, other:
        work(broker, topic, bayes(time="t"), each)
    put(broker, topic, RECORDS[:7])
    (job,) = (job for job in housekeeping.jobs(broker) if job["name"] == name)
    assert (job["model"], job["lag"], job["learned"]) == ("bayes", 7, 1800)
    assert "unit" in {alert["kind"] for alert in job["alerts"]} and job["recent"]["mae"] > 0
    with running(worker := Worker(broker, name, topic, None)):
        eventually(lambda: worker.status.state == "owner")
        with pytest.raises(StateError, match="is running"):
            housekeeping.delete(broker, name)
    eventually(lambda: not broker.members(name))
    housekeeping.delete(broker, name)
    eventually(lambda: list(broker.describe(Topics.of(name))) == [f"{name}.scored"])
    assert broker.bounds([Partition(topic, 0)])[topic, 0].end == 1807
    assert work(broker, topic, None, other)["learned"] == 1807


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(connect()) as broker:
        started(broker)
    done = command.streamreg("rebuild", "--name=w", f"--skip={HOUR}")
    assert b"360 records are skipped" in done.stdout and b"RMSE" in done.stdout
    assert b"revision 1 has taken over" in done.stderr
    assert b"bayes (revision 1)" in command.streamreg("jobs").stdout
    assert msgspec.json.decode(command.streamreg("jobs", "--json").stdout)["skipped"] == 360
    assert "nothing was deleted" in command.refusal("delete", "--name=w", input=b"")
    command.streamreg("delete", "--name=w", input=b"y\n")
    assert b"no job" in command.streamreg("jobs").stderr

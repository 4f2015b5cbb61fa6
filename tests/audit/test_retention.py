"""The commit log lasts as long as the input, and `--from-earliest` does without it."""

import logging
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from streamreg.audit.rebuild import Rebuild
from streamreg.audit.verify import verify
from streamreg.brokers import connect
from streamreg.errors import StateError
from streamreg.message import Outgoing, Partition
from streamreg.runtime import leftovers, retention, snapshots
from streamreg.runtime.lineage import Base, Mark
from streamreg.runtime.worker import Worker
from streamreg.settings import Runtime
from tests.audit.test_rebuild import RECORDS, latest, truth
from tests.support.broker_tools import eventually, send
from tests.support.pipeline import encoded, features_of, run
from tests.support.workers import (
    bayes,
    embedded_only,
    put,
    retention_of,
    running,
    set_retention,
    trim,
    work,
)

DAY = 86_400_000


def expire_log(broker_options, broker, name):
    log = Partition(f"{name}.commits", 0)
    trim(broker_options, log.topic, broker.bounds([log])[log].end)


def test_the_log_is_kept_as_long_as_the_longest_input(broker_options, broker, topic, monkeypatch):
    monkeypatch.setattr(retention, "REVIEW_SECONDS", 0.0)
    labels, log = f"{topic}-labels", f"{topic}-w.commits"
    put(broker, topic, [RECORDS[0] | {"id": 0}])
    put(broker, labels, [])
    set_retention(broker_options, labels, 30 * DAY)
    work(broker, topic, bayes(id="id"), labels=labels)
    assert retention_of(broker_options, log) == (30 * DAY, -1)
    set_retention(broker_options, log, 40 * DAY, 1 << 20)  # a job that exists already
    with (
        closing(connect(**broker_options)) as own,
        running(Worker(own, f"{topic}-w", topic, None, labels)),
    ):
        eventually(lambda: retention_of(broker_options, log) == (40 * DAY, -1))
        set_retention(broker_options, topic, -1)
        eventually(lambda: retention_of(broker_options, log) == (-1, -1))


def test_compacted_input_counts_as_kept_for_ever(broker_options, broker, topic, caplog):
    broker.create(topic, compacted=True)
    send(broker, [Outgoing(topic, encoded(RECORDS[0]), b"k")])
    with caplog.at_level(logging.INFO):
        work(broker, topic, bayes())
    assert retention_of(broker_options, f"{topic}-w.commits") == (-1, -1)
    assert "is now kept" not in caplog.text  # it was made so, which needs no further permission


def test_the_snapshot_of_a_state_that_was_given_is_never_dropped():
    kept, base = [], Base("given", Mark(), bayes(), Runtime())
    for hour in range(1000):
        kept = snapshots.thinned([*kept, mock.Mock(time=3600.0 * hour, base=base)])
    assert kept[0].time == 0 and len(kept) == snapshots.MOST


@pytest.mark.parametrize("logged", [0, 300])
def test_from_earliest_learns_all_that_is_left_and_compares(broker_options, broker, topic, logged):
    name = f"{topic}-w"
    put(broker, topic, RECORDS[: 3000 - logged])
    work(broker, topic, bayes(time="t", ignore="a"))
    expire_log(broker_options, broker, name)
    trim(broker_options, topic, 200)
    if logged:
        put(broker, topic, RECORDS[3000 - logged : 3000])
        work(broker, topic, None)
    with pytest.raises(StateError, match=r"has lost commit 0.*--from-earliest"):
        Rebuild(broker, name, unset=["ignore"]).run()
    outcome = Rebuild(broker, name, unset=["ignore"], from_earliest=True).run()
    assert (outcome.records, outcome.has_taken_over) == (2800, True)
    for scores, first, options in zip(
        outcome.comparison.scores, (0, 200), ({"ignore": "a"}, {}), strict=True
    ):
        records = RECORDS[first:3000]
        means = run(records, model="bayes", time="t", **options).means()
        errors = np.abs(np.subtract(means, [record["y"] for record in records]))
        fading = (1 - 1 / 500) ** np.arange(len(errors))[::-1]
        assert scores["mae"] == pytest.approx(np.average(errors, weights=fading), rel=0.01)
    put(broker, topic, RECORDS[3000:])
    work(broker, topic, None)
    assert latest(broker, name, 1000) == truth(RECORDS[200:], 1000, model="bayes", time="t")


@embedded_only
@pytest.mark.parametrize("has_log", [True, False])
def test_what_is_left_of_several_partitions_is_learned_in_order_of_time(
    broker_options, broker, monkeypatch, has_log
):
    monkeypatch.setattr(leftovers, "_MESSAGES", 50)
    records = [record | {"id": n} for n, record in enumerate(RECORDS[:900])]
    events = [features_of(record) for record in records]
    events += [{"id": r["id"], "y": r["y"], "t": r["t"] + 205} for r in records[:-100]]
    events.sort(key=lambda event: event["t"])

    def go(part, **options):
        put(broker, "in", [e for e in part if "y" not in e], 3, lambda e: e["id"] % 3)
        put(broker, "labels", [e for e in part if "y" in e])
        return work(broker, "in", bayes(id="id", time="t"), "w", labels="labels", **options)

    put(broker, "in", [e for e in events[:400] if "y" not in e], 3, lambda e: e["id"] % 3)
    put(broker, "labels", [e for e in events[:400] if "y" in e])
    work(broker, "in", bayes(id="id", time="t"), "w", labels="labels", start_at="latest")
    go(events[400:1400])
    if not has_log:
        expire_log(broker_options, broker, "w")
    assert Rebuild(broker, "w", from_earliest=True).run().records == 1400
    assert Rebuild(broker, "w", skip=["2031-01-01..2031-01-02"]).run().comparison.samples > 600
    go(events[1400:])
    assert latest(broker, "w", 150) == truth(events, 150, model="bayes", id="id", time="t")
    assert not has_log or verify(broker, "w").difference is None

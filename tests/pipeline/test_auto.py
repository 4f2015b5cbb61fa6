"""The default model is replayable through its refits, and knows no label before it has come."""

import threading

import pytest

from streamreg.learners.auto import boosting, refit
from streamreg.learners.auto.layers.trees import Trees
from tests.support.pipeline import TARGETS, curved, everything, run, with_late_labels

STREAMS = {
    "plain": {},
    "late": {"id": "id", "time": "t", "key": "shop"},
    "delayed": {"delay": "7", "time": "t"},
}


@pytest.fixture
def fits(monkeypatch):
    """The rows of each fit."""
    rows, fit = [], refit.fit_forests
    monkeypatch.setattr(refit, "fit_forests", lambda *a: (rows.append(len(a[1])), fit(*a))[1])
    return rows


def stream(kind, route, count=200):
    records = curved(count, kind)
    return with_late_labels(records, 7) if route == "late" else records


@pytest.mark.parametrize("route", STREAMS)
@pytest.mark.parametrize("kind", ["number", "yes-no", "classes", "several"])
def test_batching_and_restarts_change_no_byte(kind, route, fits):
    records, options = stream(kind, route), STREAMS[route] | TARGETS[kind]
    whole = everything(run(records, **options))
    assert whole[4]["model"] == "auto" and whole[4]["learned"] >= 190 and len(set(fits)) > 3
    assert everything(run(records, batch=3, **options)) == whole
    first_fits = fits.count(refit.FIRST_FIT) // 2
    fits.clear()
    restarts = range(0, len(records), 4)  # fewer labels apart than the shortest fit lasts
    assert everything(run(records, 13, restarts, **options))[:6] == whole[:6]
    assert fits.count(refit.FIRST_FIT) > first_fits > 0


@pytest.mark.parametrize("kind", ["number", "classes", "several"])
@pytest.mark.slow
def test_restarts_from_deltas_change_no_byte(kind):
    records = [r | {"user": f"u{i % 1900}"} for i, r in enumerate(curved(2500, kind))]
    records, options = with_late_labels(records, 7), STREAMS["late"] | TARGETS[kind]
    restarted = run(records, 300, range(0, 5000, 450), incremental=True, **options)
    assert "delta-0" in restarted.task.store
    assert everything(restarted)[:6] == everything(run(records, **options))[:6]


@pytest.mark.parametrize("incremental", [False, True])
def test_an_old_stream_keeps_only_the_rows_of_its_next_fit(monkeypatch, fits, incremental):
    monkeypatch.setattr(refit, "MOST_ROWS", 64)
    records, kept = curved(1500), []
    for count in 700, 800, 900:
        store = run(records[:count]).task.model.keys
        kept.append(store.shared[Trees].recorded)
    assert min(kept) == 0 and min(fits) >= 16
    restarted = run(records, 50, range(0, 1500, 100), incremental=incremental)
    assert restarted.lines == run(records).lines


def test_whoever_waits_for_a_fit_takes_on_part_of_it(monkeypatch):
    fit, threads, both = boosting.fit, set(), threading.Barrier(2)

    def together(*arguments):
        threads.add(threading.get_ident())
        both.wait(20)
        return fit(*arguments)

    expected = run(records := curved(70)).lines
    monkeypatch.setattr(boosting, "fit", together)
    assert run(records).lines == expected and threading.get_ident() in threads


def test_a_slow_fit_holds_up_no_label_before_its_adoption(monkeypatch):
    records, fit, may_end = curved(200), refit.fit_forests, threading.Event()
    expected = run(records).lines
    monkeypatch.setattr(refit, "fit_forests", lambda *a: (may_end.wait(20), fit(*a))[1])
    try:
        early = run(records[: refit.FIRST_FIT + 3])
        assert not early.task.model.keys.shared[Trees].fit.future.done()
    finally:
        may_end.set()
    assert expected.startswith(early.lines)


@pytest.mark.parametrize("batch", [25, 1000])
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("delay", [None, "30", "30h"], ids=["id", "rows", "hours"])
def test_no_label_reaches_a_prediction_before_it_has_come(delay, kind, batch):
    """The lag is over a day, so that the label of a day ago is among those yet to come."""
    records, changed, lag = curved(170, kind), 130, 30
    others = curved(400, kind, seed=1)[-40:]  # with classes that the first stream lacks
    altered = records[:changed] + [
        record | {name: other[name] for name in "yz" if name in other}
        for record, other in zip(records[changed:], others, strict=True)
    ]
    options = {"time": "t", "key": "shop"} | TARGETS[kind]
    options |= {"delay": delay} if delay else {"id": "id"}
    true, false = (
        run(rows if delay else with_late_labels(rows, lag), batch, **options).predictions
        for rows in (records, altered)
    )
    # A label that is 30 hours old has come, while 30 rows are counted from the next one.
    unaware = changed + lag + (delay != "30h")
    assert true[:unaware] == false[:unaware]
    assert true[unaware : unaware + 5] != false[unaware : unaware + 5]

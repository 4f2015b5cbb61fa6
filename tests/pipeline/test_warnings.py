import logging
import random

import pytest

from streamreg import replay
from streamreg.cli.terminal import summary_lines
from tests.support.pipeline import linear, run, write_lines
from tests.support.workers import bayes, embedded_only, put, work


def renamed(records, start, **names):
    return records[:start] + [{names.get(n, n): v for n, v in r.items()} for r in records[start:]]


def without(records, *names):
    return [{n: v for n, v in record.items() if n not in names} for record in records]


def late(records, block, **extra):
    """Blocks of features, each followed by its labels."""
    stream = []
    for start in range(0, len(records), block):
        own = [r | {"id": start + n} for n, r in enumerate(records[start : start + block])]
        stream += without(own, "y") + [label | extra for label in without(own, "a", "b")]
    return stream


def notices(records, **options):
    """The same however the stream is batched and restored."""
    options = {"model": "ridge"} | options
    whole = run(records, batch=len(records), **options)
    restarts = random.Random(0).sample(range(1, len(records)), 5)
    cut = run(records, batch=37, restore_at=restarts, **options)
    said = [[n for n in result.notices if "stopped coming" in n] for result in (whole, cut)]
    assert said[0] == said[1] and whole.task.warnings.saved() == cut.task.warnings.saved()
    return [notice.partition(":")[0] for notice in said[0]]


CLEAN = linear(900)


@pytest.mark.parametrize(
    ("records", "options", "expected"),
    [
        (renamed(CLEAN, 300, a="A", y="Y"), {}, "'a' (now 'A'?), 'y' (now 'Y'?)"),
        (renamed(CLEAN, 300, a="A"), {"features": "a"}, "'a' (now 'A'?)"),
        (renamed(CLEAN, 300, b="distance"), {}, "'b' (now 'distance'?)"),
        (renamed(CLEAN, 300, y="minutes"), {}, "'y' (now 'minutes'?)"),
        (CLEAN[:300] + without(CLEAN[:100], "b") + CLEAN, {}, "'b'"),
    ],
)
def test_a_field_that_stops_coming_is_named_with_its_likely_heir(records, options, expected):
    assert notices(records, **options) == [f"{expected} stopped coming after record 300"]


def test_fields_that_came_once_leave_room_for_an_heir(monkeypatch):
    monkeypatch.setattr("streamreg.limits.FIELDS", 100)
    records = renamed(linear(2600), 2100, a="A")
    for place in 5, 1023, 1024, 1500:
        records[place] = records[place] | {f"once {place} {n}": 1 for n in range(60)}
    assert notices(records) == ["'a' (now 'A'?) stopped coming after record 2,100"]


def test_renaming_is_noticed_among_late_labels():
    assert notices(renamed(late(CLEAN, 300), 600, a="A", y="Y"), id="id")[:2] == [
        "'a' (now 'A'?) stopped coming after record 300",
        "'y' (now 'Y'?) stopped coming after record 600",
    ]


def test_a_long_list_that_is_renamed_is_one_notice():
    records = [record | {"emb": [record["a"]] * 20} for record in CLEAN[:400]]
    (notice,) = notices(renamed(records, 200, emb="embedding"))
    assert notice.startswith("'emb.0' (now 'embedding.0'?)") and "and 15 more" in notice


@pytest.mark.parametrize(
    ("records", "options"),
    [
        (late(CLEAN, 300), {"id": "id"}),
        (late(CLEAN, 300, status="done"), {"id": "id"}),
        (CLEAN[:300] + without(CLEAN, "y") + CLEAN[:50], {}),
        (CLEAN[:300] + [r | {"mode": "serving"} for r in without(CLEAN, "y")], {}),
        ([r | ({"rare": 1} if n % 130 < 2 else {}) for n, r in enumerate(CLEAN * 3)], {}),
        ([r | ({"sale": 1} if n % 400 > 250 else {}) for n, r in enumerate(CLEAN * 3)], {}),
        (CLEAN[:300] + [None, b"{"] * 200 + CLEAN, {}),
        (renamed(CLEAN, 300, b="B"), {"ignore": "b"}),
    ],
)
def test_late_labels_pauses_and_sparse_fields_raise_no_alarm(records, options):
    assert notices(records, **options) == []


@embedded_only
def test_a_replay_and_a_restarted_worker_both_tell_the_user(broker, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("streamreg"), "propagate", True)
    records = renamed(CLEAN, 300, y="Y")
    replay(write_lines(tmp_path / "a.jsonl", records), tmp_path, target="y", model="bayes")
    for part in records[:320], records[320:]:
        put(broker, "in", part)
        work(broker, "in", bayes(), "w")
    assert caplog.text.count("'y' (now 'Y'?) stopped coming after record 300") == 2


def clicks(count, answer):
    """Every third record gets a label."""
    for n, record in enumerate(without(linear(count), "y")):
        yield record | {"id": n}
        if n % 3 == 0:
            yield {"id": n, "y": answer(n)}


@pytest.mark.parametrize("label", [True, 1, "no"])
def test_one_class_is_said_while_running_and_is_no_win(label, tmp_path):
    records, options = list(clicks(600, lambda _: label)), {"id": "id", "max_waiting": 50}
    assert sum("only one class" in n for n in run(records, batch=50, **options).notices) == 1
    summary = replay(write_lines(tmp_path / "a.jsonl", records), tmp_path, target="y", **options)
    assert f"every label is {'false' if label == 'no' else 'true'}" in summary["warning"]
    assert summary_lines(summary)[-1].endswith("no scores, with only one class")


def test_a_rare_class_is_not_taken_for_a_missing_one():
    result = run(list(clicks(900, lambda n: n == 750)), batch=50, id="id")
    assert not result.notices + result.task.notices()
    assert result.summary["label_counts"] == {"false": 299, "true": 1}

"""The life of a table's rows under Debezium: which features are learned, with which label."""

import base64
import json
import random
from itertools import count

import numpy as np
import pytest

import streamreg
from streamreg.formats.messages import Decoding, decode
from streamreg.message import Message
from streamreg.pipeline.join.index import REMEMBERED
from streamreg.pipeline.join.seen import Seen
from tests.support.pipeline import encoded, everything, run, run_messages, write_lines

LACKING = "__debezium_unavailable_value"


def change(op, key=None, before=None, at=None, topic="in", partition=0, **after):
    """`at` is the database's time, in milliseconds."""
    row = None if op in "dt" else ({} if key is None else {"id": key}) | {"y": None} | after
    value = {"op": op, "before": before, "after": row, "source": {"ts_ms": at}}
    key = None if key is None else encoded({"id": key})
    return Message(topic, partition, 0, 0, key, encoded(value))


def follow(*sent, **options):
    sent = [message._replace(offset=offset) for offset, message in enumerate(sent)]
    usual = {"envelope": "debezium", "model": "bayes", "scored": True}
    return run_messages(sent, **usual | options)


def learned(result):
    """The offset of each record whose features were learned, with the label."""
    return sorted((line["offset"], line["label"]) for line in result.scored)


def counts(result, *names):
    return [result.summary[name] for name in names]


def flat(message):
    """As the transform ExtractNewRecordState writes it, with no fields added."""
    value = json.loads(message.value)
    row = value["after"] or json.loads(message.key)
    return message._replace(value=encoded(row | {"__deleted": str(value["op"] == "d").lower()}))


AGAIN = change("c", 1, x=1), change("d", 1), change("c", 1, x=2), change("u", 1, x=2, y=5)


@pytest.mark.parametrize(
    ("sent", "options"),
    [
        (AGAIN, {}),
        (AGAIN, {"id": "id"}),
        ([AGAIN[0], AGAIN[1]._replace(value=None), *map(flat, AGAIN[2:])], {}),
        ([AGAIN[0], change("t"), *AGAIN[2:]], {}),
        *((map(flat, AGAIN), {"id": "id", "envelope": e}) for e in ("debezium", "connect", None)),
        (map(flat, AGAIN), {"id": "id", "envelope": None, "features": "x"}),
    ],
)
def test_a_row_that_has_gone_is_not_learned_with_its_successors_label(sent, options):
    found = follow(*sent, **options)
    assert learned(found) == [(2, 5)]
    assert counts(found, "predicted", "expired", "waiting", "rejected", "labels") == [2, 1, 0, 0, 1]
    assert list(found.summary["fields"]) == ["x"]


def test_a_file_of_flattened_rows_has_deletes_too(tmp_path):
    (file := tmp_path / "rows.csv").write_text(
        "id,x,y,__deleted\n1,1,,false\n1,1,7,true\n1,2,,false\n1,2,5,false\n1,2,5,false\n"
    )
    summary = streamreg.replay(file, tmp_path / "out", target="y", id="id", model="bayes")
    assert [summary[name] for name in ("learned", "deletes", "labels_repeated")] == [1, 1, 1]


def test_a_flattened_delete_is_no_sample_in_a_job_without_ids():
    rows = [{"x": 1, "y": 2, "__deleted": gone} for gone in ("false", "true", True, False)]
    assert counts(run(rows, model="bayes"), "learned", "deletes") == [2, 2]


@pytest.mark.parametrize("options", [{}, {"id": "id"}])
def test_a_create_begins_a_row_though_no_truncate_was_sent(options):
    first = change("c", 1, at=1, x=1), change("c", 2, at=1, x=1, y=3)
    second = change("c", 1, at=2, x=2), change("c", 2, at=2, x=2, y=3), change("u", 1, at=3, y=5)
    assert learned(follow(*first, *second, **options)) == [(1, 3), (2, 5), (3, 3)]


def test_rows_that_share_an_id_which_is_not_their_key_are_one_record():
    events = change("c", 1, at=1, order=7, x=1), change("c", 2, at=2, order=7, x=2, y=5)
    assert learned(follow(*events, id="order", ignore="id")) == [(0, 5)]


def test_a_truncate_ends_every_row_and_a_snapshot_may_fill_the_table_again():
    table = [change("r", n, x=n, y=n or None, partition=n % 2) for n in range(4)]
    assert counts(follow(*table, change("t")), "waiting", "expired", "deletes") == [0, 1, 1]
    assert len(learned(follow(*table, change("t"), *table))) == 6


@pytest.mark.parametrize("topic", ["labels", "outcomes"])
def test_another_tables_label_counts_if_it_was_written_before_the_delete(topic):
    rows = [change("c", n, at=1, x=n) for n in (1, 2, 3)]
    others = change("d", 3, at=2, topic=topic), change("t", at=2, topic=topic)
    deletes = [change("d", n, at=5) for n in (1, 2)]
    labels = [change("c", n, at=at, y=n, topic=topic) for n, at in ((1, 5), (2, 6), (3, 6))]
    found = follow(*rows, *others, *deletes, *labels, change("c", 2, at=7, x=0))
    assert learned(found) == [(0, 1), (2, 3)]
    assert counts(found, "labels_expired", "waiting") == [1, 1]


@pytest.mark.parametrize("restore_at", [(), range(9)])
def test_a_deleted_row_is_learned_with_its_own_presumed_label(restore_at):
    life = [change("c", 1, x=1, t=0), change("u", 1, x=2, t=1), change("d", 1)]
    life += [change("c", 1, x=3, t=2), change("u", 1, x=3, t=3, y=9)]
    later = [change("c", n, x=0, t=100) for n in range(2, 20)]
    options = {"time": "t", "label_on_expiry": "0", "expire_after": "10s"}
    found = follow(*life, *later, change("r", 1, x=3, t=200), restore_at=restore_at, **options)
    assert learned(found) == [(0, 0), (1, 0), (3, 9)]
    assert found.summary["waiting"] == len(later)


def test_changes_that_are_sent_again_teach_nothing():
    life = [change("c", 1, at=1, x=1), change("u", 1, at=2, x=1, y=4), change("d", 1, at=3)]
    life += [change("c", 1, at=4, x=2), change("c", 2, at=5, x=2, y=6)]
    assert learned(follow(*life, *life, change("u", 1, at=6, x=2, y=5))) == [(0, 4), (3, 5), (4, 6)]


def history(seed):
    """Messages of a table with three partitions, and the features and label of each sample."""
    draw, table, sent, truth, serial = random.Random(seed), {}, [], [], count(1)

    def send(op, key, **row):
        partition = draw.randrange(3) if key is None else key % 3
        sent.append(change(op, key, at=now, partition=partition, **row))

    for now in range(1, 400):
        key, luck = draw.randrange(12), draw.random()
        if luck < 0.02:
            table.clear()
            send("t", None)
        elif luck < 0.04:
            for key, (features, y) in table.items():
                send("r", key, x=features[-1], y=y)
        elif key in table and luck < 0.25:
            del table[key]
            send("d", key)
            sent.append(sent[-1]._replace(value=None))
        else:
            op, (features, y) = "u" if key in table else "c", table.get(key, ([], None))
            x = next(serial)
            if y is None and (draw.random() < 0.3 or len(features) == 8):
                y = now
                truth += [(each, y) for each in features or [x]]
            table[key] = [*features, x], y
            send(op, key, x=x, y=y)
    # Each partition keeps its order, and one may be far ahead of another.
    queues, merged = [[m for m in sent if m.partition == p] for p in range(3)], []
    while any(queues):
        queue, size = draw.choice(queues), draw.choice([1, 1, 5, 40])
        merged += queue[:size]
        del queue[:size]
    return merged, sorted(truth)


@pytest.mark.parametrize("seed", range(12))
def test_any_merge_of_partitions_teaches_what_the_table_held(seed):
    sent, truth = history(seed)
    found = follow(*sent)
    rows = [json.loads(sent[offset].value)["after"] for offset, _ in learned(found)]
    assert sorted((row["x"], y) for row, (_, y) in zip(rows, learned(found), strict=True)) == truth
    fates = counts(found, "learned", "waiting", "expired", "replaced")
    assert sum(fates) == found.summary["predicted"]


@pytest.mark.parametrize(
    "options",
    [{}, {"delay": "3"}, {"label_on_expiry": "0", "expire_after": "1h", "max_waiting": 9}],
)
def test_neither_batches_nor_restarts_change_anything(options):
    sent = history(0)[0]
    cut = follow(*sent, batch=7, restore_at=range(3, len(sent), 61), **options)
    assert everything(cut) == everything(follow(*sent, **options))


@pytest.mark.slow
def test_a_large_table_is_learned_once():
    size = REMEMBERED + 9000
    snapshot = [change("r", n, x=n % 7, y=n % 5) for n in range(size)]
    updates = [change("u", n, x=-1, y=n % 5) for n in range(100)]
    new = change("r", -1, x=1, y=1)
    sent = *snapshot, *updates, *snapshot, new
    found = follow(*sent, batch=20_000, restore_at=[size], scored=None)
    assert counts(found, "learned", "labels_repeated") == [size + 1, size + 100]


def test_a_snapshot_adds_no_sample_to_a_row_that_waits():
    row = change("r", 1, x=1)
    found = follow(row, row, change("r", 1, x=9, y=5))
    assert (learned(found), found.summary["predicted"]) == ([(0, 5)], 2)


def test_a_row_is_done_once_its_label_has_come_from_another_table():
    label = change("r", 1, y=5, topic="labels")
    later = change("u", 1, x=9), label, change("r", 1, x=9), label
    assert learned(follow(change("c", 1, x=1), label, *later)) == [(0, 5)]


def test_a_row_whose_own_label_is_taken_back_waits_again():
    life = change("c", 1, x=1, y=5), change("u", 1, x=2), change("u", 1, x=2, y=6)
    assert learned(follow(*life)) == [(0, 5), (1, 6)]


def test_rows_from_before_the_first_change_are_known():
    rows = [{"id": 1, "x": 1, "y": 2}, {"id": 2, "x": 1}, {"id": 3, "x": 1}]
    rows += [{"id": 1, "x": 9, "y": 2, "__op": "r"}, {"id": 2, "__op": "d"}]
    rows += [{"id": n, "x": 9, "y": 4, "__op": "u"} for n in (2, 3)]
    found = run(rows, id="id", model="bayes", scored=True)
    assert learned(found) == [(0, 2), (2, 4)]
    cut = run(rows, batch=1, restore_at=[3, 5], id="id", model="bayes", scored=True)
    assert everything(cut) == everything(found)


def test_delayed_rows_are_learned_once():
    row = change("r", 1, x=1, y=5)
    found = follow(
        row, row, change("u", 1, x=2, y=5), *(change("c", n, x=1) for n in (2, 3)), delay="1"
    )
    assert learned(found) == [(0, 5)]


def test_seen_rows_take_bounded_memory_and_it_is_known_when_some_are_forgotten():
    seen, ids = Seen(3, 8192), np.random.default_rng(0).integers(-(2**63), 2**63, 30_000).tolist()
    for identity in ids[:24_576]:
        seen.add(identity)
    assert [i for i in ids if seen.has(i)] == ids[:24_576] and not seen.has_forgotten
    seen.add(ids[24_576])
    assert [i for i in ids if seen.has(i)] == ids[8192:24_577] and seen.has_forgotten


def test_once_rows_are_forgotten_a_snapshot_teaches_only_those_that_wait():
    found = follow(change("c", 1, x=1))
    found.task.join.rows.seen.has_forgotten = True
    sent = [change("r", 1, x=1, y=2), change("r", 2, x=1, y=3), change("c", 3, x=1, y=4)]
    for batch in decode(sent, (), Decoding.of(found.task.model.schema)):
        labels = [json.loads(line)["label"] for line in found.task.process(batch).scored]
    assert labels == [2, 4]


@pytest.mark.parametrize(
    ("before", "options", "taught"),
    [
        (None, {}, False),
        ({"id": 1, "x": None, "t": None, "z": None, "y": None}, {}, False),
        ({"id": 1, "x": 1, "t": 10, "z": 1, "y": None}, {}, True),
        ({"id": 1, "x": 1, "t": 10, "z": 1, "y": None}, {"time": "t"}, False),
    ],
    ids=["no before", "only the key", "whole", "at another time"],
)
def test_an_unknown_row_is_learned_only_as_it_was_before_its_label(before, options, taught):
    found = follow(change("u", 1, before, x=9, t=20, z=9, y=5), **options)
    assert found.summary["learned"] == taught
    if taught:
        assert found.weights() == follow(change("c", 1, x=1, t=10, z=1, y=5)).weights()


@pytest.mark.parametrize("batch", [1, 2, 1000])
@pytest.mark.parametrize("form", [lambda message: message, flat], ids=["envelope", "flat"])
def test_a_value_that_is_unavailable_is_the_earlier_one(batch, form):
    def rows(n):
        large = {
            "text": (f"a long note on item{n % 3} and its colour{n % 4}", LACKING),
            "bytes": (f"kind{n % 2}", base64.b64encode(LACKING.encode()).decode()),
            "tags": ([f"t{n % 3}", "all"], [LACKING]),
            "sizes": ([n % 5, 2], list(LACKING.encode())),
            "pairs": ({"a": n % 3}, {LACKING: LACKING}),
        }
        whole, lacking = ({name: pair[k] for name, pair in large.items()} for k in (0, 1))
        edit = {"text": "another note, which replaces it"}
        return [whole, whole, whole | edit, whole | edit], [whole, lacking, lacking | edit, lacking]

    def results(side):
        sent = []
        for n in range(12):
            states = rows(n)[side]
            sent += [change("u" if x else "c", n, x=x, **row) for x, row in enumerate(states)]
            sent.append(change("u", n, x=0, y=n % 3 + 2, **states[-1]))
        options = {"id": "id", "envelope": None} if form is flat else {}
        return follow(*map(form, sent), batch=batch, model="auto", **options)

    found, whole = results(1), results(0)
    assert (found.lines, found.summary) == (whole.lines, whole.summary)
    assert len(set(found.means())) > 20


def test_an_unavailable_value_of_an_unknown_row_is_missing():
    found = follow(change("u", 1, x=1, text=LACKING), change("u", 1, x=1, y=2, text=LACKING))
    assert (found.summary["learned"], list(found.summary["fields"])) == (1, ["x"])


@pytest.mark.parametrize("options", [{}, {"ignore": "until"}, {"time": "until"}])
def test_an_infinite_time_is_missing(options):
    endless = "infinity", "-infinity", 9223372036825200000, -9223372036832400, -2147472692
    endless += 2**63 - 1, -622191234, "+294247-01-10T04:00:25.2Z", "-5877611-06-21Z"
    found, absent = (
        follow(*(change("c", n, x=n, y=n, until=end) for n, end in enumerate(ends)), **options)
        for ends in (endless, [None] * 9)
    )
    assert (found.lines, found.summary["learned"]) == (absent.lines, 9)
    assert list(found.summary["fields"]) == ["x"]


def test_a_table_without_a_key_has_rows_without_ids(tmp_path):
    before = {"x": 3, "y": None}
    sent = [change("c", x=1, y=2), change("c", x=3), change("u", None, before, x=3, y=4)]
    sent += [change("u", x=9, y=4), change("d")]
    file = write_lines(tmp_path / "changes.jsonl", [message.value for message in sent])
    summary = streamreg.replay(
        file, tmp_path / "out", target="y", envelope="debezium", model="bayes"
    )
    assert [summary[name] for name in ("learned", "rejected", "waiting")] == [2, 0, 0]
    assert any("have no key" in notice for notice in follow(*sent).notices)


def amounts(unscaled):
    return [base64.b64encode(n.to_bytes(n.bit_length() // 8 + 1)).decode() for n in unscaled]


@pytest.mark.parametrize(
    ("values", "is_decimal"),
    [
        ([None, "AeJA"], True),
        (amounts(range(40_000, 8_000_000, 9973)), True),
        (amounts(range(2**41, 2**46, 2**41 + 12345)), True),
        (amounts([5, 1234]), True),
        (["Rome", "cash", "PAID", "Portland", "AB12"], False),
        (["WiFi", "iPad"], False),
    ],
)
def test_a_decimal_without_its_schema_gets_its_own_advice(values, is_decimal):
    found = follow(*(change("c", n, fare=value, y=n) for n, value in enumerate(values)))
    about = [notice for notice in found.notices if "'fare'" in notice]
    assert ["decimal.handling.mode" in notice for notice in about] == [True] * is_decimal

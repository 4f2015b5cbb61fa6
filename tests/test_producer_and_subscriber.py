import json
import threading
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from streamreg import Producer, replay, subscribe
from streamreg.brokers import connect
from streamreg.errors import InputError
from streamreg.file_producer import FileProducer, Pacer
from streamreg.formats import recording
from streamreg.formats.header import Expected
from streamreg.formats.source import Source
from streamreg.message import Message
from streamreg.producer import Row, at_rate
from streamreg.subscriber import follow
from tests.support.pipeline import linear, read_lines, run, write_lines


@pytest.fixture
def address(tmp_path):
    return str(tmp_path / "broker.db")


def send(path, address, **options):
    packing = {
        name: options.pop(name) for name in ("partitions", "rows_per_message") if name in options
    }
    return FileProducer(str(path), **options).send(
        "t", threading.Event(), lambda *_: None, broker=address, **packing
    )


def messages_in(address):
    with closing(connect(address)) as broker:
        return [message for poll in follow(broker, ["t"], True, True, None) for message in poll]


def test_a_table_means_the_same_after_it_is_produced(tmp_path, address):
    rows = [
        "007,1.10,3.50,True,1",
        "7,1.1,NA,FALSE,2",
        '8.0,"a,""b",1e2,,3',
        "9,x,1e2,true",
        "90071992547409931,1.10,-0.25,,4",
    ]
    (path := tmp_path / "a.csv").write_text("\n".join(["id,k,x,flag,y", *rows]))
    options = {"id": "id", "key": "k", "model": "ridge"}
    replay(path, tmp_path, target="y", **options)
    assert send(path, address) == 5
    values = [message.value for message in messages_in(address)]
    assert json.loads(values[1]) == {"id": 7, "k": 1.1, "x": "NA", "flag": False, "y": 2}
    through, direct = run(values, **options), read_lines(tmp_path / "predictions.jsonl")
    assert list(through.reasons) == [3] and through.summary["learned"] == 4
    for name in ("id", "key", "version", "mean"):
        assert [p[name] for p in through.predictions] == [p[name] for p in direct]


def test_packed_rows_keep_each_key_in_one_partition_and_in_order(tmp_path, address):
    records = [{"k": i // 7 % 5, "n": i} for i in range(200)]
    send(
        write_lines(tmp_path / "a.jsonl", records),
        address,
        key="k",
        partitions=3,
        rows_per_message=4,
    )
    messages = messages_in(address)
    assert len(messages) < 70 and len({(m.key, m.partition) for m in messages}) == 5
    received = list(subscribe("t", address, until_idle=True))
    assert sorted(received, key=lambda r: r["k"]) == sorted(records, key=lambda r: r["k"])


def test_a_record_too_large_to_send_is_named_and_the_rest_are_sent(tmp_path, address):
    path = write_lines(tmp_path / "a.jsonl", [{"a": 1}, {"a": "x" * 950_000}, {"a": 3}])
    with pytest.raises(InputError, match=r"sent 2 records, but not 1 .* record 2"):
        send(path, address)
    assert list(subscribe("t", address, until_idle=True)) == [{"a": 1}, {"a": 3}]


def test_rows_are_due_at_their_rate_or_their_own_pace_whatever_one_stray_says():
    assert [row.due for row in at_rate([Row(b"")] * 3, 4, first=2)] == [0.5, 0.75, 1]
    pacer = Pacer(10)
    assert pacer.due(np.array([100, 110, 4e9, 130.0])).tolist() == [0, 1, 3, 3]
    assert pacer.due(np.array([np.nan, 150])).tolist() == [0, 5]


def test_a_row_is_not_sent_before_it_is_due(address):
    stop = threading.Event()
    with Producer("t", address) as producer:
        producer.on_sent = stop.set
        producer.send_rows([Row(b"{}"), Row(b"{}", due=3600)], stop)
    assert len(messages_in(address)) == 1


def test_numpy_values_can_be_sent(address):
    with Producer("t", address) as producer:
        producer.send({"a": np.float32(0.5), "b": np.arange(2)})
    assert list(subscribe("t", address, until_idle=True)) == [{"a": 0.5, "b": [0, 1]}]


def test_a_producers_nested_key_and_infinity_mean_what_they_do_in_a_file(address):
    with Producer("t", address, key="user.id") as producer:
        producer.send_many({"user": {"id": 7}, "x": [x], "y": 1} for x in (1, np.inf, np.nan))
    messages = messages_in(address)
    assert [message.key for message in messages] == [b"7"] * 3
    assert run([message.value for message in messages]).reasons == {1: "'x.0' is beyond ±1e+50"}


def test_a_recording_holds_every_byte_and_can_be_produced_again(tmp_path, address):
    sent = [
        (b"k", json.dumps(linear(1)[0]).encode()),
        (b"\xff", b"\xfe\r\n"),
        (b"k", None),
        (None, b""),
    ]
    messages = [Message("old", 2, 5 + i, 1000 * i, *pair) for i, pair in enumerate(sent)]
    (path := tmp_path / "r").write_bytes(
        recording.header_line(["old"], []) + recording.message_lines(messages)
    )
    with Source(path, Expected()) as source:
        assert list(source.messages()) == [messages]
    send(path, address)
    assert [(message.key, message.value) for message in messages_in(address)] == sent


def test_a_recording_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "r").write_text('{"streamreg_recording":3}\n')
    with pytest.raises(InputError, match="newer streamreg"):
        replay(tmp_path / "r", tmp_path, target="y")


def test_the_values_of_pandas_and_numpy_are_sent_as_what_they_mean(address):
    frame = pd.DataFrame(
        {
            "at": pd.to_datetime(["2026-01-05 10:00", None]),
            "took": pd.to_timedelta(["90s", None]),
            "n": pd.array([3, None], "Int64"),
            "zone": pd.array(["north", None], "string"),
        }
    )
    times = np.array(["2026-01-05T10:00", "NaT"], "datetime64[ns]")
    others = {"at": times[0], "all": times, "took": timedelta(minutes=-2), "n": np.float32(0.5)}
    with Producer("t", address, key="zone") as producer:
        producer.send_many([*frame.to_dict("records"), others])
    at = "2026-01-05T10:00:00"
    assert list(subscribe("t", address, until_idle=True)) == [
        {"at": at, "took": 90, "n": 3, "zone": "north"},
        dict.fromkeys(frame.columns),
        {"at": at, "all": [at, None], "took": -120, "n": 0.5},
    ]
    assert [message.key for message in messages_in(address)] == [b"north", None, None]

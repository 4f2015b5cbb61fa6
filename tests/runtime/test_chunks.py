import random

import pytest

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.errors import StateError
from streamreg.message import Message, Partition
from streamreg.runtime import chunks

PLACE = Partition("w.state", 0)


def as_read(outgoing):
    return [Message(*PLACE, at, 0, m.key, m.value) for at, m in enumerate(outgoing)]


def assembled(messages):
    assembler, values = chunks.ChunkAssembler(), {}
    for name, packed, _ in filter(None, map(assembler.add, messages)):
        values[name] = packed and chunks.decompress(packed)
    return {name: value for name, value in values.items() if value is not None}, assembler.broken


def test_a_value_far_larger_than_a_message_comes_back_whole():
    value = random.Random(0).randbytes(5_000_000)
    sent = chunks.split(PLACE, "a#b", value)
    assert max(len(m.key + m.value) for m in sent) <= MESSAGE_BYTES
    assert assembled(as_read(sent)) == ({"a#b": value}, [])


@pytest.mark.parametrize("seed", range(30))
def test_whatever_compaction_drops_the_latest_values_remain_and_nothing_else(monkeypatch, seed):
    monkeypatch.setattr(chunks, "value_bytes", lambda _: 20)
    draw, writer, sent, truth = random.Random(seed), chunks.ChunkWriter(PLACE), [], {}
    for _ in range(40):
        name = draw.choice("abc")
        if draw.random() < 0.2:
            truth.pop(name, None)
            sent += writer.erase(name)
        else:
            truth[name] = (
                truth[name]
                if name in truth and draw.random() < 0.3
                else draw.randbytes(draw.randrange(100))
            )
            sent += writer.write(name, truth[name])
    log = as_read(sent)
    latest = {message.key: message for message in log}
    assert assembled(m for m in log if latest[m.key] is m or draw.random() < 0.5) == (truth, [])
    needed = {m.key for name, value in truth.items() for m in chunks.split(PLACE, name, value)}
    assert {key for key, message in latest.items() if message.value} == needed


def test_a_flipped_bit_or_a_missing_chunk_is_not_hidden_by_an_older_value(monkeypatch):
    monkeypatch.setattr(chunks, "value_bytes", lambda _: 20)
    old, new = (as_read(chunks.split(PLACE, "a", random.Random(s).randbytes(50))) for s in (0, 1))
    flipped = new[-1]._replace(value=new[-1].value[:-1] + bytes([new[-1].value[-1] ^ 1]))
    for damaged in [*new[:-1], flipped], new[1:], new[:-1]:
        assert assembled(old + damaged)[1] == ["a"]


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(chunks, "FORMAT", 4)
    future = as_read(chunks.split(PLACE, "head", b"{}"))
    monkeypatch.undo()
    with pytest.raises(StateError, match=r"has format 4.*upgrade"):
        assembled(future)

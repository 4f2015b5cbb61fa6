"""The production Task, driven from a test."""

import json
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from streamreg.configure import configure_job
from streamreg.formats import encode, messages
from streamreg.message import Message
from streamreg.pipeline.task import Task


def encoded(record):
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_lines(path, records):
    path.write_bytes(b"".join(encoded(record) + b"\n" for record in records))
    return path


@dataclass
class Result:
    task: Task
    lines: bytes = b""
    rejected: list = field(default_factory=list)
    notices: list = field(default_factory=list)

    @property
    def predictions(self):
        return [json.loads(line) for line in self.lines.splitlines()]

    @property
    def reasons(self):
        return {r["offset"]: r["reason"] for r in self.rejected}

    @property
    def summary(self):
        return self.task.summary()

    def means(self):
        return [prediction["mean"] for prediction in self.predictions]

    def weights(self):
        """The last weights message of each key. Ask once."""
        return {message.get("key"): message for message in published(self.task)}


def published(task, limit=None):
    return [task.model.weights(key) for key in task.model.take_unpublished(limit)]


def run(records, batch=1000, restore_at=(), labels=(), **options):
    """Records are dicts, bytes or None. `labels` are the places of those on a labels topic."""
    (settings, runtime), store = configure_job(**{"target": "y", **options}), {}
    result = Result(Task(settings, store, runtime))
    sent = [
        Message("labels" if i in labels else "in", 0, i, 0, None, encoded(record))
        for i, record in enumerate(records)
    ]
    cuts = sorted({*range(0, len(sent), batch), *restore_at, len(sent)})
    for start, stop in pairwise(cuts):
        if start in restore_at:
            result.task.checkpoint()
            result.task = Task(settings, store := dict(store), runtime)
        for decoded in messages.decode(
            sent[start:stop], ["labels"], result.task.model.schema.wants
        ):
            outcome = result.task.process(decoded)
            result.lines += encode.prediction_lines(outcome)
            result.rejected += [json.loads(encode.rejection_line(r)) for r in outcome.rejections]
            result.notices += outcome.notices
    return result


def linear(count, seed=0):
    """y = 1 + 2a − b, with noise."""
    a, b, noise = np.random.default_rng(seed).normal(size=(3, count)).round(4).tolist()
    return [
        {"a": p, "b": q, "y": 1 + 2 * p - q + e / 10} for p, q, e in zip(a, b, noise, strict=True)
    ]


def messy(count, seed=0, binary=False):
    """Keys, late labels, gaps, categories, nesting, fields that come mid-stream, bad records."""
    random, records, owed = np.random.default_rng(seed), [], []
    for i in range(count):
        x, colour = round(random.normal(), 3), f"c{random.integers(1 + i // 20)}"
        y = round(2 * x + len(colour) + random.normal(), 3)
        record = {"id": i, "t": 1.7e9 + 60 * i, "shop": f"s{random.integers(6)}", "x": x}
        record |= {"colour": colour, "open": bool(random.integers(2))}
        if random.random() < 0.2:
            record["x"] = [None, "NA", str(x), "oops"][random.integers(4)]
        if i > count // 3 and random.random() < 0.7:
            record["extra"] = {"sizes": [int(random.integers(9)), x / 2]}
        label = {"id": i, "y": y > 2 if binary else y}
        if random.random() < 0.4:
            records.append(record | label)
        else:
            records.append(record)
            owed += [label] * random.choice(3, p=[0.1, 0.8, 0.1])
        if owed and random.random() < 0.55:
            records.append(owed.pop(random.integers(len(owed))))
        if random.random() < 0.03:
            records.append([None, b"{", {"id": i + 2, "y": label["y"]}][random.integers(3)])
    return records

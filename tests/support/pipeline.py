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
    alerts: list = field(default_factory=list)
    scored: list = field(default_factory=list)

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
    return [task.model.weights(key) for key in task.model.keys.take_unpublished(limit)]


def run(records, batch=1000, restore_at=(), labels=(), incremental=False, **options):
    """Records are dicts, bytes or None. `labels` are the places of those on a labels topic."""
    sent = [
        Message("labels" if i in labels else "in", 0, i, 0, None, encoded(record))
        for i, record in enumerate(records)
    ]
    return run_messages(sent, None, batch, restore_at, incremental, **options)


def run_messages(sent, schemas=None, batch=1000, restore_at=(), incremental=False, **options):
    (settings, runtime), store = configure_job(**{"target": "y", **options}), {}
    result = Result(Task(settings, store, runtime))
    cuts = sorted({*range(0, len(sent), batch), *restore_at, len(sent)})
    for start, stop in pairwise(cuts):
        if start in restore_at:
            result.task.checkpoint(incremental)
            result.task = Task(settings, store := dict(store), runtime)
        for decoded in messages.decode(
            sent[start:stop], ["labels"], messages.Decoding.of(result.task.model.schema), schemas
        ):
            outcome = result.task.process(decoded)
            result.lines += encode.prediction_lines(outcome)
            result.rejected += [json.loads(encode.rejection_line(r)) for r in outcome.rejections]
            result.notices += outcome.notices
            result.alerts += outcome.alerts
            result.scored += map(json.loads, outcome.scored)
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


TARGETS = {  # the options for each kind of `curved` stream
    "number": {},
    "count": {"target_type": "count"},
    "yes-no": {},
    "classes": {},
    "several": {"target": "y,z"},
}


def curved(count, kind="number", seed=0):
    """Hourly records that no line fits. A label depends on all but `noise`. Classes keep coming."""
    random, records = np.random.default_rng(seed), []
    for i in range(count):
        a, b, noise, error = random.normal(size=4).round(3).tolist()
        shop, colour = random.integers(3).item(), random.integers(4).item()
        y = round(4 * (a > 0) * b + 2 * abs(a) + shop + colour % 2 + error / 5, 3)
        label = {
            "number": {"y": y},
            "count": {"y": max(round(y), 0)},
            "yes-no": {"y": y > 3},
            "classes": {"y": f"class {int(np.clip(y / 2, 0, 1 + i // 62))}"},
            "several": {"y": y, "z": round(a - y, 3)},
        }[kind]
        record = {"t": 1.7e9 + 3600 * i, "shop": f"s{shop}", "colour": f"c{colour}"}
        records.append(record | {"a": a, "b": b, "noise": noise} | label)
    return records


def features_of(record):
    return {name: value for name, value in record.items() if name not in ("y", "z")}


def with_late_labels(records, lag):
    """Each record's features under an id, and its label after the features of `lag` more."""
    late = []
    for i, record in enumerate(records):
        late.append(features_of(record) | {"id": i})
        if i >= lag:
            owed = records[i - lag]
            late.append({"id": i - lag} | {name: owed[name] for name in "yz" if name in owed})
    return late


def everything(result):
    weights = result.weights()
    result.task.checkpoint()
    outputs = result.lines, result.rejected, result.alerts, result.scored
    return *outputs, result.summary, repr(weights), result.task.store

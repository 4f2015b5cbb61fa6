"""A Task's alerts: the gauges' state, and which alerts are open."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Flags
from streamreg.compiled.records import blank_records, records
from streamreg.features.history import RULES
from streamreg.features.schema import Records
from streamreg.pipeline.alerts import fields as f
from streamreg.pipeline.alerts import watch as w
from streamreg.pipeline.alerts import wording
from streamreg.pipeline.alerts.gauge import GAUGE, STRIKES, WINDOW
from streamreg.pipeline.alerts.wording import Alert
from streamreg.pipeline.metrics import Lesson
from streamreg.pipeline.model import Model
from streamreg.pipeline.samples import Samples
from streamreg.state import serialization

PART = "alerts"
_BY_FIELD = "fields", "kinds", "values", "gauges", "buckets"
_OF_LABELS = "labels.", "errors", "window", "duels", "losses"

Arrays = dict[str, np.ndarray]


class Monitor:
    def __init__(self, targets: int, saved: bytes | None) -> None:
        header, arrays = serialization.unpack(saved) if saved else ({}, {})
        self.open: list[Alert] = header.get("open", [])
        self._names: dict[int, str] = dict(header.get("names", ()))
        self._reason: str = header.get("reason", "")  # for the latest rejection
        self._arrays = _blank(targets)
        for name, array in arrays.items():
            if not name.endswith("buckets.rows"):
                self._arrays[name][arrays.get(f"{name}.rows", slice(len(array)))] = array
        self._watch = _opened(self._arrays)

    def forget_labels(self) -> None:
        """For a target of another type."""
        blank = _blank(len(self._watch.errors))
        self._arrays |= {name: a for name, a in blank.items() if name.startswith(_OF_LABELS)}
        self._arrays["runs"][w.SAME] = 0
        self._watch = _opened(self._arrays)

    def observe(
        self,
        read: Records,
        start: int,
        fates: Flags,
        samples: Samples,
        lesson: Lesson | None,
        model: Model,
    ) -> list[tuple[int, Alert]]:
        """What the run of records from `start` raises and clears, each with its row."""
        times = read.heads["time"][start : start + len(fates)].copy()
        taught, at, changes = _taught(samples, start, lesson, model), np.zeros(3, np.int64), []
        while at[0] < len(fates):
            first, admitted = at[0], self._watch.features.registers[f.ADMITTED]
            has_changed = w.advance(self._watch, fates, times, taught, at)
            if len(rejected := np.flatnonzero(fates[first : at[0]] == w.REJECTED)):
                self._reason = read.reason(start + int(first + rejected[-1]))
            if admitted != self._watch.features.registers[f.ADMITTED]:
                self._names |= read.values.spellings.find(self._codes())
                self._names = {code: self._names[code] for code in self._codes().tolist()}
            if has_changed:
                now = wording.conditions(self._watch, self._names, self._reason, model, self.open)
                changes += [
                    (start + int(at[0]) - 1, alert) for alert in self.changes(self.open, now)
                ]
                self.open = now
        return changes

    @staticmethod
    def changes(before: Sequence[Alert], now: Sequence[Alert]) -> list[Alert]:
        earlier, later = ({wording.subject(alert) for alert in each} for each in (before, now))
        cleared = [wording.cleared(a) for a in before if wording.subject(a) not in later]
        return cleared + [a for a in now if wording.subject(a) not in earlier]

    def pack(self) -> bytes:
        arrays = {name: a for name, a in self._arrays.items() if not name.startswith("features.")}
        arrays["features.registers"] = self._arrays["features.registers"]
        codes = self._codes().tolist()
        arrays |= {f"features.{n}": self._arrays[f"features.{n}"][: len(codes)] for n in _BY_FIELD}
        rows = np.flatnonzero(arrays["features.fields"][:, f.CATEGORIES])
        arrays["features.buckets"] = arrays["features.buckets"][rows]
        names = [(code, self._names[code]) for code in codes]
        header = {"open": self.open, "names": names, "reason": self._reason}
        return serialization.pack(header, arrays | {"features.buckets.rows": rows})

    def _codes(self) -> np.ndarray:
        panel = self._watch.features
        return panel.fields[: panel.registers[f.COUNT], f.CODE].copy()


def _taught(samples: Samples, start: int, lesson: Lesson | None, model: Model) -> w.Taught:
    targets = len(model.settings.target)
    labels, ours, rules = (
        np.zeros((0, targets)),
        np.zeros((2, 0, targets)),
        np.zeros((1, 2, 0, targets)),
    )
    if lesson:
        watched = [model.target.measures.index(measure) for measure in model.target.watched]
        labels, ours, rules = (
            lesson.labels,
            lesson.ours[watched],
            lesson.rules.take(watched, axis=1),
        )
    cells = samples.values.codes, samples.values.numbers
    kind = f.IS_CATEGORY if model.target.has_classes else f.IS_NUMBER
    labels = np.ascontiguousarray(labels)
    return w.Taught(
        samples.heads, samples.rows - start, samples.flags, *cells, labels, kind, ours, rules
    )


def _blank(targets: int) -> Arrays:
    arrays = {
        "stream": blank_records(w.STREAM, 1),
        "began": np.full((3, STRIKES + 1), np.nan),
        "rejections": blank_records(GAUGE, 1),
        "runs": blank_records(w.RUN, 2),
        "errors": blank_records(GAUGE, targets),
        "window": np.zeros((targets, WINDOW)),
        "duels": blank_records(w.DUEL, targets),
        "losses": np.zeros((targets, 2, 2, 1 + len(RULES))),
    }
    for panel, size in ("features", limits.FEATURES), ("labels", targets):
        own: Arrays = {
            "registers": np.zeros(f.ADMITTED + 1, np.int64),
            "fields": np.zeros((size, f.CATEGORIES + 1), np.int64),
            "kinds": np.zeros((size, WINDOW), np.int64),
            "values": np.zeros((size, WINDOW)),
            "gauges": np.zeros((size + 1, f.GAUGES, GAUGE.itemsize // 8)),
            "buckets": np.zeros((size, f.BUCKETS)),
        }
        arrays |= {f"{panel}.{name}": array for name, array in own.items()}
    arrays["labels.registers"][f.COUNT] = targets
    arrays["labels.fields"][:, f.CODE] = 1000 * np.arange(1, targets + 1)
    stream = records(arrays["stream"], w.STREAM)
    for name in "time", "first_time", "last_label":
        stream[name] = np.nan
    return arrays


def _opened(arrays: Mapping[str, Any]) -> w.Watch:
    def panel(name: str) -> f.Panel:
        own = {part: arrays[f"{name}.{part}"] for part in ("registers", *_BY_FIELD)}
        codes = own["fields"][: own["registers"][f.COUNT], f.CODE].copy()
        own["table"] = hashing.table_of(codes, np.arange(len(codes)), len(own["fields"]))
        own["gauges"] = records(own["gauges"], GAUGE)
        return f.Panel(**own, scratch=np.zeros((3, WINDOW + 1)))

    kinds = {
        "stream": w.STREAM,
        "rejections": GAUGE,
        "runs": w.RUN,
        "errors": GAUGE,
        "duels": w.DUEL,
    }
    opened: dict[str, Any] = {name: records(arrays[name], kind) for name, kind in kinds.items()}
    panels: dict[str, Any] = {"features": panel("features"), "labels": panel("labels")}
    plain = {name: arrays[name] for name in ("began", "window", "losses")}
    return w.Watch(**opened, **panels, **plain)

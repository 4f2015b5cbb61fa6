"""A Task's alerts: the gauges' state, and which alerts are open."""

from collections.abc import Sequence

import numpy as np

from streamreg.compiled import Flags, Ints
from streamreg.features.intake import Intake
from streamreg.model.model import Model
from streamreg.model.samples import Samples
from streamreg.pipeline.alerts import harm, wording
from streamreg.pipeline.alerts.values import IS_CATEGORY, IS_NUMBER
from streamreg.pipeline.alerts.watch import REJECTED, Seen, Watch
from streamreg.pipeline.alerts.wording import Alert
from streamreg.pipeline.metrics import Scored
from streamreg.state import serialization

PART = "alerts"
_FIRST_REVIEW, _LONGEST_REVIEW = 1 << 8, 1 << 16  # in records


class Monitor:
    def __init__(self, targets: int, saved: bytes | None) -> None:
        header, arrays = serialization.unpack(saved) if saved else ({}, {})
        self.open: list[Alert] = header.get("open", [])
        self._names: dict[int, str] = dict(header.get("names", ()))
        self._reason: str = header.get("reason", "")  # for the latest rejection
        self._importance: dict[str, float] = header.get("importance", {})  # at the last review
        self._watch = Watch(targets)
        self._watch.load(arrays)

    def forget_labels(self) -> None:
        """For a target of another type."""
        mark = self._watch.labels.mark  # so that the next window clears what they had raised
        self._watch.forget_labels(len(self._watch.errors))
        self._watch.labels.mark = mark

    @staticmethod
    def next_review(records: int) -> int:
        """Reviews come at fixed counts, so that no alert depends on how records were batched."""
        step = min(max(1 << records.bit_length() >> 1, _FIRST_REVIEW), _LONGEST_REVIEW)
        return (records // step + 1) * step

    def review(self, model: Model) -> None:
        """A fault makes its field look useless, so one that is changing keeps its importance."""
        panel = self._watch.features
        is_changing = panel.gauges["raised"][: panel.count].any(axis=1)
        earlier, self._importance = self._importance, model.importance()
        for name in map(self._names.__getitem__, panel.codes[is_changing].tolist()):
            if earlier.get(name, 0.0) > self._importance.get(name, 0.0):
                self._importance[name] = earlier[name]

    def observe(
        self,
        intake: Intake,
        start: int,
        fates: Flags,
        overturns: Ints,
        samples: Samples,
        scored: Scored | None,
        model: Model,
    ) -> list[tuple[int, Alert]]:
        """What the run of records from `start` raises and clears, each with its row."""
        watch, seen, changes = self._watch, _seen(samples, scored, model), list[tuple[int, Alert]]()
        seen.fates, seen.overturns, seen.rows = fates, overturns, samples.rows - start
        seen.times = intake.block.heads["time"][start : start + len(fates)].copy()
        watch.features.expect(samples.block)
        while seen.record < len(fates):
            first, admitted = seen.record, watch.features.admitted
            has_changed = watch.advance(seen)
            if len(rejected := np.flatnonzero(fates[first : seen.record] == REJECTED)):
                self._reason = intake.reason(start + first + int(rejected[-1]))
            if admitted != watch.features.admitted:
                self._names |= intake.block.spellings.find(codes := watch.features.codes)
                self._names = {code: self._names[code] for code in codes.tolist()}
            if has_changed:
                harm.judge(watch, self._names, self._importance)
                now = wording.conditions(watch, self._names, self._reason, model, self.open)
                changes += [(start + seen.record - 1, a) for a in self.changes(self.open, now)]
                self.open = now
        return changes

    @staticmethod
    def changes(before: Sequence[Alert], now: Sequence[Alert]) -> list[Alert]:
        earlier, later = ({wording.subject(alert) for alert in each} for each in (before, now))
        cleared = [wording.cleared(a) for a in before if wording.subject(a) not in later]
        return cleared + [a for a in now if wording.subject(a) not in earlier]

    def pack(self) -> bytes:
        names = [(code, self._names[code]) for code in self._watch.features.codes.tolist()]
        header = {"open": self.open, "names": names, "reason": self._reason}
        header["importance"] = self._importance
        return serialization.pack(header, self._watch.state())


def _seen(samples: Samples, scored: Scored | None, model: Model) -> Seen:
    target, nothing = model.target, np.zeros((1, 2, 0, len(model.settings.target)))
    seen = Seen(block=samples.block, flags=samples.flags)
    seen.kind = IS_CATEGORY if target.has_classes else IS_NUMBER
    seen.labels, seen.ours, seen.rules = nothing[0, 0], nothing[0], nothing
    seen.weights = np.zeros(0)
    if scored:
        seen.weights = scored.weights
        watched = [target.measures.index(measure) for measure in target.watched]
        seen.labels = np.ascontiguousarray(scored.labels)
        seen.ours, seen.rules = scored.ours[watched], scored.rules.take(watched, axis=1)
    return seen

"""The whole pipeline, as one pure object.

What a Task puts out, and the state that it reaches, depend on the records and their order alone:
never on how they were batched, nor on whether it was saved and restored in between. No record's
content makes it raise.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamreg import migrate
from streamreg.compiled.struct import within
from streamreg.data.batch import Batch
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.features.intake import SKIPPED, Intake
from streamreg.learners.base import PLAN, PREDICT
from streamreg.model import labelling, saving
from streamreg.model.model import Model
from streamreg.model.samples import Samples
from streamreg.pipeline import advice, options, scoring
from streamreg.pipeline.alerts import monitor
from streamreg.pipeline.alerts.monitor import Monitor
from streamreg.pipeline.alerts.wording import Alert
from streamreg.pipeline.join.join import Join, Paired, at_once
from streamreg.pipeline.join.segments import Segments
from streamreg.pipeline.label_hints import FirstLabels
from streamreg.pipeline.metrics import Metrics, Scored, baseline_rule
from streamreg.pipeline.policy_value import PolicyValue
from streamreg.pipeline.results import Results, as_lines
from streamreg.pipeline.scoring import Scorer
from streamreg.pipeline.warnings import (
    Warnings,
)
from streamreg.settings import Runtime, Settings
from streamreg.state import serialization
from streamreg.state.deltas import DeltaWriter
from streamreg.state.serialization import Store
from streamreg.targets import Target

PART = "task"
_MOST_ALERTS, _MOST_EARLIER, _SPARE_PREDICTIONS = 50, 32, 10_000
_WIDE_RUN = 1 << 13  # records, whose added cells then stay in the processor's cache


class Task:
    def __init__(
        self, settings: Settings | None, store: Store, runtime: Runtime | None = None
    ) -> None:
        """Go on from the state in `store`, if any. The store also keeps the cold keys."""
        self.store, runtime = store, runtime or Runtime()
        self._max_keys = runtime.value("max_keys")
        self.stored_format = migrate.upgrade(store)
        header, arrays = serialization.unpack(store[PART]) if PART in store else ({}, {})
        if (PART in store) != (saving.PART in store):
            raise StateError("the state is damaged: a part is missing")
        if header:
            self.model = Model.open(store, self._max_keys)
        elif settings:
            self.model = Model(settings, store, self._max_keys)
        else:
            raise SettingsError("--target must name the field to predict")
        self.model.keys.mark_unpublished(arrays.pop("unpublished", np.zeros(0)).tolist())
        self.runtime = Runtime.of(**header.get("runtime", {}))
        nothing = dict.fromkeys(("records", "predicted", "rejected", "tombstones"), 0)
        self.counts: dict[str, int] = header.get("counts", nothing)
        self.metrics = Metrics(header.get("learned", 0), arrays)
        self.policy = PolicyValue(header.get("actions", {}))
        self.policy.load(within(arrays, "policy"))
        self.warnings = Warnings(*header.get("warnings", (self.model.schema.expected_fields(), 0)))
        self._open_join(restore=True)
        self._saved, self._published = DeltaWriter(), saving.publisher()
        self._notices: list[str] = []
        self.first_labels = FirstLabels()
        targets = len(self.settings.target)
        self.monitor = Monitor(targets, store.get(monitor.PART))
        self._scorer = Scorer(targets, store.get(scoring.PART)) if self.runtime.scored else None
        self._earlier = msgspec.convert(header.get("earlier", []), list[Settings])
        self.adopt(settings, runtime)

    @property
    def settings(self) -> Settings:
        return self.model.settings

    def process(self, batch: Batch) -> Results:
        return self.take(self.read(batch))

    def read(self, batch: Batch) -> Intake:
        """The stage that needs no state, and so may run ahead of the others."""
        return self.model.schema.read(batch, to_join=True)

    def take(self, intake: Intake) -> Results:
        model, batch, start = self.model, intake.batch, 0
        results = Results(self.counts["records"], intake.moments)
        intake.block.heads["record"] = np.arange(batch.size) + (results.records_before + 1)
        longest = _WIDE_RUN if model.activity or model.decisions else batch.size
        if model.decisions:
            model.decisions.complete(intake, learns=True)
        while start < batch.size:  # once, but for a new class or type, or the alerts' review
            review = Monitor.next_review(results.records_before + start) - results.records_before
            stop, new_type = labelling.check(model, intake, start, min(review, start + longest))
            paired, rejected, overturns = self._pair(intake, slice(start, stop))
            moves = intake.status[paired.rows] & SKIPPED == 0
            samples = model.observe(paired, moves, intake.offers)
            if model.settings.horizon:
                samples.flags[samples.flags == PREDICT] |= PLAN
            model.run(samples)
            if self.join:
                self.join.keep(samples, intake)
            predictions = results.add_predictions(intake, samples, model)
            fates = results.add_rejections(intake, start, rejected)
            if new_type:
                samples = self._change_type(new_type, samples)
            scored = self._score(samples, predictions, results)
            alerts = self.monitor.observe(intake, start, fates, overturns, paired, scored, model)
            for row, alert in alerts:
                results.add_alert(intake, row, alert, model.revision)
            if stop == review:
                self.monitor.review(model)
            start = stop
        self._count(batch, results)
        doubts = self.warnings.of_records(intake, results.records_before)
        results.notices = self.notices(at_end=False) + doubts
        return results

    def adopt(self, settings: Settings | None, runtime: Runtime) -> bool:
        """Go on under the options of this start, and say whether any has changed.

        Model options may change only while nothing has been learned, as after a misspelt target.
        """
        running = options.resolved(self.model)
        if settings and not settings.skip:
            settings = msgspec.structs.replace(settings, skip=running.skip)
        if (
            settings
            and (rebuilt := settings.difference(running))
            and options.are_among(settings, self._earlier)
        ):
            self._notices.append(f"the job has been rebuilt, and goes on with {rebuilt}")
            settings = None
        # A job that has met dates which it cannot read must be able to learn their form.
        if is_told := bool(settings and settings.time_format and not running.time_format):
            running = msgspec.structs.replace(
                running, time_format=settings and settings.time_format
            )
        difference = settings and settings.difference(running)
        if settings and difference:
            if self.metrics.learned or options.strand(self.join, self.settings, settings):
                raise StateError(
                    f"the state was made with {difference}:"
                    " to change a setting, start anew, or for a worker use `streamreg rebuild`"
                )
            self._start_anew(settings)
        elif is_told:
            self.model.read_by(time_format=running.time_format)
        before, self.runtime = (
            self.runtime,
            msgspec.structs.replace(runtime.over(self.runtime), max_keys=None),
        )
        if not (self.settings.id and self.settings.time) and not runtime.expire_after:
            self.runtime = msgspec.structs.replace(self.runtime, expire_after=None)
        self.runtime.require_usable(self.settings)
        if not self.runtime.scored:
            self._scorer = None
        elif not self._scorer:
            self._scorer = Scorer(len(self.settings.target), None)
        return bool(difference) or is_told or self.runtime != before

    def succeed(self, old: "Task", revision: int) -> list[Alert]:
        """Take the place of a job's task. Returns the alerts that this raises and clears."""
        self.model.revision = revision
        self._earlier = [*old._earlier, options.resolved(old.model)][-_MOST_EARLIER:]
        changes = Monitor.changes(old.monitor.open, self.monitor.open)
        return [alert | {"revision": revision} for alert in changes]

    def release_delayed(self) -> Results:
        """Deliver the labels that `--delay` still holds, as the end of the input would."""
        results = Results(self.counts["records"], np.zeros(0))
        for samples in self.join.release() if self.join and self.settings.delay else ():
            self.model.run(samples := self.model.observe(samples, moves=False))
            self._score(samples, [], results)
        return results

    def require_sound(self, may_go_on: bool = False) -> None:
        """At the end of a stream, raise for a mistake in the options that only then is certain."""
        self.warnings.require_seen(advice.awaited(self) if may_go_on else ())
        if complaint := advice.complaint(self):
            raise InputError(complaint)

    def notices(self, at_end: bool = True) -> list[str]:
        return self.take_notices() + self.warnings.news(advice.of(self, at_end))

    def take_notices(self) -> list[str]:
        """Of what the task has done by itself, each once."""
        notices = self._notices + self.model.warm_up.notices
        self._notices, self.model.warm_up.notices = [], []
        return notices

    def publication(self, keys: Iterable[int]) -> dict[str, bytes]:
        """What it takes to predict for these keys, for a reader who has the earlier ones."""
        return saving.to_predict(self.model, keys, self._published)

    @property
    def unsaved_bytes(self) -> int:
        waiting = self._segments.unsaved_bytes if self._segments else 0
        return saving.expected_bytes(self.model, self._saved) + waiting

    @property
    def piled_up_bytes(self) -> int:
        """Those of them that grow without limit: changed keys, and newly waiting records."""
        waiting = self._segments.unsaved_record_bytes if self._segments else 0
        return self.model.keys.unsaved_bytes + waiting

    def checkpoint(self, incremental: bool = False) -> list[str]:
        """Bring the store up to date, and name each part that has changed or gone since last time.

        Only if it is not `incremental` are the bytes the same whenever earlier checkpoints fell.
        """
        header = {
            "runtime": self.runtime,
            "counts": self.counts,
            "learned": self.metrics.learned,
            "warnings": self.warnings.saved(),
            "earlier": self._earlier,
        }
        unpublished = {"unpublished": np.array([*self.model.keys.unpublished], np.int64)}
        arrays = self.metrics.saved() | unpublished
        if self.model.decisions:
            header["actions"] = self.policy.actions
            arrays |= {f"policy.{name}": array for name, array in self.policy.state().items()}
        changed = {PART: serialization.pack(header, arrays)}
        changed[monitor.PART] = self.monitor.pack()
        if self._scorer:
            self._scorer.keep_only(self.join.waiting_records() if self.join else ())
            changed[scoring.PART] = self._scorer.pack()
        self.store.update(changed)
        self._saved = self._saved if incremental else DeltaWriter()
        own = saving.checkpoint(self.model, self.store, self._saved if incremental else None)
        return [*changed, *(self._segments.save(incremental) if self._segments else ()), *own]

    def summary(self) -> dict[str, Any]:
        counts: dict[str, Any] = self.counts | {"learned": self.metrics.learned}
        if self.join:
            others = sum(
                counts.get(n, 0) for n in ("predicted", "rejected", "tombstones", "deletes")
            )
            counts |= {"labels": counts["records"] - others} | self.join.counts()
            counts |= self._outlook(self.join)
        about: dict[str, Any] = {"model": self.model.name, "target": ",".join(self.settings.target)}
        about |= {"revision": self.model.revision} if self.model.revision else {}
        rest = {"alerts": self.monitor.open[:_MOST_ALERTS], "fields": self.model.vocabulary.kinds()}
        if self.model.decisions:
            rest = self.policy.summary(self.settings.value("level")) | rest
        return about | counts | self.metrics.summary(self.model) | rest

    def progress(self) -> dict[str, Any]:
        """The summary, with what plots need: the latest samples since the last call."""
        summary = self.summary()
        return summary | self.metrics.plots(self.model, baseline_rule(summary))

    def _outlook(self, join: Join) -> dict[str, float]:
        """What the scores leave out, and the wait if late labels have made it longer."""
        counts, wait = join.counts(), join.patience(self.runtime)
        has_grown = wait > self.runtime.patience(self.settings)
        lost = int(counts["replaced"] + counts["expired"] * (self.settings.label_on_expiry is None))
        share = {"unscored_share": lost / max(lost + self.metrics.learned, 1)}
        return share | ({"wait_seconds": wait} if has_grown else {})

    def _pair(self, intake: Intake, run: slice) -> Paired:
        if not self.join:
            return at_once(intake, run, self.model.learner.out_width)
        self.join.out_width = self.model.learner.out_width  # which a new class widens
        return self.join.pair(intake, run, self.runtime)

    def _change_type(self, kind: type[Target], samples: Samples) -> Samples:
        if not kind.can_go_on_from(self.model.target):
            self.monitor.forget_labels()
            if self._scorer:
                self._scorer.forget_misses()
        old, reissue = self.model.target, self.model.warm_up.change_type(kind)
        self.metrics.change_type(old, self.model.target)
        if self.join:
            self.join.reissue(reissue, self.model.learner.out_width)
        out, baseline = reissue(samples.out, samples.baseline)
        return samples._replace(out=out, baseline=baseline)

    def _score(
        self, samples: Samples, predictions: list[pl.DataFrame], results: Results
    ) -> Scored | None:
        if scored := self.metrics.add(samples, self.model):
            results.scores.append(scored)
            self.first_labels.add(scored, self.model)
        if self.model.decisions:
            self.policy.observe(samples, [a for piece in predictions for a in piece["action"]])
        if scorer := self._scorer:
            numbers = samples.block.heads["record"][samples.where(PREDICT)].tolist()
            scorer.keep(numbers, b"".join(map(as_lines, predictions)).split(b"\n")[:-1])
            results.scored += scorer.score(scored, self.model) if scored else []
            if scorer.size > 2 * (self.join.size if self.join else 0) + _SPARE_PREDICTIONS:
                scorer.keep_only(self.join.waiting_records() if self.join else ())
        return scored

    def _count(self, batch: Batch, results: Results) -> None:
        self.counts["records"] += batch.size
        self.counts["predicted"] += sum(piece.height for piece in results.predictions)
        self.counts["rejected"] += len(results.rejections)
        self.counts["tombstones"] += results.tombstones
        if self.settings.envelope == "debezium" or results.deletes:
            self.counts["deletes"] = self.counts.get("deletes", 0) + results.deletes
        if skipped := self.counts.pop("skipped", 0) + results.skipped:  # last, in any batching
            self.counts["skipped"] = skipped
        self.warnings.observe(batch, batch.size - results.tombstones - results.deletes)

    def _open_join(self, restore: bool) -> None:
        settings, out_width = self.settings, self.model.learner.out_width
        self.join = Join(settings, out_width) if settings.id or settings.delay else None
        self._segments = self.join and Segments(self.join, self.store, restore)

    def _start_anew(self, settings: Settings) -> None:
        """With a blank model. The counts and the waiting records stay."""
        saving.discard(self.store)
        self.model = Model(settings, self.store, self._max_keys, self.model.keys.generation + 1)
        self._saved, self._published = DeltaWriter(), saving.publisher()
        self.monitor, self._scorer = Monitor(len(settings.target), None), None
        self.warnings = Warnings(self.model.schema.expected_fields(), 0)
        if self.join and self.join.size:
            self.join.settings = settings
            self.join.reissue(self.model.warm_up.reissue(), self.model.learner.out_width)
        else:
            self._open_join(restore=False)
        if read := self.counts["records"]:
            self._notices.append(
                f"the options have changed, after {read:,} records of which none was learned"
            )

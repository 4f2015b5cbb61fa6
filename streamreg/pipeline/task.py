"""The whole pipeline, as one pure object.

What a Task puts out, and the state that it reaches, depend on the records and their order alone:
never on how they were batched, nor on whether it was saved and restored in between. No record's
content makes it raise.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from streamreg.data.batch import Batch
from streamreg.errors import InputError, SettingsError, StateError
from streamreg.learners.base import PREDICT
from streamreg.pipeline import join, migrate, saving
from streamreg.pipeline.join import Join
from streamreg.pipeline.metrics import Metrics
from streamreg.pipeline.model import Model
from streamreg.pipeline.results import Results
from streamreg.pipeline.warnings import LABELS_OF_ONE_CLASS, Warnings, one_class
from streamreg.settings import Runtime, Settings
from streamreg.state import serialization
from streamreg.state.serialization import Store

PART = "task"
# How waiting features were read and found, and waiting labels.
_OF_FEATURES = (
    "id",
    "key",
    "time",
    "time_format",
    "timezone",
    "delay",
    "label_on_expiry",
    "features",
    "ignore",
    "numeric",
    "categorical",
    "text",
    "basis",
)
_OF_LABELS = "id", "target"


class Task:
    def __init__(
        self, settings: Settings | None, store: Store, runtime: Runtime | None = None
    ) -> None:
        """Go on from the state in `store`, if any. The store also keeps the cold keys."""
        self.store, runtime = store, runtime or Runtime()
        self._max_keys = runtime.value("max_keys")
        self.was_migrated = migrate.upgrade(store)
        header, arrays = serialization.unpack(store[PART]) if PART in store else ({}, {})
        if (PART in store) != (saving.PART in store):
            raise StateError("the state is damaged: a part is missing")
        if header:
            self.model = Model.open(store, self._max_keys)
        elif settings:
            self.model = Model(settings, store, self._max_keys)
        else:
            raise SettingsError("--target must name the field to predict")
        self.model.mark_unpublished(arrays.pop("unpublished", np.zeros(0)).tolist())
        self.runtime = Runtime.of(**header.get("runtime", {}))
        nothing = dict.fromkeys(("records", "predicted", "rejected", "tombstones"), 0)
        self.counts: dict[str, int] = header.get("counts", nothing)
        self.metrics = Metrics(header.get("learned", 0), arrays)
        self.warnings = Warnings(*header.get("warnings", (self.model.schema.named_fields(), 0)))
        self.join = self._join(store.get(join.PART))
        self.adopt(settings, runtime)

    @property
    def settings(self) -> Settings:
        return self.model.settings

    def process(self, batch: Batch) -> Results:
        results, start = Results(self.counts["records"]), 0
        records, predicted = self.model.schema.read(batch, to_join=True), np.zeros(batch.size, bool)
        while start < batch.size:  # once, unless a label brings a class or another type
            stop, new_type = self.model.check_labels(records, start)
            if self.join:
                self.join.widen(self.model.out_width)
                samples, rejected = self.join.pair(records, slice(start, stop), self.runtime)
            else:
                samples, rejected = join.at_once(records, slice(start, stop), self.model.out_width)
            self.model.run(samples, deciding=new_type is not None)
            if self.join:
                self.join.keep_predictions(samples)
            results.add_predictions(records, samples, self.model)
            results.add_rejections(records, start, rejected)
            predicted[samples.rows[samples.where(PREDICT)]] = True
            if new_type:
                reissue = self.model.change_type(new_type)
                out, baseline = reissue(samples.out, samples.baseline)
                samples = samples._replace(out=out, baseline=baseline)
                if self.join:
                    self.join.reissue(reissue)
            self.metrics.add(samples, self.model)
            start = stop
        self._count(batch, results)
        results.notices = self.notices(at_end=False) + self.warnings.of_records(
            records, results.records_before, predicted, self.model.schema
        )
        return results

    def adopt(self, settings: Settings | None, runtime: Runtime) -> bool:
        """Go on under the options of this start, and say whether any has changed.

        Model options may change only while nothing has been learned, as after a misspelt target.
        """
        running = msgspec.structs.replace(
            self.settings,
            model=self.model.name,
            target_type=self.model.target.name
            if self.settings.target_type
            else self.model.target.family,
        )
        # A job that has met dates which it cannot read must be able to learn their form.
        if is_told := bool(settings and settings.time_format and not running.time_format):
            running = msgspec.structs.replace(
                running, time_format=settings and settings.time_format
            )
        difference = settings and settings.difference(running)
        if settings and difference:
            if self.metrics.learned or self._would_strand_waiting(settings):
                raise StateError(
                    f"the state was made with {difference}:"
                    " to change a setting, start anew (a worker needs a new --name)"
                )
            self._start_anew(settings)
        elif is_told:
            self.model.read_times_as(running.time_format)
        before, self.runtime = (
            self.runtime,
            msgspec.structs.replace(runtime.over(self.runtime), max_keys=None),
        )
        if not (self.settings.id and self.settings.time) and not runtime.expire_after:
            self.runtime = msgspec.structs.replace(self.runtime, expire_after=None)
        self.runtime.require_usable(self.settings)
        return bool(difference) or is_told or self.runtime != before

    def release_delayed(self) -> None:
        """Deliver the labels that `--delay` still holds, as the end of the input would."""
        if self.join and self.settings.delay and self.join.size:
            self.model.run(samples := self.join.release())
            self.metrics.add(samples, self.model)

    def require_sound(self) -> None:
        """At the end of a stream, raise for a mistake in the options that only then is certain."""
        self.warnings.require_seen()
        if complaint := self.model.complaint():
            raise InputError(complaint)

    def notices(self, at_end: bool = True) -> list[str]:
        own, self.model.notices = self.model.notices, []
        return own + self.warnings.news(self._warnings(at_end))

    @property
    def unsaved_bytes(self) -> int:
        return self.model.unsaved_bytes + (self.join.saved_bytes if self.join else 0)

    def checkpoint(self, incremental: bool = False) -> list[str]:
        """Bring the store up to date, and name every part that changed since the last call."""
        header = {
            "runtime": self.runtime,
            "counts": self.counts,
            "learned": self.metrics.learned,
            "warnings": self.warnings.saved(),
        }
        unpublished = {"unpublished": np.array(self.model.unpublished(), np.int64)}
        changed = {PART: serialization.pack(header, self.metrics.saved() | unpublished)}
        if self.join:
            changed[join.PART] = self.join.pack()
        self.store.update(changed)
        return [*changed, *self.model.checkpoint(incremental)]

    def summary(self) -> dict[str, Any]:
        counts = self.counts | {"learned": self.metrics.learned}
        if self.join:
            others = sum(
                counts.get(n, 0) for n in ("predicted", "rejected", "tombstones", "deletes")
            )
            counts |= {"labels": counts["records"] - others} | self.join.counts()
        about = {"model": self.model.name, "target": ",".join(self.settings.target)}
        return about | counts | self.metrics.summary(self.model) | {"fields": self.model.fields()}

    def progress(self) -> dict[str, Any]:
        """The summary, with what plots need: the latest samples since the last call."""
        return self.summary() | self.metrics.plots(self.model)

    def _count(self, batch: Batch, results: Results) -> None:
        self.counts["records"] += batch.size
        self.counts["predicted"] += sum(piece.height for piece in results.predictions)
        self.counts["rejected"] += len(results.rejections)
        self.counts["tombstones"] += results.tombstones
        if self.settings.envelope == "debezium":
            self.counts["deletes"] = self.counts.get("deletes", 0) + results.deletes
        self.warnings.observe(batch, batch.size - results.tombstones - results.deletes)

    def _warnings(self, at_end: bool) -> Iterator[tuple[object, str]]:
        if self.warnings.are_due(at_end):
            yield from self.warnings.absences()
            yield from self.model.warnings()
        counts = self.metrics.label_counts(self.model)
        has_expired = self.join and 0 in counts.values() and self.join.counts()["expired"]
        least = 1 if at_end else LABELS_OF_ONE_CLASS // (10 if has_expired else 1)
        if sum(counts.values()) >= least and (warning := one_class({"label_counts": counts})):
            yield "one class", warning
        if self.join and self.join.has_late_labels:
            late = "labels are arriving after their features have expired, and are not learned"
            yield "late", f"{late}: raise --expire-after or --max-waiting"

    def _join(self, saved: bytes | None) -> Join | None:
        settings = self.settings
        return (
            Join(settings, self.model.out_width, saved) if settings.id or settings.delay else None
        )

    def _would_strand_waiting(self, settings: Settings) -> bool:
        counts = self.join.counts() if self.join else {}
        bearing = _OF_FEATURES * bool(counts.get("waiting")) + _OF_LABELS * bool(
            counts.get("labels_waiting")
        )
        if bearing and len(settings.target) != len(self.settings.target):
            return True
        return any(getattr(settings, name) != getattr(self.settings, name) for name in bearing)

    def _start_anew(self, settings: Settings) -> None:
        """With a blank model. The counts and the waiting records stay."""
        self.model = self.model.replaced(settings)
        self.warnings = Warnings(self.model.schema.named_fields(), 0)
        if self.join and self.join.size:
            self.join.settings = settings
            self.join.reissue(self.model.reissue())
        else:
            self.join = self._join(None)
        if read := self.counts["records"]:
            self.model.notices.append(
                f"the options have changed, after {read:,} records of which none was learned"
            )

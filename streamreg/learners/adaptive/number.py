"""The adaptive model of a number."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, Records, kernel
from streamreg.compiled.records import blank_records, records
from streamreg.compiled.threads import side_by_side
from streamreg.learners.adaptive.expert_weights import EXPERTS, blank_cohorts
from streamreg.learners.adaptive.late_labels import mark_forecasts, notes_of
from streamreg.learners.adaptive.number_ensemble import (
    EXPLAINED,
    FATE,
    FILTERS,
    KEY_FILTERS,
    LEARNED,
    Ensemble,
    Work,
    blank_ensemble,
    note_at,
    note_width,
    open_ensemble,
    walk,
)
from streamreg.learners.adaptive.number_keyed import (
    KEYED_WIDTH,
    OWN_NOTES,
    POOL_NOTES,
    blank_keys,
    blend,
    open_keys,
    write_quantiles,
)
from streamreg.learners.adaptive.number_weights import key_posterior, posterior_alone
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learner,
    Weights,
    untaught,
)
from streamreg.learners.common import quantiles
from streamreg.learners.common.calibration import (
    AGES,
    LABELS,
    ROW_NOISE,
    Calibration,
    answer,
    blank_calibration,
    calibrate,
    open_calibration,
    see_label,
)
from streamreg.learners.common.scaler import number_columns
from streamreg.settings import Settings

OUTPUTS = ("mean", "std", "lower", "upper")
_WORTH_A_THREAD = 500  # events
_NO_KEYS = np.zeros(0)


class Adaptive(Learner):
    options = ("level", "quantiles", "weight")
    outputs = OUTPUTS
    takes_missing, counts_weights = True, False

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.numbers = number_columns(settings, features)
        self.level = settings.value("level")
        self.levels = np.array(self.quantiles, float)
        self.offsets = quantiles.of_normal(self.quantiles)
        self.keyed = settings.key is not None

    @property
    def out_width(self) -> int:
        """The outputs, the notes and the quantiles, and last the count of labels so far."""
        width = KEYED_WIDTH if self.keyed else len(OUTPUTS) + note_width(FILTERS)
        return (width + len(self.quantiles)) * self.targets + 1

    def quantiles_in(self, out: Floats) -> Floats:
        shape = len(self.quantiles), self.targets
        return out[:, -1 - math.prod(shape) : -1].reshape(len(out), *shape)

    def blank(self, slots: int) -> Arrays:
        if self.keyed:
            own = blank_ensemble(slots, KEY_FILTERS, self.targets, self.width)
            return own | blank_keys(slots, self.targets)
        return self._blank_stream(slots) | blank_calibration(
            self.level, self.offsets, slots, self.targets
        )

    def blank_shared(self) -> Arrays:
        if not self.keyed:
            return {}
        by_age = blank_calibration(self.level, self.offsets, self.targets, AGES)
        return self._blank_stream(1) | by_age | {"cohorts": blank_cohorts(self.targets)}

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        if not self.keyed:
            self.prepare(models, shared, events)()
            return
        pool = open_ensemble(shared, self.numbers, FILTERS)
        own = open_ensemble(models, self.numbers, KEY_FILTERS)
        # Slot by slot, the keys' models are read in memory's order, and each only once.
        in_turn, forecasts = np.arange(len(events.slots)), np.empty_like(events.flags)
        by_slot = np.sort(events.slots << 32 | in_turn) & 0xFFFFFFFF
        mark_forecasts(events, shared["clock"], np.zeros_like(in_turn), forecasts)
        # The two walks write to different arrays and columns, so neither can affect the other.
        rest, of_keys = (forecasts, events), (models["misfits"], models["pool_clock"])
        side_by_side(
            partial(walk, *own, by_slot, _NO_KEYS, _NO_KEYS, OWN_NOTES * self.targets, *rest),
            partial(walk, *pool, in_turn, *of_keys, POOL_NOTES * self.targets, *rest),
            worthwhile=len(events.slots) >= _WORTH_A_THREAD,
        )
        answering = open_calibration(shared), records(shared["seen"], LABELS)[0]
        levels = self.level, self.levels
        blend(open_keys(models, shared), *answering, np.empty(EXPERTS), *levels, *rest)

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        if self.keyed:
            return super().prepare(models, shared, events)
        ensemble, work = open_ensemble(models, self.numbers, FILTERS)
        calibration, seen = open_calibration(models), records(models["seen"], LABELS)
        order, forecasts = np.arange(len(events.slots)), np.empty_like(events.flags)
        arguments = ensemble, work, calibration, seen, self.level, self.levels, models["clock"]
        return partial(_walk_alone, *arguments, order, forecasts, events)

    def _blank_stream(self, slots: int) -> Arrays:
        own = {"clock": np.zeros(slots), "seen": blank_records(LABELS, slots, self.targets)}
        return blank_ensemble(slots, FILTERS, self.targets, self.width) | own

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        if self.keyed:
            model = key_posterior(models, shared, slot, self.numbers)
        else:
            model = posterior_alone(models, slot, self.numbers)
        figures = {}
        for t, target in enumerate(self.settings.target):
            suffix = f".{target}" if self.targets > 1 else ""
            figures[f"noise{suffix}"] = math.sqrt(model.noise[t])
            figures[f"drift{suffix}"] = float(model.drift[t])
        is_shared = untaught(models["m"][slot]) if self.keyed else None
        return Weights(
            model.mean, model.covariance, figures, typical=model.typical, is_shared=is_shared
        )


@kernel
def _walk_alone(
    ensemble: Ensemble,
    work: Work,
    calibration: Calibration,
    seen: Records,
    level: float,
    levels: Floats,
    clocks: Floats,
    order: Ints,
    forecasts: Flags,
    events: Events,
) -> None:
    targets = len(work.errors)
    notes = len(OUTPUTS) * targets
    mark_forecasts(events, clocks, events.slots, forecasts)
    walk(ensemble, work, order, clocks[:0], clocks[:0], notes, forecasts, events)
    for i in range(len(events.slots)):
        slot, out = events.slots[i], events.out[notes_of(events, forecasts, i)]
        for t in range(targets):
            own = calibration.quantiles[slot, t], calibration.corrections[slot, t], seen[slot, t]
            note, y = out[note_at(notes, len(FILTERS), t)], events.targets[i, t]
            offsets = calibration.offsets[slot, t]
            if events.flags[i] & PREDICT:
                answer(*own, note, out, t, targets)
                write_quantiles(offsets, seen[slot, t], out, t, targets)
            if events.flags[i] & LEARN:
                if note[FATE] != EXPLAINED and note[ROW_NOISE] > 0:
                    weight = events.weights[i]
                    score = calibrate(*own, note, y, note[FATE] == LEARNED, level, weight)
                    quantiles.learn(offsets, levels, score, own[0].count, weight)
                see_label(seen[slot, t], y)

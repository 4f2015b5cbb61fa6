"""The default model of a number."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from streamreg.compiled import Ints, lean_kernel, side_by_side
from streamreg.learners.adaptive.expert_weights import EXPERTS
from streamreg.learners.adaptive.kalman import Records, records
from streamreg.learners.adaptive.noise import QUANTILE, answer, gaussian_quantiles, steer
from streamreg.learners.adaptive.number_ensemble import (
    FILTERS,
    KEY_FILTERS,
    MEAN,
    VARIANCE,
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
    blank_ages,
    blank_keys,
    blend,
    open_keys,
)
from streamreg.learners.adaptive.number_weights import key_posterior, posterior
from streamreg.learners.adaptive.scaler import number_columns
from streamreg.learners.base import (
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learner,
    Weights,
)
from streamreg.settings import Settings

OUTPUTS = ("mean", "std", "lower", "upper")
_WORTH_A_THREAD = 500  # events


class Adaptive(Learner):
    options = ("level",)
    outputs = OUTPUTS
    takes_missing = True

    def __init__(self, settings: Settings, features: Sequence[Feature]) -> None:
        super().__init__(settings, features)
        self.numbers = number_columns(settings, features)
        self.level = settings.value("level")
        self.keyed = settings.key is not None

    @property
    def out_width(self) -> int:
        return (KEYED_WIDTH if self.keyed else len(OUTPUTS) + note_width(FILTERS)) * self.targets

    def blank(self, slots: int) -> Arrays:
        ensemble = blank_ensemble(
            slots, KEY_FILTERS if self.keyed else FILTERS, self.targets, self.width
        )
        if self.keyed:
            return ensemble | blank_keys(slots, self.targets)
        return ensemble | {"quantiles": gaussian_quantiles(self.level, slots, self.targets)}

    def blank_shared(self) -> Arrays:
        if not self.keyed:
            return {}
        pool = blank_ensemble(1, FILTERS, self.targets, self.width)
        return pool | blank_ages(self.targets, self.level)

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        if not self.keyed:
            self.prepare(models, shared, events)()
            return
        pool = open_ensemble(shared, self.numbers, FILTERS)
        own = open_ensemble(models, self.numbers, KEY_FILTERS)
        # Slot by slot, the keys' models are read in memory's order, and each only once.
        in_turn = np.arange(len(events.slots))
        by_slot = np.sort(events.slots << 32 | in_turn) & 0xFFFFFFFF
        pooled = np.zeros_like(events.slots)
        # The two walks write to different arrays and columns, so neither can affect the other.
        side_by_side(
            partial(walk, *own, events.slots, by_slot, OWN_NOTES * self.targets, events),
            partial(walk, *pool, pooled, in_turn, POOL_NOTES * self.targets, events),
            worthwhile=len(events.slots) >= _WORTH_A_THREAD,
        )
        blend(open_keys(models, shared), np.empty(EXPERTS), self.level, events)

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        if self.keyed:
            return super().prepare(models, shared, events)
        ensemble, quantiles = open_ensemble(models, self.numbers, FILTERS), models["quantiles"]
        in_turn = np.arange(len(events.slots))
        return partial(
            _walk_alone, *ensemble, records(quantiles, QUANTILE), self.level, in_turn, events
        )

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        if self.keyed:
            model = key_posterior(models, shared, slot, self.numbers)
        else:
            model = posterior(models, slot, self.numbers, FILTERS, np.ones(self.targets))
        figures = {}
        for t, target in enumerate(self.settings.target):
            suffix = f".{target}" if self.targets > 1 else ""
            figures[f"noise{suffix}"] = math.sqrt(model.noise[t])
            figures[f"drift{suffix}"] = float(model.drift[t])
        return Weights(model.mean, model.covariance, figures, typical=model.typical)


@lean_kernel
def _walk_alone(
    ensemble: Ensemble, work: Work, quantiles: Records, level: float, order: Ints, events: Events
) -> None:
    targets = len(work.errors)
    notes = len(OUTPUTS) * targets
    walk(ensemble, work, events.slots, order, notes, events)
    for i in range(len(events.slots)):
        for t in range(targets):
            quantile = quantiles[events.slots[i], t]
            if events.flags[i] & PREDICT:
                note = events.out[i, note_at(notes, len(FILTERS), t)]
                answer(events.out[i], t, targets, note[MEAN], note[VARIANCE], quantile.value)
            if events.flags[i] & LEARN:
                issued, y = events.out[events.origins[i]], events.targets[i, t]
                if issued[targets + t] > 0:
                    steer(quantile, abs(y - issued[t]) / issued[targets + t], level)

"""The adaptive model of yes or no."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, kernel
from streamreg.compiled.prefetch import prefetch
from streamreg.compiled.vectors import dot
from streamreg.learners.adaptive.expert_weights import (
    EXPERTS,
    MOVED,
    OWN,
    POOLED,
    blank_cohorts,
    charge,
    share_out,
    shares_of,
)
from streamreg.learners.adaptive.late_labels import mark_forecasts, notes_of
from streamreg.learners.adaptive.yes_no_ensemble import (
    FILTERS,
    KEY_FILTERS,
    SURE,
    Ensemble,
    Work,
    adf,
    blank_ensemble,
    forecast,
    learn,
    look,
    open_ensemble,
    posterior,
)
from streamreg.learners.base import (
    LEARN,
    NEW_INDICATORS,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learner,
    Weights,
    untaught,
)
from streamreg.learners.common.calibration import age_of
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import number_columns, typical, typical_of_key
from streamreg.learners.probit import log_normal_cdf, normal_cdf
from streamreg.settings import Settings

OFFSET_DRIFT = 1e-3


class AdaptiveBpm(Learner):
    family = "yes-no"
    outputs = ("probability",)
    options = ("weight",)
    takes_missing, counts_weights = True, False

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.numbers = number_columns(settings, features)
        self.keyed = settings.key is not None

    @property
    def out_width(self) -> int:
        """The probability, the main model's note, then the key's note and its experts' margins.

        Last comes the count of labels so far.
        """
        return 3 + len(FILTERS) + (1 + len(KEY_FILTERS) + EXPERTS if self.keyed else 0)

    def blank(self, slots: int) -> Arrays:
        if not self.keyed:
            return blank_ensemble(slots, FILTERS, self.width) | {"clock": np.zeros(slots)}
        return blank_ensemble(slots, KEY_FILTERS, self.width) | {
            "offset": np.tile([0.0, 1.0], (slots, 1)),  # its mean and variance
            "losses": np.zeros((slots, EXPERTS)),
        }

    def blank_shared(self) -> Arrays:
        if not self.keyed:
            return {}
        return blank_ensemble(1, FILTERS, self.width) | {
            "cohorts": blank_cohorts(),
            "clock": np.zeros(1),
        }

    def prepare(self, models: Arrays, shared: Arrays, events: Events) -> partial[None]:
        rest = np.empty_like(events.flags), events
        if not self.keyed:
            return partial(
                walk, *open_ensemble(models, self.numbers, FILTERS), models["clock"], *rest
            )
        keys = models["offset"], models["losses"], shared["cohorts"]
        pool = open_ensemble(shared, self.numbers, FILTERS)
        own = open_ensemble(models, self.numbers, KEY_FILTERS)
        return partial(
            walk_keyed,
            *pool,
            *own,
            keys,
            np.empty(EXPERTS),
            shared["clock"],
            np.zeros_like(events.slots),
            *rest,
        )

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        if self.keyed:
            shares = shares_of(models["labels"][slot], models["losses"][slot], shared["cohorts"])
            pool = posterior(shared, 0, self.numbers, FILTERS)
            own = posterior(models, slot, self.numbers, KEY_FILTERS)
            mean, covariance, drift = (
                (1 - shares[OWN]) * a + shares[OWN] * b for a, b in zip(pool, own, strict=True)
            )
            mean[0, 0] += shares[MOVED] * models["offset"][slot, 0]
            usual = typical_of_key(shared["columns"][0], models["columns"][slot], shares[OWN])
        else:
            mean, covariance, drift = posterior(models, slot, self.numbers, FILTERS)
            usual = typical(models["columns"][slot])
        is_shared = untaught(models["m"][slot]) if self.keyed else None
        return Weights(
            mean, covariance, {"drift": float(drift)}, typical=usual, is_shared=is_shared
        )


@kernel
def walk(ensemble: Ensemble, work: Work, clocks: Floats, forecasts: Flags, events: Events) -> None:
    mark_forecasts(events, clocks, events.slots, forecasts)
    for i in range(len(events.slots)):
        slot, phi = events.slots[i], events.phi[i]
        weight = look(ensemble, slot, work, phi)
        if forecasts[i]:
            unseen, out = (
                events.unseen[i, NEW_INDICATORS],
                events.out[notes_of(events, forecasts, i)],
            )
            margin = forecast(ensemble, slot, work, unseen, out[1:-1])
            if events.flags[i] & PREDICT:
                out[0] = normal_cdf(margin)
        if events.flags[i] & LEARN:
            label = (2 * events.targets[i, 0] - 1) * events.weights[i]
            note = events.out[notes_of(events, forecasts, i), 1:-1]
            learn(ensemble, slot, work, phi, label, weight, note)


@kernel
def walk_keyed(
    pool: Ensemble,
    pool_work: Work,
    ensemble: Ensemble,
    work: Work,
    keys: tuple[Floats, Floats, Floats],
    shares: Floats,
    clock: Floats,
    zeros: Ints,
    forecasts: Flags,
    events: Events,
) -> None:
    mark_forecasts(events, clock, zeros, forecasts)
    offsets, losses, cohorts = keys
    own = 2 + len(pool_work.filters)
    experts = own + 1 + len(work.filters)
    for i in range(len(events.slots)):
        slot, phi = events.slots[i], events.phi[i]
        offset, ahead = offsets[slot], events.slots[min(i + 1, len(events.slots) - 1)]
        prefetch(ensemble, ahead)
        prefetch((offsets, losses), ahead)
        pool_weight, weight = look(pool, 0, pool_work, phi), look(ensemble, slot, work, phi)
        if forecasts[i]:
            unseen, out = (
                events.unseen[i, NEW_INDICATORS],
                events.out[notes_of(events, forecasts, i)],
            )
            margins = out[experts:-1]
            margins[POOLED] = forecast(pool, 0, pool_work, unseen, out[1:own])
            margins[MOVED] = clip(margins[POOLED] + offset[0], SURE)
            margins[OWN] = forecast(ensemble, slot, work, unseen, out[own:experts])
            share_out(ensemble.labels[slot], losses[slot], cohorts, shares)
            if events.flags[i] & PREDICT:
                out[0] = normal_cdf(dot(shares, margins))
        if events.flags[i] & LEARN:
            issued, sign = events.out[notes_of(events, forecasts, i)], 2 * events.targets[i, 0] - 1
            label = sign * events.weights[i]
            learn(pool, 0, pool_work, phi, label, pool_weight, issued[1:own])
            learn(ensemble, slot, work, phi, label, weight, issued[own:experts])
            step, shrink = adf(label, issued[experts + POOLED] + offset[0], offset[1], 1.0)
            offset[0] += step * offset[1]
            offset[1] += OFFSET_DRIFT * (1 - offset[1]) - shrink * offset[1] ** 2
            for k in range(EXPERTS):
                shares[k] = -log_normal_cdf(sign * issued[experts + k])
            charge(losses[slot], cohorts, age_of(issued[own]), shares, events.weights[i])

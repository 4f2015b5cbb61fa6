"""A number per key: the blend of all keys' model, the key's offset from it, and its own model."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats, inlined, lean_kernel
from streamreg.learners.adaptive.expert_weights import (
    AGES,
    EXPERTS,
    MOVED,
    OWN,
    POOLED,
    age_of,
    blank_cohorts,
    charge,
    share_out,
)
from streamreg.learners.adaptive.kalman import Records, records
from streamreg.learners.adaptive.noise import (
    NOISE,
    QUANTILE,
    answer,
    gaussian_quantiles,
    steer,
    weigh,
)
from streamreg.learners.adaptive.number_ensemble import (
    FILTERS,
    KEY_FILTERS,
    LEVERAGE,
    MEAN,
    VARIANCE,
    note_at,
    note_width,
)
from streamreg.learners.base import LEARN, PREDICT, Arrays, Events
from streamreg.prefetch import prefetch

NEWCOMER = 2.0  # a new key's error variance over that of the keys that the pool knows
OFFSET_RATE = 0.02

# Where each part of a prediction starts, in numbers per target, after the four outputs.
POOL_NOTES = 4
OWN_NOTES = POOL_NOTES + note_width(FILTERS)
OFFSETS = OWN_NOTES + note_width(KEY_FILTERS)
AGE = OFFSETS + 1
KEYED_WIDTH = AGE + 1


class Keys(NamedTuple):
    """The blend's state. The first four are by slot, and the last two are shared."""

    labels: Floats
    offset: Floats  # T
    ratios: Records  # T × 2: the key's error variance over the pool's, without and with offset
    losses: Floats  # T × EXPERTS
    cohorts: Floats  # T × AGES × (EXPERTS + 1)
    quantiles: Records  # T × AGES


def blank_keys(slots: int, targets: int) -> Arrays:
    return {
        "labels": np.zeros(slots),
        "offset": np.zeros((slots, targets)),
        "ratios": np.tile([NEWCOMER, 1.0, 0.0], (slots, targets, 2, 1)),
        "losses": np.zeros((slots, targets, EXPERTS)),
    }


def blank_ages(targets: int, level: float) -> Arrays:
    quantiles = gaussian_quantiles(level, targets, AGES)
    return {"cohorts": blank_cohorts(targets), "quantiles": quantiles}


def open_keys(models: Arrays, shared: Arrays) -> Keys:
    ratios, quantiles = records(models["ratios"], NOISE), records(shared["quantiles"], QUANTILE)
    return Keys(
        models["labels"], models["offset"], ratios, models["losses"], shared["cohorts"], quantiles
    )


@inlined
def forecast_key(
    keys: Keys, slot: int, t: int, pool: Floats, own: Floats, shares: Floats
) -> tuple[float, float]:
    """The experts' means and variances, averaged by their shares."""
    share_out(keys.labels[slot], keys.losses[slot, t], keys.cohorts[t], shares)
    mean = (1 - shares[OWN]) * pool[MEAN] + shares[MOVED] * keys.offset[slot, t]
    ratios = keys.ratios[slot, t]
    ratio = shares[POOLED] * ratios[POOLED].variance + shares[MOVED] * ratios[MOVED].variance
    # A key whose labels have all been the same has no scale of its own yet.
    variance = own[VARIANCE] if own[VARIANCE] > 0 else ratios[MOVED].variance * pool[VARIANCE]
    return mean + shares[OWN] * own[MEAN], ratio * pool[VARIANCE] + shares[OWN] * variance


@inlined
def learn_offset(keys: Keys, slot: int, t: int, error: float, pool: Floats) -> None:
    """A running mean of the pool's errors on this key, damped for outliers and for unusual rows."""
    ratios, rest = keys.ratios[slot, t], error - keys.offset[slot, t]
    unit = math.sqrt(pool[VARIANCE])
    weigh(ratios[POOLED], error / unit)
    weight = weigh(ratios[MOVED], rest / unit) / (1 + pool[LEVERAGE])
    keys.offset[slot, t] += max(1 / (ratios[MOVED].count - 1), OFFSET_RATE) * weight * rest


@inlined
def student_loss(score: float) -> float:
    """−log density of Student's t with 3 degrees. An outlier costs all experts the same."""
    return 2 * math.log1p(min(score**2, 1e300) / 3)


@lean_kernel
def blend(keys: Keys, experts: Floats, level: float, events: Events) -> None:
    """Answer from the notes that the pool and the keys' own models have left."""
    targets = events.targets.shape[1]
    pool_notes, own_notes = POOL_NOTES * targets, OWN_NOTES * targets
    for i in range(len(events.slots)):
        slot = events.slots[i]
        prefetch(keys[:4], events.slots[min(i + 2, len(events.slots) - 1)])
        if events.flags[i] & PREDICT:
            out, age = events.out[i], age_of(keys.labels[slot])
            for t in range(targets):
                pooled = out[note_at(pool_notes, len(FILTERS), t)]
                own = out[note_at(own_notes, len(KEY_FILTERS), t)]
                mean, variance = forecast_key(keys, slot, t, pooled, own, experts)
                answer(out, t, targets, mean, variance, keys.quantiles[t, age].value)
                out[OFFSETS * targets + t], out[AGE * targets + t] = keys.offset[slot, t], age
        if events.flags[i] & LEARN:
            issued, y = events.out[events.origins[i]], events.targets[i]
            keys.labels[slot] += 1
            for t in range(targets):
                std, age = issued[targets + t], int(issued[AGE * targets + t])
                if not std > 0:
                    continue
                pooled = issued[note_at(pool_notes, len(FILTERS), t)]
                own = issued[note_at(own_notes, len(KEY_FILTERS), t)]
                error = y[t] - pooled[MEAN]
                steer(keys.quantiles[t, age], abs(y[t] - issued[t]) / std, level)
                learn_offset(keys, slot, t, error, pooled)
                experts[POOLED] = student_loss(error / std)
                experts[MOVED] = student_loss((error - issued[OFFSETS * targets + t]) / std)
                experts[OWN] = student_loss((y[t] - own[MEAN]) / std)
                charge(keys.losses[slot, t], keys.cohorts[t], age, experts)

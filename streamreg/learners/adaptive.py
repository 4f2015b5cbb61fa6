"""The default model of a number. docs/adaptive.md gives the design."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats
from streamreg.learners.adaptive_bank import (
    DRIFTS,
    INPUTS,
    KEY_DRIFTS,
    MEAN,
    VARIANCE,
    Bank,
    Work,
    bank_of,
    blank_bank,
    forecast,
    learn,
    look,
    note_width,
    posterior,
    work_for,
)
from streamreg.learners.adaptive_filter import Records, inline, records
from streamreg.learners.adaptive_frame import number_columns
from streamreg.learners.adaptive_keys import (
    AGES,
    EXPERTS,
    MOVED,
    OWN,
    POOLED,
    age_of,
    charge,
    share_out,
)
from streamreg.learners.adaptive_noise import NOISE, QUANTILE, steer, weigh
from streamreg.learners.base import (
    DEFAULT_LEVEL,
    LEARN,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learner,
    Weights,
)
from streamreg.learners.vectors import lean_kernel
from streamreg.settings import Settings

OUTPUTS = ("mean", "std", "lower", "upper")
NEWCOMER = 2.0  # a new key's variance over that of the keys that the shared model knows
OFFSET_RATE = 0.02


class Keys(NamedTuple):
    """What blends each key's model with the shared one, by slot or age, and then by target."""

    labels: Floats
    offset: Floats
    ratios: Records  # the key's error variance over the shared model's, without and with offset
    losses: Floats
    cohorts: Floats  # T × AGES × (EXPERTS + 1)
    quantiles: Records  # T × AGES


class Adaptive(Learner):
    options = ("level",)
    outputs = OUTPUTS
    takes_missing = True

    def __init__(self, settings: Settings, features: Sequence[Feature]) -> None:
        super().__init__(settings, features)
        self.numbers = number_columns(settings, features)
        self.level = settings.level or DEFAULT_LEVEL
        self.keyed = settings.key is not None

    @property
    def out_width(self) -> int:
        """The outputs, the main model's notes, then each key's notes, offset and age."""
        keyed = note_width(KEY_DRIFTS) + 2 if self.keyed else 0
        return (len(OUTPUTS) + note_width(DRIFTS) + keyed) * self.targets

    def blank(self, slots: int) -> Arrays:
        shape = (slots, self.targets)
        if not self.keyed:
            bank = blank_bank(slots, DRIFTS, self.targets, self.width)
            return bank | {"quantiles": self._gaussian_quantiles(*shape)}
        return blank_bank(slots, KEY_DRIFTS, self.targets, self.width) | {
            "labels": np.zeros(slots),
            "offset": np.zeros(shape),
            "ratios": np.tile([NEWCOMER, 1.0, 0.0], (*shape, 2, 1)),
            "losses": np.zeros((*shape, EXPERTS)),
        }

    def blank_shared(self) -> Arrays:
        if not self.keyed:
            return {}
        return blank_bank(1, DRIFTS, self.targets, self.width) | {
            "cohorts": np.zeros((self.targets, AGES, EXPERTS + 1)),
            "quantiles": self._gaussian_quantiles(self.targets, AGES),
        }

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        work = work_for(self.numbers, DRIFTS, self.targets)
        if not self.keyed:
            walk(bank_of(models), work, records(models["quantiles"], QUANTILE), self.level, events)
            return
        keys = Keys(
            models["labels"],
            models["offset"],
            records(models["ratios"], NOISE),
            models["losses"],
            shared["cohorts"],
            records(shared["quantiles"], QUANTILE),
        )
        own = bank_of(models), work_for(self.numbers, KEY_DRIFTS, self.targets)
        walk_keyed(bank_of(shared), work, *own, keys, np.empty(EXPERTS), self.level, events)

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        if self.keyed:
            mean, covariance, noise, drift = self._blended(models, shared, slot)
        else:
            mean, covariance, noise, drift = posterior(models, slot, self.numbers, DRIFTS)
        figures = {}
        for t, target in enumerate(self.settings.target):
            suffix = f".{target}" if self.targets > 1 else ""
            figures[f"noise{suffix}"] = math.sqrt(noise[t])
            figures[f"drift{suffix}"] = float(drift[t])
        return Weights(mean, covariance, figures)

    def _blended(self, models: Arrays, shared: Arrays, slot: int) -> list[Floats]:
        shares = np.empty((self.targets, EXPERTS))
        for t, row in enumerate(shares):
            share_out(models["labels"][slot], models["losses"][slot, t], shared["cohorts"][t], row)
        pooled = posterior(shared, 0, self.numbers, DRIFTS)
        own = posterior(models, slot, self.numbers, KEY_DRIFTS)
        share = shares[:, OWN]
        blend = [((1 - share) * a.T + share * b.T).T for a, b in zip(pooled, own, strict=True)]
        blend[0][:, 0] += shares[:, MOVED] * models["offset"][slot]
        return blend

    def _gaussian_quantiles(self, *shape: int) -> Floats:
        return np.tile([NormalDist().inv_cdf((1 + self.level) / 2), 0.0], (*shape, 1))


@inline
def answer(out: Floats, t: int, targets: int, mean: float, variance: float, width: float) -> None:
    std = math.sqrt(variance)
    out[t], out[targets + t] = mean, std
    out[2 * targets + t], out[3 * targets + t] = mean - width * std, mean + width * std


@lean_kernel
def walk(bank: Bank, work: Work, quantiles: Records, level: float, events: Events) -> None:
    targets, size = len(work.errors), INPUTS + len(work.inputs)
    notes = len(OUTPUTS) * targets
    for i in range(len(events.slots)):
        slot, phi = events.slots[i], events.phi[i]
        seen = look(bank, slot, work, phi)
        if events.flags[i] & PREDICT:
            out = events.out[i]
            for t in range(targets):
                note = out[notes + t * size :]
                forecast(bank, slot, work, t, seen[1], note)
                answer(out, t, targets, note[MEAN], note[VARIANCE], quantiles[slot, t].value)
        if events.flags[i] & LEARN:
            issued, y = events.out[events.origins[i]], events.targets[i]
            learn(bank, slot, work, phi, y, seen, issued[notes:])
            for t in range(targets):
                if issued[targets + t] > 0:
                    steer(quantiles[slot, t], abs(y[t] - issued[t]) / issued[targets + t], level)


@lean_kernel
def walk_keyed(
    pool: Bank,
    pool_work: Work,
    bank: Bank,
    work: Work,
    keys: Keys,
    shares: Floats,
    level: float,
    events: Events,
) -> None:
    targets = len(work.errors)
    pool_size, size = INPUTS + len(pool_work.inputs), INPUTS + len(work.inputs)
    pool_notes = len(OUTPUTS) * targets
    notes = pool_notes + pool_size * targets
    offsets = notes + size * targets
    for i in range(len(events.slots)):
        slot, phi = events.slots[i], events.phi[i]
        pool_seen, seen = look(pool, 0, pool_work, phi), look(bank, slot, work, phi)
        if events.flags[i] & PREDICT:
            out, age = events.out[i], age_of(keys.labels[slot])
            for t in range(targets):
                pooled, own = out[pool_notes + t * pool_size :], out[notes + t * size :]
                forecast(pool, 0, pool_work, t, pool_seen[1], pooled)
                forecast(bank, slot, work, t, seen[1], own)
                offset, ratios = keys.offset[slot, t], keys.ratios[slot, t]
                out[offsets + 2 * t], out[offsets + 2 * t + 1] = offset, age
                share_out(keys.labels[slot], keys.losses[slot, t], keys.cohorts[t], shares)
                mean = (1 - shares[OWN]) * pooled[MEAN] + shares[MOVED] * offset
                mean += shares[OWN] * own[MEAN]
                variance = pooled[VARIANCE] * (
                    shares[POOLED] * ratios[POOLED].variance
                    + shares[MOVED] * ratios[MOVED].variance
                ) + shares[OWN] * (own[VARIANCE] if own[VARIANCE] > 0 else pooled[VARIANCE])
                answer(out, t, targets, mean, variance, keys.quantiles[t, age].value)
        if events.flags[i] & LEARN:
            issued, y = events.out[events.origins[i]], events.targets[i]
            learn(pool, 0, pool_work, phi, y, pool_seen, issued[pool_notes:])
            learn(bank, slot, work, phi, y, seen, issued[notes:])
            keys.labels[slot] += 1
            for t in range(targets):
                std = issued[targets + t]
                if not std > 0:
                    continue
                pooled, own = issued[pool_notes + t * pool_size :], issued[notes + t * size :]
                offset, age = issued[offsets + 2 * t], int(issued[offsets + 2 * t + 1])
                steer(keys.quantiles[t, age], abs(y[t] - issued[t]) / std, level)
                error, unit = y[t] - pooled[MEAN], math.sqrt(pooled[VARIANCE])
                ratios = keys.ratios[slot, t]
                weigh(ratios[POOLED], error / unit)
                rest = error - keys.offset[slot, t]
                weight = weigh(ratios[MOVED], rest / unit)
                keys.offset[slot, t] += max(1 / ratios[MOVED].count, OFFSET_RATE) * weight * rest
                if age > 0:
                    shares[POOLED], shares[MOVED] = error, error - offset
                    shares[OWN] = y[t] - own[MEAN]
                    for k in range(EXPERTS):
                        shares[k] = 2 * math.log1p(min((shares[k] / std) ** 2, 1e300) / 3)
                    charge(keys.losses[slot, t], keys.cohorts[t, age], shares)

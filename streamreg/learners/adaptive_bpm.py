"""The default model of yes or no. docs/adaptive.md gives the design.

Each filter is a Bayes Point Machine whose weights drift, learned by assumed-density filtering.
Its margin is mᵀz / √(1 + zᵀPz). The stack is one more, over the margins that were issued.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats
from streamreg.learners.adaptive_filter import (
    DRIFT,
    Records,
    clip,
    prior,
    project,
    records,
    stack_rates,
    update,
)
from streamreg.learners.adaptive_frame import (
    COLUMN,
    frame_matrix,
    number_columns,
    observe,
    standardise,
)
from streamreg.learners.adaptive_shares import (
    EXPERTS,
    MOVED,
    OWN,
    POOLED,
    age_of,
    blank_cohorts,
    charge,
    share_out,
    shares_of,
)
from streamreg.learners.base import LEARN, PREDICT, Arrays, Events, Feature, Learner, Weights
from streamreg.learners.prefetch import prefetch
from streamreg.learners.probit import log_normal_cdf, normal_cdf, probit_correction
from streamreg.learners.vectors import add_scaled, dot, inlined, lean_kernel
from streamreg.settings import Settings

# Each filter's rates, from steady to agile. A key has fewer, to stay small.
FILTERS = np.array([(0.25, 0, 0), (4, 2**-13, 2**-13), (4, 0.5, 2**-7)])
KEY_FILTERS = np.array([(1, 2**-13, 2**-20), (4, 2**-4, 2**-9)])
STACK_PRIOR = 0.03
STACK_DRIFT = 5e-3
OFFSET_DRIFT = 1e-3
SURE = 6.0  # no margin is larger: one chance in a billion


class Bank(NamedTuple):
    """Models, stacked by slot. There are K filters and M features."""

    columns: Records  # M
    m: Floats  # K × 1 × M
    p: Floats  # K × M × M
    labels: Floats
    stack_m: Floats  # K
    stack_p: Floats  # K × K


class Work(NamedTuple):
    """What is the same for every slot, and room for one row's arithmetic."""

    numbers: Bools
    filters: Floats
    z: Floats
    gains: Floats
    leverages: Floats
    stack_gain: Floats


class AdaptiveBpm(Learner):
    binary = True
    outputs = ("probability",)
    takes_missing = True

    def __init__(self, settings: Settings, features: Sequence[Feature]) -> None:
        super().__init__(settings, features)
        self.numbers = number_columns(settings, features)
        self.keyed = settings.key is not None

    @property
    def out_width(self) -> int:
        """The probability, the main model's note, then the key's note and its experts' margins."""
        return 2 + len(FILTERS) + (1 + len(KEY_FILTERS) + EXPERTS if self.keyed else 0)

    def blank(self, slots: int) -> Arrays:
        if not self.keyed:
            return self._blank_bank(slots, FILTERS)
        return self._blank_bank(slots, KEY_FILTERS) | {
            "offset": np.tile([0.0, 1.0], (slots, 1)),  # its mean and variance
            "losses": np.zeros((slots, EXPERTS)),
        }

    def blank_shared(self) -> Arrays:
        if not self.keyed:
            return {}
        return self._blank_bank(1, FILTERS) | {"cohorts": blank_cohorts()}

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        if not self.keyed:
            walk(*self._open(models, FILTERS), events)
            return
        keys = models["offset"], models["losses"], shared["cohorts"]
        banks = *self._open(shared, FILTERS), *self._open(models, KEY_FILTERS)
        walk_keyed(*banks, keys, np.empty(EXPERTS), events)

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        if self.keyed:
            shares = shares_of(models["labels"][slot], models["losses"][slot], shared["cohorts"])
            pairs = self._posterior(shared, 0, FILTERS), self._posterior(models, slot, KEY_FILTERS)
            mean, covariance, drift = (
                (1 - shares[OWN]) * pooled + shares[OWN] * own
                for pooled, own in zip(*pairs, strict=True)
            )
            mean[0] += shares[MOVED] * models["offset"][slot, 0]
        else:
            mean, covariance, drift = self._posterior(models, slot, FILTERS)
        return Weights(mean[None], covariance[None], {"drift": float(drift)})

    def _blank_bank(self, slots: int, filters: Floats) -> Arrays:
        count = len(filters)
        return {
            "columns": np.zeros((slots, self.width, len(COLUMN))),
            "m": np.zeros((slots, count, 1, self.width)),
            "p": prior(slots, filters, self.width),
            "labels": np.zeros(slots),
            "stack_m": np.tile(np.eye(count)[0], (slots, 1)),
            "stack_p": np.tile(np.eye(count), (slots, 1, 1)),
        }

    def _open(self, arrays: Arrays, filters: Floats) -> tuple[Bank, Work]:
        bank = Bank(records(arrays["columns"], COLUMN), *(arrays[n] for n in Bank._fields[1:]))
        shapes = self.width, (len(filters), self.width), len(filters), len(filters)
        return bank, Work(self.numbers, filters, *map(np.empty, shapes))

    def _posterior(self, arrays: Arrays, slot: int, filters: Floats) -> tuple[Floats, ...]:
        """The filters' weights, combined as the stack combines their margins at the centre."""
        c, p = arrays["stack_m"][slot], arrays["p"][slot]
        parts = np.array([c[0] - c[1:].sum(), *c[1:]]) / np.sqrt(1 + p[:, 0, 0])
        sizes = abs(parts) / abs(parts).sum()
        a = frame_matrix(records(arrays["columns"][slot], COLUMN), self.numbers)
        covariance = a.T @ np.einsum("k,kij->ij", sizes, p) @ a
        return parts @ arrays["m"][slot, :, 0] @ a, covariance, sizes @ filters[:, DRIFT]


@inlined
def adf(sign: float, mean: float, variance: float) -> tuple[float, float]:
    """For a score ~ N(mean, variance) of known sign: m ← m + step·g and P ← P − shrink·ggᵀ."""
    std = math.sqrt(variance)
    v, w = probit_correction(sign * mean / std)
    return sign * v / std, w / variance


@inlined
def look(bank: Bank, slot: int, work: Work, phi: Floats) -> float:
    """Leave z, and each filter's Pz and zᵀPz, in `work`. Returns the row's weight."""
    weight = standardise(bank.columns[slot], work.numbers, phi, work.z)
    for k in range(len(work.filters)):
        work.leverages[k] = project(bank.p[slot, k], work.z, work.gains[k])
    return weight


@inlined
def forecast(bank: Bank, slot: int, work: Work, note: Floats) -> float:
    """The stack's margin.

    The note takes the count of labels so far, then the stack's inputs: the steady filter's
    margin, and the others' excess over it.
    """
    note[0], inputs = bank.labels[slot], note[1:]
    for k in range(len(inputs)):
        margin = dot(bank.m[slot, k, 0], work.z) / math.sqrt(1 + work.leverages[k])
        inputs[k] = clip(margin, SURE) - (inputs[0] if k else 0.0)
    return clip(dot(bank.stack_m[slot], inputs), SURE)


@inlined
def learn(
    bank: Bank, slot: int, work: Work, phi: Floats, sign: float, weight: float, note: Floats
) -> None:
    """Learn a row that `look` has just seen. `note` is that of its prediction."""
    m, p = bank.m[slot], bank.p[slot]
    for k in range(len(p)):
        step, shrink = adf(sign, dot(m[k, 0], work.z), work.leverages[k] + 1 / weight)
        add_scaled(m[k, 0], step, work.gains[k])
        update(p[k], work.gains[k], shrink, work.filters[k])
    observe(bank.columns[slot], work.numbers, phi, m, p, work.filters, work.gains[0])

    c, gain, inputs = bank.stack_m[slot], work.stack_gain, note[1:]
    leverage = STACK_PRIOR * project(bank.stack_p[slot], inputs, gain)
    step, shrink = adf(sign, dot(c, inputs), leverage + 1 / weight)
    add_scaled(c, STACK_PRIOR * step, gain)
    # Drift keeps pace with information, or rare events would leave the stack to wander.
    rates = stack_rates(STACK_DRIFT * shrink, max(bank.labels[slot] - note[0], 0.0))
    bank.labels[slot] += 1
    update(bank.stack_p[slot], gain, STACK_PRIOR * shrink, rates)


@lean_kernel
def walk(bank: Bank, work: Work, events: Events) -> None:
    for i in range(len(events.slots)):
        slot, phi = events.slots[i], events.phi[i]
        weight = look(bank, slot, work, phi)
        if events.flags[i] & PREDICT:
            events.out[i, 0] = normal_cdf(forecast(bank, slot, work, events.out[i, 1:]))
        if events.flags[i] & LEARN:
            sign = 2 * events.targets[i, 0] - 1
            learn(bank, slot, work, phi, sign, weight, events.out[events.origins[i], 1:])


@lean_kernel
def walk_keyed(
    pool: Bank,
    pool_work: Work,
    bank: Bank,
    work: Work,
    keys: tuple[Floats, Floats, Floats],
    shares: Floats,
    events: Events,
) -> None:
    offsets, losses, cohorts = keys
    own = 2 + len(pool_work.filters)
    experts = own + 1 + len(work.filters)
    for i in range(len(events.slots)):
        slot, phi = events.slots[i], events.phi[i]
        offset, ahead = offsets[slot], events.slots[min(i + 1, len(events.slots) - 1)]
        prefetch(bank, ahead)
        prefetch((offsets, losses), ahead)
        pool_weight, weight = look(pool, 0, pool_work, phi), look(bank, slot, work, phi)
        if events.flags[i] & PREDICT:
            out = events.out[i]
            margins = out[experts:]
            margins[POOLED] = forecast(pool, 0, pool_work, out[1:own])
            margins[MOVED] = clip(margins[POOLED] + offset[0], SURE)
            margins[OWN] = forecast(bank, slot, work, out[own:experts])
            share_out(bank.labels[slot], losses[slot], cohorts, shares)
            out[0] = normal_cdf(dot(shares, margins))
        if events.flags[i] & LEARN:
            issued, sign = events.out[events.origins[i]], 2 * events.targets[i, 0] - 1
            learn(pool, 0, pool_work, phi, sign, pool_weight, issued[1:own])
            learn(bank, slot, work, phi, sign, weight, issued[own:experts])
            step, shrink = adf(sign, issued[experts + POOLED] + offset[0], 1 + offset[1])
            offset[0] += step * offset[1]
            offset[1] += OFFSET_DRIFT * (1 - offset[1]) - shrink * offset[1] ** 2
            for k in range(EXPERTS):
                shares[k] = -log_normal_cdf(sign * issued[experts + k])
            charge(losses[slot], cohorts, age_of(issued[own]), shares)

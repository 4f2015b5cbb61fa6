"""The Bayes Point Machine with independent weights over hashed features, in O(non-zeros) a row.

All keys share one table. A bucket holds its weight's mean, and the precision gained over the
prior N(0, 1), so that a blank table is zeros.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, kernel
from streamreg.learners.base import (
    LEARN,
    NEW_NUMBERS,
    PREDICT,
    Arrays,
    Events,
    Feature,
    Learned,
    Learner,
    Rows,
    Weights,
    unpacked,
)
from streamreg.learners.common.kalman import weighed
from streamreg.learners.probit import normal_cdf, probit_moments
from streamreg.settings import Settings

MEAN, GAINED = 0, 1


class SparseBpm(Learner):
    options = ("noise_variance", "hash_bits", "weight")
    family = "yes-no"
    outputs = ("probability",)
    hashed = True
    refines = True

    def __init__(self, settings: Settings, features: Sequence[Feature], classes: int = 0) -> None:
        super().__init__(settings, features, classes)
        self.noise = float(settings.value("noise_variance"))
        self.buckets = 2 ** settings.value("hash_bits")
        self.hashes = np.array([hashing.hash_name(feature.name) for feature in features], np.int64)

    @property
    def needs_copies(self) -> bool:
        return True

    def blank(self, slots: int) -> Arrays:
        return {}

    def blank_shared(self) -> Arrays:
        return {"table": np.zeros((self.buckets, 2))}

    def step(self, models: Arrays, shared: Arrays, events: Events) -> None:
        pairs = events._replace(phi=self.rows(events))
        _walk(shared["table"], self.noise, *_room(pairs.phi), unpacked(pairs), events.unseen)

    def rows(self, events: Events) -> Floats:
        """Pairs: a feature's hash, made particular to the row's key, and its value or 0."""
        assert events.sparse is not None
        phi, values, keys = events.phi, events.sparse.hashes, events.sparse.keys
        hashes = np.hstack([np.broadcast_to(self.hashes, phi.shape), values])
        pairs = hashing.salted(hashes, keys[:, None]), np.hstack([phi, values != 0])
        return np.stack(pairs, 2).reshape(len(phi), -1)

    def weights(self, models: Arrays, shared: Arrays, slot: int) -> Weights:
        raise NotImplementedError("a slot does not know its key, which `weights_at` takes")

    def weights_at(self, shared: Arrays, key: int, values: Ints) -> Weights:
        hashes = hashing.salted(np.concatenate([self.hashes, values]), key)
        mean, gained = shared["table"][self._buckets(hashes)].T.copy()
        return Weights(mean[None], variance=1 / (1 + gained[None]))

    def draw(
        self, models: Arrays, shared: Arrays, events: Events, random: np.random.Generator
    ) -> Floats:
        pairs = self.rows(events)
        buckets, places = np.unique(self._buckets(pairs[:, ::2]), return_inverse=True)
        mean, gained = shared["table"][buckets].T
        drawn = random.normal(mean, (1 + gained) ** -0.5)
        return (drawn[places] * pairs[:, 1::2]).sum(axis=1, keepdims=True)

    def widen_shared(self, shared: Arrays, narrow: Learner) -> Arrays:
        return shared

    def refine(
        self, models: Arrays, shared: Arrays, slot: int, learned: Learned, passes: int
    ) -> dict[str, float]:
        """A bucket that collides with another key's is left with this key's labels alone."""
        phi = learned.phi
        shared["table"][self._buckets(phi[:, ::2][phi[:, 1::2] != 0])] = 0
        sites = np.zeros((len(phi), phi.shape[1] // 2, 2))
        for _ in range(passes):
            _sweep(shared["table"], sites, self.noise, *_room(phi), *learned)
        return {}

    def _buckets(self, hashes: Floats) -> Ints:
        return np.asarray(hashes).astype(np.int64) % self.buckets


def _room(phi: Floats) -> tuple[Ints, Floats, Ints]:
    pairs = phi.shape[1] // 2
    return np.empty(pairs, np.int64), np.empty(pairs), np.empty(2 << pairs.bit_length(), np.int64)


@kernel
def _gather(pairs: Floats, size: int, buckets: Ints, values: Floats, seen: Ints) -> int:
    """List a row's buckets and values, and count them. Features that collide are one, and add up.

    `seen` is a small open-addressed table of places in the list.
    """
    for j in range(len(seen)):
        seen[j] = -1
    count, mask = 0, len(seen) - 1
    for j in range(0, len(pairs), 2):
        if pairs[j + 1]:
            bucket = int(pairs[j]) & (size - 1)
            probe = bucket & mask
            while seen[probe] >= 0 and buckets[seen[probe]] != bucket:
                probe = (probe + 1) & mask
            if seen[probe] < 0:
                seen[probe], buckets[count], values[count] = count, bucket, 0.0
                count += 1
            values[seen[probe]] += pairs[j + 1]
    return count


@kernel
def _marginal(table: Floats, buckets: Ints, values: Floats) -> tuple[float, float]:
    """The mean and variance of wᵀφ."""
    mean = variance = 0.0
    for j in range(len(buckets)):
        mean += table[buckets[j], MEAN] * values[j]
        variance += values[j] ** 2 / (1 + table[buckets[j], GAINED])
    return mean, variance


@kernel
def _learn(
    table: Floats,
    buckets: Ints,
    values: Floats,
    mean: float,
    variance: float,
    noise: float,
    label: float,
    times: float,
) -> None:
    """mⱼ += ±φⱼσⱼ²·v/s and σⱼ² *= 1 − φⱼ²σⱼ²·w/s², where s² = variance + noise."""
    sign, spread = 2 * label - 1, math.sqrt(variance + noise)
    z = sign * mean / spread
    v, gap, left = probit_moments(z, normal_cdf(z))
    further = weighed(times, v * gap * variance / (variance + noise))
    for j in range(len(buckets)):
        weight = table[buckets[j]]
        pull = values[j] / (1 + weight[GAINED])
        own = values[j] * pull
        gained = values[j] ** 2 * v * gap / (noise + max(variance - own, 0.0) + left * own)
        weight[MEAN] += further * sign * pull * v / spread
        weight[GAINED] += further * gained


@kernel
def _walk(
    table: Floats,
    noise: float,
    buckets: Ints,
    values: Floats,
    seen: Ints,
    rows: Rows,
    unseen: Floats,
) -> None:
    phi, targets, sample_weights, _, flags, out = rows
    for i in range(len(flags)):
        used = buckets[: _gather(phi[i], len(table), buckets, values, seen)]
        mean, variance = _marginal(table, used, values)
        if flags[i] & PREDICT:
            out[i, 0] = normal_cdf(mean / math.sqrt(variance + unseen[i, NEW_NUMBERS] + noise))
        if flags[i] & LEARN:
            _learn(table, used, values, mean, variance, noise, targets[i, 0], sample_weights[i])


@kernel
def _sweep(
    table: Floats,
    sites: Floats,
    noise: float,
    buckets: Ints,
    values: Floats,
    seen: Ints,
    phi: Floats,
    targets: Floats,
    sample_weights: Floats,
) -> None:
    """One pass of EP. A site is what its row added to a weight's precision·mean and precision."""
    for i in range(len(phi)):
        used = buckets[: _gather(phi[i], len(table), buckets, values, seen)]
        for j in range(len(used)):
            weight, site = table[used[j]], sites[i, j]
            shift = weight[MEAN] * (1 + weight[GAINED]) - site[MEAN]
            weight[GAINED] = max(weight[GAINED] - site[GAINED], 0.0)
            weight[MEAN] = shift / (1 + weight[GAINED])
            site[MEAN], site[GAINED] = -shift, -weight[GAINED]
        mean, variance = _marginal(table, used, values)
        _learn(table, used, values, mean, variance, noise, targets[i, 0], sample_weights[i])
        for j in range(len(used)):
            weight, site = table[used[j]], sites[i, j]
            site[MEAN] += weight[MEAN] * (1 + weight[GAINED])
            site[GAINED] += weight[GAINED]

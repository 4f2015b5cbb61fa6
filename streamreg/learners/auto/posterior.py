"""`auto` as people read it: its linear weights, how much each feature matters, and draws."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from streamreg.compiled import Floats
from streamreg.learners.auto.layer import Owner, shrunk
from streamreg.learners.auto.layers.frame import Frame
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.random_effects import RandomEffects
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.auto.layers.trees import Trees
from streamreg.learners.auto.layers.wide import Wide
from streamreg.learners.auto.stack import Stack
from streamreg.learners.base import Events, Weights
from streamreg.learners.common.scaler import typical, unscale


class _Line(NamedTuple):
    """The weights of a usual key, and how their intercept moves with the key's mean label."""

    weights: Weights
    usual: float
    slope: Floats  # for each score, as are these two
    slope_variance: Floats
    covariance: Floats  # of the slope and the intercept

    def at(self, key_input: float) -> Weights:
        assert self.weights.variance is not None
        mean, variance = self.weights.mean.copy(), self.weights.variance.copy()
        gap = key_input - self.usual
        mean[:, 0] += gap * self.slope
        variance[:, 0] += gap * (2 * self.covariance + gap * self.slope_variance)
        return replace(self.weights, mean=mean, variance=variance)


_lines = WeakKeyDictionary[Stack, tuple[float, _Line]]()


def weights(stack: Stack, numbers: Floats) -> Weights:
    """Of the key with these numbers. Keys differ only in the intercept, so the rest is kept."""
    tally, likelihood = stack[Tally], stack.job.likelihood
    if _lines.get(stack, (None,))[0] != tally.clock:
        _lines[stack] = tally.clock, _line(stack)
    line, key = _lines[stack][1], tally.key_in(numbers)
    if stack.job.keyed and not likelihood.has_classes:
        found = line.at(likelihood.link(shrunk(key["count"], key["mean"], tally.mean, 1.0)))
    else:
        found = line.weights
    origin, scale = _frame(stack, numbers)
    assert found.variance is not None
    (mean := scale * found.mean)[:, 0] += origin
    return replace(found, mean=mean, variance=scale**2 * found.variance)


def _frame(stack: Stack, numbers: Floats) -> tuple[float, float]:
    """The origin and the scale of a key's labels."""
    if Frame not in stack.layers:
        return 0.0, 1.0
    stream, key = stack[Frame].stream, stack[Frame].key_in(numbers)
    return stream["origin"] + stream["scale"] * key["origin"], stream["scale"] * key["scale"]


def draw(stack: Stack, keys: Floats, events: Events, random: np.random.Generator) -> Floats:
    """Each prediction's scores, moved by one draw of the line's weights and of the tokens' own."""
    steady, encoding, scores = stack[Line].filters, stack[TargetEncoding], stack[Tally].scores
    values, vectors = np.linalg.eigh(_noise(stack) * steady.p[0])
    line = (vectors * np.sqrt(values.clip(0)) @ random.standard_normal((len(values), scores))).T
    of_token: dict[int, Floats] = defaultdict(lambda: random.standard_normal(scores))
    drawn, is_number = np.empty((len(events.flags), scores)), stack.job.likelihood.is_number
    for i, out in enumerate(events.out):
        stack.walk(keys, events._replace(flags=events.flags[: i + 1]), i)
        scale = _frame(stack, keys[events.slots[i]])[1]
        drawn[i] = (out[0] if is_number else stack.scores[:scores]) + scale * line @ steady.z
        unit = scale * stack[Scale].context_in(out)["unit"] if is_number else 1.0
        for token in range(1, encoding.count):  # the first is the bias, which the line has too
            variance = stack[RandomEffects].variance(encoding.rows[token])[:scores]
            drawn[i] += unit * np.sqrt(variance) * of_token[encoding.hashes[token]]
    return drawn


def _line(stack: Stack) -> _Line:
    """The steady filter's, with the key and the calendar in the intercept.

    A category's weight is on its value's mean label. Numbers past the filter's width are `Wide`'s.
    """
    steady, head, scores = stack[Line].filters, stack[TargetEncoding].head, stack[Tally].scores
    mean = steady.m[0, :scores].copy()
    covariance = np.repeat(_noise(stack) * steady.p[:1], scores, axis=0)
    unscale(steady.columns, steady.numbers, mean, covariance)
    usual = typical(steady.columns[:, None].view(np.float64))
    fold = np.eye(len(usual))[np.r_[0, head : len(usual)]]
    fold[0, 1:head] = usual[1:head]
    k = int(stack.job.keyed)  # the key's input
    of_key = usual[k], mean[:, k], covariance[:, k, k], (covariance[:, k] * fold[0]).sum(axis=1)
    mean = (mean[:, None] * fold).sum(axis=2)
    variance = np.einsum("ij,kjl,il->ki", fold, covariance, fold)
    usual = np.r_[1.0, usual[head:]]
    if len(stack[Wide].beyond):
        rest, centres = stack[Wide].slopes(stack)
        mean[:, 0] -= (rest * centres).sum(axis=1)
        mean, usual = np.hstack([mean, rest]), np.r_[usual, centres]
        variance = np.hstack([variance, np.full_like(rest, np.nan)])
    figures = {"tree_share": stack.tree_share * bool(len(stack[Trees].forests.columns))}
    found = Weights(mean, None, figures, variance, usual, importance=_importance(stack))
    return _Line(found, *of_key)


def _noise(stack: Stack) -> float:
    return stack[Scale].variance if Scale in stack.layers else 1.0


def _importance(stack: Stack) -> dict[Owner, float]:
    found: dict[Owner, float] = defaultdict(float)
    for layer in stack.layers.values():
        for owner, variance in layer.importance(stack):
            found[owner] += variance
    return {owner: float(size) for owner, size in found.items() if owner != 0}

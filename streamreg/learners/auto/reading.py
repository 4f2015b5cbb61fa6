"""`auto` as people read it: its linear weights, how much each feature matters, and draws."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats
from streamreg.learners.auto import layout as at
from streamreg.learners.auto import summaries
from streamreg.learners.auto.base_pass import CAUTIOUS_PRIOR
from streamreg.learners.auto.likelihood import GAUSSIAN, SOFTMAX
from streamreg.learners.auto.state import Work
from streamreg.learners.auto.top_pass import TREES, plain_share
from streamreg.learners.base import Events, Weights
from streamreg.learners.common.scaler import typical, unscale


def rich_share(work: Work) -> float:
    """Of the answer, what does not come from the plain line."""
    return 1 - plain_share(work.stream[0]) if work.family == GAUSSIAN else 1.0


def tree_share(work: Work) -> float:
    return rich_share(work) * (1 - work.top.mix[0])


class Line(NamedTuple):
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


def line(work: Work) -> Line:
    """The steady filter's, with the key and the calendar in the intercept.

    A category's weight is on its value's mean label. Numbers past the filter's width are the
    sparse layer's.
    """
    plain, layout, stream = work.base.plain, work.layout, work.stream[0]
    scores, features = max(int(stream["active"]), 1), len(layout.kinds)
    mean = plain.m[0, :scores].copy()
    covariance = np.repeat(_noise(work) * plain.p[:1], scores, axis=0)
    unscale(plain.columns, plain.numbers, mean, covariance)
    usual = typical(plain.columns[:, None].view(np.float64))
    fold = np.eye(len(usual))[np.r_[0, layout.head : len(usual)]]
    fold[0, 1 : layout.head] = usual[1 : layout.head]
    k = int(layout.keyed)  # the key's input
    of_key = usual[k], mean[:, k], covariance[:, k, k], (covariance[:, k] * fold[0]).sum(axis=1)
    mean = (mean[:, None] * fold).sum(axis=2)
    variance = np.einsum("ij,kjl,il->ki", fold, covariance, fold)
    usual = np.r_[1.0, usual[layout.head :]]
    if (narrow := len(usual)) < features:
        _, centres, variances = work.base.moments[narrow:].T
        stretch = _wide_unit(work) / np.sqrt(np.where(variances > 0, variances, np.inf))
        rest = work.base.wide[narrow:, ::2].T[:scores] * stretch
        mean[:, 0] -= (rest * centres).sum(axis=1)
        mean, usual = np.hstack([mean, rest]), np.r_[usual, centres]
        variance = np.hstack([variance, np.full_like(rest, np.nan)])
    figures = {"tree_share": tree_share(work) * bool(work.top.forests.about[:, TREES].any())}
    weights = Weights(mean, None, figures, variance, usual, importance=_importance(work, scores))
    return Line(weights, *of_key)


def _noise(work: Work) -> float:
    is_number = work.family == GAUSSIAN
    return work.stream[0]["variance"] * work.base.noise[0]["variance"] if is_number else 1.0


def _wide_unit(work: Work) -> float:
    return np.sqrt(work.stream[0]["variance"]) if work.family == GAUSSIAN else 1.0


def _importance(work: Work, scores: int) -> dict[int | str, float]:
    """The variance of the scores that is due to each feature, or role, summed over the layers."""
    layout, forests, rich, trees = work.layout, work.top.forests, rich_share(work), tree_share(work)
    found: dict[int | str, float] = defaultdict(float)
    owners: list[int | str] = [0, *["key"] * layout.keyed, *["time"] * (at.CALENDAR * layout.timed)]
    owners += range(1, len(layout.kinds))
    recalling = (
        rich * work.base.linear_mix[at.RECALLING : at.LINEAR].sum() * (work.family != SOFTMAX)
    )
    recalled: list[int | str] = [0, *["target"] * layout.history, *layout.changing.tolist()]
    recalled += ["target"] * (at.CHANGES - len(layout.changing)) + owners[1:]
    for filters, share, own in (
        (work.base.plain, 1 - recalling, owners),
        (work.base.recalling, recalling, recalled),
    ):
        for owner, square in zip(own, (filters.m[0, :scores] ** 2).mean(axis=0), strict=False):
            found[owner] += (1 - trees / 2) * share * square
    for j, effect in enumerate(work.base.effects):
        found[j] += rich * effect
    wide = _wide_unit(work) * work.base.wide[:, ::2][:, :scores]
    for j, size in enumerate(wide.var(axis=1) if scores > 1 else wide[:, 0] ** 2):
        found[j] += size
    columns: list[int | str] = [0, "target", "key", "key", *["time"] * (2 * at.CALENDAR)]
    columns += [
        *["target"] * (at.T_CHANGES - at.T_HISTORY),
        *recalled[1 + layout.history :][: at.CHANGES],
    ]
    columns += np.repeat(np.arange(len(layout.kinds)), np.diff(layout.tree_columns)).tolist()
    for owner, gain in zip(columns, forests.gains.sum(axis=0), strict=False):
        found[owner] += trees * gain
    return {owner: float(size) for owner, size in found.items() if owner != 0}


def draw(
    work: Work, events: Events, predict: Callable[[int], None], random: np.random.Generator
) -> Floats:
    """Each prediction's scores, moved by one draw of the line's weights and of the values' own.

    `predict(i)` takes event i alone through `work`.
    """
    plain, scores = work.base.plain, max(int(work.stream[0]["active"]), 1)
    values, vectors = np.linalg.eigh(_noise(work) * plain.p[0])
    line = (vectors * np.sqrt(values.clip(0)) @ random.standard_normal((len(values), scores))).T
    of_token: dict[int, Floats] = defaultdict(lambda: random.standard_normal(scores))
    drawn = np.empty((len(events.flags), scores))
    for i, out in enumerate(events.out):
        work.block.tokens.hashes[:] = 0
        predict(i)
        drawn[i] = (
            out[0] if work.family == GAUSSIAN else work.block.now[0, :scores]
        ) + line @ plain.z
        hashes, rows, _ = work.block.tokens
        for hashed, row in zip(hashes[hashes != 0].tolist()[1:], rows[1:], strict=False):
            left = 1 - work.base.values.rows[row, summaries.WEIGHTS + 1 :: 4][:scores]
            drawn[i] += (
                out[at.UNIT] * np.sqrt(CAUTIOUS_PRIOR[work.family] * left) * of_token[hashed]
            )
    return drawn

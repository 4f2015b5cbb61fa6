"""A Gaussian posterior as the factor of a prior's rows and the data's rows together.

Data that are to fade, or to meet another prior, also keep a factor of their own.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamreg.compiled import Floats, inlined, kernel
from streamreg.compiled.simd import add_run, scratch
from streamreg.compiled.vectors import clear, copy
from streamreg.learners.base import Feature
from streamreg.learners.exact import factor
from streamreg.learners.exact.factor import (
    add_residuals,
    add_row,
    fold,
    forget,
    load,
    pivot,
    read_row,
    rotate,
)
from streamreg.settings import Settings


def prior_factor(settings: Settings, features: Sequence[Feature]) -> Floats:
    """The factor of the user's prior. Features that it does not name have a pivot of zero."""
    width, targets = len(features), len(settings.target)
    prior = np.zeros(factor.size(width, targets))
    if settings.prior and settings.prior.features:
        places = {feature.name: j for j, feature in enumerate(features)}
        root = np.linalg.cholesky(np.array(settings.prior.precision, float)).T
        rows = np.zeros((len(root), width + targets))
        rows[:, [places[name] for name in settings.prior.features]] = root
        rows[:, width:] = root @ np.array(settings.prior.mean)
        for row in rows:
            add_row(prior, row, width, 1.0)
    return prior


def retention(settings: Settings) -> float:
    """The share of its weight that a sample keeps when the next is learned."""
    return 0.5 ** (1 / settings.half_life) if settings.half_life else 1.0


@inlined
def fading(retention: float, weight: float) -> tuple[float, float]:
    """What earlier samples keep after so many copies of one, and what those copies then weigh."""
    if retention == 1 or weight == 1:
        return retention, weight
    return retention**weight, math.expm1(weight * math.log(retention)) / (retention - 1)


@kernel
def rebuild(
    posterior: Floats,
    data: Floats,
    prior: Floats,
    ridge: float,
    beta: float,
    x: Floats,
    width: int,
) -> None:
    """Factor Λ/β + ΦᵀΦ in O(M³), with Λ the user's precision; `ridge` where that names nothing."""
    copy(posterior, prior)
    for i in range(width):
        at = pivot(i, len(x))
        posterior[at] = prior[at] / beta if prior[at] else ridge
    for k in range(pivot(width, len(x)), len(data)):
        posterior[k] = data[k]
    for i in range(width):
        if data[pivot(i, len(x))]:
            read_row(data, i, x)
            add_row(posterior, x, width, 1.0)


@kernel
def learn(
    posterior: Floats, data: Floats, phi: Floats, targets: Floats, weight: float, answer: Floats
) -> float:
    """`predict` into `answer`, and `add_row` to the posterior, and to `data` unless it is empty.

    Each of the three waits on its own last pivot, so one loop takes little longer than any alone.
    """
    width, length = len(phi), len(answer)
    x, raw = scratch(length), scratch(length)
    load(x, phi, targets)
    load(raw, phi, targets)
    clear(answer[width:])
    at, leverage, trust, raw_trust = 0, 0.0, (weight, 1 / weight), (weight, 1 / weight)
    for i in range(width):
        p = x[np.uint64(i)]
        if p != 0:
            add_run(answer, width, -p, posterior, at + width - i, length - width)
            leverage += p * (p / posterior[np.uint64(at)])
            trust = rotate(posterior, at, x, i, trust, 0.0)
        if len(data):
            raw_trust = fold(data, at, raw, i, raw_trust)
        at += length - i
    add_residuals(posterior, x, width, trust[0])
    if len(data):
        add_residuals(data, raw, width, raw_trust[0])
    for k in range(width, length):
        answer[k] = 0.0 - answer[k]
    return leverage


@kernel
def learn_fading(
    posterior: Floats,
    data: Floats,
    prior: Floats,
    ridge: float,
    beta: float,
    retention: float,
    phi: Floats,
    targets: Floats,
    weight: float,
) -> None:
    """Fading the data but not the prior is no change of low rank, so this factors afresh."""
    x = scratch(len(phi) + len(targets))
    kept, weight = fading(retention, weight)
    forget(data, len(phi), len(x), kept)
    load(x, phi, targets)
    add_row(data, x, len(phi), weight)
    rebuild(posterior, data, prior, ridge, beta, x, len(phi))

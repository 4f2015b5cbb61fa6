"""α and β by the evidence approximation (Bishop, section 3.5), from the data's factor alone.

The fixed point is α = γ/mᵀm and β = (N − γ)/‖t − Φm‖², where γ = tr((λI + ΦᵀΦ)⁻¹ΦᵀΦ) and
λ = α/β. Targets share λ, and so the factor. Each has a β of its own unless α or a prior ties them.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.compiled import Floats
from streamreg.learners.factor import pivot, predict, read_row, solve
from streamreg.learners.posterior import rebuild
from streamreg.learners.vectors import clear, copy, lean_kernel

_ITERATIONS, _TOLERANCE = 32, 1e-3
_LOW, _HIGH = 1e-120, 1e120
# No fit is taken to be closer than rounding: this share of the targets' sum of squares.
_ROUNDING = 1e-28


class Search(NamedTuple):
    """What is given, and room to work in."""

    alpha: float  # 0 if it is to be estimated
    beta: float
    tied: bool  # whether all targets have one β
    prior: Floats
    mean: Floats  # targets × features
    x: Floats
    row: Floats
    squares: Floats  # the sum of squares of each feature and target
    misfit: Floats  # ‖t − Φm‖² for each target
    rival: Floats  # β for each target

    @classmethod
    def of(cls, alpha: float, beta: float, tied: bool, prior: Floats, mean: Floats) -> "Search":
        return cls(
            alpha,
            beta,
            tied,
            prior,
            mean,
            *np.empty((3, sum(mean.shape))),
            *np.empty((2, len(mean))),
        )


@lean_kernel
def log_evidence(
    posterior: Floats, prior: Floats, ridge: float, beta: Floats, count: float, width: int
) -> float:
    """ln p(t | α, β), equation 3.86. The posterior's residual is 2E(m)/β."""
    log_ratio = 0.0
    for i in range(width):
        at = pivot(i, width + len(beta))
        log_ratio += math.log(prior[at] / beta[0] if prior[at] else ridge) - math.log(posterior[at])
    total = 0.0
    for k in range(len(beta)):
        residual = posterior[len(posterior) - len(beta) + k]
        total += log_ratio + count * math.log(beta[k] / (2 * math.pi)) - beta[k] * residual
    return total / 2


@lean_kernel
def maximise(posterior: Floats, data: Floats, beta: Floats, count: float, search: Search) -> float:
    """Set `beta` and `posterior` to the best found, and return λ; or 0 if the targets are all 0.

    Features of unlike scales give the evidence several peaks. One climb starts from a prior worth
    a sample of the smallest feature, the other from plain least squares.
    """
    width, squares = search.mean.shape[1], search.squares
    rank = _sum_squares(data, search)
    smallest, signal = _HIGH, 0.0
    for j in range(len(squares)):
        if j >= width:
            signal += squares[j]
        elif squares[j]:
            smallest = min(smallest, squares[j] / count)
    if not signal:
        return 0.0
    start = smallest if rank else 1.0
    lowest = _bounded(start * 1e-30)
    ridge = _climb(posterior, data, beta, count, _bounded(start), lowest, 0.0, search)
    if count > rank + 1:
        other = _climb(posterior, data, search.rival, count, lowest, lowest, ridge, search)
        if other:
            height = _settle(posterior, data, search.rival, count, other, search)
            if height > _settle(posterior, data, beta, count, ridge, search):
                ridge = other
                copy(beta, search.rival)
    _settle(posterior, data, beta, count, ridge, search)
    return ridge


@lean_kernel
def _settle(
    posterior: Floats, data: Floats, beta: Floats, count: float, ridge: float, search: Search
) -> float:
    width = search.mean.shape[1]
    rebuild(posterior, data, search.prior, ridge, beta[0], search.x, width)
    return log_evidence(posterior, search.prior, ridge, beta, count, width)


@lean_kernel
def _climb(
    posterior: Floats,
    data: Floats,
    beta: Floats,
    count: float,
    ridge: float,
    lowest: float,
    known: float,
    search: Search,
) -> float:
    """Iterate from λ = `ridge` to a fixed point. Returns its λ, or 0 if that is the `known` one."""
    targets, width = search.mean.shape
    copy(search.misfit, search.squares[width:])
    _estimate_beta(beta, count, search)
    for k in range(targets):
        beta[k] = search.beta or (search.alpha / ridge if search.alpha else beta[k])
    for _ in range(_ITERATIONS):
        rebuild(posterior, data, search.prior, ridge, beta[0], search.x, width)
        gamma, unnamed = _measure_fit(posterior, data, beta[0], search)
        # Less than a degree of freedom says nothing of the noise, and must not shrink it to 0.
        starved = count - gamma < 1 and not search.beta
        before = beta[0]
        if not starved:
            _estimate_beta(beta, count - gamma, search)
        if search.alpha:
            better = search.alpha / beta[0]
        else:
            norm = _weighted_norm(posterior, beta, search)
            better = max(targets * unnamed / norm, lowest) if norm and unnamed > 0 else ridge
        if starved and better <= ridge:
            break
        better = better if search.alpha else _bounded(better)
        change = max(abs(better / ridge - 1), abs(beta[0] / before - 1))
        vanishing = better > ridge and gamma < _TOLERANCE
        ridge = better
        if known / 2 < ridge < known * 2:
            return 0.0
        if change < _TOLERANCE or vanishing:
            break
    return ridge


@lean_kernel
def _measure_fit(
    posterior: Floats, data: Floats, beta: float, search: Search
) -> tuple[float, float]:
    """Set the misfits. Returns γ, and its part among the features that no user's prior names."""
    targets, width = search.mean.shape
    x, row, misfit = search.x, search.row, search.misfit
    copy(misfit, data[len(data) - targets :])
    gamma = named = 0.0
    for i in range(width):
        if data[pivot(i, len(x))]:
            read_row(data, i, row)
            gamma += predict(posterior, row[:width], x)
            for k in range(targets):
                misfit[k] += (row[width + k] - x[width + k]) ** 2
        if search.prior[pivot(i, len(x))]:
            read_row(search.prior, i, row)
            named += 1 - predict(posterior, row[:width], x) / beta
    return gamma, gamma - named


@lean_kernel
def _estimate_beta(beta: Floats, freedom: float, search: Search) -> None:
    """β = freedom/misfit, for each target or for all together."""
    targets, width = search.mean.shape
    pooled = 0.0
    for k in range(targets):
        misfit = max(search.misfit[k], _ROUNDING * search.squares[width + k])
        beta[k] = _bounded(freedom / misfit)
        pooled += misfit / targets
    if search.tied:
        for k in range(targets):
            beta[k] = search.beta or _bounded(freedom / pooled)


@lean_kernel
def _weighted_norm(posterior: Floats, beta: Floats, search: Search) -> float:
    """Σₖ βₖ·mₖᵀmₖ over the features that no user's prior names."""
    solve(posterior, search.mean)
    norm = 0.0
    for k in range(len(beta)):
        for j in range(search.mean.shape[1]):
            if not search.prior[pivot(j, len(search.x))]:
                norm += beta[k] * search.mean[k, j] ** 2
    return norm


@lean_kernel
def _sum_squares(data: Floats, search: Search) -> int:
    """Set the columns' sums of squares, and count the pivots in use."""
    targets, width = search.mean.shape
    clear(search.squares)
    copy(search.squares[width:], data[len(data) - targets :])
    rank = 0
    for i in range(width):
        read_row(data, i, search.row)
        rank += search.row[i] > 0
        for j in range(len(search.row)):
            search.squares[j] += search.row[j] ** 2
    return rank


@lean_kernel
def _bounded(value: float) -> float:
    return min(max(value, _LOW), _HIGH)

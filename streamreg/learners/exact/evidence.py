"""α and β by the evidence approximation (Bishop, section 3.5), from the data's factor alone.

The fixed point is α = γ/mᵀm and β = (N − γ)/‖t − Φm‖², where γ = tr((λI + ΦᵀΦ)⁻¹ΦᵀΦ) and
λ = α/β. Targets share λ, and so the factor. Each has a β of its own unless α or a prior ties them.
"""

import math

from streamreg.compiled import Floats, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import clear, copy
from streamreg.learners.exact.factor import pivot, predict, read_row, solve_target
from streamreg.learners.exact.posterior import rebuild

_ITERATIONS = 32
# The data fix λ only to about 1/√γ of itself. A climb ends when its step is this share of that,
# and sooner while the weights take most of the degrees of freedom.
_FINE, _ROUGH = 0.005, 0.2
_LOW, _HIGH = 1e-120, 1e120
# No fit is taken to be closer than rounding: this share of the targets' sum of squares.
_ROUNDING = 1e-28


@kernel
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


@kernel
def maximise(
    posterior: Floats,
    data: Floats,
    prior: Floats,
    beta: Floats,
    count: float,
    given: tuple[float, float],
    width: int,
) -> tuple[float, int]:
    """Set `beta` and `posterior` to the best found. `given` is α and β, 0 where not given.

    Returns λ, or 0 if the targets are all 0; and how many features the data have used.

    Features of unlike scales give the evidence several peaks. One climb starts from a prior worth
    a sample of the smallest feature, the other from plain least squares.
    """
    x, squares, rival = scratch(width + len(beta)), scratch(width + len(beta)), scratch(len(beta))
    rank = _sum_squares(data, squares, width)
    start, signal = _HIGH if rank else 1.0, 0.0
    for j in range(len(squares)):
        if j >= width:
            signal += squares[j]
        elif squares[j]:
            start = _bounded(min(start, squares[j] / count))
    if not signal:
        return 0.0, rank
    lowest = _bounded(start * 1e-30)
    ridge = _climb(posterior, data, prior, beta, count, given, squares, start, lowest, 0.0)
    if count > rank + 1:
        other = _climb(posterior, data, prior, rival, count, given, squares, lowest, lowest, ridge)
        if other:
            rebuild(posterior, data, prior, other, rival[0], x, width)
            height = log_evidence(posterior, prior, other, rival, count, width)
            rebuild(posterior, data, prior, ridge, beta[0], x, width)
            if height > log_evidence(posterior, prior, ridge, beta, count, width):
                ridge = other
                copy(beta, rival)
    rebuild(posterior, data, prior, ridge, beta[0], x, width)
    return ridge, rank


@kernel
def _climb(
    posterior: Floats,
    data: Floats,
    prior: Floats,
    beta: Floats,
    count: float,
    given: tuple[float, float],
    squares: Floats,
    ridge: float,
    lowest: float,
    known: float,
) -> float:
    """Iterate from λ = `ridge` to a fixed point. Returns its λ, or 0 if that is the `known` one."""
    (alpha, given_beta), targets, width = given, len(beta), len(squares) - len(beta)
    x, misfit, signal = scratch(len(squares)), scratch(targets), squares[width:]
    tied = alpha > 0
    for i in range(width):
        tied |= prior[pivot(i, len(x))] > 0
    _set_beta(beta, alpha / ridge if alpha else given_beta, count, signal, signal, tied)
    for _ in range(_ITERATIONS):
        rebuild(posterior, data, prior, ridge, beta[0], x, width)
        gamma, unnamed = _measure_fit(posterior, data, prior, beta[0], misfit, width)
        # Less than a degree of freedom says nothing of the noise, and must not shrink it to 0.
        starved = count - gamma < 1 and not given_beta
        before, better = beta[0], ridge
        if not starved:
            _set_beta(beta, given_beta, count - gamma, misfit, signal, tied)
        if alpha:
            better = alpha / beta[0]
        else:
            norm = _weighted_norm(posterior, prior, beta, width)
            if norm > 0 and unnamed > 0:
                better = _bounded(max(targets * unnamed / norm, lowest))
        if starved and better <= ridge:
            break
        change = max(abs(better / ridge - 1), abs(beta[0] / before - 1))
        # Where γ vanishes λ has no effect, so only a λ that is rising may stop for that reason.
        precision = math.sqrt(gamma if better > ridge else max(gamma, 1.0))
        ridge = better
        if known / 2 < ridge < known * 2:
            return 0.0
        if change * precision < (_FINE if count > 2 * gamma else _ROUGH):
            break
    return ridge


@kernel
def _measure_fit(
    posterior: Floats, data: Floats, prior: Floats, beta: float, misfit: Floats, width: int
) -> tuple[float, float]:
    """Set each target's ‖t − Φm‖². Returns γ, and its part among features that no prior names."""
    x, row = scratch(width + len(misfit)), scratch(width + len(misfit))
    copy(misfit, data[len(data) - len(misfit) :])
    gamma = named = 0.0
    for i in range(width):
        if data[pivot(i, len(x))]:
            read_row(data, i, row)
            gamma += predict(posterior, row[:width], x)
            for k in range(len(misfit)):
                misfit[k] += (row[width + k] - x[width + k]) ** 2
        if prior[pivot(i, len(x))]:
            read_row(prior, i, row)
            named += 1 - predict(posterior, row[:width], x) / beta
    return gamma, gamma - named


@kernel
def _set_beta(
    beta: Floats, fixed: float, freedom: float, misfit: Floats, signal: Floats, tied: bool
) -> None:
    """β = freedom/misfit, for each target or for all together, unless it is `fixed`."""
    pooled = 0.0
    for k in range(len(beta)):
        error = max(misfit[k], _ROUNDING * signal[k])
        beta[k] = _bounded(freedom / error)
        pooled += error / len(beta)
    for k in range(len(beta) if tied or fixed else 0):
        beta[k] = fixed or _bounded(freedom / pooled)


@kernel
def _weighted_norm(posterior: Floats, prior: Floats, beta: Floats, width: int) -> float:
    """Σₖ βₖ·mₖᵀmₖ over the features that no prior names."""
    mean, norm = scratch(width), 0.0
    for k in range(len(beta)):
        solve_target(posterior, k, len(beta), mean)
        for j in range(width):
            if not prior[pivot(j, width + len(beta))]:
                norm += beta[k] * mean[j] ** 2
    return norm


@kernel
def _sum_squares(data: Floats, squares: Floats, width: int) -> int:
    """Set the sum of squares of each feature and target, and count the pivots in use."""
    row, rank = scratch(len(squares)), 0
    clear(squares)
    copy(squares[width:], data[pivot(width, len(row)) :])
    for i in range(width):
        read_row(data, i, row)
        rank += row[i] > 0
        for j in range(len(row)):
            squares[j] += row[j] ** 2
    return rank


@inlined
def _bounded(value: float) -> float:
    return min(max(value, _LOW), _HIGH)

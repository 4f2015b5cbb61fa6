"""w = Φ⁺t from a factor with no prior, in O(M²) a row whatever the rank.

A feature that the features before it explain keeps a pivot of exactly zero. Back substitution then
gives one of the least-squares solutions, and all of them agree on a φ in the span of the rows so
far. The shortest is its projection on that span, of which `span` holds an orthonormal basis: one
row for each pivot in use. `squares` holds each feature's sum of squares.
"""

import math

from streamreg.compiled import Floats, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import add_scaled, clear, copy, dot
from streamreg.learners.exact.factor import NEGLIGIBLE, add_residuals, fold, pivot, predict, solve

# What elimination leaves of a feature is rounding, if it is this small beside the column's norm.
_ROUNDING = 2.0**-49


@kernel
def add_sample(factor: Floats, span: Floats, squares: Floats, x: Floats, weight: float) -> None:
    """As `add_row`, but rounding never raises the rank. An empty `span` is not kept up."""
    width = len(squares)
    for j in range(width):
        squares[j] += weight * x[j] * x[j]
    at, trust = 0, (weight, 1 / weight)
    for i in range(width):
        gain = trust[0] * x[i] * x[i]
        if gain > max(_ROUNDING**2 * squares[i], NEGLIGIBLE):
            known = factor[at] > 0
            if known or gain > _noise(factor, squares, i, len(x)):
                trust = fold(factor, at, x, i, trust)
                if len(span) and not known:
                    _extend(span, i, factor[at + 1 : at + width - i])
        at += len(x) - i
    add_residuals(factor, x, width, trust[0])


@kernel
def determines(factor: Floats, squares: Floats, phi: Floats, x: Floats) -> bool:
    """As `predict`, but returns whether φ is in the span of the rows so far."""
    weight, at = 1 / (1 + predict(factor, phi, x)), 0
    for i in range(len(phi)):
        if not factor[at]:
            gain = weight * x[i] * x[i]
            if gain > max(_ROUNDING**2 * squares[i], NEGLIGIBLE) and (
                not squares[i] or gain > _noise(factor, squares, i, len(x))
            ):
                return False
        at += len(x) - i
    return True


@kernel
def project(span: Floats, vector: Floats, projection: Floats) -> None:
    clear(projection)
    for i in range(len(span)):
        add_scaled(projection, dot(span[i], vector), span[i])


@kernel
def shortest(factor: Floats, span: Floats, weights: Floats, rest: Floats, room: Floats) -> None:
    """The minimum-norm `weights`, targets × features. `rest` is room for a factor."""
    targets, width = weights.shape
    solve(factor, weights)
    deficient = False
    for i in range(width):
        for j in range(width):
            deficient |= span[i, j] != 0 and not factor[pivot(j, width + targets)]
    if not deficient:
        return
    # Projecting costs a small weight its digits when its feature is large. Solving again for
    # what is then left of θ restores them.
    copy(rest, factor)
    for k in range(targets):
        project(span, weights[k], room[k])
        for i in range(width):
            at = pivot(i, width + targets)
            if factor[at]:
                fitted = room[k, i] + dot(factor[at + 1 : at + width - i], room[k][i + 1 :])
                rest[at + width - i + k] -= fitted
    solve(rest, weights)
    for k in range(targets):
        project(span, weights[k], rest[:width])
        copy(weights[k], room[k])
        add_scaled(weights[k], 1.0, rest[:width])


@kernel
def _noise(factor: Floats, squares: Floats, i: int, length: int) -> float:
    """The squared rounding in feature i, less the combination of earlier ones that explains it."""
    null = scratch(i + 1)
    null[i] = 1.0
    norm = math.sqrt(squares[i])
    for j in range(i - 1, -1, -1):
        null[j] = -dot(null[j + 1 :], factor[pivot(j, length) + 1 :])
        norm += abs(null[j]) * math.sqrt(squares[j])
    return (_ROUNDING * norm) ** 2


@kernel
def _extend(span: Floats, i: int, tail: Floats) -> None:
    """Gram–Schmidt, twice, on the factor's new row: zeros, then 1 at i, then `tail`."""
    row = span[i]
    row[i] = 1.0
    copy(row[i + 1 :], tail)
    for _ in range(2):
        for j in range(len(span)):
            if j != i:
                add_scaled(row, -dot(span[j], row), span[j])
        norm = math.sqrt(dot(row, row))
        for j in range(len(row)):
            row[j] = row[j] / norm if norm else 0.0

"""Least squares as a triangular factor, updated by square-root-free Givens rotations.

With U unit upper triangular, ΦᵀΦ = UᵀDU, and the weights solve Uw = θ (Gentleman, 1973). A factor
is one flat array: row i holds dᵢ, then Uᵢⱼ for j > i, then θᵢ for each target; after the rows come
the targets' residual sums of squares. Zeros are the factor of no data.

A row `x` is φ followed by the targets, `width` is the length of φ, and kernels overwrite `x`.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Ints, inlined, kernel
from streamreg.compiled.simd import add_run, blend_run, rotate_run
from streamreg.compiled.vectors import add_scaled, clear, copy, dot

# A smaller square counts as zero. Beside values of 1e50, its reciprocal would overflow.
NEGLIGIBLE = 1e-150

# A row's weight and its reciprocal. With both at hand, no rotation waits for a division.
Trust = tuple[float, float]


def size(width: int, targets: int) -> int:
    return width * (width + 1) // 2 + (width + 1) * targets


def pivots(width: int, targets: int) -> Ints:
    """Where each dᵢ is."""
    rows = np.arange(width)
    return rows * (width + targets) - rows * (rows - 1) // 2


def widened(factors: Floats, narrow: int, width: int, targets: int) -> Floats:
    """Stacked factors of `narrow` features, with features that have always been zero added."""
    wide = np.zeros((len(factors), size(width, targets)))
    starts = zip(pivots(narrow, targets), pivots(width, targets), strict=False)
    for i, (old, new) in enumerate(starts):
        wide[:, new : new + narrow - i] = factors[:, old : old + narrow - i]
        wide[:, new + width - i :][:, :targets] = factors[:, old + narrow - i :][:, :targets]
    wide[:, -targets:] = factors[:, -targets:]
    return wide


def rows(factor: Floats, columns: Ints, width: int, targets: int) -> Floats:
    """Rows of `width` features with the factor's sums of squares, its feature j at `columns[j]`."""
    own, moved = np.empty(len(columns) + targets), np.zeros((len(columns) + 1, width + targets))
    for i in range(len(columns)):
        read_row(factor, i, own)
        moved[i, columns], moved[i, width:] = own[:-targets], own[-targets:]
    moved[-1, width:] = np.sqrt(np.maximum(factor[-targets:], 0))
    return moved


def mean_and_covariance(factor: Floats, width: int, targets: int) -> tuple[Floats, Floats]:
    """The weights, targets × features, and (UᵀDU)⁻¹."""
    mean, root = np.empty((targets, width)), np.eye(width)
    solve(factor, mean)
    _invert(factor, root, targets)
    return mean, root.T @ root


@inlined
def pivot(i: int, length: int) -> int:
    """Where dᵢ is, for rows `x` of this length."""
    return i * length - i * (i - 1) // 2


@inlined
def load(x: Floats, phi: Floats, targets: Floats) -> None:
    copy(x, phi)
    copy(x[len(phi) :], targets)


@kernel
def read_row(factor: Floats, i: int, x: Floats) -> None:
    """Row i of √D·[U θ]. Together these rows stand for all the data."""
    at = pivot(i, len(x))
    root = math.sqrt(factor[at])
    clear(x)
    x[i] = root
    add_scaled(x[i + 1 :], root, factor[at + 1 : at + len(x) - i])


@inlined
def eliminate(factor: Floats, at: int, x: Floats, i: int) -> float:
    """One step of solving Uᵀp = x, in which xᵢ is pᵢ. Returns pᵢ²/dᵢ."""
    p, d = x[np.uint64(i)], factor[np.uint64(at)]
    if p == 0 or d == 0:
        return 0.0
    add_run(x, i + 1, -p, factor, at + 1, len(x) - i - 1)
    return p * (p / d)


@kernel
def predict(factor: Floats, phi: Floats, x: Floats) -> float:
    """Solve Uᵀp = φ. Leaves p and then the means pᵀθ in `x`; returns φᵀ(UᵀDU)⁻¹φ = Σpᵢ²/dᵢ."""
    copy(x, phi)
    clear(x[len(phi) :])
    leverage, at = 0.0, 0
    for i in range(len(phi)):
        leverage += eliminate(factor, at, x, i)
        at += len(x) - i
    for k in range(len(phi), len(x)):
        x[k] = 0.0 - x[k]
    return leverage


@inlined
def rotate(factor: Floats, at: int, x: Floats, i: int, trust: Trust, least: float) -> Trust:
    """Move xᵢ into the factor's row i, which starts at `at`. Returns the trust left to `x`.

    Only weight·x² is bounded, so a weight below `least` moves into x before either overflows.
    """
    (weight, variance), p, d = trust, x[np.uint64(i)], factor[np.uint64(at)]
    grown, wider = d + weight * p * p, variance + p * (p / d)
    factor[np.uint64(at)] = grown
    if abs(wider) < 4 * abs(variance):
        rotate_run(factor, at + 1, x, i + 1, len(x) - i - 1, p, p / d * (1 / wider))
        return 1 / wider, wider
    # Where x outweighs the row, a correction added to the row would cancel it.
    scale, left = 1.0, (1 / wider, wider)
    if 0 < 1 / wider < least:
        scale, left = math.sqrt(1 / wider), (1.0, 1.0)
    blend_run(factor, at + 1, x, i + 1, len(x) - i - 1, (p, d / grown, weight * p / grown, scale))
    return left


@inlined
def fold(factor: Floats, at: int, x: Floats, i: int, trust: Trust) -> Trust:
    """`rotate`, for a factor that no prior keeps from being singular."""
    if abs(trust[0] * x[np.uint64(i)] * x[np.uint64(i)]) > NEGLIGIBLE:
        return rotate(factor, at, x, i, trust, 1e-20)
    return trust


@inlined
def add_residuals(factor: Floats, x: Floats, width: int, weight: float) -> None:
    for j in range(width, len(x) if weight else 0):
        factor[len(factor) - len(x) + j] += weight * x[j] * x[j]


@kernel
def add_row(factor: Floats, x: Floats, width: int, weight: float) -> None:
    """UᵀDU ← UᵀDU + weight·φφᵀ, and the same for the targets. A negative weight removes a row."""
    at, trust = 0, (weight, 1 / weight)
    for i in range(width):
        trust = fold(factor, at, x, i, trust)
        at += len(x) - i
    add_residuals(factor, x, width, trust[0])


@kernel
def forget(factor: Floats, width: int, length: int, retention: float) -> None:
    """Multiply the weight of every row so far by `retention`."""
    for i in range(width):
        if factor[pivot(i, length)] > NEGLIGIBLE:
            factor[pivot(i, length)] *= retention
    for k in range(pivot(width, length), len(factor)):
        factor[k] *= retention


@kernel
def solve_target(factor: Floats, k: int, targets: int, w: Floats) -> None:
    """Back-substitute Uw = θ for target k."""
    width = len(w)
    for i in range(width - 1, -1, -1):
        row = factor[pivot(i, width + targets) + 1 :]
        w[i] = row[width - i - 1 + k] - dot(w[i + 1 :], row)


@kernel
def solve(factor: Floats, weights: Floats) -> None:
    for k in range(len(weights)):
        solve_target(factor, k, len(weights), weights[k])


@kernel
def _invert(factor: Floats, root: Floats, targets: int) -> None:
    """Turn the identity into (√D·U)⁻ᵀ."""
    width = len(root)
    for i in range(width):
        at, row = pivot(i, width + targets) - i, root[i][: i + 1]
        for j in range(i + 1, width):
            add_scaled(root[j], -factor[at + j], row)
        for j in range(i + 1):
            row[j] /= math.sqrt(factor[at + i])

"""Least squares as a triangular factor, updated by square-root-free Givens rotations.

With U unit upper triangular, ΦᵀΦ = UᵀDU, and the weights solve Uw = θ (Gentleman, 1973). A factor
is one flat array: row i holds dᵢ, then Uᵢⱼ for j > i, then θᵢ for each target; after the rows come
the targets' residual sums of squares. Zeros are the factor of no data.

A row `x` is φ followed by the targets, `width` is the length of φ, and kernels overwrite `x`.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Ints
from streamreg.learners.vectors import add_run, add_scaled, clear, copy, dot, inlined, lean_kernel

# A smaller square counts as zero. Beside values of 1e50, its reciprocal would overflow.
NEGLIGIBLE = 1e-150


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


def rows(factor: Floats, width: int, columns: Ints, wide: int, targets: int) -> Floats:
    """`width` + 1 rows with the factor's sums of squares, its feature j moved to `columns[j]`."""
    own, moved = np.empty(width + targets), np.zeros((width + 1, wide + targets))
    for i in range(width):
        read_row(factor, i, own)
        moved[i, columns], moved[i, wide:] = own[:width], own[width:]
    moved[width, wide:] = np.sqrt(factor[-targets:])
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


@lean_kernel
def read_row(factor: Floats, i: int, x: Floats) -> None:
    """Row i of √D·[U θ]. Together these rows stand for all the data."""
    at = pivot(i, len(x))
    root = math.sqrt(factor[at])
    clear(x)
    x[i] = root
    add_scaled(x[i + 1 :], root, factor[at + 1 : at + len(x) - i])


@lean_kernel
def predict(factor: Floats, phi: Floats, x: Floats) -> float:
    """Solve Uᵀp = φ. Leaves p and then the means pᵀθ in `x`; returns φᵀ(UᵀDU)⁻¹φ = Σpᵢ²/dᵢ."""
    copy(x, phi)
    clear(x[len(phi) :])
    leverage, at = 0.0, 0
    for i in range(len(phi)):
        p, d = x[np.uint64(i)], factor[np.uint64(at)]
        if p != 0 and d != 0:
            leverage += p * p / d
            add_run(x, i + 1, -p, factor, at + 1, len(x) - i - 1)
        at += len(x) - i
    for k in range(len(phi), len(x)):
        x[k] = 0.0 - x[k]
    return leverage


@inlined
def rotate(factor: Floats, at: int, x: Floats, i: int, weight: float) -> float:
    """Move xᵢ into the factor's row i, which starts at `at`. Returns the weight left to `x`."""
    p, d = x[np.uint64(i)], factor[np.uint64(at)]
    grown = d + weight * (p * p)
    factor[np.uint64(at)] = grown
    if grown > 4 * d:
        return _overturn(factor[at + 1 : at + len(x) - i], x[i + 1 :], p, weight, d, grown)
    add_run(x, i + 1, -p, factor, at + 1, len(x) - i - 1)
    add_run(factor, at + 1, weight * p / grown, x, i + 1, len(x) - i - 1)
    return weight * d / grown


@lean_kernel
def _overturn(u: Floats, x: Floats, p: float, weight: float, d: float, grown: float) -> float:
    """The rotation when x outweighs the row, where a correction added to u would cancel it."""
    cosine, sine = d / grown, weight * p / grown
    # Only weight·x² is bounded, so x takes the weight before either leaves the floats.
    weight, scale = weight * cosine, 1.0
    if 0 < weight < 1e-30:
        weight, scale = 1.0, math.sqrt(weight)
    for j in range(len(u)):
        u[j], x[j] = cosine * u[j] + sine * x[j], scale * (x[j] - p * u[j])
    return weight


@inlined
def add_residuals(factor: Floats, x: Floats, width: int, weight: float) -> None:
    for j in range(width, len(x)):
        factor[len(factor) - len(x) + j] += weight * x[j] * x[j]


@lean_kernel
def add_row(factor: Floats, x: Floats, width: int, weight: float) -> None:
    """UᵀDU ← UᵀDU + weight·φφᵀ, and the same for the targets. A negative weight removes a row."""
    at = 0
    for i in range(width):
        if abs(weight * (x[i] * x[i])) > NEGLIGIBLE:
            weight = rotate(factor, at, x, i, weight)
        at += len(x) - i
    add_residuals(factor, x, width, weight)


@lean_kernel
def forget(factor: Floats, width: int, length: int, retention: float) -> None:
    """Multiply the weight of every row so far by `retention`."""
    for i in range(width):
        if factor[pivot(i, length)] > NEGLIGIBLE:
            factor[pivot(i, length)] *= retention
    for k in range(pivot(width, length), len(factor)):
        factor[k] *= retention


@lean_kernel
def solve_target(factor: Floats, k: int, targets: int, w: Floats) -> None:
    """Back-substitute Uw = θ for target k."""
    width = len(w)
    for i in range(width - 1, -1, -1):
        row = factor[pivot(i, width + targets) + 1 :]
        w[i] = row[width - i - 1 + k] - dot(w[i + 1 :], row)


@lean_kernel
def solve(factor: Floats, weights: Floats) -> None:
    for k in range(len(weights)):
        solve_target(factor, k, len(weights), weights[k])


@lean_kernel
def _invert(factor: Floats, root: Floats, targets: int) -> None:
    """Turn the identity into (√D·U)⁻ᵀ."""
    width = len(root)
    for i in range(width):
        at, row = pivot(i, width + targets) - i, root[i][: i + 1]
        for j in range(i + 1, width):
            add_scaled(root[j], -factor[at + j], row)
        for j in range(i + 1):
            row[j] /= math.sqrt(factor[at + i])

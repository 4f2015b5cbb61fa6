"""A model of yes or no as one of a number, for when labels of 0 and 1 are followed by others.

The summaries and the trees' window are of the labels, and stay as they are. A weight on the log of
the odds becomes one on the mean by the logistic curve's usual slope, which is the Brier score.
"""

import math

import numpy as np

from streamreg.compiled import Floats
from streamreg.learners.auto.filters import Filters
from streamreg.learners.auto.layers.activity import Activity
from streamreg.learners.auto.layers.autoregression import Autoregression
from streamreg.learners.auto.layers.crosses import Crosses
from streamreg.learners.auto.layers.extrapolation import PRIOR, Extrapolation
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.network import Network
from streamreg.learners.auto.layers.outliers import Outliers
from streamreg.learners.auto.layers.random_effects import RandomEffects
from streamreg.learners.auto.layers.ratios import Ratios
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.sleep import Sleep
from streamreg.learners.auto.layers.slopes import Slopes
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import TargetEncoding
from streamreg.learners.auto.layers.trees import Trees
from streamreg.learners.auto.layers.wide import Wide
from streamreg.learners.auto.stack import Stack
from streamreg.learners.base import Kind


def convert_shared(stack: Stack) -> None:
    """A stack for a number, whose layers have inherited from one for yes or no."""
    mean, slope, scale = stack[Tally].mean, _slope(stack), stack[Scale]
    scale.size, scale.zeros, scale.blanks = mean, 1 - mean, (1 - mean) * stack[Tally].count
    if mean * stack[Tally].count > 1:  # zeros alone give no scale
        scale.variance, scale.high = slope, 1.0
        stack[Outliers].start["scale"] = stack[Outliers].peak = stack[Ratios].level = 1.0
    stack[Extrapolation].leads[:] = -2 * PRIOR
    for filters in stack[Line].filters, stack[Autoregression].filters:
        _convert_filters(stack, filters)
    effects, rows = stack[RandomEffects], stack[TargetEncoding].table.rows
    rows[:, [effects.cautious.first, effects.bold.first]] *= math.sqrt(slope)
    stack[Wide].weights[:, 0] *= math.sqrt(slope)
    for kind in stack.layers.keys() & {Activity, Network, Crosses}:  # too unlike those of a number
        stack[kind].load(kind(stack).state())
    trees = stack[Trees]
    trees.outcomes[:, 1], trees.outcomes[:, 3] = math.sqrt(slope), _chance(trees.outcomes[:, 3])
    trees.inputs[:, 0] = _chance(trees.inputs[:, 0])
    trees.begin_again(stack[Tally].count + 1)


def convert_keys(stack: Stack, keys: Floats) -> None:
    parts = stack.layout.key_parts(keys)
    parts[Slopes][:, ::2] *= math.sqrt(_slope(stack))
    parts[Scale][:, 0], parts[Scale][:, 1] = stack[Scale].variance, parts[Tally][:, 1]


def _slope(stack: Stack) -> float:
    return max(stack[Sleep].long_loss, 1e-6)


def _convert_filters(stack: Stack, filters: Filters) -> None:
    """Their last inputs are the encoded ones, which were in log odds too."""
    mean, encoding, columns = stack[Tally].mean, stack[TargetEncoding], filters.columns
    filters.m[:] *= _slope(stack)
    filters.m[:, 0, 0] = mean
    filters.p[:] *= _slope(stack)
    kinds = encoding.kinds[encoding.linear]
    is_encoded = np.r_[np.ones(encoding.head - 1, bool), kinds == Kind.CATEGORY]
    for n, j in enumerate(np.flatnonzero(is_encoded) + len(columns) - len(is_encoded)):
        is_key = encoding.keyed and not n  # which is not taken from the overall mean
        for name in "centre", "mean", "last":
            columns[name][j] = _chance(columns[name][j]) if is_key else 0.0
        columns["scale"][j] *= mean * (1 - mean)
        columns["variance"][j] *= (mean * (1 - mean)) ** 2


def _chance(log_odds: Floats) -> Floats:
    return (1 + np.tanh(log_odds / 2)) / 2

"""The linear layer: Kalman filters over standardised inputs, which drift at different rates.

All scores share a filter's covariance, so a row costs M² + K·M for M inputs and K classes.
"""

from typing import NamedTuple

import numpy as np

from streamreg.compiled import Bools, Floats, Records, kernel
from streamreg.compiled.records import blank_records, records
from streamreg.compiled.simd import dot_run, scratch
from streamreg.compiled.vectors import add_scaled
from streamreg.learners.auto.likelihood import GAUSSIAN, LOGISTIC, SOFTMAX, match, temper
from streamreg.learners.base import Arrays
from streamreg.learners.common.kalman import prior, project, update
from streamreg.learners.common.scaler import COLUMN, observe, standardise

# Each filter's rates, from steady to agile. The filters that also see history are the first two.
RATES = {
    GAUSSIAN: np.array([(4, 0, 0), (4, 2**-13, 2**-13), (4, 0.5, 2**-7)]),
    LOGISTIC: np.array([(1, 0, 0), (8, 2**-11, 2**-12), (8, 0.5, 2**-6)]),
    SOFTMAX: np.array([(16, 0, 0), (16, 2**-9, 2**-9), (16, 1, 2**-3)]),
}


class Filters(NamedTuple):
    rates: Floats
    numbers: Bools  # all inputs but the intercept
    columns: Records
    runs: Floats
    m: Floats  # filters × scores × inputs
    p: Floats
    # Room for one row.
    x: Floats
    z: Floats
    gains: Floats
    leverages: Floats


def blank_filters(name: str, rates: Floats, scores: int, width: int) -> Arrays:
    return {
        f"{name}.columns": blank_records(COLUMN, width),
        f"{name}.runs": np.zeros(width),
        f"{name}.m": np.zeros((len(rates), scores, width)),
        f"{name}.p": prior(1, rates, width)[0],
    }


def open_filters(name: str, rates: Floats, arrays: Arrays) -> Filters:
    columns, runs, m, p = (arrays[f"{name}.{part}"] for part in ("columns", "runs", "m", "p"))
    width = len(runs)
    room = np.ones(width), np.zeros(width), np.zeros((len(m), width)), np.zeros(len(m))
    return Filters(
        rates[: len(m)], np.arange(width) > 0, records(columns, COLUMN), runs, m, p, *room
    )


@kernel
def forecast_filters(f: Filters, family: int, active: int, said: Floats) -> float:
    """Each filter's scores for the inputs in `x`. Returns the row's weight."""
    weight = standardise(f.columns, f.numbers, f.x, f.z)
    for n in range(len(f.m)):
        f.leverages[n] = project(f.p[n], f.z, f.gains[n])
        factor = temper(family, f.leverages[n])
        for k in range(active):
            said[n, k] = factor * dot_run(f.m[n, k], f.z)
    return weight


@kernel
def learn_filters(
    f: Filters, family: int, active: int, said: Floats, y: float, weight: float
) -> None:
    """Learn the row that was just forecast."""
    doubts, steps, shrinks = scratch(active), scratch(active), scratch(active)
    for n in range(len(f.m)):
        for k in range(active):
            doubts[k] = weight * f.leverages[n]
        match(family, said[n, :active], doubts, 1.0, y, steps, shrinks)
        shrink = 0.0
        for k in range(active):
            add_scaled(f.m[n, k], weight * steps[k], f.gains[n])
            shrink += weight * shrinks[k] / active
        update(f.p[n], f.gains[n], shrink, f.rates[n])
    observe(f.columns, f.runs, f.numbers, f.x, f.m, f.p, f.rates, f.gains[0])

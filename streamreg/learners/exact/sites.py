"""Expectation propagation (Minka, 2001) for the probit likelihood, on a triangular factor.

A site stands in for one label with a Gaussian: a measurement of wᵀφ with some precision. So a
posterior is a weighted least-squares factor, and positive definite whatever the labels are.
"""

import math

from streamreg.compiled import Floats, kernel
from streamreg.compiled.vectors import copy, total_of
from streamreg.learners.exact.factor import add_residuals, add_row, eliminate, fold, pivot, predict
from streamreg.learners.exact.posterior import fading
from streamreg.learners.probit import both_cdfs, log_normal_cdf, probit_moments

# A site is a row of φ and then these.
LABEL, PRECISION, MEASUREMENT = -3, -2, -1
# A site that holds all but this share of its direction's precision cannot be divided out.
LEAST_SHARE = 1e-9


@kernel
def match(mean: float, variance: float, noise: float, label: float) -> tuple[float, float, float]:
    """P(true), and the precision and measurement that move N(mean, variance) as the label does."""
    sign, spread = 2 * label - 1, math.sqrt(variance + noise)
    true, false = both_cdfs(mean / spread)
    v, gap, left = probit_moments(sign * (mean / spread), true if label else false)
    return true, v * gap / (noise + left * variance), mean + sign * spread / gap


@kernel
def measure(factor: Floats, phi: Floats, precision: float, measurement: float, x: Floats) -> None:
    copy(x, phi)
    x[len(phi)] = measurement
    add_row(factor, x, len(phi), precision)


@kernel
def measure_and_predict(
    factor: Floats, row: Floats, precision: float, phi: Floats, x: Floats
) -> float:
    """`add_row` and then `predict`, to the bit, in one loop so that their waits overlap."""
    copy(x, phi)
    x[-1] = 0.0
    at, variance, trust = 0, 0.0, (precision, 1 / precision)
    for i in range(len(phi)):
        trust = fold(factor, at, row, i, trust)
        variance += eliminate(factor, at, x, i)
        at += len(x) - i
    add_residuals(factor, row, len(phi), trust[0])
    x[-1] = 0.0 - x[-1]
    return variance


@kernel
def add_sites(factor: Floats, sites: Floats, x: Floats) -> None:
    for n in range(len(sites)):
        measure(factor, sites[n][:LABEL], sites[n, PRECISION], sites[n, MEASUREMENT], x)


@kernel
def _cavity(posterior: Floats, site: Floats, x: Floats) -> tuple[float, float, float]:
    """The mean and variance of wᵀφ without the site, and the share of precision left by it."""
    variance = predict(posterior, site[:LABEL], x)
    own = site[PRECISION] * variance
    return (x[-1] - own * site[MEASUREMENT]) / (1 - own), variance / (1 - own), 1 - own


@kernel
def sweep(
    posterior: Floats,
    base: Floats,
    sites: Floats,
    weights: Floats,
    oldest: int,
    noise: float,
    retention: float,
    x: Floats,
) -> float:
    """One pass over a ring of sites. Returns the most that one moved its wᵀφ, in deviations.

    `weights` are those of the sites' samples, or empty if all are 1.
    """
    moved, age = 0.0, total_of(weights[: len(sites)]) if len(weights) else 1.0 * len(sites)
    for n in range(len(sites)):
        place = (oldest + n) % len(sites)
        site, weight = sites[place], weights[place] if len(weights) else 1.0
        age -= weight
        mean, variance, share = _cavity(posterior, site, x)
        if not (LEAST_SHARE < share <= 1 and variance > 0):
            continue
        before, old_precision, old_measurement = x[-1], site[PRECISION], site[MEASUREMENT]
        _, precision, measurement = match(mean, variance, noise, site[LABEL])
        precision *= retention ** max(age, 0.0) * fading(retention, weight)[1]
        # Adding before removing keeps the factor as far from singular as it can be.
        measure(posterior, site[:LABEL], precision, measurement, x)
        measure(posterior, site[:LABEL], -old_precision, old_measurement, x)
        site[PRECISION], site[MEASUREMENT] = precision, measurement
        after = mean + (measurement - mean) * (1 - 1 / (1 + precision * variance))
        moved = max(moved, abs(after - before) / math.sqrt(variance))
    # Removing rows loses digits, so no pass keeps the factor that it worked on.
    copy(posterior, base)
    add_sites(posterior, sites, x)
    return moved


@kernel
def log_evidence(posterior: Floats, prior: Floats, sites: Floats, noise: float, x: Floats) -> float:
    """EP's estimate of ln p(labels): each site is scaled to give its cavity the true mass."""
    total = -posterior[-1] / 2
    for i in range(len(x) - 1):
        total += (math.log(prior[pivot(i, len(x))]) - math.log(posterior[pivot(i, len(x))])) / 2
    for n in range(len(sites)):
        site = sites[n]
        mean, variance, share = _cavity(posterior, site, x)
        if LEAST_SHARE < share <= 1:
            total += log_normal_cdf((2 * site[LABEL] - 1) * mean / math.sqrt(variance + noise))
            total += (
                site[PRECISION] * share * (site[MEASUREMENT] - mean) ** 2 - math.log(share)
            ) / 2
    return total

"""The standard normal, cut off below −z: the likelihood of every yes/no model."""

import math

from streamreg.compiled import kernel

# Below this, pdf/cdf + z cancels, and the continued fraction has converged to the last bit.
_TAIL, _TERMS = -4.0, 48


@kernel
def normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z * math.sqrt(0.5))


@kernel
def both_cdfs(z: float) -> tuple[float, float]:
    """cdf(z) and cdf(−z), for the price of one."""
    tail = normal_cdf(-abs(z))
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


@kernel
def probit_moments(z: float, cdf: float) -> tuple[float, float, float]:
    """v = pdf(z)/cdf(z), v + z, and 1 − v(v + z), each without cancellation.

    The last two are the mean and the variance of N(z, 1), given that it is positive.
    """
    if z > _TAIL:
        v = math.exp(-0.5 * z * z) / (math.sqrt(2 * math.pi) * cdf)
        return v, v + z, 1 - v * (v + z)
    # Laplace: with x = −z, v = x + 1/(x + 2/(x + 3/(x + …))).
    rest = 0.0
    for term in range(_TERMS, 1, -1):
        rest = term / (rest - z)
    mean = 1 / (rest - z)
    return mean - z, mean, mean * (rest - mean)


@kernel
def probit_correction(z: float) -> tuple[float, float]:
    """v = pdf(z)/cdf(z), which moves the mean, and w = v(v + z), which shrinks the variance."""
    v, mean, variance = probit_moments(z, normal_cdf(z))
    return v, v * mean if z > _TAIL else 1 - variance


@kernel
def log_normal_cdf(z: float) -> float:
    if z > _TAIL:
        return math.log(normal_cdf(z))
    return -0.5 * (z * z + math.log(2 * math.pi)) - math.log(probit_correction(z)[0])

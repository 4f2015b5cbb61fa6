"""Basis functions: each is a shape applied to a linear function of some fields."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamreg import limits
from streamreg.compiled import Floats, Ints, inlined
from streamreg.errors import SettingsError, suggestion

POWER, PRODUCT, SINE, COSINE, GAUSSIAN, SIGMOID, HOUR, WEEKDAY = range(8)
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Term(NamedTuple):
    """φ = shape(offset + Σ slope · field). `order` is a power, an amplitude, an hour or a day."""

    name: str
    shape: int
    slopes: tuple[tuple[str, float], ...]
    offset: float = 0.0
    order: float = 1.0

    @property
    def is_calendar(self) -> bool:
        return self.shape in (HOUR, WEEKDAY)

    @property
    def bound(self) -> float:
        """The largest field value that keeps φ within the limit."""
        power = {POWER: self.order, PRODUCT: 2}.get(self.shape, 1)
        return limits.MAGNITUDE ** (1 / power)


def _poly(field: str, degree: str) -> Iterator[Term]:
    for power in range(1, _count(degree, 32) + 1):
        name = f"{field}^{power}" if power > 1 else field
        yield Term(name, POWER, ((field, 1.0),), order=power)


def _product(a: str, b: str) -> Iterator[Term]:
    yield from _poly(a, "1")
    yield from _poly(b, "1")
    yield Term(f"{a}*{b}", PRODUCT, ((a, 1.0), (b, 1.0)))


def _fourier(field: str, period: str, order: str) -> Iterator[Term]:
    for k in range(1, _count(order) + 1):
        slopes = ((field, 2 * math.pi * k / _length(period)),)
        yield Term(f"sin({field},{k}/{period})", SINE, slopes)
        yield Term(f"cos({field},{k}/{period})", COSINE, slopes)


def _spaced(name: str, shape: int) -> Callable[..., Iterator[Term]]:
    def terms(field: str, low: str, high: str, count: str, width: str = "") -> Iterator[Term]:
        span, n = _length(str(float(high) - float(low))), _count(count)
        s = _length(width) if width else span / max(n - 1, 1)
        for centre in np.linspace(float(low), float(high), n).tolist():
            yield Term(f"{name}({field},{centre:.12g})", shape, ((field, 1 / s),), -centre / s)

    return terms


def _random_fourier(fields: str, count: str, lengths: str = "1") -> Iterator[Term]:
    """Rahimi and Recht (2007): φᵀφ′ approximates exp(−‖(x − x′)/length‖²/2)."""
    names, n = fields.split(","), _count(count)
    scale = np.broadcast_to([_length(length) for length in lengths.split(",")], len(names))
    random = np.random.RandomState(0)  # NumPy keeps this generator's stream fixed for good
    for k in range(1, n + 1):
        slopes = tuple(zip(names, (random.normal(size=len(names)) / scale).tolist(), strict=True))
        phase = random.uniform(0, 2 * math.pi)
        yield Term(f"rff({fields},{k})", COSINE, slopes, phase, math.sqrt(2 / n))


def _calendar(field: str) -> Iterator[Term]:
    for hour in range(24):
        yield Term(f"{field}.hour={hour}", HOUR, ((field, 1.0),), order=hour)
    for day, name in enumerate(_DAYS):
        yield Term(f"{field}.weekday={name}", WEEKDAY, ((field, 1.0),), order=day)


_FAMILIES: dict[str, tuple[Callable[..., Iterator[Term]], str]] = {
    "poly": (_poly, "FIELD:DEGREE"),
    "product": (_product, "FIELD:FIELD"),
    "fourier": (_fourier, "FIELD:PERIOD:ORDER"),
    "gaussian": (_spaced("gaussian", GAUSSIAN), "FIELD:LOW:HIGH:COUNT[:WIDTH]"),
    "sigmoid": (_spaced("sigmoid", SIGMOID), "FIELD:LOW:HIGH:COUNT[:WIDTH]"),
    "rff": (_random_fourier, "FIELD,FIELD:COUNT[:LENGTH,LENGTH]"),
    "calendar": (_calendar, "FIELD"),
}


def parse(specs: Iterable[str]) -> list[Term]:
    """The terms of every `--basis`, each once."""
    terms: dict[Term, None] = {}
    for spec in specs:
        family, *arguments = spec.split(":")
        if family not in _FAMILIES:
            raise SettingsError(f"no --basis {family!r}{suggestion(family, _FAMILIES)}")
        build, usage = _FAMILIES[family]
        try:
            terms |= dict.fromkeys(build(*arguments))
        except (TypeError, ValueError) as error:
            cause = f" ({error})" if isinstance(error, SettingsError) else ""
            raise SettingsError(f"--basis {spec} should be {family}:{usage}{cause}") from None
    if len(terms) >= limits.FEATURES:
        raise SettingsError(f"--basis makes {len(terms)} features; the limit is {limits.FEATURES}")
    return list(terms)


def _count(text: str, most: int = limits.FEATURES) -> int:
    if not 1 <= int(text) <= most:
        raise SettingsError(f"{text} is not from 1 to {most}")
    return int(text)


def _length(text: str) -> float:
    if not 1 / limits.MAGNITUDE <= float(text) <= limits.MAGNITUDE:
        raise SettingsError("periods, widths and HIGH − LOW must be positive")
    return float(text)


class Terms(NamedTuple):
    """Terms as arrays. Each has the fields and slopes from its `first` up to its `last`."""

    layout: Ints  # feature, shape, first, last
    constants: Floats  # offset, order
    fields: Ints
    slopes: Floats

    @classmethod
    def of(cls, terms: Sequence[Term], features: Sequence[int], names: Sequence[str]) -> "Terms":
        layout, fields, slopes = [], list[int](), list[float]()
        for term, feature in zip(terms, features, strict=True):
            layout.append((feature, term.shape, len(fields), len(fields) + len(term.slopes)))
            fields += [names.index(name) for name, _ in term.slopes]
            slopes += [slope for _, slope in term.slopes]
        constants = np.array([(term.offset, term.order) for term in terms], np.float64)
        return cls(np.array(layout, np.int64), constants, np.array(fields), np.array(slopes))


@inlined
def evaluate(terms: Terms, x: Floats, phi: Floats, missing: float) -> None:
    """Write each term into φ, from the fields' numbers x."""
    layout, constants, fields, slopes = terms
    for t in range(len(layout)):
        shape, first, order = layout[t, 1], layout[t, 2], constants[t, 1]
        u = constants[t, 0]
        for s in range(first, layout[t, 3]):
            u += slopes[s] * x[fields[s]]
        if shape == POWER:
            value = u**order
        elif shape == PRODUCT:
            value = x[fields[first]] * x[fields[first + 1]]
        elif shape == SINE:
            value = order * math.sin(u)
        elif shape == COSINE:
            value = order * math.cos(u)
        elif shape == GAUSSIAN:
            value = math.exp(-0.5 * u * u)
        elif shape == SIGMOID:
            value = 1 / (1 + math.exp(-u))
        elif shape == HOUR:
            value = 1.0 if u // 3600 % 24 == order else 0.0
        else:  # the epoch fell on a Thursday
            value = 1.0 if (u // 86400 + 3) % 7 == order else 0.0
        phi[layout[t, 0]] = missing if math.isnan(value) else value

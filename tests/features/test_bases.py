from datetime import UTC, datetime

import numpy as np
import pytest

from streamreg.errors import SettingsError
from tests.support.pipeline import run


def phi(record, basis, **options):
    """One step of size 1 from zero, towards a target of 1, leaves φ as the weights."""
    result = run([record | {"y": 1}], model="lms", step=1, basis=basis, intercept=False, **options)
    return result.weights()[None]["weights"]


def test_each_basis_is_its_formula_and_replaces_its_field():
    x = 0.3
    assert phi({"x": x, "z": 2}, "poly:x:3") == pytest.approx(
        {"x": x, "x^2": x**2, "x^3": x**3, "z": 2}
    )
    assert phi({"a": 2, "b": 3}, ["product:a:b", "poly:a:2"]) == {
        "a": 2,
        "b": 3,
        "a*b": 6,
        "a^2": 4,
    }
    waves = [f(2 * np.pi * k * x / 4) for k in (1, 2) for f in (np.sin, np.cos)]
    assert list(phi({"x": x}, "fourier:x:4:2").values()) == pytest.approx(waves)
    u = x - np.array([0, 0.5, 1])
    assert list(phi({"x": x}, "gaussian:x:0:1:3").values()) == pytest.approx(np.exp(-(u**2) / 0.5))
    assert list(phi({"x": x}, "sigmoid:x:0:1:3:2").values()) == pytest.approx(
        1 / (1 + np.exp(-u / 2))
    )


def test_random_fourier_features_approximate_the_gaussian_kernel():
    p, q = (list(phi({"a": a, "b": b}, "rff:a,b:2000:1,10").values()) for a, b in ((0, 0), (1, 5)))
    assert np.dot(p, q) == pytest.approx(np.exp(-(1 + 0.25) / 2), abs=0.05)


MOMENT = datetime(2026, 3, 1, 22, 30, tzinfo=UTC).timestamp()  # a Sunday


@pytest.mark.parametrize("role", [{}, {"time": "t"}])
@pytest.mark.parametrize(
    "time",
    [
        "2026-03-01T22:30:00Z",
        "2026-03-01 22:30+02:00",
        "2026-03-01T22:30",
        MOMENT,
        MOMENT * 1000,
        int(MOMENT) * 10**9,
    ],
)
def test_a_timestamp_gives_its_hour_and_weekday(time, role):
    features = phi({"t": time}, "calendar:t", **role)
    assert {name for name, value in features.items() if value} == {"t.hour=22", "t.weekday=Sun"}


def test_a_value_whose_power_would_overflow_is_rejected():
    assert "beyond" in run([{"x": 1e20, "y": 1}], basis="poly:x:7").reasons[0]


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        ("ploy:x:2", "nearest is 'poly'"),
        ("poly:x", "poly:FIELD:DEGREE"),
        ("poly:x:0", "not from 1 to 32"),
        ("fourier:x:0:1", "must be positive"),
        ("gaussian:x:1:nan:3", "must be positive"),
        ("rff:a,b:5:1,2,3", "rff:FIELD"),
        ("poly:y:2", "numeric feature"),
    ],
)
def test_a_bad_basis_is_refused_at_the_start(basis, message):
    with pytest.raises(SettingsError, match=message):
        run([], basis=basis)

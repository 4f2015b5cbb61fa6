"""Reading the samples that releases wrote, and comparing with what those releases said."""

import gzip
import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "samples"


def unzipped(path):
    return gzip.decompress(path.read_bytes())


def read_json(path):
    return json.loads(unzipped(path))


def counts(summary):
    return {name: value for name, value in summary.items() if type(value) is int}


def assert_near(found, released):
    """A prediction of the model that the release had, under today's rules of learning."""
    for field, value in released.items():
        if field == "mean":
            stds = by_target(released.get("std"))
            for target, mean in by_target(value).items():
                reach = 0.2 * (stds[target] or 0) + 1e-9
                assert by_target(found[field])[target] == pytest.approx(mean, abs=reach)
        elif field in ("probability", "probabilities"):
            assert found[field] == pytest.approx(value, abs=0.01)
        elif field == "std" and None not in by_target(value).values():
            assert all(
                1 / 3 < by_target(found[field])[t] / s < 3 for t, s in by_target(value).items()
            )
        elif field not in ("lower", "upper"):
            assert found[field] == value, field


def by_target(value):
    return value if isinstance(value, dict) else {None: value}


def assert_close(found, released, within=1e-9, path="."):
    """Floats may show another processor's rounding, and a later release may add fields."""
    if isinstance(released, dict):
        assert released.keys() <= found.keys(), path
        for name, value in released.items():
            assert_close(found[name], value, within, f"{path}/{name}")
    elif isinstance(released, list):
        assert len(found) == len(released), path
        for at, value in enumerate(released):
            assert_close(found[at], value, within, f"{path}/{at}")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=within, abs=within), path
    else:
        assert found == released, path

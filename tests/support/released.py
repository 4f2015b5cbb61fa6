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

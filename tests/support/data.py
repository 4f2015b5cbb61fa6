"""Public data sets that the project may not redistribute, and so keeps beside the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("STREAMREG_TEST_DATA", ROOT.parent / "shared" / "data"))


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is absent: STREAMREG_TEST_DATA names the folder that holds it")
    return DATA / name

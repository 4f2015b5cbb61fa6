"""The built wheel, away from the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from streamreg.demo import FAULT
from tests.support.data import ROOT


@pytest.mark.package
def test_the_demo_runs_from_a_wheel_mends_its_fault_and_leaves_nothing(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
    site, empty = tmp_path / "site", tmp_path / "empty"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    empty.mkdir()
    demo = [sys.executable, "-m", "streamreg", "demo"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        demo, cwd=empty, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    old, new = (float(error) for error in re.findall(r"^(?:old|new) +([\d.]+)", done.stdout, re.M))
    assert new < old and "confirmed to the bit: 6,471 predictions" in done.stdout
    assert set(re.findall(r"alert since (.{10})", done.stderr)) == {FAULT[:10]}
    assert "compiling" in done.stderr, "the wheel's own kernels should have run"
    assert list(site.glob("streamreg/views/assets/*.js")) and not list(empty.iterdir())


@pytest.mark.parametrize("kind", ["kernel", "allocating_kernel"])
def test_kernels_work_where_no_cache_can_be_written(kind, tmp_path):
    # Numba finds no folder for source that is not in a file, as for one that is read-only.
    program = f"from streamreg.compiled import {kind}; print({kind}(lambda x: x + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"2\n"


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()

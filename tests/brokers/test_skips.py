import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "source",
    [
        "import pytest\ndef test_it(): pytest.skip('no Java')",
        "import pytest\npytest.skip('no Java', allow_module_level=True)",
    ],
)
def test_in_ci_a_skip_is_a_failure_that_says_why(tmp_path, source):
    (tmp_path / "test_it.py").write_text(source)
    environment = os.environ | {"CI": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode != 0
    assert "In CI a skip is a failure. Skipped: no Java" in done.stdout

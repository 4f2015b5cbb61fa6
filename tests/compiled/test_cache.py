import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamreg import compiled

MODULES = {
    "__init__": "",
    "constants": "SCALE = 2\n",
    "relay": "from streamreg.constants import (\n    SCALE as FACTOR,\n)\n",
    "options": "class Options:\n    pass\n",
    "inner": """
from streamreg import relay
from streamreg.compiled import inlined

@inlined
def scaled(x):
    return relay.FACTOR * x + 0
""",
    "outer": """
from streamreg.compiled import kernel
from streamreg.inner import scaled
from streamreg.options import Options

@kernel
def answer(x):
    return scaled(x)
""",
}
ANSWER_AND_HITS = """
from streamreg.outer import answer
print(answer(10), len(answer.dispatcher.stats.cache_hits))
"""


def python(code, folder=None, **variables):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


@pytest.fixture
def package(tmp_path):
    (package := tmp_path / "streamreg").mkdir()
    shutil.copytree(Path(compiled.__file__).parent, package / "compiled")
    for name, source in MODULES.items():
        (package / f"{name}.py").write_text(source)
    return package


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_and_only_when_something_in_it_changes(package):
    def after(name, old, new):
        (package / f"{name}.py").write_text(MODULES[name].replace(old, new))
        return python(ANSWER_AND_HITS, package.parent)

    assert after("outer", "", "") == "20 0"
    assert after("options", "pass", "level = 1") == "20 1"
    assert after("inner", "+ 0", "+ 1") == "21 0"
    assert after("constants", "2", "3") == "31 0"


@pytest.mark.slow
def test_built_in_kernels_serve_a_copy_that_can_write_nowhere(package, tmp_path):
    building = "from streamreg.compiled.cache import *\nBUILT_IN.mkdir(exist_ok=True)\n"
    assert python(f"{building}Cache.is_building_in = True{ANSWER_AND_HITS}", tmp_path) == "20 0"
    copy = shutil.copytree(package, tmp_path / "image" / "streamreg", copy_function=shutil.copy)
    assert python(ANSWER_AND_HITS, copy.parent, NUMBA_CACHE_DIR=str(tmp_path / "empty")) == "20 1"
    # A file in each folder's place stops root too.
    shutil.rmtree(blocked := copy / "__pycache__", ignore_errors=True)
    blocked.touch()
    nowhere = dict.fromkeys(("NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"), str(blocked))
    assert python(ANSWER_AND_HITS, copy.parent, **nowhere) == "20 1"
    assert python(ANSWER_AND_HITS, copy.parent, NUMBA_CPU_NAME="generic", **nowhere) == "20 0"


@pytest.mark.slow
def test_the_build_names_what_kernels_are_compiled_for():
    code = "from streamreg.runtime.commit_log import build; print(build())"
    generic = python(code, NUMBA_CPU_NAME="generic")
    assert " generic " in generic
    assert generic != python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="+crc")

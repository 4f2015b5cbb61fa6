"""Each example producer, and the worker that its docstring suggests."""

import ast
import shlex
import subprocess
import sys

import pytest

from tests.support.command import printed, streamreg
from tests.support.data import ROOT


@pytest.mark.parametrize("name", ["clicks", "curve", "sensor", "buyers", "river_dataset"])
@pytest.mark.slow
def test_a_producers_stream_can_be_learned(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    described = ast.get_docstring(ast.parse((ROOT / "producers" / f"{name}.py").read_text()))
    (_, script, *arguments), (_, *worker) = map(shlex.split, described.splitlines()[-2:])
    # Clicks say so little that a few hundred may favour the baseline by chance.
    count, share = (6000, 1) if name == "clicks" else (600, 0.9)
    subprocess.run(
        [sys.executable, ROOT / script, *arguments, f"--count={count}", "--rate=1e6"], check=True
    )
    streamreg(*worker, "--until-idle")
    summary = printed("inspect", "--name", worker[worker.index("--name") + 1], "--json")[0][
        "summary"
    ]
    loss = "mae" if "mae" in summary else "log_loss"
    assert summary["learned"] + summary.get("waiting", 0) == count
    assert summary[loss] < share * summary["baseline"][loss]

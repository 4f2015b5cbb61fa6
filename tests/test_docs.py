"""The manual's examples, run as a reader would run them.

`python -m tests.test_docs` rewrites the figures of each `output` block.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import typer

from streamreg.cli import app
from tests.support.data import ROOT

TIDY = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"  # ends what a block left running
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w+)\n(.*?)^```$", PAGES[page].read_text(), re.M | re.S)
    return [(language, code) for language, code in fenced if language in languages]


def run(page, folder, **variables):
    """As one program, so that a Python block can use the names of those before it."""
    steps = [
        code
        if language == "python"
        else f"subprocess.run(['bash', '-ec', {TIDY + code!r}], check=True)"
        for language, code in blocks(page, "sh", "python")
    ]
    (folder / "page.py").write_text("\n".join(["import subprocess", *steps]))
    (folder / "producers").symlink_to(ROOT / "producers")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")])
@pytest.mark.slow
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path):
    output = run(page, tmp_path)
    for _, shown in blocks(page, "output"):
        assert set(shown.splitlines()) <= set(output.splitlines())


def test_the_tutorial_runs_unchanged_on_kafka(kafka, tmp_path):
    assert "confirmed to the bit" in run("tutorial.md", tmp_path, STREAMREG_BROKER=kafka)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "shell")])
def test_commands_that_cannot_be_run_have_real_options(page):
    commands = typer.main.get_command(app).commands
    for _, code in blocks(page, "shell"):
        for line in re.findall(r"^streamreg (.*)", code.replace("\\\n", ""), re.M):
            name, *arguments = shlex.split(line, comments=True)
            assert commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_a_new_learner_takes_one_file_and_one_line(tmp_path):
    _, (_, code) = blocks("architecture.md", "python")
    (tmp_path / "passive.py").write_text(code)
    (tmp_path / "register.py").write_text(
        "from streamreg import learners\n"
        f"learners.__path__.append({str(tmp_path)!r})\n"
        "learners.MODELS['newcomer'] = 'passive:PassiveAggressive'\n"
    )
    suites = "learners/test_conformance", "pipeline/test_replayable", "views/test_report"
    tests = [f"tests/{suite}.py" for suite in (*suites, "estimators/test_estimators")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--all", "-p", "register", "-k", "newcomer", *tests],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


WITH_THE_NEW_LAYER = """
import pickle
import numpy as np
from echo import Echo
from streamreg.estimators import Regressor
from streamreg.learners.auto import stack

stack.BASE.insert(stack.BASE.index(stack.BaseBlend), Echo)
random = np.random.default_rng(0)
X = random.normal(size=(600, 2))
y = X[:, 0] + np.tile([1, -1], 300) + random.normal(0, 0.01, 600)
model = Regressor()
model.learn_many(X[:60], y[:60])
copy = pickle.loads(pickle.dumps(model))
for one in (model, copy):
    one.learn_many(X[60:], y[60:])
assert np.array_equal(model.predict_many(X), copy.predict_many(X))
layers = model._model.keys.shared
print(layers.shares[layers[Echo].first])
"""


@pytest.mark.slow
def test_a_new_layer_takes_one_file_and_one_line(tmp_path):
    (_, code), _ = blocks("architecture.md", "python")
    (tmp_path / "echo.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "-c", WITH_THE_NEW_LAYER],
        cwd=tmp_path,
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.25  # an even share


def refresh(page):
    """Each line that is shown becomes the first that was printed with the same words."""

    def words(line):
        return tuple(re.sub(r"\d[\d,.]*", "", line).split())

    with tempfile.TemporaryDirectory() as folder:
        printed = {words(line): line for line in reversed(run(page, Path(folder)).splitlines())}
    text = PAGES[page].read_text()
    for _, shown in blocks(page, "output"):
        text = text.replace(shown, "".join(f"{printed[words(s)]}\n" for s in shown.splitlines()))
    PAGES[page].write_text(text)


if __name__ == "__main__":
    for page in PAGES:
        if blocks(page, "output"):
            refresh(page)

"""What an image holds, and the manifest that runs it."""

import json
import subprocess
import sys

import pytest
import typer
import yaml

from streamreg.cli import app
from tests.support.data import ROOT
from tests.test_docs import blocks

# In a process of its own, where no other test has called a kernel.
UNFORESEEN = """
import gc, json
from streamreg.compiled.kernels import Kernel
from streamreg.precompile import call_every_kernel
from tests.test_image import other_jobs

def called():
    kernels = [k for k in gc.get_objects() if type(k) is Kernel and "dispatcher" in vars(k)]
    return {f"{k.__qualname__}{types}" for k in kernels for types in k.dispatcher.signatures}

call_every_kernel()
foreseen = called()
other_jobs()
print(json.dumps([len(foreseen), sorted(called() - foreseen)]))
"""


def other_jobs():
    """Each option of each learner, and other records, a few or one at a time."""
    from streamreg import learners
    from streamreg.model import saving, weights
    from streamreg.model.model import Model
    from tests.learners.test_conformance import CHANGES
    from tests.support.pipeline import curved, features_of, run

    def use(label, **options):
        records = [
            {
                "id": i,
                "at": 1e9 + i,
                "k": i % 7,
                "tags": ["a", f"t{i % 3}"],
                **r,
                "y": label(r["y"]),
            }
            for i, r in enumerate(curved(150))
        ]
        task = run(records, batch=64, restore_at=(1, 2, 100), **options).task
        copy = Model.open(saving.to_predict(task.model, keys := [*task.model.keys.unpublished]))
        task.progress()
        task.notices()
        if copy.learner.merges and "key" not in options:
            weights.merged([copy, copy])
        task.model.weights(keys[0])
        for record in features_of(records[0]), {"k": 99, "at": 2e9}:
            copy.predict(record)
            copy.explain(record)

    changes = CHANGES | {"prior": {"mean": {"id": 1}, "precision": 2}, "weight": "id"}
    for model in learners.MODELS:
        learner = learners.named(model)
        label = float if learner.family == "number" else lambda y: y > 0
        for option in learner.options:
            use(label, model=model, key="k", **{option: changes[option]})
        use(label, model=model, time="at", delay="3s", basis=["fourier:id:24:2"])
    for label in int, bool, lambda y: int(y > 0), lambda y: f"class {y:.0f}":
        use(label, id="id", scored=True, max_waiting=5)


@pytest.mark.slow
def test_compiling_ahead_leaves_no_kernel_for_other_jobs_to_compile():
    found = subprocess.check_output([sys.executable, "-c", UNFORESEEN], cwd=ROOT)
    foreseen, unforeseen = json.loads(found)
    assert foreseen > 50 and not unforeseen


def test_the_manifest_runs_real_commands_and_probes_the_ports_that_they_listen_on():
    commands = typer.main.get_command(app).commands
    ((_, manifest),) = blocks("kubernetes.md", "yaml")
    deployments = [each for each in yaml.safe_load_all(manifest) if each["kind"] == "Deployment"]
    assert len(deployments) == 2
    for deployment in deployments:
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        _, name, *arguments = container["args"]
        given = commands[name].make_context(name, arguments).params
        ports = {probe["httpGet"]["port"] for key, probe in container.items() if "Probe" in key}
        assert [f"0.0.0.0:{port}" for port in ports] == [given.get("metrics") or given["listen"]]

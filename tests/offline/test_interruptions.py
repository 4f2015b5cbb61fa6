"""No failure, Ctrl-C, kill or full disk loses results, or changes them."""

import resource
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from streamreg import fit, replay
from streamreg.errors import InputError
from streamreg.formats import blocks
from streamreg.model.model import Model
from streamreg.offline import run
from tests.support.command import refusal, streamreg
from tests.support.pipeline import linear, messy, read_lines, write_lines

# The first keys fall idle before the model grows, so a checkpoint saves them narrower.
RECORDS = [r | {"id": f"i{n}", "shop": f"idle{n % 3}"} for n, r in enumerate(linear(150))]
RECORDS += [record for record in messy(400) if record]
OPTIONS = {"target": "y", "id": "id", "key": "shop"}


class Killed(BaseException):
    pass


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def stream(tmp_path):
    return write_lines(tmp_path / "stream.jsonl", RECORDS)


@pytest.fixture
def whole(stream, tmp_path):
    replay(stream, tmp_path / "whole", **OPTIONS)
    return contents(tmp_path / "whole")


@pytest.fixture
def own(tmp_path, whole, monkeypatch):
    """A folder for a run that reads small blocks, and may checkpoint after each."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(run, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(run, "WORK_PER_CHECKPOINT", 0)
    return tmp_path / "own"


def interrupted(how, after, *arguments, **options):
    stop = threading.Event()

    def progress(records, _):
        if records >= after and how == "kill":
            raise Killed
        if records >= after:
            stop.set()

    try:
        assert replay(*arguments, stop=stop, progress=progress, **options)["stopped"]
    except Killed:
        assert how == "kill"


def test_checkpoints_change_no_byte(stream, own, whole):
    replay(stream, own, **OPTIONS)
    assert contents(own) == whole


@pytest.mark.parametrize("has_results", [False, True])
@pytest.mark.parametrize("first", ["stop", "kill"])
@pytest.mark.parametrize("second", ["stop", "kill"])
def test_a_folder_resumed_in_place_ends_as_if_undisturbed(
    first, second, has_results, stream, own, whole, tmp_path
):
    if has_results:
        replay(write_lines(tmp_path / "old.jsonl", linear(9)), own, target="y")
    before = contents(own) if has_results else {}
    interrupted(first, 200, stream, own, overwrite=True, **OPTIONS)
    interrupted(second, 150, stream, own, resume=own, overwrite=True)
    assert before.items() <= contents(own).items()
    read = []
    replay(stream, own, resume=own, overwrite=True, progress=lambda count, _: read.append(count))
    assert contents(own) == whole and read[-1] < len(RECORDS) - 200


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_delayed_labels_are_not_released_by_an_interruption(how, own, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", linear(300))
    replay(path, tmp_path / "delayed", target="y", delay=20)
    interrupted(how, 1, path, own, target="y", delay=20)
    replay(path, own, resume=own / "state", overwrite=True)
    assert contents(own) == contents(tmp_path / "delayed")


@pytest.mark.parametrize("command", [replay, fit])
@pytest.mark.parametrize("mistake", [{"target": "yy"}, {"features": "x,colur"}, {"key": "shp"}])
def test_a_run_that_fails_replaces_nothing(command, mistake, stream, whole, tmp_path):
    with pytest.raises(InputError):
        command(stream, tmp_path / "whole", overwrite=True, **OPTIONS | mistake)
    assert contents(tmp_path / "whole") == whole


@pytest.mark.parametrize(("records", "resumes"), [([[]] * 3, True), ([], False)])
def test_input_of_no_use_replaces_nothing(records, resumes, whole, tmp_path):
    folder, path = tmp_path / "whole", write_lines(tmp_path / "bad.jsonl", records)
    with pytest.raises(InputError):
        replay(path, folder, resume=folder if resumes else None, overwrite=True, **OPTIONS)
    assert contents(folder) == whole


def test_an_abandoned_run_is_not_taken_up_for_another_file(stream, own, tmp_path):
    a, b = (write_lines(tmp_path / f"{n}.jsonl", linear(10, seed=n)) for n in range(2))
    replay(a, own, target="y")
    interrupted("stop", 1, stream, own, overwrite=True, **OPTIONS)
    replay(b, own, resume=own, overwrite=True)
    assert [p["row"] for p in read_lines(own / "predictions.jsonl")] == list(range(1, 21))


@pytest.mark.parametrize("renames", range(7))
def test_a_kill_while_results_are_replaced_loses_nothing(
    renames, stream, whole, tmp_path, monkeypatch
):
    replay(write_lines(tmp_path / "old.jsonl", linear(9)), own := tmp_path / "own", target="y")
    rename, left = Path.rename, iter(range(renames))

    def failing(path, target):
        if next(left, None) is None:
            raise Killed
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "rename", failing)
        replay(stream, own, overwrite=True, **OPTIONS)
    replay(stream, own, resume=own, overwrite=True)
    assert contents(own) == whole


@pytest.mark.parametrize("while_publishing", [False, True])
def test_a_stop_does_not_wait_for_every_keys_weights(while_publishing, tmp_path, monkeypatch):
    path = write_lines(tmp_path / "a.jsonl", [r | {"k": n} for n, r in enumerate(linear(3000))])
    options = {"target": "y", "key": "k", "model": "ridge", "weights_every": 5000}
    replay(path, tmp_path / "whole", **options)
    stop, own, weights = threading.Event(), tmp_path / "own", Model.weights
    with monkeypatch.context() as patch:
        patch.setattr(Model, "weights", lambda *arguments: stop.set() or weights(*arguments))
        progress = None if while_publishing else lambda *_: stop.set()
        replay(path, own, stop=stop, progress=progress, **options)
    assert len(read_lines(own / "weights.jsonl")) <= 512
    replay(path, own, resume=own, overwrite=True, weights_every=5000)
    assert contents(own) == contents(tmp_path / "whole")


@pytest.mark.slow
def test_a_real_kill_and_a_full_disk_are_resumed_by_the_command(tmp_path):
    path, own = write_lines(tmp_path / "a.jsonl", linear(20_000)), tmp_path / "own"
    replay(path, tmp_path / "whole", target="y", weights_every=10_000)
    arguments = "replay", path, "--out", own, "--target=y", "--weights-every=10000"

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    assert f"{own / 'predictions.jsonl'}: " in refusal(*arguments, preexec_fn=small_disk)
    streamreg(*arguments, "--resume", own, "--overwrite")
    assert contents(own) == contents(tmp_path / "whole")
    shutil.rmtree(own)
    script = f"""
import os
from streamreg import replay
from streamreg.offline import run
run.CHECKPOINT_SECONDS = run.WORK_PER_CHECKPOINT = 0
from streamreg.formats import blocks
blocks.BLOCK_BYTES = 100_000
kill = lambda records, _: records > 12_000 and os.kill(os.getpid(), 9)
replay({str(path)!r}, {str(own)!r}, target="y", weights_every=10_000, progress=kill)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert b"skipping the 1" in streamreg(*arguments, "--resume", own, "--overwrite").stderr
    assert contents(own) == contents(tmp_path / "whole")

import json
import signal
import socket
import subprocess
import sys
import time

import pytest
import typer

from streamreg.cli import app
from tests.support.command import command, printed, refusal, streamreg
from tests.support.pipeline import linear, read_lines, write_lines


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "data.jsonl", linear(50))
    return tmp_path


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_each_help_has_an_example(name):
    assert (
        f"  streamreg {name}" in streamreg(name, "--help").stdout.decode().partition("Example")[2]
    )


def test_help_loads_none_of_the_heavy_libraries():
    probe = "import sys, streamreg.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", probe], capture_output=True, check=True, text=True
    )
    assert "typer" in loaded.stdout.split()
    assert not {"numpy", "numba", "polars", "kafka", "river", "plotly"} & set(loaded.stdout.split())


def test_a_summary_goes_to_standard_error_beside_the_baseline():
    done = streamreg("replay", "data.jsonl", "--target", "y", "--out", "out")
    assert done.stdout == b""
    assert (
        b"50 records: 50 predicted, 50 learned, 0 rejected" in done.stderr
        and b"(baseline " in done.stderr
    )


def test_a_list_of_fields_may_be_given_in_pieces():
    ignoring = "--ignore", "a", "--ignore", "b"
    streamreg("replay", "data.jsonl", "--target", "y", "--out", "out", *ignoring)
    assert printed("inspect", "out", "--json")[0]["settings"]["ignore"] == ["a", "b"]


def test_one_config_file_serves_several_commands_and_flags_win(folder):
    (folder / "c.toml").write_text(
        'target = ["y"]\nmodel = "ridge"\nl2 = 5\nno-intercept = true\nbasis = "poly:a:2"\n'
        'out = "out"\ntopic = "t"\nbroker = "b.db"\n[kafka]\nsession.timeout.ms = 5000\n'
    )
    streamreg("replay", "data.jsonl", "--config", "c.toml", "--l2", "7")
    streamreg("produce", "data.jsonl", "--config", "c.toml")
    settings = printed("inspect", "out", "--json")[0]["settings"]
    assert settings == {
        "target": ["y"],
        "model": "ridge",
        "l2": 7,
        "intercept": False,
        "basis": ["poly:a:2"],
    }
    assert printed("subscribe", "t", "--until-idle", "--broker", "b.db") == linear(50)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('tagret = "y"', "nearest is 'target'"),
        ("target = ", "not valid TOML"),
        ("window = 2.5", "--window"),
    ],
)
def test_a_bad_config_file_is_refused(config, cause, folder):
    (folder / "c.toml").write_text(config)
    assert cause in refusal("replay", "data.jsonl", "--out", "out", "--config", "c.toml")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("replay data.jsonl --out out", "--target"),
        ("replay data.jsonl --out out --targt y", "--target"),
        ("replay absent.csv --out out --target y", "absent.csv: No such file"),
        ("replay data.jsonl --out data.jsonl --target y", "data.jsonl"),
        ("replay data.jsonl --out out --target y --model lms --step 50", "--step"),
        ("fit data.jsonl --out out --target y --passes 3", "--passes"),
        ("inspect data.jsonl", "not a streamreg state"),
        ("subscribe absent", "absent"),
        ("record t --out data.jsonl", "--overwrite"),
        ("produce data.jsonl --topic t --speed 2", "--time"),
        ("produce data.jsonl --topic a/b", "not a topic's name"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_one_clear_line(line, cause):
    assert cause in refusal(*line.split())


@pytest.mark.slow
def test_a_broker_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in refusal("produce", "data.jsonl", "--topic", "t", "--broker", address)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_ends_a_replay_of_a_quiet_pipe_with_everything_saved(number, folder):
    arguments = command("replay", "-", "--target", "y", "--out", "out")
    predictions, deadline = folder / "out" / "predictions.jsonl", time.monotonic() + 200
    with subprocess.Popen(arguments, stdin=subprocess.PIPE) as process:
        process.stdin.write((folder / "data.jsonl").read_bytes())
        process.stdin.flush()
        while not (predictions.exists() and predictions.read_bytes().count(b"\n") == 50):
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        assert process.wait(60) == 0
    assert printed("inspect", "out/state", "--json")[0]["weights"]["version"] == 50


def test_a_closed_pipe_ends_a_subscriber_quietly(folder):
    streamreg("produce", write_lines(folder / "many.jsonl", linear(5000)), "--topic", "t")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command("subscribe", "t", "--from-start"), **pipes) as process:
        assert json.loads(process.stdout.readline()) == linear(5000)[0]
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_inspect_shows_a_keys_weights_and_keeps_text_as_text(folder):
    records = [r | {"k": i % 2, "c\x1b[2J": "\x07"} for i, r in enumerate(linear(50))]
    done = streamreg(
        "replay",
        write_lines(folder / "k.jsonl", records),
        "--target",
        "y",
        "--key",
        "k",
        "--out",
        "out",
    )
    assert b"2 keys, among them 0, 1" in streamreg("inspect", "out").stdout
    shown = streamreg("inspect", "out", "--of-key", "1").stdout
    weights = [w for w in read_lines(folder / "out" / "weights.jsonl") if w["key"] == 1][-1]
    assert f"{weights['weights']['a']:.6g} ± {weights['std']['a']:.3g}".encode() in shown
    assert rb"c\x1b[2J=" in shown and b"\x1b" not in shown + done.stderr
    assert "no model for the key '2'" in refusal("inspect", "out", "--of-key", "2")

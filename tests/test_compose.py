"""The Compose file as Compose reads it, and its services' commands on a real broker."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.kafka_server import free_addresses

pytestmark = pytest.mark.compose


@pytest.fixture(scope="module")
def services():
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not on PATH")
    shown = subprocess.run(
        [compose, "config", "--format=json"], cwd=ROOT, capture_output=True, check=True
    )
    return json.loads(shown.stdout)["services"]


def test_every_port_is_on_loopback_and_the_services_find_the_broker(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for name in services.keys() - {"kafka"}:
        assert f"://{services[name]['environment']['STREAMREG_BROKER']}," in advertised
        assert services[name]["restart"] == "on-failure"


def test_the_services_commands_work_together(services, kafka, tmp_path):
    (address, served), running = free_addresses(2), {}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"STREAMREG_BROKER": kafka, "PATH": path}

    def restart_on_failure():
        for name in services.keys() - {"kafka"}:
            if name not in running or running[name].poll():
                words = [
                    word.replace("0.0.0.0:8050", address).replace("0.0.0.0:8080", served)
                    for word in services[name]["command"]
                ]
                with (tmp_path / name).open("wb") as out:
                    running[name] = subprocess.Popen(words, cwd=ROOT, env=environment, stdout=out)
                stack.callback(running[name].kill)

    page, deadline = b"", time.monotonic() + 240
    with ExitStack() as stack:
        while not page or (tmp_path / "subscriber").read_bytes().count(b"\n") < 100:
            assert time.monotonic() < deadline
            restart_on_failure()
            time.sleep(1)
            with suppress(OSError):
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                asked = b'{"sensor": "roof", "volts": 1.6}'
                answer = json.load(opener.open(f"http://{served}/predict", asked))
                page = opener.open(f"http://{address}/view").read()
        for process in (running[name] for name in ("worker", "subscriber", "dashboard", "serve")):
            process.terminate()
            assert process.wait(60) == 0
    predictions = [json.loads(line) for line in (tmp_path / "subscriber").read_bytes().splitlines()]
    assert {prediction["key"] for prediction in predictions} == {"north", "south", "roof"}
    assert predictions[-1]["lower"] < predictions[-1]["mean"] < predictions[-1]["upper"]
    assert b"sensor" in page and "mean" in answer

import json
import os
import re
import signal
import subprocess
from contextlib import closing

import pytest

from streamreg.brokers import CLIENTS, connect
from streamreg.runtime.topics import Topics
from streamreg.views.dashboard import dashboard
from streamreg.views.outputs import KeyScore
from streamreg.views.page import compose
from streamreg.views.run import Reported, Run
from tests.support.broker_tools import eventually
from tests.support.command import command, refusal
from tests.support.kafka_server import KafkaServer
from tests.support.pages import fetch, latest_weights, line_records, panels, tiles, traces
from tests.support.workers import alter, bayes, embedded_only, published, put, work


def view(url, query=""):
    status, body = fetch(url, f"view?{query}")
    assert status == 200, body
    return json.loads(body)["runs"][0]


def once_learned(url, count):
    """The view, once it has the scores and a model."""

    def ready():
        run = view(url)
        return tiles(run).get("Learned") == f"{count:,}" and run["models"]

    eventually(ready)
    return view(url)


def test_it_shows_a_worker_and_follows_it_through_a_restart(broker, topic):
    records = [record | {"id": n} for n, record in enumerate(line_records(60))]
    put(broker, topic, [*records, {"id": "open", "x": 0}, {"id": "bad", "x": 1e60}])
    work(broker, topic, bayes(id="id"))
    written = Topics.of(f"{topic}-w").status
    with dashboard(broker, f"{topic}-w", "0") as url:
        run = once_learned(url, 60)
        assert [tiles(run)[n] for n in ("Lag", "Waiting for a label", "Rejected")] == [
            "0",
            "1",
            "1",
        ]
        paces = [status["rows_per_second"] for status in published(broker, written)]
        assert traces(panels(run)["Throughput"])["records a second"]["y"][: len(paces)] == paces
        eventually(lambda: "Rejected records by reason" in panels(view(url)))
        eventually(lambda: "Fitted curve" in panels(view(url)["models"][0]))
        put(broker, topic, [{"id": "open", "y": 1}])
        work(broker, topic, None)
        assert tiles(once_learned(url, 61))["Waiting for a label"] == "0"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.kafka
def test_it_keeps_its_view_through_an_outage_and_then_goes_on(client):
    with KafkaServer() as server, closing(connect(server.address, client=client)) as broker:
        put(broker, "in", [*line_records(40), []])
        work(broker, "in", bayes(), "w")
        with dashboard(broker, "w", "0") as url:
            once_learned(url, 40)
            server.kill()
            eventually(lambda: "Cannot read the worker's topics" in view(url)["notice"])
            assert tiles(view(url))["Learned"] == "40"
            server.start()
            with closing(connect(server.address, client=client)) as fresh:
                put(fresh, "in", line_records(30))
                work(fresh, "in", None, "w")
            run = once_learned(url, 70)
            assert panels(run)["Rejected records by reason"]["table"]["rows"][0][1] == "1"
            eventually(lambda: "Cannot read" not in view(url)["notice"])


@embedded_only
def test_partitions_are_added_up_and_a_key_is_found_in_any(broker):
    slopes = {"a": 1, "b": 2, "c": 3}
    put(broker, "in", line_records(150, slopes), 3, lambda record: slopes[record["k"]] - 1)
    summary = work(broker, "in", bayes(key="k"), "w", partitioned=True)
    with dashboard(broker, "w", "0") as url:
        assert float(tiles(once_learned(url, 150))["MAE"]) == pytest.approx(summary["mae"], 1e-3)
        eventually(lambda: view(url)["keys"] == ["a", "b", "c"])
        for key, slope in slopes.items():
            model = view(url, f"key={key}")["models"][0]
            assert latest_weights(model)["x"] == pytest.approx(slope, abs=0.1)


@embedded_only
def test_it_reads_only_the_end_of_a_long_history_yet_knows_every_key(broker, monkeypatch):
    monkeypatch.setattr("streamreg.views.dashboard.RECENT_OFFSETS", 50)
    put(broker, "in", line_records(30, {"quiet": -3}))
    work(broker, "in", bayes(key="k"), "w")
    put(broker, "in", line_records(200, dict.fromkeys(range(100), 1)) + [[]] * 300)
    work(broker, "in", None, "w")
    put(broker, "w.status", [{"not": "the worker's"}])
    with dashboard(broker, "w", "0") as url:
        once_learned(url, 230)
        note = "These are 50 of 300."
        eventually(lambda: any(panel.get("note") == note for panel in panels(view(url)).values()))
        eventually(lambda: "quiet" in view(url)["keys"])
        assert latest_weights(view(url, "key=quiet")["models"][0])["x"] == pytest.approx(-3, 0.1)


@embedded_only
def test_it_says_when_the_worker_has_gone_quiet_and_writes_nothing(broker, monkeypatch):
    monkeypatch.setattr("streamreg.views.dashboard.QUIET_SECONDS", 0)
    put(broker, "in", line_records(20))
    work(broker, "in", bayes(), "w")
    for writing in "sender", "join", "create":
        monkeypatch.setattr(broker, writing, None)
    with dashboard(broker, "w", "0") as url:
        assert "The worker has stopped" in once_learned(url, 20)["notice"]


@embedded_only
def test_it_starts_afresh_when_the_topics_are_made_again(broker, broker_options):
    put(broker, "in", [*line_records(20), [], []])
    work(broker, "in", bayes(), "w")
    with dashboard(broker, "w", "0") as url:
        once_learned(url, 20)
        eventually(lambda: "Rejected records by reason" in panels(view(url)))
        alter(broker_options, "UPDATE partitions SET next = 0")
        eventually(lambda: "Rejected records by reason" not in panels(view(url)))


@embedded_only
def test_a_misspelt_name_is_refused(broker, broker_options):
    Topics.of("arrivals").create(broker, 1)
    said = refusal("dashboard", "--name", "arivals", "--broker", broker_options["address"])
    assert said.endswith("no worker named 'arivals' has run here; the nearest is 'arrivals'")


@pytest.mark.slow
def test_the_demo_opens_its_dashboard_and_serves_until_interrupted(tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    arguments = command("demo", "--dashboard", "--rate", 5000)
    options = {"env": os.environ | {"BROWSER": str(browser)}, "text": True}
    with subprocess.Popen(arguments, stdout=-1, stderr=-1, **options) as demo:
        try:
            said = ""
            while "Still serving" not in said and (line := demo.stderr.readline()):
                said += line
            url = re.search(r"Still serving (http://127\.0\.0\.1:\d+/)", said)[1]
            once_learned(url, 5955)  # of 6,460, once the fault has been unlearned
            assert (tmp_path / "opened").read_text() == url + "\n" and "waiting for the" not in said
            demo.send_signal(signal.SIGINT)
            assert demo.wait(60) == 0
        finally:
            demo.kill()


def test_keys_may_be_heard_of_before_any_report():
    worst = [KeyScore("a", 12, 0.5)]
    run = Run("w", "", None, Reported(), (), worst, ["a"], ())
    assert compose([run]).runs[0].notice == "Nothing has been reported."

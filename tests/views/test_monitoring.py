import json
import re
import subprocess
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamreg.runtime.status import Status
from streamreg.views.monitoring import monitoring
from tests.support.broker_tools import eventually
from tests.support.command import command
from tests.support.pages import fetch, line_records
from tests.support.pipeline import run
from tests.support.workers import embedded_only, published, put


def scrape(url):
    """By name, with any label's value but the worker's name after a slash."""
    status, text = fetch(url, "metrics")
    assert status == 200
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    return {
        "/".join([s.name, *(v for n, v in s.labels.items() if n != "name")]): s.value
        for s in samples
    }


@embedded_only
def test_a_worker_serves_its_figures_and_logs_json(broker, broker_options):
    records = [record | {"id": n} for n, record in enumerate(line_records(50))]
    put(broker, "in", [*records, {"id": "open", "x": 0}, []])
    arguments = ["--name=w", "--input=in", "--target=y", "--id=id", "--model=bayes", "--json-logs"]
    arguments += ["--metrics=0", "--broker", broker_options["address"]]
    with subprocess.Popen(command("run", *arguments), stderr=-1, text=True) as worker:
        try:
            said = json.loads(worker.stderr.readline())["message"]
            url = re.search(r"http://127\.0\.0\.1:\d+/", said)[0]
            eventually(lambda: scrape(url).get("streamreg_records_total") == 52)
            metrics, health = scrape(url), fetch(url, "health")
        finally:
            worker.terminate()
        assert all(json.loads(line)["level"] for line in worker.stderr)
    assert (health[0], json.loads(health[1])["state"]) == (200, "owner")
    counts = {"learned_total": 50, "predicted_total": 51, "rejected_total": 1, "waiting": 1}
    for name, count in (counts | {"lag_offsets": 0, "state/owner": 1, "tasks": 1}).items():
        assert metrics[f"streamreg_{name}"] == count
    predictions = published(broker, "w.predictions")
    errors = [abs(p["mean"] - r["y"]) for p, r in zip(predictions, records, strict=False)]
    fading = [0.998**age for age in reversed(range(49))]
    recent = sum(map(float.__mul__, errors[1:], fading)) / sum(fading)
    assert metrics["streamreg_recent_mae/y"] == pytest.approx(recent)
    assert 0.7 < metrics["streamreg_recent_coverage_ratio/y"] <= 1
    assert metrics["streamreg_commit_seconds"] > 0
    assert 0 <= metrics["streamreg_last_label_age_seconds"] < 60


@pytest.mark.parametrize(
    ("state", "silent", "code"),
    [
        ("starting", 0, 200),
        ("standby", 0, 200),
        ("standby", 600, 503),
        ("restoring", 600, 200),
        ("owner", 600, 503),
        ("outage", 0, 503),
        ("stopped", 0, 503),
    ],
)
def test_health_fails_in_an_outage_or_when_the_loop_is_stuck(state, silent, code):
    status = Status(state, summary={"learned": 5, "recent": {}}, updated=time.time() - silent)
    with monitoring("w", lambda: status, "0") as url:
        assert fetch(url, "health")[0] == code
        assert fetch(url, "live")[0] == (200 if state == "outage" else code)
        assert scrape(url)["streamreg_healthy"] == (code == 200)
        assert ("streamreg_learned_total" in scrape(url)) == (state == "owner")


def test_targets_are_labels_whatever_their_names_and_unknown_scores_are_left_out():
    odd = 'a"}\n\\b'
    status = Status("owner", summary={"recent": {"mae": {odd: 0.5, "c": None}}})
    with monitoring("w", lambda: status, "0") as url:
        recent = {name: value for name, value in scrape(url).items() if "recent" in name}
    assert recent == {f"streamreg_recent_mae/{odd}": 0.5}


def test_zeros_and_ones_have_the_metrics_of_yes_no_and_no_score_comes_before_a_label():
    def scraped(records):
        status = Status("owner", summary=(result := run(records)).summary)
        with monitoring("w", lambda: status, "0") as url:
            return scrape(url), result.predictions

    assert not any("recent" in name for name in scraped([{"x": 1}])[0])
    labels = [int(n % 4 == 0) for n in range(40)]
    metrics, predictions = scraped([{"x": n % 4, "y": y} for n, y in enumerate(labels)])
    said = np.array([prediction["probability"] for prediction in predictions])
    losses = -np.log(np.where(labels, said, 1 - said))
    recent = np.average(losses[1:], weights=0.998 ** np.arange(39)[::-1])
    assert metrics["streamreg_recent_log_loss/y"] == pytest.approx(recent)
    assert [metrics[f"streamreg_labels_of_class/{c}"] for c in ("false", "true")] == [30, 10]

"""`streamreg serve`, over real HTTP."""

import subprocess
import sys
import threading
from contextlib import closing
from unittest import mock

import jsonschema
import openapi_spec_validator
import polars as pl
import pytest

import streamreg
from streamreg.brokers import connect
from streamreg.brokers.protocol import Unavailable
from streamreg.configure import configure
from streamreg.errors import SettingsError
from streamreg.runtime.model_topic import ModelFollower
from streamreg.service import api, server
from tests.support.broker_tools import eventually
from tests.support.kafka_server import free_addresses
from tests.support.pipeline import curved, features_of
from tests.support.service import ask, is_up, serving
from tests.support.workers import published, put, work

RECORDS, TOKEN = curved(320), "sixteen-characters"
ASKED = [features_of(record) for record in RECORDS[300:]]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    address = str(tmp_path_factory.mktemp("served") / "broker.db")
    with closing(connect(address)) as broker:
        put(broker, "in", RECORDS[:300] + ASKED)
        work(broker, "in", configure(target="y", key="shop", time="t", numeric="a"), "w")
    return address


@pytest.fixture(scope="module")
def listen(address):
    with serving(address) as listen:
        yield listen


def test_it_gives_the_workers_own_answers(address, listen):
    with closing(connect(address)) as broker:
        workers = published(broker, "w.predictions")[300:]
    status, answers = ask(listen, "/predict", ASKED)
    assert status == 200 and len(answers) == len(workers) == 20
    for answer, own in zip(
        [*answers, ask(listen, "/predict", ASKED[0])[1]], [*workers, workers[0]], strict=True
    ):
        assert answer.pop("model_age") >= 0 and answer.items() <= own.items() and answer["upper"]


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_series_forecast_is_the_one_that_was_published(is_partitioned, tmp_path):
    def place(record):
        return record["at"]["shop"]

    with closing(connect(address := str(tmp_path / "broker.db"))) as broker:
        for shop in range(3):
            days = [{"t": 86400 * (20_000 + n), "y": shop + n % 7} for n in range(40)]
            put(broker, "in", [day | {"at": {"shop": shop}} for day in days], 3, place)
        settings = configure(target="y", key="at.shop", time="t", horizon=3)
        work(broker, "in", settings, "w", partitioned=is_partitioned)
        last = {own["key"]: own["forecasts"] for own in published(broker, "w.forecasts")}
    with serving(address) as listen:
        _, answers = ask(listen, "/forecast", [{"at": {"shop": shop}} for shop in range(3)])
        assert [answer["forecasts"] for answer in answers] == [last[shop] for shop in range(3)]
        form = ask(listen, "/openapi.json")[1] | {"$ref": "#/components/schemas/Forecast"}
        jsonschema.validate(answers[0], form)
        for record, cause in ({"at": {"shop": 7}}, "the key 7"), ({}, "'at.shop'"):
            status, answer = ask(listen, "/forecast", record)
            assert status == 422 and cause in answer["error"]


def test_an_offer_of_http_2_is_passed_over(listen):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEA"}
    offered, plain = (ask(listen, "/predict", ASKED[0], **headers)[1] for headers in (offer, {}))
    assert offered["mean"] == plain["mean"]


def test_contributions_add_up_and_unknown_fields_are_named(listen):
    record = ASKED[0] | {"Colour": "c1", "extra": {"n": 1}, "nothing": None, "y": 3}
    _, answer = ask(listen, "/explain", record)
    assert sum(answer["contributions"].values()) == pytest.approx(answer["mean"])
    assert answer["unknown_fields"] == ["Colour", "extra.n"]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/predict", "{", 400, "not valid JSON"),
        ("/predict", b'{"a": "\xff"}', 400, "not valid JSON"),
        ("/predict", "[" * 100_000, 400, "not valid JSON"),
        ("/predict", '{"shop": 1, "a": -Infinity}', 422, "'a' is beyond"),
        ("/predict", "3", 422, "not a JSON object"),
        ("/predict", {"a": 1}, 422, "no 'shop'"),
        ("/predict", [ASKED[0], ASKED[0] | {"a": "x"}], 422, "at index 1, 'a' is not a number"),
        ("/predict", {"shop": 1, "t": "soon"}, 422, "'t' is not a time"),
        ("/predict", '{"shop": 1, "n":' + "[" * 50 + "]" * 50 + "}", 422, "nested"),
        ("/predict", {"text": "x" * (1 << 20)}, 413, "larger than 1 MiB"),
        ("/predict", [{}] * 10_001, 413, "at most 10,000"),
        ("/explain", [{}] * 101, 413, "at most 100"),
        ("/forecast", {"shop": 1}, 409, "no --horizon"),
        ("/predict", None, 405, "openapi.json"),
        ("/", None, 404, "openapi.json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_cause(listen, path, body, status, cause):
    found, answer = ask(listen, path, body)
    assert found == status and cause in answer["error"]


def test_an_oversized_request_is_refused_unread_or_as_it_grows(listen, monkeypatch):
    assert ask(listen, "/predict", "", **{"Content-Length": str(10**12)})[0] == 413
    monkeypatch.setattr(api, "MOST_BYTES", 10)
    assert ask(listen, "/predict", iter([b" " * 8] * 2))[0] == 413


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_odd_values_are_read_as_the_worker_reads_them_and_named(model, tmp_path):
    rows = [
        {"km": n % 7, "zone": "ns"[n % 2], "tags": ["a", "b"][n % 3 :], "y": n % 7 + n % 2}
        for n in range(60)
    ]
    rows[30]["km"] = "far"
    unknown_in = {
        '{"km": NaN, "zone": null}': None,
        '\ufeff{"km": "5", "zone": "new", "tags": ["c", "NA", "a"]}': None,
        '{"km": "NA", "zone": ""}': None,
        '{"km": true}': None,
        '{"kn": NaN}': ["kn"],
        '{"km": [5]}': ["km.0"],
        '{"km": ["five"]}': ["km.0"],
        '{"km": {"double": 5}}': ["km.double"],
        '{"km": "five"}': ["km"],
        '{"km": "five or six, more or less", "zone": "n"}': ["km"],
        '{"km": "2026-03-01"}': ["km"],
        '{"km": 5, "zone": 3}': ["zone"],
    }
    address, bodies = str(tmp_path / "broker.db"), [text.encode() for text in unknown_in]
    with closing(connect(address)) as broker:
        put(broker, "in", rows + bodies)
        work(broker, "in", configure(target="y", model=model), "w")
        expected = published(broker, "w.predictions")[len(rows) :]
    with serving(address) as listen:
        answers = [ask(listen, "/predict", body)[1] for body in bodies]
        in_a_list = ask(listen, "/explain", b"[%s]" % bodies[0])[1]
    assert [answer.get("unknown_fields") for answer in answers] == [*unknown_in.values()]
    assert [(a["mean"], a["std"]) for a in answers] == [(e["mean"], e["std"]) for e in expected]
    assert in_a_list[0]["mean"] == expected[0]["mean"]


def test_before_its_first_model_it_is_live_and_not_ready(tmp_path):
    with closing(connect(address := str(tmp_path / "broker.db"))) as broker:
        put(broker, "in", [])
        work(broker, "in", settings := configure(target="y", model="bayes"), "w")
        with serving(address, "/live", token=TOKEN) as listen:
            token = {"Authorization": f"Bearer {TOKEN}"}
            for path, body in ("/health", None), ("/predict", {"x": 1}), ("/explain", {"x": 1}):
                status, answer = ask(listen, path, body, **token)
                assert status == 503 and "no model yet" in answer["error"]
            assert ask(listen, "/metrics", **token)[0] == 200
            put(broker, "in", [{"x": x, "y": 2 * x} for x in range(30)])
            work(broker, "in", settings, "w")
            eventually(lambda: is_up(listen))
            assert ask(listen, "/predict", {"x": 3}, **token)[1]["mean"] == pytest.approx(6, 0.05)


def test_its_description_is_valid_and_true(listen):
    _, description = ask(listen, "/openapi.json")
    openapi_spec_validator.validate(description)
    for name, path, body in (
        ("Prediction", "/predict", ASKED[0] | {"new": 1}),
        ("Explanation", "/explain", ASKED[0]),
        ("Health", "/health", None),
        ("Error", "/predict", "{"),
    ):
        answer, schemas = ask(listen, path, body)[1], description["components"]["schemas"]
        jsonschema.validate(answer, description | {"$ref": f"#/components/schemas/{name}"})
        assert name == "Explanation" or answer.keys() <= schemas[name]["properties"].keys()


def test_metrics_count_requests_and_give_the_models_age(listen):
    ask(listen, "/explain", "{")
    text = ask(listen, "/metrics")[1]
    assert 'streamreg_serve_requests_total{name="w",path="/explain",status="400"} 1.0' in text
    assert 'streamreg_serve_model_age_seconds{name="w"}' in text


def test_it_answers_through_an_outage_and_says_so(address, monkeypatch):
    monkeypatch.setattr(api, "_IN_TOUCH_SECONDS", 1.5)
    with serving(address) as listen:
        before = ask(listen, "/predict", ASKED[0])[1]["mean"]
        with mock.patch.object(ModelFollower, "catch_up", side_effect=Unavailable("down")):
            eventually(lambda: not ask(listen, "/health")[1]["following"])
            assert ask(listen, "/predict", ASKED[0])[1]["mean"] == before
        eventually(lambda: ask(listen, "/health")[1]["following"])


def test_a_token_guards_all_but_the_probes(address):
    with serving(address, token=TOKEN) as listen:
        for path, body in ("/predict", ASKED[0]), ("/explain", ASKED[0]), ("/metrics", None):
            assert ask(listen, path, body, Authorization=f"Bearer {TOKEN}")[0] == 200
            assert ask(listen, path, body, Authorization=f"Bearer {TOKEN}x")[0] == 401
            assert ask(listen, path, body)[0] == 401


def test_without_a_token_it_answers_only_to_its_own_name(listen):
    assert ask(listen, "/predict", ASKED[0], Host="rebound.example")[0] == 403


def test_beyond_loopback_it_needs_a_token_or_leave_to_have_none(monkeypatch):
    monkeypatch.setattr("streamreg.listening.http_server._is_loopback", lambda _: False)
    (stop := threading.Event()).set()
    with pytest.raises(SettingsError, match="--no-token"):
        server.serve(None, "0", stop)
    for allowed in {"token": TOKEN}, {"is_open": True}:
        assert server.serve(None, "0", stop, **allowed) is None
    monkeypatch.setenv("STREAMREG_TOKEN", "short")
    with pytest.raises(SettingsError, match="16 characters"):
        server.read_token(None)


@pytest.mark.parametrize("model", ["auto", "bayes"])
def test_a_time_is_served_as_the_worker_predicts_it(model, tmp_path):
    address, asked = str(tmp_path / "broker.db"), {"t": "2026-03-02T10:00:00+01:00", "km": 4}
    rows = [
        {"t": f"2026-03-01T10:{n:02}Z", "km": n % 7, "y": f"2026-03-01T11:{n + n % 7:02}Z"}
        for n in range(50)
    ]
    with closing(connect(address)) as broker:
        put(broker, "in", [*rows, asked])
        work(broker, "in", configure(target="y", time="t", model=model), "w")
        expected = published(broker, "w.predictions")[-1]
    with serving(address) as listen:
        answer = ask(listen, "/predict", asked)[1]
    assert answer["expected_time"] == expected["expected_time"]
    assert answer["mean"] == expected["mean"] == pytest.approx(3600 + 4 * 60, abs=30)


@pytest.mark.slow
def test_a_saved_model_is_served_with_no_broker(tmp_path):
    frame = pl.DataFrame({"km": [1.0, 2, 3, 4], "minutes": [5.0, 7, 9, 11]})
    streamreg.replay(frame, tmp_path / "saved", target="minutes", model="ols")
    (listen,) = free_addresses(1)
    command = [sys.executable, "-m", "streamreg", "serve", "--state", "saved", "--listen", listen]
    refused = subprocess.run([*command, "--record"], cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode and "--record writes to a job's input" in refused.stderr
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            eventually(lambda: is_up(listen))
            assert ask(listen, "/predict", {"km": 10})[1]["mean"] == pytest.approx(23)
            assert ask(listen, "/label", {"minutes": 1})[0] == 409
        finally:
            process.terminate()
    assert process.returncode == 0 and [path.name for path in tmp_path.iterdir()] == ["saved"]

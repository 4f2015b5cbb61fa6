import os
import uuid
from contextlib import closing

import pytest

from streamreg.brokers import CLIENTS, connect
from tests.support.kafka_server import KafkaServer
from tests.support.registry_server import RegistryServer

NOT_QUICK = {"kafka", "faults", "browser", "compose", "package", "data", "slow"}
FIXTURE_MARKS = {
    "kafka": "kafka",
    "kafka_server": "kafka",
    "registry": "kafka",
    "browser": "browser",
}


def pytest_addoption(parser):
    # It undoes the `-m quick` of pyproject.toml.
    parser.addoption(
        "--all", action="store_const", dest="markexpr", const="", help="run every test"
    )


def pytest_itemcollected(item):
    for fixture in FIXTURE_MARKS.keys() & item.fixturenames:
        item.add_marker(FIXTURE_MARKS[fixture])
    if hasattr(item, "callspec") and item.callspec.params.get("broker_options") in CLIENTS:
        item.add_marker("kafka")
    marks = {mark.name for mark in item.iter_markers()}
    if not marks & NOT_QUICK:
        item.add_marker("quick")
    if marks & {"kafka", "faults"}:
        # One at a time: their sessions time out in seconds, and each keeps several processes busy.
        item.add_marker(pytest.mark.xdist_group("brokers"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure. {report.longrepr[2]}"
    return report


@pytest.fixture
def topic():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def kafka_server():
    """The session's own broker, with TLS and SASL too. A test that kills one starts another."""
    with KafkaServer(secured=True) as server:
        yield server


@pytest.fixture(scope="session")
def kafka(request):
    """The address of a real Kafka broker."""
    return os.environ.get("STREAMREG_TEST_KAFKA") or request.getfixturevalue("kafka_server").address


@pytest.fixture(scope="session")
def registry():
    """The URL of a real schema registry."""
    with RegistryServer() as server:
        yield server.url


@pytest.fixture(params=["embedded", *CLIENTS])
def broker_options(request, tmp_path):
    """Keyword arguments for `connect`, once for each broker and client."""
    properties = {"session.timeout.ms": "2000"}
    if request.param == "embedded":
        return {"address": str(tmp_path / "broker.db"), "properties": properties}
    address = request.getfixturevalue("kafka")
    return {"address": address, "client": request.param, "properties": properties}


@pytest.fixture
def broker(broker_options):
    with closing(connect(**broker_options)) as broker:
        yield broker

import os
import uuid
from contextlib import closing

import pytest

from streamreg.brokers import connect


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


@pytest.fixture(params=["embedded"])
def broker_options(request, tmp_path):
    """Keyword arguments for `connect`, once for each broker and client."""
    return {"address": str(tmp_path / "broker.db"), "properties": {"session.timeout.ms": "2000"}}


@pytest.fixture
def broker(broker_options):
    with closing(connect(**broker_options)) as broker:
        yield broker

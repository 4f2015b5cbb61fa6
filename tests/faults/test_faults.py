import pytest

from streamreg.audit.verify import verify
from streamreg.brokers import CLIENTS
from tests.faults.harness import Harness
from tests.faults.oracle import Violation
from tests.faults.scenario import Scenario
from tests.faults.victim import LARGE_STEPS, REFIT_STEPS
from tests.support.kafka_server import KafkaServer

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def doomed_kafka():
    with KafkaServer() as server:
        yield server


@pytest.fixture
def harness_of(request, topic, tmp_path):
    def make(client, keyed, sabotage=None, rate=1000):
        server = request.getfixturevalue("doomed_kafka") if client in CLIENTS else None
        scenario = Scenario(topic, keyed, rows_per_message=5)
        return Harness(scenario, tmp_path, server, [server and client], 7, rate, sabotage)

    return make


@pytest.mark.parametrize("keyed", [False, True], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("client", ["embedded", *CLIENTS])
def test_every_fault_leaves_the_output_of_an_undisturbed_run(harness_of, client, keyed):
    with harness_of(client, keyed) as harness:
        # A large state's steps are slow to reach, and a keyed job has the most of them.
        faults = [f for f in harness.faults() if keyed or not f.endswith(LARGE_STEPS)]
        harness.random.shuffle(faults)
        for fault in faults:
            harness.inflict(fault)
        counts = harness.finish()
        verdict = verify(harness.broker, harness.scenario.name)
    assert counts["records"] >= harness.source.records
    assert min(counts["learned"], counts["waiting"], counts["rejected"]) > 0
    assert verdict.revision == sum(fault.startswith("rebuild") for fault in faults)
    assert (verdict.difference, verdict.records) == (None, counts["records"])


@pytest.mark.parametrize("keyed", [False, True], ids=["unkeyed", "keyed"])
def test_kills_in_the_middle_of_refits_leave_the_output_of_an_undisturbed_run(harness_of, keyed):
    with harness_of("embedded", keyed, rate=200) as harness:
        for step in 2 * REFIT_STEPS:
            harness.kill_in_a_refit(step)
        counts = harness.finish(records=20_000)
        verdict = verify(harness.broker, harness.scenario.name)
    assert (verdict.difference, verdict.records) == (None, counts["records"])


@pytest.mark.parametrize("client", ["embedded", "confluent"])
@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [("no transactions", "die once sent"), ("no fencing", "freeze once prepared")],
)
def test_the_harness_fails_without_a_safeguard(harness_of, client, sabotage, fault):
    with harness_of(client, keyed=False, sabotage=sabotage) as harness:
        harness.inflict(fault)
        with pytest.raises(Violation, match="predictions"):
            harness.finish()

"""Addresses, clients and properties. Nothing here opens a connection."""

import subprocess
import sys

import pytest

from streamreg.brokers import CLIENTS, connect
from streamreg.brokers.kafka.pure.config import arguments
from streamreg.brokers.kafka.settings import KafkaSettings
from streamreg.brokers.properties import gather
from streamreg.brokers.protocol import BrokerError

KAFKA = "127.0.0.1:9"


def test_the_address_is_given_or_from_the_environment_or_the_default(monkeypatch):
    monkeypatch.delenv("STREAMREG_BROKER", raising=False)
    assert repr(connect()) == "EmbeddedBroker('streamreg.db')"
    monkeypatch.setenv("STREAMREG_BROKER", "127.0.0.1:9, [::1]:9")
    assert repr(connect()) == "KafkaBroker('127.0.0.1:9,[::1]:9')"
    assert repr(connect("a/b.db")) == "EmbeddedBroker('a/b.db')"


@pytest.mark.parametrize(
    "address", ["localhost", "a:1,", "a:0", "a:70000", "kafka://a:1", "sqlite:///a.db", "a.sqlite"]
)
def test_any_other_address_is_refused(address):
    with pytest.raises(BrokerError, match=r"host:port.*\.db"):
        connect(address)


def test_a_password_in_the_address_is_not_repeated():
    with pytest.raises(BrokerError, match=r"sasl\.password") as caught:
        connect("alice:sesame@127.0.0.1:9")
    assert "sesame" not in str(caught.value)


def test_a_misspelt_client_is_refused(monkeypatch):
    monkeypatch.setenv("STREAMREG_CLIENT", "confluent-kafka")
    with pytest.raises(BrokerError, match="the nearest is 'confluent'"):
        connect(KAFKA)


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_the_missing_extra_is_named():
    done = run(
        "import sys; sys.modules['confluent_kafka'] = None\n"
        f"from streamreg.brokers import connect; connect('{KAFKA}', client='confluent')"
    )
    assert done.stderr.strip().endswith("pip install 'streamreg[fast]'")


def test_importing_the_package_imports_no_client():
    done = run(
        "import sys, streamreg.brokers\n"
        "print({'kafka', 'confluent_kafka', 'sqlite3', 'numpy'} & sys.modules.keys())"
    )
    assert done.stdout == "set()\n"


def test_the_config_file_wins_over_the_environment_and_may_nest():
    environment = {"STREAMREG_KAFKA_SASL_USERNAME": "a", "STREAMREG_KAFKA_SSL_CA_LOCATION": "b"}
    table = {"sasl": {"username": "c"}, "linger.ms": 5, "check.crcs": False}
    assert gather(table, environment | {"PATH": "d"}) == {
        "sasl.username": "c",
        "ssl.ca.location": "b",
        "linger.ms": "5",
        "check.crcs": "false",
    }


def test_properties_reach_kafka_python_with_their_types():
    given = {"fetch.min.bytes": "5", "check.crcs": "False", "client.rack": "7", "acks": "all"}
    found = arguments(KafkaSettings(KAFKA, given))
    assert (found["fetch_min_bytes"], found["check_crcs"], found["client_rack"]) == (5, False, "7")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"sesion.timeout.ms": "6000"}, "sesion.timeout.ms"),
        ({"fetch.min.bytes": "few"}, "fetch.min.bytes"),
        ({"acks": "1"}, "acks: streamreg sets it"),
        ({"isolation.level": "read_uncommitted"}, "exactly-once"),
        ({"enable.idempotence": "false"}, "exactly-once"),
        ({"enable.auto.commit": "true"}, "exactly-once"),
        ({"topic.auto.offset.reset": "latest"}, "exactly-once"),
        ({"transactional.id": "mine"}, "exactly-once"),
        ({"group.instance.id": "mine"}, "exactly-once"),
        ({"bootstrap.servers": KAFKA}, "as the broker's address"),
        ({"heartbeat.interval.ms": "3000"}, "a third of session.timeout.ms"),
        ({"security.protocol": "TLS"}, "must be one of"),
        ({"sasl.password": "sesame"}, "PLAINTEXT, without SASL"),
        ({"security.protocol": "sasl_plaintext", "ssl.ca.location": "."}, "without SSL"),
        ({"security.protocol": "SASL_SSL"}, "set sasl.mechanism"),
        ({"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"}, "needs .* sasl.username"),
        ({"security.protocol": "SSL", "ssl.ca.location": "absent.pem"}, "ssl.ca.location names"),
        ({"security.protocol": "SSL", "ssl.key.location": "sesame" * 99}, "ssl.key.location names"),
        ({"security.protocol": "SSL", "ssl.key.pasword": "sesame"}, "ssl.key.pasword"),
    ],
)
def test_a_bad_property_is_refused_by_name_at_once(client, properties, cause):
    with pytest.raises(BrokerError, match=cause) as caught:
        connect(KAFKA, client=client, properties=properties)
    assert "sesame" not in str(caught.value)


def test_a_clients_words_lose_their_secrets():
    settings = KafkaSettings(KAFKA, {"security.protocol": "SSL", "ssl.key.password": "sesame"})
    assert settings.redact("bad\nvalue sesame") == "bad value ***"


def test_the_embedded_broker_lets_kafkas_properties_be_but_not_a_misspelling_of_its_own():
    assert repr(connect("a.db", properties={"request.timeout.ms": "1", "sasl.password": "x"}))
    with pytest.raises(BrokerError, match=r"the nearest is 'retention\.bytes'"):
        connect("a.db", properties={"retention.byte": "1"})

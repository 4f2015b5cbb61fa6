"""TLS, SASL and permissions, on the real broker with both clients."""

import logging
import time
import traceback
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from kafka.net.transport import KafkaSSLTransport

from streamreg.brokers import CLIENTS, connect, partitions_of
from streamreg.brokers.protocol import BrokerError, Forbidden, Unavailable
from streamreg.message import Outgoing
from tests.support.broker_tools import eventually, owning, send, values, writing
from tests.support.kafka_server import PASSWORD

pytestmark = pytest.mark.parametrize("client", CLIENTS)


def login(server, **changes):
    return {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(server.folder / "ca.pem"),
        "sasl.mechanism": "PLAIN",
        "sasl.username": "alice",
        "sasl.password": PASSWORD,
    } | {f"sasl.{name}": value for name, value in changes.items()}


def certified(server):
    return {
        "security.protocol": "SSL",
        "ssl.ca.location": str(server.folder / "ca.pem"),
        "ssl.certificate.location": str(server.folder / "client.pem"),
        "ssl.key.location": str(server.folder / "client.key"),
        "ssl.key.password": PASSWORD,
    }


def round_trip(address, client, properties, topic):
    with closing(connect(address, client=client, properties=properties)) as broker:
        broker.create(topic)
        send(broker, [Outgoing(topic, b"sent")])
        with writing(broker, topic) as writer:
            writer.commit([Outgoing(topic, b"committed")], {})
        assert values(broker, topic) == [b"sent", b"committed"]
        assert PASSWORD not in repr(broker)


def refusal(call):
    """The one line of an error that waiting will not cure."""
    with pytest.raises(BrokerError) as caught:
        call()
    assert type(caught.value) in (BrokerError, Forbidden), caught.value
    assert "\n" not in str(caught.value)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def refusal_of(address, client, properties):
    return refusal(lambda: connect(address, client=client, properties=properties).topics())


@pytest.mark.parametrize("mechanism", ["PLAIN", "scram-sha-256", "SCRAM-SHA-512"])
def test_a_password_opens_the_cluster(kafka_server, client, topic, mechanism):
    round_trip(kafka_server.sasl_address, client, login(kafka_server, mechanism=mechanism), topic)


def test_a_client_certificate_with_an_encrypted_key_opens_the_cluster(kafka_server, client, topic):
    round_trip(kafka_server.tls_address, client, certified(kafka_server), topic)


def test_a_password_from_the_environment_stays_out_of_the_fullest_log(
    kafka_server, client, topic, monkeypatch, caplog, capfd
):
    properties = login(kafka_server) | ({"debug": "all"} if client == "confluent" else {})
    monkeypatch.setenv("STREAMREG_KAFKA_SASL_PASSWORD", properties.pop("sasl.password"))
    with caplog.at_level(logging.DEBUG, "kafka"):
        round_trip(kafka_server.sasl_address, client, properties, topic)
    assert "SASL" in caplog.text
    assert PASSWORD not in caplog.text + capfd.readouterr().err


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_named(kafka_server, client, mechanism, capfd):
    properties = login(kafka_server, mechanism=mechanism, password=f"{PASSWORD}!")
    assert "authentication failed" in refusal_of(kafka_server.sasl_address, client, properties)
    assert capfd.readouterr().err == ""


def test_an_untrusted_certificate_is_refused_by_default(kafka_server, client):
    properties = login(kafka_server)
    del properties["ssl.ca.location"]
    line = refusal_of(kafka_server.sasl_address, client, properties)
    assert "ssl.ca.location" in line
    assert "certificate verify failed" in line


def test_a_certificate_for_another_host_is_refused_unless_told(kafka_server, client, topic):
    address = kafka_server.sasl_address.replace("127.0.0.1", "localhost")
    assert "certificate verify failed" in refusal_of(address, client, login(kafka_server))
    lax = login(kafka_server) | {"ssl.endpoint.identification.algorithm": "none"}
    with closing(connect(address, client=client, properties=lax)) as broker:
        assert broker.create(topic)


def test_a_missing_client_certificate_is_named(kafka_server, client):
    properties = {
        "security.protocol": "SSL",
        "ssl.ca.location": str(kafka_server.folder / "ca.pem"),
    }
    assert "client certificate" in refusal_of(kafka_server.tls_address, client, properties)


def test_a_wrong_password_is_named_to_a_client_that_reads_late(kafka_server, client, monkeypatch):
    receive = KafkaSSLTransport._sock_recv
    monkeypatch.setattr(KafkaSSLTransport, "_sock_recv", lambda t: time.sleep(0.3) or receive(t))
    properties = login(kafka_server, mechanism="PLAIN", password="wrong")
    assert "authentication failed" in refusal_of(kafka_server.sasl_address, client, properties)


def test_a_wrong_password_for_the_key_is_named(kafka_server, client):
    properties = certified(kafka_server) | {"ssl.key.password": f"{PASSWORD}!"}
    assert "ssl.key" in refusal_of(kafka_server.tls_address, client, properties)


def test_plain_text_on_a_tls_port_points_to_the_protocol(kafka_server, client):
    with pytest.raises(BrokerError, match=r"security\.protocol"):
        connect(kafka_server.tls_address, client=client).topics()


def test_each_missing_permission_is_named_and_the_documented_ones_suffice(
    kafka_server, client, topic
):
    def grant(kind, name, operation):
        pattern = ResourcePattern(ResourceType[kind], name)
        rule = ACL("User:guest", "*", ACLOperation[operation], ACLPermissionType.ALLOW, pattern)
        with KafkaAdminClient(bootstrap_servers=kafka_server.address) as admin:
            assert admin.create_acls([rule])["failed"] == []

    def allowed(call):
        try:
            call()
        except BrokerError as error:  # a grant takes a moment to reach the broker
            assert not isinstance(error, Unavailable)
            return False
        return True

    def create():
        guest.create(topic, compacted=True)

    def join():
        with owning(guest, topic):
            pass

    def commit():
        with writing(guest, topic) as writer:
            writer.commit(messages, {})

    messages = [Outgoing(topic, b"v", b"k")]
    properties = login(kafka_server, username="guest")
    with closing(connect(kafka_server.sasl_address, client=client, properties=properties)) as guest:
        for operation in "DESCRIBE", "CREATE":
            assert "permission on the topic" in refusal(create)
            grant("TOPIC", topic, operation)
        eventually(lambda: allowed(create))
        assert "permission" in refusal(lambda: partitions_of(guest, f"{topic}.hidden"))
        for call, missing, rule in [
            (create, "configuration", ("TOPIC", topic, "DESCRIBE_CONFIGS")),
            (lambda: send(guest, messages), "write", ("TOPIC", topic, "WRITE")),
            (lambda: values(guest, topic), "read", ("TOPIC", topic, "READ")),
            (join, "group", ("GROUP", topic, "READ")),
            (commit, "transactional id", ("TRANSACTIONAL_ID", f"{topic}-0", "WRITE")),
        ]:
            line = refusal(call)
            assert "permission" in line
            assert missing in line
            grant(*rule)
            eventually(lambda call=call: allowed(call))

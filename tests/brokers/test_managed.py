"""What managed clusters ask for, on the real broker with their policies and mechanisms."""

import base64
import json
import ssl
import time
from contextlib import closing, contextmanager

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from streamreg import LiveModel
from streamreg.audit.verify import verify
from streamreg.brokers import CLIENTS, connect
from streamreg.brokers.kafka.settings import KafkaSettings
from streamreg.brokers.protocol import BrokerError
from streamreg.configure import configure
from streamreg.message import Outgoing
from streamreg.runtime.registry import Registry
from streamreg.runtime.topics import Topics
from tests.brokers.test_security import refusal_of, round_trip
from tests.support.broker_tools import send
from tests.support.kafka_server import PASSWORD
from tests.support.pipeline import curved, linear
from tests.support.registry_server import web_service
from tests.support.workers import bayes, put, work

each_client = pytest.mark.parametrize("client", CLIENTS)


@each_client
@pytest.mark.parametrize(("rules", "segment"), [("cloud", 50 << 20), ("serverless", 1 << 30)])
def test_a_job_runs_under_a_topic_policy(kafka_server, client, topic, rules, segment):
    name = f"{rules}-{topic}"
    with closing(connect(kafka_server.address, client=client)) as broker:
        put(broker, topic, linear(20))
        assert work(broker, topic, bayes(), name)["learned"] == 20
    admin = AdminClient({"bootstrap.servers": kafka_server.address})
    (config,) = admin.describe_configs([ConfigResource("topic", f"{name}.state")]).values()
    found = [config.result()[setting].value for setting in ("cleanup.policy", "segment.bytes")]
    assert found == ["compact", str(segment)]


@each_client
def test_a_setting_of_the_users_that_is_refused_is_named(kafka_server, client, topic):
    broker = connect(kafka_server.address, client=client, properties={"segment.bytes": 1 << 20})
    with closing(broker), pytest.raises(BrokerError, match=r"segment\.bytes may not be 1048576"):
        broker.create(f"cloud-{topic}", compacted=True)


@each_client
def test_everything_is_cut_to_fit_small_messages(kafka_server, client, topic):
    admin, name = AdminClient({"bootstrap.servers": kafka_server.address}), f"{topic}-w"
    small, own = {"max.message.bytes": "20000"}, Topics.of(name)
    compact = dict.fromkeys(
        (own.state, own.models, own.snapshots), small | {"cleanup.policy": "compact"}
    )
    made = [
        NewTopic(each, 1 + (each == own.rebuilds), config=compact.get(each, small))
        for each in (topic, *own)
    ]
    for done in admin.create_topics(made).values():
        done.result()
    records = [*curved(1500), b"\1" * 19_000]
    with closing(connect(kafka_server.address, client=client)) as broker:
        for part in records[:1000], records[1000:]:
            put(broker, topic, part)
            summary = work(broker, topic, configure(target="y"), rows_per_message=1000)
        assert (summary["learned"], summary["rejected"]) == (1500, 1)
        assert verify(broker, name).predictions == 1500
        with pytest.raises(BrokerError, match=f"for '{topic}' .* the topic's max.message.bytes"):
            send(broker, [Outgoing(topic, b"x" * 20_001)])
    with LiveModel(name, kafka_server.address) as model:
        assert model.predict({})["version"] == 1500


def unsigned_token(subject):
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": subject, "iat": now - 5, "exp": now + 600}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return b".".join([*encoded, b""]).decode()


def with_mechanism(server, mechanism, **more):
    tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(server.folder / "ca.pem")}
    return tls | {"sasl.mechanism": mechanism} | more


@each_client
def test_oauth_by_a_callback(kafka_server, client, topic):
    def callback(_):
        return unsigned_token("alice"), time.time() + 600, "alice", {}

    properties = with_mechanism(kafka_server, "OAUTHBEARER", oauth_cb=callback)
    round_trip(kafka_server.sasl_address, client, properties, topic)


@contextmanager
def token_endpoint(server, *, private=False, token=None):
    """Yields the properties that the manual gives. A private one has the broker's authority."""

    def issuer(path, headers, body):
        basic = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if headers["Authorization"] != basic or "scope=kafka" not in body:
            return 401, {}
        return 200, {"access_token": token or unsigned_token("alice"), "expires_in": 600}

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server.folder / "keystore.pem")
    with web_service(issuer, tls if private else None) as url:
        grant = {"token.endpoint.url": url, "client.id": "me", "client.secret": PASSWORD}
        grant |= {"scope": "kafka", "extensions": "cluster=a,pool=b"}
        yield {f"sasl.oauthbearer.{name}": value for name, value in grant.items()}


@each_client
@pytest.mark.parametrize(
    ("private", "more"), [(False, {"sasl.oauthbearer.method": "oidc"}), (False, {}), (True, {})]
)
def test_oauth_by_client_credentials(kafka_server, client, topic, private, more):
    with token_endpoint(kafka_server, private=private) as grant:
        properties = with_mechanism(kafka_server, "OAUTHBEARER") | grant | more
        round_trip(kafka_server.sasl_address, client, properties, topic)
        properties["sasl.oauthbearer.scope"] = "other"
        cause = refusal_of(kafka_server.sasl_address, client, properties)
        assert "the token endpoint" in cause and "401" in cause


@each_client
def test_a_token_endpoint_may_have_an_authority_of_its_own(kafka_server, client, monkeypatch):
    ca = str(kafka_server.folder / "ca.pem")
    plain = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    other = {"https.ca.location": str(kafka_server.folder / "client.pem")}
    with token_endpoint(kafka_server, private=True) as grant:
        for trust in {}, other:
            cause = refusal_of(kafka_server.address, client, plain | grant | trust)
            assert cause.startswith("TLS with the token endpoint")
        # The open listener takes no SASL, which a client learns only once it has a token.
        cause = refusal_of(kafka_server.address, client, plain | grant | {"https.ca.location": ca})
        assert "token endpoint" not in cause and "SASL" in cause
        monkeypatch.setenv("SSL_CERT_FILE", ca)  # a private authority does not hide the system's
        cause = refusal_of(kafka_server.address, client, plain | grant | other)
        assert "token endpoint" not in cause and "SASL" in cause


@each_client
def test_a_token_that_is_no_jwt_reaches_the_broker(kafka_server, client):
    with token_endpoint(kafka_server, token="opaque") as grant:
        properties = with_mechanism(kafka_server, "OAUTHBEARER") | grant
        assert "authentication failed" in refusal_of(kafka_server.sasl_address, client, properties)


def test_the_registrys_token_endpoint_may_have_a_private_authority(kafka_server):
    def registry(path, headers, body):
        is_known = headers["Authorization"] == "Bearer opaque"
        return (200, {"schema": '"long"'}) if is_known else (401, {})

    with token_endpoint(kafka_server, private=True, token="opaque") as grant:
        properties = {
            name.replace("sasl.oauthbearer", "bearer.auth").replace("token", "issuer"): value
            for name, value in grant.items()
            if "extensions" not in name
        }
        properties["ssl.ca.location"] = str(kafka_server.folder / "ca.pem")
        with web_service(registry) as url:
            assert Registry(url, properties).fetch("1")


@pytest.fixture
def aws(monkeypatch, tmp_path):
    for name in "PROFILE", "SESSION_TOKEN", "WEB_IDENTITY_TOKEN_FILE":
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    given = {"ACCESS_KEY_ID": "ALICE", "SECRET_ACCESS_KEY": PASSWORD, "DEFAULT_REGION": "eu-west-1"}
    given |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "none"))
    for name, value in (given | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


def test_msks_iam_signs_as_amazons_own_library_does(kafka_server, aws, topic, monkeypatch):
    properties = with_mechanism(kafka_server, "AWS_MSK_IAM")
    round_trip(kafka_server.sasl_address, "kafka-python", properties, topic)
    sent = json.loads(next(kafka_server.folder.glob("iam-*.json")).read_bytes())
    request = AWSRequest("GET", f"https://{sent['host']}/?Action=kafka-cluster%3AConnect")
    request.context["timestamp"] = sent["x-amz-date"]
    signer = SigV4QueryAuth(Credentials("ALICE", PASSWORD), "kafka-cluster", "eu-west-1", 900)
    signer._modify_request_before_signing(request)
    signed = signer.string_to_sign(request, signer.canonical_request(request))
    assert sent["x-amz-signature"] == signer.signature(signed, request)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MALLORY")
    cause = refusal_of(kafka_server.sasl_address, "kafka-python", properties)
    assert "authentication failed" in cause


def test_msks_iam_says_what_it_lacks(aws, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    properties = {"security.protocol": "SASL_SSL", "sasl.mechanism": "AWS_MSK_IAM"}
    with pytest.raises(BrokerError, match="AWS_DEFAULT_REGION"):
        connect("127.0.0.1:1", properties=properties)


def test_event_hubs_gets_the_time_outs_that_it_asks_for():
    settings = KafkaSettings("example.servicebus.windows.net:9093", {})  # nothing connects
    assert settings.timeout > 20 and settings.session_ms == 30_000
    assert int(settings.properties["connections.max.idle.ms"]) < 240_000
    chosen = KafkaSettings("example.servicebus.windows.net:9093", {"session.timeout.ms": "9000"})
    assert chosen.session_ms == 9000

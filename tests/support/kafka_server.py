"""A real Apache Kafka broker on loopback, run from its own jars."""

import hashlib
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

POM = Path(__file__).with_name("kafka") / "pom.xml"
CACHE = Path(__file__).parents[2] / ".cache"
PASSWORD = "correct-horse-battery"  # of both users, and of the client's key
START_SECONDS = 120
# For a short-lived server beside the tests: a small heap, and only the quick compiler.
JAVA = "java", "-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": (
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL"
    ),
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # After a kill, the controller waits this long before it lets the broker register again.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "quota.window.num": 2,  # or a client could send ten seconds' worth before it is slowed
    "num.network.threads": 2,
    "num.io.threads": 4,
}


class KafkaServer:
    """`address` is open to all. With `secured`, two more listeners ask who is calling:

    `tls_address` wants client.pem and client.key, from `folder`. `sasl_address` takes PLAIN or
    SCRAM over TLS, from alice, who may do anything, or guest, who has no permissions.
    Both show a certificate for 127.0.0.1 that ca.pem signed. That listener also takes unsigned
    OAuth tokens and MSK's IAM, and topics are under the policies in kafka/plugins/Managed.java.
    """

    def __init__(self, *, secured=False):
        self._secured = secured
        self._process = None

    def __enter__(self):
        require("java")
        self._jars = jars_of(POM)
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))
            stack.callback(self.kill)
            self._format()
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self):
        """Start, or after `kill` start again, and return once transactions work."""
        with (self.folder / "server.log").open("a") as log:
            command = self._java("kafka.Kafka", "server.properties")
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                tail = (self.folder / "server.log").read_text()[-4000:]
                raise RuntimeError(f"Kafka did not start:\n{tail}")
            time.sleep(0.1)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        """Keep connections open, and answer nothing."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def throttle(self, client_id, bytes_per_second):
        """A quota on what the clients with this id write, and one on what they read."""
        rates = f"producer_byte_rate={bytes_per_second},consumer_byte_rate={bytes_per_second}"
        change = f"--alter --add-config {rates} --entity-type clients --entity-name {client_id}"
        command = "kafka.admin.ConfigCommand", "--bootstrap-server", self.address, *change.split()
        self._run(*self._java(*command))

    def _is_ready(self):
        from confluent_kafka import KafkaException, Producer

        host, port = self.address.split(":")
        with suppress(OSError, KafkaException), socket.create_connection((host, int(port)), 1):
            settings = {"bootstrap.servers": self.address, "transactional.id": "ready"}
            Producer(settings | {"log_level": 0}).init_transactions(2)
            return True
        return False

    def _java(self, *arguments):
        return [*JAVA, "-cp", f"{self._jars / '*'}:plugins", *arguments]

    def _run(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def _format(self):
        self.address, controller, self.tls_address, self.sasl_address = free_addresses(4)
        listeners = {"PLAINTEXT": self.address, "CONTROLLER": controller}
        settings = SETTINGS | {"log.dirs": "data", "controller.quorum.voters": f"1@{controller}"}
        users = []
        if self._secured:
            listeners |= {"SSL": self.tls_address, "SASL_SSL": self.sasl_address}
            settings |= self._secure()
            users = [
                f"--add-scram=SCRAM-SHA-{bits}=[name=alice,password={PASSWORD}]"
                for bits in (256, 512)
            ]
        settings["listeners"] = ",".join(f"{name}://{at}" for name, at in listeners.items())
        lines = (f"{name}={value}\n" for name, value in settings.items())
        (self.folder / "server.properties").write_text("".join(lines))
        arguments = ["--cluster-id=streamregTestCluster0A", "--config=server.properties", *users]
        self._run(*self._java("kafka.tools.StorageTool", "format", *arguments))

    def _secure(self):
        require("openssl")
        request = "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
        signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
        for name, options in {
            "ca": "-nodes -addext keyUsage=keyCertSign",
            "server": f"-nodes {signed} -addext subjectAltName=IP:127.0.0.1",
            "client": f"-passout pass:{PASSWORD} {signed}",
        }.items():
            files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
            self._run(*f"{request} {files} {options}".split())
        parts = [(self.folder / name).read_text() for name in ("server.key", "server.pem")]
        (self.folder / "keystore.pem").write_text("".join(parts))
        require("javac")
        plugins = POM.with_name("plugins") / "Managed.java"
        self._run("javac", "-proc:none", "-cp", str(self._jars / "*"), "-d", "plugins", plugins)
        security = "org.apache.kafka.common.security"
        scram = f"{security}.scram.ScramLoginModule required;"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,AWS_MSK_IAM",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f"{security}.oauthbearer.OAuthBearerLoginModule required"
                ' unsecuredLoginStringClaim_sub="alice";'
            ),
            "listener.name.sasl_ssl.aws_msk_iam.sasl.jaas.config": "Managed$Iam required;",
            "create.topic.policy.class.name": "Managed$Policy",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f"{security}.plain.PlainLoginModule required"
                f' user_alice="{PASSWORD}" user_guest="{PASSWORD}";'
            ),
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:alice;User:CN=client",
        }


def free_addresses(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]


def require(program):
    if not shutil.which(program):
        pytest.skip(f"starting Kafka needs {program} on the PATH (Java 17, Maven and OpenSSL 3)")


def jars_of(pom):
    """The folder with all that it depends on, which is fetched once."""
    jars = CACHE / f"{pom.parent.name}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        require("mvn")
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            shutil.copy(pom, scratch)
            fetch = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            subprocess.run(fetch, cwd=scratch, check=True)
            with suppress(OSError):  # another test process has finished first
                Path(scratch, "jars").rename(jars)
    return jars

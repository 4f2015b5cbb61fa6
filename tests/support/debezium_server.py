"""A real PostgreSQL on loopback, whose changes a real Debezium sends to a Kafka broker."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.kafka_server import JAVA, START_SECONDS, free_addresses, jars_of, require

POM = Path(__file__).with_name("debezium") / "pom.xml"
JSON = "org.apache.kafka.connect.json.JsonConverter"


class Debezium:
    """`setup` is SQL that runs before the first snapshot.

    `connectors` has each connector's own properties, under the prefix of its topics. The table
    `orders` goes to `PREFIX.public.orders`.
    """

    def __init__(self, kafka, setup, connectors):
        self._kafka, self._setup, self._connectors = kafka, setup, connectors
        self._processes = []

    def __enter__(self):
        require("java")
        self._programs, jars = _postgres_programs(), jars_of(POM)
        with ExitStack() as self._cleanup:
            self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
            database, connect = free_addresses(2)
            self._host, self._port = database.split(":")
            self._start_postgres()
            self.sql("CREATE TABLE signals (id text PRIMARY KEY, type text, data text);")
            self.sql(self._setup)
            self._start_connect(jars, connect)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def sql(self, statements):
        done = self._psql(statements)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def snapshot_again(self, table):
        wanted = f'{{"data-collections": ["public.{table}"], "type": "incremental"}}'
        self.sql(f"INSERT INTO signals VALUES (gen_random_uuid(), 'execute-snapshot', '{wanted}');")

    def wait_until(self, condition):
        deadline = time.monotonic() + START_SECONDS
        while not condition():
            if time.monotonic() > deadline or any(p.poll() is not None for p in self._processes):
                tail = (self._folder / "servers.log").read_text()[-4000:]
                raise RuntimeError(f"PostgreSQL or Debezium has stopped or stalled:\n{tail}")
            time.sleep(0.2)

    def _psql(self, statements):
        where = ["-h", self._host, "-p", self._port, "-U", "postgres"]
        command = [self._programs / "psql", *where, "-XAtq", "-v", "ON_ERROR_STOP=1"]
        return subprocess.run(command, input=statements, capture_output=True, text=True)

    def _start(self, command, stop, **options):
        with (self._folder / "servers.log").open("a") as log:
            process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **options)
        self._processes.append(process)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.send_signal, stop)

    def _start_postgres(self):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(self._folder, user)
        create = [self._programs / "initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "-N"]
        subprocess.run(
            [*create, "data"], cwd=self._folder, user=user, check=True, capture_output=True
        )
        settings = "wal_level=logical", "fsync=off", "unix_socket_directories="
        command = [self._programs / "postgres", "-D", "data", "-h", self._host, "-p", self._port]
        self._start([*command, *(f"--{s}" for s in settings)], signal.SIGQUIT, user=user)
        self.wait_until(lambda: self._psql("SELECT 1").returncode == 0)

    def _start_connect(self, jars, address):
        worker = {
            "bootstrap.servers": self._kafka,
            "key.converter": JSON,
            "value.converter": JSON,
            "offset.storage.file.filename": "offsets",
            "listeners": f"http://{address}",
            "plugin.discovery": "service_load",
        }
        files = {"worker": worker}
        for prefix, own in self._connectors.items():
            files[prefix] = {
                **dict.fromkeys(("name", "topic.prefix", "slot.name", "publication.name"), prefix),
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "plugin.name": "pgoutput",
                "database.hostname": self._host,
                "database.port": self._port,
                "database.user": "postgres",
                "database.dbname": "postgres",
                "signal.data.collection": "public.signals",
                "poll.interval.ms": 50,
                "topic.creation.default.partitions": 1,
                "topic.creation.default.replication.factor": 1,
            } | own
        for name, properties in files.items():
            lines = (f"{key}={value}\n" for key, value in properties.items())
            (self._folder / name).write_text("".join(lines))
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        self._start([*JAVA, "-cp", jars / "*", main, *files], signal.SIGKILL)
        streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
        self.wait_until(lambda: int(self.sql(streaming)) == len(self._connectors))


def _postgres_programs():
    """Debian keeps the server's programs off the PATH."""
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(folders))):
        pytest.skip("starting Debezium needs PostgreSQL's server")
    return Path(initdb).resolve().parent

"""A real schema registry on loopback: Apicurio, which speaks Confluent's API. And a stand-in."""

import json
import subprocess
import tarfile
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.kafka_server import CACHE, START_SECONDS, free_addresses, require

VERSION = "2.3.1.Final"


class RegistryServer:
    def __enter__(self):
        require("java")
        host, port = (address := free_addresses(1)[0]).split(":")
        self.url = f"http://{address}/apis/ccompat/v6"
        options = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        options += [f"-Dquarkus.http.host={host}", f"-Dquarkus.http.port={port}"]
        jar = _unpacked() / f"apicurio-registry-app-{VERSION}-runner.jar"
        self._process = subprocess.Popen(["java", *options, "-jar", jar], stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), urllib.request.urlopen(f"{self.url}/subjects", timeout=10):
                return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError("the registry did not start")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


def _unpacked():
    if not (folder := CACHE / f"registry-{VERSION}").exists():
        require("mvn")
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            fetch = ["mvn", "-B", "-q", "dependency:copy", artifact, f"-DoutputDirectory={scratch}"]
            subprocess.run(fetch, cwd=scratch, check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(scratch, "all"), filter="data")
            with suppress(OSError):  # another test process has finished first
                Path(scratch, "all").rename(folder)
    return folder


class StandIn:
    """Answers as Confluent's source says that its registry does, for `web_service`.

    An old one gives descriptors only by id. `lacks(path)` says when it has yet to catch up.
    """

    def __init__(self, is_old=False):
        self.asked, self.lacks, self._is_old, self._held = [], lambda path: False, is_old, []

    def add(self, number, subject, text, kind="AVRO", serialized=None, references=()):
        version = 1 + sum(each["subject"] == subject for each, _ in self._held)
        about = {"id": number, "subject": subject, "version": version, "schema": text}
        about["references"] = [{"name": n, "subject": n, "version": 1} for n in references]
        self._held.append((about | ({} if kind == "AVRO" else {"schemaType": kind}), serialized))

    def __call__(self, target, headers, body):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        self.asked.append(target)
        if path == "/schemas/types":
            return 200, ["AVRO", "JSON", "PROTOBUF"]
        match [*map(unquote, path.split("/")[1:])]:
            case ["schemas", "ids", number, *more]:
                held = [each for each in self._held if each[0]["id"] == int(number)]
                in_context = f":{query.get('subject')}"
                found = [each for each in held if each[0]["subject"].endswith(in_context)]
                found = found or [each for each in held if each[0]["subject"][0] != ":"]
                listed = more and [{n: s[n] for n in ("subject", "version")} for s, _ in found]
            case ["subjects", subject, "versions", *version]:
                found = [each for each in self._held if each[0]["subject"] == subject]
                listed = not version and [about["version"] for about, _ in found]
                found = found[int(version[0]) - 1 :] if version else found
                query = {} if self._is_old else query
        if not found or self.lacks(path):
            return 404, {"error_code": 40403, "message": "Schema not found"}
        about, serialized = found[0]
        if listed or "format" not in query:
            return 200, listed or about
        return (200, about | {"schema": serialized}) if serialized else (500, {"error_code": 500})


@contextmanager
def web_service(answer, tls=None):
    """`answer(path, headers, body)` gives a status and a value for JSON. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, value = answer(self.path, self.headers, body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text := json.dumps(value).encode())))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

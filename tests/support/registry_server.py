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

"""A read-only web server in a thread, on loopback unless it is told otherwise."""

import ipaddress
import logging
import re
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from streamreg.errors import SettingsError

log = logging.getLogger("streamreg.views.serving")

_HOST = r"\[(?P<six>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+)"
_ADDRESS = re.compile(rf"(?:(?:{_HOST}):)?(?P<port>[0-9]{{1,5}})", re.ASCII)
_HOST_HEADER = re.compile(rf"(?:{_HOST})(?::[0-9]+)?")
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "frame-ancestors 'none'"),
]


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a connection failed", exc_info=True)  # such as one that sent nothing


class _Handler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """Requests come every second, and are not worth a line."""


@contextmanager
def serving(application: WSGIApplication, address: str) -> Iterator[str]:
    """Listens at `[HOST:]PORT`, where port 0 is any free one, and yields the URL."""
    if not (match := _ADDRESS.fullmatch(address)) or int(match["port"]) > 65535:
        raise SettingsError(f"{address!r} is no place to listen: give PORT or HOST:PORT")
    host = match["six"] or match["name"] or "127.0.0.1"
    try:
        server = _Server(host, int(match["port"]))
    except OSError as error:
        raise SettingsError(
            f"cannot listen at {address}: {error.strerror}; choose another address"
        ) from None
    with server:
        private = _is_loopback(str(server.server_address[0]))
        server.set_app(_guarded(application, host.lower() if private else None))
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if match['six'] else host}:{server.server_port}/"
        finally:
            server.shutdown()


def respond(
    start: StartResponse, status: HTTPStatus, body: bytes, kind: str = "text/plain"
) -> list[bytes]:
    headers = [("Content-Type", f"{kind}; charset=utf-8"), *_HEADERS]
    start(f"{status.value} {status.phrase}", headers)
    return [body]


def _guarded(application: WSGIApplication, private_host: str | None) -> WSGIApplication:
    def guarded(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        match = _HOST_HEADER.fullmatch(request.get("HTTP_HOST", "localhost").lower())
        host = (match["six"] or match["name"]) if match else ""
        # A web site can point a name of its own at loopback, and then read what answers there.
        if private_host and host not in (private_host, "localhost") and not _is_loopback(host):
            return respond(start, HTTPStatus.FORBIDDEN, b"ask for this page as localhost\n")
        if request["REQUEST_METHOD"] != "GET":
            return respond(start, HTTPStatus.METHOD_NOT_ALLOWED, b"this server is read-only\n")
        return application(request, start)

    return guarded


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

"""A read-only web server in a thread, on loopback unless it is told otherwise."""

import ipaddress
import logging
import os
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
from streamreg.listening.connections import Doorway

log = logging.getLogger("streamreg.views.serving")

_HOST = r"\[(?P<six>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+)"
_ADDRESS = re.compile(rf"(?:(?:{_HOST}):)?(?P<port>[0-9]{{1,5}})", re.ASCII)
_HOST_HEADER = re.compile(rf"(?:{_HOST})(?::[0-9]+)?")
_BACKLOG, _MOST_THREADS = 2048, 128
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "frame-ancestors 'none'"),
]


class Listener:
    """A socket that listens at `[HOST:]PORT`, where port 0 is any free one."""

    def __init__(self, address: str, most_connections: int) -> None:
        if not (match := _ADDRESS.fullmatch(address)) or int(match["port"]) > 65535:
            raise SettingsError(f"{address!r} is no place to listen: give PORT or HOST:PORT")
        self._host = host = match["six"] or match["name"] or "127.0.0.1"
        family = socket.AF_INET6 if match["six"] else socket.AF_INET
        try:
            plain = socket.create_server(
                (host, int(match["port"])), family=family, backlog=_BACKLOG
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise SettingsError(
                f"cannot listen at {address}: {cause}; choose another address"
            ) from None
        self.socket = Doorway(plain, most_connections)
        bound, self.port = self.socket.getsockname()[:2]
        self.is_private = _is_loopback(bound)
        self.url = f"http://{f'[{host}]' if match['six'] else host}:{self.port}/"

    def answers_to(self, host_header: str) -> bool:
        """A web site can point a name of its own at loopback, and then read what answers there."""
        match = _HOST_HEADER.fullmatch(host_header.lower())
        host = (match["six"] or match["name"]) if match else ""
        return (
            not self.is_private or host in (self._host.lower(), "localhost") or _is_loopback(host)
        )


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener.socket.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.server_name, self.server_port = listener.socket, "", listener.port
        self._doorway = listener.socket
        self.setup_environ()

    def service_actions(self) -> None:
        self._doorway.sweep()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a connection failed", exc_info=True)  # such as one that sent nothing


class _Handler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Requests come every second, and are not worth a line."""


@contextmanager
def serving(application: WSGIApplication, address: str) -> Iterator[str]:
    """Yields the URL."""
    listener = Listener(address, _MOST_THREADS)
    with _Server(listener) as server:
        server.set_app(_guarded(application, listener))
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield listener.url
        finally:
            server.shutdown()


def respond(
    start: StartResponse, status: HTTPStatus, body: bytes, kind: str = "text/plain"
) -> list[bytes]:
    headers = [("Content-Type", f"{kind}; charset=utf-8"), *_HEADERS]
    start(f"{status.value} {status.phrase}", headers)
    return [body]


def _guarded(application: WSGIApplication, listener: Listener) -> WSGIApplication:
    def guarded(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if not listener.answers_to(request.get("HTTP_HOST", "localhost")):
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

"""Both servers, among clients that hold connections and ask for nothing."""

import http.client
import os
import resource
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import pytest

from streamreg.listening import connections
from streamreg.listening.http_server import Listener, respond, serving
from streamreg.service.api import Api
from streamreg.service.server import running

HALVES = (
    b"",
    b"GET /live HTTP/1.1\r\nHost: loc",
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
)


@contextmanager
def service():
    listener = Listener("0", 10_000)
    api = Api(None, listener.answers_to)
    with listener.socket, running(api.application, listener, threading.Event()):
        yield listener.port


@contextmanager
def pages():
    with serving(lambda _, start: respond(start, HTTPStatus.OK, b"hello"), "0") as url:
        yield int(url.rstrip("/").rpartition(":")[2])


both = pytest.mark.parametrize("server", [service, pages])


def client(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60))


def status(connection):
    connection.request("GET", "/live")
    with connection.getresponse() as response:
        response.read()
        return response.status


def holding(stack, port, sent):
    held = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
    held.sendall(sent)
    return held


def wait_for_its_end(held):
    with suppress(ConnectionError):
        while held.recv(4096):
            pass


@both
def test_answers_do_not_wait_for_acknowledgements(server, monkeypatch):
    delays, note = [], connections.Doorway.note_answer

    def noting(doorway, connection):
        delays.append(not connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
        note(doorway, connection)

    monkeypatch.setattr(connections.Doorway, "note_answer", noting)
    with server() as port, client(port) as connection:
        assert status(connection) == 200
    assert delays and not any(delays)


@both
def test_a_request_that_never_comes_is_hung_up_on(server, monkeypatch):
    with server() as port, client(port) as regular, ExitStack() as stack:
        assert status(regular) == 200
        monkeypatch.setattr(connections, "FIRST_SECONDS", 0.2)
        for held in [holding(stack, port, half) for half in HALVES]:
            wait_for_its_end(held)
        monkeypatch.undo()
        assert status(regular) == 200


@pytest.mark.parametrize("half", HALVES[1:])
def test_so_is_half_of_a_later_request(half, monkeypatch):
    with service() as port, client(port) as connection:
        assert status(connection) == 200
        connection.sock.sendall(half)
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.2)
        wait_for_its_end(connection.sock)


def test_half_a_request_leaves_no_traceback_when_the_service_stops(monkeypatch, caplog):
    monkeypatch.setattr("streamreg.service.server._GRACE_SECONDS", 0.1)
    with ExitStack() as stack, service() as port, client(port) as later:
        holding(stack, port, HALVES[2])
        assert status(later) == status(later) == 200
    assert "Cancel 1 running" in caplog.text and "Traceback" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("files_in_use", [0, 990])
@both
def test_more_idle_clients_than_files_shut_no_one_out(server, files_in_use, tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
    command = [
        sys.executable,
        "-m",
        "tests.listening.test_connections",
        server.__name__,
        str(files_in_use),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, stderr=log, **pipes) as process,
        client(port := int(process.stdout.readline())) as regular,
        ExitStack() as stack,
    ):
        assert status(regular) == 200
        for n in range(1100):
            holding(stack, port, HALVES[n % 3])
        with client(port) as newcomer:
            assert status(newcomer) == 200
        assert status(regular) == 200
    assert not (tmp_path / "log").read_text()


def test_regulars_that_fill_it_give_way_too():
    listener = Listener("0", 4)
    api = Api(None, listener.answers_to)
    with running(api.application, listener, threading.Event()), ExitStack() as stack:
        regulars = [stack.enter_context(client(listener.port)) for _ in range(6)]
        assert [*map(status, regulars)] == [200] * 6
        assert regulars[0].sock.recv(1) == b""
        assert status(regulars[2]) == 200


if __name__ == "__main__":  # a server with the usual limit of files, until its input ends
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    connections.FIRST_SECONDS = 600
    with globals()[sys.argv[1]]() as own_port:
        with client(own_port) as first:
            status(first)
        for _ in range(int(sys.argv[2])):
            os.open(os.devnull, os.O_RDONLY)
        print(own_port, flush=True)
        sys.stdin.read()

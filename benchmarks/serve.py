"""`serve`, against a server that echoes each request and shares no code with it."""

import gc
import http.client
import json
import multiprocessing
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

import polars as pl
import requests
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benchmarks import synthetic
from benchmarks.figures import ratio, spread
from streamreg import Producer
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.runtime.worker import Worker
from tests.support.broker_tools import eventually
from tests.support.command import command
from tests.support.kafka_server import free_addresses

ROWS, REQUESTS, CONNECTIONS, SECONDS = 5000, 500, 16, 1.5

Timed = Iterator[tuple[float, bytes]]  # each request's seconds, and its answer


def measure(repeats: int = 3) -> dict[str, Any]:
    """The median latency on one kept connection, by client; and requests a second on many."""
    records, found = synthetic.table(ROWS), defaultdict(lambda: defaultdict(list))
    bodies = records.drop("y").write_ndjson().encode().splitlines()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        broker = stack.enter_context(closing(connect(address := f"{folder}/b.db")))
        stack.enter_context(Producer("in", address)).send_many(records.to_dicts())
        Worker(broker, "w", "in", configure(target="y")).run(until_idle=True)
        places = _start(address, stack)
        for _ in range(repeats):
            for client, ask in CLIENTS.items():
                for name, place in places.items():
                    seconds, answers = zip(*ask(place, bodies[:REQUESTS]), strict=True)
                    found[f"{client}, ms"][name].append(1000 * statistics.median(seconds))
                means = pl.Series([json.loads(answer)["mean"] for answer in answers])
                if not (records["y"][:REQUESTS] - means).abs().mean() < 2 * synthetic.NOISE:
                    raise AssertionError(f"the answers to {client} are wrong")
            for name, place in places.items():
                found[_RATE][name].append(_rate(place, bodies))
    return {
        what: {name: spread(values) for name, values in own.items()}
        | {"serve / echo": ratio(own["serve"], own["echo"], 0.6 if what == _RATE else "at most 2")}
        for what, own in found.items()
    }


def _start(address: str, stack: ExitStack) -> dict[str, str]:
    places = dict(zip(("echo", "serve"), free_addresses(2), strict=True))
    echo = multiprocessing.get_context("spawn").Process(target=_echo, args=[places["echo"]])
    echo.start()
    stack.callback(echo.kill)
    serve = command("serve", "--name=w", f"--broker={address}", f"--listen={places['serve']}")
    stack.callback(stack.enter_context(subprocess.Popen(serve, stderr=subprocess.DEVNULL)).kill)
    for place in places.values():
        eventually(lambda place=place: _answers(place), 300)
    return places


def _answers(place: str) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(place)) as connection:
        connection.request("POST", "/predict", b"{}")
        return connection.getresponse().status == 200
    return False


def _echo(place: str) -> None:
    async def echo(request: Request) -> Response:
        return Response(await request.body(), media_type="application/json")

    host, port = place.split(":")
    listening = socket.create_server((host, int(port)))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
    application = Starlette(routes=[Route("/predict", echo, methods=["POST"])])
    gc.freeze()
    gc.set_threshold(200_000)  # as the streamreg command does
    lean = {"log_level": "error", "proxy_headers": False, "server_header": False}
    uvicorn.Server(uvicorn.Config(application, loop="asyncio", **lean)).run([listening])


def _by_http_client(place: str, bodies: list[bytes]) -> Timed:
    with closing(http.client.HTTPConnection(place)) as connection:
        for body in bodies:
            began = time.perf_counter()
            connection.request("POST", "/predict", body)
            answer = connection.getresponse().read()
            yield time.perf_counter() - began, answer


def _by_requests(place: str, bodies: list[bytes]) -> Timed:
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        for body in bodies:
            began = time.perf_counter()
            answer = session.post(f"http://{place}/predict", body).content
            yield time.perf_counter() - began, answer


def _by_curl(place: str, bodies: list[bytes]) -> Timed:
    each = "--noproxy", "*", "-w", r"\t%{time_total}\n", f"http://{place}/predict"
    options = [option for body in bodies for option in ("--next", "-d", body.decode(), *each)]
    for line in subprocess.check_output(["curl", "-s", *options[1:]]).splitlines():
        answer, seconds = line.split(b"\t")
        yield float(seconds), answer


CLIENTS = {"curl": _by_curl, "http.client": _by_http_client, "requests": _by_requests}
_RATE = f"requests a second, on {CONNECTIONS} connections"


def _rate(place: str, bodies: list[bytes]) -> float:
    """Each connection always has a request out."""
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
    asked, count = [head % (len(body), body) for body in bodies], 0
    host, port = place.split(":")
    with ExitStack() as stack:
        links = [
            stack.enter_context(socket.create_connection((host, int(port))))
            for _ in range(CONNECTIONS)
        ]
        for n, link in enumerate(links):
            link.sendall(asked[n])
        began = time.perf_counter()
        while time.perf_counter() - began < SECONDS:
            link, reply = links[count % CONNECTIONS], b""
            while not reply.endswith(b"}"):
                reply += link.recv(4096)
            if not reply.startswith(b"HTTP/1.1 200"):
                raise AssertionError(reply)
            link.sendall(asked[(count + CONNECTIONS) % ROWS])
            count += 1
    return count / SECONDS

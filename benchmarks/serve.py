"""`serve`, against a handler that echoes each request on the same server."""

import gc
import json
import multiprocessing
import socket
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benchmarks import synthetic
from benchmarks.figures import ratio, spread
from streamreg import LiveModel, Producer
from streamreg.brokers import connect
from streamreg.configure import configure
from streamreg.runtime.worker import Worker
from streamreg.service import server
from streamreg.service.api import Api
from streamreg.views.http_server import Listener

ROWS, CONNECTIONS, SECONDS = 5000, 16, 2


def measure(repeats: int = 3) -> dict[str, Any]:
    """Requests a second, of one record each."""
    records, rates = synthetic.table(ROWS), defaultdict(list)
    bodies = records.drop("y").write_ndjson().encode().splitlines()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        broker = stack.enter_context(closing(connect(address := f"{folder}/b.db")))
        stack.enter_context(Producer("in", address)).send_many(records.to_dicts())
        Worker(broker, "w", "in", configure(target="y")).run(until_idle=True)
        places = {"echo": _start(None, stack), "serve": _start(address, stack)}
        for _ in range(repeats + 1):
            for name, place in places.items():
                rate, row, answer = _load(place, bodies)
                rates[name].append(rate)
            if not abs(answer["mean"] - records["y"][row]) < 5 * synthetic.NOISE:
                raise AssertionError(f"the answer is wrong: {answer}")
    warm = {name: values[1:] for name, values in rates.items()}
    return {name: spread(values) for name, values in warm.items()} | {
        "serve / echo": ratio(warm["serve"], warm["echo"], 0.6)
    }


def _start(address: str | None, stack: ExitStack) -> tuple[str, int]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=_serve, args=(address, theirs))).start()
    stack.callback(process.kill)
    return ours.recv()


async def _echo(request: Request) -> Response:
    return Response(await request.body(), media_type="application/json")


def _serve(address: str | None, parent: Connection) -> None:
    listener = Listener("0")
    application = Starlette(routes=[Route("/predict", _echo, methods=["POST"])])
    if address:
        application = Api(LiveModel("w", address), None, listener.answers_to).application
    gc.freeze()
    gc.set_threshold(200_000)  # as the streamreg command does
    parent.send(listener.socket.getsockname())
    server.run(application, listener, threading.Event())


def _load(place: tuple[str, int], bodies: list[bytes]) -> tuple[float, int, Any]:
    """Each connection always has a request out. Returns the rate, and the last row and answer."""
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
    requests, count = [head % (len(body), body) for body in bodies], 0
    with ExitStack() as stack:
        links = [stack.enter_context(socket.create_connection(place)) for _ in range(CONNECTIONS)]
        for n, link in enumerate(links):
            link.sendall(requests[n])
        began = time.perf_counter()
        while time.perf_counter() - began < SECONDS:
            link, reply = links[count % CONNECTIONS], b""
            while not reply.endswith(b"}"):
                reply += link.recv(4096)
            if not reply.startswith(b"HTTP/1.1 200"):
                raise AssertionError(reply)
            link.sendall(requests[(count + CONNECTIONS) % ROWS])
            count += 1
    return count / SECONDS, (count - 1) % ROWS, json.loads(reply.partition(b"\r\n\r\n")[2])

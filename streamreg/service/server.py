"""Where the service listens, who may ask, and how it starts and stops."""

import gc
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamreg.errors import InputError, SettingsError
from streamreg.listening.connections import IDLE_SECONDS
from streamreg.listening.http_server import Listener
from streamreg.live_model import NoModelYet
from streamreg.predictor import Predictor
from streamreg.service.api import Api
from streamreg.service.recorder import Recorder

log = logging.getLogger("streamreg.serve")

_LEAST_TOKEN_LENGTH = 16
_GRACE_SECONDS = 5
_MOST_CONNECTIONS = 10_000
_OFFER_OF_HTTP2 = re.compile(rb"\r\n(?i:upgrade): *h2c(?=\r\n)")  # which no JSON can hold


class _Http(HttpToolsProtocol):
    def data_received(self, data: bytes) -> None:
        """Java's client offers HTTP/2 by default, and the parser would then skip the body."""
        super().data_received(_OFFER_OF_HTTP2.sub(b"", data) if b"h2c" in data else data)


def read_token(file: Path | None) -> str | None:
    """Never from the command line, which other users of the machine can see."""
    token = (
        file.read_text(encoding="utf-8-sig") if file else os.environ.get("STREAMREG_TOKEN") or None
    )
    if token is not None and len(token := token.strip()) < _LEAST_TOKEN_LENGTH:
        raise SettingsError(f"the token must have {_LEAST_TOKEN_LENGTH} characters or more")
    return token


def serve(
    connect: Callable[[float], Predictor],
    address: str,
    stop: threading.Event,
    *,
    token: str | None = None,
    is_open: bool = False,
    recorder: Recorder | None = None,
) -> None:
    """Until `stop` is set. `connect` is given the seconds that it may wait for a first model."""
    listener = Listener(address, _MOST_CONNECTIONS)
    with listener.socket, ExitStack() as afterwards:
        if not (listener.is_private or token or is_open):
            raise SettingsError(
                f"anyone who can reach {address} could use the model: set STREAMREG_TOKEN or"
                " --token-file, or else say --no-token"
            )
        api = Api(token, listener.answers_to)
        api.recorder = recorder
        with running(api.application, listener, stop):  # at once, since probes must be answered
            if model := _first_model(connect, stop):
                _compile(afterwards.enter_context(model))
                gc.freeze()  # or each full collection would walk all that the imports made
                api.model = model
                log.info("serving %s at %spredict", model.name, listener.url)
                while not stop.wait(0.2):
                    pass


@contextmanager
def running(application: ASGIApp, listener: Listener, stop: threading.Event) -> Iterator[None]:
    """In a thread, so that the signals stay the caller's. If that thread ends, `stop` is set."""

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            listener.socket.sweep()
            return await super().on_tick(counter)

    def run() -> None:
        try:
            server.run([listener.socket])
        finally:
            stop.set()

    config = uvicorn.Config(
        application,
        loop="asyncio",  # uvloop, if installed, would accept connections behind the socket's back
        http=_Http,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",  # a client's mistakes are not worth a line each
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server, thread = Server(config), threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _first_model(connect: Callable[[float], Predictor], stop: threading.Event) -> Predictor | None:
    has_said = False
    while not stop.is_set():
        try:
            return connect(1.0)
        except NoModelYet as error:
            if not has_said:
                log.info("waiting, since %s", error)
            has_said = True
    return None


def _compile(model: Predictor) -> None:
    """Now, so that no request waits for it."""
    record = {model.settings.key: "any"} if model.settings.key else {}
    record |= {model.settings.actions: "any"} if model.settings.actions else {}
    for call in model.predict, model.explain:
        with suppress(InputError):
            call(record)

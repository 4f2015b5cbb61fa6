"""Where the service listens, who may ask, and how it starts and stops."""

import gc
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from streamreg.client import LiveModel, NoModelYet
from streamreg.errors import InputError, SettingsError
from streamreg.service.api import Api
from streamreg.views.http_server import Listener

log = logging.getLogger("streamreg.serve")

_LEAST_TOKEN_LENGTH = 16
_GRACE_SECONDS = 5


def read_token(file: Path | None) -> str | None:
    """Never from the command line, which other users of the machine can see."""
    token = (
        file.read_text(encoding="utf-8-sig") if file else os.environ.get("STREAMREG_TOKEN") or None
    )
    if token is not None and len(token := token.strip()) < _LEAST_TOKEN_LENGTH:
        raise SettingsError(f"the token must have {_LEAST_TOKEN_LENGTH} characters or more")
    return token


def serve(
    connect: Callable[[float], LiveModel],
    address: str,
    stop: threading.Event,
    *,
    token: str | None = None,
    is_open: bool = False,
) -> None:
    """Until `stop` is set. `connect` is given the seconds that it may wait for a first model."""
    listener = Listener(address)
    with listener.socket:
        if not (listener.is_private or token or is_open):
            raise SettingsError(
                f"anyone who can reach {address} could use the model: set STREAMREG_TOKEN or"
                " --token-file, or else say --no-token"
            )
        if model := _first_model(connect, stop):
            with model:
                _compile(model)
                gc.freeze()  # or each full collection would walk all that the imports made
                log.info("serving %s at %spredict", model.name, listener.url)
                run(Api(model, token, listener.answers_to).application, listener, stop)


def run(application: ASGIApp, listener: Listener, stop: threading.Event) -> None:
    config = uvicorn.Config(
        application,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's, which must be the one to hang up
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    # In a thread, so that the signals stay the caller's.
    thread = threading.Thread(target=server.run, args=[[listener.socket]], daemon=True)
    thread.start()
    while thread.is_alive() and not stop.wait(0.2):
        pass
    server.should_exit = True
    thread.join()


def _first_model(connect: Callable[[float], LiveModel], stop: threading.Event) -> LiveModel | None:
    has_said = False
    while not stop.is_set():
        try:
            return connect(1.0)
        except NoModelYet as error:
            if not has_said:
                log.info("waiting, since %s", error)
            has_said = True
    return None


def _compile(model: LiveModel) -> None:
    """Now, so that no request waits for it."""
    record = {model.settings.key: "any"} if model.settings.key else {}
    for call in model.predict, model.explain:
        with suppress(InputError):
            call(record)

"""The report's page, live from a worker's topics."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec

from streamreg.brokers.protocol import Broker
from streamreg.views.compose import compose
from streamreg.views.live.watch import Watch
from streamreg.views.page import document
from streamreg.views.serving import respond, serving


@contextmanager
def dashboard(broker: Broker, name: str, address: str) -> Iterator[str]:
    """Serves at `[HOST:]PORT` while it is entered, and yields the page's URL."""

    def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/":
            return respond(start, HTTPStatus.OK, page, "text/html")
        if request["PATH_INFO"] != "/view":
            return respond(start, HTTPStatus.NOT_FOUND, b"the dashboard is at /\n")
        key = parse_qs(request["QUERY_STRING"]).get("key", [""])[0]
        with one_at_a_time:  # so that many viewers take no more memory than one
            view = msgspec.json.encode(compose([watch.run(key)]))
        return respond(start, HTTPStatus.OK, view, "application/json")

    page, one_at_a_time = document(None), threading.Lock()
    with closing(Watch(broker, name)) as watch, serving(application, address) as url:
        yield url

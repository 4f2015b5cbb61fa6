"""`streamreg serve` in a thread, and requests to it."""

import http.client
import json
import threading
from contextlib import closing, contextmanager

from streamreg import LiveModel
from streamreg.service import server
from tests.support.broker_tools import eventually
from tests.support.kafka_server import free_addresses


@contextmanager
def serving(address, probe="/health", **options):
    listen, stop = free_addresses(1)[0], threading.Event()
    arguments = (lambda timeout: LiveModel("w", address, timeout=timeout)), listen, stop
    (thread := threading.Thread(target=server.serve, args=arguments, kwargs=options)).start()
    try:
        eventually(lambda: is_up(listen, probe))
        yield listen
    finally:
        stop.set()
        thread.join()


def is_up(listen, probe="/health"):
    try:
        return ask(listen, probe)[0] == 200
    except ConnectionError:
        return False


def ask(listen, path, body=None, **headers):
    body = json.dumps(body) if isinstance(body, dict | list) else body
    with closing(http.client.HTTPConnection(listen, timeout=120)) as http_:
        http_.request("GET" if body is None else "POST", path, body, headers)
        content = (response := http_.getresponse()).read().decode()
    is_json = response.headers["Content-Type"] == "application/json"
    return response.status, json.loads(content) if is_json else content

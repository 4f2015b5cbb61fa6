from http import HTTPStatus
from urllib.parse import urlsplit

import pytest

from streamreg.errors import SettingsError
from streamreg.listening.http_server import respond, serving
from tests.support.pages import fetch


def greeting(_, start):
    return respond(start, HTTPStatus.OK, b"hello")


@pytest.fixture(scope="module")
def url():
    with serving(greeting, "0") as url:
        yield url


def test_it_listens_on_loopback_and_only_answers_get(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    assert fetch(url) == (200, "hello")
    assert fetch(url, method="POST")[0] == fetch(url, method="DELETE")[0] == 405


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:8050", "[::1]:8050"])
def test_it_answers_to_the_names_of_loopback(url, host):
    assert fetch(url, Host=host) == (200, "hello")


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.example:80", "127.0.0.1.example", "a@localhost", ""]
)
def test_it_refuses_a_foreign_host_header(url, host):
    assert fetch(url, Host=host)[0] == 403


@pytest.mark.parametrize("address", ["", "http", "localhost", ":80", "70000", "a:b:80"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(SettingsError, match="PORT or HOST:PORT"), serving(greeting, address):
        pass


def test_a_port_in_use_is_named(url):
    port = str(urlsplit(url).port)
    with pytest.raises(SettingsError, match=f"cannot listen at {port}"), serving(greeting, port):
        pass

"""The web services beside a broker: asking one for JSON, and getting OAuth's tokens."""

import base64
import json
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

from streamreg.brokers.protocol import BrokerError, Unavailable
from streamreg.brokers.tls import trusting

_TIMEOUT_SECONDS, _MOST_BYTES = 10, 16 << 20
_PASSING = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS
_RENEWAL = 0.8  # of a token's life

TokenSource = Callable[[], tuple[str, float]]  # a token, and when it expires


class NotFound(BrokerError):
    """The service answers 404."""


def ask(
    what: str,
    url: str,
    headers: Mapping[str, str],
    tls: ssl.SSLContext | None = None,
    form: Mapping[str, str] | None = None,
) -> Any:
    """`what` names the service. No error repeats the URL's path or an answer: both hold secrets."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise BrokerError(f"the URL of {what} must begin with https:// or http://")
    service = f"{what} at {parts.netloc.rpartition('@')[2]}"
    request = Request(url, urlencode(form).encode() if form else None)
    for name, value in headers.items():
        request.add_unredirected_header(name, value)  # credentials stay with their own host
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS, context=tls) as answer:
            return json.loads(answer.read(_MOST_BYTES))
    except HTTPError as error:
        with error:
            code = error.code
        if code >= HTTPStatus.INTERNAL_SERVER_ERROR or code in _PASSING:
            raise Unavailable(f"{service} answers {code}") from None
        if code == HTTPStatus.NOT_FOUND:
            raise NotFound(f"{service} answers 404: check the URL's path") from None
        raise BrokerError(f"{service} answers {code}: check the credentials") from None
    except (OSError, HTTPException) as error:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            raise BrokerError(
                f"TLS with {service} failed: check ssl.ca.location, the host's name, and any"
                f" client certificate ({cause.reason})"
            ) from None
        raise Unavailable(f"cannot reach {service}: {type(cause).__name__}") from None
    except ValueError:
        raise BrokerError(f"{service} does not answer in JSON: check the URL") from None


def basic(credentials: str) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


def client_credentials(
    url: str, client: str, secret: str, scope: str | None, authorities: str
) -> TokenSource:
    """The grant of RFC 6749, section 4.4. `authorities` are trusted beside the system's."""
    tls = trusting(authorities)

    def fetch() -> tuple[str, float]:
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        answer = ask("the token endpoint", url, basic(f"{client}:{secret}"), tls, form)
        if not isinstance(answer, dict) or "access_token" not in answer:
            raise BrokerError("the token endpoint answers without an access_token: check its URL")
        return answer["access_token"], time.time() + float(answer.get("expires_in", 300))

    return fetch


class Tokens:
    """One token at a time, for any thread. An old one serves while its source is down."""

    def __init__(self, source: TokenSource) -> None:
        self._source, self._lock = source, threading.Lock()
        self._token, self._renewal, self.expiry = "", 0.0, 0.0

    def current(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renewal:
                try:
                    self._token, self.expiry = self._source()
                    self._renewal = now + _RENEWAL * (self.expiry - now)
                except Unavailable:
                    if now >= self.expiry:
                        raise
            return self._token

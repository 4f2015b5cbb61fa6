"""OAuth on confluent-kafka, which hides a failure to get a token behind a time-out."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from streamreg.brokers import tls, web
from streamreg.brokers.kafka import oauth
from streamreg.brokers.kafka.settings import KafkaSettings

_METHOD = f"{oauth.PREFIX}method"


def with_tokens(settings: KafkaSettings) -> dict[str, Any]:
    """The user's properties, with what librdkafka needs beside them to get its tokens."""
    given: dict[str, Any] = settings.properties
    if settings.oauth_callback:
        return given | {"oauth_cb": settings.oauth_callback}
    is_oauth = given.get("sasl.mechanism") == "OAUTHBEARER"
    if not is_oauth or given.get("enable.sasl.oauthbearer.unsecure.jwt") == "true":
        return given
    # Other properties are for the grants that only librdkafka has.
    if {name for name in given if name.startswith(oauth.PREFIX)} <= oauth.PROPERTIES:
        tokens = web.Tokens(oauth.grant(given))
        if not _is_jwt(tokens.current()):  # here, where a failure can say why
            return _by_callback(given, tokens)
    if authorities := tls.private_authorities(given):
        given = {name: value for name, value in given.items() if name not in tls.HTTPS_PROPERTIES}
        given["https.ca.pem"] = tls.with_the_systems(authorities)
    return {_METHOD: "oidc"} | given  # without which it never asks the endpoint


def _is_jwt(token: str) -> bool:
    """Whether librdkafka can read whose it is and when it expires, as it must for its own."""
    try:
        _, claims, _ = token.split(".")
        return {"sub", "exp"} <= set(json.loads(base64.urlsafe_b64decode(f"{claims}==")))
    except (ValueError, TypeError):
        return False


def _by_callback(given: Mapping[str, str], tokens: web.Tokens) -> dict[str, Any]:
    """Only where needed, since each client that has a callback sleeps a second as it starts."""
    extensions = oauth.extensions(given)
    ours = oauth.PROPERTIES | tls.HTTPS_PROPERTIES
    rest: dict[str, Any] = {name: value for name, value in given.items() if name not in ours}
    return rest | {"oauth_cb": lambda _: (tokens.current(), tokens.expiry, "", extensions)}

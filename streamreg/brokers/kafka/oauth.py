"""OAuth's grant of client credentials, under librdkafka's names for both clients."""

from collections.abc import Mapping

from streamreg.brokers import tls, web
from streamreg.brokers.protocol import BrokerError

PREFIX = "sasl.oauthbearer."
NEEDED = tuple(PREFIX + name for name in ("token.endpoint.url", "client.id", "client.secret"))
PROPERTIES = {*NEEDED, *(PREFIX + name for name in ("config", "extensions", "method", "scope"))}


def grant(given: Mapping[str, str]) -> web.TokenSource:
    for name in NEEDED:
        if name not in given:
            raise BrokerError(f"OAUTHBEARER needs the property {name}, or oauth_cb")
    url, client, secret = (given[name] for name in NEEDED)
    scope, authorities = given.get(f"{PREFIX}scope"), tls.private_authorities(given)
    return web.client_credentials(url, client, secret, scope, authorities)


def extensions(given: Mapping[str, str]) -> dict[str, str]:
    pairs = (
        pair.partition("=") for pair in given.get(f"{PREFIX}extensions", "").split(",") if pair
    )
    return {name.strip(): value.strip() for name, _, value in pairs}

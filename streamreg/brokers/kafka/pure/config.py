"""Kafka's dotted properties, as kafka-python's keyword arguments."""

from typing import Any

from kafka import KafkaConsumer, KafkaProducer

from streamreg.brokers import tls
from streamreg.brokers.kafka import oauth
from streamreg.brokers.kafka.pure import sasl
from streamreg.brokers.kafka.settings import MECHANISMS, RESERVED, KafkaSettings
from streamreg.brokers.properties import integer
from streamreg.brokers.protocol import BrokerError
from streamreg.errors import suggestion

_DEFAULTS = KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
_NUMBERS = {name for name, default in _DEFAULTS.items() if type(default) is int}
_NUMBERS |= {"receive_buffer_bytes", "send_buffer_bytes"}
_FLAGS = {name for name, default in _DEFAULTS.items() if type(default) is bool}
_TEXTS = {
    "client_dns_lookup",
    "client_id",
    "client_rack",
    "compression_type",
    "proxy_url",
    "sasl_kerberos_domain_name",
    "sasl_kerberos_service_name",
    "sasl_mechanism",
    "security_protocol",
}
_ARGUMENTS = {
    name.replace("_", "."): name for name in _NUMBERS | _FLAGS | _TEXTS if name[:4] != "ssl_"
} | {
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
}
_OUR_OWN = tls.PROPERTIES | tls.HTTPS_PROPERTIES | oauth.PROPERTIES


class _Secret(str):
    """The admin client logs its whole configuration."""

    def __repr__(self) -> str:
        return "'***'"


def arguments(settings: KafkaSettings) -> dict[str, Any]:
    """For all kinds of client together: each takes those that it knows."""
    given = settings.properties
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name in _OUR_OWN:
            continue
        if name not in _ARGUMENTS:
            known = (_ARGUMENTS.keys() | _OUR_OWN) - RESERVED.keys()
            raise BrokerError(f"kafka-python has no property {name!r}{suggestion(name, known)}")
        argument = _ARGUMENTS[name]
        if argument in _NUMBERS:
            found[argument] = integer(given, name, 0, least=0)
        elif argument in _FLAGS:
            if value.lower() not in ("true", "false"):
                raise BrokerError(f"the property {name} must be true or false")
            found[argument] = value.lower() == "true"
        elif name in ("sasl.password", "proxy.url"):
            found[argument] = _Secret(value)
        else:
            found[argument] = None if (name, value) == ("compression.type", "none") else value
    if (mechanism := given.get("sasl.mechanism")) not in (None, *MECHANISMS):
        raise BrokerError(f"with kafka-python, sasl.mechanism is one of {', '.join(MECHANISMS)}")
    if mechanism == "OAUTHBEARER":
        found["sasl_oauth_token_provider"] = sasl.TokenProvider(settings)
    if mechanism == "AWS_MSK_IAM":
        sasl.require_aws_identity()
    if given["security.protocol"].endswith("SSL"):
        found["ssl_context"] = tls.context(given)
    return found

"""Kafka's dotted properties, as kafka-python's keyword arguments."""

import ssl
from collections.abc import Mapping
from typing import Any

from kafka import KafkaConsumer, KafkaProducer

from streamreg.brokers.kafka.settings import PASSWORD_MECHANISMS, RESERVED, KafkaSettings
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
_TLS = {
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
}


class _Secret(str):
    """The admin client logs its whole configuration."""

    def __repr__(self) -> str:
        return "'***'"


def arguments(settings: KafkaSettings) -> dict[str, Any]:
    """For all kinds of client together: each takes those that it knows."""
    given = settings.properties
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name in _TLS:
            continue
        if name not in _ARGUMENTS:
            known = (_ARGUMENTS.keys() | _TLS) - RESERVED.keys()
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
    if given.get("sasl.mechanism") not in (None, "GSSAPI", *PASSWORD_MECHANISMS):
        raise BrokerError(
            f"with kafka-python, sasl.mechanism is one of GSSAPI, {', '.join(PASSWORD_MECHANISMS)}"
        )
    if given["security.protocol"].endswith("SSL"):
        try:
            found["ssl_context"] = _tls_context(given)
        except OSError as error:
            raise BrokerError(
                "cannot load the TLS files: check that they are PEM, and ssl.key.password"
                f" ({settings.redact(str(error))})"
            ) from None
    return found


def _tls_context(given: Mapping[str, str]) -> ssl.SSLContext:
    """Built here, since the client would hide a bad file behind a time-out."""
    context = ssl.create_default_context(cafile=given.get("ssl.ca.location"))
    context.check_hostname = given.get("ssl.endpoint.identification.algorithm") != "none"
    if certificate := given.get("ssl.certificate.location"):
        # With no password at all, OpenSSL would prompt for one.
        password = given.get("ssl.key.password", "")
        context.load_cert_chain(certificate, given.get("ssl.key.location"), password)
    if revoked := given.get("ssl.crl.location"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if ciphers := given.get("ssl.cipher.suites"):
        context.set_ciphers(ciphers)
    return context

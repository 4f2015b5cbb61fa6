"""TLS from Kafka's `ssl.*` properties, for the clients that Python's own `ssl` serves."""

import ssl
from collections.abc import Mapping

from streamreg.brokers.protocol import BrokerError

PROPERTIES = {
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
}


def context(given: Mapping[str, str]) -> ssl.SSLContext:
    """Built ahead, since a client would hide a bad file behind a time-out."""
    try:
        made = ssl.create_default_context(cafile=given.get("ssl.ca.location"))
        made.check_hostname = given.get("ssl.endpoint.identification.algorithm") != "none"
        if certificate := given.get("ssl.certificate.location"):
            # With no password at all, OpenSSL would prompt for one.
            password = given.get("ssl.key.password", "")
            made.load_cert_chain(certificate, given.get("ssl.key.location"), password)
        if revoked := given.get("ssl.crl.location"):
            made.load_verify_locations(revoked)
            made.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if ciphers := given.get("ssl.cipher.suites"):
            made.set_ciphers(ciphers)
    except OSError as error:
        raise BrokerError(
            f"cannot load the TLS files: check that they are PEM, and ssl.key.password ({error})"
        ) from None
    return made

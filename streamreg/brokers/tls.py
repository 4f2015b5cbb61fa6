"""TLS from Kafka's `ssl.*` properties, for the clients that Python's own `ssl` serves."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path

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
HTTPS_PROPERTIES = {"https.ca.location", "https.ca.pem"}
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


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


def private_authorities(given: Mapping[str, str]) -> str:
    """In PEM, those that a token endpoint may rely on beside the system's.

    They include the broker's, since one company's authority usually signs for both.
    """
    texts = [given.get(f"{layer}.ca.pem", "") for layer in ("ssl", "https")]
    for name in "ssl.ca.location", "https.ca.location":
        if given.get(name, "probe") != "probe":  # librdkafka's word for the system's
            try:
                texts.append(_text_at(Path(given[name]).expanduser()))
            except OSError as error:
                raise BrokerError(
                    f"cannot open the file that {name} names: {error.strerror}"
                ) from None
    return _certificates(texts)


def with_the_systems(authorities: str) -> str:
    """For a client that takes one list, in place of its own."""
    system = ssl.get_default_verify_paths()
    places = [Path(place) for place in (system.cafile, system.capath) if place]
    return _certificates([authorities, *map(_text_at, places)])


def trusting(authorities: str) -> ssl.SSLContext:
    """Those, and the system's."""
    made = ssl.create_default_context()
    try:
        if authorities:
            made.load_verify_locations(cadata=authorities)
    except ssl.SSLError as error:
        raise BrokerError(
            f"cannot load the authorities: check that they are PEM ({error})"
        ) from None
    return made


def _text_at(place: Path) -> str:
    """Of a file, or of those in a folder that can be read."""
    if not place.is_dir():
        return place.read_text("latin-1")
    files = [file for file in place.iterdir() if file.is_file() and os.access(file, os.R_OK)]
    return "".join(map(_text_at, files))


def _certificates(texts: list[str]) -> str:
    return "".join(f"{found}\n" for found in dict.fromkeys(_CERTIFICATE.findall("".join(texts))))

"""A client of Confluent's API for schema registries."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from streamreg.brokers import tls, web
from streamreg.brokers.properties import gather
from streamreg.brokers.protocol import BrokerError, Unavailable
from streamreg.errors import SettingsError, suggestion
from streamreg.formats import framing
from streamreg.formats.framing import WriterSchema

ENVIRONMENT_PREFIX = "STREAMREG_REGISTRY_"
_BEARER = "bearer.auth."
_GRANT = "issuer.endpoint.url", "client.id", "client.secret"
_ROUTING = {
    "logical.cluster": "target-sr-cluster",
    "identity.pool.id": "Confluent-Identity-Pool-Id",
}
_PROPERTIES = {"basic.auth.user.info", "basic.auth.credentials.source", *tls.PROPERTIES} | {
    _BEARER + name for name in (*_GRANT, *_ROUTING, "credentials.source", "scope", "token")
}
_MOST_REFERENCES = 500


class RegistryDown(Unavailable):
    """An outage to wait out."""


class Registry:
    """Confluent's API. The properties have the names that its own clients use."""

    def __init__(self, url: str, properties: Mapping[str, object]) -> None:
        given = gather(properties, os.environ, ENVIRONMENT_PREFIX)
        for name in given.keys() - _PROPERTIES:
            raise SettingsError(
                f"the registry has no property {name!r}{suggestion(name, _PROPERTIES)}"
            )
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise SettingsError("--schema-registry is a URL that begins with https:// or http://")
        user, _, host = parts.netloc.rpartition("@")
        self._url, self._tls = parts._replace(netloc=host).geturl().rstrip("/"), tls.context(given)
        bearer = {name.removeprefix(_BEARER): value for name, value in given.items()}
        self._headers = {header: bearer[n] for n, header in _ROUTING.items() if n in bearer}
        self._tokens: web.Tokens | None = None
        self._has_answered = False
        if user := given.get("basic.auth.user.info", unquote(user)):
            self._headers |= web.basic(user)
        elif "token" in bearer:
            self._headers["Authorization"] = f"Bearer {bearer['token']}"
        elif _GRANT[0] in bearer:
            issuer, client, secret = (bearer.get(name, "") for name in _GRANT)
            authorities = tls.private_authorities(given)
            grant = web.client_credentials(issuer, client, secret, bearer.get("scope"), authorities)
            self._tokens = web.Tokens(grant)

    def fetch(self, identity: str, subject: str | None = None) -> WriterSchema | None:
        """None if the registry does not know it, or a schema that it refers to.

        An id is unique only within a context, and the `subject` tells the registry which.
        """
        for query in ({"subject": subject}, {}) if subject else ({},):
            with suppress(web.NotFound):
                return self._bundled(identity, query)
        try:
            self._get("schemas/types")
        except web.NotFound as error:  # the URL is not a registry's, or not for now
            raise (RegistryDown(str(error)) if self._has_answered else error) from None
        return None

    def subjects_of(self, identity: str, subject: str) -> set[str]:
        """Those under which the schema is registered, without their contexts."""
        found = self._listed(f"schemas/ids/{identity}/versions", subject=subject, deleted="true")
        return {_split(each.get("subject", ""))[1] for each in found if isinstance(each, dict)}

    def has_subject(self, subject: str) -> bool:
        return bool(self._listed(f"subjects/{quote(subject, '')}/versions"))

    def _listed(self, path: str, **query: str) -> list[Any]:
        """Empty if the registry does not tell, since one may let us read only schemas by id."""
        try:
            found = self._get(path, **query)
        except RegistryDown:
            raise
        except BrokerError:
            return []
        return found if isinstance(found, list) else []

    def _bundled(self, identity: str, query: Mapping[str, str]) -> WriterSchema:
        path = f"schemas/{'ids' if identity.isdecimal() else 'guids'}/{identity}"

        def bundled(found: Any, **form: str) -> WriterSchema:
            sources: dict[str, str] = {}
            self._add_references(found, sources, set(), form)
            sources[f"schema-{identity}.proto"] = found["schema"]
            return framing.bundled((found.get("schemaType") or "avro").lower(), sources)

        try:
            found = self._get(path, **query)
            if found.get("schemaType") != "PROTOBUF":
                return bundled(found)
            # The registry's own reading, as protoc refuses some text that it takes. Older ones
            # fail if this format is asked of another type, and other makers' ignore it.
            form = {"format": "serialized"}
            try:
                read = bundled(self._get(path, **query, **form), **form)
            except BrokerError as error:
                if (read := bundled(found)).kind == "unusable":  # so it is worth asking again
                    raise web.NotFound(str(error)) from None
            return bundled(found) if read.kind == "unusable" else read
        except (AttributeError, KeyError, TypeError):
            return WriterSchema("unusable", "the registry's answer holds no schema")

    def _add_references(
        self, schema: Any, sources: dict[str, str], seen: set[str], form: Mapping[str, str]
    ) -> None:
        """Each after those that it refers to."""
        for reference in schema.get("references") or ():
            if reference["name"] not in seen and len(seen) < _MOST_REFERENCES:
                seen.add(reference["name"])
                context, subject = _split(str(reference["subject"]))
                subject = (context or _split(schema.get("subject") or "")[0]) + subject
                path = (
                    f"subjects/{quote(subject, '')}/versions/{quote(str(reference['version']), '')}"
                )
                found = self._get(path, deleted="true", **form)
                self._add_references(found, sources, seen, form)
                sources[reference["name"]] = found["schema"]

    def _get(self, path: str, **query: str) -> Any:
        try:
            token = {"Authorization": f"Bearer {self._tokens.current()}"} if self._tokens else {}
            url = f"{self._url}/{path}?{urlencode(query)}".removesuffix("?")
            answer = web.ask("the schema registry", url, self._headers | token, self._tls)
        except Unavailable as error:
            raise RegistryDown(str(error)) from None
        self._has_answered = True
        return answer


def _split(subject: str) -> tuple[str, str]:
    """Its context, which is written `:.NAME:`, and the rest."""
    end = subject.find(":", 1) + 1 if subject.startswith(":.") else 0
    return subject[:end], subject[end:]

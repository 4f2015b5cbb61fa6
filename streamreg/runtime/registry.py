"""Where writers' schemas come from: a schema registry, or a file."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from streamreg.brokers import tls, web
from streamreg.brokers.properties import gather
from streamreg.brokers.protocol import Unavailable
from streamreg.compiled import Floats
from streamreg.errors import SettingsError, suggestion
from streamreg.features.schema import Schema
from streamreg.formats import framing
from streamreg.formats.framing import FILE, Schemas, WriterSchema
from streamreg.formats.messages import event_times
from streamreg.message import Message
from streamreg.runtime.partition_queue import Dating
from streamreg.settings import KEY, Settings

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
_UNKNOWN_SECONDS, _MOST_UNKNOWN = 10.0, 10_000  # for which an id is not asked about again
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
        if user := given.get("basic.auth.user.info", unquote(user)):
            self._headers |= web.basic(user)
        elif "token" in bearer:
            self._headers["Authorization"] = f"Bearer {bearer['token']}"
        elif _GRANT[0] in bearer:
            issuer, client, secret = (bearer.get(name, "") for name in _GRANT)
            authorities = tls.private_authorities(given)
            grant = web.client_credentials(issuer, client, secret, bearer.get("scope"), authorities)
            self._tokens = web.Tokens(grant)

    def fetch(self, identity: str) -> WriterSchema | None:
        """None if the registry does not know it."""
        try:
            found = self._get(f"schemas/{'ids' if identity.isdecimal() else 'guids'}/{identity}")
        except web.NotFound:
            self._get("schemas/types")  # which raises if the URL is not a registry's
            return None
        sources: dict[str, str] = {}
        try:
            self._add_references(found, sources, set())
            sources[f"schema-{identity}.proto"] = found["schema"]
        except (web.NotFound, KeyError, TypeError):
            return WriterSchema("unusable", "the registry lacks it, or a schema that it refers to")
        return framing.bundled((found.get("schemaType") or "avro").lower(), sources)

    def _add_references(self, schema: Any, sources: dict[str, str], seen: set[str]) -> None:
        """Each after those that it refers to."""
        for reference in schema.get("references") or ():
            if reference["name"] not in seen and len(seen) < _MOST_REFERENCES:
                seen.add(reference["name"])
                subject, version = (quote(str(reference[n]), "") for n in ("subject", "version"))
                found = self._get(f"subjects/{subject}/versions/{version}?deleted=true")
                self._add_references(found, sources, seen)
                sources[reference["name"]] = found["schema"]

    def _get(self, path: str) -> Any:
        try:
            token = {"Authorization": f"Bearer {self._tokens.current()}"} if self._tokens else {}
            url = f"{self._url}/{path}"
            return web.ask("the schema registry", url, self._headers | token, self._tls)
        except Unavailable as error:
            raise RegistryDown(str(error)) from None


class SchemaSource:
    """Every schema that this process has met. The registry is asked only for new ids."""

    def __init__(
        self,
        registry: str | None = None,
        file: str | os.PathLike[str] | None = None,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        if registry and file:
            raise SettingsError("--schema is for messages without a registry: give just one")
        self._registry = Registry(registry, properties or {}) if registry else None
        self.known = {FILE: framing.read_schema_file(os.fspath(file))} if file else {}
        self._unknown: dict[str, float] = {}

    def remember(self, schemas: Schemas) -> None:
        self.known = {**schemas, **self.known}

    def needed(self, messages: Sequence[Message], had: Schemas, keys: bool) -> Schemas:
        """What a reader that `had` some schemas lacks for these messages, as far as it is known."""
        if not (self._registry or self.known):
            return {}
        ids = sorted(framing.ids_in(messages, keys) - had.keys())
        for identity in ids:
            self._look_up(identity)
        found = {each: self.known[each] for each in (FILE, *ids) if each in self.known}
        return {each: schema for each, schema in found.items() if had.get(each) != schema}

    def dating(self, settings: Settings) -> Dating | None:
        """How to find the event times of messages, if they have any."""
        schema = Schema(settings)

        def dating(messages: Sequence[Message]) -> Floats:
            keys = (settings.time or "").startswith(KEY)
            return event_times(messages, schema, self.needed(messages, {}, keys))

        return dating if settings.time else None

    def _look_up(self, identity: str) -> None:
        now = time.monotonic()
        if not self._registry or identity in self.known or self._unknown.get(identity, 0) > now:
            return
        if schema := self._registry.fetch(identity):
            self.known[identity] = schema
            return
        if len(self._unknown) > _MOST_UNKNOWN:
            self._unknown.clear()
        self._unknown[identity] = now + _UNKNOWN_SECONDS

"""Where writers' schemas come from: a schema registry, or a file.

Timing decides only when a batch is read. All that bears on how it is read is among the schemas that
`needed` returns, which are saved with it.
"""

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence

from streamreg.compiled import Floats
from streamreg.errors import SettingsError
from streamreg.features.schema import Schema
from streamreg.formats import framing, json_records
from streamreg.formats.framing import FILE, KEY_HEADER, VALUE_HEADER, Schemas
from streamreg.formats.messages import event_times
from streamreg.message import Message
from streamreg.runtime.partition_queue import Dating
from streamreg.runtime.registry_api import Registry, RegistryDown
from streamreg.settings import KEY, Settings

log = logging.getLogger("streamreg.registry")

LAG_SECONDS = 60.0  # for which an id that the registry lacks is waited for
_PAUSES = 0.1, 0.3, 0.9  # before that counts as an outage
_UNKNOWN_SECONDS, _MOST_UNKNOWN = 10.0, 10_000  # for which an id is not asked about again
_LIKELY_IDS = range(1, 1 << 24)  # a registry counts them up


class RegistryLags(RegistryDown):
    """A replica learns of a schema after the producer that registered it does."""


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
        self.stop: threading.Event | None = None  # given one, a lag is waited out and not raised
        self._missed: dict[str, float] = {}  # since when each id is waited for
        self._unknown: dict[str, float] = {}  # until when an id, or a topic's keys, are let be
        self._patient_from = 0.0

    def remember(self, schemas: Schemas) -> None:
        """But for those that could not be used, which deserve another try."""
        self.known = {n: s for n, s in schemas.items() if s.kind != "unusable"} | self.known

    def needed(self, messages: Sequence[Message], had: Schemas, keys: bool) -> Schemas:
        """What a reader that `had` some schemas lacks for these messages, as far as it is known."""
        if not (self._registry or self.known):
            return {}
        while True:
            try:
                ids = self._of_values(messages) + (self._of_keys(messages) if keys else [])
                break
            except RegistryLags:
                if not self.stop or self.stop.wait(_PAUSES[-1]):
                    raise
        found = {each: self.known[each] for each in (FILE, *ids) if each in self.known}
        return {each: schema for each, schema in found.items() if had.get(each) != schema}

    def dating(self, settings: Settings) -> Dating | None:
        """How to find the event times of messages, if they have any."""
        schema = Schema(settings)

        def dating(messages: Sequence[Message]) -> Floats:
            keys = (settings.time or "").startswith(KEY)
            return event_times(messages, schema, self.needed(messages, {}, keys))

        return dating if settings.time else None

    def _of_values(self, messages: Sequence[Message]) -> list[str]:
        ids = framing.ids_in(messages)
        for identity in sorted(ids.keys() - self.known.keys()) if self._registry else ():
            message = ids[identity]
            payload = framing.unframed(message.value or b"", message.headers, VALUE_HEADER)[1]
            needs_it = not json_records.is_object(payload)
            self._look_up(identity, f"{message.topic}-value", may_wait=needs_it)
        return sorted(ids)

    def _of_keys(self, messages: Sequence[Message]) -> list[str]:
        """A key that begins with a zero byte may be framed, or just a number or a hash."""
        frames: dict[tuple[str, str, bool], Message] = {}
        for message in messages:
            if (key := message.key) and (message.headers or not key[0]):
                identity, payload = framing.unframed(key, message.headers, KEY_HEADER)
                if identity:
                    frames[message.topic, identity, framing.may_be_long(key, payload)] = message
        names = set()
        for (topic, identity, may_be_long), message in frames.items():
            if identity not in self.known:
                self._look_up_key(identity, f"{topic}-key", may_be_long)
            if identity in self.known:
                names.add(identity)
                if may_be_long:
                    names.add(self._judge_long_keys(identity, message))
        return sorted(names)

    def _look_up_key(self, identity: str, subject: str, may_be_long: bool) -> None:
        """A topic that has had a key of no schema is seldom asked about, and never waited for."""
        if not self._registry or self._is_let_be(subject):
            return
        may_wait = (
            subject not in self._unknown
            and (not identity.isdecimal() or int(identity) in _LIKELY_IDS)
            and (not may_be_long or self._registry.has_subject(subject))
        )
        self._look_up(identity, subject, may_wait=may_wait)
        if identity not in self.known:
            self._let_be(subject)

    def _judge_long_keys(self, identity: str, message: Message) -> str:
        """They are integers if the schema is another topic's. Returns the verdict's name."""
        name, subject = framing.verdict_name(message.topic, identity), f"{message.topic}-key"
        if self._registry and name not in self.known:
            subjects, own = self._registry.subjects_of(identity, subject), {subject}
            # A topic that was copied keeps the subjects of its source, which its values show.
            for of_value in filter(str.isdecimal, framing.ids_in([message])):
                sources = self._registry.subjects_of(of_value, f"{message.topic}-value")
                own |= {source.removesuffix("-value") + "-key" for source in sources}
            foreign = {each for each in subjects - own if each.endswith(("-key", "-value"))}
            self.known[name] = (
                framing.INTEGERS if foreign and foreign == subjects else framing.FRAMES
            )
            if self.known[name] == framing.INTEGERS:
                self._let_be(subject)
        return name

    def _look_up(self, identity: str, subject: str, *, may_wait: bool) -> None:
        """Each id is waited for once. After a wait in vain the job gets as long to work."""
        if not self._registry or self._is_let_be(identity):
            return
        waits = (
            may_wait and identity not in self._unknown and time.monotonic() >= self._patient_from
        )
        since = self._missed.pop(identity, None)  # so that an outage starts the wait again
        for pause in (0, *_PAUSES) if waits else (0,):
            time.sleep(pause)
            if schema := self._registry.fetch(identity, subject):
                self.known[identity] = schema
                return
        if waits:
            now = time.monotonic()
            if since is None:
                since = now
                log.warning(
                    "waiting up to %.0f s for the registry to know schema %s", LAG_SECONDS, identity
                )
            if now < since + LAG_SECONDS:
                self._missed[identity] = since
                raise RegistryLags(f"it does not know schema {identity} yet")
            self._patient_from = now + LAG_SECONDS
        self._let_be(identity)

    def _is_let_be(self, name: str) -> bool:
        return self._unknown.get(name, 0) > time.monotonic()

    def _let_be(self, name: str) -> None:
        if len(self._unknown) > _MOST_UNKNOWN:
            self._unknown.clear()
        self._unknown[name] = time.monotonic() + _UNKNOWN_SECONDS

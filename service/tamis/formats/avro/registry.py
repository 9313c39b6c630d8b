"""A cache of Schema Registry schemas and subjects. The schema of an id is immutable, so it never expires."""

import json
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from tamis.errors import RecordError, Unavailable
from tamis.formats.avro.client import Client
from tamis.formats.avro.reader import reader
from tamis.formats.avro.schema import AvroSchema, parse
from tamis.formats.avro.writer import Write, writer

REFRESH_SECONDS = 60.0
"""How long a subject's latest version is cached while records match it."""
RECHECK_SECONDS = 1.0
"""How long a response is cached when it would make a record fail."""
MISSES_PER_SECOND = 20


@dataclass(frozen=True)
class Registered:
    """A registered schema, with its compiled reader and writer."""

    id: int
    source: dict[str, Any]
    """The schema text and references, as the body of a lookup request."""
    read: Callable[[bytes, int], Any]
    write: Write


@dataclass
class _CachedSubject:
    """The cache entry for a subject: its latest schema, and which ids are known to be its versions."""

    latest: Registered
    fetched_at: float
    expires_at: float
    is_version: dict[int, bool] = field(default_factory=dict)


class Registry:
    """A caching view of the Schema Registry.

    Calls block, and raise Unavailable when they need something that the registry cannot currently provide.
    """

    def __init__(self, client: Client, clock: Callable[[], float] = time.monotonic) -> None:
        self.client, self._clock, self._lock = client, clock, threading.RLock()
        self._schemas: dict[int, Registered] = {}
        self._unusable: dict[int, str] = {}
        self._subjects: dict[str, _CachedSubject] = {}
        self._versions: dict[tuple[str, int], dict[str, Any]] = {}
        self._subject_ids: dict[str, tuple[float, set[int]]] = {}
        self._missed: set[int] = set()
        self._missed_since = -math.inf

    def schema(self, id: int, subject: str | None) -> Registered:
        """Return the schema with this id. Raises RecordError if there is no such Avro schema.

        `subject` is the subject that the id probably belongs to.
        """
        if found := self._schemas.get(id):
            return found
        with self._lock:
            if id not in self._schemas and id not in self._unusable:
                self._compile_and_cache(id, self._fetch(id, subject))
            if id in self._unusable:
                raise RecordError(self._unusable[id])
            return self._schemas[id]

    def _fetch(self, id: int, subject: str | None) -> dict[str, Any]:
        """Fetch a schema by id, rate-limiting lookups of unknown ids.

        After MISSES_PER_SECOND misses within a second, only ids that the topic's own subject lists are
        requested.
        """
        if self._clock() - self._missed_since > RECHECK_SECONDS:
            self._missed, self._missed_since = set(), self._clock()
        if id not in self._missed:
            if len(self._missed) >= MISSES_PER_SECOND and not (subject and id in self._ids_in(subject)):
                where = f"is not in the subject {subject}, and " * bool(subject)
                raise RecordError(f"schema id {id} {where}came among too many unknown ids to be looked up")
            if id > 0 and (response := self.client.request(f"/schemas/ids/{id}")):
                return dict(response)
            self._missed.add(id)
        raise RecordError(f"schema id {id} is not in the Schema Registry")

    def _ids_in(self, subject: str) -> set[int]:
        fetched_at, ids = self._subject_ids.get(subject, (-math.inf, set()))
        if self._clock() - fetched_at > RECHECK_SECONDS:
            versions = self.client.request(f"{_path(subject)}/versions") or ()
            ids = {found["id"] for version in versions if (found := self._version(subject, version))}
            self._subject_ids[subject] = self._clock(), ids
        return ids

    def _version(self, subject: str, version: int) -> dict[str, Any] | None:
        """Return a version of a subject, even if soft-deleted, since other schemas may still refer to it."""
        if (subject, version) not in self._versions and (
            response := self.client.request(f"{_path(subject)}/versions/{version}?deleted=true")
        ):
            self._versions[subject, version] = response
        return self._versions.get((subject, version))

    def _compile_and_cache(self, id: int, response: dict[str, Any]) -> None:
        try:
            schema = self._parse_with_references(response, {}, set())
            source = {name: response[name] for name in ("schema", "references") if response.get(name)}
            self._schemas[id] = Registered(id, source, reader(schema), writer(schema))
        except (ValueError, RecursionError) as error:
            self._unusable[id] = f"schema id {id} cannot be used: {error}"

    def _parse_with_references(
        self, response: dict[str, Any], named_types: dict[str, AvroSchema], seen: set[tuple[str, int]]
    ) -> AvroSchema:
        if (kind := response.get("schemaType") or "AVRO") != "AVRO":
            raise ValueError(f"it is {kind}, not Avro")
        for reference in response.get("references") or ():
            if (subject_version := (reference["subject"], reference["version"])) not in seen:
                seen.add(subject_version)
                if not (referred := self._version(*subject_version)):
                    raise ValueError(
                        f"it refers to version {subject_version[1]} of {subject_version[0]}, which is gone"
                    )
                self._parse_with_references(referred, named_types, seen)
        return parse(json.loads(response.get("schema") or ""), named_types)

    def latest(self, subject: str, *, recheck: bool = False) -> Registered:
        """Return the subject's latest schema.

        While the registry is unavailable the cached schema is used, unless `recheck` is set, which means that
        a record would fail with the cached one.
        """
        cached, now = self._subjects.get(subject), self._clock()
        if cached and now < (cached.fetched_at + RECHECK_SECONDS if recheck else cached.expires_at):
            return cached.latest
        with self._lock:
            try:
                latest = self._fetch_latest(subject)
            except Unavailable:
                if recheck or not cached:
                    raise
                cached.expires_at = self._clock() + REFRESH_SECONDS
                return cached.latest
            now = self._clock()
            version_ids = (
                {id: True for id, found in cached.is_version.copy().items() if found} if cached else {}
            )
            self._subjects[subject] = _CachedSubject(
                latest, now, now + REFRESH_SECONDS, version_ids | {latest.id: True}
            )
            return latest

    def _fetch_latest(self, subject: str) -> Registered:
        if not (response := self.client.request(f"{_path(subject)}/versions/latest")):
            raise Unavailable(
                f"the Schema Registry has no subject {subject}: register a schema under it, "
                "or name another with `subject`"
            )
        if (id := response["id"]) not in self._schemas:
            self._compile_and_cache(id, response)
        if id not in self._schemas:
            raise Unavailable(f"the latest version of the subject {subject}: {self._unusable[id]}")
        return self._schemas[id]

    def holds(self, subject: str, schema: Registered) -> bool:
        """Whether the schema's id is one of the subject's versions."""
        self.latest(subject)
        is_version = self._subjects[subject].is_version
        if schema.id not in is_version:
            response = self.client.request(_path(subject), schema.source)
            is_version[schema.id] = bool(response) and response.get("id") == schema.id
        return is_version[schema.id]


def _path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"

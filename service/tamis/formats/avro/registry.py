"""What is known of the registry's schemas and subjects. An id never changes its schema, so those are kept."""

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
from tamis.formats.avro.schema import Schema, parse
from tamis.formats.avro.writer import Write, writer

REFRESH_SECONDS = 60.0
"""How long a subject's latest version is trusted while records fit it."""
RECHECK_SECONDS = 1.0
"""How long an answer is trusted when a record would fail by it."""
MISSES_PER_SECOND = 20


@dataclass(frozen=True)
class Registered:
    id: int
    source: dict[str, Any]
    """Its text and references, as the registry takes them."""
    read: Callable[[bytes, int], Any]
    write: Write


@dataclass
class _Subject:
    latest: Registered
    asked: float
    due: float
    holds: dict[int, bool] = field(default_factory=dict)


class Registry:
    """Its calls block, and raise Unavailable while the registry cannot give what they need."""

    def __init__(self, client: Client, clock: Callable[[], float] = time.monotonic) -> None:
        self.client, self._clock, self._lock = client, clock, threading.RLock()
        self._schemas: dict[int, Registered] = {}
        self._unusable: dict[int, str] = {}
        self._subjects: dict[str, _Subject] = {}
        self._versions: dict[tuple[str, int], dict[str, Any]] = {}
        self._listed: dict[str, tuple[float, set[int]]] = {}
        self._missed: set[int] = set()
        self._missed_since = -math.inf

    def schema(self, id: int, subject: str | None) -> Registered:
        """`subject` is where the id is likely to be. Raises RecordError if there is no such Avro schema."""
        if found := self._schemas.get(id):
            return found
        with self._lock:
            if id not in self._schemas and id not in self._unusable:
                self._learn(id, self._fetch(id, subject))
            if id in self._unusable:
                raise RecordError(self._unusable[id])
            return self._schemas[id]

    def _fetch(self, id: int, subject: str | None) -> dict[str, Any]:
        """Among a flood of unknown ids, only those that the topic's own subject lists are still asked for."""
        if self._clock() - self._missed_since > RECHECK_SECONDS:
            self._missed, self._missed_since = set(), self._clock()
        if id not in self._missed:
            if len(self._missed) >= MISSES_PER_SECOND and not (subject and id in self._ids_in(subject)):
                where = f"is not in the subject {subject}, and " * bool(subject)
                raise RecordError(f"schema id {id} {where}came among too many unknown ids to be looked up")
            if id > 0 and (answer := self.client.ask(f"/schemas/ids/{id}")):
                return dict(answer)
            self._missed.add(id)
        raise RecordError(f"schema id {id} is not in the Schema Registry")

    def _ids_in(self, subject: str) -> set[int]:
        asked, ids = self._listed.get(subject, (-math.inf, set()))
        if self._clock() - asked > RECHECK_SECONDS:
            versions = self.client.ask(f"{_path(subject)}/versions") or ()
            ids = {found["id"] for each in versions if (found := self._version(subject, each))}
            self._listed[subject] = self._clock(), ids
        return ids

    def _version(self, subject: str, version: int) -> dict[str, Any] | None:
        """One that was deleted softly still serves the schemas that refer to it."""
        if (subject, version) not in self._versions and (
            answer := self.client.ask(f"{_path(subject)}/versions/{version}?deleted=true")
        ):
            self._versions[subject, version] = answer
        return self._versions.get((subject, version))

    def _learn(self, id: int, answer: dict[str, Any]) -> None:
        try:
            schema = self._parsed(answer, {}, set())
            source = {name: answer[name] for name in ("schema", "references") if answer.get(name)}
            self._schemas[id] = Registered(id, source, reader(schema), writer(schema))
        except (ValueError, RecursionError) as error:
            self._unusable[id] = f"schema id {id} cannot be used: {error}"

    def _parsed(self, answer: dict[str, Any], named: dict[str, Schema], seen: set[tuple[str, int]]) -> Schema:
        if (kind := answer.get("schemaType") or "AVRO") != "AVRO":
            raise ValueError(f"it is {kind}, not Avro")
        for reference in answer.get("references") or ():
            if (where := (reference["subject"], reference["version"])) not in seen:
                seen.add(where)
                if not (referred := self._version(*where)):
                    raise ValueError(f"it refers to version {where[1]} of {where[0]}, which is gone")
                self._parsed(referred, named, seen)
        return parse(json.loads(answer.get("schema") or ""), named)

    def latest(self, subject: str, *, recheck: bool = False) -> Registered:
        """While the registry is down the last answer serves, unless `recheck` says that a record hangs on it."""
        known, now = self._subjects.get(subject), self._clock()
        if known and now < (known.asked + RECHECK_SECONDS if recheck else known.due):
            return known.latest
        with self._lock:
            try:
                latest = self._fetch_latest(subject)
            except Unavailable:
                if recheck or not known:
                    raise
                known.due = self._clock() + REFRESH_SECONDS
                return known.latest
            now = self._clock()
            held = {id: True for id, holds in known.holds.copy().items() if holds} if known else {}
            self._subjects[subject] = _Subject(latest, now, now + REFRESH_SECONDS, held | {latest.id: True})
            return latest

    def _fetch_latest(self, subject: str) -> Registered:
        if not (answer := self.client.ask(f"{_path(subject)}/versions/latest")):
            raise Unavailable(
                f"the Schema Registry has no subject {subject}: register a schema under it, "
                "or name another with `subject`"
            )
        if (id := answer["id"]) not in self._schemas:
            self._learn(id, answer)
        if id not in self._schemas:
            raise Unavailable(f"the latest version of the subject {subject}: {self._unusable[id]}")
        return self._schemas[id]

    def holds(self, subject: str, schema: Registered) -> bool:
        """Whether this id is one of the subject's versions."""
        self.latest(subject)
        holds = self._subjects[subject].holds
        if schema.id not in holds:
            answer = self.client.ask(_path(subject), schema.source)
            holds[schema.id] = bool(answer) and answer.get("id") == schema.id
        return holds[schema.id]


def _path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"

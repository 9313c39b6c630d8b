"""Requests to a Confluent-compatible Schema Registry. tamis only reads from it."""

import base64
import http.client
import json
import ssl
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

from tamis import secrets
from tamis.errors import ConfigError, RunError, Unavailable

SETTING = "TAMIS_SCHEMA_REGISTRY_URL"
_TIMEOUT_SECONDS = 5.0
_MAX_ANSWER = 16 << 20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NOT_FOUND = (40401, 40402, 40403)  # the subject, the version, the schema


class Client:
    def __init__(self, url: str | None) -> None:
        """With no URL it is an error only to ask, which `tamis check` and `tamis test` never do."""
        self.url = ""
        """Without the credentials."""
        self._authorization: str | None = None
        if url:
            self._take(url)

    def require_url(self) -> None:
        if not self.url:
            raise ConfigError(f"`converter: avro` needs a Schema Registry: set {SETTING}")

    def _take(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            if "@" in parts.path or parts.query or parts.fragment:
                raise ValueError
        except ValueError:
            raise ConfigError(
                f"{SETTING} should look like https://user:password@host:8081/path, "
                "with any /, ? or # in the password written as %2F, %3F or %23"
            ) from None
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        if parts.username:
            password = unquote(parts.password or "")
            encoded = base64.b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
            secrets.remember(password)
            secrets.remember(encoded)
            self._authorization = f"Basic {encoded}"

    def ask(self, path: str, body: object = None) -> Any:
        """None if the registry says that it has no such thing. Raises Unavailable or RunError."""
        self.require_url()
        status, text = self._exchange(path, body)
        if status in (401, 403):
            fault = "refused the user name and password" if self._authorization else "wants credentials"
            raise RunError(
                f"the Schema Registry at {self.url} {fault} (HTTP {status}); "
                f"they go in {SETTING}, as `user:password@` before the host"
            )
        if status >= 500 or status in (408, 429):
            raise Unavailable(f"the Schema Registry at {self.url} answers with HTTP {status}")
        try:
            answer = json.loads(text)
        except ValueError:
            answer = None
        if status == 200 and isinstance(answer, dict | list):
            return answer
        # A bare 404 comes from a wrong path or a proxy, and must not send every record to the dead letters.
        if status == 404 and isinstance(answer, dict) and answer.get("error_code") in _NOT_FOUND:
            return None
        raise Unavailable(
            f"{self.url} does not answer as a Schema Registry does (HTTP {status}); check {SETTING} and its path"
        )

    def _exchange(self, path: str, body: object) -> tuple[int, bytes]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        request = urllib.request.Request(self.url + path, data, headers)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            try:
                answer = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            with answer:
                return answer.status, answer.read(_MAX_ANSWER)
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise RunError(
                    f"the Schema Registry at {self.url} is not trusted: {reason.verify_message}. "
                    "SSL_CERT_FILE names a file of trusted authorities"
                ) from None
            raise Unavailable(f"the Schema Registry at {self.url} cannot be reached: {reason}") from None

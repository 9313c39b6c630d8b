"""A read-only HTTP client for a Confluent-compatible Schema Registry."""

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
_MAX_RESPONSE_BYTES = 16 << 20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NOT_FOUND = (40401, 40402, 40403)  # error codes for an unknown subject, version and schema


class Client:
    """A blocking Schema Registry client, with optional basic authentication from the URL."""

    def __init__(self, url: str | None) -> None:
        """Parse the URL. A missing one fails only on use, so `tamis check` and `tamis test` need none."""
        self.url = ""
        """The base URL, without credentials."""
        self._authorization: str | None = None
        if url:
            self._parse_url(url)

    def require_url(self) -> None:
        if not self.url:
            raise ConfigError(f"`converter: avro` needs a Schema Registry: set {SETTING}")

    def _parse_url(self, url: str) -> None:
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

    def request(self, path: str, body: object = None) -> Any:
        """Send a GET, or a POST if there is a body, and return the JSON response.

        Returns None if the registry reports that the subject, version or schema does not exist. Raises
        Unavailable or RunError.
        """
        self.require_url()
        status, text = self._send(path, body)
        if status in (401, 403):
            problem = "refused the user name and password" if self._authorization else "wants credentials"
            raise RunError(
                f"the Schema Registry at {self.url} {problem} (HTTP {status}); "
                f"they go in {SETTING}, as `user:password@` before the host"
            )
        if status >= 500 or status in (408, 429):
            raise Unavailable(f"the Schema Registry at {self.url} answers with HTTP {status}")
        try:
            response = json.loads(text)
        except ValueError:
            response = None
        if status == 200 and isinstance(response, dict | list):
            return response
        # A 404 without such a code comes from a wrong path or a proxy, and must not dead-letter every record.
        if status == 404 and isinstance(response, dict) and response.get("error_code") in _NOT_FOUND:
            return None
        raise Unavailable(
            f"{self.url} does not answer as a Schema Registry does (HTTP {status}); check {SETTING} and its path"
        )

    def _send(self, path: str, body: object) -> tuple[int, bytes]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        request = urllib.request.Request(self.url + path, data, headers)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            try:
                response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
            except urllib.error.HTTPError as http_error:
                response = http_error
            with response:
                return response.status, response.read(_MAX_RESPONSE_BYTES)
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise RunError(
                    f"the Schema Registry at {self.url} is not trusted: {reason.verify_message}. "
                    "SSL_CERT_FILE names a file of trusted authorities"
                ) from None
            raise Unavailable(f"the Schema Registry at {self.url} cannot be reached: {reason}") from None

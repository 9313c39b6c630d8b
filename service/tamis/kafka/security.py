"""TLS and SASL for broker connections, with errors that name the wrong setting."""

import asyncio
import importlib
import inspect
import os
import ssl
import time
from collections.abc import Callable
from typing import Any

from tamis import secrets
from tamis.errors import ConfigError, RunError, Unavailable
from tamis.kafka import wire
from tamis.kafka.connection import REQUEST_SECONDS, Address, BrokerConnection, TlsHandshakeDropped, connect
from tamis.kafka.errors import Code, OutcomeUnknown, RetriableError
from tamis.kafka.library import ScramAuthenticator
from tamis.settings import Settings

_PROTOCOL = "TAMIS_KAFKA_SECURITY_PROTOCOL"
_MAX_PATH_LENGTH = 1024


class Security:
    """Opens and authenticates connections according to the security settings."""

    def __init__(self, settings: Settings) -> None:
        _check_settings(settings)
        self._protocol = settings.kafka_security_protocol
        self._tls = _tls_context(settings) if self._protocol.endswith("SSL") else None
        self._mechanism = settings.kafka_sasl_mechanism if self._protocol.startswith("SASL") else None
        self._user = settings.kafka_sasl_username
        self._password = (
            settings.kafka_sasl_password.get_secret_value() if settings.kafka_sasl_password else ""
        )
        self._provider = settings.kafka_oauth_provider or ""
        secrets.remember(self._password)

    async def open(self, address: Address) -> BrokerConnection:
        try:
            connection = await connect(address, self._tls)
        except TlsHandshakeDropped:
            if await _probe(address, None, wire.API_VERSIONS):
                plain = "SASL_PLAINTEXT" if self._mechanism else "PLAINTEXT"
                raise RunError(
                    f"Kafka at {address} does not speak TLS: use its TLS port, or set {_PROTOCOL} to {plain}"
                ) from None
            raise
        try:
            await _check_version(connection)
            if self._mechanism:
                await self._authenticate(connection)
        except BaseException as error:
            connection.close()
            if isinstance(error, OutcomeUnknown):
                raise RetriableError(str(error)) from None  # the caller's own request has not been sent
            raise
        return connection

    async def check_sasl_not_required(self, address: Address) -> None:
        """Raise RunError if the listener requires SASL and none is configured.

        Such a listener silently closes the connection on other requests, which looks like a broker failure.
        """
        if self._mechanism or not (
            response := await _probe(address, self._tls, wire.SASL_HANDSHAKE, "PLAIN")
        ):
            return
        code, mechanisms = response
        if code != Code.ILLEGAL_SASL_STATE:
            raise RunError(
                f"Kafka at {address} wants SASL ({', '.join(sorted(mechanisms))}): set {_PROTOCOL} to "
                f"SASL_{self._protocol}"
            )

    async def _authenticate(self, connection: BrokerConnection) -> None:
        code, mechanisms = await connection.request(wire.SASL_HANDSHAKE, self._mechanism)
        if code == Code.UNSUPPORTED_SASL_MECHANISM:
            raise RunError(
                f"Kafka at {connection.address} does not offer {self._mechanism}: set "
                f"TAMIS_KAFKA_SASL_MECHANISM to one of {', '.join(sorted(mechanisms))}"
            )
        if code:
            raise RunError(
                f"Kafka at {connection.address} does not use SASL: use its SASL port, or set {_PROTOCOL} to "
                + self._protocol.removeprefix("SASL_")
            )
        if self._mechanism == "PLAIN":
            await self._exchange(connection, f"\0{self._user}\0{self._password}".encode())
        elif self._mechanism == "OAUTHBEARER":
            token = await _token(self._provider)
            if await self._exchange(connection, f"n,,\x01auth=Bearer {token}\x01\x01".encode()):
                raise self._authentication_error(connection)  # OAUTHBEARER reports failure with a challenge
        else:
            await self._scram(connection)

    async def _scram(self, connection: BrokerConnection) -> None:
        scram = ScramAuthenticator(
            loop=asyncio.get_running_loop(),
            sasl_plain_username=self._user,
            sasl_plain_password=self._password,
            sasl_mechanism=self._mechanism,
        )
        challenge = None
        try:
            while step := await scram.step(challenge):
                challenge = await self._exchange(connection, step[0])
        except (ValueError, KeyError):
            raise RunError(
                f"the server at {connection.address} cannot prove that it knows this user"
            ) from None

    async def _exchange(self, connection: BrokerConnection, message: bytes) -> bytes:
        code, _, challenge, lifetime_ms = await connection.request(wire.SASL_AUTHENTICATE, message)
        if code:
            raise self._authentication_error(connection)
        if lifetime_ms:
            connection.auth_expires_at = time.monotonic() + 0.8 * lifetime_ms / 1000
        return bytes(challenge or b"")

    def _authentication_error(self, connection: BrokerConnection) -> RunError:
        """Build the error for rejected credentials. It omits the broker's message, which may quote them."""
        if self._mechanism == "OAUTHBEARER":
            return RunError(f"Kafka at {connection.address} refused the OAuth token from {self._provider}")
        return RunError(
            f"Kafka at {connection.address} refused the user name or password ({self._mechanism}): "
            "check TAMIS_KAFKA_SASL_USERNAME and TAMIS_KAFKA_SASL_PASSWORD"
        )


async def _check_version(connection: BrokerConnection) -> None:
    _, ranges = await connection.request(wire.API_VERSIONS)
    supported = {key: range(lowest, highest + 1) for key, lowest, highest in ranges}
    for api in (wire.OFFSET_FETCH, wire.FETCH, wire.PRODUCE):
        if api.version not in supported.get(api.key, ()):
            raise RunError(
                f"the server at {connection.address} does not speak {api.name} version {api.version}: "
                "tamis needs a broker of Kafka 2.5 or later"
            )


async def _probe(address: Address, tls: ssl.SSLContext | None, api: wire.Api, *fields: Any) -> Any:
    """Send one request that holds no secret on a new connection. Returns the response, or None on failure."""
    try:
        connection = await connect(address, tls)
        try:
            return await connection.request(api, *fields, timeout=2)
        finally:
            connection.close()
    except (Unavailable, RunError):
        return None


def _check_settings(settings: Settings) -> None:
    """Reject missing security settings, and those that the protocol would ignore.

    Ignored credentials are a mistake that could leave traffic unencrypted.
    """
    protocol, problems = settings.kafka_security_protocol, []
    files = ("kafka_ssl_cafile", "kafka_ssl_certfile", "kafka_ssl_keyfile")
    login = ("kafka_sasl_username", "kafka_sasl_password")
    oauth = ("kafka_oauth_provider",)
    needed = (
        () if "SASL" not in protocol else oauth if settings.kafka_sasl_mechanism == "OAUTHBEARER" else login
    )
    for name in (*files, *login, *oauth):
        value, variable = getattr(settings, name), f"TAMIS_{name.upper()}"
        if not value:
            if name in needed:
                problems.append(f"SASL {settings.kafka_sasl_mechanism} needs {variable}")
        elif ("SSL" if name in files else "SASL") not in protocol:
            problems.append(f"{variable} is set, but {_PROTOCOL} is {protocol}, which does not use it")
        elif name in files and ("-----" in str(value) or len(str(value)) > _MAX_PATH_LENGTH):
            problems.append(f"{variable} must be a file's path, not its contents")  # which may be a key
        elif name in files and not os.access(value, os.R_OK):
            problems.append(f"{variable}: there is no readable file {value}")
    if settings.kafka_ssl_keyfile and not settings.kafka_ssl_certfile:
        problems.append("TAMIS_KAFKA_SSL_KEYFILE needs TAMIS_KAFKA_SSL_CERTFILE")
    if problems:
        raise ConfigError(*problems)


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ssl_cafile)
    except OSError as error:
        raise ConfigError(
            f"TAMIS_KAFKA_SSL_CAFILE: cannot read PEM certificates from {settings.kafka_ssl_cafile}: "
            f"{error.strerror}"
        ) from None
    if settings.kafka_ssl_certfile:
        try:
            # Without a password to try, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.kafka_ssl_certfile, settings.kafka_ssl_keyfile, password="")
        except OSError as error:
            raise ConfigError(
                "TAMIS_KAFKA_SSL_CERTFILE and TAMIS_KAFKA_SSL_KEYFILE must hold a PEM certificate and its "
                f"unencrypted key: {error.strerror}"
            ) from None
    return context


def _load_provider(name: str) -> Callable[[], Any]:
    module, _, function = name.partition(":")
    try:
        provider: Callable[[], Any] = getattr(importlib.import_module(module), function)
    except Exception as error:
        raise ConfigError(
            "TAMIS_KAFKA_OAUTH_PROVIDER must be module:function, and cannot be loaded: "
            + secrets.scrub(f"{type(error).__name__}: {error}")
        ) from None
    return provider


async def _token(name: str) -> str:
    """Get an OAuth token from the provider. Its exception may quote a secret, so only the type is shown."""
    provider = _load_provider(name)
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            token = await asyncio.to_thread(provider)
            if inspect.isawaitable(token):
                token = await token
    except Exception as error:
        raise Unavailable(f"the OAuth provider {name} failed with {type(error).__name__}") from None
    if not isinstance(token, str):
        raise RunError(f"the OAuth provider {name} must return the token as text, not {type(token).__name__}")
    return token

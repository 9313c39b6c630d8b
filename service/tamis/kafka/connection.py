"""A TCP or TLS connection to one broker, with request framing and timeouts."""

import asyncio
import math
import ssl
import struct
from typing import Any, NamedTuple, cast

from tamis.errors import RunError
from tamis.kafka.errors import OutcomeUnknown, RetriableError
from tamis.kafka.wire import Api

REQUEST_SECONDS = 10.0
_CONNECT_SECONDS = 5.0
_MAX_RESPONSE_BYTES = 256 << 20
_SMALL_RESPONSE_BYTES = 16 << 10
_CLIENT_ID = b"\x00\x05tamis"
_TLS_ALERT = b"\x15\x03"


class Address(NamedTuple):
    """A broker's host and port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class BrokerConnection(asyncio.BufferedProtocol):
    """A connection with one request in flight at a time. It closes if a request gets no response.

    A broker serves a connection's requests one at a time anyway. A large response is received straight into a
    buffer of its own, and its records are read from there without a copy.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self.closed = False
        self.auth_expires_at = math.inf
        self._transport: asyncio.Transport
        self._response: asyncio.Future[memoryview] | None = None
        self._cause: Exception | None = None
        self._correlation_id = 0
        self._buffer = self._small_buffer = memoryview(bytearray(_SMALL_RESPONSE_BYTES))
        self._filled = 0

    async def request(self, api: Api, *fields: Any, timeout: float = REQUEST_SECONDS) -> Any:
        if self.closed:
            raise self._disconnect_error()
        self._correlation_id = (self._correlation_id + 1) & 0x7FFFFFFF
        header = (
            struct.pack(">hhi", api.key, api.version, self._correlation_id)
            + _CLIENT_ID
            + b"\0" * api.flexible
        )
        buffers = api.encode(*fields)
        size = struct.pack(">i", len(header) + sum(map(len, buffers)))
        loop = asyncio.get_running_loop()
        self._response = loop.create_future()
        timer = loop.call_later(timeout, self._time_out, api, timeout)
        try:
            self._transport.writelines([size + header, *buffers])
            response = await self._response
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()
            self._response = None
        if response[:4] != header[4:8]:
            self.close()
            raise RunError(f"the server at {self.address} does not speak Kafka's protocol")
        return api.decode(response[4 + api.flexible :])

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._transport.abort()

    def _time_out(self, api: Api, timeout: float) -> None:
        self._fail(OutcomeUnknown(f"Kafka at {self.address} did not answer {api.name} within {timeout:g} s"))

    def _fail(self, error: Exception) -> None:
        self.close()
        if self._response and not self._response.done():
            self._response.set_exception(error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed, self._cause = True, exc
        self._fail(self._disconnect_error())

    def _disconnect_error(self) -> Exception:
        tls_error = _tls_error(self.address, self._cause)
        return tls_error or OutcomeUnknown(f"Kafka at {self.address} closed the connection")

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled < 4:
            return
        end = 4 + int.from_bytes(self._buffer[:4])
        if end > _MAX_RESPONSE_BYTES:
            self._filled = 0
            self._fail(self._protocol_error())
        elif end > len(self._buffer):
            self._buffer = memoryview(bytearray(end))
            self._buffer[: self._filled] = self._small_buffer[: self._filled]
        elif self._filled >= end:
            response = (
                memoryview(bytes(self._small_buffer[4:end]))
                if self._buffer is self._small_buffer
                else self._buffer[4:]
            )
            self._buffer, self._filled = self._small_buffer, 0
            if self._response and not self._response.done():
                self._response.set_result(response)

    def _protocol_error(self) -> RunError:
        if self._buffer[:2] == _TLS_ALERT:
            return RunError(
                f"Kafka at {self.address} speaks TLS: set TAMIS_KAFKA_SECURITY_PROTOCOL to SSL or SASL_SSL"
            )
        return RunError(f"the server at {self.address} does not speak Kafka's protocol")


class TlsHandshakeDropped(RetriableError):
    """The server accepted the connection and closed it during the TLS handshake."""


async def connect(address: Address, tls: ssl.SSLContext | None) -> BrokerConnection:
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, connection = await loop.create_connection(lambda: BrokerConnection(address), *address, ssl=tls)
    except OSError as error:
        if tls_error := _tls_error(address, error):
            raise tls_error from None
        dropped = tls and isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLError)
        reason = error.strerror or ("no answer" if isinstance(error, TimeoutError) else type(error).__name__)
        raise (TlsHandshakeDropped if dropped else RetriableError)(
            f"cannot reach Kafka at {address}: {reason}"
        ) from None
    return connection


def _tls_error(address: Address, error: Exception | None) -> RunError | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return RunError(
            f"the certificate of Kafka at {address} is not trusted ({error.verify_message}): "
            "check TAMIS_KAFKA_SSL_CAFILE and the host name"
        )
    reason = getattr(error, "reason", None) or ""
    if "ALERT" in reason and any(
        word in reason for word in ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE")
    ):
        return RunError(
            f"Kafka at {address} wants a client certificate that it trusts ({reason}): "
            "check TAMIS_KAFKA_SSL_CERTFILE and TAMIS_KAFKA_SSL_KEYFILE"
        )
    return None

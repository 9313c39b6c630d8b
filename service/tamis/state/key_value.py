"""Key-value stores: where the bytes of a step's state are held."""

from collections.abc import Iterable, Mapping
from typing import Protocol


class KeyValueStore(Protocol):
    """A map from bytes to bytes. `StateStore` adds rollback, timers and the changelog to any of them."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def get_many(self, keys: Iterable[bytes]) -> list[bytes | None]: ...

    def put_many(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Set these keys. None deletes one, whether or not it is there."""

    def __len__(self) -> int: ...


class MemoryStore(dict[bytes, bytes]):
    """A `KeyValueStore` in memory."""

    def get_many(self, keys: Iterable[bytes]) -> list[bytes | None]:
        return list(map(self.get, keys))

    def put_many(self, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self.pop(key, None)
            else:
                self[key] = value

"""The check that each module compiled by setup.py makes when it is imported."""

import zlib
from pathlib import Path
from typing import Any


def prefer_changed_source(namespace: dict[str, Any]) -> None:
    """Python imports a compiled module ahead of its source. After an edit or a pull, run the source in its place.

    `namespace` is the module's globals, where setup.py has set `_COMPILED_FROM` to the CRC-32 of the source.
    """
    path = Path(namespace["__file__"]).with_name(namespace["__name__"].rpartition(".")[2] + ".py")
    source = path.read_bytes() if path.is_file() else b""
    if source and zlib.crc32(source) != namespace["_COMPILED_FROM"]:
        exec(compile(source, path, "exec"), namespace)

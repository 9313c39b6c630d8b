"""The function of the files project."""

import os
import time

import tamis


@tamis.filter
def halt(row: dict) -> bool:
    """While BROKEN is set, it is slow enough for a run to commit midway, and then fails."""
    if os.environ.get("BROKEN"):
        time.sleep(1.1)
        if row["number"] == 6:
            raise ValueError("not mended")
    return True

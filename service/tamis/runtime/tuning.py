"""Settings of the interpreter that suit work done in batches."""

import ctypes
import gc
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_interpreter() -> None:
    # A batch makes thousands of containers that all die with it, and the collector would walk them for nothing.
    gc.freeze()
    gc.set_threshold(100_000, 5, 5)
    # The main loop should get its turn soon when a broker answers.
    sys.setswitchinterval(0.002)
    # glibc would give each batch's buffers back to the kernel, and fault them in again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)

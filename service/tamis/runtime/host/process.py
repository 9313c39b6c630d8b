"""Starts the function host's process, and starts it again after a crash."""

import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tamis.batch.dead_letter import DescribedError
from tamis.errors import RunError, TamisError
from tamis.settings import Settings

_EXIT_SECONDS = 3
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_OWN_CODE = str(Path(__file__).parents[2])


class HostProcess:
    """One life of the process. It loads the project as soon as it has started."""

    def __init__(self, settings: Settings, data: Any = None) -> None:
        """`data` is the dataflow, if an earlier process has read it. The file may have changed since."""
        self._control, theirs = socket.socketpair()
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        descriptors = theirs.fileno(), self._stacks.fileno()
        start = f"import sys; sys.path[:] = {sys.path!r}; from tamis.runtime.host_server import main; main{descriptors}"
        self._process = subprocess.Popen([sys.executable, "-c", start], pass_fds=descriptors)
        theirs.close()
        self._messages = Connection(self._control.dup().detach())
        self._messages.send((settings, data))

    def loaded(self) -> Any:
        """Wait for the `Declaration` of what it has loaded. Raises the error that kept it from loading."""
        try:
            answer = self._messages.recv()
        except (EOFError, OSError):
            raise RunError(f"the functions could not be loaded: {self.crash().args[1]}") from None
        if isinstance(answer, TamisError):
            raise answer
        return answer

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def hand_over(self, descriptors: Sequence[int]) -> None:
        """Give it the other end of a service's channel."""
        socket.send_fds(self._control, [b"+"], descriptors)

    def crash(self) -> DescribedError:
        """How it ended, with the stack of the user's code at that moment. Only for a process that is ending."""
        self._end()
        self._stacks.seek(0)
        dump, code = self._stacks.read().decode(errors="replace"), self._process.returncode
        if dump.startswith("Timeout"):
            cause, how = "TimeoutError", "the function held the GIL past its timeout"
        elif code < 0:
            cause, how = "Crash", f"the function's process was killed by {signal.Signals(-code).name}"
        else:
            cause, how = "Crash", f"the function's process exited with code {code}"
        frames = _users_frames(dump)
        stack = "".join(f'\n  File "{file}", line {line}, in {name}' for file, line, name in frames[:20])
        file, line, _ = next((frame for frame in frames if frame[0] == frames[-1][0]), ("", "", ""))
        return DescribedError(cause, f"{cause}: {how}{stack}", file and f"{Path(file).name}:{line}")

    def close(self) -> None:
        self._messages.close()
        self._control.close()
        self._end()
        self._stacks.close()

    def _end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()


def _users_frames(dump: str) -> list[tuple[str, str, str]]:
    """The frames above tamis's own, the innermost first, of the thread that crashed or else that was in a call."""
    threads = sorted(
        dump.split("\n\n"),
        key=lambda stack: ("Current thread" not in stack, "functions/calls.py" not in stack),
    )
    frames: list[tuple[str, str, str]] = _FRAME.findall(threads[0])
    own = next((index for index, frame in enumerate(frames) if frame[0].startswith(_OWN_CODE)), len(frames))
    return frames[:own]


class HostSupervisor:
    """Keeps one `HostProcess` for all of a worker's services."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._process, self._data = settings, HostProcess(settings), None
        self._lock, self._turns = threading.Lock(), threading.Condition()
        self._running, self._is_reserved, self._is_closed = 0, False, False

    def declaration(self) -> Any:
        declaration = self._process.loaded()
        self._data = declaration.data
        return declaration

    def process(self) -> HostProcess:
        """The living process, which is started first if the last one has ended."""
        with self._lock:
            if self._is_closed:
                raise RunError("the worker is stopping")
            if not self._process.is_alive:
                self._process = HostProcess(self._settings, self._data)
                self._process.loaded()
            return self._process

    @contextmanager
    def turn(self, *, alone: bool) -> Iterator[None]:
        """The time of one job. A job that is `alone` has the process to itself, so a crash can only be its own."""
        with self._turns:
            self._turns.wait_for(lambda: not self._is_reserved)
            self._is_reserved = alone
            self._turns.wait_for(lambda: not (alone and self._running))
            self._running += 1
        try:
            yield
        finally:
            with self._turns:
                self._running -= 1
                self._is_reserved &= not alone
                self._turns.notify_all()

    def close(self) -> None:
        self._is_closed = True
        self._process.close()

"""What tests need of the machine: programs, jars, ports, outside data and patience."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"


def require(program, how):
    """The program's path. Without it the test is skipped, or fails in CI."""
    if found := shutil.which(program):
        return found
    message = f"{program} is missing: {how}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def shared(name):
    """A file of the outside test data that may lie beside the project."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the outside test data (../shared) is absent")
    return folder / name


def jars(pom):
    """The folder that holds a pom's dependencies, fetched once."""
    how = (
        "install Java 17 or later and Maven (apt-get install default-jre-headless maven; brew install maven)"
    )
    require("java", how)
    folder = CACHE / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            maven = [require("mvn", how), "-q", "-B", "-f", pom, goal, f"-DoutputDirectory={partial}"]
            subprocess.run(maven, check=True)
            partial.rename(folder)
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, what, seconds=60):
    """Wait until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result

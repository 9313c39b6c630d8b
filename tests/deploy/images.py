"""Builds and runs images with buildah, which needs no daemon. Layers are kept in .cache/ between runs.

`python -m tests.deploy.images` fills that cache ahead of the tests.
"""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.deploy.programs import QUICK_CFLAGS, output, program, require_tool
from tests.support.machine import CACHE, ROOT, require

BASE_ARCHIVE = CACHE / "python-base.tar"
OWN_IMAGE = ROOT / "deploy/own-image"
_BASE = "localhost/python-base"


def buildah(*arguments):
    storage = ["--root", CACHE / "containers/storage", "--runroot", CACHE / "containers/run"]
    driver = ["--storage-driver", "overlay", "--storage-opt", "overlay.skip_mount_home=true"]
    return [program("buildah"), *storage, *driver, *arguments]


def _base():
    """The stand-in for python:3.12-slim. Its pip takes packages from /wheels, where a build mounts them."""
    require_tool(os.geteuid() == 0 and BASE_ARCHIVE.exists(), "buildah needs root and a base image")
    if subprocess.run(buildah("inspect", "--type", "image", _BASE), capture_output=True).returncode:
        container = output(*buildah("from", "scratch"))
        output(*buildah("add", "-q", container, BASE_ARCHIVE, "/"))
        variables = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
        output(*buildah("config", *(f"--env={variable}" for variable in variables), container))
        output(*buildah("commit", "-q", "--rm", container, _BASE))
    return _BASE


def _wheels():
    """For the base's Python, which is the system's."""
    lists = [ROOT / "requirements.lock", OWN_IMAGE / "requirements.txt"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in lists)).hexdigest()
    folder = CACHE / f"wheels-{digest[:12]}"
    if not folder.exists():
        pip = [
            sys.executable,
            "-m",
            "pip",
            "--python",
            require("/usr/bin/python3", "apt-get install python3"),
        ]
        partial = folder.with_suffix(".partial")
        output(*pip, "download", "-d", partial, "setuptools", *(f"-r{path}" for path in lists))
        partial.rename(folder)
    return folder


def build(folder, tag, *arguments):
    options = ["--isolation", "chroot", "--layers", "--pull-never", "--format", "docker"]
    options += [f"--build-arg={argument}" for argument in arguments]
    output(*buildah("build", *options, f"-v={_wheels()}:/wheels:ro", "-t", tag, folder))
    return tag


def build_ours():
    return build(ROOT, "localhost/tamis", f"BASE_IMAGE={_base()}", f"CFLAGS={QUICK_CFLAGS}")


def build_own(ours):
    return build(OWN_IMAGE, "localhost/blog", f"TAMIS_IMAGE={ours}")


class Container:
    """It shares this machine's network, so whatever serves in it must be told to bind to loopback."""

    def __init__(self, name):
        self.name = name
        self.config = json.loads(output(*buildah("inspect", name)))["Docker"]["config"]

    def command(self, *arguments, env=None, mounts=None):
        """As the image's user, with its variables and these."""
        options = [f"--env={name}={value}" for name, value in (env or {}).items()]
        options += [f"--volume={outside}:{inside}:ro" for inside, outside in (mounts or {}).items()]
        return buildah("run", "--isolation", "chroot", *options, self.name, "--", *arguments)


@contextmanager
def container_of(image):
    name = output(*buildah("from", "--pull-never", image))
    try:
        yield Container(name)
    finally:
        output(*buildah("rm", name))


if __name__ == "__main__":
    build_own(build_ours())

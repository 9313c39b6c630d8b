"""The images, on a stand-in for their base, against real Kafka."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.deploy import images
from tests.deploy.chart import Release
from tests.deploy.programs import attempt, output
from tests.support.machine import eventually, free_port

pytestmark = pytest.mark.timeout(900)  # for a first build


@pytest.fixture(scope="module")
def image():
    return images.build_ours()


@pytest.fixture
def ours(image):
    with images.container_of(image) as container:
        yield container


def settings(job, **more):
    """What every run here needs, whatever else its variables say."""
    near = {"TAMIS_BROKERS": job.brokers, "TAMIS_HTTP_HOST": "127.0.0.1", "TAMIS_HTTP_PORT": free_port()}
    return {name: job.name(value) for name, value in more.items()} | near | {"TAMIS_LOG_FORMAT": "json"}


@contextmanager
def serving(job, container, env, mounts=None):
    """Runs the entry point, and then stops it as a container engine does."""
    job.command = container.command(*container.config["Entrypoint"], env=env, mounts=mounts)
    running = job.start()
    assert running.url
    pid = json.loads(running.log.splitlines()[0])["pid"]
    try:
        assert Path(f"/proc/{pid}").stat().st_uid == 10001
        yield running.ready()
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        code = running.process.wait(60)
    assert code == 0, running.log


def test_it_serves_and_writes_no_file(kafka, ours):
    env = settings(kafka, TAMIS_CHAIN="is_question", TAMIS_INPUT_TOPIC="@in", TAMIS_OUTPUT_TOPIC="@out")
    _, *probe = ours.config["Healthcheck"]["Test"]
    kafka.produce("@in", [b"Hello world", b"Are you there?"])
    with serving(kafka, ours, env) as running:
        eventually(lambda: running.metric("tamis_records_in_total") == 2, "the records")
        output(*ours.command(*probe, env=env))
    assert [record.value for record in kafka.wait_for("@out", 1)] == [b"Are you there?"]
    assert attempt(*ours.command(*probe, env=env)).returncode == 1
    assert output(*ours.command("sh", "-c", "find / -xdev -user tamis 2>/dev/null; true")) == "/var/lib/tamis"


def test_it_never_falls_back_to_embedded_topics(ours):
    assert (ours.config["Entrypoint"], ours.config["Cmd"]) == (["tamis"], ["run"])
    assert "TAMIS_HTTP_HOST=0.0.0.0" in ours.config["Env"]
    done = attempt(*ours.command("tamis", "run", env={"TAMIS_HTTP_HOST": "127.0.0.1", "TAMIS_HTTP_PORT": 0}))
    assert done.returncode == 2 and "TAMIS_BROKERS is not set" in done.stderr


def test_it_holds_the_extras_and_byte_code_and_no_tools(ours):
    code = "import psycopg, sqlalchemy, tamis.launch, importlib.util as u; print(u.find_spec('pytest'))"
    done = attempt(*ours.command("python", "-v", "-c", code))
    assert done.stdout == "None\n"
    assert "launch.cpython" in done.stderr and "could not create" not in done.stderr
    output(*ours.command("pip", "check"))


def test_it_holds_the_compiled_codec_and_no_compiler(ours):
    assert output(*ours.command("tamis", "--version")).endswith(" (compiled codec)")
    assert output(*ours.command("sh", "-c", "command -v gcc || command -v cc || echo none")) == "none"


def test_an_image_of_the_users_own(kafka, image):
    kafka.produce("@in", [{"title": "Crème brûlée, again"}])
    env = settings(kafka, POSTS_TOPIC="@in", PAGES_TOPIC="@out")
    with images.container_of(images.build_own(image)) as container, serving(kafka, container, env):
        assert [record.json["slug"] for record in kafka.wait_for("@out", 1)] == ["creme-brulee-again"]


def lay_out(files, folder):
    """As the kubelet does: each key is a link into a hidden folder."""
    (folder / "..2026_01_01").mkdir(parents=True)
    (folder / "..data").symlink_to("..2026_01_01")
    for name, text in files.items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")
    return folder


MODULES = {
    "helpers": "def mark(text):\n    return text + '!'\n",
    "loud": "import tamis\nfrom helpers import mark\n\n@tamis.map\ndef shout(text: str):\n    return mark(text)\n",
}


@pytest.mark.parametrize(("modules", "result"), [({}, b"HI"), (MODULES, b"hi!")], ids=["image", "config-map"])
def test_it_runs_as_the_chart_says(kafka, ours, tmp_path, modules, result):
    kafka.service([{"operator": "map", "uses": "shout"}])
    kafka.produce("@in", [b"hi"])
    release = Release(
        dataflow={"text": (tmp_path / "dataflow.yaml").read_text()}, operators={"modules": modules}
    )
    assert ours.config["User"] == "{runAsUser}:{runAsGroup}".format(**release.pod["securityContext"])
    assert release.container["args"] == ours.config["Cmd"]
    mounts = {
        path: lay_out(release.config_map(volume["configMap"]["name"]), tmp_path / "volumes" / volume["name"])
        for path, volume in release.mounted().items()
        if "configMap" in volume
    }
    with serving(kafka, ours, settings(kafka, **release.env), mounts):
        assert [record.value for record in kafka.wait_for("@out", 1)] == [result]

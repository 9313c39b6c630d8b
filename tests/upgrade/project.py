"""The projects that a release has run, and the fixtures that hold what it left behind."""

import shutil
from pathlib import Path

from tests.upgrade import embedded_dump, kafka_dump

PROJECTS = Path(__file__).with_name("projects")
FIXTURES = Path(__file__).with_name("fixtures") / "0.1.0"
LETTER_FILES = "*.dead-letters.jsonl"


def install(job, project):
    """Copy a project into the job's folder. Its topics and groups have fixed names, as state holds them."""
    shutil.copytree(PROJECTS / project, job.folder, dirs_exist_ok=True)
    job.prefix = f"upgrade-{project}."


def fixture_folder(job, project):
    return FIXTURES / project / ("kafka" if job.brokers else "embedded")


def save(job, project):
    """Replace the project's fixture with the job's topics, offsets and dead-letter files."""
    folder = fixture_folder(job, project)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if job.brokers:
        kafka_dump.save(job.brokers, job.prefix, folder)
    else:
        embedded_dump.save(job.folder, folder)
    for letter_file in job.folder.glob(LETTER_FILES):
        shutil.copy(letter_file, folder)


def restore(job, project, *, offsets=True):
    """Put the job where the release stopped. On Kafka, `offsets=False` is as if they had expired."""
    install(job, project)
    folder = fixture_folder(job, project)
    if job.brokers:
        kafka_dump.restore_topics(job.brokers, job.prefix, folder)
        if offsets:
            kafka_dump.restore_offsets(job.brokers, folder)
    else:
        embedded_dump.restore(job.folder, folder)
    for letter_file in folder.glob(LETTER_FILES):
        shutil.copy(letter_file, job.folder)

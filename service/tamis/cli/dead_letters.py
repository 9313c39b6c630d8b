"""`tamis dead-letters`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tamis.cli.base import cli, counted, dataflow_option, project_from, service_option, settings_from

if TYPE_CHECKING:
    from tamis.topics.contract import Broker


@cli.group("dead-letters")
def dead_letters() -> None:
    """See why records failed, and send them through again."""


@dead_letters.command("list")
@dataflow_option
@service_option
@click.option("--all", "replayed_too", is_flag=True, help="Also those that have been replayed.")
def list_causes(dataflow: Path | None, service: str | None, replayed_too: bool) -> None:
    """Group the dead letters by cause, with an example of each."""
    from tamis.admin.consume import printable
    from tamis.admin.dead_letters import causes
    from tamis.runtime.topics.connect import with_broker

    project = project_from(dataflow)
    services = project.services(service)

    async def show(broker: "Broker") -> None:
        for name, declared in services.items():
            found = await causes(project, broker, declared, replayed_too=replayed_too)
            click.echo(
                f"{name}: {counted(sum(cause.count for cause in found), 'dead letter')} in {declared.dead_letters}"
            )
            for cause in found:
                first = cause.first
                click.echo(
                    printable(f"{cause.count:>8,}  {first.step}: {first.error.partition(chr(10))[0][:300]}")
                )
                raised = f", raised at {first.raised_at}" if first.raised_at else ""
                click.echo(printable(f"{'':10}first at {first.origin}{raised}"))

    with_broker(project.settings, show)


@dead_letters.command()
@dataflow_option
@service_option
def replay(dataflow: Path | None, service: str | None) -> None:
    """Send the dead letters through the mended service, once.

    Each enters where it was kept, so no other sink or state sees it twice, and the source topic is not
    touched. What fails again is a new dead letter. A service with state must be stopped first.
    """
    from tamis.admin import replay as job
    from tamis.runtime.host.loading import hosted_project
    from tamis.runtime.topics.connect import with_broker
    from tamis.runtime.topics.manager import TopicManager

    project = click.get_current_context().with_resource(hosted_project(settings_from(dataflow)))
    names = [
        name for name, declared in project.services(service).items() if service or not declared.is_bounded
    ]

    async def replay_all(broker: "Broker") -> None:
        for name in names or project.services():
            done = await job.replay(TopicManager(project, broker), name)
            letters, published = (
                counted(done.letters - done.unreplayable, "dead letter"),
                counted(done.published, "record"),
            )
            click.echo(f"{name}: replayed {letters}: {published} published, {done.failed:,} failed again")
            if done.unreplayable:
                click.echo(
                    f"{name}: {done.unreplayable:,} more stay dead letters: the step or sink "
                    "at which they enter is gone, or they were too large to keep whole"
                )

    with_broker(project.settings, replay_all)

"""`tamis run`."""

from pathlib import Path

import click

from tamis.cli.base import cli, dataflow_option, service_option, settings_from


@cli.command()
@dataflow_option
@service_option
@click.option("--until-idle", is_flag=True, help="Exit once all input is processed and committed.")
@click.option("--workers", type=click.IntRange(1, 256), metavar="N", help="Worker processes (Kafka only).")
@click.option(
    "--reset-state", multiple=True, metavar="NAME", help="Empty this step's state first. Repeatable."
)
@click.option("--ui", is_flag=True, help="Print a link to the live page.")
@click.option(
    "--max-dead-letters",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="N",
    help="Exit 3 after a file run with more dead letters than this.",
)
@click.option("--again", is_flag=True, help="Send a file to its topics from the start, even if it is done.")
def run(
    dataflow: Path | None,
    service: str | None,
    until_idle: bool,
    workers: int | None,
    reset_state: tuple[str, ...],
    ui: bool,
    max_dead_letters: int,
    again: bool,
) -> None:
    """Run the dataflow's services and the HTTP API.

    Services that read files or queries run first, in order; if there are no others, tamis then exits.
    SIGTERM or Ctrl-C commits what is finished and exits. With no dataflow file, name the functions:

    \b
      TAMIS_INPUT_TOPIC=in TAMIS_OUTPUT_TOPIC=out TAMIS_CHAIN=f,g tamis run
    """
    from tamis.logs import last_words
    from tamis.runtime.host.loading import hosted_project

    with hosted_project(settings_from(dataflow, workers=workers)) as project:
        from tamis.launch import Options, launch
        from tamis.runtime.bounded_run import TooManyDeadLetters

        try:
            launch(project, Options(service, until_idle, reset_state, ui, max_dead_letters, again))
        except TooManyDeadLetters as error:
            last_words(str(error), prefix="tamis: ")
            raise click.exceptions.Exit(3) from None

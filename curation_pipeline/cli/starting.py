"""Commands for a first run."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.cli.consent import AllowCodeOption, asker
from curation_pipeline.cli.options import ProjectOption, chosen_project
from curation_pipeline.core.access import is_loopback
from curation_pipeline.core.config.loading import project_files
from curation_pipeline.core.consent import asking_before_code
from curation_pipeline.core.progress import log
from curation_pipeline.starter.demo.project import DEMO_FOLDER, demo_project

app = typer.Typer()


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to make the demo project.")] = DEMO_FOLDER) -> None:
    """Run the whole graph on images and labels that are generated here."""
    from curation_pipeline.orchestration.definitions import materialize
    from curation_pipeline.starter.demo.summary import demo_summary

    log.handlers.clear()  # Dagster shows the log
    typer.echo("\n" + demo_summary(materialize(demo_project(folder))))


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Holds your images and label files.")]) -> None:
    """Write curation.yaml, workspace.yaml and dagster.yaml in the current folder."""
    from curation_pipeline.starter.proposal import initialise_project

    proposal = initialise_project(folder, Path.cwd(), best_features=True)
    typer.echo("\n".join(["Wrote curation.yaml. Check its kinds and columns:", "", proposal.text(), *proposal.notes]))
    typer.echo("Next: dagster asset materialize -m curation_pipeline.definitions --select '*'")


@app.command()
def ui(
    folder: Annotated[
        Path | None, typer.Argument(help="A project, or a folder of images to make one in. Default: the one here.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 8765, or any free one.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    token: Annotated[
        bool, typer.Option("--token", help="Let the token in under any host name, as via a proxy.")
    ] = False,
    run: Annotated[bool, typer.Option(help="Bring the results up to date at the start.")] = True,
    encoder: Annotated[str | None, typer.Option(help="For a new project.")] = None,
    allow_code: AllowCodeOption = False,
) -> None:
    """Browse, search, label and review in a local web app."""
    from curation_pipeline.app.launch import project_in, serve

    log.setLevel(logging.WARNING)  # the page shows the progress
    with asking_before_code(asker(allow_code=True)) if allow_code else nullcontext():
        named = folder or (chosen_project(None).file if project_files() else Path.cwd())
        config = project_in(named, encoder, typer.echo)
    with asking_before_code(None):  # a yes at the start is none to code that turns up later
        serve(config, host, port, typer.echo, any_host=token or not is_loopback(host), browser=browser, run=run)


@app.command()
def check(project: ProjectOption = None) -> None:
    """Check the settings, the images and the feedback. Loads no model and stores nothing."""
    from curation_pipeline.starter.checking import check_project

    config = chosen_project(project)
    if config.automation.schedule:
        from curation_pipeline.orchestration.jobs import build_schedules

        build_schedules(config)
    verdicts = check_project(config)
    for level, message in verdicts:
        typer.echo(f"{ {'pass': 'ok', 'warn': 'warning', 'block': 'error'}[level] }: {message}")
    raise typer.Exit(any(level == "block" for level, _ in verdicts))

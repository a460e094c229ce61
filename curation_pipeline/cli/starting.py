"""The commands for a first run: demo, init, run, ui and check."""

import logging
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.cli.consent import AllowCodeOption, consent_asker
from curation_pipeline.cli.options import ProjectOption, load_project
from curation_pipeline.core.access import is_loopback
from curation_pipeline.core.config.loading import project_files
from curation_pipeline.core.consent import asking_before_code
from curation_pipeline.core.progress import log
from curation_pipeline.starter.demo.project import DEMO_FOLDER, demo_project

app = typer.Typer()

_WORD_FOR_LEVEL = {"pass": "ok", "warn": "warning", "block": "error"}


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(help="The folder in which to make the demo project.")] = DEMO_FOLDER,
) -> None:
    """Run the whole pipeline on a demo project.

    Its images are made on this machine, and its labels are simulated. The run ends with a summary of what was found.
    """
    from curation_pipeline.cli.run.running import run_and_show
    from curation_pipeline.starter.demo.summary import demo_summary

    run_and_show(lambda: load_project(demo_project(folder)), preface=demo_summary)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The folder that holds your images and any label files.")],
) -> None:
    """Write a project file for a folder of images and labels.

    It guesses what each label file holds, and writes curation.yaml in the current folder, beside Dagster's
    workspace.yaml and dagster.yaml. No file is overwritten.
    """
    from curation_pipeline.starter.proposal import initialise_project

    proposal = initialise_project(folder, Path.cwd(), best_features=True)
    typer.echo("Wrote curation.yaml. Check its kinds and columns:\n")
    typer.echo(proposal.text())
    for note in proposal.notes:
        typer.echo(note)
    typer.echo("Next: curation run")


@app.command()
def run(
    assets: Annotated[
        list[str] | None,
        typer.Argument(
            help="Run only these assets, such as evaluation, and all that they need. Default: every asset.",
        ),
    ] = None,
    project: ProjectOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write the progress and the result as lines of JSON, for a program to read.")
    ] = False,
    allow_code: AllowCodeOption = False,
) -> None:
    """Run the pipeline, and say how good the model is.

    Each step does only new work. It ends with the verdict, the report's path and the next step. After Ctrl+C, the next
    run goes on from where this one stopped.
    """
    from curation_pipeline.cli.run.running import run_and_show

    with asking_before_code(consent_asker(allow_code=True)) if allow_code else nullcontext():
        run_and_show(lambda: load_project(project), assets or (), as_json=as_json)


@app.command()
def ui(
    folder: Annotated[
        Path | None,
        typer.Argument(
            help="A project, or a folder of images in which to make one. Default: the project that CURATION_PROJECT "
            "names, or else the current folder."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="The port to listen on; 0 takes any free one. Default: 8765, or any free one if that is taken.",
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    host: Annotated[
        str, typer.Option(help="The address to listen on. At the default, only this machine can reach the app.")
    ] = "127.0.0.1",
    token: Annotated[
        bool,
        typer.Option(
            "--token",
            help="Accept requests under any host name, as a proxy needs. They must still carry the secret token of "
            "the printed address.",
        ),
    ] = False,
    run: Annotated[bool, typer.Option(help="Run the pipeline at the start, to bring the results up to date.")] = True,
    encoder: Annotated[
        str | None,
        typer.Option(help="For a new project: an image encoder in place of the default, as in timm:resnet18.a1_in1k."),
    ] = None,
    allow_code: AllowCodeOption = False,
) -> None:
    """Browse, search, label and review in a local web app.

    It prints the address to open, and runs until you press Ctrl+C. A folder that has no project file gets one.
    """
    from curation_pipeline.app.launch import open_or_create_project, serve_app

    log.setLevel(logging.WARNING)  # the page shows the progress
    with ExitStack() as consent:
        if allow_code:
            consent.enter_context(asking_before_code(consent_asker(allow_code=True)))
        config = open_or_create_project(folder or _default_project_or_folder(), encoder, typer.echo)
    any_host = token or not is_loopback(host)
    with asking_before_code(None):  # consent at the start does not cover code that turns up later
        serve_app(config, host, port, typer.echo, any_host=any_host, open_browser=browser, start_run=run)


def _default_project_or_folder() -> Path:
    """Returns the file of the project that the other commands would use, or without one the current folder."""
    if not project_files():
        return Path.cwd()
    return load_project(None).file


@app.command()
def check(project: ProjectOption = None) -> None:
    """Check the settings, images and feedback before a run.

    It reads them as a run would, but loads no model and stores nothing. The exit status is 1 if it finds an error that
    would stop a run.
    """
    from curation_pipeline.starter.checking import check_project

    config = load_project(project)
    if config.automation.schedule:
        from curation_pipeline.orchestration.jobs import build_schedules

        build_schedules(config)  # it raises if Dagster cannot use the schedule
    findings = check_project(config)
    for level, message in findings:
        typer.echo(f"{_WORD_FOR_LEVEL[level]}: {message}")
    has_error = any(level == "block" for level, _ in findings)
    raise typer.Exit(1 if has_error else 0)

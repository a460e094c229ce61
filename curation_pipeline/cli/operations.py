"""The commands for a project that keeps running: status, gc and finetune."""

import json
from typing import Annotated

import typer

from curation_pipeline.cli.options import ProjectOption, load_project, warn_if_newest_is_held_back

app = typer.Typer()


@app.command()
def status(project: ProjectOption = None) -> None:
    """Say which results are out of date, and why.

    It prints a line for each asset of the pipeline, and changes nothing.
    """
    from curation_pipeline.assets.engine.run import Run
    from curation_pipeline.assets.engine.staleness import staleness
    from curation_pipeline.assets.graph import ASSETS

    run = Run(load_project(project))
    warn_if_newest_is_held_back(run.config)
    for asset, asset_status in staleness(ASSETS, run).items():
        state = "up to date"
        if asset_status.reasons:
            state = f"stale: {'; '.join(asset_status.reasons)}"
        if asset_status.overrides:
            state += f" (made with the override {json.dumps(asset_status.overrides)})"
        typer.echo(f"{asset:18} {state}")
    if run.work.is_locked():
        typer.echo("A run is in progress.")


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")] = False,
    keep: Annotated[int, typer.Option(min=0, help="How many earlier checkpoints to keep for rolling back.")] = 5,
    forget_missing: Annotated[
        bool,
        typer.Option(
            "--forget-missing",
            help="Also remove the vectors of projects and of subfolders of images that cannot be found. They are "
            "otherwise kept, since their drive may only be unmounted.",
        ),
    ] = False,
    project: ProjectOption = None,
) -> None:
    """Free disk space in the work folder and the cache.

    It removes earlier outputs, unfinished writes and vectors that no project uses, and joins the cache's small files.
    """
    from rich.filesize import decimal

    from curation_pipeline.cli.gc.collection import collect_garbage

    sweep = collect_garbage(load_project(project), dry_run=dry_run, keep=keep, forget_missing=forget_missing)
    for category, size in sweep.freed_bytes.items():
        if size:
            typer.echo(f"{category}: {decimal(size)}")
    for note in sweep.notes:
        typer.echo(note)
    verb = "Would free" if dry_run else "Freed"
    typer.echo(f"{verb} {decimal(sweep.freed_bytes.total())}.")


@app.command()
def finetune(project: ProjectOption = None) -> None:
    """Fine-tune the encoder across machines, under torchrun.

    Set train.mode to finetune, run 'curation run hard_subset', and start 'torchrun ... -m curation_pipeline
    finetune' on each machine. It writes reward_checkpoint, which the next run uses.
    """
    from curation_pipeline.cli.torchrun import train_under_torchrun

    train_under_torchrun(load_project(project))

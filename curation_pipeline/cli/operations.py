"""Commands for a project that keeps running."""

import json
from typing import Annotated

import typer

from curation_pipeline.cli.options import ProjectOption, chosen_project, project_in_use

app = typer.Typer()


@app.command()
def status(project: ProjectOption = None) -> None:
    """Say what is stale, and why."""
    from curation_pipeline.assets.engine.run import Run
    from curation_pipeline.assets.engine.staleness import staleness
    from curation_pipeline.assets.graph import ASSETS

    run = Run(project_in_use(project))
    for asset, found in staleness(ASSETS, run).items():
        state = f"stale: {'; '.join(found.reasons)}" if found.reasons else "up to date"
        overridden = f" (made with the override {json.dumps(found.overrides)})" if found.overrides else ""
        typer.echo(f"{asset:18} {state}{overridden}")
    if run.work.is_locked():
        typer.echo("A run is in progress.")


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    keep: Annotated[int, typer.Option(min=0, help="Earlier checkpoints to keep for rolling back.")] = 5,
    forget_missing: Annotated[
        bool,
        typer.Option("--forget-missing", help="Stop sparing the vectors of projects and subfolders that are not here."),
    ] = False,
    project: ProjectOption = None,
) -> None:
    """Join small shards, and remove what nothing refers to."""
    from rich.filesize import decimal

    from curation_pipeline.cli.gc import collect_garbage

    sweep = collect_garbage(chosen_project(project), dry_run=dry_run, keep=keep, forget_missing=forget_missing)
    lines = [f"{what}: {decimal(size)}" for what, size in sweep.freed.items() if size]
    typer.echo(
        "\n".join([*lines, *sweep.notes, f"{'Would free' if dry_run else 'Freed'} {decimal(sweep.freed.total())}."])
    )


@app.command()
def finetune(project: ProjectOption = None) -> None:
    """Under torchrun: materialize reward_checkpoint across machines, from its stored inputs."""
    from curation_pipeline.cli.torchrun import train_under_torchrun

    train_under_torchrun(chosen_project(project))

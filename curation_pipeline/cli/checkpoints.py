"""Commands for checkpoints: which one is in use, and bringing them in and out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.cli.options import ProjectOption, chosen_project
from curation_pipeline.core.store import history as stored
from curation_pipeline.core.store import pinning
from curation_pipeline.core.store.workdir import Output, WorkFolder

app = typer.Typer()
_NEXT = "Scores and the report follow on the next run."


def _work(project: Path | None) -> WorkFolder:
    return WorkFolder(chosen_project(project).work_path)


@app.command()
def history(project: ProjectOption = None) -> None:
    """List every checkpoint, oldest first, with its verdict and figures, and why it was or was not promoted."""
    work = _work(project)
    known = stored.History.load(work)
    for entry in known.entries:
        state = "promoted" if entry.promoted else "not promoted"
        if entry is known.entry(known.current):
            state = "in use, pinned" if known.pinned else "in use"
        elif not known.output(work, entry.version):
            state += ", removed"
        typer.echo(f"{entry.version}  {entry.trained}  {state}. {entry.reason}")
        typer.echo("".join(f"    {line}\n" for line in _about(entry, known.output(work, entry.version))), nl=False)
    if not known.entries:
        typer.echo("No checkpoint has been trained yet.")
    elif len(known.entries) > 1:
        typer.echo(
            "Each has the figures of the feedback as it was then. 'curation compare' tests them on the same rows."
        )
    if given := chosen_project(project).checkpoint:
        typer.echo(f"Runs use {given} instead, which the project file names under 'checkpoint'.")


def _about(entry: stored.HistoryEntry, output: Output | None) -> Iterator[str]:
    """An entry of an earlier release has no figures, but its checkpoint may have those that it was chosen by."""
    from curation_pipeline.evaluation.verdict.stored import load_verdicts

    metadata = output.metadata if output else {}
    if encoder := entry.encoder or metadata.get("encoder"):
        yield encoder
    if output:
        yield from (verdict.text for verdict in load_verdicts(output.folder).values())
    yield from entry.figures
    for name, head in {} if entry.figures else metadata.get("heads", {}).items():
        if skill := head.get("skill"):
            yield f"{name.rpartition('/')[0]}: {skill['metric']} {skill['value']:z.3f}, on the split {skill['split']}"
        elif (value := head.get("validation", {}).get(head["data"])) is not None:
            yield f"{name.rpartition('/')[0]}: {value:z.3f} in its main metric, on the split val"


@app.command()
def pin(
    version: Annotated[str | None, typer.Argument(help="From 'curation history'. Default: the one in use.")] = None,
    project: ProjectOption = None,
) -> None:
    """Use this checkpoint, whatever later runs train."""
    typer.echo(f"Pinned {pinning.pin(_work(project), version)}. {_NEXT}")


@app.command()
def unpin(project: ProjectOption = None) -> None:
    """Let candidates be promoted again."""
    pinning.unpin(_work(project))
    typer.echo("No checkpoint is pinned. The next run uses the newest one, unless it is worse or was rolled back.")


@app.command()
def rollback(project: ProjectOption = None) -> None:
    """Return to the checkpoint that was in use before."""
    typer.echo(f"Now using {pinning.roll_back(_work(project))}. {_NEXT}")


@app.command()
def import_head(
    weights: Annotated[Path, typer.Argument(help="A LAION aesthetic or waifu-scorer state dict.")],
    destination: Annotated[Path, typer.Argument(help="The new checkpoint folder.")],
    aspect: str = "reward",
    encoder: Annotated[
        str | None, typer.Option(help="Default: OpenAI's CLIP ViT-L/14, which these heads read.")
    ] = None,
) -> None:
    """Make a checkpoint from an existing head, to score with or to name under start_from."""
    from curation_pipeline.export.checkpoints import import_head

    import_head(weights, destination, aspect, encoder)
    typer.echo(f"Wrote the checkpoint {destination}")


@app.command()
def export_encoder(
    destination: Annotated[Path, typer.Argument(help="A new folder.")],
    checkpoint: Annotated[Path | None, typer.Option(help="Default: the project's.")] = None,
    project: ProjectOption = None,
) -> None:
    """Write a checkpoint's fine-tuned open_clip encoder in open_clip's own layout."""
    from curation_pipeline.export.checkpoints import export_encoder
    from curation_pipeline.project import Project

    export_encoder(checkpoint or Project(chosen_project(project)).checkpoint(), destination)
    typer.echo(f"Wrote {destination}. Load it with open_clip.create_model_and_transforms('local-dir:{destination}').")

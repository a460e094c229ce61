"""The commands that list checkpoints, choose the one in use, and bring models in and out.

A checkpoint is a trained reward model. Each run may train a new one, which is *promoted* to be the one in use unless it
looks worse. Its *verdict* is a grade in plain words, and its *figures* are measured metrics. It has a *head*, a small
model, for each thing that it predicts of an *aspect* (what is judged, such as quality).
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from curation_pipeline.cli.options import ProjectOption, load_project
from curation_pipeline.core.store import pinning
from curation_pipeline.core.store.history import History, HistoryEntry
from curation_pipeline.core.store.workdir import Output, WorkFolder

app = typer.Typer()

_RESULTS_FOLLOW = "Scores and the report follow on the next run."


@app.command()
def history(project: ProjectOption = None) -> None:
    """List every checkpoint that has been trained, oldest first.

    Each has its version, its verdict and figures, and the reason why it was or was not put in use.
    """
    config = load_project(project)
    work = WorkFolder(config.work_path)
    history = History.load(work)
    for entry in history.entries:
        output = history.output(work, entry.version)
        state = _describe_state(entry, history, is_stored=bool(output))
        typer.echo(f"{entry.version}  {entry.trained}  {state}. {entry.reason}")
        for line in _describe_checkpoint(entry, output):
            typer.echo(f"    {line}")
    if not history.entries:
        typer.echo("No checkpoint has been trained yet.")
    elif len(history.entries) > 1:
        typer.echo(
            "Each has the figures of the feedback as it was then. 'curation compare' tests them on the same rows."
        )
    if config.checkpoint:
        typer.echo(f"Runs use {config.checkpoint} instead, which the project file names under 'checkpoint'.")


def _describe_state(entry: HistoryEntry, history: History, *, is_stored: bool) -> str:
    """Returns a few words on whether a checkpoint is in use, and if not, whether it was promoted or is removed.

    One that was rolled back counts as "not promoted".
    """
    if entry is history.entry(history.current):
        return "in use, pinned" if history.pinned else "in use"
    state = "promoted" if entry.promoted else "not promoted"
    return state if is_stored else f"{state}, removed"


def _describe_checkpoint(entry: HistoryEntry, output: Output | None) -> Iterator[str]:
    """Yields lines with a checkpoint's encoder, verdicts and figures. `output` is None once its files are removed."""
    from curation_pipeline.evaluation.verdict.stored import load_verdicts

    metadata = output.metadata if output else {}
    encoder = entry.encoder or metadata.get("encoder")
    if encoder:
        yield encoder
    if output:
        for verdict in load_verdicts(output.folder).values():
            yield verdict.text
    # An earlier release wrote no figures into the history, but the checkpoint may have those that it was chosen by.
    yield from entry.figures or _figures_of_heads(metadata.get("heads", {}))


def _figures_of_heads(heads: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Yields a line with the main figure of each head in a checkpoint's metadata, whose keys are `aspect/head`.

    That is the head's `skill`. Failing that, `validation` has a figure for each choice of training data, and `data`
    names the one that was taken. A head with neither gives no line.
    """
    for name, head in heads.items():
        aspect = name.rpartition("/")[0]
        skill = head.get("skill")
        if skill:
            yield f"{aspect}: {skill['metric']} {skill['value']:z.3f}, on the split {skill['split']}"
            continue
        validation_figure = head.get("validation", {}).get(head["data"])
        if validation_figure is not None:
            yield f"{aspect}: {validation_figure:z.3f} in its main metric, on the split val"


@app.command()
def pin(
    version: Annotated[
        str | None,
        typer.Argument(help="A version from 'curation history', or its start. Default: the checkpoint in use."),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Keep one checkpoint in use, whatever later runs train."""
    pinned_version = pinning.pin(_work_folder(project), version)
    typer.echo(f"Pinned {pinned_version}. {_RESULTS_FOLLOW}")


@app.command()
def unpin(project: ProjectOption = None) -> None:
    """Let a new checkpoint replace the one in use again."""
    pinning.unpin(_work_folder(project))
    typer.echo("No checkpoint is pinned. The next run uses the newest one, unless it is worse or was rolled back.")


@app.command()
def rollback(project: ProjectOption = None) -> None:
    """Return to the checkpoint that was in use before.

    It stays in use until new labels or settings give one that replaces it.
    """
    restored_version = pinning.roll_back(_work_folder(project))
    typer.echo(f"Now using {restored_version}. {_RESULTS_FOLLOW}")


def _work_folder(project: Path | None) -> WorkFolder:
    return WorkFolder(load_project(project).work_path)


@app.command()
def import_head(
    weights: Annotated[
        Path, typer.Argument(help="The weights of a LAION aesthetic predictor or of waifu-scorer, as a state dict.")
    ],
    destination: Annotated[Path, typer.Argument(help="The checkpoint folder to write. It must not exist yet.")],
    aspect: Annotated[str, typer.Option(help="The name to give to what the head scores.")] = "reward",
    encoder: Annotated[
        str | None,
        typer.Option(help="The encoder whose vectors the head reads. Default: OpenAI's CLIP ViT-L/14, as published."),
    ] = None,
) -> None:
    """Make a checkpoint from a published aesthetic predictor.

    Score with the new folder, or name it under start_from in a project file to correct it with your own feedback.
    """
    from curation_pipeline.export.checkpoints import import_head

    import_head(weights, destination, aspect, encoder)
    typer.echo(f"Wrote the checkpoint {destination}")


@app.command()
def export_encoder(
    destination: Annotated[Path, typer.Argument(help="The folder to write. It must not exist yet.")],
    checkpoint: Annotated[
        Path | None, typer.Option(help="A checkpoint folder. Default: the checkpoint in use in this project.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Write a fine-tuned encoder as open_clip loads it.

    The checkpoint must have fine-tuned an open_clip encoder. Its heads are left out.
    """
    from curation_pipeline.export.checkpoints import export_encoder
    from curation_pipeline.project import Project

    checkpoint_folder = checkpoint or Project(load_project(project)).checkpoint()
    export_encoder(checkpoint_folder, destination)
    typer.echo(f"Wrote {destination}. Load it with open_clip.create_model_and_transforms('local-dir:{destination}').")

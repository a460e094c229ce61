"""Commands that use a project's results."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.cli.options import ProjectOption, project_in_use, warn_if_held_back
from curation_pipeline.core.errors import ConfigError

app = typer.Typer()


@app.command()
def export(
    destination: Annotated[Path, typer.Argument(help="A new folder, or a new .parquet, .tar or .csv file.")],
    table: Annotated[
        str, typer.Option(help="Any table, such as hard_subset, image_scores, review_queue, consensus or raters.")
    ] = "curated_images",
    format: Annotated[
        str | None,
        typer.Option(help="folder, parquet, webdataset, csv, pickapic or label_studio. Default: by the suffix."),
    ] = None,
    min_margin: Annotated[
        float, typer.Option(min=0, help="For pickapic: the least gap in score, in standard deviations.")
    ] = 0.5,
    url_prefix: Annotated[
        str, typer.Option(help="For label_studio: put before '<destination name>/images/'.")
    ] = "/data/local-files/?d=",
    keep_metadata: Annotated[
        bool, typer.Option("--keep-metadata", help="Leave GPS positions and serial numbers in the image files.")
    ] = False,
    project: ProjectOption = None,
) -> None:
    """Write a table with its images, in a form that other tools take."""
    from curation_pipeline.export import Options
    from curation_pipeline.export.tables import export_table
    from curation_pipeline.project import Project

    options = Options(min_margin, url_prefix, keep_metadata=keep_metadata)
    results = Project(project_in_use(project))
    tell = partial(typer.echo, err=True)
    count = export_table(results, destination, table=table, format=format, options=options, tell=tell)
    typer.echo(f"Wrote {count:,} rows from {table} to {destination}")
    if table == "curated_images" and (note := results.metadata(table).get("note")):
        typer.echo(note, err=True)
    if table == "curated_images" and (aspect := results.metadata(table).get("aspect")):
        _say_verdicts(results.checkpoint(), aspect)
    elif table == "image_scores" and count:
        _say_verdicts(results.checkpoint())


def _say_verdicts(checkpoint: Path, aspect: str | None = None) -> None:
    """Prints how good the scores are, for one aspect or for all, apart from the command's own output."""
    from curation_pipeline.evaluation.verdict.stored import load_verdicts

    for name, verdict in load_verdicts(checkpoint).items():
        if aspect in (None, name):
            typer.echo(verdict.text, err=True)


@app.command()
def score(
    paths: Annotated[list[str], typer.Argument(help="Files, folders, globs, shards or URLs.")],
    checkpoint: Annotated[
        Path | None, typer.Option(help="A checkpoint folder, or a project. Default: this project's.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new .csv or .parquet file. Default: CSV, printed.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="For every image. Default: each one's caption.")] = None,
    aspect: Annotated[str | None, typer.Option(help="Default: all of them.")] = None,
    device: str = "auto",
    project: ProjectOption = None,
) -> None:
    """Score images to a table. One that cannot be read is listed with its reason."""
    from curation_pipeline.core.store.checkpoints import find_checkpoint
    from curation_pipeline.export.destination import new_destination
    from curation_pipeline.export.scores import SCORES_SCHEMA, score_sources
    from curation_pipeline.export.writers.parquet import write_parquet_rows
    from curation_pipeline.export.writers.spreadsheet import CSV_ENCODING, write_csv
    from curation_pipeline.project import Project
    from curation_pipeline.reward.model import load_reward

    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"--output is {output}. End its name with .csv or .parquet.")
    if checkpoint:
        folder = find_checkpoint(checkpoint)
        warn_if_held_back(folder)
    else:
        folder = Project(project_in_use(project)).checkpoint()
    reward = load_reward(folder, device=device)
    _say_verdicts(folder, aspect)
    rows = score_sources(reward, paths, prompt, aspect)
    if output is None:
        write_csv(sys.stdout, SCORES_SCHEMA.names, rows)
        return
    with new_destination(output.absolute()) as path:
        if output.suffix.lower() == ".parquet":
            count = write_parquet_rows(path, SCORES_SCHEMA, ((row, 1024) for row in rows))
        else:
            with path.open("w", newline="", encoding=CSV_ENCODING) as file:
                count = write_csv(file, SCORES_SCHEMA.names, rows)
    typer.echo(f"Wrote {count:,} rows to {output}")


@app.command()
def report(project: ProjectOption = None) -> None:
    """Print the path of the latest report."""
    from curation_pipeline.project import Project

    typer.echo(Project(project_in_use(project)).report())

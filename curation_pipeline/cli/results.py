"""The commands that use a project's results: export, score and report."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from curation_pipeline.cli.options import (
    CheckpointOption,
    DeviceOption,
    ProjectOption,
    print_to_stderr,
    warn_if_held_back,
)
from curation_pipeline.errors import ConfigError

app = typer.Typer()

_BYTES_PER_SCORE_ROW = 1024  # an estimate, by which the rows of a Parquet file are grouped


@app.command()
def export(
    destination: Annotated[
        Path, typer.Argument(help="The folder, or the .parquet, .tar or .csv file, to write. It must not exist yet.")
    ],
    table: Annotated[
        str,
        typer.Option(help="The table to write, such as hard_subset, image_scores, review_queue, consensus or raters."),
    ] = "curated_images",
    format: Annotated[
        str | None,
        typer.Option(
            help="One of folder, parquet, webdataset, csv, pickapic (pairs for Diffusion-DPO) and label_studio. "
            "Default: the one that the destination's suffix stands for, or else folder."
        ),
    ] = None,
    min_margin: Annotated[
        float,
        typer.Option(
            min=0, help="For pickapic: write a pair only if its scores differ by this many standard deviations."
        ),
    ] = 0.5,
    url_prefix: Annotated[
        str,
        typer.Option(
            help="For label_studio: the start of each image's address, which goes on with '<destination name>/images/'."
        ),
    ] = "/data/local-files/?d=",
    keep_metadata: Annotated[
        bool, typer.Option("--keep-metadata", help="Leave GPS positions and serial numbers in the image files.")
    ] = False,
    project: ProjectOption = None,
) -> None:
    """Write a table with its images, for other tools.

    By default it writes curated_images, the images that the project keeps, as a folder.
    """
    from curation_pipeline.cli.catching_up import checkpoint_in_use, load_project_up_to_date
    from curation_pipeline.export import Options
    from curation_pipeline.export.tables import export_table, require_exportable
    from curation_pipeline.project import Project, asset_of_table

    options = Options(min_margin, url_prefix, keep_metadata=keep_metadata)
    require_exportable(table)
    results = Project(load_project_up_to_date(project, asset_of_table(table)))
    row_count = export_table(results, destination, table=table, format=format, options=options, tell=print_to_stderr)
    typer.echo(f"Wrote {row_count:,} rows from {table} to {destination}")
    if table == "curated_images":
        metadata = results.metadata(table)
        if metadata.get("note"):
            print_to_stderr(metadata["note"])
        if metadata.get("aspect"):
            _print_verdicts(checkpoint_in_use(results.config), metadata["aspect"])
    elif table == "image_scores" and row_count:
        _print_verdicts(checkpoint_in_use(results.config))


@app.command()
def score(
    paths: Annotated[
        list[str], typer.Argument(help="The images: files, folders, globs, tar or Parquet files, or URLs.")
    ],
    checkpoint: CheckpointOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The new .csv or .parquet file to write. Default: print the table as CSV."),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(help="The prompt under which every image is scored. Default: each image's caption.")
    ] = None,
    aspect: Annotated[str | None, typer.Option(help="Score only this aspect. Default: all of them.")] = None,
    device: DeviceOption = "auto",
    project: ProjectOption = None,
) -> None:
    """Score any images with a checkpoint.

    The table has a row for each image and aspect. An image that cannot be read is listed with the reason.
    """
    from curation_pipeline.cli.catching_up import checkpoint_in_use, load_project_up_to_date
    from curation_pipeline.core.store.checkpoints import find_checkpoint
    from curation_pipeline.export.scores import SCORES_SCHEMA, score_sources
    from curation_pipeline.export.writers.spreadsheet import write_csv
    from curation_pipeline.reward.model import load_reward

    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"--output is {output}. End its name with .csv or .parquet.")
    if checkpoint:
        checkpoint_folder = find_checkpoint(checkpoint)
        warn_if_held_back(checkpoint_folder)
    else:
        checkpoint_folder = checkpoint_in_use(load_project_up_to_date(project, "reward_checkpoint"))
    reward = load_reward(checkpoint_folder, device=device)
    _print_verdicts(checkpoint_folder, aspect)
    rows = score_sources(reward, paths, prompt, aspect)
    if output is None:
        write_csv(sys.stdout, SCORES_SCHEMA.names, rows)
    else:
        row_count = _write_score_file(output, rows)
        typer.echo(f"Wrote {row_count:,} rows to {output}")


@app.command()
def report(project: ProjectOption = None) -> None:
    """Print the path of the HTML report."""
    from curation_pipeline.cli.catching_up import load_project_up_to_date
    from curation_pipeline.project import Project

    typer.echo(Project(load_project_up_to_date(project, "report")).report())


def _write_score_file(output: Path, rows: Iterable[dict[str, Any]]) -> int:
    """Writes scored rows to a new Parquet or CSV file, as its suffix says, and returns how many there were."""
    from curation_pipeline.export.destination import new_destination
    from curation_pipeline.export.scores import SCORES_SCHEMA
    from curation_pipeline.export.writers.parquet import write_parquet_rows
    from curation_pipeline.export.writers.spreadsheet import CSV_ENCODING, write_csv

    with new_destination(output.absolute()) as path:
        if output.suffix.lower() == ".parquet":
            return write_parquet_rows(path, SCORES_SCHEMA, ((row, _BYTES_PER_SCORE_ROW) for row in rows))
        with path.open("w", newline="", encoding=CSV_ENCODING) as file:
            return write_csv(file, SCORES_SCHEMA.names, rows)


def _print_verdicts(checkpoint: Path, only_aspect: str | None = None) -> None:
    """Prints to standard error how good the checkpoint is, for one aspect (such as quality) or for all."""
    from curation_pipeline.evaluation.verdict.stored import load_verdicts

    for aspect, verdict in load_verdicts(checkpoint).items():
        if only_aspect in (None, aspect):
            print_to_stderr(verdict.text)

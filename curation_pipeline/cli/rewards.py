"""Commands that put a checkpoint to work elsewhere: behind a server, in a folder of its own, or against others."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from curation_pipeline.cli.options import ProjectOption, chosen_project, project_in_use, warn_if_held_back
from curation_pipeline.core.errors import ConfigError

app = typer.Typer()
CheckpointOption = Annotated[
    Path | None, typer.Option(help="A checkpoint folder, or a project. Default: the one in use in this project.")
]


def _source(checkpoint: Path | None, project: Path | None) -> Path:
    if checkpoint:
        return checkpoint.expanduser()
    file = chosen_project(project).file
    assert file is not None, "a chosen project was read from a file"
    return file


@app.command()
def serve(
    checkpoint: CheckpointOption = None,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs a token, or --no-token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8766,
    aspect: Annotated[
        str | None, typer.Option(help="The one that trainers get. Default: the first that says how good an image is.")
    ] = None,
    cautious: Annotated[
        bool | None,
        typer.Option(
            "--cautious/--plain",
            help="The score that trainers get. Default: the cautious one, if the checkpoint has it.",
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Change to each checkpoint that is promoted.")] = False,
    token: Annotated[str | None, typer.Option(envvar="CURATION_TOKEN", help="A secret that clients send.")] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Let in anyone who can reach --host.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="The most images in one pass of the model.")] = 16,
    max_queue: Annotated[int, typer.Option(min=1, help="The most images that may wait.")] = 2048,
    device: str = "auto",
    project: ProjectOption = None,
) -> None:
    """Score images over HTTP, for Flow-GRPO, verl-omni, Flow-Factory and any other client."""
    from curation_pipeline.core.network import open_listener, server_url
    from curation_pipeline.core.store.checkpoints import find_checkpoint, is_project
    from curation_pipeline.serving.access import server_access

    source = _source(checkpoint, project)
    access = server_access(host, token, no_token=no_token)
    if follow and not is_project(source):
        raise ConfigError(f"--follow needs a project, and {source} is none. A checkpoint folder never changes.")
    with open_listener(host, port) as listener:
        from curation_pipeline.serving.served import RewardHolder
        from curation_pipeline.serving.server import build_server, run_server, startup_lines

        warn_if_held_back(find_checkpoint(source))
        serving = RewardHolder(source, aspect, cautious=cautious, device=device, batch_size=batch_size)
        typer.echo("\n".join(startup_lines(serving.current, server_url(host, listener), follow=follow)))
        run_server(build_server(serving, access, max_queue), serving, listener, follow=follow)


@app.command()
def export_reward(
    destination: Annotated[Path, typer.Argument(help="A new folder. Its name is what you will import.")],
    checkpoint: CheckpointOption = None,
    runtime: Annotated[
        Literal["onnx", "torch", "both"] | None,
        typer.Option(help="Default: both, or torch alone without the 'onnx' extra."),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Write a folder that scores images without this package: with ONNX Runtime, or with torch and gradients."""
    from curation_pipeline.core.store.checkpoints import find_checkpoint
    from curation_pipeline.export.reward import export_reward

    folder = find_checkpoint(_source(checkpoint, project))
    warn_if_held_back(folder)
    typer.echo("\n".join(export_reward(folder, destination, runtime)))


@app.command()
def compare(
    contenders: Annotated[
        list[str] | None,
        typer.Argument(
            help="Checkpoint folders, versions from 'history', projects, or files of scores as FILE or FILE:COLUMN. "
            "One alone meets the checkpoint in use. Folders of images are ranked as generators."
        ),
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="Rank this project's generators: a column, or folder, prefix or source.")
    ] = None,
    aspect: Annotated[str | None, typer.Option(help="Default: all of them.")] = None,
    split: Annotated[
        Literal["test", "val", "all"] | None,
        typer.Option(help="Default: test. Rows that one of them was trained on are always left out."),
    ] = None,
    seen_images: Annotated[
        bool, typer.Option("--seen-images", help="Allow new votes on images that were trained on.")
    ] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new .csv file, with every pair.")] = None,
    device: Annotated[str | None, typer.Option(help="Default: the project's.")] = None,
    project: ProjectOption = None,
) -> None:
    """Set scorers against this project's held-out feedback, or rank generators. Both with paired intervals."""
    from curation_pipeline.cli.compare import command
    from curation_pipeline.cli.compare.standings import COLUMNS
    from curation_pipeline.export.destination import new_destination
    from curation_pipeline.export.writers.spreadsheet import CSV_ENCODING, write_csv

    if output and output.suffix.lower() != ".csv":
        raise ConfigError(f"--output is {output}. End its name with .csv.")
    options = command.Options(by, aspect, split, seen_images, device)
    outcome = command.compare(contenders or [], lambda: project_in_use(project), options)
    typer.echo(outcome.text())
    if output:
        with new_destination(output.absolute()) as path, path.open("w", newline="", encoding=CSV_ENCODING) as file:
            write_csv(file, COLUMNS, (row for own in outcome.standings for row in own.rows()))

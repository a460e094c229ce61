"""The commands that put a checkpoint to work elsewhere: serve, export-reward and compare."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from curation_pipeline.cli.options import (
    CheckpointOption,
    DeviceOption,
    ProjectOption,
    warn_if_held_back,
)
from curation_pipeline.errors import ConfigError

app = typer.Typer()


@app.command()
def serve(
    checkpoint: CheckpointOption = None,
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. One that other machines can reach needs --token or --no-token."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes any free one.")] = 8766,
    aspect: Annotated[
        str | None,
        typer.Option(help="The aspect whose score trainers get. Default: the first that says how good an image is."),
    ] = None,
    cautious: Annotated[
        bool | None,
        typer.Option(
            "--cautious/--plain",
            help="Give trainers the cautious score, which is harder to game, or the plain one. Default: the cautious "
            "one, if the checkpoint has it.",
        ),
    ] = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="Switch to each checkpoint that the project puts in use, without a restart."),
    ] = False,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="CURATION_TOKEN", help="A secret that clients must send, as 'Authorization: Bearer TOKEN'."
        ),
    ] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Let in anyone who can reach --host.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="The most images in one pass of the model.")] = 16,
    max_queue: Annotated[
        int, typer.Option(min=1, help="The most images that may wait. Beyond that, clients are told to try again.")
    ] = 2048,
    device: DeviceOption = "auto",
    project: ProjectOption = None,
) -> None:
    """Score images over HTTP, as the reward of an RL trainer.

    It speaks the protocols of Flow-GRPO, verl-omni and Flow-Factory, and a plain one for any other client. It runs
    until you press Ctrl+C.
    """
    from curation_pipeline.core.network import open_listener, server_url
    from curation_pipeline.core.store.checkpoints import is_project
    from curation_pipeline.serving.access import server_access

    access = server_access(host, token, no_token=no_token)
    if follow and checkpoint and not is_project(checkpoint.expanduser()):
        raise ConfigError(f"--follow needs a project, and {checkpoint} is none. A checkpoint folder never changes.")
    with open_listener(host, port) as listener:
        # These imports are slow, so a port that is taken is reported before them.
        from curation_pipeline.serving.served import RewardHolder
        from curation_pipeline.serving.server import build_server, run_server, startup_lines

        source = _checkpoint_or_project_file(checkpoint, project)
        holder = RewardHolder(source, aspect, cautious=cautious, device=device, batch_size=batch_size)
        typer.echo("\n".join(startup_lines(holder.current, server_url(host, listener), follow=follow)))
        server = build_server(holder, access, max_queue)
        run_server(server, holder, listener, follow=follow)


@app.command()
def export_reward(
    destination: Annotated[
        Path, typer.Argument(help="The folder to write, which must not exist yet. You will import it by this name.")
    ],
    checkpoint: CheckpointOption = None,
    runtime: Annotated[
        Literal["onnx", "torch", "both"] | None,
        typer.Option(
            help="The library that will run the model. Default: both, or only torch without the 'onnx' extra."
        ),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Write a reward model that runs without this package.

    The folder is a Python package. It scores images with ONNX Runtime, or with torch, which also gives gradients.
    """
    from curation_pipeline.core.store.checkpoints import find_checkpoint
    from curation_pipeline.export.reward import export_reward

    checkpoint_folder = find_checkpoint(_checkpoint_or_project_file(checkpoint, project))
    messages = export_reward(checkpoint_folder, destination, runtime)
    typer.echo("\n".join(messages))


def _checkpoint_or_project_file(checkpoint: Path | None, project: Path | None) -> Path:
    """Returns the path given by --checkpoint, or else the project's file, which stands for its checkpoint in use.

    That checkpoint first learns any new answers from the app. Either way it warns if a newer one is held back.
    """
    from curation_pipeline.cli.catching_up import load_project_up_to_date
    from curation_pipeline.core.store.checkpoints import find_checkpoint

    if checkpoint:
        warn_if_held_back(find_checkpoint(checkpoint.expanduser()))
        return checkpoint.expanduser()
    project_file = load_project_up_to_date(project, "reward_checkpoint").file
    assert project_file is not None, "the project was read from a file"
    return project_file


@app.command()
def compare(
    contenders: Annotated[
        list[str] | None,
        typer.Argument(
            help="The scorers: checkpoint folders, versions from 'curation history', projects, or tables of scores as "
            "FILE or FILE:COLUMN. A single one is compared with the checkpoint in use. Or two or more folders of "
            "images, each from one generator."
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            help="Rank the generators of this project's images. Name the column that says which made each image, or "
            "take that from its path with folder, prefix or source."
        ),
    ] = None,
    aspect: Annotated[str | None, typer.Option(help="Compare on this aspect only. Default: all of them.")] = None,
    split: Annotated[
        Literal["test", "val", "all"] | None,
        typer.Option(
            help="The feedback on which scorers are tested. Rows that one of them was trained on are always left out. "
            "Default: test."
        ),
    ] = None,
    seen_images: Annotated[
        bool,
        typer.Option(
            "--seen-images",
            help="Also test on votes between images that a scorer was trained on, unless it saw that same comparison.",
        ),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Also write every figure and every lead to this new .csv file."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            help="Where the models run: cpu, cuda, cuda:1, mps or auto. Default: the project's compute.device, or for "
            "folders of images auto."
        ),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Find the best of several scorers or generators.

    Scorers are tested on this project's held-out feedback. Generators are ranked by the scores of their images. Each
    lead comes with a 95% interval, which says whether it is clear.
    """
    from curation_pipeline.cli.catching_up import load_project_up_to_date
    from curation_pipeline.cli.compare.command import CompareOptions, run_comparison
    from curation_pipeline.cli.compare.standings import CSV_COLUMNS
    from curation_pipeline.export.destination import new_destination
    from curation_pipeline.export.writers.spreadsheet import CSV_ENCODING, write_csv

    if output and output.suffix.lower() != ".csv":
        raise ConfigError(f"--output is {output}. End its name with .csv.")
    options = CompareOptions(by, aspect, split, seen_images, device)
    comparison = run_comparison(
        contenders or [], lambda: load_project_up_to_date(project, "reward_checkpoint"), options
    )
    typer.echo(comparison.text())
    if output:
        with new_destination(output.absolute()) as path, path.open("w", newline="", encoding=CSV_ENCODING) as file:
            write_csv(file, CSV_COLUMNS, comparison.csv_rows())

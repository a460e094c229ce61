"""The `curation` command: what Dagster has no command for.

Commands import what they need, so that it starts quickly.
"""

import logging
import sys

import typer

from curation_pipeline.cli import checkpoints, operations, results, rewards, starting
from curation_pipeline.cli.consent import AllowCodeOption, asker
from curation_pipeline.core.consent import asking_before_code
from curation_pipeline.core.errors import CurationError, explaining_full_disk
from curation_pipeline.core.progress import log

app = typer.Typer(
    help="From images and human feedback to a reward model and better data. Run the pipeline itself with Dagster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (starting, results, checkpoints, rewards, operations):
    app.add_typer(commands.app)


@app.callback()
def _guard_against_code(context: typer.Context, allow_code: AllowCodeOption = False) -> None:
    if context.invoked_subcommand != "finetune":  # like Dagster, it is an order to run the project
        context.with_resource(asking_before_code(asker(allow_code=allow_code)))


def main() -> None:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with explaining_full_disk():
            app(prog_name="curation")
    except CurationError as error:
        sys.exit(f"Error: {error}")

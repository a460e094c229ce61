"""The `curation` command.

Each command imports what it needs in its own body, so that `curation` starts quickly. A command's docstring is its
`--help` text, and docs/commands.md lists every command and option.

    starting      demo, init, run, ui, check
    results       export, score, report
    checkpoints   history, pin, unpin, rollback, import-head, export-encoder
    rewards       serve, export-reward, compare
    operations    status, gc, finetune
    options       the options that several commands share, and finding the project
    catching_up   taking in the app's latest answers before a command uses a result
    consent       asking before a project's own code is run
    run/, compare/, gc/, torchrun   the work behind run, compare, gc and finetune
"""

import io
import logging
import os
import sys

import typer

from curation_pipeline.core.threads import thread_defaults

os.environ.update(thread_defaults(os.environ))  # before NumPy or torch is loaded

from curation_pipeline.cli import checkpoints, operations, results, rewards, starting
from curation_pipeline.cli.consent import AllowCodeOption, consent_asker
from curation_pipeline.core.consent import asking_before_code
from curation_pipeline.core.garbage import collect_garbage_less_often
from curation_pipeline.core.progress import log
from curation_pipeline.errors import CurationError, explaining_full_disk

app = typer.Typer(
    help="From images and human feedback to a reward model and better data. Start with 'init', then 'run'.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (starting, results, checkpoints, rewards, operations):
    app.add_typer(module.app)


@app.callback()
def _require_consent_to_project_code(context: typer.Context, allow_code: AllowCodeOption = False) -> None:
    # This runs before every command. Like a Dagster run, `finetune` is itself an order to run the project's code.
    if context.invoked_subcommand != "finetune":
        context.with_resource(asking_before_code(consent_asker(allow_code=allow_code)))


def main() -> None:
    """Runs the command that the process was started with. An expected error is printed without a traceback."""
    collect_garbage_less_often()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows a pipe or a file has a code page that lacks most letters
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with explaining_full_disk():
            app(prog_name="curation")
    except CurationError as error:
        sys.exit(f"Error: {error}")

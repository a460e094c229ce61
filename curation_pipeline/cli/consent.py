"""Asking the user, at the terminal, whether the Python files that a project names may be run."""

import sys
from typing import Annotated

import typer

from curation_pipeline.core.consent import AskForConsent

AllowCodeOption = Annotated[
    bool,
    typer.Option(
        "--allow-code",
        help="Run the code that the project file names, such as plug-ins, without asking. This is remembered until "
        "that code changes.",
    ),
]


def consent_asker(*, allow_code: bool) -> AskForConsent | None:
    """Returns a function that shows a description of some code and returns whether the code may run.

    With `allow_code` the function always agrees. Otherwise it asks at the terminal, and without one there is nobody
    to ask, so the result is None.
    """
    if allow_code:
        return _allow_without_asking
    if sys.stdin and sys.stdin.isatty():
        return _ask_at_terminal
    return None


def _allow_without_asking(description: str) -> bool:
    typer.echo(f"{description}\nAllowed by --allow-code.", err=True)
    return True


def _ask_at_terminal(description: str) -> bool:
    return typer.confirm(f"{description}\nDo you trust it, and allow it to run?", default=False, err=True)

"""Asking the user, at the terminal, whether a project's code may run."""

import sys
from typing import Annotated

import typer

from curation_pipeline.core.consent import AskForConsent

AllowCodeOption = Annotated[
    bool, typer.Option("--allow-code", help="Run the code that the project names without asking, and remember that.")
]


def asker(*, allow_code: bool) -> AskForConsent | None:
    """Returns how to get the user's yes, or None if there is nobody to ask."""
    if allow_code:
        return _allow
    return _ask if sys.stdin and sys.stdin.isatty() else None


def _allow(description: str) -> bool:
    typer.echo(f"{description}\nAllowed by --allow-code.", err=True)
    return True


def _ask(description: str) -> bool:
    return typer.confirm(f"{description}\nDo you trust it, and allow it to run?", default=False, err=True)

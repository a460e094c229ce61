"""The user's yes to running code that a project names, since a project may have come from anywhere.

A program that loads a project, and Dagster, are told to run it, so they ask nothing. The `curation` command and the
processes that it starts run only code that the user has allowed, or has run in one of those ways, exactly as it stands.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from curation_pipeline.core.environment import with_variables
from curation_pipeline.core.errors import ConfigError

# Child processes inherit these. The second keeps Python from importing modules from the current folder.
GUARDED_ENVIRONMENT = {"CURATION_ALLOWED_CODE_ONLY": "1", "PYTHONSAFEPATH": "1"}
_RECORD_FORMAT = 1
_MOST_NEIGHBOURS_SHOWN = 20

AskForConsent = Callable[[str], bool]
"""Shows the user a description of some code, and returns whether they allow it."""
_askers: list[AskForConsent | None] = [None]


class RunnableCode(NamedTuple):
    """Something that can run as the user. A neighbour is not named by the project, but could be imported."""

    name: str
    digest: str
    is_neighbour: bool = False


@contextmanager
def asking_before_code(ask: AskForConsent | None) -> Iterator[None]:
    """Meanwhile, code that is not yet allowed needs a yes from `ask`. With no `ask`, and in children, it is refused."""
    _askers.append(ask)
    try:
        with with_variables(GUARDED_ENVIRONMENT):
            yield
    finally:
        _askers.pop()


def require_consent(code: Iterable[RunnableCode]) -> None:
    """Call this before running the code. Raises ConfigError if it may not run."""
    allowed = _allowed_lines()
    new = [item for item in code if _line(item) not in allowed]
    if not new:
        return
    if "CURATION_ALLOWED_CODE_ONLY" not in os.environ:
        with suppress(OSError):  # a cluster's nodes may have no home folder to write to
            _remember(new)
        return
    description = _described(new)
    ask = _askers[-1]
    if ask is None:
        raise ConfigError(
            f"{description}\nIt was not run. To allow it, start the command again in a terminal and answer yes, "
            "or start it with 'curation --allow-code'."
        )
    if not ask(description):
        raise ConfigError("The project's code was not run. To go on without it, take it out of the project file.")
    try:
        _remember(new)
    except OSError as error:
        raise ConfigError(
            f"Cannot remember your yes in {allowed_code_file()}: {error.strerror}. Set XDG_STATE_HOME to a folder of yours."
        ) from None


def allowed_code_file() -> Path:
    """Lists the allowed code, one file to a line. It lies outside every project, so that none can bring its own."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "curation-pipeline" / "allowed_code.jsonl"


def _line(item: RunnableCode) -> str:
    return json.dumps({"format_version": _RECORD_FORMAT, "name": item.name, "sha256": item.digest})


def _allowed_lines() -> set[str]:
    try:
        return set(allowed_code_file().read_text(errors="replace").splitlines())
    except OSError:
        return set()


def _remember(code: Sequence[RunnableCode]) -> None:
    allowed_code_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with allowed_code_file().open("a") as record:
        record.writelines(f"{line}\n" for line in dict.fromkeys(map(_line, code)))


def _described(code: Sequence[RunnableCode]) -> str:
    named = list(dict.fromkeys(item.name for item in code if not item.is_neighbour))
    neighbours = list(dict.fromkeys(item.name for item in code if item.name not in named))
    entries = [*named, *(f"{name} (beside the project's code)" for name in neighbours[:_MOST_NEIGHBOURS_SHOWN])]
    if len(neighbours) > _MOST_NEIGHBOURS_SHOWN:
        entries.append(f"and {len(neighbours) - _MOST_NEIGHBOURS_SHOWN:,} more files beside it")
    # A file's name could hold characters that move a terminal's cursor, and so hide the other names.
    lines = [f"  {entry if entry.isprintable() else ascii(entry)}" for entry in entries]
    return "\n".join(["This project runs code, which can do all that you can. This is new or has changed:", *lines])

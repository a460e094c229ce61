"""Getting the user's consent before running code that a project names, since a project may have come from anywhere.

The `curation` command, and the processes that it starts, are *guarded*: they run only code that the user has allowed,
byte for byte. A Python program that loads a project, and Dagster, have been told to run it. They ask nothing, and
record the code as allowed.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from curation_pipeline.core.environment import with_variables
from curation_pipeline.errors import ConfigError

_GUARD_VARIABLE = "CURATION_ALLOWED_CODE_ONLY"
# Child processes inherit these. The second keeps Python from importing modules from the current folder.
GUARDED_ENVIRONMENT = {_GUARD_VARIABLE: "1", "PYTHONSAFEPATH": "1"}
_RECORD_FORMAT = 1
_MAX_NEIGHBOURS_SHOWN = 20

AskForConsent = Callable[[str], bool]
"""Shows the user a description of some code, and returns whether they allow it."""

_askers: list[AskForConsent | None] = [None]  # a stack: the last is that of the innermost `asking_before_code`


class RunnableCode(NamedTuple):
    """Something that could run with the user's rights.

    Attributes:
        name: A file's absolute path, or a description of anything else.
        digest: The SHA-256 of the file. Empty for anything else.
        is_neighbour: The project does not name it, but it lies beside the project's code and could be imported.
    """

    name: str
    digest: str
    is_neighbour: bool = False


@contextmanager
def asking_before_code(ask: AskForConsent | None) -> Iterator[None]:
    """Guards this process while the block lasts: code that is not yet allowed needs a yes from `ask`.

    With no `ask`, and in any child process, such code is refused.
    """
    _askers.append(ask)
    try:
        with with_variables(GUARDED_ENVIRONMENT):
            yield
    finally:
        _askers.pop()


def require_consent(code: Iterable[RunnableCode]) -> None:
    """Raises ConfigError unless all this code may run. Call it before running any of it.

    A guarded process asks the user about code that is new or has changed. Any other process takes it as allowed.
    Either way, code that is allowed is remembered.
    """
    allowed = _allowed_lines()
    new_code = [item for item in code if _record_line(item) not in allowed]
    if not new_code:
        return
    if _GUARD_VARIABLE not in os.environ:
        with suppress(OSError):  # a cluster's nodes may have no home folder to write to
            _remember(new_code)
        return
    _ask_or_refuse(new_code)
    try:
        _remember(new_code)
    except OSError as error:
        raise ConfigError(
            f"Cannot remember your yes in {allowed_code_file()}: {error.strerror}. "
            "Set XDG_STATE_HOME to a folder of yours."
        ) from None


def allowed_code_file() -> Path:
    """Returns the file that lists the allowed code, one item to a line.

    It lies outside every project, so that no project can bring a list of its own.
    """
    state_folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state_folder / "curation-pipeline" / "allowed_code.jsonl"


def _ask_or_refuse(code: Sequence[RunnableCode]) -> None:
    """Asks the user about the code, and raises ConfigError if they say no or there is nobody to ask."""
    description = _describe(code)
    ask = _askers[-1]
    if ask is None:
        raise ConfigError(
            f"{description}\nIt was not run. To allow it, start the command again in a terminal and answer yes, "
            "or start it with 'curation --allow-code'."
        )
    if not ask(description):
        raise ConfigError("The project's code was not run. To go on without it, take it out of the project file.")


def _record_line(item: RunnableCode) -> str:
    """Returns the line of JSON that stands for this code in the list of what is allowed."""
    return json.dumps({"format_version": _RECORD_FORMAT, "name": item.name, "sha256": item.digest})


def _allowed_lines() -> set[str]:
    """Returns the lines of the list of allowed code, or none if the list cannot be read."""
    try:
        return set(allowed_code_file().read_text(encoding="utf-8", errors="replace").splitlines())
    except OSError:
        return set()


def _remember(code: Sequence[RunnableCode]) -> None:
    """Appends the code to the list of what is allowed."""
    distinct_lines = dict.fromkeys(_record_line(item) for item in code)
    allowed_code_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with allowed_code_file().open("a", encoding="utf-8") as record:
        record.writelines(f"{line}\n" for line in distinct_lines)


def _describe(code: Sequence[RunnableCode]) -> str:
    """Returns the text that asks for consent: all the code that the project names, then the first of its neighbours."""
    named = list(dict.fromkeys(item.name for item in code if not item.is_neighbour))
    neighbours = list(dict.fromkeys(item.name for item in code if item.name not in named))
    entries = named + [f"{name} (beside the project's code)" for name in neighbours[:_MAX_NEIGHBOURS_SHOWN]]
    if len(neighbours) > _MAX_NEIGHBOURS_SHOWN:
        entries.append(f"and {len(neighbours) - _MAX_NEIGHBOURS_SHOWN:,} more files beside it")
    # A file's name could hold characters that move a terminal's cursor, and so hide the other names.
    lines = [f"  {entry if entry.isprintable() else ascii(entry)}" for entry in entries]
    return "\n".join(["This project runs code, which can do all that you can. This is new or has changed:", *lines])

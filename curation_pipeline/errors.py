"""Errors that a user can act on, and helpers for their messages. Each message names the cause and the fix.

An exported reward carries a copy of this file, so it must run on Python 3.10 and import only `urls`.
"""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from curation_pipeline.urls import without_secrets

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAX_LINE_LENGTH = 1500
_MAX_LINES_KEPT_APART = 200  # all that follows them is cut as one line
_MAX_QUOTED_ERROR_LENGTH = 300


class CurationError(Exception):
    """Base of every error that is about the user's input and not about a bug.

    Messages reach logs and tables, so a URL in one loses its password and signature, and a very long line is cut.
    """

    def __init__(self, *message: object) -> None:
        parts = [_shortened(without_secrets(part)) if isinstance(part, str) else part for part in message]
        super().__init__(*parts)


class ConfigError(CurationError):
    """The project file, or a setting that overrides it, is wrong."""


class InputError(CurationError):
    """An image source or a feedback file cannot be used at all."""


class EncoderError(CurationError):
    """An encoder cannot be loaded, or is not the one that is needed."""


class StoreError(CurationError):
    """A stored output is missing, damaged, or from a newer release."""


class NewerFormatError(StoreError):
    """A file was written by a later release. It is never taken for damaged, and never replaced."""


class Rejected(CurationError):
    """One image or one feedback row is unusable. The pipeline lists it with this reason and goes on."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the known word nearest to `word`. If none is near, it lists them all."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """Returns the start of another library's error, without URL secrets, to quote in a message of ours.

    An error with no message gives the name of its class.
    """
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return without_secrets(lines[0])[:_MAX_QUOTED_ERROR_LENGTH]


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    """Turns the OSError of a full disk or an exhausted quota into a StoreError that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise StoreError(
            f"Cannot write {error.filename or 'to the work folder or the cache'}: {error.strerror}. "
            "Free some space ('curation gc' may help) and run again. Finished work is kept."
        ) from None


def _shortened(message: str) -> str:
    """Cuts the middle out of each line that quotes a great deal. The cause is at its start, the remedy at its end."""
    if len(message) <= _MAX_LINE_LENGTH:
        return message
    half = _MAX_LINE_LENGTH // 2
    lines = message.split("\n", _MAX_LINES_KEPT_APART)
    return "\n".join(line if len(line) <= _MAX_LINE_LENGTH else f"{line[:half]} [...] {line[-half:]}" for line in lines)

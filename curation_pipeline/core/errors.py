"""Errors that a user can act on. Each message names the cause and the fix."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from curation_pipeline.core.urls import without_secrets

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LONGEST_LINE = 1500
_MOST_LINES = 200


class CurationError(Exception):
    """Base of every error that is about the user's input and not about a bug."""

    def __init__(self, *message: object) -> None:
        """Messages reach logs and tables, so a URL in one loses its password and signature, and a long one is cut."""
        super().__init__(*(_shortened(without_secrets(part)) if isinstance(part, str) else part for part in message))


def _shortened(message: str) -> str:
    """Cuts each line that quotes a great deal of input. The cause is at its start, and the remedy at its end."""
    if len(message) <= _LONGEST_LINE:
        return message
    half = _LONGEST_LINE // 2
    lines = message.split("\n", _MOST_LINES)
    return "\n".join(line if len(line) <= _LONGEST_LINE else f"{line[:half]} [...] {line[-half:]}" for line in lines)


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
    """A sentence that offers the nearest known word, or failing that all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return without_secrets(lines[0])[:300] if lines else type(error).__name__


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise StoreError(
            f"Cannot write {error.filename or 'to the work folder or the cache'}: {error.strerror}. "
            "Free some space ('curation gc' may help) and run again. Finished work is kept."
        ) from None

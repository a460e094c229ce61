"""Keeping the terminal for a run's display, while all else that is printed goes to the run's log.

Native libraries and worker processes write to the standard file descriptors, and not to `sys.stdout` or `sys.stderr`.
So the descriptors themselves are redirected where that is safe.
"""

import faulthandler
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO


@contextmanager
def kept_for_display(stream: TextIO) -> Iterator[TextIO]:
    """Yields a stream that goes where this one does, even during `printing_to`."""
    descriptor = _descriptor_to_redirect(stream)
    if descriptor is None:
        yield stream
        return
    # Its reader may have gone, as `head` does.
    with suppress(BrokenPipeError), open(os.dup(descriptor), "w", encoding=stream.encoding, errors="replace") as copy:
        yield copy


@contextmanager
def printing_to(path: Path) -> Iterator[None]:
    """Sends standard output and standard error to a new file while the block lasts, with the stack of any crash."""
    path.write_bytes(b"")
    with ExitStack() as stack:
        file = stack.enter_context(path.open("a", buffering=1, encoding="utf-8", errors="replace"))
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if _descriptor_to_redirect(stream) is None:
                stack.enter_context(redirect(file))
            else:
                stack.enter_context(_descriptor_redirected(stream, file))
        if not faulthandler.is_enabled():
            faulthandler.enable(file)
            stack.callback(faulthandler.disable)
        yield


def _descriptor_to_redirect(stream: TextIO) -> int | None:
    """Returns the stream's descriptor. None if it has none, and on Windows, where a console's stream would break."""
    try:
        return stream.fileno() if os.name == "posix" else None
    except io.UnsupportedOperation:
        return None


@contextmanager
def _descriptor_redirected(stream: TextIO, file: TextIO) -> Iterator[None]:
    """Makes the stream's descriptor lead to the file while the block lasts, also for processes that start in it."""
    stream.flush()
    original = os.dup(stream.fileno())
    try:
        os.dup2(file.fileno(), stream.fileno())
        yield
    finally:
        stream.flush()
        os.dup2(original, stream.fileno())
        os.close(original)

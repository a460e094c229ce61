"""Reading from fsspec URLs, riding out passing faults."""

import io
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import fsspec

from curation_pipeline.core.errors import CurationError, InputError, first_line
from curation_pipeline.core.hashing.digests import stream_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.urls import split_query, without_secrets

T = TypeVar("T")
RETRY_SECONDS = (0.25, 1.0, 4.0, 8.0)
_PASSING_STATUSES = (408, 429)
_QUOTED = re.compile(r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9a-fA-F]{2})+", re.ASCII)


def is_url(path: str) -> bool:
    return "://" in path


def filesystem(url: str) -> tuple[Any, str]:
    """The file system and the path within it."""
    try:
        if split_query(url)[1]:
            # A signature is of the very characters, which the client would otherwise quote in its own way.
            return fsspec.filesystem("http", encoded=bool(_QUOTED.fullmatch(url))), url
        return fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        problem = first_line(error)
    raise InputError(f"Cannot read {without_secrets(url)}: {problem}")


def with_retries(action: Callable[[], T], url: str) -> T:
    """A missing file raises FileNotFoundError at once; a fault that outlasts the retries is an InputError."""
    waits, shown = list(RETRY_SECONDS), without_secrets(url)
    while True:
        try:
            return action()
        except CurationError:
            raise
        except Exception as error:
            # The HTTP file system reports every fault as a missing file, with the real one as its cause.
            cause = (error.__cause__ or error) if url.startswith("http") else error
        # Outside the handler, since Dagster shows the error that was being handled, whose text has the whole URL.
        status = getattr(cause, "status", None) or getattr(getattr(cause, "response", None), "status_code", None)
        if status == 404 or isinstance(cause, FileNotFoundError):
            raise FileNotFoundError(2, "No such file", shown)
        refused = isinstance(status, int) and 400 <= status < 500 and status not in _PASSING_STATUSES
        if refused or isinstance(cause, PermissionError) or not waits:
            raise InputError(
                f"Cannot read {shown}: {first_line(cause)}. Check the address, the network and your credentials."
            )
        log.warning("Reading %s failed (%s). Trying again in %s s.", shown, first_line(cause), waits[0])
        time.sleep(waits.pop(0))


def content_hash(url: str) -> str:
    with io.BufferedReader(RemoteFile(url)) as file:
        return stream_digest(file)


class RemoteFile(io.RawIOBase):
    """Reopens the URL and goes on from the same byte after a fault.

    From a web server that gives no length or no ranges of bytes, the file is first fetched into a temporary one.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = None
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._attempt(lambda file: file.seek(0, io.SEEK_END))
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        def read(file: Any) -> bytes:
            if file.tell() != self._position:
                file.seek(self._position)
            return file.read(len(buffer))

        data = self._attempt(read)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._drop()
        super().close()

    def _drop(self) -> None:
        if self._file is not None:
            with suppress(Exception):
                self._file.close()
        self._file = None

    def _fetch_whole(self) -> None:
        self._drop()
        system, path = filesystem(self._url)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        system.get_file(path, self._file)

    def _attempt(self, action: Callable[[Any], T]) -> T:
        def once() -> T:
            try:
                if self._file is None:
                    system, path = filesystem(self._url)
                    self._file = system.open(path, "rb", block_size=8 << 20)
                try:
                    return action(self._file)
                except ValueError:  # how fsspec says that it cannot seek
                    if not self._url.startswith("http"):
                        raise
                self._fetch_whole()
                return action(self._file)
            except Exception:
                self._drop()
                raise

        return with_retries(once, self._url)

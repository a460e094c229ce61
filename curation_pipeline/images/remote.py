"""Reading from URLs through fsspec, with retries after faults that may be temporary."""

import errno
import io
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar

import fsspec

from curation_pipeline.core.hashing.digests import stream_digest
from curation_pipeline.core.progress import log
from curation_pipeline.errors import CurationError, InputError, first_line
from curation_pipeline.urls import split_query, without_secrets

T = TypeVar("T")
RETRY_SECONDS = (0.25, 1.0, 4.0, 8.0)  # the wait before each further attempt
_RETRIED_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_FULLY_QUOTED_URL = re.compile(r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9a-fA-F]{2})+", re.ASCII)
_READ_AHEAD_BYTES = 8 << 20


def is_url(path: str) -> bool:
    """Whether a path has a scheme, such as `https://` or `s3://`."""
    return "://" in path


def filesystem(url: str) -> tuple[Any, str]:
    """Returns the fsspec file system that serves a URL, and the URL's path within it.

    Raises InputError if fsspec does not know the scheme, or lacks the package for it.
    """
    _, query = split_query(url)
    try:
        if query:
            # A signed URL must be sent character for character, so the client must not quote it again.
            return fsspec.filesystem("http", encoded=bool(_FULLY_QUOTED_URL.fullmatch(url))), url
        return fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        problem = first_line(error)
    # Raised outside the handler, since Dagster shows the error that was being handled, which may hold the whole URL.
    raise InputError(f"Cannot read {without_secrets(url)}: {problem}")


def with_retries(action: Callable[[], T], url: str) -> T:
    """Returns the result of `action`, which reads from `url`, trying again with back-off after a temporary fault.

    Raises:
        FileNotFoundError: At once, if the file is not there.
        InputError: At once if the server refuses, and otherwise if the fault outlasts the retries.
    """
    waits = list(RETRY_SECONDS)
    shown_url = without_secrets(url)
    while True:
        try:
            return action()
        except CurationError:
            raise
        except Exception as error:
            # The HTTP file system reports every fault as a missing file, with the real one as its cause.
            cause = (error.__cause__ or error) if url.startswith("http") else error

        # Raised outside the handler, since Dagster shows the error that was being handled, which has the whole URL.
        if _http_status(cause) == HTTPStatus.NOT_FOUND or isinstance(cause, FileNotFoundError):
            raise FileNotFoundError(errno.ENOENT, "No such file", shown_url)
        if _is_refusal(cause) or not waits:
            raise InputError(
                f"Cannot read {shown_url}: {first_line(cause)}. Check the address, the network and your credentials."
            )
        log.warning("Reading %s failed (%s). Trying again in %s s.", shown_url, first_line(cause), waits[0])
        time.sleep(waits.pop(0))


def _http_status(error: BaseException) -> object:
    """Returns the status that an HTTP client's error carries, in either of the usual places, or None."""
    return getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)


def _is_refusal(error: BaseException) -> bool:
    """Whether the server has answered that the request is at fault, so that trying again cannot help."""
    status = _http_status(error)
    is_client_error = isinstance(status, int) and 400 <= status < 500 and status not in _RETRIED_CLIENT_ERRORS
    return is_client_error or isinstance(error, PermissionError)


def content_hash(url: str) -> str:
    """Fetches a whole file, and returns the SHA-256 of its content."""
    with io.BufferedReader(RemoteFile(url)) as file:
        return stream_digest(file)


class RemoteFile(io.RawIOBase):
    """A URL as a seekable file of bytes. After a fault it opens the URL again, and goes on from the same byte.

    From a web server that gives no length or no ranges of bytes, the file is first fetched into a temporary one.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = None  # opened on first use
        self._position = 0

    def readable(self) -> bool:
        """Always true."""
        return True

    def seekable(self) -> bool:
        """Always true, whatever the server supports."""
        return True

    def tell(self) -> int:
        """Returns the position of the next byte to be read."""
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Sets the position and returns it. Only a position from the end needs the server."""
        if whence == io.SEEK_END:
            size = self._with_open_file(lambda file: file.seek(0, io.SEEK_END))
            self._position = size + offset
        elif whence == io.SEEK_CUR:
            self._position += offset
        else:
            self._position = offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Reads from the position into `buffer`, and returns the number of bytes read."""

        def read(file: Any) -> bytes:
            if file.tell() != self._position:
                file.seek(self._position)
            return file.read(len(buffer))

        data = self._with_open_file(read)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        """Closes the connection, or deletes the temporary copy."""
        self._discard_file()
        super().close()

    def _with_open_file(self, action: Callable[[Any], T]) -> T:
        """Returns the result of `action` on the underlying file, which is opened anew for each retry."""

        def attempt() -> T:
            try:
                return self._attempt(action)
            except Exception:
                self._discard_file()
                raise

        return with_retries(attempt, self._url)

    def _attempt(self, action: Callable[[Any], T]) -> T:
        """Calls `action` on the remote file, or on a downloaded copy if the web server does not allow seeking."""
        if self._file is None:
            file_system, path = filesystem(self._url)
            self._file = file_system.open(path, "rb", block_size=_READ_AHEAD_BYTES)
        try:
            return action(self._file)
        except ValueError:  # how fsspec says that it cannot seek
            if not self._url.startswith("http"):
                raise
        self._switch_to_downloaded_copy()
        return action(self._file)

    def _switch_to_downloaded_copy(self) -> None:
        """Fetches the whole file into a temporary one, from which all later reads are served."""
        self._discard_file()
        file_system, path = filesystem(self._url)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        file_system.get_file(path, self._file)

    def _discard_file(self) -> None:
        if self._file is not None:
            with suppress(Exception):
                self._file.close()
        self._file = None

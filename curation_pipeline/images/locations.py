"""Naming, opening and stamping one file, whether it is local or remote.

A *location* is an absolute path or a URL, with forward slashes. A *stamp* is a short text, made of a file's size and
its time or version, that changes whenever the content may have. It spares reading a file to learn that it is the same.
"""

import io
import os
import posixpath
from typing import BinaryIO, NamedTuple
from urllib.parse import parse_qsl

from curation_pipeline.core.store.files import file_stamp, remote_stamp
from curation_pipeline.errors import Rejected
from curation_pipeline.images.file_checks import check_size
from curation_pipeline.images.remote import RemoteFile, content_hash, filesystem, is_url, with_retries
from curation_pipeline.urls import split_query

MISSING_STAMP = "missing"  # the stamp of a file that is not there
_LITTER_NAMES = frozenset(
    {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "__pycache__", ".ds_store"}
)
_LITTER_PREFIXES = ("._", "~$")  # macOS's resource forks, and Office's lock files
_SCRIPT_SUFFIXES = ("", ".php", ".asp", ".aspx", ".jsp", ".cgi")
_PARAMETERS_THAT_NAME_A_FILE = ("file", "filename", "name", "path")
_REMOTE_BUFFER_BYTES = 1 << 20


class File(NamedTuple):
    """One file in the listing of a source.

    Attributes:
        name: Its path, relative to the source's folder.
        stamp: A text that changes whenever its content may have. It starts with the size and a colon, if that is known.
    """

    name: str
    stamp: str

    @property
    def size(self) -> int:
        """Its size in bytes, or 0 if the stamp does not say."""
        size = self.stamp.partition(":")[0]
        return int(size) if size.isdigit() else 0


def is_system_litter(path: str) -> bool:
    """Whether an operating system or a tool left this file behind, or it lies in a hidden folder."""
    *folders, name = path.lower().split("/")
    if name in _LITTER_NAMES or name.startswith(_LITTER_PREFIXES):
        return True
    return any(folder in _LITTER_NAMES or (folder.startswith(".") and folder not in (".", "..")) for folder in folders)


def file_name(location: str) -> str:
    """Returns the last part of a path or URL, without any query.

    Where that is a script's name, the query may name the file: `get.php?file=a.tar` gives "a.tar", and
    `export?format=csv` gives "export.csv".
    """
    path, query = split_query(location)
    name = posixpath.basename(path)
    if not query or posixpath.splitext(name)[1].lower() not in _SCRIPT_SUFFIXES:
        return name
    query = query.removeprefix("?").partition("#")[0]
    parameters = {key.lower(): value for key, value in parse_qsl(query)}
    for key in _PARAMETERS_THAT_NAME_A_FILE:
        if "." in parameters.get(key, ""):
            return posixpath.basename(parameters[key])
    if parameters.get("format", "").isalnum():
        return f"{name}.{parameters['format']}"
    return name


def folder_of(location: str) -> str:
    """Returns the path or URL of the folder that a file lies in, without any query."""
    path, _ = split_query(location)
    return posixpath.dirname(path)


def suffix(name: str) -> str:
    """Returns the suffix of a name, path or URL in lower case, such as ".jpg". A gzipped tar's is ".tar" too."""
    if name.startswith("http"):
        name = file_name(name)
    name = name.lower()
    if name.endswith((".tar.gz", ".tgz")):
        return ".tar"
    # As `posixpath.splitext`, which is too slow for a call that is made several times for each listed file.
    _, dot, ending = name.rpartition("/")[2].lstrip(".").rpartition(".")
    return dot + ending if dot else ""


def stem(name: str) -> str:
    """Returns a path without its last suffix. Unlike pathlib's stem, it keeps the folders: "a/b" for "a/b.jpg"."""
    return posixpath.splitext(name)[0]


def join_location(base: str, name: str) -> str:
    """Returns the path or URL of `name` within the folder `base`, with ".." resolved. A URL as `name` is kept."""
    if is_url(name):
        return name
    if is_url(base):
        scheme, _, path = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(path, name))}"
    return os.path.normpath(os.path.join(base, name)).replace(os.sep, "/")


def open_location(location: str) -> BinaryIO:
    """Opens a path or URL for reading bytes. A URL can be sought in too, and network faults are retried."""
    if is_url(location):
        return io.BufferedReader(RemoteFile(location), _REMOTE_BUFFER_BYTES)
    return open(location, "rb")


def read_location(location: str) -> bytes:
    """Returns the whole content of an image file, or of a smaller one, at a path or URL.

    Raises:
        Rejected: It is missing, or it is a local file that is unreadable or over the size limit for images.
        InputError: It is a URL whose server refuses or keeps failing.
    """
    try:
        if is_url(location):
            file_system, path = filesystem(location)
            return with_retries(lambda: file_system.cat_file(path), location)
        with open(location, "rb") as file:
            check_size(os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise Rejected(f"cannot be read: {error.strerror}") from None


def stamp_of(location: str) -> str:
    """Returns a text that changes whenever the file may have, or `MISSING_STAMP`.

    Where a server gives no version of a file, only its content shows a change, so it is fetched and hashed.
    """
    stamp = quick_stamp_of(location)
    if not lacks_version(stamp):
        return stamp
    try:
        return stamp + content_hash(location)
    except FileNotFoundError:
        return MISSING_STAMP


def quick_stamp_of(location: str) -> str:
    """Returns a file's stamp, or `MISSING_STAMP`, without reading the file. It may be one that `lacks_version`."""
    try:
        if not is_url(location):
            return file_stamp(os.stat(location))
        file_system, path = filesystem(location)
        file_system.invalidate_cache()
        return remote_stamp(with_retries(lambda: file_system.info(path), location))
    except OSError:
        return MISSING_STAMP


def lacks_version(stamp: str) -> bool:
    """Whether a server told no more of a file than its size, so that the file can change under this stamp."""
    return stamp.endswith(":")

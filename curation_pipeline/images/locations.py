"""Listing and opening files by path, glob or URL. A *location* is an absolute path or a URL, with forward slashes."""

import glob
import io
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import parse_qsl

from fsspec.utils import glob_translate

from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.core.store.files import file_stamp, remote_stamp
from curation_pipeline.core.store.workdir import LOCK_FILE
from curation_pipeline.core.urls import split_query, without_secrets
from curation_pipeline.images.export_marks import MARK, exports_among, is_by_product
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES, check_size
from curation_pipeline.images.remote import RemoteFile, content_hash, filesystem, is_url, with_retries

_LITTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "__pycache__", ".ds_store"})
_MISSING = "missing"
_WITH_IMAGES = IMAGE_SUFFIXES | {".parquet", ".tar"}
_SCRIPT_SUFFIXES = ("", ".php", ".asp", ".aspx", ".jsp", ".cgi")


class File(NamedTuple):
    name: str  # relative to its source's base
    stamp: str  # changes whenever the content may have

    @property
    def size(self) -> int:
        size = self.stamp.partition(":")[0]
        return int(size) if size.isdigit() else 0


def is_system_litter(path: str) -> bool:
    """Whether an operating system or a tool left this file behind, or it lies in a hidden folder."""
    *folders, name = path.lower().split("/")
    hidden = any(part in _LITTER or (part.startswith(".") and part not in (".", "..")) for part in folders)
    return hidden or name in _LITTER or name.startswith(("._", "~$"))


def file_name(location: str) -> str:
    """The last part of its path. Where that is a script's, as in `get.php?file=a.tar`, the query may name the file."""
    path, query = split_query(location)
    name = posixpath.basename(path)
    if query and posixpath.splitext(name)[1].lower() in _SCRIPT_SUFFIXES:
        given = {key.lower(): value for key, value in parse_qsl(query[1:].partition("#")[0])}
        if named := next((given[key] for key in ("file", "filename", "name", "path") if "." in given.get(key, "")), ""):
            return posixpath.basename(named)
        if given.get("format", "").isalnum():
            return f"{name}.{given['format']}"
    return name


def folder_of(location: str) -> str:
    return posixpath.dirname(split_query(location)[0])


def suffix(name: str) -> str:
    name = (file_name(name) if name.startswith("http") else name).lower()
    return ".tar" if name.endswith((".tar.gz", ".tgz")) else posixpath.splitext(name)[1]


def stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def join_location(base: str, name: str) -> str:
    if is_url(name):
        return name
    if is_url(base):
        scheme, _, rest = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, name))}"
    return os.path.normpath(os.path.join(base, name)).replace(os.sep, "/")


def open_location(location: str) -> BinaryIO:
    return io.BufferedReader(RemoteFile(location), 1 << 20) if is_url(location) else open(location, "rb")


def read_location(location: str) -> bytes:
    """Reads a whole file, which may be as large as an image. Raises Rejected."""
    try:
        if is_url(location):
            system, path = filesystem(location)
            return with_retries(lambda: system.cat_file(path), location)
        with open(location, "rb") as file:
            check_size(os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise Rejected(f"cannot be read: {error.strerror}") from None


def stamp_of(location: str) -> str:
    """Changes whenever the file may have. Where a server gives no version, only the content shows a change."""
    stamp = quick_stamp_of(location)
    try:
        return stamp + content_hash(location) if lacks_version(stamp) else stamp
    except FileNotFoundError:
        return _MISSING


def quick_stamp_of(location: str) -> str:
    """Without reading the file, so the stamp may be one that `lacks_version`."""
    try:
        if not is_url(location):
            return file_stamp(os.stat(location))
        system, path = filesystem(location)
        system.invalidate_cache()
        return remote_stamp(with_retries(lambda: system.info(path), location))
    except OSError:
        return _MISSING


def lacks_version(stamp: str) -> bool:
    """Whether a server told no more of a file than its size, so that the file can change under this stamp."""
    return stamp.endswith(":")


class FileSet:
    """The files that one path, folder, glob or URL in a project file stands for."""

    def __init__(self, path: str, root: Path, exclude: Collection[Path] = ()) -> None:
        self.label = without_secrets(path)
        self._exclude = {os.path.realpath(folder) for folder in exclude}
        path = path.removeprefix("file://")
        if not is_url(path):
            path = path.replace("\\", "/")
        # Brackets are legal in names, and a URL with a query is one file.
        self._query = split_query(path)[1]
        if is_url(path):
            is_glob = "*" in path and not self._query
        else:
            is_glob = glob.has_magic(path) and not resolve_path(root, path).exists()
        fixed, self._pattern = _split_glob(path) if is_glob else (path, "")
        if is_url(path):
            self.location = fixed if self._query else fixed.rstrip("/")
        else:
            self.location = join_location(str(root), str(resolve_path(root, fixed)))
        self._base: str | None = self.location if is_glob else None
        self.skipped_exports: list[str] = []  # the exported files and folders that the last listing left out

    @property
    def base(self) -> str:
        """The folder that names are relative to."""
        if self._base is None:
            self._base = self.location if self._is_folder() else folder_of(self.location)
        return self._base

    @property
    def is_folder(self) -> bool:
        """Whether files are found by walking and not by name, so that some may have nothing to do with us."""
        return self.base == self.location and suffix(self._pattern) in ("", ".*")

    def locate(self, name: str) -> str:
        return self.location if self._query and name == file_name(self.location) else join_location(self.base, name)

    def files(self) -> list[File]:
        """Returns the files sorted by name. A missing source is an error, never an empty list."""
        try:
            if self.base != self.location:
                found = [File(file_name(self.location), stamp_of(self.location))]
                found = [file for file in found if file.stamp != _MISSING]
            else:
                found = self._without_exports(list(self._remote_files() if is_url(self.base) else self._local_files()))
        except FileNotFoundError:
            found = []
        except OSError as error:
            raise InputError(f"Cannot list {error.filename} of '{self.label}': {error.strerror}.") from None
        if not found:
            where = posixpath.join(without_secrets(self.location), self._pattern).rstrip("/")
            raise InputError(f"'{self.label}' matches no file (looked at {where}). Correct the path.")
        return sorted(found)

    def _without_exports(self, files: list[File]) -> list[File]:
        """A source that holds nothing else to read is meant to be an export, so then they stay."""
        exports = exports_among({file.name: file.size for file in files})
        files = [file for file in files if not is_by_product(file.name)]
        folders = tuple(name for name in exports if name.endswith("/"))
        others = [file for file in files if file.name not in exports and not file.name.startswith(folders)]
        if not any(suffix(file.name) in _WITH_IMAGES or not self.is_folder for file in others):
            return files
        self.skipped_exports = sorted(exports)
        return others

    def companions(self, names: Collection[str], suffixes: Sequence[str]) -> list[File]:
        """For each name, the first file with its stem and one of the suffixes. The pattern need not match it."""
        # The query that opens one file does not open its neighbours.
        stems, found = {stem(name) for name in names if not (self._query or split_query(name)[1])}, []
        listed = dict(self._remote_files(everything=True)) if is_url(self.base) and len(stems) > 1 else None
        for own in stems:
            for name in (own + ending for ending in suffixes):
                stamp = stamp_of(self.locate(name)) if listed is None else listed.get(name, _MISSING)
                if stamp != _MISSING:
                    found.append(File(name, stamp))
                    break
        return found

    def _is_folder(self) -> bool:
        if not is_url(self.location):
            return os.path.isdir(self.location)
        if self._query or (self.location.startswith("http") and suffix(self.location)):
            return False
        system, path = filesystem(self.location)
        system.invalidate_cache()
        return with_retries(lambda: system.isdir(path), self.location)

    def _local_files(self) -> Iterator[File]:
        matches = _matcher(self._pattern)
        depth = self._pattern.count("/") if suffix(self._pattern) and "**" not in self._pattern else None
        pending: list[tuple[str, frozenset[str]]] = [("", frozenset())]
        while pending:
            prefix, above = pending.pop()
            real = os.path.realpath(os.path.join(self.base, prefix))
            if real in above or (prefix and real in self._exclude):
                continue
            with os.scandir(real) as listing:
                entries = list(listing)
            if prefix and any(entry.name == LOCK_FILE for entry in entries):
                continue  # another project's work folder
            for entry in entries:
                name = prefix + entry.name
                try:
                    if entry.is_dir():
                        if not is_system_litter(entry.name + "/") and (depth is None or prefix.count("/") < depth):
                            pending.append((name + "/", above | {real}))
                    elif matches(name) and not is_system_litter(entry.name) and (entry.is_file() or entry.is_symlink()):
                        yield File(name, file_stamp(entry.stat()))
                except OSError:
                    yield File(name, _MISSING)  # a broken link, which is then listed as unreadable

    def _remote_files(self, everything: bool = False) -> Iterator[File]:
        system, path = filesystem(self.base)
        system.invalidate_cache()
        matches = _matcher("" if everything else self._pattern)
        options = {"on_error": "raise"} if _walks(system) else {}
        for full, info in with_retries(lambda: system.find(path, detail=True, **options), self.base).items():
            name = full.removeprefix(path.rstrip("/")).lstrip("/")
            if name and not name.endswith("/") and matches(name) and not is_system_litter(name):
                known = info.get("size") is not None and not lacks_version(remote_stamp(info))
                yield File(name, remote_stamp(info) if known else stamp_of(self.locate(name)))


def _walks(system: object) -> bool:
    """Whether `find` is fsspec's general one, which skips a folder that fails to list unless told otherwise."""
    finder = getattr(type(system), "_find", None) or type(system).find  # type: ignore[attr-defined]
    return finder.__module__ in ("fsspec.spec", "fsspec.asyn")


def _split_glob(path: str) -> tuple[str, str]:
    parts = path.split("/")
    first = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    return "/".join(parts[:first]) or ("/" if path.startswith("/") else "."), "/".join(parts[first:])


def _matcher(pattern: str) -> Callable[[str], object]:
    """Matches in any letter case. A folder that matches brings the files below it. Exports' marks always match."""
    if not pattern:
        return bool
    expression = glob_translate(pattern.rstrip("/")).removesuffix("\\Z").removesuffix("\\z")
    return re.compile(f"{expression}(/.*)?|.*{re.escape(MARK)}", re.IGNORECASE).fullmatch

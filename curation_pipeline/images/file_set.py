"""Listing the files that one path, folder, glob or URL in a project file stands for.

A *stamp* is a short text, such as a file's size and time, that changes whenever the file may have. *Litter* is what an
operating system leaves behind, such as `Thumbs.db`. An *export* is a file or folder that this package wrote, known by a
hidden file, its *mark*. A *work folder* holds a project's results.
"""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from fsspec.utils import glob_translate

from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.store.files import file_stamp, remote_stamp
from curation_pipeline.core.store.workdir import LOCK_FILE
from curation_pipeline.errors import InputError
from curation_pipeline.images.export_marks import MARK, exports_among, is_mark_or_unfinished
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import (
    MISSING_STAMP,
    File,
    file_name,
    folder_of,
    is_system_litter,
    join_location,
    lacks_version,
    stamp_of,
    stem,
    suffix,
)
from curation_pipeline.images.remote import filesystem, is_url, with_retries
from curation_pipeline.urls import split_query, without_secrets

_SUFFIXES_WITH_IMAGES = IMAGE_SUFFIXES | {".parquet", ".tar"}

_FILE_SCHEME = re.compile(r"^file://(/(?=[A-Za-z]:/))?")  # with the slash before a drive, as in file:///C:/photos


class FileSet:
    """The files of one file, folder or glob, local or remote. Litter, work folders and exports are left out.

    Attributes:
        label: The path as the user gave it, without a URL's password or signature.
        location: The absolute path or URL of the file or folder. For a glob, that of the folder before any wildcard.
        skipped_exports: The exported files and folders that the last listing left out.
        folder_stamps: By path, the stamp that each local folder had when the last listing entered it.
    """

    def __init__(self, path: str, root: Path, exclude: Collection[Path] = ()) -> None:
        """Lists nothing yet.

        Args:
            path: The file, folder, glob or URL.
            root: The folder that a relative path starts from.
            exclude: Folders that a local listing must not enter.
        """
        self.label = without_secrets(path)
        self.skipped_exports: list[str] = []
        self.folder_stamps: dict[str, str] = {}
        self._excluded_folders = {os.path.realpath(folder) for folder in exclude}

        path = _FILE_SCHEME.sub("", path)
        _, self._query = split_query(path)
        if is_url(path):
            is_glob = "*" in path and not self._query  # a URL with a query is one file
            fixed_part, self._pattern = _split_glob(path) if is_glob else (path, "")
            self.location = fixed_part if self._query else fixed_part.rstrip("/")
        else:
            path = path.replace("\\", "/")
            is_glob = glob.has_magic(path) and not resolve_path(root, path).exists()  # brackets are legal in names
            fixed_part, self._pattern = _split_glob(path) if is_glob else (path, "")
            self.location = join_location(str(root), str(resolve_path(root, fixed_part)))
        self._base: str | None = self.location if is_glob else None

    @property
    def base(self) -> str:
        """The folder that listed names are relative to. For a URL, finding it may take a request."""
        if self._base is None:
            self._base = self.location if self._location_is_a_folder() else folder_of(self.location)
        return self._base

    @property
    def is_folder(self) -> bool:
        """Whether the path is a folder, or a glob such as `photos/*`, and so lists files of every type."""
        return self.base == self.location and suffix(self._pattern) in ("", ".*")

    def locate(self, name: str) -> str:
        """Returns the absolute path or URL of a listed name. A URL keeps its query."""
        if self._query and name == file_name(self.location):
            return self.location
        return join_location(self.base, name)

    def files(self) -> list[File]:
        """Returns the files, sorted by name, each with its stamp. Finding none is an error, never an empty list."""
        try:
            files = self._list_files()
        except FileNotFoundError:
            files = []
        except OSError as error:
            raise InputError(f"Cannot list {error.filename} of '{self.label}': {error.strerror}.") from None
        if not files:
            where = posixpath.join(without_secrets(self.location), self._pattern).rstrip("/")
            raise InputError(f"'{self.label}' matches no file (looked at {where}). Correct the path.")
        return sorted(files)

    def companions(self, names: Collection[str], suffixes: Sequence[str]) -> list[File]:
        """Returns the files that lie beside the named ones, such as captions. The glob need not match them.

        For each name, that is the file with the same stem and the first of the `suffixes` that exists.
        """
        # The query that opens one file does not open its neighbours.
        stems = {stem(name) for name in names if not (self._query or split_query(name)[1])}
        # One listing of a remote folder is quicker than a request for each file.
        listed_stamps = dict(self._remote_files(pattern="")) if is_url(self.base) and len(stems) > 1 else None
        companions = []
        for file_stem in stems:
            for ending in suffixes:
                name = file_stem + ending
                stamp = stamp_of(self.locate(name)) if listed_stamps is None else listed_stamps.get(name, MISSING_STAMP)
                if stamp != MISSING_STAMP:
                    companions.append(File(name, stamp))
                    break
        return companions

    def _list_files(self) -> list[File]:
        """Returns the one named file if it exists, or all that lie below the folder and match the glob."""
        is_one_file = self.base != self.location
        if is_one_file:
            stamp = stamp_of(self.location)
            return [] if stamp == MISSING_STAMP else [File(file_name(self.location), stamp)]
        files = self._remote_files(self._pattern) if is_url(self.base) else self._local_files()
        return self._without_exports(list(files))

    def _without_exports(self, files: list[File]) -> list[File]:
        """Drops the marks, and also the exports unless there is nothing else to read. Sets `skipped_exports`."""
        exports = exports_among({file.name: file.size for file in files})
        exported_folders = tuple(name for name in exports if name.endswith("/"))
        files = [file for file in files if not is_mark_or_unfinished(file.name)]
        others = [file for file in files if file.name not in exports and not file.name.startswith(exported_folders)]
        has_other_input = any(suffix(file.name) in _SUFFIXES_WITH_IMAGES or not self.is_folder for file in others)
        if not has_other_input:
            return files
        self.skipped_exports = sorted(exports)
        return others

    def _location_is_a_folder(self) -> bool:
        """Whether `location` is a folder. A web address with a query or a suffix is taken for a file, unasked."""
        if not is_url(self.location):
            return os.path.isdir(self.location)
        if self._query or (self.location.startswith("http") and suffix(self.location)):
            return False
        file_system, path = filesystem(self.location)
        file_system.invalidate_cache()
        return with_retries(lambda: file_system.isdir(path), self.location)

    def _local_files(self) -> Iterator[File]:
        """Walks the folder and yields the files that match the glob. Links are followed, but not in a loop."""
        matches = _glob_matcher(self._pattern)
        # A glob such as `*/*.jpg` can match at one depth only, so nothing deeper is walked.
        max_depth = self._pattern.count("/") if suffix(self._pattern) and "**" not in self._pattern else None
        # Each folder to visit, relative and with a final slash, and the real paths of the folders above it.
        pending: list[tuple[str, frozenset[str]]] = [("", frozenset())]
        self.folder_stamps = {}
        while pending:
            folder, ancestors = pending.pop()
            real_folder = os.path.realpath(os.path.join(self.base, folder))
            is_subfolder = folder != ""
            if real_folder in ancestors or (is_subfolder and real_folder in self._excluded_folders):
                continue
            folder_stamp = file_stamp(os.stat(real_folder))
            with os.scandir(real_folder) as listing:
                entries = list(listing)
            if is_subfolder and any(entry.name == LOCK_FILE for entry in entries):
                continue  # another project's work folder
            self.folder_stamps[real_folder] = folder_stamp

            may_descend = max_depth is None or folder.count("/") < max_depth
            for entry in entries:
                name = folder + entry.name
                try:
                    if entry.is_dir():
                        if may_descend and not is_system_litter(entry.name + "/"):
                            pending.append((name + "/", ancestors | {real_folder}))
                    elif matches(name) and not is_system_litter(entry.name) and (entry.is_file() or entry.is_symlink()):
                        yield File(name, file_stamp(entry.stat()))
                except OSError:
                    yield File(name, MISSING_STAMP)  # a broken link, which is then listed as unreadable

    def _remote_files(self, pattern: str) -> Iterator[File]:
        """Yields the files below the remote folder that match a glob. An empty `pattern` matches all."""
        file_system, path = filesystem(self.base)
        file_system.invalidate_cache()
        matches = _glob_matcher(pattern)
        options = {"on_error": "raise"} if _has_generic_find(file_system) else {}
        info_by_path = with_retries(lambda: file_system.find(path, detail=True, **options), self.base)
        for full_path, info in info_by_path.items():
            name = full_path.removeprefix(path.rstrip("/")).lstrip("/")
            if not name or name.endswith("/") or not matches(name) or is_system_litter(name):
                continue
            listing_gives_stamp = info.get("size") is not None and not lacks_version(remote_stamp(info))
            yield File(name, remote_stamp(info) if listing_gives_stamp else stamp_of(self.locate(name)))


def _has_generic_find(file_system: object) -> bool:
    """Whether `find` is fsspec's general one, which skips a folder that fails to list unless told otherwise."""
    find = getattr(type(file_system), "_find", None) or type(file_system).find  # type: ignore[attr-defined]
    return find.__module__ in ("fsspec.spec", "fsspec.asyn")


def _split_glob(path: str) -> tuple[str, str]:
    """Returns the folder before the first wildcard, and the rest: ("scans", "**/*.tif") for "scans/**/*.tif"."""
    parts = path.split("/")
    first_wildcard = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    folder = "/".join(parts[:first_wildcard])
    if first_wildcard == 0:
        folder = "."
    elif folder == os.path.splitdrive(folder)[0]:  # the root; on Windows, "D:" alone is that drive's current folder
        folder += "/"
    return folder, "/".join(parts[first_wildcard:])


def _glob_matcher(pattern: str) -> Callable[[str], object]:
    """Returns a test of whether a relative name matches the glob, in any letter case. An empty glob matches all.

    A folder that matches brings all the files below it. Exports' marks always match, so that exports are recognised.
    """
    if not pattern:
        return lambda name: True
    expression = glob_translate(pattern.rstrip("/")).removesuffix("\\Z").removesuffix("\\z")
    return re.compile(f"{expression}(/.*)?|.*{re.escape(MARK)}", re.IGNORECASE).fullmatch

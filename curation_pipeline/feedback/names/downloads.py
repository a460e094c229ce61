"""Finds the local file that a URL stands for: the one that was downloaded from it, or uploaded to Label Studio.

An `Address` is a parsed URL: its `parts` are the host, the folders and the file's name, and its `spellings` are the
names that a download may be saved under. Label Studio rewrites the name of an *upload*, and may cut it short.
"""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from curation_pipeline.feedback.names.addresses import Address, upload_names
from curation_pipeline.images.locations import stem


class UrlFit(NamedTuple):
    """The files that fit a URL best, by position, and how many of the URL's last parts their locations end with."""

    files: Sequence[int]
    depth: int = 1


class Claim(NamedTuple):
    """A URL that has led to a file, and how many of its last parts the file's location ends with."""

    address: Address
    depth: int


class Downloads:
    """Matches URLs to local files. A *file* is a position in `paths`.

    Args:
        paths: Each file's path within its source. They may be only a few of the project's images.
        locations: Each file's full path.
        folder_names: Gives the names of all folders that hold any of the project's images.
    """

    def __init__(
        self, paths: Sequence[str], locations: Sequence[str], folder_names: Callable[[], Collection[str]]
    ) -> None:
        self._names = [posixpath.basename(path) for path in paths]
        self._folders = [_folders_inside_out(unquote(location).split("/")) for location in locations]
        self._is_in_subfolder = ["/" in path for path in paths]
        self._folder_names = folder_names
        # For a name and the folders that have matched so far: its files by their next folder outwards.
        self._by_next_folder: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def best_fit(self, address: Address) -> UrlFit:
        """Returns, of the files with the URL's name, those that share most of its folders.

        Failing any, it returns the files that an upload may have been made from, or none.
        """
        for spelling in address.spellings:
            for index_name, index in (("name", self._by_name), ("stem", self._by_stem)):
                if files := index.get(_folded(spelling)):
                    return self._narrow_by_folders(files, spelling, _folders_inside_out(address.parts), index_name)
        return UrlFit(self._uploaded_files(address) if address.upload else [])

    def _narrow_by_folders(
        self, files: Sequence[int], name: str, url_folders: Sequence[str], index_name: str
    ) -> UrlFit:
        """Keeps those of the files called `name` whose folders, from the innermost, agree longest with the URL's."""
        matched: tuple[str, ...] = (index_name, _folded(name))
        shared_folders = 0
        for folder in map(_folded, url_folders):
            if matched not in self._by_next_folder:
                self._by_next_folder[matched] = self._by_folder(files, level=shared_folders)
            if folder not in self._by_next_folder[matched]:
                break
            files = self._by_next_folder[matched][folder]
            matched = (*matched, folder)
            shared_folders += 1

        lies_in_other_folder = not shared_folders and url_folders and self._is_in_subfolder[files[0]]
        if lies_in_other_folder and _folded(url_folders[0]) in self._all_folders:
            return UrlFit([])  # cats/1.png was not downloaded, and dogs/1.png must not stand in for it

        # Files whose names differ only in letter case are different files, so the exact spelling wins.
        files = [file for file in files if _composed(self._names[file]) == _composed(name)] or files
        exact_folders = [_composed(folder) for folder in url_folders[:shared_folders]]
        files = [file for file in files if self._folders[file][:shared_folders] == exact_folders] or files
        return UrlFit(files, depth=shared_folders + 1)

    def _by_folder(self, files: Sequence[int], level: int) -> dict[str, list[int]]:
        """Indexes files by one of their folders. Level 0 is the innermost."""
        return _index(files, lambda file: self._folders[file][level : level + 1])

    def _uploaded_files(self, address: Address) -> list[int]:
        """Returns the files whose names Label Studio would have rewritten, or cut short, to that of this upload.

        A file that has the very name is no likelier than one whose name was rewritten to it.
        """
        name = _composed(address.upload or "")
        files = self._by_upload_name.get(_folded(name), [])
        if address.cut_short and not files:
            start, end = map(_folded, address.cut_short)
            full_names = [full for full in self._by_upload_name if full.startswith(start) and full.endswith(end)]
            return sorted({file for full in full_names for file in self._by_upload_name[full]})
        return [file for file in files if name in upload_names(self._names[file])] or files

    @cached_property
    def _all_folders(self) -> set[str]:
        return set(map(_folded, self._folder_names()))

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return _index(range(len(self._names)), lambda file: [self._names[file]])

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        return _index(range(len(self._names)), lambda file: [stem(self._names[file])])

    @cached_property
    def _by_upload_name(self) -> dict[str, list[int]]:
        return _index(range(len(self._names)), lambda file: upload_names(self._names[file]))


def rival_urls(claims: Mapping[str, Claim]) -> Iterator[tuple[str, str]]:
    """Yields (URL, rival) for each URL whose file a rival URL, of a different image, fits at least as well.

    `claims` has all the URLs that led to one local file.
    """
    deepest = max(claim.depth for claim in claims.values())
    best_urls = {claim.address._replace(spellings=()): url for url, claim in claims.items() if claim.depth == deepest}
    for url, claim in claims.items():
        rivals = (other for address, other in best_urls.items() if _are_different_files(claim.address, address))
        if rival := next(rivals, None):
            yield url, rival


def _are_different_files(one: Address, other: Address) -> bool:
    """Whether two URLs differ in their paths, or in the value of a parameter that both have."""
    if one.upload or other.upload or one.local_path or other.local_path:
        return False  # these were made from the user's own files, so they compete with no download
    if one.parts != other.parts:
        return True
    parameters = dict(one.parameters)
    return any(parameters.get(key, value) != value for key, value in dict(other.parameters).items())


def _folders_inside_out(parts: Sequence[str]) -> list[str]:
    """Takes the parts of a path, and returns its folders with the innermost first."""
    return list(reversed(parts[:-1]))


def _index(files: Sequence[int], names_of_file: Callable[[int], Collection[str]]) -> dict[str, list[int]]:
    """Returns the files by each name that `names_of_file` gives for them. The names are in lower case."""
    index = defaultdict(list)
    for file in files:
        for name in set(map(_folded, names_of_file(file))):
            index[name].append(file)
    return index


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _folded(text: str) -> str:
    return _composed(text).casefold()

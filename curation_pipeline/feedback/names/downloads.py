"""Which downloaded or uploaded file a URL stands for."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from curation_pipeline.feedback.names.addresses import Address, as_uploaded
from curation_pipeline.images.locations import stem


class Fit(NamedTuple):
    files: Sequence[int]  # the positions of those that fit best
    depth: int = 1  # how many of the URL's last parts their locations end with


class Downloads:
    """`folder_names` gives the names of all folders that hold images, of which `paths` may be only a few."""

    def __init__(
        self, paths: Sequence[str], locations: Sequence[str], folder_names: Callable[[], Collection[str]]
    ) -> None:
        self._names = [posixpath.basename(path) for path in paths]
        self._folders = [unquote(location).split("/")[-2::-1] for location in locations]  # the innermost first
        self._is_nested = ["/" in path for path in paths]
        self._folder_names = folder_names
        self._by_folder: dict[tuple[object, ...], dict[str, list[int]]] = {}

    def best(self, address: Address) -> Fit:
        """Of the files with the URL's name, those that share most of its folders."""
        for spelling in address.spellings:
            for by_stem, index in enumerate((self._by_name, self._by_stem)):
                if files := index.get(_folded(spelling)):
                    return self._narrowed((by_stem, _folded(spelling)), files, spelling, address.parts[-2::-1])
        return Fit(self._uploaded(address) if address.upload else [])

    def _narrowed(self, key: tuple[object, ...], files: Sequence[int], name: str, folders: Sequence[str]) -> Fit:
        depth = 1
        for folder in map(_folded, folders):
            if key not in self._by_folder:
                self._by_folder[key] = self._by_folder_at(files, depth)
            if folder not in self._by_folder[key]:
                break
            key, files, depth = (*key, folder), self._by_folder[key][folder], depth + 1
        if depth == 1 and folders and self._is_nested[files[0]] and _folded(folders[0]) in self._all_folders:
            return Fit([])  # cats/1.png was not downloaded, and dogs/1.png must not stand in for it
        # Files whose names differ only in letter case are different files.
        exact = [file for file in files if _composed(self._names[file]) == _composed(name)] or files
        spelled = [_composed(folder) for folder in folders[: depth - 1]]
        return Fit([file for file in exact if self._folders[file][: depth - 1] == spelled] or exact, depth)

    def _by_folder_at(self, files: Sequence[int], depth: int) -> dict[str, list[int]]:
        return _index(files, lambda file: self._folders[file][depth - 1 : depth])

    def _uploaded(self, address: Address) -> list[int]:
        """A file that has the very name is no likelier than one whose name was rewritten to it."""
        name = _composed(address.upload or "")
        files = self._by_upload.get(_folded(name), [])
        if address.cut_short and not files:
            start, end = map(_folded, address.cut_short)
            longer = (own for key, own in self._by_upload.items() if key.startswith(start) and key.endswith(end))
            return sorted({file for own in longer for file in own})
        return [file for file in files if name in as_uploaded(self._names[file])] or files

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
    def _by_upload(self) -> dict[str, list[int]]:
        return _index(range(len(self._names)), lambda file: as_uploaded(self._names[file]))


def rivals(claims: Mapping[str, tuple[Address, int]]) -> Iterator[tuple[str, str]]:
    """Takes the URLs that led to one file, each with its depth. Yields those that another one fits as well, with it."""
    deepest = max(depth for _, depth in claims.values())
    best = {address._replace(spellings=()): url for url, (address, depth) in claims.items() if depth == deepest}
    for url, (address, _) in claims.items():
        if rival := next((other for own, other in best.items() if _differ(address, own)), None):
            yield url, rival


def _differ(one: Address, other: Address) -> bool:
    if one.upload or other.upload or one.local_path or other.local_path:
        return False  # these were made from the user's own files, so they compete with no download
    chosen = dict(one.parameters)
    return one.parts != other.parts or any(
        chosen.get(key, value) != value for key, value in dict(other.parameters).items()
    )


def _index(files: Sequence[int], keys: Callable[[int], Collection[str]]) -> dict[str, list[int]]:
    index = defaultdict(list)
    for file in files:
        for key in set(map(_folded, keys(file))):
            index[key].append(file)
    return index


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _folded(text: str) -> str:
    return _composed(text).casefold()

"""Image sources, which are the entries under `images` in a project file, and the registry of their URL schemes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.registry import Registry
from curation_pipeline.errors import ConfigError
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline.images.containers.base import Row, WantedRows
from curation_pipeline.images.file_set import FileSet
from curation_pipeline.images.locations import File, stem, suffix
from curation_pipeline.urls import secret_links, stands_for_secret_url, without_secrets

_SETTINGS_ONLY_FOR_HUB = ("config", "split", "revision", "streaming")


class ImageSource:
    """The files at a path, glob or fsspec URL. Each is an image, or a *container* of images, such as a tar.

    A subclass lists or reads them in its own way. The methods take a file's `name` as `files` gives it.

    Attributes:
        settings: The source's entry in the project file.
        file_set: Lists and locates its files.
        label: Its name in tables and messages: the path, without a URL's password or signature.
    """

    def __init__(self, settings: ImageSourceSettings, root: Path, exclude: Collection[Path] = ()) -> None:
        """`root` is the folder that a relative path starts from. A listing does not enter the folders in `exclude`."""
        self.settings = settings
        self.file_set = FileSet(settings.path, root, exclude)
        self.label = without_secrets(settings.path)

    def files(self) -> list[File]:
        """Returns the files, sorted by name, each with a stamp that changes whenever its content may have."""
        for setting in _SETTINGS_ONLY_FOR_HUB:
            if setting in self.settings.model_fields_set:
                raise ConfigError(f"images: '{setting}' is for hf:// data sets, not for '{self.label}'. Remove it.")
        return self.file_set.files()

    def locate(self, name: str) -> str:
        """Returns a file's absolute path or URL. That may hold a password or a signature, so it is never stored."""
        if stands_for_secret_url(name):
            return self._secret_urls.get(name, name)
        return self.file_set.locate(name)

    @cached_property
    def _secret_urls(self) -> dict[str, str]:
        """The real URL of each image that a row points to with a password or a signature, by its stored name.

        The stored name lacks those secrets, so the containers' rows are read again to find them.
        """
        containers = (file.name for file in self.files() if self.is_container(file.name))
        rows = (row for container in containers for row in self.rows(container))
        urls: dict[str, str] = {}
        for row in islice(rows, self.settings.limit):
            urls.update(secret_links(row.values))
        return urls

    def is_container(self, name: str) -> bool:
        """Whether a file is read as rows, and not as one image."""
        if suffix(name) not in CONTAINERS:
            return False
        # A JSON Lines file that merely lies among the images holds labels or notes.
        return not (suffix(name) == ".jsonl" and self.is_folder)

    @property
    def is_folder(self) -> bool:
        """Whether the path is a folder, or a glob such as `photos/*`, and so lists files of every type."""
        return self.file_set.is_folder

    @property
    def follows_paths(self) -> bool:
        """Whether the image files that containers' rows name are read. A folder lists those anyway, so it says no."""
        return not self.is_folder

    def caption_files(self, images: Collection[str], listed: Iterable[File]) -> dict[str, File]:
        """Returns the caption files, by the stem that each shares with its image: "a/b" for "a/b.txt" and "a/b.jpg".

        Args:
            images: The names of the image files. For a glob, captions have to be looked for beside them.
            listed: The result of `files`. For a folder, the captions are among them.
        """
        if self.is_folder:
            captions = [file for file in listed if suffix(file.name) in CAPTION_SUFFIXES]
        else:
            names = [name for name in images if not stands_for_secret_url(name)]
            captions = self.file_set.companions(names, CAPTION_SUFFIXES) if names else []
        # Of two files for one image, that with the preferred suffix comes last, and so stays.
        captions.sort(key=lambda file: -CAPTION_SUFFIXES.index(suffix(file.name)))
        return {stem(file.name): file for file in captions}

    def count(self, name: str) -> int:
        """Returns the number of rows in a container, without checking its images."""
        return count_rows(self.locate(name))

    def class_names(self, name: str) -> dict[str, list[str]]:
        """Returns the names of the classes in each of a container's columns that holds classes as numbers."""
        return parquet.class_names(self.locate(name)) if suffix(name) == ".parquet" else {}

    def rows(self, name: str, wanted: WantedRows | None = None) -> Iterator[Row]:
        """Yields a container's rows in order: all of them, or at least those whose indices are `wanted`."""
        read_rows = CONTAINERS[suffix(name)]
        return read_rows(self.locate(name), wanted)


SourceFactory = Callable[[ImageSourceSettings, Path, Collection[Path]], ImageSource]
SOURCES: Registry[SourceFactory] = Registry("URL scheme", {"hf": "curation_pipeline.images.hub:hub_source"})
"""The schemes that fsspec does not cover. An entry is called with the arguments of `ImageSource`."""


def open_source(settings: ImageSourceSettings, root: Path, exclude: Collection[Path] = ()) -> ImageSource:
    """Returns the source for an entry under `images`: that of its URL's registered scheme, or a plain `ImageSource`.

    Args:
        settings: The entry.
        root: The folder that a relative path starts from.
        exclude: Folders that a listing must not enter.
    """
    scheme, separator, _ = settings.path.partition("://")
    factory = SOURCES[scheme] if separator and scheme in SOURCES else ImageSource
    return factory(settings, root, exclude)


def count_rows(location: str) -> int:
    """Returns the number of rows in the container at a path or URL, reading as little of it as its format allows."""
    if suffix(location) == ".parquet":
        return parquet.count_rows(location)
    read_rows = CONTAINERS[suffix(location)]
    no_rows_wanted: frozenset[int] = frozenset()
    return sum(1 for _ in read_rows(location, no_rows_wanted))

"""Image sources: a set of files, each an image or a container of images."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from curation_pipeline.core.config.inputs import ImageSourceSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.registry import Registry
from curation_pipeline.core.urls import secret_links, stands_for_secret_url, without_secrets
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.containers import CONTAINERS, parquet
from curation_pipeline.images.containers.base import Row, WantedRows
from curation_pipeline.images.locations import File, FileSet, stem, suffix

_HUB_SETTINGS = ("config", "split", "revision", "streaming")


class ImageSource:
    """Files at a path, glob or fsspec URL. Subclasses list or read them in their own way."""

    def __init__(self, settings: ImageSourceSettings, root: Path, exclude: Collection[Path] = ()) -> None:
        self.settings = settings
        self.file_set = FileSet(settings.path, root, exclude)
        self.label = without_secrets(settings.path)

    def files(self) -> list[File]:
        if given := [name for name in _HUB_SETTINGS if name in self.settings.model_fields_set]:
            raise ConfigError(f"images: '{given[0]}' is for hf:// data sets, not for '{self.label}'. Remove it.")
        return self.file_set.files()

    def locate(self, name: str) -> str:
        """The location may hold a password or a signature, so it is for reading and never for storing."""
        return self._secret_links.get(name, name) if stands_for_secret_url(name) else self.file_set.locate(name)

    @cached_property
    def _secret_links(self) -> dict[str, str]:
        """The URLs of the images that rows point to, which only the rows themselves hold in full."""
        containers = (file.name for file in self.files() if self.is_container(file.name))
        rows = islice((row for name in containers for row in self.rows(name)), self.settings.limit)
        return dict(link for row in rows for link in secret_links(row.values))

    def is_container(self, name: str) -> bool:
        # A JSON Lines file that merely lies among the images holds labels or notes.
        return suffix(name) in CONTAINERS and not (suffix(name) == ".jsonl" and self.is_folder)

    @property
    def is_folder(self) -> bool:
        return self.file_set.is_folder

    def caption_files(self, images: Collection[str], listed: Iterable[File]) -> dict[str, File]:
        """By name without its suffix. A folder's are among the `listed` files; a glob's have to be looked for."""
        if self.is_folder:
            found = [file for file in listed if suffix(file.name) in CAPTION_SUFFIXES]
        else:
            names = [name for name in images if not stands_for_secret_url(name)]
            found = self.file_set.companions(names, CAPTION_SUFFIXES) if names else []
        found.sort(key=lambda file: -CAPTION_SUFFIXES.index(suffix(file.name)))
        return {stem(file.name): file for file in found}

    def count(self, name: str) -> int:
        """A container's rows, without reading its images."""
        return count_rows(self.locate(name))

    def class_names(self, name: str) -> dict[str, list[str]]:
        """For each of a container's columns that holds classes as numbers: their names."""
        return parquet.class_names(self.locate(name)) if suffix(name) == ".parquet" else {}

    @property
    def follows_paths(self) -> bool:
        """Whether rows may point to image files. Not in a walked folder, where those files are found anyway."""
        return not self.is_folder

    def rows(self, name: str, wanted: WantedRows | None = None) -> Iterator[Row]:
        return CONTAINERS[suffix(name)](self.locate(name), wanted)


SourceFactory = Callable[[ImageSourceSettings, Path, Collection[Path]], ImageSource]
SOURCES: Registry[SourceFactory] = Registry("URL scheme", {"hf": "curation_pipeline.images.hub:hub_source"})


def open_source(settings: ImageSourceSettings, root: Path, exclude: Collection[Path] = ()) -> ImageSource:
    scheme, separator, _ = settings.path.partition("://")
    factory = SOURCES[scheme] if separator and scheme in SOURCES else ImageSource
    return factory(settings, root, exclude)


def count_rows(location: str) -> int:
    if suffix(location) == ".parquet":
        return parquet.count_rows(location)
    return sum(1 for _ in CONTAINERS[suffix(location)](location, frozenset()))

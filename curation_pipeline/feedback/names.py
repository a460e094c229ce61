"""Finding the image that a feedback record names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import as_text, is_empty
from curation_pipeline.images.locations import join, stem
from curation_pipeline.images.records import IMAGE_REFERENCE
from curation_pipeline.images.sources import ImageSource

_ID_LENGTH = 64
_FEW = 4  # with more files of one name, such as a 0.png in every folder, an index beats a search


class KnownImage(NamedTuple):
    image_id: str
    path: str
    source: str
    file: str
    member: str | None
    status: str
    reason: str | None
    prompt: str | None
    width: int
    height: int
    orientation: int


def written_name(value: Any) -> str:
    return str(value.get("name")) if isinstance(value, dict) else as_text(value)


class ImageNames:
    """Tries a path relative to the feedback file, a path relative to a source, a file name, a stem and an id."""

    def __init__(self, raw_images: pa.Table, sources: Mapping[str, ImageSource]) -> None:
        self.images = list(map(KnownImage, *(raw_images[column].to_pylist() for column in KnownImage._fields)))
        self._sources = sources

    def find(self, value: Any, folder: str) -> KnownImage:
        """`folder` is the location of the feedback file's folder. Raises Rejected."""
        if is_empty(value):
            raise Rejected("an image's name is empty")
        name = written_name(value)
        if isinstance(value, dict) and IMAGE_REFERENCE in value:
            if value["reason"]:
                raise Rejected(f"the image '{name}' is rejected: {value['reason']}")
            return self._by_id[value[IMAGE_REFERENCE]]._replace(path=name)
        matches = next((found for found in self._candidates(name.replace("\\", "/"), folder) if found), [])
        if not matches:
            raise Rejected(f"no image is named '{name[:200]}'")
        if len({image.image_id for image in matches}) > 1:
            listed = ", ".join(self.location(image) for image in matches[:3])
            raise Rejected(f"'{name}' matches {len(matches)} different files ({listed}). Give more of its path")
        if matches[0].status != "ok":
            raise Rejected(f"the image '{name}' is rejected: {matches[0].reason}")
        return matches[0]

    def location(self, image: KnownImage) -> str:
        location = self._sources[image.source].locate(image.file)
        return _composed(location if image.member is None else f"{location}/{image.path}")

    def _candidates(self, name: str, folder: str) -> Iterator[Sequence[KnownImage]]:
        beside, path = _composed(join(folder, name)), _composed(posixpath.normpath(name))
        base = posixpath.basename(path).casefold()
        # Exact spelling first: files whose names differ only in letter case are different files.
        for fold in (str, str.casefold):
            if len(named := self._by_name.get(base, [])) > _FEW:
                yield self._by_location.get(beside, [])
                yield self._by_path.get(path, [])
            yield [image for image in named if fold(self.location(image)) == fold(beside)]
            yield [image for image in named if fold(_composed(image.path)) == fold(path)]
            yield [image for image in named if self._ends_alike(image, path, fold)]
        stems = self._by_stem.get(base, [])
        for fold in (str, str.casefold):
            yield [image for image in stems if fold(stem(self.location(image))).endswith(fold(f"/{path}"))]
        if len(path) == _ID_LENGTH and path in self._by_id:
            yield [self._by_id[path]]
        if path.isascii() and path.isdigit():
            yield self._by_number.get(path.lstrip("0"), [])  # a spreadsheet turns 007 into 7

    def _ends_alike(self, image: KnownImage, path: str, fold: Callable[[str], str]) -> bool:
        """A file name, part of a path, or a whole path from another machine."""
        location = fold(self.location(image))
        with_source_folder = "/".join(location.split("/")[-image.path.count("/") - 2 :])
        return location.endswith(fold(f"/{path}")) or fold(path).endswith(f"/{with_source_folder}")

    def _index(self, key: Callable[[KnownImage], str]) -> dict[str, list[KnownImage]]:
        index = defaultdict(list)
        for image in self.images:
            index[key(image)].append(image)
        return index

    @cached_property
    def _by_id(self) -> dict[str, KnownImage]:
        return {image.image_id: image for image in reversed(self.images)}

    @cached_property
    def _by_location(self) -> dict[str, list[KnownImage]]:
        return self._index(self.location)

    @cached_property
    def _by_path(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: _composed(image.path))

    @cached_property
    def _by_name(self) -> dict[str, list[KnownImage]]:
        return self._index(_base_name)

    @cached_property
    def _by_stem(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: stem(_base_name(image)))

    @cached_property
    def _by_number(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: stem(_base_name(image)).lstrip("0"))


def _base_name(image: KnownImage) -> str:
    return _composed(posixpath.basename(image.path)).casefold()


def _composed(text: str) -> str:
    """Text pasted from a page often has no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")

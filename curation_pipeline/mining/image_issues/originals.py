"""Which of several versions of a picture is the original: sharp, at its full size, and compressed the least.

Versions are compared in pairs at one size, since a reduced copy looks sharper than its source, pixel for pixel.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageChops, ImageStat

from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.images.catalog import StoredImage, first_addresses, rows_with_images
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.image_issues.measures import sharpness

ORIGINALS_SCHEMA = pa.schema(
    {"versions": pa.string(), "originals": pa.list_(pa.string())}
)  # by a digest of the versions
_LONGEST_COMPARED = 1536  # pixels
_SAME_SIZE = 1.02
# How much finer a version's edges must be for it to win. A reduced copy is often sharpened, and so needs more.
_SHARPER_THAN_EQUAL = 1.1
_SHARPER_THAN_LARGER = 1.6
_SAME_LOOK = 2.5  # the mean difference of two thumbnails, out of 255
_LESS_COMPRESSED = 1.15  # the ratio of file sizes
# For each filter, the share of the reverse's error that an enlargement stays under. A soft filter also undoes the
# sharpening of a reduced copy, and so must fit better.
_ENLARGING = {
    Image.Resampling.LANCZOS: 0.9,
    Image.Resampling.BICUBIC: 0.8,
    Image.Resampling.BILINEAR: 0.5,
    Image.Resampling.NEAREST: 0.5,
}
_LOSSLESS = ("PNG", "TIFF", "BMP")


class OriginalFinder:
    """Finds the originals in groups of versions. Groups that are in `known` are not read again."""

    def __init__(self, sources: Mapping[str, ImageSource], files: pa.Table, known: pa.Table) -> None:
        """`files` are the usable rows of `raw_images`, and `known` is an earlier `table`."""
        self._sources = sources
        self._files = files
        self._known = dict(zip(known["versions"].to_pylist(), known["originals"].to_pylist(), strict=True))
        self._found: dict[str, list[str]] = {}

    def __call__(self, groups: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each group of image ids, those that no other is better than: several, for a burst of sharp frames."""
        keys = [json_digest(sorted(group)) for group in groups]
        new = {key: group for key, group in zip(keys, groups, strict=True) if key not in self._known}
        wanted = {image for group in new.values() for image in group}
        place_of = {place.image_id: place for place in first_addresses(self._files, wanted)}
        files = self._files.filter(pc.is_in(self._files["image_id"], pa.array(list(wanted), pa.string())))
        sizes = files.select(["image_id", "width", "height"]).to_pylist()
        area = {file["image_id"]: file["width"] * file["height"] for file in sizes}
        largest_first = (
            (key, [place_of[image] for image in sorted(group, key=area.__getitem__, reverse=True)])
            for key, group in new.items()
        )
        for key, images in rows_with_images(self._sources, largest_first):
            try:
                self._known[key] = best_versions(images)
            except Rejected as problem:
                raise InputError(f"A version of {place_of[new[key][0]].path} cannot be read: {problem}.") from None
        self._found |= {key: self._known[key] for key in keys}
        return [self._known[key] for key in keys]

    def table(self) -> pa.Table:
        return pa.table([list(self._found), list(self._found.values())], schema=ORIGINALS_SCHEMA)


def best_versions(largest_first: Sequence[StoredImage]) -> list[str]:
    """The ids of the best version and of those that are as good. Few versions are held decoded at a time."""
    if len(largest_first) == 1:
        return [largest_first[0].image_id]
    best = _Version(largest_first[0])
    as_good: list[StoredImage] = []
    for image in largest_first[1:]:
        version = _Version(image)
        if _is_better(version, best):
            as_good = [other for other in as_good if not _is_better(version, _Version(other))]
            best = version
        elif not _is_better(best, version):
            as_good.append(image)
    return [best.image_id, *(image.image_id for image in as_good)]


class _Version:
    def __init__(self, image: StoredImage) -> None:
        data = image.read()
        picture = decode_image(data)
        self.image_id = image.image_id
        self.file_size = len(data)
        self.is_lossless = open_image(data).format in _LOSSLESS
        self.grey = picture.convert("L")
        self.thumbnail = np.asarray(picture.resize((32, 32), Image.Resampling.BOX), float)
        self.side = (picture.width * picture.height) ** 0.5

    @cached_property
    def compared_side(self) -> float:
        return self.side * min(1, _LONGEST_COMPARED / max(self.grey.size))

    def edge_fineness(self, side: float) -> float:
        """The inverse of its edges' width, once it is resized to the area of a square of this side."""
        ratio = sharpness(_resized(self.grey, side / self.side))
        return max(ratio**2 - 1, 0) ** 0.5

    def looks_like(self, other: "_Version") -> bool:
        """Whether both show the same view in the same colours, unlike a crop or a recolouring."""
        return bool(np.abs(self.thumbnail - other.thumbnail).mean() < _SAME_LOOK)


def _is_better(version: _Version, other: _Version) -> bool:
    if version.side > _SAME_SIZE * other.side:
        return not _is_better_though_smaller(other, version)
    if other.side > _SAME_SIZE * version.side:
        return _is_better_though_smaller(version, other)
    if _is_sharper(version, other, _SHARPER_THAN_EQUAL):
        return True
    return _is_less_compressed(version, other) and not _is_sharper(other, version, _SHARPER_THAN_EQUAL)


def _is_better_though_smaller(small: _Version, large: _Version) -> bool:
    return _is_sharper(small, large, _SHARPER_THAN_LARGER) or _is_enlargement(large, small)


def _is_sharper(version: _Version, other: _Version, ratio: float) -> bool:
    side = min(version.compared_side, other.compared_side)
    return version.edge_fineness(side) > ratio * other.edge_fineness(side)


def _is_less_compressed(version: _Version, other: _Version) -> bool:
    if other.is_lossless or not version.looks_like(other):
        return False
    return version.is_lossless or version.file_size > _LESS_COMPRESSED * other.file_size


def _is_enlargement(large: _Version, small: _Version) -> bool:
    """Whether enlarging the small version gives the large one more exactly than the reverse gives the small one."""
    if not large.looks_like(small):
        return False
    reverse = min(_resizing_error(large, small, method) for method in _ENLARGING)
    return any(_resizing_error(small, large, method) < share * reverse for method, share in _ENLARGING.items())


def _resizing_error(source: _Version, target: _Version, method: Image.Resampling) -> float:
    resized = source.grey.resize(target.grey.size, method)
    return ImageStat.Stat(ImageChops.difference(resized, target.grey)).rms[0]


def _resized(grey: Image.Image, factor: float) -> Image.Image:
    size = (max(round(grey.width * factor), 2), max(round(grey.height * factor), 2))
    return grey.resize(size, Image.Resampling.LANCZOS)

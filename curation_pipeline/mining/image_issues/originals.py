"""Which of several versions of a picture is the original: sharp, at its full size, and compressed the least.

*Versions* of a picture are its copies, crops and recolourings, and the other frames of its burst. They are compared in
pairs at one size, since a reduced copy looks sharper than its source, pixel for pixel.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageChops, ImageStat

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.images.catalog import StoredImage, first_addresses, rows_with_images
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.mining.image_issues.measures import sharpness

ORIGINALS_SCHEMA = pa.schema({"versions": pa.string(), "originals": pa.list_(pa.string())})
"""A row for each group of versions: a digest of all their ids, and the ids of the best ones."""

_MAX_COMPARED_PIXELS_PER_SIDE = 1536
_THUMBNAIL_SIDE = 32
MAX_RATIO_OF_SAME_SIZE = 1.02
_MAX_DIFFERENCE_OF_SAME_LOOK = 2.5  # the mean difference of two thumbnails, out of 255
_MIN_FILE_SIZE_RATIO_OF_LESS_COMPRESSED = 1.15
# How much finer a version's edges must be for it to win. A reduced copy is often sharpened, and so needs more.
FINENESS_RATIO_AT_SAME_SIZE = 1.1
_FINENESS_RATIO_OVER_LARGER = 1.6
# For each filter, the share of the error of reducing that the error of an enlargement stays under. A soft filter also
# undoes the sharpening of a reduced copy, and so must fit better.
_MAX_ERROR_SHARE_OF_ENLARGEMENT = {
    Image.Resampling.LANCZOS: 0.9,
    Image.Resampling.BICUBIC: 0.8,
    Image.Resampling.BILINEAR: 0.5,
    Image.Resampling.NEAREST: 0.5,
}
_LOSSLESS_FORMATS = ("PNG", "TIFF", "BMP")


class OriginalFinder:
    """Finds the originals in groups of versions, and remembers them, so that a group is read and compared only once."""

    def __init__(self, sources: Mapping[str, ImageSource], files: pa.Table, known: pa.Table) -> None:
        """Reads nothing yet.

        Args:
            sources: The project's image sources, by label.
            files: The usable rows of `raw_images`, the table that gives each image's place and size.
            known: The result of `table` in an earlier run.
        """
        self._sources = sources
        self._files = files
        self._originals_by_key = dict(zip(known["versions"].to_pylist(), known["originals"].to_pylist(), strict=True))
        self._asked_for: dict[str, list[str]] = {}

    def __call__(self, groups: Sequence[Sequence[str]]) -> list[list[str]]:
        """Returns, for each group of image ids, those that no other is better than: several, for a sharp burst.

        Raises InputError if an image cannot be read or decoded.
        """
        keys = [json_digest(sorted(group)) for group in groups]
        new_groups = {key: group for key, group in zip(keys, groups, strict=True) if key not in self._originals_by_key}
        self._originals_by_key.update(self._compare_groups(new_groups))
        self._asked_for |= {key: self._originals_by_key[key] for key in keys}
        return [self._originals_by_key[key] for key in keys]

    def table(self) -> pa.Table:
        """Returns the originals of the groups that were asked for, to be stored for the next run."""
        return pa.table([list(self._asked_for), list(self._asked_for.values())], schema=ORIGINALS_SCHEMA)

    def _compare_groups(self, groups: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, list[str]]]:
        """Reads each group's images, and yields the group's key with the ids of its originals."""
        ids = {image_id for group in groups.values() for image_id in group}
        address_by_id = {address.image_id: address for address in first_addresses(self._files, ids)}
        area_by_id = self._areas(ids)
        addresses_largest_first = (
            (key, [address_by_id[image_id] for image_id in sorted(group, key=area_by_id.__getitem__, reverse=True)])
            for key, group in groups.items()
        )
        for key, images in rows_with_images(self._sources, addresses_largest_first):
            try:
                originals = best_versions(images)
            except Rejected as problem:
                path = address_by_id[groups[key][0]].path
                raise InputError(f"A version of {path} cannot be read: {problem}.") from None
            yield key, originals

    def _areas(self, ids: set[str]) -> dict[str, int]:
        """Returns each image's number of pixels, by its id."""
        files = self._files.filter(pc.is_in(self._files["image_id"], pa.array(list(ids), pa.string())))
        rows = files.select(["image_id", "width", "height"]).to_pylist()
        return {row["image_id"]: row["width"] * row["height"] for row in rows}


def best_versions(largest_first: Sequence[StoredImage]) -> list[str]:
    """Returns the id of the best of a picture's versions, and then those that are as good.

    Only a few are held decoded at a time, so one that is as good is decoded again when a better one turns up.
    """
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
    """A decoded version of a picture. Its size is given as `side`: the side of a square of the same area."""

    def __init__(self, image: StoredImage) -> None:
        data = image.read()
        picture = decode_image(data)
        self.image_id = image.image_id
        self.file_size = len(data)
        self.is_lossless = open_image(data).format in _LOSSLESS_FORMATS
        self.grey = picture.convert("L")
        self.thumbnail = np.asarray(picture.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX), float)
        self.side = (picture.width * picture.height) ** 0.5

    @cached_property
    def max_compared_side(self) -> float:
        """The largest `side` at which it is compared: its own, unless it is over 1,536 pixels long."""
        return self.side * min(1, _MAX_COMPARED_PIXELS_PER_SIDE / max(self.grey.size))

    def edge_fineness(self, side: float) -> float:
        """Returns a value in proportion to 1 over the width of its edges, once it is resized to this `side`."""
        factor = side / self.side
        size = (max(round(self.grey.width * factor), 2), max(round(self.grey.height * factor), 2))
        # A blur of width b widens an edge of width w, and so flattens it, by the root of 1 + (b / w) squared.
        flattening = sharpness(self.grey.resize(size, Image.Resampling.LANCZOS))
        return max(flattening**2 - 1, 0) ** 0.5

    def looks_like(self, other: "_Version") -> bool:
        """Whether both show the same framing in the same colours, unlike a crop or a recolouring."""
        return bool(np.abs(self.thumbnail - other.thumbnail).mean() < _MAX_DIFFERENCE_OF_SAME_LOOK)


def _is_better(version: _Version, other: _Version) -> bool:
    """Whether `version` beats `other`.

    If their sizes differ, the larger wins, unless the smaller is much sharper or the larger is an enlargement of it. At
    the same size the sharper wins, and if neither is clearly sharper, the less compressed.
    """
    if version.side > MAX_RATIO_OF_SAME_SIZE * other.side:
        return not _is_better_though_smaller(other, version)
    if other.side > MAX_RATIO_OF_SAME_SIZE * version.side:
        return _is_better_though_smaller(version, other)
    if _is_sharper(version, other, FINENESS_RATIO_AT_SAME_SIZE):
        return True
    return _is_less_compressed(version, other) and not _is_sharper(other, version, FINENESS_RATIO_AT_SAME_SIZE)


def _is_better_though_smaller(small: _Version, large: _Version) -> bool:
    return _is_sharper(small, large, _FINENESS_RATIO_OVER_LARGER) or _is_enlargement(large, small)


def _is_sharper(version: _Version, other: _Version, ratio: float) -> bool:
    """Whether the edges of `version` are over `ratio` times as fine as the other's, at the smaller one's size."""
    side = min(version.max_compared_side, other.max_compared_side)
    return version.edge_fineness(side) > ratio * other.edge_fineness(side)


def _is_less_compressed(version: _Version, other: _Version) -> bool:
    """Whether both look alike, the other is lossy, and `version` is lossless or a clearly larger file."""
    if other.is_lossless or not version.looks_like(other):
        return False
    return version.is_lossless or version.file_size > _MIN_FILE_SIZE_RATIO_OF_LESS_COMPRESSED * other.file_size


def _is_enlargement(large: _Version, small: _Version) -> bool:
    """Whether enlarging the small version gives the large one more exactly than reducing the large gives the small."""
    if not large.looks_like(small):
        return False
    reducing_error = min(_resizing_error(large, small, method) for method in _MAX_ERROR_SHARE_OF_ENLARGEMENT)
    return any(
        _resizing_error(small, large, method) < share * reducing_error
        for method, share in _MAX_ERROR_SHARE_OF_ENLARGEMENT.items()
    )


def _resizing_error(source: _Version, target: _Version, method: Image.Resampling) -> float:
    """Returns the root mean square difference, in grey levels, between `target` and `source` resized to its size."""
    resized = source.grey.resize(target.grey.size, method)
    return ImageStat.Stat(ImageChops.difference(resized, target.grey)).rms[0]

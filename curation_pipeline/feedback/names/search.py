"""The rules by which one name in the feedback is matched to an image.

An image has a *path*, which is relative to its *source* (a folder, glob or URL under `images` in the project file), and
a *location*, which is its full path or URL. `raw_images` is the table of the project's images. A cell that is a
*reference* names an image by its id.
"""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import iter_values
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.names.addresses import Address, address_of, shortened_url
from curation_pipeline.feedback.names.downloads import Claim, Downloads, rival_urls
from curation_pipeline.feedback.names.keys import ImageCell
from curation_pipeline.images.locations import join_location, stem
from curation_pipeline.images.sources import ImageSource

_ID_LENGTH = 64
_MAX_FILES_TO_SCAN = 4  # with more files of one name, such as a 0.png in every folder, an index is quicker


class KnownImage(NamedTuple):
    """One row of `raw_images`, as far as feedback needs it."""

    image_id: str
    path: str
    source: str
    file: str  # the image's own file, or the container (tar, Parquet, ...) that holds it
    member: str | None  # its column within a container
    status: str
    reason: str | None  # why it is rejected
    prompt: str | None
    width: int
    height: int
    orientation: int  # EXIF's


class ImageSearch:
    """Finds images one name at a time, among the rows `rows` of `raw_images`.

    It tries a path relative to the feedback file, a path relative to a source, a file name, a name without its suffix,
    and an id. A URL stands for the file that it was downloaded to.
    """

    def __init__(self, raw_images: pa.Table, rows: np.ndarray, sources: Mapping[str, ImageSource]) -> None:
        columns = map(iter_values, raw_images.take(rows).columns)
        self._images = [KnownImage(*fields) for fields in zip(*columns, strict=True)]
        self._row_of_image = dict(zip(self._images, rows.tolist(), strict=True))
        self._sources = sources
        self._all_paths = raw_images["path"]
        self._claims: dict[KnownImage, dict[str, Claim]] = defaultdict(dict)  # by image, the URLs that led to it

    def find_row(self, cell: ImageCell, folder: str) -> int:
        """Returns the row in `raw_images` of the image that a cell names. `folder` is that of its feedback file.

        Raises:
            Rejected: No image fits, several different ones do, or the image itself is rejected.
        """
        if cell.is_blank:
            raise Rejected("an image's name is empty")
        image = self._find_by_reference(cell) if cell.is_reference else self._find_by_name(cell.name, folder)
        return self._row_of_image[image]

    def contested_urls(self) -> dict[str, str]:
        """Returns, by URL, the message for each one found so far whose image may as well be another URL's download."""
        problems = {}
        for image, claims in self._claims.items():
            for url, rival in rival_urls(claims):
                shown = shortened_url(url)
                shown_rival = shortened_url(rival)
                other = "the same URL with another query" if shown == shown_rival else f"'{shown_rival}'"
                problems[url] = (
                    f"'{shown}' and {other} both lead to the file '{image.path}', which can be only one of them. "
                    "Keep the URLs' folders when you download, or write the files' paths in their place"
                )
        return problems

    def _find_by_reference(self, cell: ImageCell) -> KnownImage:
        if cell.reason:
            raise Rejected(f"the image '{cell.name}' is rejected: {cell.reason}")
        if cell.image_id not in self._by_id:
            raise Rejected(f"no image has the id that is given for '{cell.name[:200]}'")
        return self._by_id[cell.image_id]

    def _find_by_name(self, name: str, folder: str) -> KnownImage:
        """Returns the one usable image that a path or URL names. Several files may fit, if they are identical."""
        address = address_of(name)
        matches = self._matches_of_url(name, address, folder) if address else self._matches_of_path(name, folder)
        shown = shortened_url(name)
        if not matches:
            advice = ". Nothing is fetched: put the file among the images, under its own name" if "://" in shown else ""
            raise Rejected(f"no image is named '{shown[:200]}'{advice}")
        if len({image.image_id for image in matches}) > 1:
            examples = ", ".join(self._location(image) for image in matches[:3])
            advice = "Write the right one's path in its place" if address else "Give more of its path"
            raise Rejected(f"'{shown}' matches {len(matches)} different files ({examples}). {advice}")
        if matches[0].status != OK:
            raise Rejected(f"the image '{shown}' is rejected: {matches[0].reason}")
        return matches[0]

    def _matches_of_url(self, url: str, address: Address, folder: str) -> Sequence[KnownImage]:
        """Returns the images at that very URL, else at the local path that it gives, else those saved from it."""
        if matches := self._by_location.get(normalise_text(url)):
            return matches
        may_be_path = address.local_path or "://" not in url
        if may_be_path and (matches_of_path := self._matches_of_path(address.local_path or url, folder)):
            return matches_of_path
        fit = self._downloads.best_fit(address)
        matches = [self._images[position] for position in fit.files]
        if len({image.image_id for image in matches}) == 1:
            self._claims[matches[0]][url] = Claim(address, fit.depth)
        return matches

    def _matches_of_path(self, name: str, folder: str) -> Sequence[KnownImage]:
        """Returns the images that fit a path by the strictest rule that any image fits."""
        return next((matches for matches in self._matches_by_rule(name.replace("\\", "/"), folder) if matches), [])

    def _matches_by_rule(self, name: str, folder: str) -> Iterator[Sequence[KnownImage]]:
        """Yields the images that fit a path under each rule in turn, the strictest first."""
        beside_feedback = normalise_text(join_location(folder, name))
        path = normalise_text(posixpath.normpath(name))
        file_name = posixpath.basename(path).casefold()
        same_name = self._by_name.get(file_name, [])
        if len(same_name) > _MAX_FILES_TO_SCAN:  # the first two rules below, by index
            yield self._by_location.get(beside_feedback, [])
            yield self._by_path.get(path, [])
        # Exact spelling first: files whose names differ only in letter case are different files.
        for fold in (str, str.casefold):
            yield [image for image in same_name if fold(self._location(image)) == fold(beside_feedback)]
            yield [image for image in same_name if fold(normalise_text(image.path)) == fold(path)]
            yield [image for image in same_name if self._ends_alike(image, path, fold)]
        same_stem = self._by_stem.get(file_name, [])
        for fold in (str, str.casefold):
            yield [image for image in same_stem if fold(stem(self._location(image))).endswith(fold(f"/{path}"))]
        if len(path) == _ID_LENGTH and path in self._by_id:
            yield [self._by_id[path]]
        if path.isascii() and path.isdigit():
            yield self._by_number.get(path.lstrip("0"), [])  # a spreadsheet turns 007 into 7

    def _ends_alike(self, image: KnownImage, path: str, fold: Callable[[str], str]) -> bool:
        """Whether `path` is the image's file name, the end of its location, or its location on another machine.

        `fold` is applied to both sides first, and may remove letter case.
        """
        location = fold(self._location(image))
        parts_in_path = image.path.count("/") + 1
        with_source_folder = "/".join(location.split("/")[-(parts_in_path + 1) :])
        return location.endswith(fold(f"/{path}")) or fold(path).endswith(f"/{with_source_folder}")

    def _location(self, image: KnownImage) -> str:
        """Returns the image's full path or URL. A container counts as a folder."""
        file_location = self._sources[image.source].locate(image.file)
        return normalise_text(file_location if image.member is None else f"{file_location}/{image.path}")

    def _index(self, key: Callable[[KnownImage], str]) -> dict[str, list[KnownImage]]:
        index = defaultdict(list)
        for image in self._images:
            index[key(image)].append(image)
        return index

    def _all_folder_names(self) -> list[str]:
        """Returns the name of every folder that directly holds an image, among all of the project's images."""
        nested_paths = self._all_paths.filter(pc.match_substring(self._all_paths, "/"))
        return pc.replace_substring_regex(nested_paths, r"^(?:.*/)?([^/]*)/[^/]*$", r"\1").unique().to_pylist()

    @cached_property
    def _downloads(self) -> Downloads:
        paths = [image.path for image in self._images]
        return Downloads(paths, list(map(self._location, self._images)), self._all_folder_names)

    @cached_property
    def _by_id(self) -> dict[str, KnownImage]:
        return {image.image_id: image for image in reversed(self._images)}  # of identical files, the first

    @cached_property
    def _by_location(self) -> dict[str, list[KnownImage]]:
        return self._index(self._location)

    @cached_property
    def _by_path(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: normalise_text(image.path))

    @cached_property
    def _by_name(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: folded_file_name(image.path))

    @cached_property
    def _by_stem(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: stem(folded_file_name(image.path)))

    @cached_property
    def _by_number(self) -> dict[str, list[KnownImage]]:
        """The images by their file name without its suffix and its leading zeros."""
        return self._index(lambda image: stem(folded_file_name(image.path)).lstrip("0"))


def folded_file_name(path: str) -> str:
    """Returns the last part of a path, in the form in which names are compared regardless of letter case."""
    return normalise_text(posixpath.basename(path)).casefold()


def normalise_text(text: str) -> str:
    """Composes accents, and replaces no-break spaces, which text that was pasted from a page often has."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")

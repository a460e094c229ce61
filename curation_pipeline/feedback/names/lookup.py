"""Finds the images that a whole column of feedback cells name.

Most names are an easy case: only one image has that file name. Those are matched in Arrow. Each of the rest goes
through `ImageSearch`, which is given only the images that could match.

`raw_images` is the table of the project's images. An image's *location* is its full path or URL, and its *stem* is its
file name without the suffix. A *key* is a cell as one text: the name itself, or JSON behind a prefix for a blank cell
or for a *reference*, which names an image by its id.
"""

import posixpath
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.arrays import (
    Column,
    as_array,
    as_numpy,
    concat_texts,
    factorise,
    is_null,
    iter_values,
    map_texts,
    replace_rows,
    rows_equal,
    take_or_null,
)
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.names.addresses import address_of, shortened_url
from curation_pipeline.feedback.names.keys import JSON_KEY_PREFIX, parse_key
from curation_pipeline.feedback.names.search import ImageSearch, KnownImage, folded_file_name, normalise_text
from curation_pipeline.feedback.splits.stated import StatedSplits
from curation_pipeline.images.locations import stem
from curation_pipeline.images.sources import ImageSource

# A simple path is ASCII without backslashes, and none of its parts is empty or starts with a dot.
_SIMPLE_PART = r"[ -\-0-\[\]-~][ -.0-\[\]-~]*"
_SIMPLE_PATH = rf"^{_SIMPLE_PART}(/{_SIMPLE_PART})*$"


class FoundImages(NamedTuple):
    """The result of looking up n names. Each attribute is [n].

    Attributes:
        rows: The image's row in `ImageFinder.images`, or -1 if the name has none.
        problems: Why it has none, or null.
        written: The name as the record gives it, with a URL shortened to what names its file.
        paths: The path under which the image is shown, or null.
    """

    rows: np.ndarray
    problems: Column
    written: Column
    paths: Column


class ImageFinder:
    """Finds images by the names that feedback gives them: paths, file names, names without a suffix, URLs or ids.

    Args:
        raw_images: The table of the project's images.
        sources: The image sources by label, which know where each file lies.
        departed: The former rows of images that have been deleted or changed. Only a reference finds those.

    Attributes:
        images: The columns that a `KnownImage` has, for the rows of `raw_images` and then those of `departed`.
    """

    def __init__(
        self, raw_images: pa.Table, sources: Mapping[str, ImageSource], departed: pa.Table | None = None
    ) -> None:
        tables = [raw_images] if departed is None else [raw_images, departed]
        self.images = pa.concat_tables(table.select(KnownImage._fields) for table in tables).combine_chunks()
        self._present = self.images.slice(0, len(raw_images))
        self._sources = sources

    def find(self, keys: pa.Array, folders: Column) -> FoundImages:
        """Looks up n names. URLs of different files that lead to one image are rejected, so give all in one call.

        Args:
            keys: [n]. The cells that name the images, as `name_key` gives them.
            folders: [n]. The location of the folder of each one's feedback file, to which a path may be relative.
        """
        json_keys = np.flatnonzero(as_numpy(pc.starts_with(keys, JSON_KEY_PREFIX)))  # references and blank cells
        written = replace_rows(keys, json_keys, map_texts(lambda key: parse_key(key).name, keys.take(json_keys)))
        paths = _map_unless_simple(_normalise_path, written, lambda simple_paths: simple_paths)
        file_names = _folded_file_names(paths)
        rows = self._find_easy_cases(paths, file_names)
        ids = map_texts(lambda key: parse_key(key).image_id, keys.take(json_keys))
        rows[json_keys] = self._rows_of_departed(ids)
        problems = pa.nulls(len(keys), pa.string())
        hard = np.flatnonzero(rows < 0)
        if len(hard):
            hard_names = written.take(hard).to_pylist()
            search = self._search_among_candidates(
                self._possible_file_names(hard_names, file_names.take(hard)),
                pa.concat_arrays([ids, paths.take(hard)]),  # a plain name may be an id too
            )
            rows[hard], hard_problems = _search_each(search, keys.take(hard), folders.take(hard))
            problems = replace_rows(problems, hard, hard_problems)
            written = replace_rows(written, hard, list(map(shortened_url, hard_names)))

        # Identical files share an id, so an image that was named by its id is shown under the name that came with it.
        by_id = json_keys[~is_null(ids) & (rows[json_keys] >= 0)]
        shown_paths = replace_rows(take_or_null(self.images["path"], rows), by_id, written.take(by_id))
        return FoundImages(rows, problems, written, shown_paths)

    def describe(self, results: FoundImages) -> pa.Table:
        """Returns the row of `images` for each name that was looked up, with the path to show. It is null if none."""
        images = take_or_null(self.images, results.rows)
        return images.set_column(KnownImage._fields.index("path"), "path", results.paths)

    @cached_property
    def stated_splits(self) -> StatedSplits:
        """The splits that the names of these images' folders and containers state."""
        return StatedSplits(self.images, self._sources)

    def _rows_of_departed(self, ids: pa.Array) -> np.ndarray:
        """Returns [n]: the row in `images` for each id that is a departed image's, and otherwise -1."""
        first_row = len(self._present)
        positions = pc.index_in(ids, as_array(self.images["image_id"][first_row:]))
        return as_numpy(pc.add(positions, first_row).fill_null(-1))

    def _find_easy_cases(self, paths: pa.Array, file_names: pa.Array) -> np.ndarray:
        """Returns [n]: the row of each path's image where no search is needed, and otherwise -1.

        That is so if one usable image alone has its file name, or has it as its stem, and lies at a location that ends
        with the whole path.
        """
        rows, match_counts = _find_and_count(file_names, self._file_names)
        by_stem = match_counts == 0
        if by_stem.any():
            rows[by_stem], match_counts[by_stem] = _find_and_count(file_names.filter(by_stem), self._stems)
        unique = np.flatnonzero(match_counts == 1)
        locations = iter_values(self._location_ends.take(rows[unique]))
        is_easy = np.zeros(len(rows), bool)
        is_easy[unique] = list(map(_ends_with_path, locations, iter_values(paths.take(unique)), by_stem[unique]))
        is_easy[unique] &= rows_equal(self._present["status"], OK)[rows[unique]]
        return np.where(is_easy, rows, -1)

    def _possible_file_names(self, names: list[str], file_names: pa.Array) -> pa.Array:
        """Returns the file names that these names may stand for: their own, and those that a URL may be saved under."""
        addresses = [address for address in map(address_of, names) if address]
        if any(address.upload for address in addresses):
            return self._file_names  # any file's name may have been rewritten to an upload's
        saved_names = [folded_file_name(spelling) for address in addresses for spelling in address.spellings]
        return pa.concat_arrays([file_names, pa.array(saved_names, pa.string())])

    def _search_among_candidates(self, file_names: pa.Array, ids: pa.Array) -> ImageSearch:
        """Returns a search among all the images that these file names or ids could match."""
        numbers = pc.utf8_ltrim(file_names.filter(pc.ascii_is_decimal(file_names)), "0")
        reasons_to_include = [
            is_null(self._location_ends),
            as_numpy(pc.is_in(self._file_names, file_names)),
            as_numpy(pc.is_in(self._stems, file_names)),
            as_numpy(pc.is_in(pc.utf8_ltrim(self._stems, "0"), numbers)),
            as_numpy(pc.is_in(self._present["image_id"], ids.drop_null())),
        ]
        return ImageSearch(self._present, np.flatnonzero(np.any(reasons_to_include, axis=0)), self._sources)

    @cached_property
    def _file_names(self) -> pa.Array:
        """[images]: the last part of each path, in lower case."""
        return _folded_file_names(as_array(self._present["path"]))

    @cached_property
    def _stems(self) -> pa.Array:
        """[images]: each file name in lower case, without its suffix."""
        return _map_unless_simple(
            stem, self._file_names, lambda names: pc.replace_substring_regex(names, r"\.[^.]*$", "")
        )

    @cached_property
    def _location_ends(self) -> Column:
        """[images]: a text that ends as each image's location does, or null where only its source can tell."""
        images = self._present
        source_of_image, labels = factorise(images["source"])
        sources = [self._sources[label] for label in labels.to_pylist()]
        # A source from a plug-in may locate its files in a way of its own.
        bases = [source.file_set.base if type(source).locate is ImageSource.locate else None for source in sources]
        file_locations = concat_texts(pa.array(bases, pa.string()).take(source_of_image), "/", images["file"])
        is_loose_file = pc.and_(images["member"].is_null(), pc.equal(images["file"], images["path"]))
        of_files = pc.if_else(is_loose_file, file_locations, None)
        of_container_members = concat_texts("/", images["path"])
        return pc.if_else(images["member"].is_null(), of_files, of_container_members)


def _search_each(search: ImageSearch, keys: pa.Array, folders: Column) -> tuple[list[int], list[str | None]]:
    """Returns for each key its image's row in `raw_images` and None, or -1 and why it has no image."""
    rows: list[int] = []
    problems: list[str | None] = []
    names = []
    for key, folder in zip(iter_values(keys), iter_values(folders), strict=True):
        cell = parse_key(key)
        names.append(cell.name)
        try:
            rows.append(search.find_row(cell, folder))
            problems.append(None)
        except Rejected as rejection:
            rows.append(-1)
            problems.append(str(rejection))
    contested = search.contested_urls()  # known only once all have been searched for
    for position, name in enumerate(names):
        if name in contested:
            rows[position] = -1
            problems[position] = contested[name]
    return rows, problems


def _ends_with_path(location: str | None, path: str, ignores_suffix: bool) -> bool:
    """Whether a location ends with a path that is relative and goes only downwards."""
    if location is None or path[:1] in "./":
        return False
    return (stem(location) if ignores_suffix else location).endswith("/" + path)


def _find_and_count(keys: pa.Array, among: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each key a position at which it occurs in `among`, and how often it does."""
    codes, values = factorise(pa.concat_arrays([among, keys]))
    among_codes = codes[: len(among)]
    key_codes = codes[len(among) :]
    position_of_code = np.zeros(len(values), int)
    position_of_code[among_codes] = np.arange(len(among))
    return position_of_code[key_codes], np.bincount(among_codes, minlength=len(values))[key_codes]


def _map_unless_simple(
    function: Callable[[str], str], paths: pa.Array, for_simple_paths: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Applies `function` to each path. Simple ASCII paths skip Python: `for_simple_paths` does the same in Arrow."""
    others = np.flatnonzero(~as_numpy(pc.match_substring_regex(paths, _SIMPLE_PATH)))
    return replace_rows(for_simple_paths(paths), others, map_texts(function, paths.take(others)))


def _normalise_path(name: str) -> str:
    return normalise_text(posixpath.normpath(name.replace("\\", "/")))


def _folded_file_names(paths: pa.Array) -> pa.Array:
    """Returns the last part of each path, in lower case."""

    def for_simple_paths(simple_paths: pa.Array) -> pa.Array:
        parts = pc.split_pattern(simple_paths, "/", max_splits=1, reverse=True)
        last_parts = parts.values.take(as_numpy(parts.offsets)[1:] - 1)
        return pc.ascii_lower(last_parts)

    return _map_unless_simple(folded_file_name, paths, for_simple_paths)

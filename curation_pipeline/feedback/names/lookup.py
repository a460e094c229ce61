"""Finding the image that a feedback record names."""

import json
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import Rejected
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
from curation_pipeline.feedback.names.addresses import Address, address_of, shown_name
from curation_pipeline.feedback.names.downloads import Downloads, rivals
from curation_pipeline.feedback.splits.stated import StatedSplits
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.images.locations import join_location, stem
from curation_pipeline.images.scan_records import IMAGE_REFERENCE_KEY
from curation_pipeline.images.sources import ImageSource

REMOVED = "has been changed or removed"  # of an image that an answer in the app names by its content
_ID_LENGTH = 64
_SPECIAL = "\0"  # starts the key of a cell that is more than a name
# A simple path is ASCII without backslashes, and none of its parts is empty or starts with a dot.
_SIMPLE_PATH = r"^{0}(/{0})*$".format(r"[ -\-0-\[\]-~][ -.0-\[\]-~]*")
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


def name_key(value: Any) -> str:
    """Returns one text that holds all that `ImageNames` needs of a cell. For an ordinary cell, that is its name."""
    name = written_name(value)
    if isinstance(value, dict) and IMAGE_REFERENCE_KEY in value:
        return _SPECIAL + json.dumps({"name": name, "id": value[IMAGE_REFERENCE_KEY], "reason": value["reason"]})
    if is_empty(value) or name.startswith(_SPECIAL):
        return _SPECIAL + json.dumps({"name": name, "empty": is_empty(value)})
    return name


def _unpacked(key: str) -> dict[str, Any]:
    return json.loads(key[1:]) if key.startswith(_SPECIAL) else {"name": key}


class FoundImages(NamedTuple):
    """For each name: its image's row in `raw_images`, or -1 and a problem."""

    rows: np.ndarray
    problems: Column
    written: Column  # the name as the record gives it
    paths: Column  # the path under which the image is shown


class ImageFinder:
    """Finds the images of many names. The plain cases need no search, and the rest search only likely images."""

    def __init__(self, raw_images: pa.Table, sources: Mapping[str, ImageSource]) -> None:
        self.images = raw_images.select(KnownImage._fields).combine_chunks()
        self._sources = sources

    def find(self, keys: pa.Array, folders: Column) -> FoundImages:
        """`keys` come from `name_key`. `folders` has for each the location of its feedback file's folder.

        URLs of different files that lead to one image are rejected, so give all names in one call.
        """
        special = np.flatnonzero(as_numpy(pc.starts_with(keys, _SPECIAL)))
        written = replace_rows(keys, special, map_texts(lambda key: _unpacked(key)["name"], keys.take(special)))
        paths = _mapped_unless_simple(_as_path, written)
        bases = _base_names(paths)
        rows = self._only_candidates(paths, bases)
        rows[special] = -1
        rest = np.flatnonzero(rows < 0)
        problems, referred = [], []
        if len(rest):
            ids = map_texts(lambda key: _unpacked(key).get("id"), keys.take(special))
            addresses = [address for name in iter_values(written.take(rest)) if (address := address_of(name))]
            spelled = pa.array([_base_name(name) for own in addresses for name in own.spellings], pa.string())
            likely = pa.concat_arrays([bases.take(rest), spelled])
            if any(address.upload for address in addresses):
                likely = self._bases  # any file's name may have been rewritten to an upload's
            search = self._search(likely, pa.concat_arrays([ids, paths.take(rest)]))
            for position, key, folder in zip(
                rest, iter_values(keys.take(rest)), iter_values(folders.take(rest)), strict=True
            ):
                cell, problem = _unpacked(key), None
                try:
                    rows[position] = search.rows[search.find(cell, folder)]
                    referred += [position] if "id" in cell else []
                except Rejected as rejection:
                    problem = str(rejection)
                problems.append(problem)
            if addresses:
                contested, names = search.contested(), written.take(rest).to_pylist()
                rows[rest[[name in contested for name in names]]] = -1
                problems = [contested.get(name, problem) for name, problem in zip(names, problems, strict=True)]
                written = replace_rows(written, rest, list(map(shown_name, names)))
        by_id = np.array(referred, int)
        shown = replace_rows(take_or_null(self.images["path"], rows), by_id, written.take(by_id))
        return FoundImages(rows, replace_rows(pa.nulls(len(keys), pa.string()), rest, problems), written, shown)

    @cached_property
    def stated_splits(self) -> StatedSplits:
        return StatedSplits(self.images, self._sources)

    def describe(self, found: FoundImages) -> pa.Table:
        """Returns the fields of `KnownImage` for each name, which are null where it has no image."""
        images = take_or_null(self.images, found.rows)
        return images.set_column(KnownImage._fields.index("path"), "path", found.paths)

    def _only_candidates(self, paths: pa.Array, bases: pa.Array) -> np.ndarray:
        """Returns the rows of images that alone have a name's last part, and that end with all of it. Others get -1."""
        rows, matches = _look_up(bases, self._bases)
        by_stem = matches == 0
        if by_stem.any():
            rows[by_stem], matches[by_stem] = _look_up(bases.filter(by_stem), self._stems)
        alone = np.flatnonzero(matches == 1)
        ends, wanted = self._location_ends.take(rows[alone]), paths.take(alone)
        fits = np.zeros(len(rows), bool)
        fits[alone] = [
            end is not None and path[:1] not in "./" and (stem(end) if stemmed else end).endswith("/" + path)
            for end, path, stemmed in zip(iter_values(ends), iter_values(wanted), by_stem[alone].tolist(), strict=True)
        ]
        fits[alone] &= rows_equal(self.images["status"], "ok")[rows[alone]]
        return np.where(fits, rows, -1)

    def _search(self, bases: pa.Array, ids: pa.Array) -> "_Search":
        """Returns a search among all the images that names with these last parts, or these ids, could match."""
        numbers = pc.utf8_ltrim(bases.filter(pc.ascii_is_decimal(bases)), "0")
        keys = [(self._bases, bases), (self._stems, bases), (pc.utf8_ltrim(self._stems, "0"), numbers)]
        keys.append((self.images["image_id"], ids.drop_null()))
        likely = np.any([is_null(self._location_ends), *(as_numpy(pc.is_in(own, given)) for own, given in keys)], 0)
        return _Search(self.images, np.flatnonzero(likely), self._sources)

    @cached_property
    def _bases(self) -> pa.Array:
        return _base_names(as_array(self.images["path"]))

    @cached_property
    def _stems(self) -> pa.Array:
        return _mapped_unless_simple(stem, self._bases, lambda name: pc.replace_substring_regex(name, r"\.[^.]*$", ""))

    @cached_property
    def _location_ends(self) -> Column:
        """A text that ends as each image's location does, or null where only its source can tell."""
        images, (source, labels) = self.images, factorise(self.images["source"])
        sources = [self._sources[label] for label in labels.to_pylist()]
        bases = [own.file_set.base if type(own).locate is ImageSource.locate else None for own in sources]
        loose = pc.and_(images["member"].is_null(), pc.equal(images["file"], images["path"]))
        of_files = pc.if_else(loose, concat_texts(pa.array(bases, pa.string()).take(source), "/", images["file"]), None)
        return pc.if_else(images["member"].is_null(), of_files, concat_texts("/", images["path"]))


class _Search:
    """Tries a path relative to the feedback file, a path relative to a source, a file name, a stem and an id.

    A URL stands for the file that it was downloaded to.
    """

    def __init__(self, raw_images: pa.Table, rows: np.ndarray, sources: Mapping[str, ImageSource]) -> None:
        self.images = list(map(KnownImage, *map(iter_values, raw_images.take(rows).columns)))
        self.rows = dict(zip(self.images, rows.tolist(), strict=True))
        self._sources, self._all_paths = sources, raw_images["path"]
        self._claims: dict[KnownImage, dict[str, tuple[Address, int]]] = defaultdict(dict)

    def find(self, cell: Mapping[str, Any], folder: str) -> KnownImage:
        """`folder` is the location of the feedback file's folder. Raises Rejected."""
        if cell.get("empty"):
            raise Rejected("an image's name is empty")
        name = cell["name"]
        if "id" in cell:
            if cell["reason"]:
                raise Rejected(f"the image '{name}' is rejected: {cell['reason']}")
            if cell["id"] not in self._by_id:
                raise Rejected(f"the image '{name[:200]}' {REMOVED}")
            return self._by_id[cell["id"]]
        address = address_of(name)
        matches = self._by_address(name, address, folder) if address else self._by_ordinary_name(name, folder)
        name = shown_name(name) if address else name
        if not matches:
            advice = ". Nothing is fetched: put the file among the images, under its own name" if "://" in name else ""
            raise Rejected(f"no image is named '{name[:200]}'{advice}")
        if len({image.image_id for image in matches}) > 1:
            listed = ", ".join(self.location(image) for image in matches[:3])
            advice = "Write the right one's path in its place" if address else "Give more of its path"
            raise Rejected(f"'{name}' matches {len(matches)} different files ({listed}). {advice}")
        if matches[0].status != "ok":
            raise Rejected(f"the image '{name}' is rejected: {matches[0].reason}")
        return matches[0]

    def contested(self) -> dict[str, str]:
        """Returns a problem for each URL so far whose image may as well be another URL's."""
        problems = {}
        for image, claims in self._claims.items():
            for url, rival in rivals(claims):
                own, other = shown_name(url), shown_name(rival)
                also = "the same URL with another query" if own == other else f"'{other}'"
                problems[url] = (
                    f"'{own}' and {also} both lead to the file '{image.path}', which can be only one of them. "
                    "Keep the URLs' folders when you download, or write the files' paths in their place"
                )
        return problems

    def location(self, image: KnownImage) -> str:
        location = self._sources[image.source].locate(image.file)
        return _composed(location if image.member is None else f"{location}/{image.path}")

    def _by_ordinary_name(self, name: str, folder: str) -> Sequence[KnownImage]:
        return next((found for found in self._candidates(name.replace("\\", "/"), folder) if found), [])

    def _by_address(self, name: str, address: Address, folder: str) -> Sequence[KnownImage]:
        if at_the_url := self._by_location.get(_composed(name)):
            return at_the_url
        may_be_path = address.local_path or "://" not in name
        if may_be_path and (found := self._by_ordinary_name(address.local_path or name, folder)):
            return found
        files, depth = self._downloads.best(address)
        found = [self.images[file] for file in files]
        if len({image.image_id for image in found}) == 1:
            self._claims[found[0]][name] = address, depth
        return found

    def _candidates(self, name: str, folder: str) -> Iterator[Sequence[KnownImage]]:
        beside, path = _composed(join_location(folder, name)), _composed(posixpath.normpath(name))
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
        """Whether `path` is the image's file name, the end of its path, or its whole path on another machine."""
        location = fold(self.location(image))
        with_source_folder = "/".join(location.split("/")[-image.path.count("/") - 2 :])
        return location.endswith(fold(f"/{path}")) or fold(path).endswith(f"/{with_source_folder}")

    def _index(self, key: Callable[[KnownImage], str]) -> dict[str, list[KnownImage]]:
        index = defaultdict(list)
        for image in self.images:
            index[key(image)].append(image)
        return index

    @cached_property
    def _downloads(self) -> Downloads:
        def folder_names() -> list[str]:
            nested = self._all_paths.filter(pc.match_substring(self._all_paths, "/"))
            return pc.replace_substring_regex(nested, r"^(?:.*/)?([^/]*)/[^/]*$", r"\1").unique().to_pylist()

        return Downloads([image.path for image in self.images], list(map(self.location, self.images)), folder_names)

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
        return self._index(lambda image: _base_name(image.path))

    @cached_property
    def _by_stem(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: stem(_base_name(image.path)))

    @cached_property
    def _by_number(self) -> dict[str, list[KnownImage]]:
        return self._index(lambda image: stem(_base_name(image.path)).lstrip("0"))


def _look_up(keys: pa.Array, among: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each key a position at which it occurs, and how often it does."""
    codes, values = factorise(pa.concat_arrays([among, keys]))
    own, wanted, position = codes[: len(among)], codes[len(among) :], np.zeros(len(values), int)
    position[own] = np.arange(len(among))
    return position[wanted], np.bincount(own, minlength=len(values))[wanted]


def _mapped_unless_simple(
    function: Callable[[str], str], paths: pa.Array, of_simple: Callable[[pa.Array], pa.Array] = lambda same: same
) -> pa.Array:
    """`of_simple` does for a whole column of simple paths what `function` does for any one path."""
    others = np.flatnonzero(~as_numpy(pc.match_substring_regex(paths, _SIMPLE_PATH)))
    return replace_rows(of_simple(paths), others, map_texts(function, paths.take(others)))


def _as_path(name: str) -> str:
    return _composed(posixpath.normpath(name.replace("\\", "/")))


def _base_names(paths: pa.Array) -> pa.Array:
    def of_simple(simple: pa.Array) -> pa.Array:
        parts = pc.split_pattern(simple, "/", max_splits=1, reverse=True)
        return pc.ascii_lower(parts.values.take(as_numpy(parts.offsets)[1:] - 1))

    return _mapped_unless_simple(_base_name, paths, of_simple)


def _base_name(path: str) -> str:
    return _composed(posixpath.basename(path)).casefold()


def _composed(text: str) -> str:
    """Also replaces no-break spaces, which text that was pasted from a page often has."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")

"""Listing every image of a source, reading only the files that changed since the last scan."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.parallel import batched, map_ahead, map_ahead_on, process_pool
from curation_pipeline.core.progress import progress
from curation_pipeline.core.text import decode_text
from curation_pipeline.core.urls import display_name
from curation_pipeline.images.captions import CAPTION_SUFFIXES, MAX_CAPTION_BYTES
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES, check_size, looks_like_image
from curation_pipeline.images.locations import File, open_location, read_location, stamp_of, stem, suffix
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.scan_records import (
    RECORD_SCHEMA,
    ContainerScan,
    ScanRecord,
    hand_on,
    inspect,
    is_image,
    to_table,
)
from curation_pipeline.images.single_read import BLOCK_BYTES, ImageCallback
from curation_pipeline.images.sources import ImageSource

NON_IMAGE_SUFFIXES = frozenset(
    {*CAPTION_SUFFIXES, ".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".yaml", ".yml", ".md", ".py", ".xmp"}
)
_MIN_FILES_FOR_PROCESSES = 3000
_ROWS_VERSION = 4  # raise it when an unchanged container would give other records
_CAPTION_VERSION = 2  # the same for a caption file


class SourceScan:
    """One source's scan. `earlier` holds the records of the last one, from which unchanged files are taken over.

    `give` gets each sound image that is read.
    """

    def __init__(
        self,
        source: ImageSource,
        earlier: pa.Table | None = None,
        attachments: Collection[str] = (),
        workers: int = 4,
        on_image: ImageCallback | None = None,
    ) -> None:
        self._source, self._attachments, self._workers, self._on_image = source, attachments, workers, on_image
        self._earlier = _EarlierScan(RECORD_SCHEMA.empty_table() if earlier is None else earlier)
        self.computed = 0

    def run(self, files: Sequence[File], *, follow_paths: bool) -> pa.Table:
        """Returns a row for each `ScanRecord`: first those of the containers, then one for each plain file."""
        containers = [file for file in files if self._source.is_container(file.name)]
        in_containers = pa.concat_tables([RECORD_SCHEMA.empty_table(), *self._containers(containers, follow_paths)])
        links = in_containers.select(["path", "caption"]).filter(pc.equal(in_containers["status"], "link"))
        linked = dict(zip(links["path"].to_pylist()[::-1], links["caption"].to_pylist()[::-1], strict=True))
        names = {file.name for file in containers} | set(linked)
        plain = [file for file in files if file.name not in names and suffix(file.name) not in NON_IMAGE_SUFFIXES]
        plain = plain[: self._source.settings.limit]
        plain += [File(name, stamp_of(self._source.locate(name))) for name in sorted(linked)]
        return pa.concat_tables([in_containers, self._plain_files(plain, files, linked)])

    def _containers(self, files: Sequence[File], follow_paths: bool) -> Iterator[pa.Table]:
        settings, left = self._source.settings, self._source.settings.limit
        reader = ContainerScan(self._source, self._attachments, follow_paths=follow_paths, on_image=self._on_image)
        columns = (settings.image_column, settings.caption_column, sorted(self._attachments))
        options = (DECODER_VERSION, _ROWS_VERSION, *columns)
        for file, number in zip(files, self._earlier.numbers(files), strict=True):
            if left == 0:
                return
            stamp = f"{file.stamp}:{json_digest(options, follow_paths, left)[:8]}"
            if self._earlier.unchanged(np.array([number]), [stamp])[0]:
                records = self._earlier.all_records(number)
            else:
                records = reader.records(file.name, stamp, left)
                self.computed += pc.sum(is_image(records)).as_py()
            if left is not None:
                left -= pc.count_distinct(records["row"]).as_py()
            yield records

    def _plain_files(self, files: Sequence[File], listed: Sequence[File], linked: Mapping[str, str | None]) -> pa.Table:
        captions = self._source.caption_files([file.name for file in files], listed)
        numbers = self._earlier.numbers(files)
        unchanged = self._earlier.unchanged(numbers, map(partial(_stamp, captions=captions, linked=linked), files))
        changed = np.flatnonzero(~unchanged)
        read = to_table(self._read_all((self._job(files[int(own)], captions, linked) for own in changed), len(changed)))
        self.computed += pc.sum(is_image(read), min_count=0).as_py()
        if len(changed) == len(files):
            return read
        earlier, order = self._earlier.records, np.empty(len(files), int)
        order[unchanged] = self._earlier.first_rows(numbers[unchanged])
        order[changed] = len(earlier) + np.arange(len(changed))
        return pa.concat_tables([earlier, read]).take(order)

    def _job(self, file: File, captions: Mapping[str, File], linked: Mapping[str, str | None]) -> "_Job":
        stamp = _stamp(file, captions, linked)
        record = ScanRecord(file.name, stamp, "other", display_name(file.name), caption=linked.get(file.name))
        caption = captions.get(stem(file.name))
        sidecar = caption and File(self._source.locate(caption.name), caption.stamp)
        return _Job(record, self._source.locate(file.name), file.size, sidecar, file.name in linked)

    def _read_all(self, jobs: Iterator["_Job"], count: int) -> Iterator[ScanRecord]:
        with progress("Hashing", count, "files") as advance:
            for block in self._read_blocks(jobs, count) if count else ():
                for record, data in block:
                    hand_on(record, data, self._on_image)
                    yield record
                advance(len(block))

    def _read_blocks(self, jobs: Iterator["_Job"], count: int) -> Iterator[list[tuple[ScanRecord, bytes]]]:
        """Headers are parsed in Python, so threads gain little: many local files are spread over processes."""
        first, workers = next(jobs), self._workers
        jobs, read = chain([first], jobs), partial(_read_files, keep=bool(self._on_image))
        if count < _MIN_FILES_FOR_PROCESSES or workers < 3 or is_url(first.location):
            yield from map_ahead(read, self._blocks(jobs, 8), workers=workers, ahead=4 * workers)
            return
        with process_pool(workers) as pool:
            yield from map_ahead_on(pool, read, self._blocks(jobs, 64), 4 * workers)

    def _blocks(self, jobs: Iterator["_Job"], most: int) -> Iterator[list["_Job"]]:
        """Smaller where files are large and their contents wait to be handed on."""
        for block in batched(jobs, most):
            parts = 1 + sum(job.size for job in block) // BLOCK_BYTES if self._on_image else 1
            yield from batched(block, max(len(block) // parts, 1))


class _EarlierScan:
    """The last scan's records, found by the *number* of their file. A file that it did not see has the number -1."""

    def __init__(self, records: pa.Table) -> None:
        self.records, self._names = records, records["file"].unique()
        file = pc.index_in(records["file"], self._names).to_numpy()
        self._order = np.argsort(file, kind="stable")
        self._starts = np.searchsorted(file[self._order], np.arange(len(self._names) + 1))
        transient = pa.array(filter(is_transient, records["reason"].unique().to_pylist()), pa.string())
        unsettled = np.bincount(file[pc.is_in(records["reason"], transient).to_numpy()], minlength=len(self._names))
        stamps = records["stamp"].take(pa.array(self._order[self._starts[:-1]], mask=unsettled > 0))
        self._stamps = stamps.combine_chunks()

    def numbers(self, files: Sequence[File]) -> np.ndarray:
        names = pa.array([file.name for file in files], pa.string())
        return pc.index_in(names, self._names).fill_null(-1).to_numpy()

    def unchanged(self, numbers: np.ndarray, stamps: Iterable[str]) -> np.ndarray:
        """Whether each file had this stamp then, and no rejection that may have passed since."""
        then = self._stamps.take(pa.array(numbers, mask=numbers < 0))
        return pc.equal(then, pa.array(stamps, pa.string())).fill_null(False).to_numpy(zero_copy_only=False)

    def first_rows(self, numbers: np.ndarray) -> np.ndarray:
        return self._order[self._starts[numbers]]

    def all_records(self, number: int) -> pa.Table:
        rows = self._order[self._starts[number] : self._starts[number + 1]]
        return self.records.slice(rows[0], len(rows)) if rows[-1] - rows[0] < len(rows) else self.records.take(rows)


def _stamp(file: File, captions: Mapping[str, File], linked: Mapping[str, str | None]) -> str:
    """A plain file's record also depends on the decoder, and on its caption in a row or in a file beside it."""
    caption, given = captions.get(stem(file.name)) if captions else None, linked.get(file.name)
    beside = caption and f"{caption.stamp}:{_CAPTION_VERSION}"
    return f"{file.stamp}:{DECODER_VERSION}:{json_digest(given)[:16] if given else beside}"


class _Job(NamedTuple):
    record: ScanRecord
    location: str
    size: int
    caption: File | None  # named by its location
    linked: bool


def _read_files(jobs: Sequence[_Job], *, keep: bool) -> list[tuple[ScanRecord, bytes]]:
    """Each file's record, and with `keep` its content."""
    return [(record, data if keep else b"") for record, data in starmap(_read_file, jobs)]


def _read_file(
    record: ScanRecord, location: str, size: int, caption: File | None, linked: bool
) -> tuple[ScanRecord, bytes]:
    if suffix(record.file) not in IMAGE_SUFFIXES and not linked and not starts_like_image(location):
        return record, b""
    try:
        check_size(size)
        if caption and not record.caption:
            if caption.size > MAX_CAPTION_BYTES:
                raise Rejected(f"its caption file is over the limit of {MAX_CAPTION_BYTES:,} bytes")
            record = record._replace(caption=decode_text(read_location(caption.name), errors="replace").text)
        return inspect(record, data := read_location(location)), data
    except Rejected as problem:
        return record._replace(status="rejected", reason=str(problem)), b""


def is_transient(reason: str | None) -> bool:
    """Whether a rejection's cause lies outside the file, so that it can pass while the file stays as it is."""
    return reason is not None and reason.startswith(("cannot be read", "HEIC needs"))


def starts_like_image(location: str) -> bool:
    try:
        with open_location(location) as file:
            return looks_like_image(file.read(16))
    except OSError:
        return False

"""Scanning one source: hashing and checking its images, and reading only the files that changed since the last scan.

A *source* is one entry under `images` in the project file, such as a folder. A *container* is a file that holds or
names many images, such as a tar, and a *plain file* is any other. A *linked* file is an image that a container's row
names. A *stamp* is a text that changes whenever a file may have. To *hand on* an image is to call `on_image` with it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.compute.bulk_results import BulkResult, map_in_processes
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.core.progress import progress
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.container_scan import ContainerScan
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.images.file_reading import FileToRead, read_file
from curation_pipeline.images.locations import File, stamp_of, stem, suffix
from curation_pipeline.images.previous_scan import PreviousScan
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.scan_records import (
    RECORD_SCHEMA,
    RECORDS_PER_BATCH,
    CheckedImage,
    ScanRecord,
    hand_on_if_usable,
    is_image_record,
    records_table,
)
from curation_pipeline.images.single_read import MAX_BLOCK_BYTES, ImageCallback
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.urls import display_name

NON_IMAGE_SUFFIXES = frozenset(
    {*CAPTION_SUFFIXES, ".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".yaml", ".yml", ".md", ".py", ".xmp"}
)
"""Files with these suffixes are never opened to see whether they are images."""

_MIN_FILES_FOR_PROCESSES = 3000
_MIN_WORKERS_FOR_PROCESSES = 3
_FILES_PER_THREAD_JOB = 8
_FILES_PER_PROCESS_JOB = 64
_ROWS_VERSION = 4  # raise it when an unchanged container would give other records
_CAPTION_VERSION = 2  # raise it when an unchanged caption file would give another text


class SourceScan:
    """The scan of one source.

    Attributes:
        images_read: How many images it has read, and not taken over from the previous scan.
        new_records: Tables with the records of the files that it has read so far, for a scan that is interrupted.
    """

    def __init__(
        self,
        source: ImageSource,
        previous: pa.Table | None = None,
        attachments: Collection[str] = (),
        workers: int = 4,
        on_image: ImageCallback | None = None,
    ) -> None:
        """Reads nothing yet.

        Args:
            source: The source to scan.
            previous: The records of its last scan, from which those of unchanged files are taken over.
            attachments: The columns of containers whose images are labels, such as masks.
            workers: How many threads or processes read plain files.
            on_image: Is called with each sound image that is read.
        """
        self.images_read = 0
        self.new_records: list[pa.Table] = []
        self._source = source
        self._previous = PreviousScan(RECORD_SCHEMA.empty_table() if previous is None else previous)
        self._attachments = attachments
        self._workers = workers
        self._on_image = on_image

    def run(self, files: Sequence[File], *, follow_paths: bool) -> pa.Table:
        """Returns a table of `ScanRecord`s: first those of the containers, then one for each plain file.

        Args:
            files: The source's listing.
            follow_paths: Whether the image files that containers' rows name are scanned too.
        """
        containers = [file for file in files if self._source.is_container(file.name)]
        tables = [RECORD_SCHEMA.empty_table(), *self._scan_containers(containers, follow_paths)]
        container_records = pa.concat_tables(tables)
        linked_captions = _captions_of_linked_files(container_records)

        handled_names = {file.name for file in containers} | set(linked_captions)
        plain_files = [
            file for file in files if file.name not in handled_names and suffix(file.name) not in NON_IMAGE_SUFFIXES
        ]
        plain_files = plain_files[: self._source.settings.limit]
        plain_files += [File(name, stamp_of(self._source.locate(name))) for name in sorted(linked_captions)]
        return pa.concat_tables([container_records, self._scan_plain_files(plain_files, files, linked_captions)])

    def _scan_containers(self, files: Sequence[File], follow_paths: bool) -> Iterator[pa.Table]:
        """Yields each container's records, until the source's `limit` of rows is reached."""
        settings = self._source.settings
        scan = ContainerScan(self._source, self._attachments, follow_paths=follow_paths, on_image=self._on_image)
        columns = (settings.image_column, settings.caption_column, sorted(self._attachments))
        options = (DECODER_VERSION, _ROWS_VERSION, *columns)
        rows_left = settings.limit
        with progress("Reading", len(files), "shards") as advance:
            for file, file_index in zip(files, self._previous.file_indices(files), strict=True):
                if rows_left == 0:
                    return
                stamp = f"{file.stamp}:{json_digest(options, follow_paths, rows_left)[:8]}"
                (is_unchanged,) = self._previous.are_unchanged(np.array([file_index]), [stamp])
                if is_unchanged:
                    records = self._previous.records_of_file(file_index)
                else:
                    records = scan.records(file.name, stamp, rows_left)
                    self.new_records.append(records)
                    self.images_read += pc.sum(is_image_record(records)).as_py()
                if rows_left is not None:
                    rows_left -= pc.count_distinct(records["row"]).as_py()
                advance(1)
                yield records

    def _scan_plain_files(
        self, files: Sequence[File], listing: Sequence[File], linked_captions: Mapping[str, str | None]
    ) -> pa.Table:
        """Returns one record for each of the `files`, in their order. Only the changed ones are read.

        Args:
            files: The plain files to scan.
            listing: All the source's files, among which are the caption files.
            linked_captions: The names of the files that rows point to, each with its row's caption.
        """
        caption_files = self._source.caption_files([file.name for file in files], listing)
        file_indices = self._previous.file_indices(files)
        stamps = (_plain_file_stamp(file, caption_files, linked_captions) for file in files)
        is_unchanged = self._previous.are_unchanged(file_indices, stamps)
        changed = np.flatnonzero(~is_unchanged)

        to_read = (self._file_to_read(files[int(index)], caption_files, linked_captions) for index in changed)
        new_records = self._collect(self._read_files(to_read, len(changed)))
        self.images_read += pc.sum(is_image_record(new_records), min_count=0).as_py()
        if len(changed) == len(files):
            return new_records

        old_records = self._previous.records
        row_of_file = np.empty(len(files), int)  # in the old records, followed by the new
        row_of_file[is_unchanged] = self._previous.first_rows(file_indices[is_unchanged])
        row_of_file[changed] = len(old_records) + np.arange(len(changed))
        return pa.concat_tables([old_records, new_records]).take(row_of_file)

    def _collect(self, records: Iterator[ScanRecord]) -> pa.Table:
        """Returns the records as a table. They are added to `new_records` too, even if they are broken off."""
        first_table = len(self.new_records)
        pending: list[ScanRecord] = []
        try:
            for record in records:
                pending.append(record)
                if len(pending) == RECORDS_PER_BATCH:
                    self.new_records.append(records_table(pending))
                    pending = []
        finally:
            self.new_records.append(records_table(pending))
        return pa.concat_tables(self.new_records[first_table:])

    def _file_to_read(
        self, file: File, caption_files: Mapping[str, File], linked_captions: Mapping[str, str | None]
    ) -> FileToRead:
        """Gathers what a worker, which has no source, needs to scan the file."""
        stamp = _plain_file_stamp(file, caption_files, linked_captions)
        record = ScanRecord(file.name, stamp, "other", display_name(file.name), caption=linked_captions.get(file.name))
        caption_file = caption_files.get(stem(file.name)) if caption_files else None
        if caption_file:
            caption_file = File(self._source.locate(caption_file.name), caption_file.stamp)
        is_linked = file.name in linked_captions
        return FileToRead(record, self._source.locate(file.name), file.size, caption_file, is_linked)

    def _read_files(self, files: Iterator[FileToRead], count: int) -> Iterator[ScanRecord]:
        """Yields the record of each of `count` files, in order, while it shows progress and hands on the images."""
        with progress("Reading", count, "files") as advance:
            if not count:
                return
            for results in self._read_in_parallel(files, count):
                for checked, data in results:
                    hand_on_if_usable(checked, data.tobytes(), self._on_image)
                    yield checked.record
                advance(len(results))

    def _read_in_parallel(self, files: Iterator[FileToRead], count: int) -> Iterator[list[BulkResult[CheckedImage]]]:
        """Yields, job by job, the files' records with their bytes if those are to be handed on.

        Headers are parsed in Python, so threads gain little. Many local files are therefore spread over processes.
        """
        first_file = next(files)
        files = chain([first_file], files)
        workers = self._workers
        read = partial(read_file, keep_data=bool(self._on_image))
        if count < _MIN_FILES_FOR_PROCESSES or workers < _MIN_WORKERS_FOR_PROCESSES or is_url(first_file.location):
            jobs = self._split_into_jobs(files, _FILES_PER_THREAD_JOB)
            yield from map_ahead(lambda job: list(map(read, job)), jobs, workers=workers, ahead=4 * workers)
        else:
            yield from map_in_processes(read, self._split_into_jobs(files, _FILES_PER_PROCESS_JOB), workers)

    def _split_into_jobs(self, files: Iterator[FileToRead], max_files: int) -> Iterator[list[FileToRead]]:
        """Yields lists of up to `max_files`: fewer where the files are large and their bytes wait to be handed on."""
        for batch in batched(files, max_files):
            job_count = 1
            if self._on_image:
                job_count += sum(file.size for file in batch) // MAX_BLOCK_BYTES
            yield from batched(batch, max(len(batch) // job_count, 1))


def _captions_of_linked_files(container_records: pa.Table) -> dict[str, str | None]:
    """Returns the name of each image file that a row points to, with the caption of the first row that does."""
    links = container_records.select(["path", "caption"]).filter(pc.equal(container_records["status"], "link"))
    captions: dict[str, str | None] = {}
    for path, caption in zip(links["path"].to_pylist(), links["caption"].to_pylist(), strict=True):
        captions.setdefault(path, caption)
    return captions


def _plain_file_stamp(file: File, caption_files: Mapping[str, File], linked_captions: Mapping[str, str | None]) -> str:
    """Returns a stamp of all that a plain file's record depends on: the file, the decoder, and its caption."""
    caption_stamp = None
    if row_caption := linked_captions.get(file.name):
        caption_stamp = json_digest(row_caption)[:16]
    elif caption_files and (caption_file := caption_files.get(stem(file.name))):
        caption_stamp = f"{caption_file.stamp}:{_CAPTION_VERSION}"
    return f"{file.stamp}:{DECODER_VERSION}:{caption_stamp}"

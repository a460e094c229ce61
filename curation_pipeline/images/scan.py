"""Listing every image of a source, reading only the files that changed since the last scan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from curation_pipeline.config.loading import decode_text
from curation_pipeline.errors import Rejected
from curation_pipeline.images.captions import MAX_CAPTION_BYTES
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.images.locations import File, open_location, read_location, stamp_of, stem, suffix
from curation_pipeline.images.records import ContainerScan, Record, inspect
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.structure import IMAGE_SUFFIXES, check_size, looks_like_image
from curation_pipeline.parallel import batched, map_ahead, map_on, process_pool
from curation_pipeline.progress import progress
from curation_pipeline.store.files import digest

NEVER_IMAGES = frozenset({".txt", ".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".yaml", ".yml", ".md", ".py", ".xmp"})
_FEWEST_FOR_PROCESSES = 3000


@dataclass
class Scan:
    """One source's scan. `earlier` holds the records of the last one, by file name."""

    source: ImageSource
    earlier: Mapping[str, Sequence[Record]]
    attachments: Collection[str] = ()
    workers: int = 4
    computed: int = 0

    def run(self, files: Sequence[File], *, follow_paths: bool) -> list[Record]:
        containers = [file for file in files if self.source.is_container(file.name)]
        in_containers = list(self._containers(containers, follow_paths))
        links = [record for record in in_containers if record.status == "link"]
        linked = {link.path: link.caption for link in reversed(links)}
        names = {file.name for file in containers} | set(linked)
        plain = [file for file in files if file.name not in names and suffix(file.name) not in NEVER_IMAGES]
        plain = plain[: self.source.settings.limit]
        plain += [File(name, stamp_of(self.source.locate(name))) for name in sorted(linked)]
        return [*in_containers, *self._plain_files(plain, files, linked)]

    def _containers(self, files: Sequence[File], follow_paths: bool) -> Iterator[Record]:
        settings, left = self.source.settings, self.source.settings.limit
        reader = ContainerScan(self.source, self.attachments, follow_paths=follow_paths)
        options = (DECODER_VERSION, settings.image_column, settings.caption_column, sorted(self.attachments))
        for file in files:
            if left == 0:
                return
            stamp = f"{file.stamp}:{digest(options, follow_paths, left)[:8]}"
            records = self._unchanged(file.name, stamp)
            if records is None:
                records = reader.records(file.name, stamp, left)
                self.computed += sum(record.status in ("ok", "rejected") for record in records)
            if left is not None:
                left -= len({record.row for record in records} - {None})
            yield from records

    def _plain_files(
        self, files: Sequence[File], listed: Sequence[File], linked: Mapping[str, str | None]
    ) -> list[Record]:
        captions = self.source.caption_files([file.name for file in files], listed)
        records, jobs = {}, []
        for file in files:
            caption = captions.get(stem(file.name))
            given = linked.get(file.name)
            stamp = f"{file.stamp}:{DECODER_VERSION}:{digest(given)[:16] if given else caption and caption.stamp}"
            if (unchanged := self._unchanged(file.name, stamp)) is not None:
                records[file.name] = unchanged[0]
            else:
                record = Record(file.name, stamp, "other", file.name, caption=given)
                sidecar = caption and File(self.source.locate(caption.name), caption.stamp)
                jobs.append(_Job(record, self.source.locate(file.name), file.size, sidecar, file.name in linked))
        with progress("Hashing", len(jobs), "files") as advance:
            for block in self._read_all(jobs):
                records.update((record.file, record) for record in block)
                self.computed += sum(record.status != "other" for record in block)
                advance(len(block))
        return [records[file.name] for file in files]

    def _unchanged(self, name: str, stamp: str) -> Sequence[Record] | None:
        records = self.earlier.get(name)
        if not records or records[0].stamp != stamp:
            return None
        return None if any(may_pass(record.reason) for record in records) else records

    def _read_all(self, jobs: Sequence["_Job"]) -> Iterator[list[Record]]:
        """Headers are parsed in Python, so threads gain little: many local files are spread over processes."""
        if len(jobs) < _FEWEST_FOR_PROCESSES or self.workers < 3 or is_url(jobs[0].location):
            yield from map_ahead(_read_files, batched(jobs, 8), workers=self.workers, ahead=4 * self.workers)
            return
        with process_pool(self.workers) as pool:
            yield from map_on(pool, _read_files, batched(jobs, 64), 4 * self.workers)


class _Job(NamedTuple):
    record: Record
    location: str
    size: int
    caption: File | None  # named by its location
    linked: bool


def _read_files(jobs: Sequence[_Job]) -> list[Record]:
    return [_read_file(*job) for job in jobs]


def _read_file(record: Record, location: str, size: int, caption: File | None, linked: bool) -> Record:
    if suffix(record.file) not in IMAGE_SUFFIXES and not linked and not starts_like_image(location):
        return record
    try:
        check_size(size)
        if caption and not record.caption:
            if caption.size > MAX_CAPTION_BYTES:
                raise Rejected(f"its caption file is over the limit of {MAX_CAPTION_BYTES:,} bytes")
            record = record._replace(caption=decode_text(read_location(caption.name)).strip())
        return inspect(record, read_location(location))
    except Rejected as problem:
        return record._replace(status="rejected", reason=str(problem))


def may_pass(reason: str | None) -> bool:
    """Whether a rejection's cause lies outside the file, so that it can pass while the file stays as it is."""
    return reason is not None and reason.startswith(("cannot be read", "HEIC needs"))


def starts_like_image(location: str) -> bool:
    try:
        with open_location(location) as file:
            return looks_like_image(file.read(16))
    except OSError:
        return False

"""Following the project's folders of images, so that the app shows the files that are there now.

The *contents* are a table like the pipeline's `raw_images`, kept in memory. They need no run and no lock, and write
nothing, so they also follow a read-only project. A *source* is one entry under `images` in the project file. Only local
folders and globs are followed: the rows of any other source are those of the last run.

A file's *stamp* is a text that changes when the file does. A folder's stamp changes when a file in it is added, renamed
or deleted, so one system call for each folder tells whether the files need listing again.
"""

import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.files import without_change_time
from curation_pipeline.core.store.layout import SCAN_FILE
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA, usable_images
from curation_pipeline.images.inventory import images_in_records, stored_records
from curation_pipeline.images.locations import File, quick_stamp_of
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.scan import SourceScan
from curation_pipeline.images.scan_records import RECORD_SCHEMA
from curation_pipeline.images.sources import ImageSource

_MAX_PREVIEW_FILES = 120
_MAX_WATCHED_FILES = 200
_SCAN_THREADS = 2
_SECONDS_BEFORE_RETRYING_REMOTE = 60
_SECONDS_FOR_A_FILE_TO_SETTLE = 0.5
# How long to rest after a piece of work, as a multiple of the time that it took.
_REST_AFTER_READING_STAMPS = 20
_REST_BETWEEN_ROUTINE_LISTINGS = 200
_REST_BETWEEN_ANY_LISTINGS = 2
_MIN_SECONDS_BETWEEN_ROUTINE_LISTINGS = 2


class FolderFollower:
    """Keeps the table of a project's image files current.

    Attributes:
        contents: The rows of `raw_images` as the files are now. It is the same object for as long as they are the same.
            Until a run has listed all images, it has only the first few files of the first source.
        change_count: How often it has been replaced.
        is_ahead_of_run: Whether `contents` differs from the stored `raw_images`.
        has_new_images: Whether it has a usable image that the stored `raw_images` lacks.
        failure: Why a source could not be read at the last look, or None.
    """

    def __init__(self, stored: Output | None) -> None:
        """Starts from the output of `raw_images`, if there is one, and reads no image file yet."""
        self.contents = stored.table() if stored else RAW_IMAGES_SCHEMA.empty_table()
        self.change_count = 0
        self.is_ahead_of_run = False
        self.has_new_images = False
        self.failure: InputError | None = None
        self._next_try = 0.0  # a time of `time.monotonic`
        self._sources: list[_FollowedSource] = []
        self._opened_for: object = None
        self._merged_from: object = None

    @property
    def is_following(self) -> bool:
        """Whether any folder is followed, and all could be read at the last look."""
        return self.failure is None and any(source.is_local_folder for source in self._sources)

    def list_soon(self) -> None:
        """Has the next look list every file, as when one has turned out to be missing or changed."""
        for source in self._sources:
            source.is_listing_due = True

    def look(self, config: ProjectConfig) -> None:
        """Takes up what has changed since the last look. It costs next to nothing if nothing has.

        Raises:
            InputError: A folder is gone or empty. Its drive may only be unmounted, so `contents` stays as it was.
        """
        stored = WorkFolder(config.work_path).latest("raw_images")
        if self.failure and stored is None and time.monotonic() < self._next_try:
            raise InputError(str(self.failure))
        self._open_sources(config, is_preview=stored is None)
        for source in self._sources:
            try:
                source.look()
            except InputError as error:
                self.failure = error
                self._next_try = time.monotonic() + (0 if source.is_local_folder else _SECONDS_BEFORE_RETRYING_REMOTE)
                raise
        self.failure = None

        versions = (stored and stored.version, [source.scan_count for source in self._sources])
        if versions != self._merged_from:
            self._merge(stored)
            self._merged_from = versions

    def _open_sources(self, config: ProjectConfig, *, is_preview: bool) -> None:
        """Opens the sources to follow, unless they are open already. For a preview, that is a part of the first."""
        # A folder that was missing when it was opened has been taken for a file.
        all_were_found = all(source.scan_count for source in self._sources)
        if (config.images, is_preview) == self._opened_for and all_were_found:
            return
        entries = config.images
        if is_preview:
            limit = min(entries[0].limit or _MAX_PREVIEW_FILES, _MAX_PREVIEW_FILES)
            entries = [entries[0].model_copy(update={"limit": limit})]
        inputs = Inputs(config.model_copy(update={"images": entries}))
        self._sources = [
            _FollowedSource(source, config.work_path / SCAN_FILE, inputs.attachment_columns)
            for source in inputs.image_sources
            if is_preview or _is_local_folder(source)
        ]
        self._opened_for = (config.images, is_preview)
        self._merged_from = None

    def _merge(self, stored: Output | None) -> None:
        """Makes `contents` from the stored `raw_images`, with each followed source's rows replaced."""
        stored_table = stored.table() if stored else RAW_IMAGES_SCHEMA.empty_table()
        followed = {source.label: source.images for source in self._sources}
        tables = [RAW_IMAGES_SCHEMA.empty_table()]
        for label in dict.fromkeys([*stored_table["source"].unique().to_pylist(), *followed]):
            tables.append(followed[label] if label in followed else stored_table.filter(pc.field("source") == label))
        contents = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
        is_known = pc.is_in(usable_images(contents)["image_id"], stored_table["image_id"])
        self.has_new_images = stored is not None and not pc.all(is_known, min_count=0).as_py()
        self.is_ahead_of_run = stored is not None and not contents.equals(stored_table)
        if not contents.equals(self.contents):
            self.contents = contents
            self.change_count += 1


class _FollowedSource:
    """One source, of which only the files that have changed are read again.

    Attributes:
        label: The source's name in `contents`.
        is_local_folder: If not, it is read once, for a preview.
        is_listing_due: Whether the next look is to list all its files.
        scan_count: How often `images` has been made.
    """

    def __init__(self, source: ImageSource, scan_file: Path, attachment_columns: Collection[str]) -> None:
        """`scan_file` holds the last run's scan, from which the records of unchanged files are taken over."""
        self.label = source.label
        self.is_local_folder = _is_local_folder(source)
        self.is_listing_due = True
        self.scan_count = 0
        self._source = source
        self._scan_file = scan_file
        self._records = RECORD_SCHEMA.empty_table()
        self._attachment_columns = attachment_columns
        self._scanned: list[File] = []
        self._file_stamps: dict[str, str] = {}  # of the files that were last written, by path
        self._next_reading_of_stamps = 0.0  # these three are times of `time.monotonic`
        self._next_routine_listing = 0.0
        self._next_listing = 0.0

    @property
    def images(self) -> pa.Table:
        """Its rows of `contents`."""
        return images_in_records(self._records, self._source)

    def look(self) -> None:
        """Lists and scans the files, if any may have changed."""
        if self.scan_count and not self._may_have_changed():
            return
        self.is_listing_due = False
        try:
            self._scan(self._list_settled_files())
        except InputError:
            self.is_listing_due = True
            location = self._source.file_set.location
            if self.is_local_folder and not (os.path.isdir(location) and os.listdir(location)):
                raise InputError(
                    f"The folder {location} is missing or empty. Your answers and scores are kept, and its pictures "
                    "show again as soon as it is back."
                ) from None
            raise

    def _scan(self, files: list[File]) -> None:
        """Hashes and checks those of the files that have changed since they were last scanned."""
        if self.scan_count and files == self._scanned:
            return
        previous = self._records if self.scan_count else stored_records(self._scan_file, self._source)
        scan = SourceScan(self._source, previous, self._attachment_columns, _SCAN_THREADS)
        self._records = scan.run(files, follow_paths=self._source.follows_paths)
        self._scanned = files
        self.scan_count += 1

    def _may_have_changed(self) -> bool:
        """Whether to list the files. An edit in place changes no folder, so that is also done now and then."""
        now = time.monotonic()
        if not self.is_local_folder or now < self._next_listing:
            return False
        if self.is_listing_due or now >= self._next_routine_listing:
            return True
        if now < self._next_reading_of_stamps:
            return False
        watched_stamps = self._source.file_set.folder_stamps | self._file_stamps
        has_changed = any(quick_stamp_of(path) != stamp for path, stamp in watched_stamps.items())
        self._next_reading_of_stamps = now + _REST_AFTER_READING_STAMPS * (time.monotonic() - now)
        return has_changed

    def _list_settled_files(self) -> list[File]:
        """Lists the files, without those that are still being copied."""
        self._file_stamps = {path: quick_stamp_of(path) for path in self._file_stamps}
        started = time.monotonic()
        files = self._source.files()
        self._plan_next_listings(time.monotonic() - started)
        is_changed = self.scan_count > 0 and files != self._scanned
        written = _written_since(self._scanned, files) if is_changed else []
        if written:
            time.sleep(_SECONDS_FOR_A_FILE_TO_SETTLE)
        growing = {file for file in written if quick_stamp_of(self._source.locate(file.name)) != file.stamp}
        if growing:
            self.is_listing_due = True
        # A copy that has stalled goes on without changing its folder, so the files last written are watched too.
        if written:
            self._file_stamps = {self._source.locate(file.name): file.stamp for file in written[-_MAX_WATCHED_FILES:]}
        return [file for file in files if file not in growing] if growing else files

    def _plan_next_listings(self, seconds_taken: float) -> None:
        now = time.monotonic()
        self._next_listing = now + _REST_BETWEEN_ANY_LISTINGS * seconds_taken
        rest = max(_REST_BETWEEN_ROUTINE_LISTINGS * seconds_taken, _MIN_SECONDS_BETWEEN_ROUTINE_LISTINGS)
        self._next_routine_listing = now + rest


def _is_local_folder(source: ImageSource) -> bool:
    """Whether a source is a folder or a glob on this machine, and not a URL or a single file such as a tar."""
    location = source.file_set.location
    return not is_url(location) and not os.path.isfile(location)


def _written_since(earlier: Iterable[File], files: Iterable[File]) -> list[File]:
    """Returns the `files` whose size and time of modification no `earlier` one had. Renamed ones are left out."""
    known_stamps = {without_change_time(file.stamp) for file in earlier}
    return [file for file in files if without_change_time(file.stamp) not in known_stamps]

"""Searching a folder's tables and shards for feedback. A *shard* is a Parquet or tar file, which may hold images."""

import posixpath
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from curation_pipeline.errors import CurationError, InputError
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.tables import read_columnar_table
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.splits.names import split_from_file_name
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix
from curation_pipeline.starter.columns.guessing import guess_feedback
from curation_pipeline.starter.columns.profile import TableProfile
from curation_pipeline.starter.columns.vocabulary import HEADER_WORDS
from curation_pipeline.starter.contents import SHARD_SUFFIXES, FolderContents
from curation_pipeline.starter.dry_run import DryRun
from curation_pipeline.starter.entries import Entry, FeedbackGuess, quote_names, yaml_line
from curation_pipeline.starter.shards import preview_shard

_LABEL_STUDIO_SHORT_COLUMNS = {"annotation_id", "annotator", "lead_time"}  # of its exports as CSV and JSON-MIN
_TABLE_SUFFIXES_IN_TARS = (".csv", ".tsv", ".jsonl", ".xlsx")


class _UnrecognisedTable(NamedTuple):
    """A table in which no feedback was recognised, and the note that says so."""

    file: str
    glob: str
    columns: Sequence[str]
    note: str


class FeedbackSearch:
    """Gathers an *entry*, an item for `feedback` in the project file, for each piece of feedback in a folder's files.

    Each entry is first tried as a run would read it. Those for masks, and for shards that hold their own images, are
    taken without that trial.

    Files that belong together, such as numbered shards, are known by one `glob`, and only the first `file` is looked
    at. For a file that stands alone, both are its name.

    Attributes:
        feedback: The entries to propose.
        notes: Sentences for the user, on what was unsure and what was left out.
        prompts: Some of the prompts in the tables that gave feedback.
        images: The names of the image files, and of the images in the tars that were looked at.
        shard_captions: Some of the captions inside shards.
    """

    def __init__(self, contents: FolderContents, data_folder: Path, project_folder: Path) -> None:
        """Looks into the shards, to know which hold images. It is an InputError if the folder has no image at all."""
        self.feedback: list[Entry] = []
        self.notes: list[str] = []
        self.prompts: list[str] = []
        self.images = list(contents.images)
        self.shard_captions: list[str] = []
        self._contents = contents
        self._data_folder = data_folder if data_folder.is_absolute() else project_folder / data_folder
        is_inside_project = data_folder.is_absolute() and data_folder.is_relative_to(project_folder)
        self._data_folder_as_written = data_folder.relative_to(project_folder) if is_inside_project else data_folder
        self._unrecognised: list[_UnrecognisedTable] = []

        self._shard_tables = {file: self._read_table(file) for file in contents.shard_globs.values()}
        self._globs_with_images = [
            glob for glob, file in contents.shard_globs.items() if _holds_images(self._shard_tables[file])
        ]
        image_paths = self.image_paths()
        if not image_paths:
            problem = f"{data_folder} holds no images, and no Parquet or tar files with images in them."
            raise InputError(" ".join([problem, *self.notes, *contents.notes]))
        self._dry_run = DryRun(image_paths, project_folder)

    def image_paths(self, masks: Sequence[str] = ()) -> list[str]:
        """Returns what to write under `images`: the folders and shards that hold them, without the files of `masks`."""
        return [self._as_written(name) for name in [*self._contents.image_paths(masks), *self._globs_with_images]]

    def run(self) -> None:
        """Looks at every shard and table, and fills `feedback`, `notes` and `prompts`.

        A table in which nothing was recognised is tried once more, if it has a column in which others turned out to
        hold ratings.
        """
        for glob, file in [*self._contents.shard_globs.items(), *self._contents.table_globs.items()]:
            self._look_at(file, glob)
        for table in list(self._unrecognised):
            if self._proven_rating_columns().intersection(table.columns):
                self.notes.remove(table.note)
                self._look_at(table.file, table.glob)

    def _look_at(self, file: str, glob: str) -> None:
        """Adds the feedback that a file seems to hold, or a note on why it gives none."""
        if posixpath.basename(file) == "AVA.txt":
            self._add_if_usable({"format": "ava"}, glob)
            return
        table = self._shard_tables[file] if file in self._shard_tables else self._read_table(file)
        if table is None:
            return
        find_image_names = partial(self._dry_run.find_image_names, (self._data_folder / file).parent)
        try:
            profile = TableProfile(table, None if glob in self._globs_with_images else find_image_names)
        except CurationError as error:
            self.notes.append(f"{glob} is left out: {error}")
            return
        guess = guess_feedback(profile, self._proven_rating_columns())
        added = [entry for entry in guess.entries if self._add_if_usable(entry, glob)]
        if added:
            self.notes += table.notes
            self.notes += [f"{glob}: {note}" for note in guess.notes]
            self.notes += _notes_on_rejected_assignments(glob, table)
            has_split_column = "split" in map(str.casefold, table.columns) or "split" in added[0].get("columns", ())
            if not has_split_column:
                self.notes += _notes_on_split_in_name(glob)
            self.prompts += profile.prompts()
        elif set(table.columns) >= _LABEL_STUDIO_SHORT_COLUMNS:
            self.notes.append(f"{glob} is Label Studio's CSV or JSON-MIN, and is left out. Export it as JSON.")
        elif not guess.entries:
            self._note_unrecognised(file, glob, table, guess)

    def _note_unrecognised(self, file: str, glob: str, table: Table, guess: FeedbackGuess) -> None:
        """Adds a note that a table gives no feedback, and keeps the table for the second try in `run`.

        A shard of images need not hold feedback, so it is noted only if the `guess` has something to say of it.
        """
        holds_images = glob in self._globs_with_images
        if holds_images and not guess.notes:
            return
        outcome = f"{glob} gives no feedback." if holds_images else f"{glob} is left out."
        reasons = guess.notes or [f"No feedback was recognised in its columns {quote_names(table.columns)}."]
        note = " ".join([outcome, *reasons])
        self.notes.append(note)
        self._unrecognised.append(_UnrecognisedTable(file, glob, table.columns, note))

    def _proven_rating_columns(self) -> set[str]:
        """Returns the names of the columns from which the entries so far take their ratings."""
        ratings = [entry for entry in self.feedback if entry.get("kind") == "rating"]
        return {entry.get("columns", {}).get("rating", "rating") for entry in ratings}

    def _add_if_usable(self, guessed: Entry, glob: str) -> bool:
        """Gives an entry its path and adds it if a run could read it, or else adds a note. Returns whether it added it.

        An entry for a shard that holds images is added without being tried.
        """
        entry: Entry = {key: guessed[key] for key in ("kind", "format") if key in guessed}  # these are written first
        entry |= {"path": self._as_written(glob), **guessed}
        # The dry run matches images by their names, and images that lie in the rows may have no names.
        problem = None if glob in self._globs_with_images else self._dry_run.why_unusable(entry)
        if problem:
            self.notes.append(f"{glob} is left out. It was tried as {yaml_line(entry)}: {problem}")
            return False
        self.feedback.append(entry)
        return True

    def _read_table(self, file: str) -> Table | None:
        """Returns a table's rows, or a shard's first rows. If it cannot be read, adds a note and returns None."""
        location = str(self._data_folder / file)
        try:
            if suffix(file) in SHARD_SUFFIXES:
                return self._read_shard(location, file)
            return read_columnar_table(location, file, HEADER_WORDS)
        except CurationError as error:
            self.notes.append(f"{file} is left out: {error}")
            return None

    def _read_shard(self, location: str, file: str) -> Table:
        """Returns a shard's first rows, and takes note of its captions, of its images' names and of tables in it."""
        shard = preview_shard(location, file)
        self.shard_captions += shard.captions
        self.images += [name for name in shard.member_names if suffix(name) in IMAGE_SUFFIXES]
        if tables := [name for name in shard.member_names if suffix(name) in _TABLE_SUFFIXES_IN_TARS]:
            self.notes.append(f"Passed over {quote_names(tables)} in {file}: a table has to lie outside the tar.")
        return shard.table

    def _as_written(self, name: str) -> str:
        """Returns a name in the data folder as the path to write in the project file."""
        return posixpath.normpath(posixpath.join(self._data_folder_as_written.as_posix(), name))


def _holds_images(table: Table | None) -> bool:
    return table is not None and any(isinstance(cell, Blob) for row in table.rows for cell in row.values.values())


def _notes_on_rejected_assignments(name: str, table: Table) -> list[str]:
    """Returns a note if a batch from Mechanical Turk has work that its requester rejected, which would be used too."""
    if "AssignmentStatus" not in table.columns:
        return []
    count = sum(row.values.get("AssignmentStatus") == "Rejected" for row in table.rows)
    if not count:
        return []
    return [
        f"{name}: rejected assignments are used too ({count:,} of {len(table.rows):,}). "
        "To leave those out, add 'where: {AssignmentStatus: [Approved, Submitted]}'."
    ]


def _notes_on_split_in_name(name: str) -> list[str]:
    """Returns a note if a file's name, such as test.csv, keeps its rows out of training."""
    split = split_from_file_name(name)
    if split in (None, TRAIN):
        return []
    return [
        f"By its name, {name} is the {split} split: it measures the model, and never trains it. If the name means "
        "something else, add 'split_by_name: false' to its entry."
    ]

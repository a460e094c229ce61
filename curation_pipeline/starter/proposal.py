"""`curation init`: a project file for a folder of data, with the two files that Dagster needs."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline.core.errors import ConfigError, CurationError, InputError
from curation_pipeline.core.text import decode_text
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.readers.tables import read_columnar_table
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.splits.names import split_from_file_name
from curation_pipeline.images.captions import MAX_CAPTION_BYTES, quality_words
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix
from curation_pipeline.starter.columns import Entry, Guess
from curation_pipeline.starter.contents import SHARDS, FolderContents
from curation_pipeline.starter.features import propose_features
from curation_pipeline.starter.folders import folder_feedback
from curation_pipeline.starter.ratings import listed
from curation_pipeline.starter.shards import ROWS_READ, look_into
from curation_pipeline.starter.trial import Trial
from curation_pipeline.starter.vocabulary import HEADER_WORDS

_MASKS = re.compile(r"(^|/)(masks?|segmentations?|ground_?truths?|gt)/", re.IGNORECASE)
_BESIDE = {
    "workspace.yaml": "load_from:\n  - python_module: curation_pipeline.definitions\n",
    "dagster.yaml": (
        "# Dagster reads this file from the current folder while DAGSTER_HOME is unset.\n"
        "storage:\n  sqlite:\n    base_dir: .dagster\ntelemetry:\n  enabled: false\n"
        "python_logs:\n  python_log_level: INFO\n"
    ),
}


class Proposal(NamedTuple):
    images: list[str]
    feedback: list[Entry]
    notes: list[str]
    settings: Mapping[str, Any] = {}  # more lines of the project file

    def text(self) -> str:
        example = ["# feedback:", "#   - {kind: rating, path: ratings.csv, columns: {image: name, rating: score}}"]
        feedback = (
            ["feedback:", *(f"  - {_in_one_line(entry)}" for entry in self.feedback)] if self.feedback else example
        )
        settings = yaml.safe_dump({"encoder": DEFAULT_ENCODER, **self.settings}, allow_unicode=True, width=1 << 20)
        lines = [f"images: {_in_one_line(self.images)}", settings.strip(), *feedback]
        return "\n".join([*lines, "select: {top_ratio: 0.3}", "curate: {min_percentile: 50}", ""])


def initialise_project(
    data: Path, here: Path, *, best_features: bool = False, guess_classes: bool = True, **settings: str
) -> Proposal:
    """Overwrites nothing. Without `best_features`, the features are the defaults."""
    if (here / PROJECT_FILE).exists():
        raise ConfigError(f"{here / PROJECT_FILE} already exists. Edit it, or start in another folder.")
    proposal = propose_project(data, here, best_features=best_features, guess_classes=guess_classes)
    proposal = proposal._replace(settings={**proposal.settings, **settings})
    for name, text in (_BESIDE | {PROJECT_FILE: proposal.text()}).items():
        if (here / name).exists():
            proposal.notes.append(f"{name} is there already, and is left as it is.")
        else:
            (here / name).write_text(text, encoding="utf-8")
    return proposal


def propose_project(data: Path, here: Path, *, best_features: bool = False, guess_classes: bool = True) -> Proposal:
    """With `guess_classes`, any folders of images may be taken for classes."""
    if not data.is_dir():
        raise InputError(f"{data} is not a folder. Name the one that holds your images and label files.")
    contents = FolderContents(data, here)
    search = _Search(contents, data, here)
    for written, name in [*contents.shards.items(), *contents.table_globs.items()]:
        search.look_at(name, written)
    search.look_again()
    feedback, notes, captions = search.feedback, search.notes, _sample_of(data, contents.captions)
    captions += search.captions
    notes += _on_several_files(feedback)
    if _has_quality_tags(captions):
        feedback.append({"format": "quality_tags"})
    if not feedback:
        feedback, about_folders = folder_feedback(search.pictures, guess=guess_classes)
        notes += about_folders
    has_masks = any(entry.get("kind") == "mask" for entry in feedback)
    if masks := [name for name in contents.pictures if has_masks and _MASKS.search(name)]:
        folders = sorted({f"{posixpath.dirname(name)}/" for name in masks})
        notes.append(f"The files in {listed(folders)} are taken for masks, and are not among the images.")
    images, prompts = search.images(masks), search.prompts or (captions if feedback else [])
    settings, costs = propose_features([data / n for n in contents.pictures], prompts) if best_features else ({}, [])
    return Proposal(images, feedback, [*notes, *contents.notes, *costs], settings)


class _Search:
    """Gathers the feedback in a folder's tables and shards."""

    def __init__(self, contents: FolderContents, data: Path, here: Path) -> None:
        self.feedback, self.notes, self.prompts = list[Entry](), list[str](), list[str]()
        self.pictures, self.captions = list(contents.pictures), list[str]()  # shards add theirs
        self._contents, self._data = contents, data if data.is_absolute() else here / data
        self._base = data.relative_to(here) if data.is_absolute() and data.is_relative_to(here) else data
        self._shards = {name: self._read(name) for name in contents.shards.values()}
        self._with_images = [written for written, name in contents.shards.items() if _has_images(self._shards[name])]
        if not (images := self.images()):
            why = " ".join([*self.notes, *contents.notes])
            raise InputError(f"{data} holds no images, and no Parquet or tar files with images in them. {why}".strip())
        self._trial = Trial(images, here)
        self._left_out: list[tuple[str, str, Sequence[str], str]] = []  # name, as written, columns, and the note

    def images(self, masks: Sequence[str] = ()) -> list[str]:
        return list(map(self._path, [*self._contents.image_paths(masks), *self._with_images]))

    def look_at(self, name: str, written: str) -> None:
        """`written` is the file's name, or a glob for it and its like."""
        if posixpath.basename(name) == "AVA.txt":
            self._try({"format": "ava"}, written)
            return
        if (table := self._shards[name] if name in self._shards else self._read(name)) is None:
            return
        try:
            has_images = written in self._with_images
            images = () if has_images else partial(self._trial.find, (self._data / name).parent)
            guess = Guess(table, images, self._rating_columns())
        except CurationError as error:
            self.notes.append(f"{written} is left out: {error}")
            return
        entries = list(guess.entries())
        if accepted := [entry for entry in entries if self._try(entry, written)]:
            self.notes += [*table.notes, *(f"{written}: {note}" for note in guess.notes)]
            self.notes += _on_rejected_work(written, table)
            if "split" not in map(str.casefold, table.columns) and "split" not in accepted[0].get("columns", ()):
                self.notes += _on_split_in_name(written)
            self.prompts += guess.prompts()
        elif {"annotation_id", "annotator", "lead_time"} <= set(table.columns):
            self.notes.append(f"{written} is Label Studio's CSV or JSON-MIN, and is left out. Export it as JSON.")
        elif not entries and (guess.notes or not has_images):
            why = guess.notes or [f"No feedback was recognised in its columns {listed(table.columns)}."]
            self.notes.append(" ".join([f"{written} {'gives no feedback' if has_images else 'is left out'}.", *why]))
            self._left_out.append((name, written, table.columns, self.notes[-1]))

    def look_again(self) -> None:
        """Tries the tables that were left out once more, if they have a column in which others turned out to rate."""
        for name, written, columns, note in list(self._left_out):
            if self._rating_columns().intersection(columns):
                self.notes.remove(note)
                self.look_at(name, written)

    def _rating_columns(self) -> set[str]:
        ratings = [entry for entry in self.feedback if entry.get("kind") == "rating"]
        return {entry.get("columns", {}).get("rating", "rating") for entry in ratings}

    def _try(self, guessed: Entry, written: str) -> bool:
        entry: Entry = {key: guessed[key] for key in ("kind", "format") if key in guessed}
        entry |= {"path": self._path(written), **guessed}
        # Rows with images in them are matched by no name.
        if objection := None if written in self._with_images else self._trial.objection(entry):
            self.notes.append(f"{written} is left out as {_in_one_line(entry)}: {objection}")
        else:
            self.feedback.append(entry)
        return not objection

    def _read(self, name: str) -> Table | None:
        file = str(self._data / name)
        try:
            if suffix(name) not in SHARDS:
                return read_columnar_table(file, name, HEADER_WORDS)
            shard = look_into(file, name)
            self.captions += shard.captions
            self.pictures += [own for own in shard.members if suffix(own) in IMAGE_SUFFIXES]
            if tables := [own for own in shard.members if suffix(own) in (".csv", ".tsv", ".jsonl", ".xlsx")]:
                self.notes.append(f"Passed over {listed(tables)} in {name}: a table has to lie outside the tar.")
            return shard.table
        except CurationError as error:
            self.notes.append(f"{name} is left out: {error}")
            return None

    def _path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._base.as_posix(), name))


def _has_images(table: Table | None) -> bool:
    return table is not None and any(isinstance(cell, Blob) for row in table.rows for cell in row.values.values())


def _on_several_files(feedback: Sequence[Entry]) -> list[str]:
    paths = [entry["path"] for entry in feedback if "aspect" not in entry and entry.get("kind") in ("rating", "pair")]
    paths = [path for path in paths if split_from_file_name(path) in (None, TRAIN)]
    exports = [entry["path"] for entry in feedback if entry.get("format") == "label_studio"]
    one_score = f"{listed(paths)} train one score. If they judge different things, give each its own 'aspect'."
    apart = (
        f"{listed(exports)} are read as separate projects. If they are exports of one, keep the latest, or repeated "
        "annotations count twice. If they judge different things, give each its own 'aspect'."
    )
    return [one_score] * (len(paths) > 1) + [apart] * (len(exports) > 1)


def _on_rejected_work(name: str, table: Table) -> list[str]:
    if "AssignmentStatus" not in table.columns:
        return []
    count = sum(row.values.get("AssignmentStatus") == "Rejected" for row in table.rows)
    advice = "To leave those out, add 'where: {AssignmentStatus: [Approved, Submitted]}'."
    return [f"{name}: rejected assignments are used too ({count:,} of {len(table.rows):,}). {advice}"] * bool(count)


def _on_split_in_name(name: str) -> list[str]:
    split = split_from_file_name(name)
    if split in (None, TRAIN):
        return []
    return [
        f"By its name, {name} is the {split} split: it measures the model, and never trains it. If the name means "
        "something else, add 'split_by_name: false' to its entry."
    ]


def _in_one_line(value: Any) -> str:
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1 << 20).strip()


def _sample_of(data: Path, captions: Sequence[str]) -> list[str]:
    files = (data / name for name in captions[:: len(captions) // ROWS_READ + 1])
    return [
        decode_text(f.read_bytes(), errors="replace").text
        for f in files
        if f.is_file() and f.stat().st_size <= MAX_CAPTION_BYTES
    ]


def _has_quality_tags(captions: Sequence[str]) -> bool:
    """Varied ones: a prompt that always says "best quality" rates nothing."""
    tags = list(map(quality_words, captions))
    return len({tuple(words) for words in tags if words}) > 1 and 2 * sum(map(bool, tags)) >= len(tags)

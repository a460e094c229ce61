"""`curation init`: proposing a project file for a folder of data, and writing it with the files that Dagster needs.

An *entry* is one item under `feedback` in that file. A *shard* is a Parquet or tar file, which may hold images and
labels. An *aspect* is what is judged, such as quality: each gets a score of its own.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.splits.names import split_from_file_name
from curation_pipeline.images.captions import MAX_CAPTION_BYTES, quality_words
from curation_pipeline.starter.contents import FolderContents
from curation_pipeline.starter.dagster_files import DAGSTER_FILES
from curation_pipeline.starter.entries import UNLIMITED_WIDTH, Entry, quote_names, yaml_line
from curation_pipeline.starter.features import propose_features
from curation_pipeline.starter.folders import guess_folder_labels
from curation_pipeline.starter.search import FeedbackSearch

_MASK_FOLDER = re.compile(r"(^|/)(masks?|segmentations?|ground_?truths?|gt)/", re.IGNORECASE)
_MAX_CAPTION_FILES_READ = 300


class Proposal(NamedTuple):
    """A proposed project file.

    Attributes:
        images: What stands under `images`: folders, globs and shards.
        feedback: The entries under `feedback`.
        notes: Sentences for the user, on what was unsure and what was left out. They are not part of the file.
        settings: Any further settings, by their names.
    """

    images: list[str]
    feedback: list[Entry]
    notes: list[str]
    settings: Mapping[str, Any] = {}

    def text(self) -> str:
        """Returns the file's YAML. Without feedback, it has an example of some in a comment."""
        settings = {"encoder": DEFAULT_ENCODER, **self.settings}
        lines = [f"images: {yaml_line(self.images)}"]
        lines.append(yaml.safe_dump(settings, allow_unicode=True, width=UNLIMITED_WIDTH).strip())
        if self.feedback:
            lines += ["feedback:", *(f"  - {yaml_line(entry)}" for entry in self.feedback)]
        else:
            lines += ["# feedback:", "#   - {kind: rating, path: ratings.csv, columns: {image: name, rating: score}}"]
        lines += ["select: {top_ratio: 0.3}", "curate: {min_percentile: 50}"]
        return "\n".join(lines) + "\n"


def initialise_project(
    data_folder: Path, project_folder: Path, *, best_features: bool = False, guess_classes: bool = True, **settings: str
) -> Proposal:
    """Writes `curation.yaml` and Dagster's two files in the project folder, and returns the proposal.

    Nothing is overwritten: an existing `curation.yaml` is a ConfigError, and one of Dagster's files gets a note.
    `settings` are added to the project file, and the other arguments are `propose_project`'s.
    """
    if (project_folder / PROJECT_FILE).exists():
        raise ConfigError(f"{project_folder / PROJECT_FILE} already exists. Edit it, or start in another folder.")
    proposal = propose_project(data_folder, project_folder, best_features=best_features, guess_classes=guess_classes)
    proposal = proposal._replace(settings={**proposal.settings, **settings})
    for name, text in (DAGSTER_FILES | {PROJECT_FILE: proposal.text()}).items():
        if (project_folder / name).exists():
            proposal.notes.append(f"{name} is there already, and is left as it is.")
        else:
            (project_folder / name).write_text(text, encoding="utf-8")
    return proposal


def propose_project(
    data_folder: Path, project_folder: Path, *, best_features: bool = False, guess_classes: bool = True
) -> Proposal:
    """Returns a project file for the images and feedback that a folder seems to hold. It writes nothing.

    Feedback is looked for in tables and shards, and in the captions' quality tags. Only if there is none may the
    images' folders be taken for labels.

    Args:
        data_folder: The folder to search.
        project_folder: Where the project file will lie. Its paths are relative to this, where they can be.
        best_features: Whether to propose, where they suit the data and this machine, the settings `detail` (crops at
            full resolution), `phrases` (long prompts read in parts) and int8.
        guess_classes: Whether folders of any names may be taken for classes, and not only such as "good" and "bad".
    """
    if not data_folder.is_dir():
        raise InputError(f"{data_folder} is not a folder. Name the one that holds your images and label files.")
    contents = FolderContents(data_folder, project_folder)
    search = FeedbackSearch(contents, data_folder, project_folder)
    search.run()
    feedback = search.feedback
    notes = search.notes + _notes_on_several_files(feedback)

    captions = _read_some_captions(data_folder, contents.captions) + search.shard_captions
    if _have_quality_tags(captions):
        feedback.append({"format": "quality_tags"})
    if not feedback:
        from_folders = guess_folder_labels(search.images, guess_classes=guess_classes)
        feedback = from_folders.entries
        notes += from_folders.notes

    masks = []
    if any(entry.get("kind") == "mask" for entry in feedback):
        masks = [name for name in contents.images if _MASK_FOLDER.search(name)]
    if masks:
        mask_folders = sorted({f"{posixpath.dirname(name)}/" for name in masks})
        notes.append(f"The files in {quote_names(mask_folders)} are taken for masks, and are not among the images.")
    notes += contents.notes

    settings: dict[str, Any] = {}
    if best_features:
        prompts = search.prompts or (captions if feedback else [])  # without feedback, no model reads a prompt
        settings, notes_on_features = propose_features([data_folder / name for name in contents.images], prompts)
        notes += notes_on_features
    return Proposal(search.image_paths(masks), feedback, notes, settings)


def _notes_on_several_files(feedback: Sequence[Entry]) -> list[str]:
    """Returns notes if several files would train one score, or if there are several exports of Label Studio."""
    notes = []
    of_default_aspect = [
        entry["path"] for entry in feedback if "aspect" not in entry and entry.get("kind") in ("rating", "pair")
    ]
    trained_on = [path for path in of_default_aspect if split_from_file_name(path) in (None, TRAIN)]
    if len(trained_on) > 1:
        notes.append(
            f"{quote_names(trained_on)} train one score. If they judge different things, give each its own 'aspect'."
        )
    exports = [entry["path"] for entry in feedback if entry.get("format") == "label_studio"]
    if len(exports) > 1:
        notes.append(
            f"{quote_names(exports)} are read as separate Label Studio projects. If they are exports of one, keep the "
            "latest, or repeated annotations count twice. If they judge different things, give each its own 'aspect'."
        )
    return notes


def _read_some_captions(data_folder: Path, caption_files: Sequence[str]) -> list[str]:
    """Returns the texts of up to a few hundred evenly spaced caption files."""
    step = len(caption_files) // _MAX_CAPTION_FILES_READ + 1
    paths = (data_folder / name for name in caption_files[::step])
    readable = (path for path in paths if path.is_file() and path.stat().st_size <= MAX_CAPTION_BYTES)
    return [decode_text(path.read_bytes(), errors="replace").text for path in readable]


def _have_quality_tags(captions: Sequence[str]) -> bool:
    """Returns whether at least half of the captions have tags such as "best quality", and not all the same ones.

    A prompt that always says "best quality" rates nothing.
    """
    tagged = [tuple(tags) for tags in map(quality_words, captions) if tags]
    return len(set(tagged)) > 1 and len(tagged) >= len(captions) / 2

"""Sorting the files in a folder of data by their names: into images, captions, tables, shards and the rest.

A *shard* is a Parquet or tar file. An *export* is a file or folder that this package wrote, and *the app* is its tool
for labelling and review.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import LOCK_FILE
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.file_set import FileSet
from curation_pipeline.images.locations import stem, suffix
from curation_pipeline.starter.entries import quote_names

SHARD_SUFFIXES = (".parquet", ".tar")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls")
_ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".gz", ".bz2", ".xz", ".zst")
_FOLDERS_OF_THE_APP = (f"{ProjectConfig.model_fields['answers'].default}/", f"{EXPORTS_FOLDER}/")
_PROJECT_FILES = (PROJECT_FILE, "workspace.yaml", "dagster.yaml")
_MAX_TABLES = 50
# What differs between the names of files that belong together.
_SHARD_NUMBER = r"\d.*\d|\d"
_LABEL_STUDIO_EXPORT_TIME = r"(?<=\d-at-)\d{4}-.*(?=\.json$)"  # under one glob, a repeated annotation counts once


class FolderContents:
    """The files in a folder and below it, by their names relative to it. What is not listed is named in `notes`.

    Attributes:
        images: The image files.
        captions: The text files that lie beside an image, under its name.
        tables: The files that may hold feedback.
        table_globs: Those files, with any that belong together under one glob. For each name or glob, its first file.
        shard_globs: The same for the shards, which may hold images and feedback.
        notes: Sentences for the user on what was passed over, and why.
    """

    def __init__(self, data_folder: Path, project_folder: Path) -> None:
        """Lists `data_folder`, which may be given relative to `project_folder`."""
        file_set = FileSet(str(data_folder), project_folder)
        names = [file.name for file in file_set.files()]
        self.images = [name for name in names if suffix(name) in IMAGE_SUFFIXES]
        self.captions: list[str] = []
        self.tables: list[str] = []
        self._shards: list[str] = []
        self._image_stems = set(map(stem, self.images))
        self._image_base_stems = set(map(posixpath.basename, self._image_stems))

        passed_over: dict[str, list[str]] = defaultdict(list)  # by the reason
        if file_set.skipped_exports:
            passed_over["an export is read only where the project file names it"] = file_set.skipped_exports
        for name in names:
            if suffix(name) not in IMAGE_SUFFIXES and name not in _PROJECT_FILES and (why := self._take(name)):
                passed_over[why].append(name)
        for folder in sorted(path for path in data_folder.iterdir() if path.is_dir()):
            if folder.name.startswith(".") or (folder / LOCK_FILE).exists():
                passed_over["hidden folders and projects' work folders are not searched"].append(f"{folder.name}/")

        self.shard_globs = _group_under_globs(self._shards, _SHARD_NUMBER)
        self.table_globs = _group_under_globs(self.tables, _LABEL_STUDIO_EXPORT_TIME)
        self.notes = [f"Passed over {quote_names(files)}: {why}." for why, files in passed_over.items()]

    def image_paths(self, masks: Sequence[str] = ()) -> list[str]:
        """Returns folders or globs that cover all the image files but the `masks`.

        That is the deepest folder that holds them all; or if masks lie within it, a glob for each folder and suffix.
        """
        images = sorted(set(self.images) - set(masks))
        if not images:
            return []
        top_folder = os.path.commonpath([posixpath.dirname(name) for name in images]).replace(os.sep, "/")
        prefix = f"{top_folder}/" if top_folder else ""
        if not any(mask.startswith(prefix) for mask in masks):
            return [top_folder]
        folders_and_suffixes = sorted({(posixpath.dirname(name), suffix(name)) for name in images})
        return [posixpath.join(folder, f"*{ending}") for folder, ending in folders_and_suffixes]

    def _take(self, name: str) -> str | None:
        """Adds a file that is no image to the list for its kind; or returns why it is passed over."""
        ending = suffix(name)
        if posixpath.basename(name).startswith("review_decisions") or name.startswith(_FOLDERS_OF_THE_APP):
            return "review decisions, and the app's answers and exports, belong to the project that made them"
        if ending in SHARD_SUFFIXES:
            self._shards.append(name)
        elif ending in CAPTION_SUFFIXES and stem(name) in self._image_stems:
            self.captions.append(name)
        elif ending in (*CAPTION_SUFFIXES, ".json") and posixpath.basename(stem(name)) in self._image_base_stems:
            return "a file that has an image's name is read only if it is a caption in that image's folder"
        elif ending in _TABLE_SUFFIXES:
            if len(self.tables) >= _MAX_TABLES:
                return f"only the first {_MAX_TABLES} tables are looked at"
            self.tables.append(name)
        elif ending in _ARCHIVE_SUFFIXES:
            return "such archives have to be unpacked first"
        else:
            return "no reader takes that type of file"
        return None


def _group_under_globs(names: Sequence[str], varying_pattern: str) -> dict[str, str]:
    """Gives one glob to the files in a folder whose names differ only where the regular expression matches.

    Returns the first file of each glob. A file that has no others like it stands under its own name.
    """
    files_by_glob: dict[str, list[str]] = defaultdict(list)
    for name in names:
        folder, base_name = posixpath.split(name)
        files_by_glob[posixpath.join(folder, re.sub(varying_pattern, "*", base_name))].append(name)
    return {glob if len(files) > 1 else files[0]: files[0] for glob, files in files_by_glob.items()}

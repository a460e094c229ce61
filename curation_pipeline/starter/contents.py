"""What a folder of data holds, judged by its files' names."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import LOCK_FILE
from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.file_set import FileSet
from curation_pipeline.images.locations import stem, suffix
from curation_pipeline.starter.ratings import listed

SHARDS = (".parquet", ".tar")
_TABLES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls")
_ARCHIVES = (".zip", ".7z", ".rar", ".gz", ".bz2", ".xz", ".zst")
_APPS_FOLDERS = (f"{ProjectConfig.model_fields['answers'].default}/", f"{EXPORTS_FOLDER}/")
_PROJECT_FILES = (PROJECT_FILE, "workspace.yaml", "dagster.yaml")
_MOST_TABLES = 50


class FolderContents:
    """Names are relative to the folder. Each file is in one of the lists, or else is named in `notes`."""

    def __init__(self, data: Path, here: Path) -> None:
        file_set = FileSet(str(data), here)
        names = [file.name for file in file_set.files()]
        self.pictures = [name for name in names if suffix(name) in IMAGE_SUFFIXES]
        self.captions, self.tables, shards = list[str](), list[str](), list[str]()
        beside = set(map(stem, self.pictures))
        anywhere, passed = set(map(posixpath.basename, beside)), defaultdict(list)
        if file_set.skipped_exports:
            passed["an export is read only where the project file names it"] = file_set.skipped_exports
        for name in names:
            ending = suffix(name)
            if ending in IMAGE_SUFFIXES or name in _PROJECT_FILES:
                continue
            if posixpath.basename(name).startswith("review_decisions") or name.startswith(_APPS_FOLDERS):
                passed["this product's own files are read by the project that they belong to"].append(name)
            elif ending in SHARDS:
                shards.append(name)
            elif ending in CAPTION_SUFFIXES and stem(name) in beside:
                self.captions.append(name)
            elif ending in (*CAPTION_SUFFIXES, ".json") and posixpath.basename(stem(name)) in anywhere:
                passed["of files named for one image, only a caption right beside it is read"].append(name)
            elif ending in _TABLES and len(self.tables) < _MOST_TABLES:
                self.tables.append(name)
            else:
                passed[_why_unread(ending)].append(name)
        for folder in sorted(path for path in data.iterdir() if path.is_dir()):
            if folder.name.startswith(".") or (folder / LOCK_FILE).exists():
                passed["hidden folders and projects' work folders are not searched"].append(f"{folder.name}/")
        self.shards = _globs(shards, r"\d.*\d|\d")
        # Label Studio names each export for its project and time. Under one glob, an annotation counts once.
        self.table_globs = _globs(self.tables, r"(?<=\d-at-)\d{4}-.*(?=\.json$)")
        self.notes = [f"Passed over {listed(own)}: {why}." for why, own in passed.items()]

    def image_paths(self, masks: Sequence[str] = ()) -> Iterator[str]:
        """The deepest folder that holds all pictures but the masks; if masks lie within it, its other folders."""
        if not (wanted := sorted(set(self.pictures) - set(masks))):
            return
        top = os.path.commonpath([posixpath.dirname(name) for name in wanted]).replace(os.sep, "/")
        if not any(name.startswith(top + "/" * bool(top)) for name in masks):
            yield top
            return
        for folder, ending in sorted({(posixpath.dirname(name), suffix(name)) for name in wanted}):
            yield posixpath.join(folder, f"*{ending}")


def _why_unread(ending: str) -> str:
    if ending in _TABLES:
        return f"only the first {_MOST_TABLES} tables are looked at"
    return "such archives have to be unpacked first" if ending in _ARCHIVES else "no reader takes that type of file"


def _globs(names: Sequence[str], varying: str) -> dict[str, str]:
    """Files in one folder whose names differ only in what is `varying` are one source. For each, its first file."""
    alike: dict[str, list[str]] = {}
    for name in names:
        folder, base = posixpath.split(name)
        alike.setdefault(posixpath.join(folder, re.sub(varying, "*", base)), []).append(name)
    return {pattern if len(own) > 1 else own[0]: own[0] for pattern, own in alike.items()}

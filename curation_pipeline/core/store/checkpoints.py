"""Finding a checkpoint folder, and reading its manifest and its version, without importing torch.

A checkpoint is a trained reward model: small models called *heads*, and the name of the encoder whose features they
read.
"""

from pathlib import Path
from typing import Any

from curation_pipeline.core.config.loading import PROJECT_FILE, read_config
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.layout import CHECKPOINT_FORMAT, MANIFEST_FILE, TABLE_FILE
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import StoreError
from curation_pipeline.urls import record_without_secrets


def is_project(path: Path) -> bool:
    """Returns whether the path is a project file, or a folder that holds one and is not itself a checkpoint."""
    if path.is_file():
        return path.suffix.lower() in (".yaml", ".yml")
    return (path / PROJECT_FILE).is_file() and not (path / MANIFEST_FILE).is_file()


def find_checkpoint(path: Path) -> Path:
    """Returns the checkpoint folder that a path stands for: itself, or for a project the one that it has in use.

    None of that project's code is run. Raises StoreError if there is no such checkpoint.
    """
    if not is_project(path):
        read_manifest(path)  # for its error, if this is no checkpoint
        return path
    in_use = WorkFolder(read_config(path).work_path).latest(CHECKPOINT_ASSET)
    if in_use is None or in_use.is_empty:
        raise StoreError(f"The project {path} has no checkpoint. 'curation run' trains one, once it has labels.")
    return in_use.folder


def read_manifest(folder: Path) -> dict[str, Any]:
    """Returns a checkpoint's `reward.json`, which describes its encoder and heads. Raises StoreError if it has none."""
    manifest = read_record(folder / MANIFEST_FILE, CHECKPOINT_FORMAT) if folder.is_dir() else None
    if manifest is None or "encoder" not in manifest:
        reason = f"it has no readable {MANIFEST_FILE}" if folder.exists() else "there is no such folder"
        raise StoreError(f"{folder} is not a checkpoint: {reason}. Give the folder that project.checkpoint() returns.")
    return record_without_secrets(manifest)  # the first release stored its sources' URLs whole


def checkpoint_files(folder: Path) -> dict[str, Path]:
    """Returns a checkpoint's files, by relative path, without hidden ones such as git or a file manager leaves."""
    files = {}
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in relative.parts)
        if path.is_file() and not is_hidden:
            files[relative.as_posix()] = path
    return files


def checkpoint_version(folder: Path) -> str:
    """Returns the hash of a checkpoint's files by which `curation history` lists it, wherever it has been copied to."""
    checksums = {name: file_digest(path) for name, path in checkpoint_files(folder).items()}
    return json_digest(checksums)[:16]


def find_training_judgements(checkpoint: Path) -> Path | None:
    """Returns the `judgements` table that a checkpoint was trained on, while both are still in their work folder.

    That table holds a project's labels, and the manifest's `lineage` has its hash. Returns the file's path, or else
    None.
    """
    table_version = read_manifest(checkpoint).get("lineage", {}).get("inputs", {}).get("judgements")
    if not table_version:
        return None
    work_folder = checkpoint.resolve().parent.parent
    tables = work_folder.glob(f"judgements/*/{TABLE_FILE}")
    return next((path for path in tables if file_digest(path).startswith(table_version)), None)

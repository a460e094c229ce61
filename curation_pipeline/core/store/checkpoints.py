"""Finding a checkpoint folder and reading its manifest, without torch."""

from pathlib import Path
from typing import Any

from curation_pipeline.core.config.loading import PROJECT_FILE, read_config
from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.layout import CHECKPOINT_FORMAT, MANIFEST_FILE, TABLE_FILE
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.core.urls import record_without_secrets


def is_project(path: Path) -> bool:
    is_file = path.is_file() and path.suffix.lower() in (".yaml", ".yml")
    return is_file or ((path / PROJECT_FILE).is_file() and not (path / MANIFEST_FILE).is_file())


def find_checkpoint(path: Path) -> Path:
    """A checkpoint folder stands for itself, and a project for the checkpoint that it has in use."""
    if not is_project(path):
        read_manifest(path)
        return path
    current = WorkFolder(read_config(path).work_path).latest(CHECKPOINT_ASSET)
    if current is None or current.is_empty:
        raise StoreError(f"The project {path} has no checkpoint. Give it feedback, and materialize it first.")
    return current.folder


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_record(folder / MANIFEST_FILE, CHECKPOINT_FORMAT) if folder.is_dir() else None
    if manifest is None or "encoder" not in manifest:
        why = f"it has no readable {MANIFEST_FILE}" if folder.exists() else "there is no such folder"
        raise StoreError(f"{folder} is not a checkpoint: {why}. Give the folder that project.checkpoint() returns.")
    return record_without_secrets(manifest)  # the first release stored its sources' URLs whole


def checkpoint_files(folder: Path) -> dict[str, Path]:
    """By their names within the folder. Hidden ones, which file managers and git leave, are no part of it."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path for name, path in found.items() if "/." not in f"/{name}"}


def checkpoint_version(folder: Path) -> str:
    """As `curation history` lists it, wherever the folder has been copied to."""
    return json_digest({name: file_digest(path) for name, path in checkpoint_files(folder).items()})[:16]


def find_training_judgements(checkpoint: Path) -> Path | None:
    """Returns the `judgements` table that a checkpoint was trained on, while that is still in its work folder."""
    version = read_manifest(checkpoint).get("lineage", {}).get("inputs", {}).get("judgements")
    if not version:
        return None
    tables = checkpoint.resolve().parent.parent.glob(f"judgements/*/{TABLE_FILE}")
    return next((path for path in tables if file_digest(path).startswith(version)), None)

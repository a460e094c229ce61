"""Telling whoever uses a checkpoint that a newer one was trained and is held back, and how to take it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT

_announced: set[str] = set()


def held_back_sentences(version: str, metadata: Mapping[str, Any]) -> str | None:
    """Returns why the checkpoint with this version and metadata stays in use. None if it is the newest."""
    if metadata.get("promoted", True):
        return None
    candidate = metadata["candidate"]
    if not candidate:
        return f"Nothing was trained, and the checkpoint {version} stays in use. {metadata['promotion']}"
    return (
        f"The checkpoint {version} stays in use, and the newest, {candidate}, is held back. {metadata['promotion']} "
        f"To use the newest anyway, run 'curation pin {candidate}' and then 'curation unpin'."
    )


def held_back_notice(checkpoint: Path) -> str | None:
    """Returns the same for a checkpoint folder. None for a copy, and for one that its project does not have in use."""
    folder = checkpoint.resolve()
    if folder.parent.name != CHECKPOINT_ASSET:
        return None
    latest = read_record(folder.parent / LATEST_FILE, WORK_FORMAT)
    if latest is None or latest["version"] != folder.name:
        return None
    return held_back_sentences(folder.name, latest["metadata"])


def announce_held_back(checkpoint: Path, say: Callable[[str], object] | None = None) -> None:
    """Passes the folder's notice, if it has one, to `say`. By default it is logged, unless this process has said it."""
    notice = held_back_notice(checkpoint)
    if notice is None:
        return
    if say:
        say(notice)
    elif notice not in _announced:
        log.warning("%s", notice)
    _announced.add(notice)

"""Telling whoever uses a checkpoint that a newer one was trained but *held back*, that is, not put in use."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.workdir import LATEST_FILE, WORK_FORMAT

_announced: set[str] = set()  # the notices that this process has given


def held_back_sentences(version: str, metadata: Mapping[str, Any]) -> str | None:
    """Returns why a checkpoint stays in use although a later run has tried to replace it. None if it is the newest.

    Args:
        version: The version of the checkpoint in use.
        metadata: What is stored with that checkpoint about the newest training: `candidate` (the version that was
            trained, or "" if none was), `promoted` (whether it is in use) and `promotion` (the reason).
    """
    if metadata.get("promoted", True):
        return None
    candidate = metadata["candidate"]
    reason = metadata["promotion"]
    if not candidate:
        return f"Nothing was trained, and the checkpoint {version} stays in use. {reason}"
    return (
        f"The checkpoint {version} stays in use, and the newest, {candidate}, is held back. {reason} "
        f"To use the newest anyway, run 'curation pin {candidate}' and then 'curation unpin'."
    )


def held_back_notice(checkpoint: Path) -> str | None:
    """Returns why the checkpoint in this folder stays in use in place of a newer one, and how to take that instead.

    It is None if no later run has tried to replace it, if the project has another in use, or if the folder is a copy
    outside the work folder.
    """
    folder = checkpoint.resolve()
    if folder.parent.name != CHECKPOINT_ASSET:
        return None
    latest = read_record(folder.parent / LATEST_FILE, WORK_FORMAT)
    if latest is None or latest["version"] != folder.name:
        return None
    return held_back_sentences(folder.name, latest["metadata"])


def announce_held_back(checkpoint: Path, say: Callable[[str], object] | None = None) -> None:
    """Tells the user if a newer checkpoint than the one in this folder is held back.

    Args:
        say: Is given the notice. Without it, the notice is logged as a warning, once in a process.
    """
    notice = held_back_notice(checkpoint)
    if notice is None:
        return
    if say:
        say(notice)
    elif notice not in _announced:
        log.warning("%s", notice)
    _announced.add(notice)

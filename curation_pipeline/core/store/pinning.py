"""Choosing the checkpoint in use by hand: the work of `curation pin`, `unpin` and `rollback`, and of the app.

A checkpoint is a trained reward model. The `History` has an entry for each one that was trained, which says whether it
was *promoted*, that is, put in use. The newest is the *candidate*.
"""

from dataclasses import replace

from curation_pipeline.core.store.history import CHECKPOINT_ASSET, ROLLED_BACK_REASON, History, HistoryEntry
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import ConfigError, StoreError


def pin(work: WorkFolder, version: str | None = None) -> str:
    """Puts a checkpoint in use and keeps it there, whatever later runs train. Returns its full version.

    Args:
        version: Its version, or a prefix that only it has. By default, the checkpoint that is in use.

    Raises:
        ConfigError: No single checkpoint matches, or it has heat maps and another encoder than the newest one.
        StoreError: Its files are gone.
    """
    with work.lock():
        history = History.load(work)
        chosen = _find_entry(history, version)
        history.pinned = True
        _choose(work, history, chosen, "It was chosen with 'curation pin'.")
        return chosen.version


def use_newest(work: WorkFolder) -> None:
    """Puts the newest checkpoint in use, even if it was held back, and ends any pin. Later runs may replace it.

    Raises:
        ConfigError: No checkpoint has been trained.
        StoreError: Its files are gone.
    """
    with work.lock():
        history = History.load(work)
        if not history.entries:
            raise ConfigError("No model has been trained yet.")
        history.pinned = False
        _choose(work, history, history.entries[-1], "It was chosen in the app.")


def unpin(work: WorkFolder) -> None:
    """Lets runs replace the checkpoint in use again. The next one compares it with the newest candidate."""
    with work.lock():
        history = History.load(work)
        history.pinned = False
        history.by_hand += 1
        if history.entries and history.entries[-1].reason != ROLLED_BACK_REASON:
            history.entries[-1].data = ""  # marks the decision on it as one to be made again
        history.save(work)
        in_use = work.latest(CHECKPOINT_ASSET)
        if in_use and in_use.metadata.get("pinned"):
            work.publish(replace(in_use, metadata=in_use.metadata | {"pinned": False}))


def roll_back(work: WorkFolder) -> str:
    """Puts the previous checkpoint back in use, and returns its version. Later candidates are compared with that one.

    Raises:
        ConfigError: No checkpoint that was in use earlier is still stored.
    """
    with work.lock():
        history = History.load(work)
        leaving = history.entry(history.current)
        previous = _previous_checkpoint(work, history, leaving) if leaving else None
        if leaving is None or previous is None:
            raise ConfigError("There is no earlier checkpoint to return to. See 'curation history'.")
        leaving.promoted = False
        leaving.reason = ROLLED_BACK_REASON
        _put_in_use(work, history, previous.version)
        return previous.version


def _choose(work: WorkFolder, history: History, chosen: HistoryEntry, reason: str) -> None:
    """Puts a checkpoint in use on the user's word. If it had been held back, the history gives this reason instead."""
    if chosen.version != history.current:
        if not chosen.promoted:
            chosen.reason = reason
        chosen.promoted = True
        chosen.replaced = history.current or ""
    _put_in_use(work, history, chosen.version)


def _find_entry(history: History, prefix: str | None) -> HistoryEntry:
    """Returns the newest history entry of the version that begins with the prefix.

    With no prefix, that is the version in use. Raises ConfigError unless exactly one version matches.
    """
    if prefix:
        matches = [entry for entry in history.entries if entry.version.startswith(prefix)]
    else:
        matches = [entry for entry in history.entries if entry.version == history.current]
    version_count = len({entry.version for entry in matches})
    if version_count != 1:
        problem = f"{version_count} checkpoints match" if matches else "No checkpoint matches"
        raise ConfigError(f"{problem} '{prefix or 'the current one'}'. See 'curation history'.")
    return matches[-1]


def _previous_checkpoint(work: WorkFolder, history: History, leaving: HistoryEntry) -> HistoryEntry | None:
    """Returns the checkpoint to go back to from `leaving`, or None if no earlier one is promoted and still stored.

    The one that `leaving` replaced is preferred, and then the latest that was trained before `leaving`.
    """
    candidates = history.entries[: history.entries.index(leaving)]
    replaced = history.entry(leaving.replaced)
    if replaced:
        candidates.append(replaced)
    for entry in reversed(candidates):
        if entry.promoted and entry.version != leaving.version and history.output(work, entry.version):
            return entry
    return None


def _put_in_use(work: WorkFolder, history: History, version: str) -> None:
    """Saves the history with this version as the current one, and publishes it as `reward_checkpoint`'s output.

    Raises:
        StoreError: Its files are gone.
        ConfigError: It is not in use yet, makes heat maps, and has another encoder than the newest checkpoint.
    """
    output = history.output(work, version)
    entry = history.entry(version)
    if output is None or entry is None:
        raise StoreError(
            f"The checkpoint {version} is no longer in {work.path}. Choose another from 'curation history'."
        )
    has_heat_maps = any(head.endswith("/regions") for head in output.metadata.get("heads", {}))
    has_another_encoder = entry.basis["encoder"] != history.entries[-1].basis["encoder"]
    if has_heat_maps and has_another_encoder and version != history.current:
        raise ConfigError(
            f"The checkpoint {version} has heat maps on another encoder's patches. Set 'encoder' back and run first."
        )
    history.current = version
    history.by_hand += 1
    history.save(work)
    work.publish(replace(output, metadata=output.metadata | history.promotion_metadata()))

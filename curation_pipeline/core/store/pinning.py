"""Choosing the checkpoint in use by hand."""

from dataclasses import replace

from curation_pipeline.core.errors import ConfigError, StoreError
from curation_pipeline.core.store.history import ROLLED_BACK_REASON, History
from curation_pipeline.core.store.workdir import WorkFolder


def pin(work: WorkFolder, version: str | None = None) -> str:
    """Keeps a checkpoint in use, by default the current one, whatever later runs train. A unique prefix will do."""
    with work.lock():
        history = History.load(work)
        matches = {
            e.version
            for e in history.entries
            if (e.version.startswith(version) if version else e.version == history.current)
        }
        if len(matches) != 1:
            found = f"{len(matches)} checkpoints match" if matches else "No checkpoint matches"
            raise ConfigError(f"{found} '{version or 'the current one'}'. See 'curation history'.")
        history.pinned, chosen = True, matches.pop()
        if chosen != history.current and (entry := history.entry(chosen)):
            entry.reason = entry.reason if entry.promoted else "It was chosen with 'curation pin'."
            entry.promoted, entry.replaced = True, history.current or ""
        return _switch(work, history, chosen)


def unpin(work: WorkFolder) -> None:
    with work.lock():
        history = History.load(work)
        history.pinned, history.by_hand = False, history.by_hand + 1
        if history.entries and history.entries[-1].reason != ROLLED_BACK_REASON:
            history.entries[-1].data = ""  # the next run compares the newest candidate with the one in use
        history.save(work)


def roll_back(work: WorkFolder) -> str:
    """Returns to the checkpoint that was in use before. Later candidates are compared with that one."""
    with work.lock():
        history = History.load(work)
        leaving = history.entry(history.current)
        earlier = history.entries[: history.entries.index(leaving)] if leaving else []
        earlier += filter(None, [leaving and history.entry(leaving.replaced)])
        usable = [e for e in earlier if e.promoted and e.version != history.current and history.output(work, e.version)]
        if not (leaving and usable):
            raise ConfigError("There is no earlier checkpoint to return to. See 'curation history'.")
        leaving.promoted, leaving.reason = False, ROLLED_BACK_REASON
        return _switch(work, history, usable[-1].version)


def _switch(work: WorkFolder, history: History, version: str) -> str:
    output, entry = history.output(work, version), history.entry(version)
    if output is None or entry is None:
        raise StoreError(
            f"The checkpoint {version} is no longer in {work.path}. Choose another from 'curation history'."
        )
    has_masks = any(name.endswith("/regions") for name in output.metadata.get("heads", {}))
    if has_masks and version != history.current and entry.basis["encoder"] != history.entries[-1].basis["encoder"]:
        raise ConfigError(
            f"The checkpoint {version} has heat maps on another encoder's patches. Set 'encoder' back and run first."
        )
    history.current, history.by_hand = version, history.by_hand + 1
    history.save(work)
    work.publish(replace(output, metadata=output.metadata | history.promotion_metadata()))
    return version

"""Cleaning the embedding cache: vectors that no project uses go, and small shards are joined."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from curation_pipeline.cleaning.sweep import Sweep
from curation_pipeline.errors import StoreError
from curation_pipeline.store.cache import USE_FORMAT, VectorCache, needed_ids
from curation_pipeline.store.files import is_remote, read_record
from curation_pipeline.store.vectors import CACHE_FORMAT, ID, SHARD_BYTES, SHARD_NAME, VectorSpace

_SMALL_SHARD = SHARD_BYTES // 4


def clean_cache(cache: VectorCache, sweep: Sweep, lapsed: Collection[Path], *, forget_missing: bool) -> None:
    needed = _needed(cache, sweep, lapsed, forget_missing)
    for folder in sorted((cache.path / "vectors").glob("*")):
        if (description := read_record(folder / "space.json", CACHE_FORMAT)) is None:
            continue
        _rewrite(VectorSpace(folder, description), np.concatenate([np.zeros(0, ID), *needed[folder.name]]), sweep)
        # Without a lock, a shard that has no manifest may be one that is being written.
        if not is_remote(folder):
            names = {path.name for path in folder.iterdir() if SHARD_NAME.fullmatch(path.name)}
            lone = [name for name in names if not {name[:25] + ".h5", name[:25] + ".json"} <= names]
            sweep.remove("unfinished writes", [folder / name for name in sorted(lone)])
    for name in () if is_remote(cache.path) else ("vectors", "projects", "encoders"):
        sweep.remove_unfinished(cache.path / name)
    if damaged := list((cache.path / "vectors").glob("*/*.damaged")):
        sweep.notes.append(f"{len(damaged)} damaged file(s), such as {damaged[0]}, are left for you to delete.")


def _needed(
    cache: VectorCache, sweep: Sweep, lapsed: Collection[Path], forget_missing: bool
) -> dict[str, list[np.ndarray]]:
    needed, missing = defaultdict(list), set()
    for path in sorted((cache.path / "projects").glob("*/*.json")):
        if (record := read_record(path, USE_FORMAT)) is None:
            raise _damaged(path)
        workdir = Path(record["workdir"])
        gone = workdir.is_absolute() and not workdir.exists()
        if path in lapsed or (gone and forget_missing):
            sweep.remove("records of earlier use", [path, *path.parent.glob(f"{path.stem}.*.ids")])
            continue
        missing |= {workdir} if gone else set()
        for need in record["needs"]:
            if (ids := needed_ids(path, need)) is None:
                raise _damaged(path)
            for space in need["spaces"]:
                needed[space].append(ids)
    sweep.notes += [
        f"Spared the vectors of {path}, which is not here. See --forget-missing." for path in sorted(missing)
    ]
    return needed


def _damaged(record: Path) -> StoreError:
    return StoreError(f"{record} is damaged, so what its project needs is unknown. Run that project, then clean again.")


def _rewrite(space: VectorSpace, needed: np.ndarray, sweep: Sweep) -> None:
    """New shards are written before old ones go, so a kill leaves at worst a copy too many."""
    shards, row_bytes = list(space.shards), 2 * int(np.prod(space.shape))
    starts = np.cumsum([0, *(len(shard.ids) for shard in shards)])
    kept = np.zeros(starts[-1], bool)
    positions = space.locate(needed)
    kept[positions[positions >= 0]] = True
    own = [starts[index] + np.flatnonzero(kept[starts[index] : starts[index + 1]]) for index in range(len(shards))]
    wasteful = [index for index, shard in enumerate(shards) if len(own[index]) < len(shard.ids)]
    small = [index for index in range(len(shards)) if 0 < len(own[index]) * row_bytes < _SMALL_SHARD]
    chosen = sorted({*wasteful, *(small if len(small) > 1 else ())})
    if not chosen:
        return
    sweep.freed["unused vectors"] += int((~kept).sum()) * row_bytes
    if len(small) > 1:
        sweep.notes.append(
            f"{len(small)} small shards of {space.folder.name} {'would be' if sweep.dry_run else 'were'} joined."
        )
    ids, group = np.concatenate([shard.ids for shard in shards]), list[int]()
    for index in () if sweep.dry_run else chosen:
        group.append(index)
        if sum(len(own[member]) for member in group) * row_bytes >= SHARD_BYTES or index == chosen[-1]:
            rows = np.concatenate([own[member] for member in group])
            space.add(ids[rows], space.read(rows))
            for member in group:
                shards[member].path.with_suffix(".json").unlink()
                shards[member].path.unlink()
            group = []

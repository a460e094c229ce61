"""Cleaning the embedding cache: vectors that no project uses go, and small shards are joined."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curation_pipeline.cli.gc.sweep import Sweep
from curation_pipeline.core.errors import DISK_FULL_ERRNOS
from curation_pipeline.core.store.cache import USE_RECORD_FORMAT, VectorCache, needed_ids
from curation_pipeline.core.store.files import is_remote
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.vectors import CACHE_FORMAT, SHARD_BYTES, SHARD_NAME, Shard, VectorSpace

_SMALL_SHARD = SHARD_BYTES // 4


class _ShardUse(NamedTuple):
    shard: Shard
    ids: np.ndarray  # packed, of its vectors that are needed
    positions: np.ndarray  # of the same, within the space
    needed_bytes: int
    unused_bytes: int


def clean_cache(
    cache: VectorCache, sweep: Sweep, lapsed: Collection[Path], spared: np.ndarray, *, forget_missing: bool
) -> None:
    """`lapsed` are records of use that no longer hold. The packed ids in `spared` stay, although no record has them.

    All that can simply be deleted goes first, since on a full disk that makes the room to rewrite shards.
    """
    needed = _needed(cache, sweep, lapsed, forget_missing)
    if not is_remote(cache.path):
        for name in ("vectors", "projects", "encoders"):
            sweep.remove_unfinished(cache.path / name)
    partly_needed = []
    for folder in sorted((cache.path / "vectors").glob("*")):
        if (description := read_record(folder / "space.json", CACHE_FORMAT)) is None:
            continue
        _remove_lone_files(folder, sweep)
        space = VectorSpace(folder, description)
        uses = list(_shard_uses(space, np.concatenate([spared, *needed[folder.name]])))
        _remove_shards([use for use in uses if not use.needed_bytes], sweep)
        partly_needed.append((space, [use for use in uses if use.needed_bytes]))
    stuck = [use for space, uses in partly_needed for use in _rewrite_shards(space, uses, sweep)]
    if stuck:
        sweep.notes.append(
            f"The disk is too full to rewrite {len(stuck)} shard(s) without their unused vectors. "
            "Free some space, and clean again."
        )
    if damaged := list((cache.path / "vectors").glob("*/*.damaged")):
        sweep.notes.append(f"{len(damaged)} damaged file(s), such as {damaged[0]}, are left for you to delete.")


def _needed(
    cache: VectorCache, sweep: Sweep, lapsed: Collection[Path], forget_missing: bool
) -> dict[str, list[np.ndarray]]:
    """Returns the packed ids that projects need, by space. It removes the records that no longer hold."""
    needed = defaultdict(list)
    missing = set()
    for path in sorted((cache.path / "projects").glob("*/*.json")):
        record = read_record(path, USE_RECORD_FORMAT)
        assert record is not None, "the records were checked"
        workdir = Path(record["workdir"])
        is_gone = workdir.is_absolute() and not workdir.exists()
        if path in lapsed or (is_gone and forget_missing):
            sweep.remove("records of earlier use", [path, *path.parent.glob(f"{path.stem}.*.ids")])
            continue
        if is_gone:
            missing.add(workdir)
        for need in record["needs"]:
            ids = needed_ids(path, need)
            assert ids is not None, "the records were checked"
            for space in need["spaces"]:
                needed[space].append(ids)
    sweep.notes += [
        f"Spared the vectors of {path}, which is not here. See --forget-missing." for path in sorted(missing)
    ]
    return needed


def _remove_lone_files(folder: Path, sweep: Sweep) -> None:
    """Removes each half of a shard that lacks the other. Without a lock, that may be one that is being written."""
    if is_remote(folder):
        return
    files = {path for path in folder.iterdir() if SHARD_NAME.fullmatch(path.name)}
    lone = [path for path in files if not {path.with_suffix(".h5"), path.with_suffix(".json")} <= files]
    sweep.remove("unfinished writes", sorted(lone))


def _shard_uses(space: VectorSpace, needed: np.ndarray) -> Iterator[_ShardUse]:
    row_bytes = 2 * int(np.prod(space.shape))
    is_needed = np.zeros(sum(len(shard.ids) for shard in space.shards), bool)
    positions = space.locate(needed)
    is_needed[positions[positions >= 0]] = True
    start = 0
    for shard in space.shards:
        rows = np.flatnonzero(is_needed[start : start + len(shard.ids)])
        unused_rows = len(shard.ids) - len(rows)
        yield _ShardUse(shard, shard.ids[rows], start + rows, len(rows) * row_bytes, unused_rows * row_bytes)
        start += len(shard.ids)


def _remove_shards(uses: Sequence[_ShardUse], sweep: Sweep) -> None:
    for use in uses:
        sweep.freed["unused vectors"] += use.unused_bytes
        if not sweep.dry_run:
            use.shard.path.with_suffix(".json").unlink()
            use.shard.path.unlink()


def _rewrite_shards(space: VectorSpace, uses: Sequence[_ShardUse], sweep: Sweep) -> list[_ShardUse]:
    """Joins small shards, and drops unused vectors. Returns the shards that keep theirs, since the disk is full."""
    can_join = sum(use.needed_bytes < _SMALL_SHARD for use in uses) > 1
    chosen = [use for use in uses if use.unused_bytes or (can_join and use.needed_bytes < _SMALL_SHARD)]
    joined = 0
    stuck = []
    for group in _groups(chosen):
        if _replace_shards(space, group, sweep):
            joined += sum(use.needed_bytes < _SMALL_SHARD for use in group)
            continue
        # There may be room for one at a time, and each makes room for the next.
        for use in sorted(group, key=lambda use: use.needed_bytes):
            if use.unused_bytes and not _replace_shards(space, [use], sweep):
                stuck.append(use)
    if joined > 1:
        tense = "would be" if sweep.dry_run else "were"
        sweep.notes.append(f"{joined} small shards of {space.folder.name} {tense} joined.")
    return stuck


def _groups(uses: Sequence[_ShardUse]) -> Iterator[list[_ShardUse]]:
    """Yields neighbouring shards whose needed vectors fill one new shard."""
    group: list[_ShardUse] = []
    for use in uses:
        group.append(use)
        if sum(member.needed_bytes for member in group) >= SHARD_BYTES:
            yield group
            group = []
    if group:
        yield group


def _replace_shards(space: VectorSpace, group: Sequence[_ShardUse], sweep: Sweep) -> bool:
    """Writes the group's needed vectors as one shard, and then removes the group. Returns False if there is no room.

    In that order, a kill leaves at worst a copy too many.
    """
    if not sweep.dry_run:
        ids = np.concatenate([use.ids for use in group])
        vectors = space.read(np.concatenate([use.positions for use in group]))
        try:
            space.add(ids, vectors)
        except OSError as error:
            if error.errno not in DISK_FULL_ERRNOS:
                raise
            _remove_lone_files(space.folder, Sweep(dry_run=False))  # what was just written is not counted as freed
            return False
    _remove_shards(group, sweep)
    return True

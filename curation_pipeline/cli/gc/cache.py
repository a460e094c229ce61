"""Cleaning the cache of vectors: those that no project uses are removed, and small shards are joined.

The cache has a folder for each *space*: the vectors of one encoder under one set of settings. A space is stored in
*shards*, each an HDF5 file with a JSON file beside it. A project's *use records* list the ids that it needs. A *packed*
id is a SHA-256 as 32 bytes, in a NumPy array. The `Sweep` counts the bytes that are freed and collects notes for the
user; in its dry run nothing is deleted or written.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curation_pipeline.cli.gc.sweep import Sweep
from curation_pipeline.core.store.cache import IRREPLACEABLE_USE, USE_RECORD_FORMAT, VectorCache, needed_ids
from curation_pipeline.core.store.files import is_remote
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.shards import CACHE_FORMAT, SHARD_BYTES, SHARD_NAME, Shard
from curation_pipeline.core.store.vectors import VectorSpace
from curation_pipeline.errors import DISK_FULL_ERRNOS

_BYTES_PER_NUMBER = 2  # vectors are stored as float16


class _ShardUsage(NamedTuple):
    """How much of one shard is still needed."""

    shard: Shard
    needed_ids: np.ndarray  # [needed], packed
    needed_positions: np.ndarray  # [needed], of the same vectors among all of the space's shards
    needed_bytes: int
    unused_bytes: int

    @property
    def is_small(self) -> bool:
        """Whether what is needed of it fills less than a quarter of a shard."""
        return self.needed_bytes < SHARD_BYTES // 4


def clean_cache(
    cache: VectorCache,
    sweep: Sweep,
    obsolete_records: Collection[Path],
    spared_ids: np.ndarray,
    *,
    forget_missing: bool,
) -> None:
    """Removes the vectors that no project needs, and joins small shards.

    All that can simply be deleted goes first, since on a full disk that makes the room to rewrite shards.

    Args:
        cache: The cache, which the caller has locked.
        sweep: Deletes and keeps account.
        obsolete_records: Use records to remove, so that their vectors are no longer needed.
        spared_ids: Packed ids of vectors that stay although no record lists them.
        forget_missing: Also remove the use records of projects whose work folder is not on this machine.
    """
    needed_ids_by_space = _prune_and_read_use_records(cache, sweep, obsolete_records, forget_missing=forget_missing)
    if not is_remote(cache.path):
        for name in ("vectors", "projects", "encoders"):
            sweep.remove_unfinished_writes(cache.path / name)

    remaining_shards: list[tuple[VectorSpace, list[_ShardUsage]]] = []
    for folder in sorted((cache.path / "vectors").glob("*")):
        description = read_record(folder / "space.json", CACHE_FORMAT)
        if description is None:
            continue
        _remove_half_written_shards(folder, sweep)
        space = VectorSpace(folder, description)
        usages = list(_usage_of_each_shard(space, np.concatenate([spared_ids, *needed_ids_by_space[folder.name]])))
        _remove_shards([usage for usage in usages if not usage.needed_bytes], sweep)
        remaining_shards.append((space, [usage for usage in usages if usage.needed_bytes]))

    shards_without_room = 0
    for space, usages in remaining_shards:
        shards_without_room += _compact_shards(space, usages, sweep)
    if shards_without_room:
        sweep.notes.append(
            f"The disk is too full to rewrite {shards_without_room} shard(s) without their unused vectors. "
            "Free some space, and clean again."
        )
    damaged_files = list((cache.path / "vectors").glob("*/*.damaged"))
    if damaged_files:
        sweep.notes.append(
            f"{len(damaged_files)} damaged file(s), such as {damaged_files[0]}, are left for you to delete."
        )


def _prune_and_read_use_records(
    cache: VectorCache, sweep: Sweep, obsolete_records: Collection[Path], *, forget_missing: bool
) -> dict[str, list[np.ndarray]]:
    """Removes the obsolete use records, and returns the packed ids that the others list, by the space's folder name.

    The records of a project whose work folder is not here are removed with `forget_missing`, and otherwise kept with a
    note. Its record of irreplaceable vectors, those of answered images that were deleted, is kept in any case.
    """
    needed_ids_by_space = defaultdict(list)
    missing_work_folders = set()
    for path in sorted((cache.path / "projects").glob("*/*.json")):
        record = read_record(path, USE_RECORD_FORMAT)
        assert record is not None, "the records were checked"
        work_folder = Path(record["workdir"])
        is_missing = work_folder.is_absolute() and not work_folder.exists()
        is_irreplaceable = path.stem == IRREPLACEABLE_USE and bool(record["needs"])
        if path in obsolete_records or (is_missing and forget_missing and not is_irreplaceable):
            sweep.remove("records of earlier use", [path, *path.parent.glob(f"{path.stem}.*.ids")])
            continue
        if is_missing and not is_irreplaceable:
            missing_work_folders.add(work_folder)
        for need in record["needs"]:
            ids = needed_ids(path, need)
            assert ids is not None, "the records were checked"
            for space_name in need["spaces"]:
                needed_ids_by_space[space_name].append(ids)
    for work_folder in sorted(missing_work_folders):
        sweep.notes.append(f"Spared the vectors of {work_folder}, which is not here. See --forget-missing.")
    return needed_ids_by_space


def _remove_half_written_shards(folder: Path, sweep: Sweep) -> None:
    """Removes each shard's HDF5 file that lacks its JSON file, and the other way round."""
    if is_remote(folder):
        return  # a remote cache has no lock, so a run may be writing that shard now
    files = {path for path in folder.iterdir() if SHARD_NAME.fullmatch(path.name)}
    unpaired = [path for path in files if not {path.with_suffix(".h5"), path.with_suffix(".json")} <= files]
    sweep.remove("unfinished writes", sorted(unpaired))


def _usage_of_each_shard(space: VectorSpace, wanted_ids: np.ndarray) -> Iterator[_ShardUsage]:
    """Yields, for each shard of the space, which of its vectors are among the packed ids that are wanted."""
    bytes_per_vector = _BYTES_PER_NUMBER * int(np.prod(space.shape))
    is_needed = np.zeros(sum(len(shard.ids) for shard in space.shards), bool)
    positions = space.locate(wanted_ids)
    is_needed[positions[positions >= 0]] = True
    shard_start = 0
    for shard in space.shards:
        needed_rows = np.flatnonzero(is_needed[shard_start : shard_start + len(shard.ids)])
        unused_count = len(shard.ids) - len(needed_rows)
        yield _ShardUsage(
            shard,
            needed_ids=shard.ids[needed_rows],
            needed_positions=shard_start + needed_rows,
            needed_bytes=len(needed_rows) * bytes_per_vector,
            unused_bytes=unused_count * bytes_per_vector,
        )
        shard_start += len(shard.ids)


def _remove_shards(usages: Sequence[_ShardUsage], sweep: Sweep) -> None:
    """Deletes the shards, of which only the unused vectors count as freed: any others have been copied."""
    for usage in usages:
        sweep.freed_bytes["unused vectors"] += usage.unused_bytes
        if not sweep.dry_run:
            usage.shard.path.with_suffix(".json").unlink()
            usage.shard.path.unlink()


def _compact_shards(space: VectorSpace, usages: Sequence[_ShardUsage], sweep: Sweep) -> int:
    """Rewrites shards so that small ones are joined and unused vectors dropped.

    Returns how many shards keep their unused vectors because the disk is full.
    """
    can_join = sum(usage.is_small for usage in usages) > 1
    to_rewrite = [usage for usage in usages if usage.unused_bytes or (can_join and usage.is_small)]
    joined_count = 0
    shards_without_room = 0
    for group in _groups_that_fill_a_shard(to_rewrite):
        if _try_to_rewrite_as_one(space, group, sweep):
            joined_count += sum(usage.is_small for usage in group)
            continue
        # There may be room for one at a time, and each makes room for the next.
        for usage in sorted(group, key=lambda usage: usage.needed_bytes):
            if usage.unused_bytes and not _try_to_rewrite_as_one(space, [usage], sweep):
                shards_without_room += 1
    if joined_count > 1:
        verb = "would be" if sweep.dry_run else "were"
        sweep.notes.append(f"{joined_count} small shards of {space.folder.name} {verb} joined.")
    return shards_without_room


def _groups_that_fill_a_shard(usages: Sequence[_ShardUsage]) -> Iterator[list[_ShardUsage]]:
    """Yields runs of neighbouring shards whose needed vectors fill one new shard. The last run may fall short."""
    group: list[_ShardUsage] = []
    for usage in usages:
        group.append(usage)
        if sum(member.needed_bytes for member in group) >= SHARD_BYTES:
            yield group
            group = []
    if group:
        yield group


def _try_to_rewrite_as_one(space: VectorSpace, group: Sequence[_ShardUsage], sweep: Sweep) -> bool:
    """Writes the group's needed vectors as one shard, and then removes the group. Returns False if there is no room.

    In that order, a kill leaves at worst a copy too many.
    """
    if not sweep.dry_run:
        ids = np.concatenate([usage.needed_ids for usage in group])
        vectors = space.read(np.concatenate([usage.needed_positions for usage in group]))
        try:
            space.add(ids, vectors)
        except OSError as error:
            if error.errno not in DISK_FULL_ERRNOS:
                raise
            uncounted = Sweep(dry_run=False)  # what was written just now does not count as freed
            _remove_half_written_shards(space.folder, uncounted)
            return False
    _remove_shards(group, sweep)
    return True

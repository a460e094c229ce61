"""Building tasks from the table `judgements`.

An *aspect* is what is judged, such as quality, and a *head* is the small model that predicts a score, classes or
regions for it. A *task* has the judgements, or *rows*, that one head learns from, as arrays. A *source* is one origin
of judgements of one *kind*, such as a file of ratings or of pairs.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.entries import find_entry, loss_name
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.feedback.kinds.mask import patch_targets
from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.reward.arrays.factorising import factorise, factorise_to_arrow
from curation_pipeline.reward.arrays.hashing import hash_columns
from curation_pipeline.reward.scales.ends import stated_ratings
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.sources import Source
from curation_pipeline.reward.tasks.task import Task

_COLUMNS_READ = [
    "sample_id",
    "kind",
    "aspect",
    "source",
    "status",
    "image_ids",
    "prompt",
    "group",
    "split",
    "label",
    "target",
    "weight",
    "decision",
]
_HASHED_ID_BYTES = 16


class _SourceRows(NamedTuple):
    """A source, with the positions of its usable judgements in the table."""

    source: Source
    table_rows: np.ndarray


def build_tasks(
    judgements: pa.Table,
    read_attachments: Callable[[], pa.ChunkedArray],
    feedback: Sequence[FeedbackSettings],
    encoder: EncoderInfo,
) -> list[Task]:
    """Returns a task for each aspect and head that has usable judgements, in the order of the table.

    A task's rows are in the order of their sample ids, so that the order within the label files plays no part.

    Args:
        read_attachments: Gives the file that is the label of each row of the table. It is called only for masks.
        feedback: Each source's settings from the project file, which give its loss, its scale and its share of
            training.
        encoder: Masks are pooled to its grid of patches.
    """
    table = judgements.select(_COLUMNS_READ)
    return [
        _build_task(table, aspect, head, sources, read_attachments, encoder)
        for (aspect, head), sources in _sources_by_task(table, feedback).items()
    ]


def _sources_by_task(table: pa.Table, feedback: Sequence[FeedbackSettings]) -> dict[tuple[str, str], list[_SourceRows]]:
    """Returns for each aspect and head its sources, each with its usable rows of the table."""
    is_usable = pc.and_(pc.equal(table["status"], OK), pc.is_in(table["kind"], pa.array(list(KINDS))))
    key_columns = ["aspect", "source", "kind"]
    numbered = table.select(key_columns).append_column("row", pa.array(np.arange(len(table))))
    grouped = numbered.filter(is_usable).group_by(key_columns, use_threads=False)
    # Groups come in no fixed order. The default aspect and a head's scale follow that of the project file.
    origins = grouped.aggregate([("row", "list"), ("row", "min")]).sort_by("row_min")

    by_task = defaultdict(list)
    for origin, rows in zip(origins.select(key_columns).to_pylist(), origins["row_list"], strict=True):
        entry = find_entry(feedback, origin["aspect"], origin["source"], origin["kind"])
        kind = KINDS[origin["kind"]].for_source(entry)
        source = Source(
            name=origin["source"],
            kind=kind,
            loss=loss_name(kind, entry),
            scale_name=f"{kind.name}:{entry.scale or origin['source']}",
            ratio=entry.ratio,
            stated_ratings=stated_ratings(entry.range, entry.scores),
            from_app=is_from_app(entry),
        )
        by_task[origin["aspect"], kind.head].append(_SourceRows(source, rows.values.to_numpy()))
    return by_task


def _build_task(
    table: pa.Table,
    aspect: str,
    head: str,
    sources: list[_SourceRows],
    read_attachments: Callable[[], pa.ChunkedArray],
    encoder: EncoderInfo,
) -> Task:
    """Turns these sources' rows of the table into arrays. Outlying ratings get no weight, unless they were reviewed."""
    source_of_table_row = np.full(len(table), -1, np.int32)
    for index, source_rows in enumerate(sources):
        source_of_table_row[source_rows.table_rows] = index
    is_in_task = source_of_table_row >= 0

    def column(name: str) -> pa.ChunkedArray:
        return table[name] if is_in_task.all() else table[name].filter(is_in_task)

    # Text becomes numbers in the table's own order, and only the numbers are sorted.
    row_order = pc.sort_indices(column("sample_id")).to_numpy().astype(np.int64)
    table_rows = np.flatnonzero(is_in_task)[row_order]
    sizes = pc.list_value_length(column("image_ids")).to_numpy().astype(np.int64)
    offsets, entry_order = _sort_entries(sizes, row_order)
    items, item_of_entry = _distinct_items(column("image_ids"), column("prompt"), sizes)
    group, group_names = factorise_to_arrow(column("group"))

    classes: list[str] = []
    if head == CLASSES:
        class_index, classes = factorise(column("label"))
        target = class_index[row_order, None].astype(np.float64)
    elif head == REGIONS:
        masks = read_attachments()
        target = np.stack([patch_targets(masks[row].as_py(), encoder) for row in table_rows])
    else:
        target = pc.list_flatten(column("target")).to_numpy()[entry_order, None]

    task = Task(
        aspect=aspect,
        head=head,
        sources=[source_rows.source for source_rows in sources],
        items=items,
        table_rows=table_rows,
        source=source_of_table_row[table_rows],
        split=pc.index_in(column("split"), pa.array(SPLITS)).to_numpy()[row_order],
        group=group[row_order],
        weight=column("weight").to_numpy()[row_order],
        offsets=offsets,
        item=item_of_entry[entry_order],
        target=target,
        classes=classes,
        sample_keys=_hash_sample_ids(column("sample_id"))[row_order],
        group_names=group_names,
    )
    was_reviewed = column("decision").is_valid().to_numpy()[row_order]
    is_outlier = _is_far_off_scale(task) & ~was_reviewed
    return replace(task, weight=np.where(is_outlier, 0, task.weight), outlier_rows=np.flatnonzero(is_outlier))


def _sort_entries(sizes: np.ndarray, row_order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reorders rows whose images lie end to end, given how many images [rows] each has.

    Returns:
        Where each reordered row starts [rows + 1], and the order [entries] that this gives to their images.
    """
    sorted_sizes = sizes[row_order]
    offsets = np.concatenate([[0], np.cumsum(sorted_sizes)])
    starts_before = (np.cumsum(sizes) - sizes)[row_order]
    return offsets, np.repeat(starts_before - offsets[:-1], sorted_sizes) + np.arange(offsets[-1])


def _distinct_items(
    image_lists: pa.ChunkedArray, row_prompts: pa.ChunkedArray, sizes: np.ndarray
) -> tuple[Items, np.ndarray]:
    """Returns the distinct pairs of an image and a prompt, and for each image of each row the index of its pair."""
    image, image_ids = factorise(pc.list_flatten(image_lists))
    prompt, prompts = factorise(row_prompts)
    # Each pair becomes one number. Prompts count from 1 in it, since -1 stands for none.
    prompt_choices = len(prompts) + 1
    pairs, item_of_entry = np.unique(image * prompt_choices + np.repeat(prompt, sizes) + 1, return_inverse=True)
    image_of_item, prompt_choice_of_item = np.divmod(pairs, prompt_choices)
    return Items(pack_ids(image_ids)[image_of_item], prompt_choice_of_item - 1, prompts), item_of_entry


def _hash_sample_ids(sample_ids: pa.ChunkedArray) -> np.ndarray:
    """Returns uint64 [n], from the first 16 characters of each id, without making Python strings of them."""
    padded = pc.ascii_rpad(sample_ids, _HASHED_ID_BYTES).cast(pa.binary())
    prefixes = pc.binary_slice(padded, 0, _HASHED_ID_BYTES).cast(pa.binary(_HASHED_ID_BYTES)).combine_chunks()
    data = prefixes.buffers()[1]
    words = np.frombuffer(data, "<u8", count=2 * len(prefixes), offset=_HASHED_ID_BYTES * prefixes.offset)
    return hash_columns(words[::2], words[1::2])


def _is_far_off_scale(task: Task) -> np.ndarray:
    """Returns [rows]: whether each is a rating far off its source's scale, unless the project file states that scale.

    The scale is read from the source's training rows where it has any.
    """
    is_far_off = np.zeros(len(task.source), bool)
    for index, source in enumerate(task.sources):
        if not source.kind.has_scale or source.stated_ratings:
            continue
        rows = np.flatnonzero(task.source == index)
        ratings = task.target[task.offsets[rows], 0]
        is_training = task.split[rows] == SPLITS.index(TRAIN)
        low, high = outlier_bounds(ratings[is_training] if is_training.any() else ratings)
        is_far_off[rows] = (ratings < low) | (ratings > high)
    return is_far_off

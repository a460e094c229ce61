"""Building tasks from the table `judgements`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.info import EncoderInfo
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

# The columns of the judgements that `build_tasks` reads.
TASK_COLUMNS = [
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


def _sample_keys(sample_ids: pa.ChunkedArray) -> np.ndarray:
    """uint64 [n], from the first 16 characters of each id."""
    starts = (
        pc.binary_slice(pc.ascii_rpad(sample_ids, 16).cast(pa.binary()), 0, 16).cast(pa.binary(16)).combine_chunks()
    )
    words = np.frombuffer(starts.buffers()[1], "<u8", 2 * len(starts), 16 * starts.offset)
    return hash_columns(words[::2], words[1::2])


def build_tasks(
    judgements: pa.Table,
    attachments: Callable[[], pa.ChunkedArray],
    feedback: Sequence[FeedbackSettings],
    encoder: EncoderInfo,
) -> list[Task]:
    """A task for each aspect and head that has judgements. Its rows are in the order of their sample ids."""
    table = judgements.select(TASK_COLUMNS)
    usable = pc.and_(pc.equal(table["status"], OK), pc.is_in(table["kind"], pa.array(list(KINDS))))
    origins = table.select(["aspect", "source", "kind"]).append_column("row", pa.array(np.arange(len(table))))
    by_origin = origins.filter(usable).group_by(["aspect", "source", "kind"], use_threads=False)
    # Groups come in no fixed order. The default aspect and a head's scale follow that of the project file.
    present = by_origin.aggregate([("row", "list"), ("row", "min")]).sort_by("row_min")
    rows: dict[tuple[str, str], list[np.ndarray]] = {}
    sources: dict[tuple[str, str], list[Source]] = {}
    for found, own in zip(present.drop_columns("row_list").to_pylist(), present["row_list"], strict=True):
        name, entry = found["source"], find_entry(feedback, found["aspect"], found["source"], found["kind"])
        kind = KINDS[found["kind"]].for_source(entry)
        link = f"{kind.name}:{entry.scale or name}"
        source = Source(
            name, kind, loss_name(kind, entry), link, entry.ratio, stated_ratings(entry.range, entry.scores)
        )
        sources.setdefault((found["aspect"], kind.head), []).append(source)
        rows.setdefault((found["aspect"], kind.head), []).append(own.values.to_numpy())
    return [_build_task(table, *key, own, rows[key], attachments, encoder) for key, own in sources.items()]


def _build_task(
    table: pa.Table,
    aspect: str,
    head: str,
    sources: list[Source],
    rows_by_source: list[np.ndarray],
    attachments: Callable[[], pa.ChunkedArray],
    encoder: EncoderInfo,
) -> Task:
    source = np.full(len(table), -1, np.int32)
    for number, own in enumerate(rows_by_source):
        source[own] = number
    kept = source >= 0

    def column(name: str) -> pa.ChunkedArray:
        return table[name] if kept.all() else table[name].filter(kept)

    # Text becomes numbers in the table's own order, and only the numbers are sorted.
    order = pc.sort_indices(column("sample_id")).to_numpy().astype(np.int64)
    table_rows, sizes = (
        np.flatnonzero(kept)[order],
        pc.list_value_length(column("image_ids")).to_numpy().astype(np.int64),
    )
    offsets = np.concatenate([[0], np.cumsum(sizes[order])])
    entries = np.repeat((np.cumsum(sizes) - sizes)[order] - offsets[:-1], sizes[order]) + np.arange(offsets[-1])
    image, image_ids = factorise(pc.list_flatten(column("image_ids")))
    prompt, prompts = factorise(column("prompt"))
    pairs, item = np.unique(image * (len(prompts) + 1) + np.repeat(prompt, sizes) + 1, return_inverse=True)
    group, group_names = factorise_to_arrow(column("group"))
    classes: list[str] = []
    if head == CLASSES:
        index, classes = factorise(column("label"))
        target = index[order, None].astype(np.float64)
    elif head == REGIONS:
        masks = attachments()
        target = np.stack([patch_targets(masks[row].as_py(), encoder) for row in table_rows])
    else:
        target = pc.list_flatten(column("target")).to_numpy()[entries, None]
    task = Task(
        aspect=aspect,
        head=head,
        sources=sources,
        items=Items(pack_ids(image_ids)[pairs // (len(prompts) + 1)], pairs % (len(prompts) + 1) - 1, prompts),
        table_rows=table_rows,
        source=source[table_rows],
        split=pc.index_in(column("split"), pa.array(SPLITS)).to_numpy()[order],
        group=group[order],
        weight=column("weight").to_numpy()[order],
        offsets=offsets,
        item=item[entries],
        target=target,
        classes=classes,
        sample_keys=_sample_keys(column("sample_id"))[order],
        group_names=group_names,
    )
    wild = _wild(task) & ~column("decision").is_valid().to_numpy()[order]
    return replace(task, weight=task.weight * ~wild, outlier_rows=np.flatnonzero(wild))


def _wild(task: Task) -> np.ndarray:
    """[rows]: whether each is a rating far off its scale, which is read from the training rows where there are any."""
    wild = np.zeros(len(task.source), bool)
    for number, source in enumerate(task.sources):
        if source.kind.has_scale and not source.stated_ratings:
            own = task.source == number
            ratings, trained = task.target[task.offsets[:-1][own], 0], task.split[own] == SPLITS.index(TRAIN)
            low, high = outlier_bounds(ratings[trained] if trained.any() else ratings)
            wild[own] = (ratings < low) | (ratings > high)
    return wild

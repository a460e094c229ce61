"""What the pipeline knows of each file, as columns to sort and filter by. Each is worked out when first asked for."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE, SCORE_MEANS_WORTH
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES

Columns = dict[str, Callable[[], Column]]
CHECKPOINT_SCORE, FROM_LABELLED = "checkpoint score", "distance from labelled"
_FROM_ISSUES = ("issues", "cluster", "sharpness", "contrast", "highlights", "shadows", "clipped", "isolation")


def stored_columns(results: PipelineResults, aspect: str) -> Columns:
    found: Columns = {name: partial(results.files.column, name) for name in ("path", "source", "width", "height")}
    if results.prompts.null_count < len(results.prompts):
        found["prompt"] = lambda: results.prompts
    if (issues := results.table("image_issues")) is not None:
        found |= {name: partial(first_of_each, results, issues["image_id"], issues[name]) for name in _FROM_ISSUES}
    found |= dict(_scores(results, aspect))
    found |= dict(_judged(results, aspect))
    found |= {name: column for name, column in _users_own(results) if name not in found}
    return {name: cache(column) for name, column in found.items()}


def first_of_each(results: PipelineResults, ids: Column, values: Column) -> Column:
    """For each file, the first of its image's values."""
    return values.take(pc.index_in(results.files["image_id"], ids))


def over_each(results: PipelineResults, ids: Column, values: Column, how: str) -> Column:
    """For each file, the `mean`, `max` or `count` of its image's values."""
    grouped = pa.table({"image_id": ids, "value": values}).group_by("image_id").aggregate([("value", how)])
    return first_of_each(results, grouped["image_id"], grouped[f"value_{how}"])


def _over_lists(results: PipelineResults, table: pa.Table, column: str, how: str) -> Column:
    ids, values = pc.list_flatten(table["image_ids"]), table[column].take(pc.list_parent_indices(table["image_ids"]))
    return first_of_each(results, ids, values) if how == "first" else over_each(results, ids, values, how)


def _scores(results: PipelineResults, aspect: str) -> Iterator[tuple[str, Callable[[], Column]]]:
    if (scores := results.table("image_scores")) is None:
        return
    meanings = results.outputs["image_scores"].metadata.get("meanings", {})
    for name in scores["aspect"].unique().to_pylist():
        own, meaning = scores.filter(pc.field("aspect") == name), meanings.get(name, SCORE_MEANS_WORTH)
        title = f"{name}: {'score' if meaning == SCORE_MEANS_WORTH else meaning}"
        score = partial(over_each, results, own["image_id"], own["score"], "mean")
        yield CHECKPOINT_SCORE if (name, meaning) == (aspect, SCORE_MEANS_WORTH) else title, score
        if name == aspect and "novelty" in own.column_names and own["novelty"].null_count < len(own):
            yield "novelty", partial(first_of_each, results, own["image_id"], own["novelty"])
        if own["class"].null_count < len(own):
            yield (
                "predicted class" if name == aspect else f"{name}: predicted class",
                partial(first_of_each, results, own["image_id"], own["class"]),
            )


def _judged(results: PipelineResults, aspect: str) -> Iterator[tuple[str, Callable[[], Column]]]:
    if not results.judgements:
        return
    table = results.judgements.table(["aspect", "status", "source", "kind", "image_ids", "label", "split"])
    table = table.filter(pc.field("status") == OK)
    yield "split", partial(_over_lists, results, table, "split", "first")
    ours = results.app_sources.to_pylist()
    sources = (
        table.group_by(["aspect", "source", "kind"])
        .aggregate([([], "count_all")])
        .sort_by([("count_all", "descending")])
    )
    taken = set[str]()
    for own in (own for own in sources.to_pylist() if own["source"] not in ours and own["kind"] in KINDS):
        kind = KINDS[own["kind"]]
        if not (kind.has_scale or kind.head == CLASSES):
            continue
        rows = table.filter(
            (pc.field("aspect") == own["aspect"])
            & (pc.field("source") == own["source"])
            & (pc.field("kind") == kind.name)
        )
        name = ("" if own["aspect"] == aspect else f"{own['aspect']}: ") + ("label" if kind.has_scale else "class")
        name = f"{name} in {own['source']}" if name in taken else name
        taken.add(name)
        if kind.has_scale:
            rows = rows.append_column("rating", rows["label"].cast(pa.float64()))
        yield name, partial(_over_lists, results, rows, *(("rating", "mean") if kind.has_scale else ("label", "first")))
    losses = results.table("sample_losses")
    if losses is not None and len(losses := losses.filter(pc.field("aspect") == aspect)):
        yield "loss", partial(_over_lists, results, losses, "loss", "max")
    if len(agreed := results.consensus().filter(pc.field("aspect") == aspect)):
        yield "consensus", partial(over_each, results, agreed["image_id"], agreed["consensus"], "mean")


def _users_own(results: PipelineResults) -> Iterator[tuple[str, Callable[[], Column]]]:
    """The columns of containers' rows, and of feedback records about one image, by each source's first row."""
    parts = []
    if images := results.outputs.get("raw_images"):
        rows = images.table(CONTAINER_ROWS_TABLE).filter(pc.field("fields").is_valid())
        files = results.files.select(["source", "file", "row", "image_id"])
        parts.append(
            rows.select(["source", "file", "row", "fields"]).join(files, ["source", "file", "row"], join_type="inner")
        )
    if results.judgements:
        table = results.judgements.table(["source", "image_ids"])
        wanted = pc.and_(
            pc.equal(pc.list_value_length(table["image_ids"]), 1),
            pc.invert(pc.is_in(table["source"], results.app_sources)),
        )
        if pc.any(wanted).as_py():
            table = table.append_column("fields", results.judgements.detail("fields")).filter(wanted)
            parts.append(table.append_column("image_id", pc.list_flatten(table["image_ids"])))
    for table in parts:
        firsts = table["fields"].take(pc.index_in(table["source"].unique(), table["source"])).to_pylist()
        names = {
            name: None
            for text in firsts
            for name, value in json.loads(text).items()
            if not isinstance(value, dict | list)
        }
        yield from ((name, partial(_field, results, table, name)) for name in names)


def _field(results: PipelineResults, table: pa.Table, name: str) -> Column:
    values = (json.loads(text).get(name) for text in table["fields"].to_pylist())
    texts = pa.array([None if value in (None, "") else str(value) for value in values], pa.string())
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return first_of_each(results, table["image_id"], texts)
    return over_each(results, table["image_id"], pc.if_else(pc.is_finite(numbers), numbers, None), "mean")

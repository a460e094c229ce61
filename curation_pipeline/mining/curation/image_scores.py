"""The table `image_scores`: every file under each of its prompts, for each aspect.

An *aspect* is what is judged, such as quality. What is scored is an *item*: a distinct image under one prompt, or under
none. Identical files are one item, so they are run once, and score exactly alike.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.schemas import IMAGE_SCORES_SCHEMA, SCORE_MEANS_MARKED_SHARE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.mining.curation.marked_shares import head_version, marked_shares
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.arrays.percentiles import rank_percentiles
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.scoring import score_items
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY
from curation_pipeline.reward.tasks.items import Items

_PREVIEW_ROWS = 8
_VERY_NOVEL_ABOVE = 99  # novelty says how unlike the training images an image is, from 0 to 100
_PREDICTED_COLUMNS = ["score", "class", "novelty"]


def score_project_images(
    files: pa.Table, stored_checkpoint: Output, vectors: CheckpointVectors, previous_scores: Output | None
) -> Tables:
    """Returns the table `image_scores`, with a row for each row of `files` and each aspect of the checkpoint.

    Args:
        files: Each usable file under each of its prompts, with its `image_id`, `path`, `source` and `prompt`.
        stored_checkpoint: The checkpoint to score with.
        vectors: The images' and prompts' cached vectors, and the means to compute those that are missing.
        previous_scores: The last run's table. What the same head and encoder gave then is not computed again.
    """
    checkpoint = Checkpoint.load(stored_checkpoint.folder)
    file_keys = _item_keys(files)
    first_file_of_item, item_of_file = np.unique(pc.index_in(file_keys, file_keys).to_numpy(), return_inverse=True)
    items = Items(pack_ids(files["image_id"]), *factorise(files["prompt"])).take(first_file_of_item)
    item_keys = file_keys.take(first_file_of_item)
    embeddings = vectors.for_items(checkpoint, stored_checkpoint.folder, "image_scores", [(items, False)])

    # An aspect with only masks is scored from the pixels. That is slow, so it is versioned by its own head alone.
    mask_aspects = {aspect for aspect in checkpoint.aspects if checkpoint.meanings[aspect] == SCORE_MEANS_MARKED_SHARE}
    scorer_version = json_digest(stored_checkpoint.version, embeddings.variant, *embeddings.codes)[:16]
    scorer_versions = {
        aspect: head_version(checkpoint, aspect) if aspect in mask_aspects else scorer_version
        for aspect in checkpoint.aspects
    }
    reusable = {
        aspect: _reusable_predictions(previous_scores, aspect, version, item_keys)
        for aspect, version in scorer_versions.items()
    }
    needs_vectors = np.zeros(len(items), bool)
    needs_pixels = np.zeros(len(items), bool)
    for aspect, predictions in reusable.items():
        is_unscored = predictions["score"].is_null().to_numpy()
        needs_vectors |= is_unscored
        if aspect in mask_aspects:
            needs_pixels |= is_unscored

    new_items = items.take(np.flatnonzero(needs_vectors))
    from_vectors = score_items(checkpoint, embeddings, new_items, vectors.embedder.accelerator)
    from_pixels = {}
    if needs_pixels.any():
        image_ids = files["image_id"].take(first_file_of_item[needs_pixels]).to_pylist()
        from_pixels = marked_shares(vectors.embedder, stored_checkpoint.folder, vectors.images.usable(), image_ids)

    tables = {}
    computed = 0
    for aspect, predictions in reusable.items():
        columns = {name: predictions[name].to_numpy().copy() for name in _PREDICTED_COLUMNS}
        columns["class"][needs_vectors] = from_vectors[aspect]["class"]
        columns["novelty"][needs_vectors] = from_vectors[aspect]["novelty"]
        if aspect in mask_aspects:
            is_new = needs_pixels
            columns["score"][is_new] = from_pixels.get(aspect, [])
        else:
            is_new = needs_vectors
            columns["score"][is_new] = from_vectors[aspect]["score"]
        computed += int(is_new[item_of_file].sum())
        tables[aspect] = _aspect_table(files, aspect, {name: values[item_of_file] for name, values in columns.items()})

    table = pa.concat_tables(tables.values())
    metadata = {
        "checkpoint": stored_checkpoint.version,
        "computed": computed,
        "reused": len(table) - computed,
        "scorer": scorer_version,
        "scorers": scorer_versions,
        **_describe_aspects(checkpoint, tables),
        "encoder": embeddings.info.label,
    }
    if lacking := [aspect for aspect in checkpoint.aspects if not checkpoint.scoring_head(aspect).spec.novelty]:
        metadata["note"] = f"There is no novelty for {', '.join(lacking)}. {WHY_NO_NOVELTY}"
    return Tables(table, metadata=metadata, preview=_best_rows(tables[checkpoint.aspects[0]]))


def _item_keys(table: pa.Table) -> pa.ChunkedArray:
    """Returns each row's image id and prompt, joined. It is a `large_string`, since many long prompts may pass 2 GB."""
    image_ids = table["image_id"].cast(pa.large_string())
    prompts = table["prompt"].cast(pa.large_string()).fill_null("")
    return pc.binary_join_element_wise(image_ids, prompts, pa.scalar("", pa.large_string()))


def _reusable_predictions(
    previous_scores: Output | None, aspect: str, scorer_version: str, item_keys: pa.ChunkedArray
) -> pa.Table:
    """Returns each item's score, class and novelty from the last run. They are null unless this scorer gave them."""
    previous = IMAGE_SCORES_SCHEMA.empty_table()
    if previous_scores and previous_scores.metadata.get("scorers", {}).get(aspect) == scorer_version:
        previous = previous_scores.table(columns=["aspect", "image_id", "prompt", *_PREDICTED_COLUMNS])
        previous = previous.filter(pc.field("aspect") == aspect)
    return previous.select(_PREDICTED_COLUMNS).take(pc.index_in(item_keys, _item_keys(previous)))


def _aspect_table(files: pa.Table, aspect: str, predictions: dict[str, np.ndarray]) -> pa.Table:
    """Returns one aspect's rows of `image_scores`, from the files and their predicted columns, each [files]."""
    columns = {name: pa.array(values, from_pandas=True) for name, values in predictions.items()}  # NaN becomes null
    columns["aspect"] = pa.repeat(aspect, len(files))
    columns["percentile"] = rank_percentiles(predictions["score"])
    columns |= {name: files[name] for name in files.column_names}
    return pa.table(columns, IMAGE_SCORES_SCHEMA)


def _describe_aspects(checkpoint: Checkpoint, tables: dict[str, pa.Table]) -> dict[str, Any]:
    """Returns the metadata that lets the scores be read without the checkpoint, and the share of very novel images.

    `meanings` says what each aspect's score is (worth, confidence or marked share), `classes` names the classes, and
    `rated` lists the aspects whose scores are on a rating scale. `tables` has each aspect's rows.
    """
    return {
        "meanings": {aspect: checkpoint.meanings[aspect] for aspect in checkpoint.aspects},
        "classes": {head.spec.aspect: list(head.spec.classes) for head in checkpoint.heads if head.spec.classes},
        "rated": [aspect for aspect in checkpoint.aspects if checkpoint.scoring_head(aspect).spec.scale],
        "very_novel": {aspect: _share_very_novel(table) for aspect, table in tables.items()},
    }


def _share_very_novel(scores: pa.Table) -> float:
    share = pc.mean(pc.greater(scores["novelty"], _VERY_NOVEL_ABOVE)).as_py()
    return round(share or 0.0, 4)


def _best_rows(scores: pa.Table) -> pa.Table:
    """Returns the few rows with the highest scores, to show in Dagster's UI."""
    best = pc.sort_indices(scores, [("score", "descending")])[:_PREVIEW_ROWS]
    return scores.drop_columns(["image_id", "source"]).take(best)

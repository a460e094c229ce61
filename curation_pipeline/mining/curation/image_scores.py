"""The table `image_scores`: every file under each of its prompts, for each aspect."""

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

_SHOWN = 8


def score_project_images(files: pa.Table, stored: Output, vectors: CheckpointVectors, earlier: Output | None) -> Tables:
    """`files` has each file under each of its prompts. Scores that the same head gave `earlier` are taken over."""
    checkpoint = Checkpoint.load(stored.folder)
    # Identical files are run once, and so score exactly alike.
    keys = _keys(files)
    first, copy_of = np.unique(pc.index_in(keys, keys).to_numpy(), return_inverse=True)
    items, keys = Items(pack_ids(files["image_id"]), *factorise(files["prompt"])).take(first), keys.take(first)
    embeddings = vectors.for_items(checkpoint, stored.folder, "image_scores", [(items, False)])
    meanings = {aspect: checkpoint.meanings[aspect] for aspect in checkpoint.aspects}
    scorer = json_digest(stored.version, embeddings.variant, *embeddings.codes)[:16]
    scorers = {
        aspect: head_version(checkpoint, aspect) if own == SCORE_MEANS_MARKED_SHARE else scorer
        for aspect, own in meanings.items()
    }
    known = {aspect: _earlier_scores(earlier, aspect, version, keys) for aspect, version in scorers.items()}
    from_pixels, from_cache = np.zeros(len(items), bool), np.zeros(len(items), bool)
    for aspect, meaning in meanings.items():
        unknown = known[aspect]["score"].is_null().to_numpy()
        from_cache |= unknown
        from_pixels |= unknown & (meaning == SCORE_MEANS_MARKED_SHARE)
    scored = score_items(checkpoint, embeddings, items.take(np.flatnonzero(from_cache)), vectors.embedder.accelerator)
    ids, tables, computed = files["image_id"].take(first[from_pixels]).to_pylist(), [], 0
    shares = marked_shares(vectors.embedder, stored.folder, vectors.images.usable(), ids) if ids else {}
    for aspect, own in known.items():
        found = {column: own[column].to_numpy().copy() for column in own.column_names}
        for column in found.keys() - ({"score"} if meanings[aspect] == SCORE_MEANS_MARKED_SHARE else set()):
            found[column][from_cache] = scored[aspect][column]
        if meanings[aspect] == SCORE_MEANS_MARKED_SHARE:
            found["score"][from_pixels] = shares.get(aspect, [])
        computed += int((from_pixels if meanings[aspect] == SCORE_MEANS_MARKED_SHARE else from_cache)[copy_of].sum())
        columns = {column: pa.array(values[copy_of], from_pandas=True) for column, values in found.items()}
        columns |= {"aspect": pa.repeat(aspect, len(files)), "percentile": rank_percentiles(found["score"][copy_of])}
        tables.append(pa.table(columns | {column: files[column] for column in files.column_names}, IMAGE_SCORES_SCHEMA))
    table = pa.concat_tables(tables)
    metadata = {
        "checkpoint": stored.version,
        "computed": computed,
        "reused": len(table) - computed,
        "scorer": scorer,
        "scorers": scorers,
        "meanings": meanings,
        "classes": {head.spec.aspect: list(head.spec.classes) for head in checkpoint.heads if head.spec.classes},
        "rated": [aspect for aspect in checkpoint.aspects if checkpoint.scoring_head(aspect).spec.scale],
        "very_novel": {
            aspect: round(pc.mean(pc.greater(own["novelty"], 99)).as_py() or 0.0, 4)
            for aspect, own in zip(known, tables, strict=True)
        },
        "encoder": embeddings.info.label,
    }
    if lacking := [aspect for aspect in checkpoint.aspects if not checkpoint.scoring_head(aspect).spec.novelty]:
        metadata["note"] = f"There is no novelty for {', '.join(lacking)}. {WHY_NO_NOVELTY}"
    best = pc.sort_indices(tables[0], [("score", "descending")])[:_SHOWN]
    return Tables(table, metadata=metadata, preview=tables[0].drop_columns(["image_id", "source"]).take(best))


def _earlier_scores(earlier: Output | None, aspect: str, scorer: str, keys: pa.ChunkedArray) -> pa.Table:
    """A score, a class and a novelty for each key, which are null where this scorer has given none."""
    known = IMAGE_SCORES_SCHEMA.empty_table()
    if earlier and earlier.metadata.get("scorers", {}).get(aspect) == scorer:
        known = earlier.table(columns=["aspect", "image_id", "prompt", "score", "class", "novelty"])
        known = known.filter(pc.field("aspect") == aspect)
    return known.select(["score", "class", "novelty"]).take(pc.index_in(keys, _keys(known)))


def _keys(table: pa.Table) -> pa.ChunkedArray:
    """Large strings, since a million long prompts may pass 2 GB."""
    ids, prompts = (table[name].cast(pa.large_string()) for name in ("image_id", "prompt"))
    return pc.binary_join_element_wise(ids, prompts.fill_null(""), pa.scalar("", pa.large_string()))

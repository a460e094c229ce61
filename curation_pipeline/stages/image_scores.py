"""`image_scores`: every file under each of its prompts, for each aspect."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.images.catalog import usable
from curation_pipeline.stages.embeddings import stored_encoder
from curation_pipeline.stages.failures import failures_in, mark_images
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.reward_checkpoint import has_model
from curation_pipeline.stages.run import Result, code_version
from curation_pipeline.stages.schemas import IMAGE_SCORES
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoint import Checkpoint

# What an aspect's score means: how good an image is, how sure its class is, or how much of it is marked.
WORTH, CONFIDENCE, SHARE = "worth", "confidence", "marked share"


def image_scores(learning: Learning, raw_images: Output, checkpoint: Output) -> Output:
    def compute() -> Result:
        if not has_model(checkpoint):
            return Result(IMAGE_SCORES.empty_table(), {"note": checkpoint.metadata["note"]})
        return _compute(learning, raw_images, checkpoint)

    depends_on = [learning.version, learning.judgements.version, raw_images.version, checkpoint.version]
    return learning.run.reuse_or_compute("image_scores", depends_on, compute)


def files_and_prompts(learning: Learning, raw_images: Output) -> pa.Table:
    """Each usable file under its caption and the prompts that it was judged under; failing those, its copies'."""
    judged = learning.judgements.table(columns=["image_ids", "prompt", "status"])
    judged = judged.append_column("paths", learning.judgements.table(DETAILS, ["paths"])["paths"])
    judged = judged.filter(pc.field("status").isin([OK, SET_ASIDE]) & pc.field("prompt").is_valid())
    prompts: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for ids, paths, prompt in zip(
        *(judged[name].to_pylist() for name in ("image_ids", "paths", "prompt")), strict=True
    ):
        for image_id, path in zip(ids, paths, strict=True):
            prompts[image_id].add((path, prompt))
    files = usable(mark_images(raw_images.table(), failures_in(learning.image_embeddings)))
    rows, texts = [], []
    for row, (image_id, path, caption) in enumerate(
        zip(*(files[n].to_pylist() for n in ("image_id", "path", "prompt")), strict=True)
    ):
        known = prompts.get(image_id, ())
        own = ({prompt for name, prompt in known if name == path} | {caption}) - {None} or {
            prompt for _, prompt in known
        }
        texts += sorted(own) or [None]
        rows += [row] * max(len(own), 1)
    table = files.select(["image_id", "path", "source"]).take(pa.array(rows, pa.int64()))
    return table.append_column("prompt", pa.array(texts, pa.string()))


def _compute(learning: Learning, raw_images: Output, stored: Output) -> Result:
    from scipy.stats import rankdata

    from curation_pipeline.reward.checkpoint import Checkpoint
    from curation_pipeline.reward.scoring import score_items
    from curation_pipeline.reward.tasks import Items, codes
    from curation_pipeline.stages.checkpoint_vectors import vectors_for
    from curation_pipeline.stages.marked_shares import head_version, marked_shares

    run, checkpoint = learning.run, Checkpoint.load(stored.folder)
    if any(head.spec.prompts for head in checkpoint.heads) and not stored_encoder(learning.prompt_embeddings):
        raise StoreError(
            "The checkpoint needs prompt embeddings, which the project no longer has. Materialize everything again."
        )
    files = files_and_prompts(learning, raw_images)
    # Identical files are run once, and so score exactly alike.
    _, first, copy_of = np.unique(codes(_keys(files))[0], return_index=True, return_inverse=True)
    items = Items.of(files["image_id"].take(first).to_pylist(), files["prompt"].take(first).to_pylist())
    embeddings = vectors_for(learning, checkpoint, stored.folder, "image_scores", [(items, False)])
    scorer, earlier = digest(code_version(), stored.version, embeddings.variant)[:16], run.work.latest("image_scores")
    meanings = {aspect: _meaning(checkpoint, aspect) for aspect in checkpoint.aspects}
    scorers = {aspect: head_version(checkpoint, aspect) if own == SHARE else scorer for aspect, own in meanings.items()}
    known, keys = earlier.table() if earlier else IMAGE_SCORES.empty_table(), _keys(files).take(first)
    same = [
        aspect for aspect in scorers if earlier and earlier.metadata.get("scorers", {}).get(aspect) == scorers[aspect]
    ]
    by_aspect = {
        aspect: known.filter(pc.field("aspect") == aspect)[: None if aspect in same else 0] for aspect in scorers
    }
    found = {aspect: pc.index_in(keys, _keys(own)) for aspect, own in by_aspect.items()}
    from_pixels, from_cache = np.zeros(len(items), bool), np.zeros(len(items), bool)
    for aspect, meaning in meanings.items():
        (from_pixels if meaning == SHARE else from_cache)[found[aspect].is_null().to_numpy()] = True
    scored = score_items(checkpoint, embeddings, items.take(np.flatnonzero(from_cache)), run.accelerator)
    ids, tables, computed = files["image_id"].take(first[from_pixels]).to_pylist(), [], 0
    shares = marked_shares(run, stored.folder, usable(raw_images.table()), ids) if ids else {}
    for aspect, own in by_aspect.items():
        score, name = (own[column].take(found[aspect]).to_numpy().copy() for column in ("score", "class"))
        if meanings[aspect] == SHARE:
            score[from_pixels] = shares.get(aspect, [])
        else:
            score[from_cache], name[from_cache] = scored[aspect]
        computed += int((from_pixels if meanings[aspect] == SHARE else from_cache)[copy_of].sum())
        columns = {"aspect": [aspect] * len(files), "score": score[copy_of], "class": name[copy_of]}
        columns["percentile"] = 100 * (rankdata(score[copy_of]) - 0.5) / max(len(files), 1)
        tables.append(pa.table(columns | {column: files[column] for column in files.column_names}, IMAGE_SCORES))
    table, heads = pa.concat_tables(tables), stored.metadata.get("heads", {})
    metadata = {
        "computed": computed,
        "reused": len(table) - computed,
        "scorer": scorer,
        "scorers": scorers,
        "meanings": meanings,
        "classes": {head.spec.aspect: list(head.spec.classes) for head in checkpoint.heads if head.spec.classes},
        "at_chance": [
            name.rpartition("/")[0]
            for name, own in heads.items()
            if own.get("skill") and not own["skill"]["beats_chance"]
        ],
        "encoder": embeddings.info.label,
    }
    return Result(
        table, metadata, preview=tables[0].sort_by([("score", "descending")]).drop_columns(["image_id", "source"])
    )


def _meaning(checkpoint: "Checkpoint", aspect: str) -> str:
    return {CLASSES: CONFIDENCE, REGIONS: SHARE}.get(checkpoint.scoring_head(aspect).spec.head, WORTH)


def _keys(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(table["image_id"], table["prompt"].fill_null(""), "")

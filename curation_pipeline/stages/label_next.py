"""`label_next`: the images, or pairs of them, whose labels would teach the model most."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import ConfigError, suggest
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.stages.image_scores import files_and_prompts
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.reward_checkpoint import has_model
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import LABEL_NEXT
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.reward.tasks import Task


def label_next(learning: Learning, raw_images: Output, checkpoint: Output) -> Output:
    settings = learning.run.config.label_next.model_dump()
    depends_on = [learning.version, learning.judgements.version, raw_images.version, checkpoint.version, settings]
    return learning.run.reuse_or_compute("label_next", depends_on, lambda: _compute(learning, raw_images, checkpoint))


def _compute(learning: Learning, raw_images: Output, stored: Output) -> Result:
    from curation_pipeline.mining.label_next import Advisor
    from curation_pipeline.reward.checkpoint import Checkpoint
    from curation_pipeline.reward.tasks import Items

    config, settings = learning.run.config, learning.run.config.label_next
    if not settings.budget or not learning.image_embeddings.metadata["rows"]:
        return Result(
            LABEL_NEXT.empty_table(), {"note": "The budget is 0." if not settings.budget else "No image is embedded."}
        )
    bench, task = learning.bench, _task(learning)
    assert bench.embeddings is not None
    aspect = task.aspect if task else settings.aspect or next((entry.aspect for entry in config.feedback), "reward")
    only_compares = task is not None and all(source.kind.compares for source in task.sources)
    kind = settings.kind if settings.kind != "auto" else "pair" if only_compares else "image"
    if kind == "pair" and task and task.head != SCORE:
        raise ConfigError(
            f"label_next.kind is 'pair', but '{aspect}' has no score that pairs could teach. Use 'image'."
        )
    judged = bench.table.filter((pc.field("aspect") == aspect) & pc.field("status").isin([OK, SET_ASIDE]))["image_ids"]
    files = _candidates(files_and_prompts(learning, raw_images), judged, kind)
    checkpoint = Checkpoint.load(stored.folder) if task and has_model(stored) else None
    if checkpoint and checkpoint.base:
        checkpoint = None  # its heads read other features than those that the advice is worked out in
    advisor = Advisor(bench.embeddings, task, checkpoint, prompts=bench.prompts, seed=config.seed)
    items = Items.of(files["image_id"].to_pylist(), files["prompt"].to_pylist())
    chosen, gains = (advisor.pairs if kind == "pair" else advisor.images)(items, settings.budget)
    rows = [
        {
            "rank": rank,
            "kind": kind,
            "aspect": aspect,
            "image_ids": files["image_id"].take(picks).to_pylist(),
            "paths": files["path"].take(picks).to_pylist(),
            "prompt": files["prompt"][picks[0]].as_py(),
            "gain": gain,
        }
        for rank, (picks, gain) in enumerate(zip(chosen, gains.tolist(), strict=True), 1)
    ]
    metadata = (
        {"candidate_images": len(files)} if rows else {"note": f"Every {kind} already has a label for '{aspect}'."}
    )
    table = pa.Table.from_pylist(rows, LABEL_NEXT)
    return Result(table, metadata, preview=table.drop_columns("image_ids"))


def _task(learning: Learning) -> "Task | None":
    """The named aspect's, or the first. None before any label."""
    tasks, aspect = [learner.task for learner in learning.bench.learners], learning.run.config.label_next.aspect
    if aspect and tasks and aspect not in (known := {entry.aspect for entry in learning.run.config.feedback}):
        raise ConfigError(f"label_next.aspect: there is no aspect '{aspect}'. {suggest(aspect, known)}")
    own = [task for task in tasks if task.aspect == (aspect or tasks[0].aspect)]
    return min(own, key=lambda task: (task.head != SCORE, task.head == REGIONS), default=None)


def _candidates(files: pa.Table, judged: pa.ChunkedArray, kind: str) -> pa.Table:
    """One file of each image, or for pairs of each image and prompt. A new pair may join two judged images."""
    if kind == "image":
        files = files.filter(pc.invert(pc.is_in(files["image_id"], pc.list_flatten(judged))))
    numbered = files.append_column("position", pa.array(np.arange(len(files))))
    firsts = numbered.group_by(["image_id", "prompt"] if kind == "pair" else ["image_id"]).aggregate(
        [("position", "min")]
    )
    return files.take(firsts["position_min"].sort())

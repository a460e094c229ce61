"""`label_next`: the images, or pairs of them, whose labels would teach the model most, and questions to ask again."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import ConfigError, suggest
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.stages.image_scores import files_and_prompts
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.review_queue import OPEN_TABLE
from curation_pipeline.stages.reward_checkpoint import has_model
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import LABEL_NEXT, OPEN_QUESTIONS
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.reward.tasks import Task

_REPEATS = 0.25  # of the budget, where questions are already put to several people
_ANSWERS_FOR_REPEATS = 1.2  # for each question


def label_next(
    learning: Learning, raw_images: Output, checkpoint: Output, review_queue: Output | None = None
) -> Output:
    settings = learning.run.config.label_next.model_dump()
    depends_on: list[object] = [
        learning.version,
        learning.judgements.version,
        raw_images.version,
        checkpoint.version,
        settings,
    ]
    depends_on.append(review_queue and review_queue.checksums.get(f"{OPEN_TABLE}.parquet"))
    return learning.run.reuse_or_compute(
        "label_next", depends_on, lambda: _compute(learning, raw_images, checkpoint, review_queue)
    )


def _compute(learning: Learning, raw_images: Output, stored: Output, review_queue: Output | None) -> Result:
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
    files = files_and_prompts(learning, raw_images)
    across = kind == "pair" and _pairs_cross_prompts(settings.pairs, files, task)
    files = _candidates(files, judged, "image" if across else kind, new_only=kind == "image")
    checkpoint = Checkpoint.load(stored.folder) if task and has_model(stored) else None
    if checkpoint and checkpoint.base:
        checkpoint = None  # its heads read other features than those that the advice is worked out in
    advisor = Advisor(bench.embeddings, task, checkpoint, prompts=bench.prompts, seed=config.seed)
    items = Items.of(files["image_id"].to_pylist(), [None] * len(files) if across else files["prompt"].to_pylist())
    share = _share_of_repeats(settings.repeats, task)
    again = _open_questions(review_queue, aspect, kind)[: settings.budget if share else 0]
    room = settings.budget - min(len(again), round(share * settings.budget))
    chosen, gains = (advisor.pairs if kind == "pair" else advisor.images)(items, room)
    rows = [
        {
            "kind": kind,
            "aspect": aspect,
            "image_ids": files["image_id"].take(picks).to_pylist(),
            "paths": files["path"].take(picks).to_pylist(),
            "prompt": prompts.pop() if len(prompts := set(files["prompt"].take(picks).to_pylist())) == 1 else None,
            "gain": gain,
            "answers": 0,
        }
        for picks, gain in zip(chosen, gains.tolist(), strict=True)
    ]
    repeats = again[: settings.budget - len(rows)].to_pylist()
    rows += [row | {"kind": "image"} if kind == "image" else row for row in repeats]
    metadata: dict[str, object] = {"candidate_images": len(files), "repeats": len(repeats)}
    if not rows:
        more = "" if share else " Set label_next.repeats to ask for second opinions."
        metadata = {"note": f"Every {kind} already has a label for '{aspect}'.{more}"}
    table = pa.Table.from_pylist([row | {"rank": rank} for rank, row in enumerate(rows, 1)], LABEL_NEXT)
    return Result(table, metadata, preview=table.drop_columns("image_ids"))


def _pairs_cross_prompts(setting: str, files: pa.Table, task: "Task | None") -> bool:
    """By default, where no two images share a prompt, or where the comparisons so far have none."""
    if setting != "auto":
        return setting == "any"
    by_prompt = files.group_by("prompt").aggregate([("image_id", "count_distinct")])["image_id_count_distinct"]
    prompts = task.prompt[task.sizes > 1] if task else np.zeros(0)
    return (pc.max(by_prompt).as_py() or 0) < 2 or bool((prompts < 0).sum() > len(prompts) / 2)


def _share_of_repeats(setting: float | None, task: "Task | None") -> float:
    if setting is not None or task is None:
        return setting or 0.0
    return _REPEATS if len(task.question) >= _ANSWERS_FOR_REPEATS * (task.question.max() + 1) else 0.0


def _open_questions(review_queue: Output | None, aspect: str, kind: str) -> pa.Table:
    table = review_queue.table_or_empty(OPEN_TABLE, OPEN_QUESTIONS) if review_queue else OPEN_QUESTIONS.empty_table()
    single = pc.list_value_length(pc.field("image_ids")) == 1
    return table.filter((pc.field("aspect") == aspect) & (single if kind == "image" else ~single))


def _task(learning: Learning) -> "Task | None":
    """The named aspect's, or the first. None before any label."""
    tasks, aspect = [learner.task for learner in learning.bench.learners], learning.run.config.label_next.aspect
    if aspect and tasks and aspect not in (known := {entry.aspect for entry in learning.run.config.feedback}):
        raise ConfigError(f"label_next.aspect: there is no aspect '{aspect}'. {suggest(aspect, known)}")
    own = [task for task in tasks if task.aspect == (aspect or tasks[0].aspect)]
    return min(own, key=lambda task: (task.head != SCORE, task.head == REGIONS), default=None)


def _candidates(files: pa.Table, judged: pa.ChunkedArray, kind: str, *, new_only: bool) -> pa.Table:
    """One file of each image, or for pairs of each image and prompt. A new pair may join two judged images."""
    if new_only:
        files = files.filter(pc.invert(pc.is_in(files["image_id"], pc.list_flatten(judged))))
    numbered = files.append_column("position", pa.array(np.arange(len(files))))
    firsts = numbered.group_by(["image_id", "prompt"] if kind == "pair" else ["image_id"]).aggregate(
        [("position", "min")]
    )
    return files.take(firsts["position_min"].sort())

"""The table `label_next`: the images or pairs whose labels would teach the model most, and questions to ask again."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError, did_you_mean
from curation_pipeline.core.store.schemas import LABEL_NEXT_SCHEMA, OPEN_QUESTIONS_SCHEMA, OPEN_QUESTIONS_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.entries import expected_head
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.label_next.chooser import QuestionChooser, count_pairs, most_candidates
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.aspects import default_aspect, score_meanings
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import trainable
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_REPEATS = 0.25  # of the budget, where questions are already put to several people
_ANSWERS_FOR_REPEATS = 1.2  # for each question


def task_to_ask_about(
    learners: Sequence[Learner], config: ProjectConfig, checkpoint: Checkpoint | None = None
) -> Task | None:
    """Returns the task of the aspect that the settings name, or of the default one. None before it has any label."""
    tasks, aspect = [learner.task for learner in trainable(learners)], config.label_next.aspect
    known = {entry.aspect for entry in config.feedback} | {learner.task.aspect for learner in learners}
    if aspect and tasks and aspect not in known:
        raise ConfigError(f"label_next.aspect: there is no aspect '{aspect}'. {did_you_mean(aspect, known)}")
    if tasks and not aspect:
        meanings = score_meanings((task.aspect, task.head) for task in tasks)
        # A pinned or a given checkpoint may have its aspects in another order than the project file.
        in_use = {name: meanings[name] for name in checkpoint.aspects if name in meanings} if checkpoint else {}
        aspect = default_aspect(in_use | meanings)
    of_aspect = [task for task in tasks if task.aspect == aspect]
    return min(of_aspect, key=lambda task: (task.head != SCORE, task.head == REGIONS), default=None)


def aspect_without_labels(config: ProjectConfig, checkpoint: Checkpoint | None) -> str:
    """Returns the aspect to ask about while there is no task to teach."""
    if config.label_next.aspect:
        return config.label_next.aspect
    if checkpoint:
        return checkpoint.aspects[0]
    if config.feedback:
        return default_aspect(score_meanings((entry.aspect, expected_head(entry)) for entry in config.feedback))
    return "reward"


def checkpoint_if_same_encoder(checkpoint: Checkpoint | None, encoder: EncoderInfo) -> Checkpoint | None:
    """Not one whose heads read other features than the `encoder`'s, in which the advice is worked out."""
    return checkpoint if checkpoint and checkpoint.encoder.same_as(encoder) else None


def label_next_table(
    chooser: QuestionChooser,
    aspect: str,
    files: pa.Table,
    judgements: Judgements,
    review_queue: Output,
    config: ProjectConfig,
) -> Tables:
    """`files` has every usable file under each of its prompts."""
    settings, task = config.label_next, chooser.task
    only_compares = task is not None and all(source.kind.compares for source in task.sources)
    kind = settings.kind if settings.kind != "auto" else "pair" if only_compares else "image"
    if kind == "pair" and task and task.head != SCORE:
        raise ConfigError(
            f"label_next.kind is 'pair', but '{aspect}' has no score that pairs could teach. Use 'image'."
        )
    across = kind == "pair" and _pairs_cross_prompts(settings.pairs, files, task)
    if kind == "image":  # a new pair, in contrast, may join two judged images
        judged = judgements.table(["aspect", "status", "image_ids"])
        judged = judged.filter((pc.field("aspect") == aspect) & pc.field("status").isin([OK, SET_ASIDE]))
        files = files.filter(pc.invert(pc.is_in(files["image_id"], pc.list_flatten(judged["image_ids"]))))
    files = _first_of_each(files, ["image_id", "prompt"] if kind == "pair" and not across else ["image_id"])
    items = Items(
        pack_ids(files["image_id"]), *factorise(pa.nulls(len(files), pa.string()) if across else files["prompt"])
    )
    share = _share_of_repeats(settings.repeats, task)
    again = _open_questions(review_queue, aspect, kind)[: settings.budget if share else 0]
    room = settings.budget - min(len(again), round(share * settings.budget))
    chosen, gains = (chooser.pairs if kind == "pair" else chooser.images)(items, room)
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
    possible = count_pairs(items.prompt) if kind == "pair" else len(items)
    if room and possible > (drawn := most_candidates(room)):
        metadata["note"] = f"New {kind}s were sought among {drawn:,} drawn at random from {possible:,}."
    elif not rows:
        more = "" if share else " Set label_next.repeats to ask for second opinions."
        metadata = {"note": f"Every {kind} already has a label for '{aspect}'.{more}"}
    table = pa.Table.from_pylist([row | {"rank": rank} for rank, row in enumerate(rows, 1)], LABEL_NEXT_SCHEMA)
    return Tables(table, metadata=metadata, preview=table.drop_columns("image_ids"))


def _pairs_cross_prompts(setting: str, files: pa.Table, task: Task | None) -> bool:
    """By default, where no two images share a prompt, or where the comparisons so far have none."""
    if setting != "auto":
        return setting == "any"
    by_prompt = files.group_by("prompt").aggregate([("image_id", "count_distinct")])["image_id_count_distinct"]
    prompts = task.prompt[task.sizes > 1] if task else np.zeros(0)
    return (pc.max(by_prompt).as_py() or 0) < 2 or bool((prompts < 0).sum() > len(prompts) / 2)


def _share_of_repeats(setting: float | None, task: Task | None) -> float:
    if setting is not None or task is None:
        return setting or 0.0
    return _REPEATS if len(task.questions.of_row) >= _ANSWERS_FOR_REPEATS * (task.questions.of_row.max() + 1) else 0.0


def _open_questions(review_queue: Output, aspect: str, kind: str) -> pa.Table:
    table = review_queue.table_or_empty(OPEN_QUESTIONS_TABLE, OPEN_QUESTIONS_SCHEMA)
    single = pc.list_value_length(pc.field("image_ids")) == 1
    return table.filter((pc.field("aspect") == aspect) & (single if kind == "image" else ~single))


def _first_of_each(files: pa.Table, keys: list[str]) -> pa.Table:
    numbered = files.select(keys).append_column("position", pa.array(np.arange(len(files))))
    return files.take(numbered.group_by(keys).aggregate([("position", "min")])["position_min"].sort())

"""Builds the table `label_next`: the new images or pairs that would teach the model most, then those to ask again.

An *aspect* is what is asked about the images, such as quality. A *task* holds the judgements of one aspect that one
head learns from, and a *learner* is a task with its features. A *question* is an image or a pair to label, and a
*repeat* is one that has answers but needs another. An *item* is an image under a prompt.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.schemas import LABEL_NEXT_SCHEMA, OPEN_QUESTIONS_SCHEMA, OPEN_QUESTIONS_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.feedback.arrays import any_in_list
from curation_pipeline.feedback.entries import expected_head
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS, SCORE
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.label_next.candidates import count_pairs, max_candidates
from curation_pipeline.mining.label_next.chooser import QuestionChooser
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.aspects import default_aspect, score_meanings
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import trainable
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task

_PRECEDENCE_BY_HEAD = {SCORE: 0, CLASSES: 1, REGIONS: 2}
# By default, this share of the budget is for repeats where questions already have so many answers on average.
_DEFAULT_REPEAT_SHARE = 0.25
_MIN_MEAN_ANSWERS_FOR_REPEATS = 1.2


def task_to_ask_about(
    learners: Sequence[Learner], config: ProjectConfig, checkpoint: Checkpoint | None = None
) -> Task | None:
    """Returns the task of the aspect that `label_next.aspect` names, or of the default one. None if it has no labels.

    Of an aspect's several tasks, the one with a score comes first, then classes, then masks. Raises ConfigError if the
    project has no aspect of that name.
    """
    tasks = [learner.task for learner in trainable(learners)]
    if not tasks:
        return None
    aspect = config.label_next.aspect
    known_aspects = {entry.aspect for entry in config.feedback} | {learner.task.aspect for learner in learners}
    if not aspect:
        aspect = _default_aspect(tasks, checkpoint)
    elif aspect not in known_aspects:
        raise ConfigError(f"label_next.aspect: there is no aspect '{aspect}'. {did_you_mean(aspect, known_aspects)}")
    aspect_tasks = [task for task in tasks if task.aspect == aspect]
    return min(aspect_tasks, key=lambda task: _PRECEDENCE_BY_HEAD[task.head], default=None)


def _default_aspect(tasks: Sequence[Task], checkpoint: Checkpoint | None) -> str:
    """Returns the first of the tasks' aspects whose score says how good an image is, or else the very first.

    The checkpoint's order of aspects counts first. An older checkpoint, or another project's, may have them in another
    order than the project file.
    """
    meanings = score_meanings((task.aspect, task.head) for task in tasks)
    checkpoint_aspects = checkpoint.aspects if checkpoint else ()
    in_checkpoint_order = {aspect: meanings[aspect] for aspect in checkpoint_aspects if aspect in meanings}
    return default_aspect(in_checkpoint_order | meanings)


def aspect_without_labels(config: ProjectConfig, checkpoint: Checkpoint | None) -> str:
    """Returns the aspect to ask about while it has no labels: by the settings, the checkpoint, or the feedback."""
    if config.label_next.aspect:
        return config.label_next.aspect
    if checkpoint:
        return checkpoint.aspects[0]
    if config.feedback:
        return default_aspect(score_meanings((entry.aspect, expected_head(entry)) for entry in config.feedback))
    return "reward"


def checkpoint_if_same_encoder(checkpoint: Checkpoint | None, encoder: EncoderInfo) -> Checkpoint | None:
    """Returns the checkpoint if it has this encoder, so that its heads can guide the choice of questions. Else None."""
    return checkpoint if checkpoint and checkpoint.encoder.same_as(encoder) else None


def label_next_table(
    chooser: QuestionChooser,
    aspect: str,
    files: pa.Table,
    judgements: Judgements,
    review_queue: Output,
    config: ProjectConfig,
) -> Tables:
    """Returns the table, with a row for each question to ask, in order, up to `label_next.budget`.

    A new question's `gain` is the share of the model's uncertainty among the candidates that its answer would remove.

    Args:
        chooser: Chooses the new questions.
        aspect: What they are to ask.
        files: The `image_id`, `path` and `prompt` of every usable file, once under each of its prompts.
        judgements: What has been answered so far.
        review_queue: The output beside which the questions that need another answer are stored.
        config: The project's settings.
    """
    settings = config.label_next
    task = chooser.task
    kind = _question_kind(settings.kind, task, aspect)
    if kind == "image":
        files, items = _unlabelled_images(files, judgements, aspect)
    else:
        files, items = _images_to_pair(files, _pairs_cross_prompts(settings.pairs, files, task))

    repeat_share = _repeat_share(settings.repeats, task)
    open_questions = _open_questions(review_queue, aspect, kind)
    is_about_departed = any_in_list(open_questions["image_ids"], judgements.departed["image_id"])
    open_questions = open_questions.filter(~is_about_departed)[: settings.budget if repeat_share else 0]
    new_budget = settings.budget - min(len(open_questions), round(repeat_share * settings.budget))
    choose = chooser.choose_images if kind == "image" else chooser.choose_pairs
    chosen, gains = choose(items, new_budget)
    rows = [
        {"kind": kind, "aspect": aspect, "gain": gain, "answers": 0} | _image_columns(files, question)
        for question, gain in zip(chosen, gains.tolist(), strict=True)
    ]
    # Repeats also get whatever part of the budget the new questions leave.
    repeats = open_questions[: settings.budget - len(rows)].to_pylist()
    rows += [repeat | {"kind": "image"} if kind == "image" else repeat for repeat in repeats]

    metadata: dict[str, object] = {"candidate_images": len(files), "repeats": len(repeats)}
    possible_count = len(items) if kind == "image" else count_pairs(items.prompt)
    drawn_count = max_candidates(new_budget)
    if new_budget and possible_count > drawn_count:
        metadata["note"] = f"New {kind}s were sought among {drawn_count:,} drawn at random from {possible_count:,}."
    elif not rows:
        advice = "" if repeat_share else " Set label_next.repeats to ask for second opinions."
        metadata = {"note": f"Every {kind} already has a label for '{aspect}'.{advice}"}
    table = pa.Table.from_pylist([row | {"rank": rank} for rank, row in enumerate(rows, 1)], LABEL_NEXT_SCHEMA)
    return Tables(table, metadata=metadata, preview=table.drop_columns("image_ids"))


def _question_kind(setting: str, task: Task | None, aspect: str) -> str:
    """Returns "image" or "pair". For the setting "auto" it is "pair" where the aspect has only comparisons so far.

    Raises ConfigError for "pair" if the task has classes or masks in place of a score.
    """
    kind = setting
    if setting == "auto":
        has_only_comparisons = task is not None and all(source.kind.compares for source in task.sources)
        kind = "pair" if has_only_comparisons else "image"
    if kind == "pair" and task and task.head != SCORE:
        raise ConfigError(
            f"label_next.kind is 'pair', but '{aspect}' has no score that pairs could teach. Use 'image'."
        )
    return kind


def _unlabelled_images(files: pa.Table, judgements: Judgements, aspect: str) -> tuple[pa.Table, Items]:
    """Returns one file for each image that has no judgement of the aspect, and those as items under their prompts."""
    judged = judgements.table(["aspect", "status", "image_ids"])
    judged = judged.filter((pc.field("aspect") == aspect) & pc.field("status").isin([OK, SET_ASIDE]))
    files = files.filter(pc.invert(pc.is_in(files["image_id"], pc.list_flatten(judged["image_ids"]))))
    files = _first_of_each(files, ["image_id"])
    return files, Items(pack_ids(files["image_id"]), *factorise(files["prompt"]))


def _images_to_pair(files: pa.Table, crosses_prompts: bool) -> tuple[pa.Table, Items]:
    """Returns one file for each item that may be in a pair, and those items. A new pair may join two judged images.

    Where pairs cross prompts, the items have no prompt, so that any may meet any other.
    """
    if crosses_prompts:
        files = _first_of_each(files, ["image_id"])
        prompts = pa.nulls(len(files), pa.string())
    else:
        files = _first_of_each(files, ["image_id", "prompt"])
        prompts = files["prompt"]
    return files, Items(pack_ids(files["image_id"]), *factorise(prompts))


def _image_columns(files: pa.Table, question: np.ndarray) -> dict[str, Any]:
    """Returns the ids and paths of a question's one or two rows of `files`, and their prompt if they share one."""
    prompts = set(files["prompt"].take(question).to_pylist())
    return {
        "image_ids": files["image_id"].take(question).to_pylist(),
        "paths": files["path"].take(question).to_pylist(),
        "prompt": prompts.pop() if len(prompts) == 1 else None,
    }


def _pairs_cross_prompts(setting: str, files: pa.Table, task: Task | None) -> bool:
    """Returns whether a pair may join images of different prompts, under the setting `label_next.pairs`.

    For "auto" it may where no two images share a prompt, or where most comparisons so far have no prompt.
    """
    if setting != "auto":
        return setting == "any"
    images_by_prompt = files.group_by("prompt").aggregate([("image_id", "count_distinct")])["image_id_count_distinct"]
    if (pc.max(images_by_prompt).as_py() or 0) < 2:
        return True
    comparison_prompts = task.prompt[task.sizes > 1] if task else np.zeros(0)
    return bool((comparison_prompts < 0).sum() > len(comparison_prompts) / 2)


def _repeat_share(setting: float | None, task: Task | None) -> float:
    """Returns the share of the budget that is for questions with answers: `label_next.repeats`, or its default."""
    if setting is not None:
        return setting
    if task is None:
        return 0.0
    question_count = task.questions.of_row.max() + 1
    asks_several_people = len(task.questions.of_row) >= _MIN_MEAN_ANSWERS_FOR_REPEATS * question_count
    return _DEFAULT_REPEAT_SHARE if asks_several_people else 0.0


def _open_questions(review_queue: Output, aspect: str, kind: str) -> pa.Table:
    """Returns the aspect's questions that need another answer: those of one image, or for "pair" those of several."""
    table = review_queue.table_or_empty(OPEN_QUESTIONS_TABLE, OPEN_QUESTIONS_SCHEMA)
    has_one_image = pc.list_value_length(pc.field("image_ids")) == 1
    return table.filter((pc.field("aspect") == aspect) & (has_one_image if kind == "image" else ~has_one_image))


def _first_of_each(files: pa.Table, key_columns: list[str]) -> pa.Table:
    """Returns the first row for each distinct value of the key columns, in the table's order."""
    numbered = files.select(key_columns).append_column("position", pa.array(np.arange(len(files))))
    first_positions = numbered.group_by(key_columns).aggregate([("position", "min")])["position_min"]
    return files.take(first_positions.sort())

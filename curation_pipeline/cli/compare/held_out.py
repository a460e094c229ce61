"""Scorers against a project's feedback, on the same rows, none of which any of them was trained on."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.scorers import Model, Scorer
from curation_pipeline.cli.compare.standings import Estimate, Outcome, Standings
from curation_pipeline.core.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.evaluation.headlines import METRIC_NAMES
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet, outside_scorer_set
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.task import Task

ALL = "all"
_RESAMPLES = 1000
_FEW_IMAGES = 30


def compare_scorers(
    study: ProjectData, scorers: Sequence[Scorer], split: str, aspect: str | None, *, seen_images: bool
) -> Outcome:
    """With `seen_images`, a new comparison of images that were trained on counts as held out."""
    if not study.tasks:
        raise InputError("This project has no feedback to compare them on. To rank generators, give --by or folders.")
    if aspect and aspect not in (known := {task.aspect for task in study.tasks}):
        raise ConfigError(f"The feedback has no aspect '{aspect}'. {did_you_mean(aspect, known)}")
    for model in (scorer for scorer in scorers if isinstance(scorer, Model)):
        model.seen = study.with_versions(model.seen, model.folder)
    outcome = Outcome()
    for task in (task for task in study.tasks if aspect in (None, task.aspect)):
        _compare_on(task, study, scorers, split, seen_images, outcome)
    if not outcome.standings:
        raise InputError(" ".join(["There is nothing to compare them on.", *dict.fromkeys(outcome.notes)]))
    for scorer in scorers:
        outcome.notes += scorer.notes()
        if scorer.seen is None:
            outcome.notes.append(
                f"What {scorer.name} was trained on is not known. If on these images, it is flattered."
            )
    if split != TEST and any(isinstance(scorer, Model) for scorer in scorers):
        outcome.notes.append("A project's validation rows help to choose its checkpoints, which may flatter those.")
    return outcome


def _compare_on(
    task: Task, study: ProjectData, scorers: Sequence[Scorer], split: str, seen_images: bool, outcome: Outcome
) -> None:
    able = [scorer for scorer in scorers if scorer.can_answer(study, task)]
    what = task.aspect if task.head == SCORE else f"the {task.head} of {task.aspect}"
    for unable in (own for own in scorers if own not in able):
        outcome.notes.append(f"There is no figure of {unable.name} for {what}.")
        if task.head == SCORE and unable.aspects and not any(unable.can_answer(study, other) for other in study.tasks):
            outcome.notes.append(
                f"Its aspects are {', '.join(unable.aspects)}. If one of them means the same, give this project's "
                "feedback that name under 'aspect', and run the project again."
            )
    if len(able) < min(2, len(scorers)):
        return
    rows = task.without_outliers(np.arange(len(task.source)) if split == ALL else task.rows_of(split))
    if not len(rows):
        outcome.notes.append(f"For {what}, the split {split} is empty. Try --split {ALL}.")
        return
    refused = {scorer.name: _trained_rows(task, scorer, seen_images) for scorer in able}
    kept = rows[~np.any(list(refused.values()), 0)[rows]]
    outputs = {scorer.name: scorer.outputs(study, task, kept) for scorer in able} if len(kept) else {}
    unscored = {name: task.any_entry(np.isnan(own).any((1, 2))) for name, own in outputs.items()}
    for source, own in split_by_source(task, rows):
        notes, usable = _left_out(own, refused, unscored, seen_images)
        if len(usable):
            one_pool = study.judgements.output.metadata["splits_share_images"]
            eval_set = outside_scorer_set(task, split, usable, _RESAMPLES, one_pool)
            notes += _stand_ins(study, task, able)
            outcome.standings.append(_standings(eval_set, {n: np.nan_to_num(v) for n, v in outputs.items()}, notes))
            continue
        outcome.notes += [f"For {what}, no row of {task.sources[source].name} is left.", *notes]
        if task.sources[source].kind.compares and not seen_images:
            outcome.notes.append("--seen-images allows new votes on images that were trained on.")


def _trained_rows(task: Task, scorer: Scorer, seen_images: bool) -> np.ndarray:
    if scorer.seen is None:
        return np.zeros(len(task.source), bool)
    by_image = task.any_entry(scorer.seen.has_pictures(task))
    return np.where(task.sizes > 1, scorer.seen.has_rows(task), by_image) if seen_images else by_image


def _left_out(
    rows: np.ndarray, refused: dict[str, np.ndarray], unscored: dict[str, np.ndarray], seen_images: bool
) -> tuple[list[str], np.ndarray]:
    """Why rows are left out for everyone, and the rows that remain. Each row is counted once."""
    notes, total = [], len(rows)
    trained = "the same judgements" if seen_images else "their images, or other versions of them"
    for reasons, why in ((refused, f"was trained on {trained}"), (unscored, "has no score for them")):
        for name, out in reasons.items():
            if count := int(out[rows].sum()):
                notes.append(f"Left out for all: {count:,} of {counted(total, 'row')}, since {name} {why}.")
                rows = rows[~out[rows]]
    return notes, rows


def _stand_ins(study: ProjectData, task: Task, scorers: Sequence[Scorer]) -> list[str]:
    known = [own.aspect for own in study.tasks]
    used = {own.name: own.aspect_for(task.aspect, known) for own in scorers if task.head == SCORE}
    return [f"For {name}, this is its score for {own}." for name, own in used.items() if own and own != task.aspect]


def _standings(eval_set: EvaluationSet, outputs: dict[str, np.ndarray], notes: list[str]) -> Standings:
    figures = {name: Estimate(*eval_set.headline_figure([own])[1:]) for name, own in outputs.items()}
    figures = dict(sorted(figures.items(), key=lambda pair: -(pair[1].value or 0.0)))
    leads = {(a, b): Estimate(*eval_set.lead([outputs[b]], [outputs[a]])[1:]) for a, b in combinations(figures, 2)}
    for name, own in figures.items():
        if own.value is None:
            why = "there is one image" if eval_set.image_count < 2 else "its scores, or the labels, are all alike here"
            notes.append(f"The figure of {name} is undefined: {why}.")
            leads |= {pair: Estimate(None, None, None, own.n) for pair in leads if name in pair}
        elif eval_set.task.head == SCORE and own.high is not None and own.high < eval_set.chance:
            advice = "" if ":-" in name else " For a file in which lower is better, write FILE:-COLUMN."
            notes.append(f"The order of {name} is backwards.{advice}")
    if eval_set.image_count < _FEW_IMAGES and eval_set.split != ALL:
        notes.append(f"So few images show only large differences. --split {ALL} takes all that none was trained on.")
    source, metric = (
        eval_set.task.sources[eval_set.source].name,
        METRIC_NAMES.get(eval_set.headline_metric, eval_set.headline_metric),
    )
    split = {TEST: " of the test split", VAL: " of the validation split"}.get(eval_set.split, "")
    basis = f"{counted(len(eval_set.rows), 'row')}{split}, with {counted(eval_set.image_count, 'image')}"
    title = f"{eval_set.task.aspect}, {source}: {metric}, on {basis}. Chance gives {eval_set.chance:z.2f}."
    return Standings(eval_set.task.aspect, f"{eval_set.headline_metric} on {source}", title, figures, leads, notes)

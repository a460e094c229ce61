"""Testing scorers on a project's feedback: all on the same rows, none of which any of them was trained on.

A *scorer* is a checkpoint, or a table of another tool's scores. A *task* holds the judgements of one *aspect* (what is
judged, such as quality) that one *head* predicts: a score, classes or marked regions. Each judgement is a *row*, given
as an index into the task, and each image of a row is an *entry*. A row's *source* is the file of feedback that it came
from. A *figure* is a measured metric, and a *lead* is the difference between two scorers' figures.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.scorers import CheckpointScorer, Scorer
from curation_pipeline.cli.compare.standings import Comparison, Estimate, Standings
from curation_pipeline.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.evaluation.headlines import METRIC_NAMES
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.reward.figures.evaluation_set import EvaluationSet, outside_scorer_set
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.tasks.task import Task

_ALL_SPLITS = "all"
_BOOTSTRAP_RESAMPLES = 1000
_FEW_IMAGES = 30


def compare_scorers(
    project: ProjectData, scorers: Sequence[Scorer], split: str, aspect: str | None, *, seen_images: bool
) -> Comparison:
    """Ranks the scorers by how well they predict the feedback, once for each aspect, head and source of feedback.

    It raises InputError if there is no feedback or no ranking can be made, and ConfigError for an unknown aspect.

    Args:
        project: Has the feedback.
        scorers: Those to rank. Each checkpoint's `trained_on` is widened in place, to copies and crops of its images.
        split: The rows to test on: "test", "val" or "all".
        aspect: The only aspect to test on, or None for all.
        seen_images: Whether a new comparison between images that a scorer was trained on counts as held out.
    """
    if not project.tasks:
        raise InputError("This project has no feedback to compare them on. To rank generators, give --by or folders.")
    if aspect and aspect not in project.aspects:
        raise ConfigError(f"The feedback has no aspect '{aspect}'. {did_you_mean(aspect, project.aspects)}")
    checkpoints = [scorer for scorer in scorers if isinstance(scorer, CheckpointScorer)]
    for checkpoint in checkpoints:
        checkpoint.trained_on = project.with_other_versions(checkpoint.trained_on, checkpoint.folder)

    comparison = Comparison()
    for task in project.tasks:
        if aspect in (None, task.aspect):
            of_task = _compare_on_task(task, project, scorers, split, seen_images=seen_images)
            comparison.standings += of_task.standings
            comparison.notes += of_task.notes
    if not comparison.standings:
        distinct_notes = dict.fromkeys(comparison.notes)
        raise InputError(" ".join(["There is nothing to compare them on.", *distinct_notes]))

    for scorer in scorers:
        comparison.notes += scorer.notes()
        if scorer.trained_on is None:
            comparison.notes.append(
                f"What {scorer.name} was trained on is not known. If it saw these images, its figure may be too high."
            )
    if project.judgements.is_about_departed.any():
        comparison.notes.append("Answers about deleted or changed images are left out, since a scorer may need pixels.")
    if split != TEST and checkpoints:
        comparison.notes.append("A project's validation rows help to choose its checkpoints, which may flatter those.")
    return comparison


def _compare_on_task(
    task: Task, project: ProjectData, all_scorers: Sequence[Scorer], split: str, *, seen_images: bool
) -> Comparison:
    """Returns a ranking for each of the task's sources that has rows to test on, and notes on why others have none.

    There is no ranking if several scorers were given and fewer than two of them can predict the task.
    """
    comparison = Comparison()
    scorers = []
    for scorer in all_scorers:
        if scorer.can_predict(project, task):
            scorers.append(scorer)
        else:
            comparison.notes += _notes_on_missing_figure(scorer, project, task)
    if len(scorers) < min(2, len(all_scorers)):
        return comparison
    rows_of_split = np.arange(len(task.source)) if split == _ALL_SPLITS else task.rows_of(split)
    rows = task.without_outliers(rows_of_split)
    if not len(rows):
        comparison.notes.append(f"For {_subject(task)}, the split {split} is empty. Try --split {_ALL_SPLITS}.")
        return comparison

    was_trained_on = {scorer.name: _rows_trained_on(task, scorer, seen_images=seen_images) for scorer in scorers}
    any_was_trained_on = np.any(list(was_trained_on.values()), axis=0)
    unseen_rows = rows[~any_was_trained_on[rows]]
    outputs = {}
    lacks_score = {}
    if len(unseen_rows):
        for scorer in scorers:
            predicted = scorer.predict(project, task, unseen_rows)
            lacks_score[scorer.name] = task.any_entry(np.isnan(predicted).any((1, 2)))
            outputs[scorer.name] = np.nan_to_num(predicted)

    for source, rows_of_source in split_by_source(task, rows):
        usable_rows, notes = _leave_out_rows(rows_of_source, was_trained_on, lacks_score, seen_images=seen_images)
        if len(usable_rows):
            splits_share_images = project.judgements.output.metadata["splits_share_images"]
            eval_set = outside_scorer_set(task, split, usable_rows, _BOOTSTRAP_RESAMPLES, splits_share_images)
            notes += _notes_on_other_aspects(project, task, scorers)
            comparison.standings.append(_rank_scorers(eval_set, outputs, notes))
        else:
            comparison.notes += [f"For {_subject(task)}, no row of {task.sources[source].name} is left.", *notes]
            if task.sources[source].kind.compares and not seen_images:
                comparison.notes.append("--seen-images allows new votes on images that were trained on.")
    return comparison


def _subject(task: Task) -> str:
    """Returns what a task predicts, as in "quality" or "the classes of tone"."""
    return task.aspect if task.head == SCORE else f"the {task.head} of {task.aspect}"


def _notes_on_missing_figure(scorer: Scorer, project: ProjectData, task: Task) -> Iterator[str]:
    """Yields a note that a scorer cannot be tested on this task.

    If the task is a score and the scorer fits none of the project's tasks, a second note says how to match the aspects.
    """
    yield f"There is no figure of {scorer.name} for {_subject(task)}."
    if task.head != SCORE or not scorer.aspects:
        return
    if not any(scorer.can_predict(project, other) for other in project.tasks):
        yield (
            f"Its aspects are {', '.join(scorer.aspects)}. If one of them means the same, give this project's "
            "feedback that name under 'aspect', and run the project again."
        )


def _rows_trained_on(task: Task, scorer: Scorer, *, seen_images: bool) -> np.ndarray:
    """Returns [rows]: whether the scorer was trained on one of the row's images, or on a copy or crop of it.

    With `seen_images`, a comparison counts only if the scorer was trained on those same images together. If its
    training data is not known, no row counts.
    """
    if scorer.trained_on is None:
        return np.zeros(len(task.source), bool)
    has_seen_image = task.any_entry(scorer.trained_on.has_pictures(task))
    if not seen_images:
        return has_seen_image
    is_comparison = task.sizes > 1
    return np.where(is_comparison, scorer.trained_on.has_rows(task), has_seen_image)


def _leave_out_rows(
    rows: np.ndarray,
    was_trained_on: Mapping[str, np.ndarray],
    lacks_score: Mapping[str, np.ndarray],
    *,
    seen_images: bool,
) -> tuple[np.ndarray, list[str]]:
    """Returns the rows that every scorer can be tested on, and notes that count each of the others once, by reason.

    The two mappings have a boolean for each of the task's rows, by the name of the scorer.
    """
    training_data = "the same judgements" if seen_images else "their images, or other versions of them"
    exclusions = {f"{name} was trained on {training_data}": flags for name, flags in was_trained_on.items()}
    exclusions |= {f"{name} has no score for them": flags for name, flags in lacks_score.items()}
    all_rows = counted(len(rows), "row")
    notes = []
    for reason, is_excluded in exclusions.items():
        excluded_count = int(is_excluded[rows].sum())
        if excluded_count:
            notes.append(f"Left out for all: {excluded_count:,} of {all_rows}, since {reason}.")
            rows = rows[~is_excluded[rows]]
    return rows, notes


def _notes_on_other_aspects(project: ProjectData, task: Task, scorers: Sequence[Scorer]) -> Iterator[str]:
    """Yields a note for each scorer whose score for an aspect of another name is being tested."""
    if task.head != SCORE:
        return
    for scorer in scorers:
        aspect = scorer.aspect_for(task.aspect, project.aspects)
        if aspect and aspect != task.aspect:
            yield f"For {scorer.name}, this is its score for {aspect}."


def _rank_scorers(eval_set: EvaluationSet, outputs: Mapping[str, np.ndarray], notes: Sequence[str]) -> Standings:
    """Ranks scorers by the main metric on held-out rows of one source, with a paired interval for each lead.

    Args:
        eval_set: The rows, and how they are resampled.
        outputs: By the scorer's name, its predictions [entries, slots, outputs] for the whole task. An image has one
            slot, or for a mask one for each patch.
        notes: Sentences to print below the ranking.
    """
    figures = {}
    for name, predicted in outputs.items():
        figure = eval_set.headline_figure([predicted])
        figures[name] = Estimate(figure.value, figure.low, figure.high, figure.n)
    best_first = sorted(figures, key=lambda name: -(figures[name].value or 0.0))
    figures = {name: figures[name] for name in best_first}

    leads = {}
    for ahead, behind in combinations(best_first, 2):
        lead = eval_set.lead([outputs[behind]], [outputs[ahead]])
        leads[ahead, behind] = Estimate(lead.value, lead.low, lead.high, lead.n)
    for name, estimate in figures.items():
        if estimate.value is None:
            leads |= {pair: Estimate(None, None, None, estimate.n) for pair in leads if name in pair}

    source = eval_set.task.sources[eval_set.source].name
    measure = f"{eval_set.headline_metric} on {source}"
    notes = [*notes, *_notes_on_figures(eval_set, figures)]
    return Standings(eval_set.task.aspect, measure, _title(eval_set, source), figures, leads, notes)


def _notes_on_figures(eval_set: EvaluationSet, figures: Mapping[str, Estimate]) -> Iterator[str]:
    """Yields a note for each figure that is undefined or clearly below chance, and one if there are few images."""
    for name, figure in figures.items():
        if figure.value is None:
            has_one_image = eval_set.image_count < 2
            reason = "there is one image" if has_one_image else "its scores, or the labels, are all alike here"
            yield f"The figure of {name} is undefined: {reason}."
        elif eval_set.task.head == SCORE and figure.high is not None and figure.high < eval_set.chance:
            is_turned_round = ":-" in name
            advice = "" if is_turned_round else " For a file in which lower is better, write FILE:-COLUMN."
            yield f"The order of {name} is backwards.{advice}"
    if eval_set.image_count < _FEW_IMAGES and eval_set.split != _ALL_SPLITS:
        yield f"So few images show only large differences. --split {_ALL_SPLITS} takes all that none was trained on."


def _title(eval_set: EvaluationSet, source: str) -> str:
    """Returns a ranking's first line: the aspect, the source, the metric, the rows, and what chance would give."""
    metric = METRIC_NAMES.get(eval_set.headline_metric, eval_set.headline_metric)
    of_split = {TEST: " of the test split", VAL: " of the validation split"}.get(eval_set.split, "")
    rows = f"{counted(len(eval_set.rows), 'row')}{of_split}, with {counted(eval_set.image_count, 'image')}"
    return f"{eval_set.task.aspect}, {source}: {metric}, on {rows}. Chance gives {eval_set.chance:z.2f}."

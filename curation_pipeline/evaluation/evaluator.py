"""Measuring a checkpoint, and all that it is compared with, as rows of the table `evaluation`.

A row is one *figure*: a metric's value with its interval. Its `arm` says whose figure it is: the checkpoint's, a bound
(`chance`, or the `ceiling` that the raters' disagreement sets), or that of a linear head trained on part of the data
(`all`, `subset`, `random` and others). A *task* is the judgements that one head learns from, and `Arms` holds those
linear heads for one task. An *evaluation set* is the held-out judgements of one source of feedback and one split.
Outputs are arrays [entries, slots, outputs]: a prediction for each image of each of a task's judgements. *Today* means
in the project's present judgements, which an older checkpoint may not have had.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.core.config.training import EvaluationSettings
from curation_pipeline.core.progress import counting
from curation_pipeline.evaluation.ceilings import SourceAnswers
from curation_pipeline.evaluation.evidence import EVIDENCE_PROTOCOL, evidence_figure
from curation_pipeline.evaluation.headlines import Row
from curation_pipeline.evaluation.held_out import HeldOutSets, LeakFreeSet, figure_rows, source_columns
from curation_pipeline.evaluation.retrieval import retrieval_figures
from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
from curation_pipeline.evaluation.slices import Slicer
from curation_pipeline.feedback.judgements import OTHER_ANSWERS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.arms import ARMS, Arms
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.figures.evaluation_set import CV, PLCC_MEANS, EvaluationSet, OutputsByHead
from curation_pipeline.reward.figures.intervals import Figure, bootstrap
from curation_pipeline.reward.figures.resampled import counted_mean
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import raters_of
from curation_pipeline.reward.tasks.agreement import agreement_between_raters
from curation_pipeline.reward.tasks.task import Task

_MAX_RESAMPLES_PER_SLICE = 100
_BASELINES_OF_ARM = {"subset": ("random", "all"), "cleaned": ("all",), "random": ("all",)}
_AGAINST_BRADLEY_TERRY = "against each image's Bradley-Terry score from all of the source's votes"
_AGAINST_MEAN_RATINGS = "against each image's mean rating; tied values share their mean rank"


class Evaluator:
    """Measures models on one project's held-out judgements.

    Attributes:
        tasks: The project's tasks.
        notes: Sentences for the user on what could not be measured. They gather as the methods are called.
    """

    def __init__(
        self,
        judgements: Judgements,
        learners: Sequence[Learner],
        arms: Sequence[Arms],
        vectors: CheckpointVectors,
        settings: EvaluationSettings,
    ) -> None:
        self.tasks = [learner.task for learner in learners]
        self.notes: set[str] = set()
        self._judgements = judgements
        self._vectors = vectors
        self._settings = settings
        self._arms_by_task = {of_task.learner.task.name: of_task for of_task in arms}
        self._held_out = HeldOutSets(judgements, self.tasks, arms, settings.bootstrap, self.notes)
        self._slicer = Slicer(judgements, self.notes)
        self._answers_by_source: dict[tuple[str, int], SourceAnswers] = {}

    def measure_checkpoint(
        self,
        checkpoint: Checkpoint,
        folder: Path,
        shortcuts: ShortcutFinder,
        slice_by: Sequence[str] = (),
        trained_on: TrainingSetKeys | None = None,
    ) -> list[Row]:
        """Returns the figures of a checkpoint that this project trained, with chance, the ceiling and the shortcut.

        Args:
            checkpoint: The model.
            folder: Where its files are.
            shortcuts: Finds the best guess at the labels from a fact that is not the picture.
            slice_by: Columns of the feedback to break the figures down by.
            trained_on: What it learned from, if that may differ from today's training rows. None of that tests it.
        """
        rows_by_task = [(task, np.union1d(task.rows_of(VAL), task.rows_of(TEST))) for task in self.tasks]
        table_rows: list[Row] = []
        for task, outputs in self._predictions(checkpoint, folder, rows_by_task):
            if trained_on is None:
                sets = self._held_out.for_todays_training(task)
            else:
                sets = self._held_out.for_earlier_training(task, trained_on)
            scored_sets = []
            for held_out in sets:
                is_cross_validated = held_out.eval_set.split == CV
                runs = self._cross_validated_outputs(checkpoint, task) if is_cross_validated else [outputs]
                if runs:
                    table_rows += self._model_rows("checkpoint", held_out, runs, slice_by)
                    scored_sets.append((held_out, runs[0]))
                if runs and is_cross_validated:
                    table_rows += self._evidence_rows(held_out)
                table_rows += self._chance_and_ceiling_rows(held_out)
            table_rows += _shortcut_rows(shortcuts, scored_sets)
        self._slicer.require_columns(slice_by, table_rows)
        return table_rows

    def measure_given_checkpoint(
        self,
        checkpoint: Checkpoint,
        folder: Path,
        shortcuts: ShortcutFinder,
        slice_by: Sequence[str],
        trained_on: TrainingSetKeys | None,
    ) -> list[Row]:
        """Like `measure_checkpoint`, for another project's checkpoint, which every split can test.

        Only what it was `trained_on` is left out. That is None if the checkpoint has no record of it.
        """
        if trained_on is None:
            self.notes.add(
                "The checkpoint has no record of its training images. If it was trained on any of this project's, "
                "these figures are too high."
            )
        rows_by_task = [(task, np.arange(len(task.source))) for task in self.tasks]
        table_rows: list[Row] = []
        for task, outputs in self._predictions(checkpoint, folder, rows_by_task):
            for held_out in self._held_out.for_another_project(task, trained_on):
                table_rows += self._model_rows("checkpoint", held_out, [outputs], slice_by)
                table_rows += self._chance_and_ceiling_rows(held_out)
                table_rows += _shortcut_rows(shortcuts, [(held_out, outputs)])
        self._slicer.require_columns(slice_by, table_rows)
        return table_rows

    def measure_arms(self, arms: Arms) -> Iterator[Row]:
        """Yields the figures of one task's linear heads on parts of the data, and each one's lead over others."""
        for held_out in self._held_out.for_todays_training(arms.learner.task):
            eval_set = held_out.eval_set
            runs_by_arm = {}
            for arm in counting("Testing", list(self._arms_to_measure(eval_set.split)), "models"):
                if runs := arms.held_out_outputs(arm, eval_set.split):
                    runs_by_arm[arm] = runs
            protocol = f"the difference in {eval_set.headline_metric}, with both arms on the same resamples"
            for arm, runs in runs_by_arm.items():
                yield from self._model_rows(arm, held_out, runs)
                for baseline in _BASELINES_OF_ARM.get(arm, ()):
                    if baseline in runs_by_arm:
                        lead = eval_set.lead(runs_by_arm[baseline], runs)
                        yield from held_out.table_rows(arm, protocol, [lead._replace(metric=f"lead_over_{baseline}")])

    def measure_rater_agreement(self, task: Task) -> Iterator[Row]:
        """Yields for each source how often two raters agree when they answer the same question."""
        other_answers = self._judgements.detail(OTHER_ANSWERS).take(task.table_rows)
        listed_answers = other_answers.to_pylist() if len(pc.list_flatten(other_answers)) else []
        rows, agreements = agreement_between_raters(task, self._raters(task), listed_answers)
        protocol = "the mean over all cases in which two raters judged the same images under the same prompt"
        for source in np.unique(task.source[rows]):
            in_source = task.source[rows] == source
            measure = partial(_mean_agreement, agreements[in_source])
            figures = bootstrap(measure, task.group[rows[in_source]], self._settings.bootstrap)
            columns = source_columns(task, source) | {"arm": "raters", "split": "all", "protocol": protocol}
            yield from figure_rows(figures, columns)

    def measure_retrieval(self) -> Iterator[Row]:
        """Yields how well the encoder alone matches held-out images with their prompts, if it reads prompts.

        That measures no head, so it is done once, on the task with the most prompts.
        """
        embeddings = self._vectors.project_embeddings
        scoring_tasks = [task for task in self.tasks if task.head == SCORE]
        if not (scoring_tasks and self._vectors.has_prompts and embeddings and embeddings.info.has_text):
            return
        task = max(scoring_tasks, key=lambda task: len(task.items.prompts))
        encoder = "first encoder" if embeddings.info.beside else "encoder"
        protocol = f"the {encoder}'s cosine, among the split's own images and prompts; ties count against the match"
        for split in (VAL, TEST):
            held_out_items = task.items_of(task.rows_of(split))
            figures = retrieval_figures(embeddings, task.items, held_out_items, self._settings.bootstrap)
            columns = {"arm": "encoder", "split": split, "aspect": task.aspect, "kind": "retrieval"}
            yield from figure_rows(figures, columns | {"protocol": protocol})

    def leading_sets(self, task: Task) -> list[EvaluationSet]:
        """Returns the task's evaluation sets of the best split that it has: cross-validation, test or validation."""
        eval_sets = [held_out.eval_set for held_out in self._held_out.for_todays_training(task)]
        return [eval_set for eval_set in eval_sets if eval_set.split == eval_sets[-1].split]

    def has_todays_judgements(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint was trained on the table `judgements` exactly as it is today."""
        return checkpoint.lineage.get("inputs", {}).get("judgements") == self._judgements.output.table_version()

    def _predictions(
        self, checkpoint: Checkpoint, folder: Path, rows_by_task: Sequence[tuple[Task, np.ndarray]]
    ) -> Iterator[tuple[Task, np.ndarray]]:
        """Yields each task that the checkpoint has a head for, with that head's outputs for the given rows."""
        embeddings = self._vectors.for_rows(checkpoint, folder, "evaluation", rows_by_task)
        for task, rows in rows_by_task:
            outputs = checkpoint.predict(task, embeddings, rows)
            if outputs is None:
                self.notes.add(f"The checkpoint has no head for '{task.name}', so that is not evaluated.")
            else:
                yield task, outputs

    def _cross_validated_outputs(self, checkpoint: Checkpoint, task: Task) -> OutputsByHead:
        """Returns the outputs of the same head, trained again without each fold. Empty if it cannot be.

        Only a linear head on the project's own vectors and today's judgements can be, since it is then the same as the
        arm that was trained on the same part of the data.
        """
        summary = checkpoint.lineage.get("heads", {}).get(task.name, {})
        is_an_arm = (
            self.has_todays_judgements(checkpoint)
            and self._vectors.reads_project_vectors(checkpoint)
            and summary.get("architecture") == "linear"
        )
        if not is_an_arm:
            return []
        return self._arms_by_task[task.name].held_out_outputs(summary["data"], CV)

    def _arms_to_measure(self, split: str) -> Sequence[str]:
        """Returns every arm. With `evaluation.compare` off, it is just `all`, and only under cross-validation."""
        if self._settings.compare:
            return ARMS
        return ("all",) if split == CV else ()

    def _model_rows(
        self, arm: str, held_out: LeakFreeSet, runs: OutputsByHead, slice_by: Sequence[str] = ()
    ) -> Iterator[Row]:
        """Yields every metric of one model on one set. `runs` holds its outputs, or those of several to average."""
        eval_set = held_out.eval_set
        kind = eval_set.kind
        if arm == "checkpoint" and (gain := eval_set.gain_over_base_rates(runs)):
            yield from held_out.table_rows(arm, "the log-loss of the classes' base rates, less the model's", [gain])

        figures = eval_set.figures(runs)
        if eval_set.split == CV and kind.compares:
            implied_scores = self._answers_of(eval_set).bradley_terry_scores(eval_set)
            if implied_scores:
                figures += eval_set.correlations_with(implied_scores, runs)
        against_means = _AGAINST_BRADLEY_TERRY if kind.compares else _AGAINST_MEAN_RATINGS
        for figure in figures:
            protocol = against_means if figure.metric.endswith("_means") else kind.protocol
            yield from held_out.table_rows(arm, protocol, [figure])

        for column in slice_by:
            for value, in_slice in self._slicer.slices(eval_set.task.table_rows[eval_set.rows], column):
                sliced = eval_set.subset(in_slice, _MAX_RESAMPLES_PER_SLICE)
                yield from held_out._replace(eval_set=sliced).table_rows(
                    arm, kind.protocol, sliced.figures(runs), by=column, slice=value, leaked=None
                )

    def _evidence_rows(self, held_out: LeakFreeSet) -> list[Row]:
        """Returns a row on how strongly a cross-validated set's labels depend on the images, if that can be told."""
        design = self._arms_by_task[held_out.eval_set.task.name].learner.design
        evidence = evidence_figure(held_out.eval_set, design)
        return held_out._replace(remarks="").table_rows("checkpoint", EVIDENCE_PROTOCOL, [evidence] if evidence else [])

    def _chance_and_ceiling_rows(self, held_out: LeakFreeSet) -> Iterator[Row]:
        """Yields the bounds on a model's figures: what guessing reaches, and what the raters' agreement allows."""
        eval_set = held_out.eval_set
        metrics = [eval_set.kind.main_metric, eval_set.headline_metric]
        if eval_set.mean_ratings:
            metrics.append(PLCC_MEANS)
        chance = [Figure(metric, eval_set.chance, None, None, len(eval_set.rows)) for metric in dict.fromkeys(metrics)]
        yield from held_out.table_rows("chance", "the best guess that ignores the images", chance)

        ceiling = self._answers_of(eval_set).ceiling(eval_set)
        # The remarks are about how a model was tested, and the ceiling involves none.
        yield from held_out._replace(remarks="").table_rows("ceiling", ceiling.protocol, ceiling.figures)

    def _answers_of(self, eval_set: EvaluationSet) -> SourceAnswers:
        """Returns all the answers of the set's source. The result is cached, since it fits a model of the raters."""
        task = eval_set.task
        key = (task.name, eval_set.source)
        if key not in self._answers_by_source:
            self._answers_by_source[key] = SourceAnswers(task, eval_set.source, self._raters(task))
        return self._answers_by_source[key]

    def _raters(self, task: Task) -> np.ndarray:
        """Returns [rows of the task]: a number for each judgement's rater, or -1."""
        return raters_of(self._judgements, task)[0]


def _shortcut_rows(shortcuts: ShortcutFinder, scored_sets: Sequence[tuple[LeakFreeSet, np.ndarray]]) -> Iterator[Row]:
    """Yields rows for the best guess from a fact such as the folder, and for the share of pairs that the model orders.

    `scored_sets` are evaluation sets of one task, each with the model's outputs.
    """
    findings_by_set = shortcuts.findings([(held_out.eval_set, outputs) for held_out, outputs in scored_sets])
    for (held_out, _), findings in zip(scored_sets, findings_by_set, strict=True):
        for finding in findings:
            yield from held_out.table_rows(finding.arm, finding.protocol, [finding.figure], fact=finding.fact)


def _mean_agreement(agreements: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    return {"agreement": counted_mean(counts, agreements)}

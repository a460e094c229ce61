"""Measuring a checkpoint and its arms, as rows of the `evaluation` table."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.core.config.training import EvaluationSettings
from curation_pipeline.core.errors import ConfigError, did_you_mean
from curation_pipeline.evaluation.ceilings import Crowd
from curation_pipeline.evaluation.headlines import BY_IMAGE, SEEN_IMAGES, UNSEEN
from curation_pipeline.evaluation.retrieval import retrieval_figures
from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
from curation_pipeline.feedback.cells import normalise_name, values_by_image
from curation_pipeline.feedback.judgements import OTHER_ANSWERS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.arms import ARMS, Arms
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.figures.evaluation_set import (
    CV,
    EvaluationSet,
    OutputsByHead,
    cross_validated_sets,
    held_out_sets,
    is_split_large_enough,
    outside_scorer_set,
)
from curation_pipeline.reward.figures.intervals import Figure, bootstrap
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import raters_of
from curation_pipeline.reward.tasks.agreement import agreement_between_raters
from curation_pipeline.reward.tasks.folds import ONE_PICTURE_REMARK
from curation_pipeline.reward.tasks.task import Task

Row = dict[str, Any]
_MOST_SLICES = 100
_SLICE_RESAMPLES = 100
_RIVALS = {"subset": ("random", "all"), "cleaned": ("all",), "random": ("all",)}
_OF_MEANS = {
    True: "against each image's Bradley-Terry score from all of the source's votes",
    False: "against each image's mean rating; tied values share their mean rank",
}


class _Sitting(NamedTuple):
    """An exam without its leaked rows. `remarks` follow the protocol in each of its figures."""

    eval_set: EvaluationSet
    leaked: int
    remarks: str


class Evaluator:
    def __init__(
        self,
        judgements: Judgements,
        learners: Sequence[Learner],
        arms: Sequence[Arms],
        vectors: CheckpointVectors,
        settings: EvaluationSettings,
    ) -> None:
        self.tasks, self._arms = [learner.task for learner in learners], {own.learner.task.name: own for own in arms}
        self._judgements, self._vectors, self._settings = judgements, vectors, settings
        self._seen_images = judgements.output.metadata["splits_share_images"]
        self._trained_today = TrainingSetKeys.of_tasks(self.tasks)
        self._columns_seen: set[str] = set()
        self._sittings: dict[str, list[_Sitting]] = {}
        self._crowds: dict[tuple[str, int], Crowd] = {}
        self.notes: set[str] = set()

    def held_out(self, task: Task) -> np.ndarray:
        return np.sort(np.concatenate([task.rows_of(VAL), task.rows_of(TEST)]))

    def leading_sets(self, task: Task) -> list[EvaluationSet]:
        """The exams of the split that the headline comes from."""
        eval_sets = [sitting.eval_set for sitting in self._sittings_of(task)]
        return [eval_set for eval_set in eval_sets if eval_set.split == eval_sets[-1].split]

    def of_checkpoint(
        self,
        checkpoint: Checkpoint,
        folder: Path,
        shortcuts: ShortcutFinder,
        by: Sequence[str] = (),
        seen: TrainingSetKeys | None = None,
    ) -> list[Row]:
        """The checkpoint's figures, with chance, the ceiling and the shortcut beside them.

        `seen` is for one that was trained under earlier splits: what it learned from does not test it.
        """
        held_out, found = [(task, self.held_out(task)) for task in self.tasks], list[Row]()
        embeddings = self._vectors.for_rows(checkpoint, folder, "evaluation", held_out)
        for task, rows in held_out:
            outputs = checkpoint.predict(task, embeddings, rows)
            if outputs is None:
                self.notes.add(f"The checkpoint has no head for '{task.name}', so that is not evaluated.")
                continue
            arm = self._arm_behind(checkpoint, task)
            scored = []
            for sitting in self._sittings_for(task, seen):
                runs = [outputs]
                if sitting.eval_set.split == CV:
                    runs = self._arms[task.name].outputs(arm, CV) if arm else []
                if runs:
                    found += self._of_outputs("checkpoint", sitting, runs, by)
                    scored.append((sitting, runs[0]))
                found += self._bounds(sitting)
            found += self._of_shortcuts(shortcuts, scored)
        self._require_columns(by, found)
        return found

    def of_given(
        self,
        checkpoint: Checkpoint,
        folder: Path,
        seen: TrainingSetKeys | None,
        shortcuts: ShortcutFinder,
        by: Sequence[str] = (),
    ) -> list[Row]:
        """The same for another project's checkpoint, to which all splits are new but for what it has `seen`."""
        found = list[Row]()
        if seen is None:
            self.notes.add(
                "The checkpoint has no record of its training images. If these are among them, they flatter it."
            )
        every = [(task, np.arange(len(task.source))) for task in self.tasks]
        embeddings = self._vectors.for_rows(checkpoint, folder, "evaluation", every)
        for task, rows in every:
            if (outputs := checkpoint.predict(task, embeddings, rows)) is None:
                self.notes.add(f"The checkpoint has no head for '{task.name}', so that is not evaluated.")
                continue
            trained = seen.has_pictures(task) if seen else np.zeros(len(task.item), bool)
            leaked = task.any_entry(trained)
            for source, own in split_by_source(task, task.without_outliers(rows)):
                if leaked[own].all():
                    name = task.sources[source].name
                    self.notes.add(f"The checkpoint was trained on the images of {name}, so that cannot test it.")
                    continue
                eval_set = outside_scorer_set(
                    task, UNSEEN, own[~leaked[own]], self._settings.bootstrap, self._seen_images
                )
                sitting = _Sitting(eval_set, int(leaked[own].sum()), "")
                found += [*self._of_outputs("checkpoint", sitting, [outputs], by), *self._bounds(sitting)]
                found += self._of_shortcuts(shortcuts, [(sitting, outputs)])
        self._require_columns(by, found)
        return found

    def _require_columns(self, by: Sequence[str], found: Sequence[Row]) -> None:
        for column in by:
            if self._columns_seen and not any(row["by"] == column for row in found):
                raise ConfigError(
                    f"evaluation.by: the feedback has no column '{column}'. {did_you_mean(column, self._columns_seen)}"
                )

    def of_arms(self, arms: Arms) -> Iterator[Row]:
        """Without the comparison only `all` under cross-validation, so that there is a figure for unseen images."""
        for sitting in self._sittings_of(arms.learner.task):
            eval_set = sitting.eval_set
            wanted = ARMS if self._settings.compare else ("all",) if eval_set.split == CV else ()
            runs = {arm: found for arm in wanted if (found := arms.held_out_outputs(arm, eval_set.split))}
            for arm, own in runs.items():
                yield from self._of_outputs(arm, sitting, own)
                for rival in (rival for rival in _RIVALS.get(arm, ()) if rival in runs):
                    lead = eval_set.lead(runs[rival], own)._replace(metric=f"lead_over_{rival}")
                    protocol = f"the difference in {eval_set.headline_metric}, with both arms on the same resamples"
                    yield from _rows(self._described(arm, sitting, protocol), [lead])

    def has_todays_judgements(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.lineage.get("inputs", {}).get("judgements") == self._judgements.output.table_version()

    def _arm_behind(self, checkpoint: Checkpoint, task: Task) -> str | None:
        """The arm whose cross-validation stands for this head: only a linear one, trained on these very judgements."""
        summary = checkpoint.lineage.get("heads", {}).get(task.name, {})
        current = self.has_todays_judgements(checkpoint)
        if current and self._vectors.reads_project_vectors(checkpoint) and summary.get("architecture") == "linear":
            return summary["data"]
        return None

    def _sittings_of(self, task: Task) -> list[_Sitting]:
        """Validation, test, and where the test split cannot speak for itself, cross-validation."""
        if task.name not in self._sittings:
            resamples = self._settings.bootstrap
            one_picture = (
                f"; {ONE_PICTURE_REMARK}" if self._judgements.output.metadata.get("mostly_one_picture") else ""
            )
            remarks = f"; {SEEN_IMAGES}{one_picture}" if self._seen_images else one_picture
            leaks = self._trained_today.leaked_rows(task, self._trained_today)
            eval_sets = [eval_set for split in (VAL, TEST) for eval_set in held_out_sets(task, split, resamples)]
            found = self._without_leaks((_Sitting(eval_set, 0, remarks) for eval_set in eval_sets), leaks)
            arms = self._arms.get(task.name)
            if arms and len((folds := arms.learner.folds).numbers) > 1 and not is_split_large_enough(folds, TEST):
                remarks = (
                    f"; {len(folds.numbers)} {BY_IMAGE if folds.by_image else 'folds by group'}, each scored by a head "
                    f"trained in the same way on the training rows of the others{one_picture}"
                )
                eval_sets = list(cross_validated_sets(folds, arms.scored_rows, resamples))
                found += self._without_leaks(
                    (_Sitting(eval_set, 0, remarks) for eval_set in eval_sets), folds.leaked_rows()
                )
            self._sittings[task.name] = found
        return self._sittings[task.name]

    def _sittings_for(self, task: Task, seen: TrainingSetKeys | None) -> list[_Sitting]:
        """The sittings without what one checkpoint has seen, which may have been trained under other splits."""
        sittings = self._sittings_of(task)
        if seen is None:
            return sittings
        stored = [sitting for sitting in sittings if sitting.eval_set.split != CV]
        cross_validated = [sitting for sitting in sittings if sitting.eval_set.split == CV]
        return self._without_leaks(stored, seen.leaked_rows(task, self._trained_today)) + cross_validated

    def _without_leaks(self, sittings: Iterable[_Sitting], leaks: np.ndarray) -> list[_Sitting]:
        """Leaves out the rows that `leaks` [rows of the task] marks, and any sitting that has no others."""
        kept = []
        for eval_set, leaked_before, remarks in sittings:
            leaked = leaks[eval_set.rows]
            if leaked.all():
                source = eval_set.task.sources[eval_set.source].name
                self.notes.add(
                    f"There is no '{eval_set.split}' figure for {source}: each of those judgements has an image that was "
                    "trained on, or a version of one."
                )
            else:
                kept.append(_Sitting(eval_set.subset(~leaked), leaked_before + int(leaked.sum()), remarks))
        return kept

    def _of_outputs(self, arm: str, sitting: _Sitting, runs: OutputsByHead, by: Sequence[str] = ()) -> Iterator[Row]:
        eval_set = sitting.eval_set
        common = self._described(arm, sitting, eval_set.kind.protocol)
        figures = eval_set.figures(runs)
        if arm == "checkpoint" and (gain := eval_set.gain_over_base_rates(runs)):
            yield from _rows(
                self._described(arm, sitting, "the log-loss of the classes' base rates, less the model's"), [gain]
            )
        if eval_set.split == CV and eval_set.kind.compares and (strengths := self._crowd(eval_set).strengths(eval_set)):
            figures += eval_set.correlations_with(strengths, runs)
        for row in _rows(common, figures):
            of_means = row["metric"].endswith("_means")
            yield row | {"protocol": _OF_MEANS[eval_set.kind.compares] + sitting.remarks} if of_means else row
        for column in by:
            for value, kept in self._slices(eval_set.task, eval_set.rows, column):
                own = eval_set.subset(kept, _SLICE_RESAMPLES)
                counts = {
                    "by": column,
                    "slice": value,
                    "leaked": None,
                    "images": own.image_count,
                    "groups": own.unit_count,
                }
                yield from _rows(common | counts, own.figures(runs))

    def _of_shortcuts(self, shortcuts: ShortcutFinder, scored: Sequence[tuple[_Sitting, np.ndarray]]) -> Iterator[Row]:
        """`scored` holds one task's sittings, each with the checkpoint's outputs."""
        findings = shortcuts.findings([(sitting.eval_set, outputs) for sitting, outputs in scored])
        for (sitting, _), of_sitting in zip(scored, findings, strict=True):
            for arm, figure, protocol, fact in of_sitting:
                yield from _rows(self._described(arm, sitting, protocol) | {"fact": fact}, [figure])

    def _bounds(self, sitting: _Sitting) -> Iterator[Row]:
        eval_set = sitting.eval_set
        metrics = dict.fromkeys(
            [eval_set.kind.main_metric, eval_set.headline_metric, *(["plcc_means"] if eval_set.mean_ratings else [])]
        )
        chance = [Figure(metric, eval_set.chance, None, None, len(eval_set.rows)) for metric in metrics]
        yield from _rows(self._described("chance", sitting, "the best guess that ignores the images"), chance)
        ceiling, protocol = self._crowd(eval_set).ceiling(eval_set)
        yield from _rows(self._described("ceiling", sitting._replace(remarks=""), protocol), ceiling)

    def _crowd(self, eval_set: EvaluationSet) -> Crowd:
        if (key := (eval_set.task.name, eval_set.source)) not in self._crowds:
            self._crowds[key] = Crowd(eval_set.task, eval_set.source, raters_of(self._judgements, eval_set.task)[0])
        return self._crowds[key]

    def _described(self, arm: str, sitting: _Sitting, protocol: str) -> Row:
        eval_set = sitting.eval_set
        counts = {"leaked": sitting.leaked, "images": eval_set.image_count, "groups": eval_set.unit_count}
        return (
            self._common(arm, eval_set.split, eval_set.task, eval_set.source)
            | counts
            | {"protocol": protocol + sitting.remarks}
        )

    def of_raters(self, task: Task) -> Iterator[Row]:
        answers = self._judgements.detail(OTHER_ANSWERS).take(task.table_rows)
        listed = answers.to_pylist() if len(pc.list_flatten(answers)) else []
        rows, agreements = agreement_between_raters(task, raters_of(self._judgements, task)[0], listed)
        for source in np.unique(task.source[rows]):
            own = task.source[rows] == source
            figures = bootstrap(
                partial(_mean_agreement, agreements[own]), task.group[rows[own]], self._settings.bootstrap
            )
            protocol = "the mean over meetings of two raters on the same images and prompt"
            yield from _rows(self._common("raters", "all", task, source) | {"protocol": protocol}, figures)

    def of_retrieval(self) -> Iterator[Row]:
        """Once for all aspects, since it measures the encoder."""
        task = max((t for t in self.tasks if t.head == SCORE), key=lambda t: len(t.items.prompts), default=None)
        if (
            task is None
            or not self._vectors.has_prompts
            or not (self._vectors.project_embeddings and self._vectors.project_embeddings.info.has_text)
        ):
            return
        which = "first encoder" if self._vectors.project_embeddings.info.beside else "encoder"
        protocol = f"the {which}'s cosine, among the split's own images and prompts; ties count against the match"
        for split in (VAL, TEST):
            among = np.unique(task.item[task.entries_of(task.rows_of(split))])
            figures = retrieval_figures(self._vectors.project_embeddings, task.items, among, self._settings.bootstrap)
            yield from _rows(
                {"arm": "encoder", "split": split, "aspect": task.aspect, "kind": "retrieval", "protocol": protocol},
                figures,
            )

    def _common(self, arm: str, split: str, task: Task, source: int) -> Row:
        origin = task.sources[source]
        return {"arm": arm, "split": split, "aspect": task.aspect, "kind": origin.kind.name, "source": origin.name}

    def _slices(self, task: Task, rows: np.ndarray, column: str) -> Iterator[tuple[str, np.ndarray]]:
        """Each value of the column, with which of the rows have it."""
        table_rows, values = task.table_rows[rows], []
        own = self._judgements.table(["prompt", "rater"]).take(table_rows).to_pylist()
        paths = self._judgements.detail("paths").take(table_rows).to_pylist()
        for record, roles, names in zip(self._judgements.records(table_rows), own, paths, strict=True):
            record = roles | {"folder": [posixpath.dirname(name) or "." for name in names]} | record
            self._columns_seen |= set(record)
            values.append(_slice_name(record, normalise_name(column)))
        counts = Counter(value for value in values if value is not None)
        if len(counts) > _MOST_SLICES:
            self.notes.add(f"'{column}' has over {_MOST_SLICES} values; the commonest are shown.")
        by_row = np.array(values, object)
        return ((value, by_row == value) for value in sorted(dict(counts.most_common(_MOST_SLICES))))


def _mean_agreement(agreements: np.ndarray, positions: np.ndarray) -> dict[str, float]:
    return {"agreement": float(agreements[positions].mean())}


def _slice_name(record: Row, column: str) -> str | None:
    """A value for each image, as in `generator_a` and `generator_b`, gives "x vs y"."""
    if (values := values_by_image(record, column)) is None:
        return None
    return " vs ".join(sorted(value or "(empty)" for value in values))


def _rows(common: Row, figures: Iterable[Figure]) -> Iterator[Row]:
    return ({"by": None, "slice": None} | common | figure._asdict() for figure in figures)

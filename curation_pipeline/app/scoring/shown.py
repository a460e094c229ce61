"""What the grid shows of an aspect: the model that `curation score` uses, as far as the app can know it.

A run stores that model's outputs. They stand until there are answers that the run did not read. Then the app trains
the head itself, if it can do so exactly as a run would. Where it cannot, as with label files, prompts or an MLP, it
estimates how the stored outputs will move. A *head* is the small model that predicts a score or a class.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.features import ImageFeatures
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.scoring.answer_table import AnswerTable
from curation_pipeline.app.scoring.estimate import moved_classes, moved_scores
from curation_pipeline.app.scoring.live_fit import LiveFit
from curation_pipeline.feedback.answers_read import AnswerChanges, answer_changes
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.kinds.base import CLASSES, SCORE
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.words import Words, stored_words

_MIN_SCORE_RANGE = 1e-5  # scores that differ by less tell no image from another


class ScoreSource(StrEnum):
    """What the grid's column `score` is."""

    NONE = ""
    WORDS = "words"  # the likeness to the user's words. With no answer, there is no checkpoint of it
    LIVE = "live"  # the head that a run on the present answers will train
    CHECKPOINT = "checkpoint"  # the stored scores of the checkpoint in use
    ESTIMATE = "estimate"  # a stand-in for what the next run will give
    APP_ONLY = "app_only"  # a head that no run will put in use, since the checkpoint is pinned or another project's


class ShownScore(NamedTuple):
    """The grid's score.

    Attributes:
        source: What it is.
        by_file: A value for each file, or None if there is no score.
        is_stored: Whether it is the stored checkpoint's, or an estimate on that one's scale.
    """

    source: ScoreSource = ScoreSource.NONE
    by_file: Column | None = None
    is_stored: bool = False


@dataclass(frozen=True)
class HeadState:
    """One head of an aspect: its present answers, and what the last run made of it.

    Attributes:
        run: The stored results. It must have features.
        aspect: What is judged.
        head: What is predicted: a score or classes.
        answers: Those that teach the head.
        words: The user's words for the head.
        features: Of all embedded images, with those words.
        is_pinned: Whether the checkpoint in use stays, whatever a run trains.
    """

    run: RunSnapshot
    aspect: str
    head: str
    answers: AnswerTable
    words: Words
    features: ImageFeatures
    is_pinned: bool

    @cached_property
    def fit(self) -> LiveFit | None:
        """The linear head on the app's answers alone, or None while none of them trains."""
        return LiveFit.of(self.answers, self.features, self.run.results.config)

    def score(self, stored: Column | None) -> ShownScore:
        """Returns the grid's score, given the checkpoint's `stored` score for each file."""
        if stored is None or not _varies(stored.to_numpy(zero_copy_only=False)):
            return self._score_of_fit()
        if self._is_fixed or not self._has_news:
            source = ScoreSource.CHECKPOINT if self._scores_are_of_checkpoint_in_use else ScoreSource.ESTIMATE
            if stored.null_count and self._fit_is_the_next_checkpoint and self.fit:  # files that no run has scored yet
                stored = pc.coalesce(stored, self.run.by_file(self.fit.scores.astype(float)))
            return ShownScore(source, stored, is_stored=True)
        if self._fit_is_the_next_checkpoint:
            return self._score_of_fit()
        if self.fit and len(self._new_rows):
            in_stars = self.fit.in_stars and not self.has_label_files and self.aspect in self._rated_aspects
            scores = self.run.by_feature_row(stored).to_numpy(zero_copy_only=False)
            moved = moved_scores(scores, self.fit, self._new_rows, self._known_label_count, in_stars=in_stars)
            stored = pc.coalesce(self.run.by_file(pa.array(moved, from_pandas=True)), stored)
        return ShownScore(ScoreSource.ESTIMATE, stored, is_stored=True)

    def predicted_classes(self, stored: Column | None) -> Column | None:
        """Returns each file's likeliest class, given the checkpoint's `stored` ones, or None if there are none."""
        if stored is not None and (self._is_fixed or not self._has_news):
            return stored
        if stored is not None and not self._fit_is_the_next_checkpoint:
            if not self.fit or not len(self._new_rows):
                return stored
            by_row = self.run.by_feature_row(stored).to_pylist()
            moved = moved_classes(by_row, self.fit, self._new_rows, self._known_label_count)
            return self.run.by_file(pa.array(moved, pa.string()))
        if not self.fit or len(self.fit.learner.task.classes) < 2:
            return None
        return self.run.by_file(pa.array(self.fit.learner.task.classes).take(self.fit.outputs.argmax(1)))

    @property
    def has_label_files(self) -> bool:
        """Whether the head also trains on labels from outside the app, or may do so once a run has read them."""
        results = self.run.results
        may_train = results.judgements is None or self._label_file_count > 0
        return may_train and results.has_label_files_for(self.aspect, self.head)

    @property
    def uses_words(self) -> bool:
        """Whether a run gives the head the user's words, which it does if most of its labels are from the app."""
        if self._is_fixed:
            return False
        return not self.has_label_files or (self.fit is not None and self.fit.answer_count > self._label_file_count)

    @property
    def follows_answers(self) -> bool:
        """Whether the checkpoint in use is the newest that a run has trained, and the next run may replace it."""
        checkpoint = self.run.results.outputs.get("reward_checkpoint")
        is_held_back = checkpoint is not None and not checkpoint.metadata.get("promoted", True)
        return not (self._is_fixed or is_held_back)

    def _score_of_fit(self) -> ShownScore:
        """Returns the score of the app's own fit, or before any answer that of the user's words."""
        if self.fit:
            scores = self.fit.scores
            source = ScoreSource.LIVE if self._fit_is_as_a_run_trains else ScoreSource.ESTIMATE
            if self._is_fixed:
                source = ScoreSource.APP_ONLY
        else:
            scores = self.features.times(self.features.basis.prior_weights[:, None])[:, 0]
            source = ScoreSource.WORDS
        return ShownScore(source, self.run.by_file(scores.astype(float))) if _varies(scores) else ShownScore()

    @property
    def _label_file_count(self) -> int:
        return self.run.training_rows_in_label_files.get(self.aspect, 0)

    @property
    def _is_fixed(self) -> bool:
        """Whether no answer can change the checkpoint in use: it is pinned, or another project's."""
        return self.is_pinned or bool(self.run.results.config.checkpoint)

    @property
    def _fit_is_the_next_checkpoint(self) -> bool:
        return self._fit_is_as_a_run_trains and self.follows_answers

    @cached_property
    def _fit_is_as_a_run_trains(self) -> bool:
        """Whether a run would train the very head that `fit` is."""
        config = self.run.results.config
        train = config.train
        is_plain_linear = train.mode == "head" and train.head == "linear" and not (config.start_from or config.flip)
        takes_all_alike = train.training_data in ("auto", "all") and not train.weights
        entry_of_file = {config.resolve(entry.source): entry for entry in config.feedback if is_from_app(entry)}
        has_own_settings = any(
            entry_of_file.get(config.resolve(entry.source), entry) != entry for entry in self.answers.entries
        )
        has_more_to_learn_from = self.has_label_files or self._reads_prompts
        return is_plain_linear and takes_all_alike and not has_own_settings and not has_more_to_learn_from

    @property
    def _reads_prompts(self) -> bool:
        """Whether a run would train a head that reads prompts, which it does if any answered image has one."""
        results = self.run.results
        if self.head != SCORE or not results.config.prompts or not self.features.embeddings.info.text_views:
            return False
        images = results.present_images(pc.list_flatten(self.answers.table["image_ids"]))
        return bool((results.prompt_of_image[images] >= 0).any())

    @cached_property
    def _changes(self) -> AnswerChanges:
        """How the answers differ from those that the stored outputs were made after."""
        is_class = pc.field("kind") == CLASS.name
        is_for_head = is_class if self.head == CLASSES else ~is_class
        read = self.run.answers_read.filter((pc.field("aspect") == self.aspect) & is_for_head)
        return answer_changes(read, self.answers.table)

    @property
    def _has_news(self) -> bool:
        """Whether a run would train the head on other answers or words than the last one did."""
        if self._changes.is_any:
            return True
        if self.head != SCORE or not self.uses_words or not len(self.answers.table):
            return False
        return stored_words(self.run.results.outputs["image_scores"]).get(self.aspect, Words()) != self.words

    @cached_property
    def _new_rows(self) -> np.ndarray:
        """The rows of the fit's task that the last run did not read."""
        assert self.fit is not None, "only a fit has rows"
        return np.flatnonzero(np.isin(self.fit.learner.task.table_rows, self._changes.new_rows))

    @property
    def _known_label_count(self) -> int:
        """How many labels the checkpoint's head has learned from."""
        summaries = self.run.results.outputs["reward_checkpoint"].metadata.get("heads", {})
        return summaries.get(f"{self.aspect}/{self.head}", {}).get("rows", 0)

    @property
    def _rated_aspects(self) -> list[str]:
        """The aspects whose stored scores are on a rating scale."""
        return self.run.results.outputs["image_scores"].metadata.get("rated", [])

    @property
    def _scores_are_of_checkpoint_in_use(self) -> bool:
        """False from a change of the checkpoint in use until a run has scored the images with it."""
        outputs = self.run.results.outputs
        return outputs["image_scores"].metadata.get("checkpoint") == outputs["reward_checkpoint"].version


def _varies(scores: np.ndarray) -> bool:
    """Whether the scores, of which NaN are left out, tell any image from another."""
    known = scores[~np.isnan(scores)]
    return len(known) > 0 and np.ptp(known) > _MIN_SCORE_RANGE

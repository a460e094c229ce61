"""Keeping the model of each *aspect*, or thing judged, current. A *prior* is a score that a model starts from."""

import itertools
import threading
import time

import numpy as np

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.columns import CHECKPOINT_SCORE
from curation_pipeline.app.fitting import fit_classes, fit_score
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.reviewed_answers import reviewed_answers
from curation_pipeline.app.snapshots import DISTANCE_FROM_LABELLED, AspectSnapshot, RunSnapshot
from curation_pipeline.app.taste.features import ImageFeatures, standardised
from curation_pipeline.app.taste.head import PriorScore
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.errors import CurationError
from curation_pipeline.feedback.decisions.saved import project_decision_files

_PRIOR_WEIGHT_OF_WORDS = 0.3
_PRIOR_WEIGHT_OF_CHECKPOINT = 0.8


class AspectFitter:
    """Fits the aspects that the page has asked for. `snapshots` has all that is known of each, as of its last fit."""

    def __init__(self, answers: AnswerFolder, refit_is_due: threading.Event) -> None:
        self.snapshots: dict[str, AspectSnapshot] = {}
        self._answers = answers
        self._refit_is_due = refit_is_due
        self._inputs_of_last_fit: dict[str, object] = {}  # by aspect
        self._snapshot_versions = itertools.count(time.time_ns() // 1_000_000)  # so that a restart never repeats one

    def refit_changed(self, run: RunSnapshot, models: CpuModels) -> None:
        """Makes a new snapshot of each aspect whose run, answers, review decisions or settings have changed."""
        answer_files = self._answers.files()
        decision_stamps = [(path, file_stamp(path.stat())) for path in project_decision_files(run.results.config)]
        for aspect in list(self.snapshots):
            answer_stamps = [(file, self._answers.read(file).stamp) for file in answer_files if file.aspect == aspect]
            inputs = (answer_stamps, decision_stamps, self._answers.settings(aspect))
            has_same_run = self.snapshots[aspect].run is run
            if has_same_run and self._inputs_of_last_fit.get(aspect) == inputs:
                continue
            try:
                snapshot = self._fit_aspect(run, models, aspect)
            except CurationError:
                if not has_same_run:  # the new run's pictures are shown all the same
                    self.snapshots[aspect] = AspectSnapshot(run, aspect, next(self._snapshot_versions))
                self._inputs_of_last_fit.pop(aspect, None)
                raise
            self.snapshots[aspect] = snapshot
            self._inputs_of_last_fit[aspect] = inputs
            if DISTANCE_FROM_LABELLED in snapshot.columns and not self._refit_is_due.is_set():
                snapshot.column(DISTANCE_FROM_LABELLED)  # it is slow, so it is worked out while there is time

    def _fit_aspect(self, run: RunSnapshot, models: CpuModels, aspect: str) -> AspectSnapshot:
        """Reads an aspect's answers, and fits its score and its classes if any image is embedded."""
        answers = reviewed_answers(self._answers, run.results.config, aspect)
        version = next(self._snapshot_versions)
        features = run.features
        if features is None:
            return AspectSnapshot(run, aspect, version, answers)

        priors = {}
        from_words = self._prior_from_words(features, models, aspect)
        if from_words:
            priors["your words"] = from_words
        score = None
        if from_words or any(answers[way] for way in answers if way != "classes"):
            from_checkpoint = _prior_from_checkpoint(run, aspect)
            if from_checkpoint:
                priors["the checkpoint"] = from_checkpoint
            score = fit_score(features, answers, list(priors.values()))
        return AspectSnapshot(run, aspect, version, answers, score, fit_classes(features, answers), tuple(priors))

    def _prior_from_words(self, features: ImageFeatures, models: CpuModels, aspect: str) -> PriorScore | None:
        """Returns how much nearer each image is to the words for what the user likes than to those for dislikes.

        It is None if the user has typed no such words, or if the encoder cannot read text.
        """
        settings = self._answers.settings(aspect)
        if not (settings["like"] or settings["dislike"]) or not models.reads_text:
            return None
        direction = np.zeros(features.pooled.shape[1], np.float32)
        if settings["like"]:
            direction += models.encode_texts([settings["like"]])[0]
        if settings["dislike"]:
            direction -= models.encode_texts([settings["dislike"]])[0]
        return PriorScore(standardised(features.pooled @ direction), _PRIOR_WEIGHT_OF_WORDS)


def _prior_from_checkpoint(run: RunSnapshot, aspect: str) -> PriorScore | None:
    """Returns the checkpoint's standardised score for each row of the features, as a prior.

    It is None if there is no such score, or if the aspect has no labels from outside the app: the checkpoint then knows
    only what the app's answers already say.
    """
    columns = run.stored_columns(aspect)
    if CHECKPOINT_SCORE not in columns or not run.results.has_label_files_for(aspect):
        return None
    score_of_file = columns[CHECKPOINT_SCORE]().to_numpy()
    file_of_feature_row = run.results.first_file_of_image[run.image_of_feature_row]
    scores = standardised(score_of_file[file_of_feature_row])
    return PriorScore(scores, _PRIOR_WEIGHT_OF_CHECKPOINT, may_know_answers=True)

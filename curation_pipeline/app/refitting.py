"""Keeping the snapshot of each *aspect*, or thing judged, current as answers come and runs end."""

import itertools
import threading
import time

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.features import ImageFeatures
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.reviewed_answers import reviewed_answers
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.scoring.answer_table import answer_table
from curation_pipeline.app.scoring.shown import HeadState
from curation_pipeline.app.snapshots import DISTANCE_FROM_LABELLED, AspectSnapshot
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.core.store.history import History
from curation_pipeline.errors import CurationError
from curation_pipeline.feedback.decisions.saved import project_decision_files
from curation_pipeline.feedback.kinds.base import CLASSES, SCORE
from curation_pipeline.feedback.words import Words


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
        config = run.results.config
        answer_files = self._answers.files()
        decision_stamps = [(path, file_stamp(path.stat())) for path in project_decision_files(config)]
        is_pinned = History.load(Run(config).work).pinned
        for aspect in list(self.snapshots):
            answer_stamps = [(file, self._answers.read(file).stamp) for file in answer_files if file.aspect == aspect]
            inputs = (answer_stamps, decision_stamps, self._answers.settings(aspect), is_pinned)
            has_same_run = self.snapshots[aspect].run is run
            if has_same_run and self._inputs_of_last_fit.get(aspect) == inputs:
                continue
            try:
                snapshot = self._fit_aspect(run, models, aspect, is_pinned=is_pinned)
                columns = snapshot.columns  # which fits the heads, here and not in a request
            except CurationError:
                if not has_same_run:  # the new run's pictures are shown all the same
                    self.snapshots[aspect] = AspectSnapshot(run, aspect, next(self._snapshot_versions))
                self._inputs_of_last_fit.pop(aspect, None)
                raise
            self.snapshots[aspect] = snapshot
            self._inputs_of_last_fit[aspect] = inputs
            if DISTANCE_FROM_LABELLED in columns and not self._refit_is_due.is_set():
                snapshot.column(DISTANCE_FROM_LABELLED)  # it is slow, so it is worked out while there is time

    def _fit_aspect(self, run: RunSnapshot, models: CpuModels, aspect: str, *, is_pinned: bool) -> AspectSnapshot:
        """Reads an aspect's answers and words, and sets up its score and its classes if any image is embedded."""
        config = run.results.config
        answers = reviewed_answers(self._answers, run.results, aspect)
        version = next(self._snapshot_versions)
        if run.features is None:
            return AspectSnapshot(run, aspect, version, answers)

        entry_of_way = {file.way: file.entry(config.answers) for file in self._answers.files() if file.aspect == aspect}
        for_classes = {way: entry for way, entry in entry_of_way.items() if way == "classes"}
        for_score = {way: entry for way, entry in entry_of_way.items() if way != "classes"}
        settings = self._answers.settings(aspect)
        words = Words(settings["like"], settings["dislike"])
        with_words = self._features_with(words, run.features, models, aspect)
        score = HeadState(run, aspect, SCORE, answer_table(run, for_score, answers), words, with_words, is_pinned)
        class_answers = answer_table(run, for_classes, answers)
        classes = HeadState(run, aspect, CLASSES, class_answers, Words(), run.features, is_pinned)
        return AspectSnapshot(run, aspect, version, answers, score, classes)

    def _features_with(self, words: Words, features: ImageFeatures, models: CpuModels, aspect: str) -> ImageFeatures:
        """Returns the features with the user's words. They are those of the aspect's last fit, if they still hold."""
        last = self.snapshots[aspect].score_head
        if last and last.run.features is features and last.words == words:
            return last.features
        return features.with_words(words, models.encode_texts)

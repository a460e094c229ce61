"""The open project, which two threads keep current: one follows the pipeline, and one fits the app's models again.

An *aspect* is what is judged, such as quality. A `RunSnapshot` holds the pipeline's last outputs and the images'
*features*, which are their embeddings reduced to a few hundred numbers. An `AspectSnapshot` adds one aspect's answers,
and the models fitted to them. A *prior* is a score that such a model starts from.
"""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from curation_pipeline.app.answers import SETTINGS_FILE, AnswerFolder
from curation_pipeline.app.columns import CHECKPOINT_SCORE
from curation_pipeline.app.fitting import AnswersByWay, apply_review_decisions, fit_classes, fit_score
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.results import PipelineResults, latest_outputs, scan_preview
from curation_pipeline.app.runs import PipelineRuns
from curation_pipeline.app.snapshots import DISTANCE_FROM_LABELLED, AspectSnapshot, RunSnapshot
from curation_pipeline.app.taste.features import ImageFeatures, standardised
from curation_pipeline.app.taste.head import PriorScore
from curation_pipeline.core.config.answers import ANSWERS_FORMAT
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.embeddings import View
from curation_pipeline.errors import CurationError, first_line
from curation_pipeline.feedback.decisions.saved import project_decision_files, read_decisions
from curation_pipeline.feedback.entries import expected_head
from curation_pipeline.reward.aspects import default_first, score_meanings

_PRIOR_WEIGHT_OF_WORDS = 0.3
_PRIOR_WEIGHT_OF_CHECKPOINT = 0.8
_MIN_GROWTH_TO_READ_AGAIN = 1.2  # in the number of embedded images, while a run goes on embedding
_SETTINGS_OF_THE_ENCODER = ("encoder", "detail", "phrases", "checkpoint", "cache", "compute")
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_STOP = 10


class Workspace:
    """A project as the app has it open.

    Attributes:
        config: Its settings, as last read from the project file.
        answers: The folder of the app's answers and decisions.
        runs: Starts the pipeline.
        models: The encoder and the checkpoint.
        problems: The errors that keep a thread from its work, by the name of that work. The page shows them.
        threads: The two threads, which run from `start` until `stop`.
    """

    def __init__(self, config: ProjectConfig) -> None:
        self.config = config
        self.answers = AnswerFolder(config.answers_path)
        self.runs = PipelineRuns(config)
        self.models = CpuModels(config)
        self.problems: dict[str, str] = {}

        self._run_snapshot = RunSnapshot(PipelineResults(config, latest_outputs(config)))
        self._features_cache_keys: object = None  # of the vectors that its features were made from
        self._features_checked_for: PipelineResults | None = None
        self._aspect_snapshots: dict[str, AspectSnapshot] = {}
        self._inputs_of_last_fit: dict[str, object] = {}  # by aspect
        self._snapshot_versions = itertools.count(time.time_ns() // 1_000_000)  # so that a restart never repeats one

        self._is_stopping = threading.Event()
        self._refit_is_due = threading.Event()
        self.threads = [
            threading.Thread(target=self._keep_following_pipeline, daemon=True),
            threading.Thread(target=self._keep_refitting, daemon=True),
        ]

    def start(self) -> None:
        """Starts the threads that keep the snapshots current."""
        for thread in self.threads:
            thread.start()

    def stop(self) -> None:
        """Ends any run that the app started, and waits a little for the threads to finish what they are doing."""
        self._is_stopping.set()
        self._refit_is_due.set()  # to wake that thread
        self.runs.stop()
        for thread in self.threads:
            thread.join(_SECONDS_TO_STOP)

    def refit_soon(self) -> None:
        """Wakes the thread that fits the app's models, after a change to the answers, decisions or settings."""
        self._refit_is_due.set()

    @property
    def results(self) -> PipelineResults:
        """The pipeline's latest outputs."""
        return self._run_snapshot.results

    def aspect_snapshot(self, aspect: str) -> AspectSnapshot:
        """Returns what is known of an aspect as of its last fit, which may lag the files of answers by a moment.

        An aspect is fitted only once it has been asked for, so the first call gives a snapshot without answers.
        """
        if aspect not in self._aspect_snapshots:
            self._aspect_snapshots.setdefault(aspect, AspectSnapshot(self._run_snapshot, aspect))
            self.refit_soon()
        return self._aspect_snapshots[aspect]

    def aspects(self) -> list[str]:
        """Returns the aspects to choose from. The first is the default, as it is for the checkpoint in use."""
        results = self.results
        answered = [(file.aspect, expected_head(file.entry(self.config.answers))) for file in self.answers.files()]
        # These two say, by aspect, what its score means. One that says how good an image is will be the default.
        in_feedback = score_meanings([*results.heads, *answered])
        scores = results.outputs.get("image_scores")
        in_checkpoint = scores.metadata.get("meanings", {}) if scores else {}
        if not self.config.checkpoint:  # an aspect may have left the project since the last run
            in_checkpoint = {aspect: meaning for aspect, meaning in in_checkpoint.items() if aspect in in_feedback}
        aspects = [*default_first(in_checkpoint | in_feedback), *self._settings_by_aspect()]
        return list(dict.fromkeys(aspects)) or ["reward"]

    def settings(self, aspect: str) -> dict[str, Any]:
        """Returns what the user has typed for an aspect: words under `like` and `dislike`, and `classes`."""
        defaults = {"like": "", "dislike": "", "classes": []}
        return defaults | self._settings_by_aspect().get(aspect, {})

    def _settings_by_aspect(self) -> dict[str, dict[str, Any]]:
        return self.answers.read_document(SETTINGS_FILE, ANSWERS_FORMAT).get("aspects", {})

    def _run_and_show_errors(self, work: Callable[[], None]) -> None:
        """Does one round of a thread's work. An error is shown in the page while it lasts, and labelling goes on."""
        name = work.__name__
        try:
            work()
            self.problems.pop(name, None)
        except Exception as error:
            is_expected = isinstance(error, CurationError)
            problem = str(error) if is_expected else f"Unexpected error: {first_line(error)}"
            if self.problems.get(name) != problem:
                log.error("%s", problem, exc_info=not is_expected)
            self.problems[name] = problem

    # The thread that follows the pipeline.

    def _keep_following_pipeline(self) -> None:
        while not self._is_stopping.is_set():
            self._run_and_show_errors(self._follow_pipeline)
            self._is_stopping.wait(_SECONDS_BETWEEN_LOOKS)

    def _follow_pipeline(self) -> None:
        """Takes up any change to the project file, new outputs of the pipeline, and newly embedded images."""
        config = load_config(self.config.file)
        results = self._latest_results(config)
        features = self._run_snapshot.features
        if any(getattr(config, name) != getattr(self.config, name) for name in _SETTINGS_OF_THE_ENCODER):
            self.models = CpuModels(config)
            features = None
        self.config = config
        if results is not self.results:
            self._replace_run_snapshot(RunSnapshot(results, features))
        has_new_results = results is not self._features_checked_for
        if has_new_results or (self.runs.is_running and not self._run_snapshot.is_embedded.all()):
            self._update_features(results)
            self._features_checked_for = results

    def _latest_results(self, config: ProjectConfig) -> PipelineResults:
        """Returns the same object as `results` if neither the outputs nor the settings have changed, else a new one.

        Until a run has listed the images, the results hold a preview of the first few files.
        """
        current = self.results
        outputs = latest_outputs(config)
        if "raw_images" not in outputs and not len(current.files):
            return PipelineResults(config, outputs, scan_preview(config))
        if _versions_of(outputs) != _versions_of(current.outputs) or config != current.config:
            return PipelineResults(config, outputs, preview_files=current.files)
        return current

    def _update_features(self, results: PipelineResults) -> None:
        """Makes the features anew from all images that the cache has vectors for, and puts them in a new run snapshot.

        It does nothing if the cache is empty, or if the present features are from the same encoder and lack few or no
        images.
        """
        embeddings = self.models.cached_embeddings()
        if embeddings is None:
            return
        views = [View(name) for name in embeddings.info.image_views]
        is_cached_by_view = [embeddings.space(view).locate(results.image_ids) >= 0 for view in views]
        embedded_ids = results.image_ids[np.all(is_cached_by_view, axis=0)]
        cache_keys = [embeddings.cache_key(view) for view in views]
        in_use = self._run_snapshot.features
        if in_use and cache_keys == self._features_cache_keys and self._are_good_enough(in_use, embedded_ids, results):
            return
        features = None
        if len(embedded_ids) > 1:
            encode_texts = self.models.encode_texts if embeddings.info.has_text else None
            features = ImageFeatures.read(embeddings, embedded_ids, encode_texts)
        self._features_cache_keys = cache_keys
        if features or in_use:
            self._replace_run_snapshot(RunSnapshot(results, features))

    def _are_good_enough(self, features: ImageFeatures, embedded_ids: np.ndarray, results: PipelineResults) -> bool:
        """Whether the features cover the embedded images, or lack only a few while a run is still adding more."""
        if np.array_equal(embedded_ids, features.ids):
            return True
        is_still_embedding = len(embedded_ids) < len(results.image_ids) and self.runs.is_running
        has_grown_little = len(features.ids) <= len(embedded_ids) < _MIN_GROWTH_TO_READ_AGAIN * len(features.ids)
        return is_still_embedding and has_grown_little

    def _replace_run_snapshot(self, snapshot: RunSnapshot) -> None:
        self._run_snapshot = snapshot
        self.refit_soon()

    # The thread that fits the app's models.

    def _keep_refitting(self) -> None:
        while not self._is_stopping.is_set():
            self._run_and_show_errors(self._refit_changed_aspects)
            self._refit_is_due.wait(_SECONDS_BETWEEN_LOOKS)  # another app's answers are noticed without a call
            self._refit_is_due.clear()

    def _refit_changed_aspects(self) -> None:
        """Makes a new snapshot of each aspect whose run, answers, review decisions or settings have changed."""
        run = self._run_snapshot
        answer_files = self.answers.files()
        decision_stamps = [(path, file_stamp(path.stat())) for path in project_decision_files(self.config)]
        for aspect in list(self._aspect_snapshots):
            answer_stamps = [(file, self.answers.read(file).stamp) for file in answer_files if file.aspect == aspect]
            inputs = (answer_stamps, decision_stamps, self.settings(aspect))
            has_same_run = self._aspect_snapshots[aspect].run is run
            if has_same_run and self._inputs_of_last_fit.get(aspect) == inputs:
                continue
            try:
                snapshot = self._fit_aspect(run, aspect)
            except CurationError:
                if not has_same_run:  # the new run's pictures are shown all the same
                    self._aspect_snapshots[aspect] = AspectSnapshot(run, aspect, next(self._snapshot_versions))
                self._inputs_of_last_fit.pop(aspect, None)
                raise
            self._aspect_snapshots[aspect] = snapshot
            self._inputs_of_last_fit[aspect] = inputs
            if DISTANCE_FROM_LABELLED in snapshot.columns and not self._refit_is_due.is_set():
                snapshot.column(DISTANCE_FROM_LABELLED)  # it is slow, so it is worked out while there is time

    def _fit_aspect(self, run: RunSnapshot, aspect: str) -> AspectSnapshot:
        """Reads an aspect's answers, and fits its score and its classes if any image is embedded."""
        answers = self._reviewed_answers(aspect)
        version = next(self._snapshot_versions)
        features = run.features
        if features is None:
            return AspectSnapshot(run, aspect, version, answers)

        priors = {}
        from_words = self._prior_from_words(features, aspect)
        if from_words:
            priors["your words"] = from_words
        score = None
        if from_words or any(answers[way] for way in answers if way != "classes"):
            from_checkpoint = _prior_from_checkpoint(run, aspect)
            if from_checkpoint:
                priors["the checkpoint"] = from_checkpoint
            score = fit_score(features, answers, list(priors.values()))
        return AspectSnapshot(run, aspect, version, answers, score, fit_classes(features, answers), tuple(priors))

    def _reviewed_answers(self, aspect: str) -> AnswersByWay:
        """Reads an aspect's answers, without those that review dropped and with the labels that it fixed."""
        decisions = read_decisions(project_decision_files(self.config)).values()
        answers = {}
        for file in self.answers.files():
            if file.aspect == aspect:
                source = file.entry(self.config.answers).source
                decisions_on_file = [decision for decision in decisions if decision.source == source]
                as_given = self.answers.read(file).answers
                answers[file.way] = list(apply_review_decisions(file.way, as_given, decisions_on_file))
        return answers

    def _prior_from_words(self, features: ImageFeatures, aspect: str) -> PriorScore | None:
        """Returns how much nearer each image is to the words for what the user likes than to those for dislikes.

        It is None if the user has typed no such words, or if the encoder cannot read text.
        """
        settings = self.settings(aspect)
        if not (settings["like"] or settings["dislike"]) or not self.models.reads_text:
            return None
        direction = np.zeros(features.pooled.shape[1], np.float32)
        if settings["like"]:
            direction += self.models.encode_texts([settings["like"]])[0]
        if settings["dislike"]:
            direction -= self.models.encode_texts([settings["dislike"]])[0]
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


def _versions_of(outputs: dict[str, Output]) -> dict[str, str]:
    return {asset: output.version for asset, output in outputs.items()}

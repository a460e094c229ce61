"""The open project. Two threads keep it current: one follows the pipeline, and one fits the heads again."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from curation_pipeline.app.answers import SETTINGS_FILE, AnswerFolder
from curation_pipeline.app.columns import CHECKPOINT_SCORE, FROM_LABELLED
from curation_pipeline.app.fitting import as_reviewed, fit_classes, fit_score
from curation_pipeline.app.models import Models
from curation_pipeline.app.results import PipelineResults, first_look, latest_outputs
from curation_pipeline.app.runs import Runs
from curation_pipeline.app.snapshots import AspectSnapshot, RunSnapshot
from curation_pipeline.app.taste.features import ImageFeatures, standardised
from curation_pipeline.app.taste.head import PriorScore
from curation_pipeline.core.config.answers import ANSWERS_FORMAT
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import CurationError, first_line
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.encoders.embeddings import View
from curation_pipeline.feedback.decisions.saved import project_decision_files, read_decisions
from curation_pipeline.feedback.entries import expected_head
from curation_pipeline.reward.aspects import default_first, score_meanings

_WEIGHT_OF_WORDS, _WEIGHT_OF_CHECKPOINT = 0.3, 0.8
_GROWTH_WORTH_READING = 1.2  # while embedding goes on


class Workspace:
    def __init__(self, config: ProjectConfig) -> None:
        self.config = config
        self.answers = AnswerFolder(config.answers_path)
        self.runs = Runs(config)
        self.models = Models(config)
        self.ground = RunSnapshot(PipelineResults(config, latest_outputs(config)))
        self.problems: dict[str, str] = {}
        self._scenes: dict[str, AspectSnapshot] = {}
        self._fitted_from: dict[str, object] = {}
        self._space: object = None  # which vectors the features are of
        self._looked_at: PipelineResults | None = None
        self._versions = itertools.count(time.time_ns() // 1_000_000)  # so that a restart never repeats one
        self._wake, self._closed = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._keep_doing, args=own, daemon=True)
            for own in ((self._follow_pipeline, self._closed), (self._refit, self._wake))
        ]

    def open(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()
        self.changed()
        self.runs.stop()
        for thread in self._threads:
            thread.join(10)

    def changed(self) -> None:
        self._wake.set()

    def scene(self, aspect: str) -> AspectSnapshot:
        """The last one that was fitted, so it may lag the files by a moment."""
        if aspect not in self._scenes:
            self._scenes.setdefault(aspect, AspectSnapshot(self.ground, aspect))
            self.changed()
        return self._scenes[aspect]

    def aspects(self) -> list[str]:
        """The aspects to choose from. The first is the default, as it is for the checkpoint in use."""
        results = self.ground.results
        answered = [(file.aspect, expected_head(file.entry(self.config.answers))) for file in self.answers.files()]
        meanings = score_meanings([*results.heads, *answered])
        scores = results.outputs.get("image_scores")
        in_use = scores.metadata.get("meanings", {}) if scores else {}
        if not self.config.checkpoint:  # an aspect may have left the project since the last run
            in_use = {aspect: meaning for aspect, meaning in in_use.items() if aspect in meanings}
        return list(dict.fromkeys([*default_first(in_use | meanings), *self._all_settings()])) or ["reward"]

    def settings(self, aspect: str) -> dict[str, Any]:
        return {"like": "", "dislike": "", "classes": []} | self._all_settings().get(aspect, {})

    def _all_settings(self) -> dict[str, dict[str, Any]]:
        return self.answers.document(SETTINGS_FILE, ANSWERS_FORMAT).get("aspects", {})

    def _keep_doing(self, work: Callable[[], None], signal: threading.Event) -> None:
        """An error is shown in the page for as long as it lasts, and labelling goes on."""
        while not self._closed.is_set():
            try:
                work()
                self.problems.pop(work.__name__, None)
            except Exception as error:
                problem = str(error) if isinstance(error, CurationError) else f"Unexpected error: {first_line(error)}"
                if self.problems.get(work.__name__) != problem:
                    log.error("%s", problem, exc_info=not isinstance(error, CurationError))
                self.problems[work.__name__] = problem
            signal.wait(1)
            if signal is self._wake:
                signal.clear()

    def _follow_pipeline(self) -> None:
        config, results = load_config(self.config.file), self.ground.results
        outputs = latest_outputs(config)
        if "raw_images" not in outputs and not len(results.files):
            results = PipelineResults(config, outputs, first_look(config))
        elif _versions(outputs) != _versions(results.outputs) or config != results.config:
            results = PipelineResults(config, outputs, results.files)
        features = self.ground.features
        if any(
            getattr(config, name) != getattr(self.config, name)
            for name in ("encoder", "detail", "phrases", "checkpoint", "cache", "compute")
        ):
            self.models, features = Models(config), None
        self.config = config
        if results is not self.ground.results:
            self._stand_on(RunSnapshot(results, features))
        if results is not self._looked_at or (self.runs.is_going and (self.ground.row_of_image < 0).any()):
            self._read_features(results)
            self._looked_at = results

    def _read_features(self, results: PipelineResults) -> None:
        if (embeddings := self.models.embeddings()) is None:
            return
        views = list(map(View, embeddings.info.image_views))
        ids = results.ids[np.all([embeddings.space(view).locate(results.ids) >= 0 for view in views], 0)]
        old, space = self.ground.features, list(map(embeddings.cache_key, views))
        if old and space == self._space:
            growing = len(ids) < len(results.ids) and self.runs.is_going
            if np.array_equal(ids, old.ids) or (
                growing and len(old.ids) <= len(ids) < _GROWTH_WORTH_READING * len(old.ids)
            ):
                return
        texts = self.models.texts if embeddings.info.has_text else None
        features, self._space = ImageFeatures.read(embeddings, ids, texts) if len(ids) > 1 else None, space
        if features or old:
            self._stand_on(RunSnapshot(results, features))

    def _stand_on(self, ground: RunSnapshot) -> None:
        self.ground = ground
        self.changed()

    def _refit(self) -> None:
        ground, files = self.ground, self.answers.files()
        decisions = [(file, file_stamp(file.stat())) for file in project_decision_files(self.config)]
        for aspect in list(self._scenes):
            stamps = [(file, self.answers.read(file).stamp) for file in files if file.aspect == aspect]
            inputs = (stamps, decisions, self.settings(aspect))
            if self._scenes[aspect].ground is ground and self._fitted_from.get(aspect) == inputs:
                continue
            try:
                self._scenes[aspect] = scene = self._fitted(ground, aspect)
            except CurationError:  # the pictures are still shown
                if self._scenes[aspect].ground is not ground:
                    self._scenes[aspect] = AspectSnapshot(ground, aspect, next(self._versions))
                self._fitted_from.pop(aspect, None)
                raise
            self._fitted_from[aspect] = inputs
            if FROM_LABELLED in scene.columns and not self._wake.is_set():
                scene.column(FROM_LABELLED)

    def _fitted(self, ground: RunSnapshot, aspect: str) -> AspectSnapshot:
        decisions, answers = read_decisions(project_decision_files(self.config)).values(), {}
        for file in (file for file in self.answers.files() if file.aspect == aspect):
            own = [decision for decision in decisions if decision.source == file.entry(self.config.answers).source]
            answers[file.way] = list(as_reviewed(file.way, self.answers.read(file).answers, own))
        scored = any(own for way, own in answers.items() if way != "classes")
        if (features := ground.features) is None:
            return AspectSnapshot(ground, aspect, next(self._versions), answers)
        priors, settings, stored = dict[str, PriorScore](), self.settings(aspect), ground.stored(aspect)
        words = [(settings[name], sign) for name, sign in (("like", 1), ("dislike", -1)) if settings[name]]
        if words and self.models.reads_text:
            direction = sum(sign * self.models.texts([text])[0] for text, sign in words)
            priors["your words"] = PriorScore(standardised(features.pooled @ direction), _WEIGHT_OF_WORDS)
        # Only then does the checkpoint know something that the answers here do not.
        if (scored or priors) and ground.results.has_other_feedback(aspect) and CHECKPOINT_SCORE in stored:
            by_row = stored[CHECKPOINT_SCORE]().to_numpy()[ground.results.first_file[ground.image_of_row]]
            priors["the checkpoint"] = PriorScore(standardised(by_row), _WEIGHT_OF_CHECKPOINT, may_know_answers=True)
        score = fit_score(features, answers, list(priors.values())) if scored or priors else None
        count = len(np.unique(score.lessons.answer)) if score else 0
        scored_by = " and ".join([f"{count:,} answer{'s' * (count > 1)}"] * bool(count) + list(priors)) if score else ""
        return AspectSnapshot(
            ground, aspect, next(self._versions), answers, score, fit_classes(features, answers), scored_by
        )


def _versions(outputs: dict[str, Any]) -> dict[str, str]:
    return {name: output.version for name, output in outputs.items()}

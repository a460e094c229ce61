"""The open project, which two threads keep current: one follows the pipeline, and one fits the app's models again.

An *aspect* is what is judged, such as quality. A `RunSnapshot` holds the pipeline's last outputs and the images'
*features*, which are their embeddings reduced to a few hundred numbers. An `AspectSnapshot` adds one aspect's answers,
and the models fitted to them.
"""

import threading
from collections.abc import Callable
from typing import Any

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.feature_loading import FeatureLoader
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.refitting import AspectFitter
from curation_pipeline.app.results import PipelineResults, latest_outputs, scan_preview
from curation_pipeline.app.runs import PipelineRuns
from curation_pipeline.app.snapshots import AspectSnapshot, RunSnapshot
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import CurationError, first_line
from curation_pipeline.feedback.entries import expected_head
from curation_pipeline.reward.aspects import default_first, score_meanings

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
        self._feature_loader = FeatureLoader()
        self._features_checked_for: PipelineResults | None = None

        self._is_stopping = threading.Event()
        self._refit_is_due = threading.Event()
        self._fitter = AspectFitter(self.answers, self._refit_is_due)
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
        if aspect not in self._fitter.snapshots:
            self._fitter.snapshots.setdefault(aspect, AspectSnapshot(self._run_snapshot, aspect))
            self.refit_soon()
        return self._fitter.snapshots[aspect]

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
        aspects = [*default_first(in_checkpoint | in_feedback), *self.answers.settings_by_aspect()]
        return list(dict.fromkeys(aspects)) or ["reward"]

    def settings(self, aspect: str) -> dict[str, Any]:
        """Returns what the user has typed for an aspect: words under `like` and `dislike`, and `classes`."""
        return self.answers.settings(aspect)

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
            in_use = self._run_snapshot.features
            features = self._feature_loader.features_for(results, self.models, in_use, is_running=self.runs.is_running)
            if features is not in_use:
                self._replace_run_snapshot(RunSnapshot(results, features))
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
        self._fitter.refit_changed(self._run_snapshot, self.models)


def _versions_of(outputs: dict[str, Output]) -> dict[str, str]:
    return {asset: output.version for asset, output in outputs.items()}

"""The open project, which three threads keep current: they follow the folder and the pipeline, and fit the models.

An *aspect* is what is judged, such as quality. A `RunSnapshot` holds the pipeline's last outputs and the images'
*features*, which are their embeddings reduced to a few hundred numbers. An `AspectSnapshot` adds one aspect's answers,
and the models fitted to them.
"""

import threading
from collections.abc import Callable

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.automatic_runs import AutomaticRuns
from curation_pipeline.app.feature_loading import FeatureLoader
from curation_pipeline.app.folder import FolderFollower
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.refitting import AspectFitter
from curation_pipeline.app.results import PipelineResults, latest_outputs, output_versions
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.runs import PipelineRuns
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log
from curation_pipeline.errors import CurationError, first_line
from curation_pipeline.images.catalog import FileChanged

_SETTINGS_OF_THE_ENCODER = ("encoder", "detail", "phrases", "checkpoint", "cache", "compute")
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_STOP = 10
_SECONDS_TO_FIND_A_MOVED_FILE = 4


class Workspace:
    """A project as the app has it open.

    Attributes:
        config: Its settings, as last read from the project file.
        answers: The folder of the app's answers and decisions.
        folder: Knows the image files that are there now.
        runs: Starts the pipeline.
        automatic_runs: Decides when to start it unasked.
        models: The encoder and the checkpoint.
        problems: The errors that keep a thread from its work, by the name of that work. The page shows them.
        threads: The three threads, which run from `start` until `stop`.
    """

    def __init__(self, config: ProjectConfig, *, starts_runs: bool = False) -> None:
        """If it `starts_runs`, the pipeline is run whenever the folder or the answers have changed."""
        outputs = latest_outputs(config)
        self.config = config
        self.answers = AnswerFolder(config.answers_path)
        self.folder = FolderFollower(outputs.get("raw_images"))
        self.runs = PipelineRuns(config)
        self.automatic_runs = AutomaticRuns(self.runs, self.folder, is_allowed=starts_runs)
        self.models = CpuModels(config)
        self.problems: dict[str, str] = {}

        self._run_snapshot = RunSnapshot(PipelineResults(config, outputs, self.folder.contents))
        self._snapshot_replaced = threading.Condition()
        self._feature_loader = FeatureLoader(self.answers)
        self._features_checked_for: PipelineResults | None = None

        self._is_stopping = threading.Event()
        self._folder_has_changed = threading.Event()
        self._refit_is_due = threading.Event()
        self._fitter = AspectFitter(self.answers, self._refit_is_due)
        self.threads = [
            threading.Thread(target=self._keep_following_folder, daemon=True),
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
        self._refit_is_due.set()  # to wake the threads that wait for these two
        self._folder_has_changed.set()
        self.runs.close()
        for thread in self.threads:
            thread.join(_SECONDS_TO_STOP)

    def refit_soon(self) -> None:
        """Wakes the thread that fits the app's models, after a change to the answers, decisions or settings."""
        self._refit_is_due.set()

    @property
    def results(self) -> PipelineResults:
        """The pipeline's latest outputs."""
        return self._run_snapshot.results

    def read_image(self, image_id: str) -> bytes:
        """Returns an image's bytes as `PipelineResults.read_image` does, also if its file has only just been moved."""
        results = self.results
        try:
            return results.read_image(image_id)
        except FileChanged:
            if not self.folder.is_following:
                raise
        self.folder.list_soon()
        with self._snapshot_replaced:
            self._snapshot_replaced.wait_for(
                lambda: self.results.folder_contents is not results.folder_contents, _SECONDS_TO_FIND_A_MOVED_FILE
            )
        return self.results.read_image(image_id)

    def aspect_snapshot(self, aspect: str) -> AspectSnapshot:
        """Returns what is known of an aspect as of its last fit, which may lag the files of answers by a moment.

        An aspect is fitted only once it has been asked for, so the first call gives a snapshot without answers.
        """
        if aspect not in self._fitter.snapshots:
            self._fitter.snapshots.setdefault(aspect, AspectSnapshot(self._run_snapshot, aspect))
            self.refit_soon()
        return self._fitter.snapshots[aspect]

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

    # The thread that follows the folder.

    def _keep_following_folder(self) -> None:
        while not self._is_stopping.is_set():
            self._run_and_show_errors(self._follow_folder)
            self._is_stopping.wait(_SECONDS_BETWEEN_LOOKS)

    def _follow_folder(self) -> None:
        """Takes up any change to the image files, and starts a run if one is due."""
        config = self.config
        try:
            self.folder.look(config)
            if self.folder.contents is not self.results.folder_contents:
                self._folder_has_changed.set()
        finally:
            self.automatic_runs.look(config)

    # The thread that follows the pipeline.

    def _keep_following_pipeline(self) -> None:
        while not self._is_stopping.is_set():
            self._run_and_show_errors(self._follow_pipeline)
            self._folder_has_changed.wait(_SECONDS_BETWEEN_LOOKS)
            self._folder_has_changed.clear()

    def _follow_pipeline(self) -> None:
        """Takes up a changed project file or folder, new outputs of the pipeline, and newly embedded images."""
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
        """Returns the same object as `results` if the outputs, the files and the settings are the same, else a new one.

        The outputs of a run that started by itself are taken up together at its end, since the user may be labelling.
        """
        current = self.results
        folder_contents = self.folder.contents
        outputs = current.outputs if self.runs.is_running_automatically else latest_outputs(config)
        has_new_outputs = output_versions(outputs) != output_versions(current.outputs)
        if has_new_outputs or folder_contents is not current.folder_contents or config != current.config:
            return PipelineResults(config, outputs, folder_contents)
        return current

    def _replace_run_snapshot(self, snapshot: RunSnapshot) -> None:
        with self._snapshot_replaced:
            self._run_snapshot = snapshot
            self._snapshot_replaced.notify_all()
        self.refit_soon()

    # The thread that fits the app's models.

    def _keep_refitting(self) -> None:
        while not self._is_stopping.is_set():
            self._run_and_show_errors(self._refit_changed_aspects)
            self._refit_is_due.wait(_SECONDS_BETWEEN_LOOKS)  # another app's answers are noticed without a call
            self._refit_is_due.clear()

    def _refit_changed_aspects(self) -> None:
        self._fitter.refit_changed(self._run_snapshot, self.models)

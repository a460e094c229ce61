"""Starting runs that nobody has asked for, so that the results follow the folder and what is entered in the app.

The *results* are the pipeline's: the checkpoint, the labels to review and the report. An *asset* is one of its steps.
"""

import time
from pathlib import Path

from curation_pipeline.app.folder import FolderFollower
from curation_pipeline.app.results import latest_outputs
from curation_pipeline.app.runs import PipelineRuns
from curation_pipeline.assets.catch_up import assets_behind_the_app
from curation_pipeline.assets.graph import assets_read_by
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.feedback.decisions.saved import project_decision_files
from curation_pipeline.images.locations import quick_stamp_of

_LAST_ASSETS = ("report", "curated_images")  # between them, they read all the others
_ASSET_FOR_NEW_IMAGES = "image_issues"  # it reads the embeddings, and no model
_SECONDS_FOR_FOLDER_TO_SETTLE = 2


class AutomaticRuns:
    """Starts a run soon after new images have arrived, and after any other change once the user has paused.

    Each state of the folder and the answers gets one run at most, so one that fails is not tried again until something
    changes. Fine-tuning is never started: in such a project, new images are only embedded and checked.

    Attributes:
        is_behind: Whether the results lack any answers, picks or decisions, or a change to the folder.
    """

    def __init__(self, runs: PipelineRuns, folder: FolderFollower, *, is_allowed: bool) -> None:
        """Unless it `is_allowed` to start runs, it only tells whether the results are behind."""
        self.is_behind = False
        self._runs = runs
        self._folder = folder
        self._is_allowed = is_allowed
        self._answer_changes = _Changes()
        self._folder_changes = _Changes()
        self._result_changes = _Changes()
        self._results_lack_answers = False
        self._start_count_seen = 0
        self._state_of_last_run: tuple[int, int] | None = None

    def updates_results(self, config: ProjectConfig) -> bool:
        """Whether the results of this project follow with no step by the user."""
        return self._may_start(config) and config.train.mode != "finetune"

    def look(self, config: ProjectConfig) -> None:
        """Notes what has changed since the last look, and starts a run if one is due and no folder is missing."""
        self._note_changes(config)
        is_new_state = self._state != self._state_of_last_run
        if self._folder.failure or not (is_new_state and self._may_start(config)):
            return
        awaits_embedding = self._folder.has_new_images and self._folder_changes.age >= _SECONDS_FOR_FOLDER_TO_SETTLE
        has_settled = min(self._answer_changes.age, self._folder_changes.age) >= config.automation.settle_seconds
        if self.updates_results(config):
            if awaits_embedding and self._runs.steps_done >= len(assets_read_by("image_embeddings")):
                self._runs.stop()  # its finished steps are kept, and the new images need not wait for the others
            is_wanted = self.is_behind or self._runs.status()["state"] == "failed"
            if awaits_embedding or (is_wanted and has_settled):
                self._start()
        elif awaits_embedding:
            self._start(_ASSET_FOR_NEW_IMAGES)

    @property
    def _state(self) -> tuple[int, int]:
        """Changes whenever anything does that a run would read."""
        return self._answer_changes.count, self._folder_changes.count

    def _may_start(self, config: ProjectConfig) -> bool:
        return self._is_allowed and config.automation.watch and not self._runs.obstacle

    def _start(self, *assets: str) -> None:
        """Starts a run as far as these assets, or of all, unless one is going."""
        if not self._runs.is_running:
            self._state_of_last_run = self._state
            self._runs.start(assets, is_automatic=True)
            self._start_count_seen = self._runs.start_count

    def _note_changes(self, config: ProjectConfig) -> None:
        """Works out `is_behind`, and which state any run that the user has started is for."""
        state_before = self._state
        has_new_answers = self._answer_changes.note(_stamps_of_answers(config))
        self._folder_changes.note((self._folder.change_count, self._folder.failure is None))
        is_running = self._runs.is_running
        origins = [output.made_from for output in latest_outputs(config).values()]
        has_new_results = self._result_changes.note((is_running, origins, config))
        if self._runs.start_count != self._start_count_seen:
            self._start_count_seen = self._runs.start_count
            self._state_of_last_run = state_before if any(state_before) else self._state

        # Asking lists the label files, which may be remote. More answers cannot bring the results up to date.
        may_have_changed = has_new_results or (has_new_answers and not self._results_lack_answers)
        if may_have_changed and not is_running:
            self._results_lack_answers = any(assets_behind_the_app(config, asset) for asset in _LAST_ASSETS)
        self.is_behind = self._results_lack_answers or self._folder.is_ahead_of_run


class _Changes:
    """Counts the changes to a value, and knows when the last one was."""

    def __init__(self) -> None:
        self.count = 0
        self._value: object = None
        self._changed_at = time.monotonic()

    @property
    def age(self) -> float:
        """The seconds since the value last changed."""
        return time.monotonic() - self._changed_at

    def note(self, value: object) -> bool:
        """Takes the present value, and returns whether it has changed."""
        if value == self._value:
            return False
        self._value = value
        self._changed_at = time.monotonic()
        self.count += 1
        return True


def _stamps_of_answers(config: ProjectConfig) -> dict[Path, str]:
    """Returns a text for each file of answers, picks or decisions, which changes when the file does."""
    files = [*config.answers_path.glob("[!.]*"), *project_decision_files(config)]
    return {file: quick_stamp_of(str(file)) for file in files}

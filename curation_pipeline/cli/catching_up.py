"""Bringing a result up to date with what the user has entered in the app, before a command uses it.

An *asset* is one step of the pipeline, such as `reward_checkpoint`. All that is said here goes to standard error, so
that a command's own output stays fit for a pipe.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from curation_pipeline.app.project_code import project_code
from curation_pipeline.assets.catch_up import assets_behind_the_app
from curation_pipeline.assets.engine.versions import setting_versions
from curation_pipeline.assets.graph import ASSETS, assets_read_by, run_stages, store_for
from curation_pipeline.cli.options import load_project, print_to_stderr, warn_if_newest_is_held_back
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import require_consent
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import CurationError, StoreError


def load_project_up_to_date(path: Path | None, asset: str) -> ProjectConfig:
    """Loads the project, and runs what it takes for this asset to have the app's latest answers, decisions and picks.

    It waits for any other run. If the asset cannot be brought up to date, it says what is left out and why, and leaves
    the stored results to the command. It also warns if the newest checkpoint is not the one in use.
    """
    config = load_project(path)
    if behind := assets_behind_the_app(config, asset):
        try:
            _require_a_modest_run(config, behind)
            print_to_stderr("Updating the results with your latest answers and choices.")
            config = _catch_up(config, asset)
        except CurationError as error:
            checkpoint = WorkFolder(config.work_path).latest(CHECKPOINT_ASSET)
            if asset == CHECKPOINT_ASSET and (checkpoint is None or checkpoint.is_empty):
                raise StoreError(f"No model has been trained on your answers yet. {error}") from None
            print_to_stderr(f"Anything entered in the app since the last finished run is left out. {error}")
    warn_if_newest_is_held_back(config)
    return config


def checkpoint_in_use(config: ProjectConfig) -> Path:
    """Returns the folder of the project's checkpoint, with no warning. Raises StoreError if it has none."""
    return store_for(config, CHECKPOINT_ASSET).load(CHECKPOINT_ASSET, Path)


def _require_a_modest_run(config: ProjectConfig, behind: list[str]) -> None:
    """Raises a CurationError with the reason if these assets cannot be run, or should be only when the user says so."""
    work = WorkFolder(config.work_path)
    if work.is_read_only:
        raise StoreError(f"{work.path} is read-only, so the results cannot be updated. A copy of the project can be.")
    if CHECKPOINT_ASSET in behind and config.train.mode == "finetune":
        raise StoreError("This project fine-tunes its encoder, which can take hours. 'curation run' starts that.")
    if _has_another_encoder(config, work):
        raise StoreError("The encoder's settings have changed, so all images need embedding. 'curation run' does that.")
    require_consent(project_code(config))


def _has_another_encoder(config: ProjectConfig, work: WorkFolder) -> bool:
    """Whether the images were embedded under other settings than today's."""
    embeddings = work.latest("image_embeddings")
    if embeddings is None:
        return False
    versions = setting_versions(ASSETS["image_embeddings"], config)
    labels = ("the setting 'encoder'", "the setting 'detail'")
    return any(embeddings.made_from.get(label) != versions.get(label) for label in labels)


def _catch_up(config: ProjectConfig, asset: str) -> ProjectConfig:
    """Runs the asset and those that it reads, unless another run does so meanwhile. Returns the present settings."""
    assert config.file is not None, "the project was read from a file"
    with WorkFolder(config.work_path).lock(), redirect_stdout(sys.stderr):
        config = read_config(config.file)  # the app may have begun or removed a file of answers during the wait
        behind = assets_behind_the_app(config, asset)
        if behind:
            # The earlier assets notice pictures that have come or gone, but could set off fine-tuning.
            run_stages(config, behind if config.train.mode == "finetune" else assets_read_by(asset))
    return config

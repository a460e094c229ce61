"""Opening or making the project, and serving it."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn

from curation_pipeline.app.browser import opened_in_browser
from curation_pipeline.app.project_code import project_code
from curation_pipeline.app.read_only import why_answers_cannot_be_saved
from curation_pipeline.app.routes import build_app
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.core.config.loading import PROJECT_FILE, load_config, read_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import require_consent
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.network import open_listener, server_url
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.starter.proposal import initialise_project

DEFAULT_PORT = 8765
Say = Callable[[str], object]


def open_or_create_project(folder: Path, encoder: str | None, say: Say) -> ProjectConfig:
    """The project of this folder or file. A folder that has none gets one."""
    folder = folder.expanduser().resolve()
    if folder.is_file() or (folder / PROJECT_FILE).exists():
        config = read_config(folder)
        if encoder and encoder != config.encoder:
            raise ConfigError(f"--encoder is for a new project. Change 'encoder' in {config.file} instead.")
        require_consent(project_code(config))
        return load_config(folder)
    if encoder:
        EncoderSpec.parse(encoder, folder)
    try:
        # A folder of photographs may well have one called "work".
        named = {"encoder": encoder} if encoder else {}
        proposal = initialise_project(
            folder, folder, best_features=False, guess_classes=False, workdir="curation_work", **named
        )
    except OSError as error:
        raise ConfigError(
            f"Cannot make a project in {folder}: {error.strerror}. "
            f"In a folder of your own, run 'curation init {folder}' and then 'curation ui'."
        ) from None
    say("\n".join([f"Wrote {folder / PROJECT_FILE}:", "", proposal.text(), *proposal.notes]))
    return load_config(folder)


def serve_app(
    config: ProjectConfig, host: str, port: int | None, say: Say, *, any_host: bool, open_browser: bool, start_run: bool
) -> None:
    """Serves the app until it is stopped, to those who have the address that is said."""
    workspace = Workspace(config)
    listener = open_listener(host, DEFAULT_PORT if port is None else port, or_any_port=port is None)
    token = secrets.token_urlsafe(24)
    address = f"{server_url(host, listener)}?token={token}"
    if start_run and not workspace.runs.obstacle:
        workspace.runs.start()
    about_answers = (
        why_answers_cannot_be_saved(config) or f"Answers are saved in {config.answers_path} as you give them."
    )
    say(f"Open {address}\n{about_answers} Ctrl+C stops the app.")
    app = build_app(workspace, token, any_host=any_host)
    settings = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    with ExitStack() as held:
        if open_browser:
            with suppress(OSError):  # with no home folder to write to, the user opens the printed address
                held.enter_context(opened_in_browser(address))
        uvicorn.Server(settings).run([listener])

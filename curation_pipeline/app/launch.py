"""Starting the app: opening a folder's project or making one, and serving it."""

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
from curation_pipeline.core.network import open_listener, server_url
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import ConfigError
from curation_pipeline.starter.proposal import initialise_project

DEFAULT_PORT = 8765
_WORK_FOLDER_OF_NEW_PROJECT = "curation_work"  # a folder of photographs may well have one called "work"

Print = Callable[[str], object]


def open_or_create_project(path: Path, encoder: str | None, tell_user: Print) -> ProjectConfig:
    """Loads a project once the user has allowed any code that it names, or makes one for a folder that has none.

    Args:
        path: A project file, or a folder.
        encoder: For a new project, in place of the default. It is an error if an existing one has another.
        tell_user: Prints the project file that was written.
    """
    path = path.expanduser().resolve()
    if path.is_file() or (path / PROJECT_FILE).exists():
        config = read_config(path)  # unlike `load_config`, this runs no plug-in
        if encoder and encoder != config.encoder:
            raise ConfigError(f"--encoder is for a new project. Change 'encoder' in {config.file} instead.")
        require_consent(project_code(config))
    else:
        _create_project(path, encoder, tell_user)
    return load_config(path)


def serve_app(
    config: ProjectConfig,
    host: str,
    port: int | None,
    tell_user: Print,
    *,
    any_host: bool,
    open_browser: bool,
    start_run: bool,
) -> None:
    """Serves the app until it is stopped, to those who have its address, which holds a new secret token.

    Args:
        config: The project.
        host: The address to listen on.
        port: None takes the default port, or any free one if that is taken.
        tell_user: Prints the address.
        any_host: Whether requests may name a host other than a loopback one.
        open_browser: Whether to open the page in the user's browser.
        start_run: Whether to run the pipeline at once and after every change, if the project can be written to.
    """
    workspace = Workspace(config, starts_runs=start_run)
    listener = open_listener(host, DEFAULT_PORT if port is None else port, or_any_port=port is None)
    token = secrets.token_urlsafe(24)
    address = f"{server_url(host, listener)}?token={token}"
    if start_run and not workspace.runs.obstacle:
        workspace.runs.start()
    about_answers = (
        why_answers_cannot_be_saved(config) or f"Answers are saved in {config.answers_path} as you give them."
    )
    tell_user(f"Open {address}\n{about_answers} Ctrl+C stops the app.")
    app = build_app(workspace, token, any_host=any_host)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5))
    with ExitStack() as cleanup:
        if open_browser:
            with suppress(OSError):  # with no home folder to write to, the user opens the printed address
                cleanup.enter_context(opened_in_browser(address))
        server.run([listener])


def _create_project(folder: Path, encoder: str | None, tell_user: Print) -> None:
    """Writes a project file into a folder of images, much as `curation init` would."""
    settings = {"workdir": _WORK_FOLDER_OF_NEW_PROJECT}
    if encoder:
        EncoderSpec.parse(encoder, folder)  # so that a bad name is refused before anything is written
        settings["encoder"] = encoder
    try:
        proposal = initialise_project(folder, folder, best_features=False, guess_classes=False, **settings)
    except OSError as error:
        raise ConfigError(
            f"Cannot make a project in {folder}: {error.strerror}. "
            f"In a folder of your own, run 'curation init {folder}' and then 'curation ui'."
        ) from None
    tell_user("\n".join([f"Wrote {folder / PROJECT_FILE}:", "", proposal.text(), *proposal.notes]))

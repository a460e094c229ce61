"""One `curation run`, from taking the project's lock to its last words.

The run's *log* is a file in the work folder. It gets all that libraries and the user's code print, and any traceback.
"""

import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

from curation_pipeline.app.project_code import project_code
from curation_pipeline.cli.run.displays import Display, JsonDisplay, display_for_people
from curation_pipeline.cli.run.ending import Ending, ending_of_finished_run
from curation_pipeline.cli.run.steps import assets_needed_for
from curation_pipeline.cli.run.streams import kept_for_display, printing_to
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import asking_before_code, require_consent
from curation_pipeline.core.interrupts import INTERRUPTED_EXIT_CODE, interruptible, stopping_in_order
from curation_pipeline.core.progress import WarningHandler, log
from curation_pipeline.core.store.layout import RUN_LOG_FILE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import CurationError, explaining_full_disk, first_line

_EXIT_CODES = {"done": 0, "failed": 1, "stopped": INTERRUPTED_EXIT_CODE}
_STOPPED = "Stopped. Finished work is kept, and the same command goes on from there."


def run_and_show(
    load: Callable[[], ProjectConfig],
    names: Sequence[str] = (),
    *,
    as_json: bool = False,
    preface: Callable[[ProjectConfig], str] | None = None,
) -> None:
    """Runs a project on Dagster, shows its progress, and says how it has ended.

    Args:
        load: Returns the project's settings.
        names: The assets to bring up to date, as the user typed them. With none, all are.
        as_json: Whether to write lines of JSON for a program, in place of text.
        preface: Returns a text to print before the ending of a run that has succeeded.

    Raises:
        typer.Exit: The run has failed or was stopped.
    """
    with stopping_in_order(), kept_for_display(sys.stdout) as output, kept_for_display(sys.stderr) as errors:
        display = JsonDisplay(output, errors) if as_json else display_for_people(output, errors)
        try:
            with interruptible(), explaining_full_disk():
                with redirect_stdout(sys.stderr):  # a plug-in may print as it is loaded
                    config = load()
                assets = assets_needed_for(names, config.key_prefix)
                require_consent(project_code(config))  # now, since no question can be asked among the bars
                with asking_before_code(None), _showing_warnings(display), display.showing_progress(len(assets)):
                    ending = _run_with_log(config, assets, display)
                if preface and ending.status == "done":
                    typer.echo(f"\n{preface(config)}\n")
        except CurationError as error:
            ending = Ending("failed", str(error))
        except KeyboardInterrupt:
            ending = Ending("stopped", _STOPPED)
        display.end(ending)
    if exit_code := _EXIT_CODES[ending.status]:
        raise typer.Exit(exit_code)


def _run_with_log(config: ProjectConfig, assets: Sequence[str], display: Display) -> Ending:
    """Waits for any other run of the project, and then runs the assets. An unexpected error becomes the ending."""
    work = WorkFolder(config.work_path)
    log_path = work.path / RUN_LOG_FILE
    with work.lock(), printing_to(log_path), _logging_to_standard_error():
        try:
            with explaining_full_disk():
                return _run(config, work, assets, display)
        except CurationError as error:
            log.info("Error: %s", error)
            raise
        except Exception as error:
            traceback.print_exc()
            return Ending("failed", _unexpected(error, log_path))


def _run(config: ProjectConfig, work: WorkFolder, assets: Sequence[str], display: Display) -> Ending:
    """Runs the assets on Dagster, and tells the display of each step."""
    from curation_pipeline.orchestration.recorded_run import run_recorded

    versions_before = {asset: output.version for asset in assets if (output := work.latest(asset))}
    worked = []

    def start_step(asset: str) -> None:
        log.info("%s starts.", asset)
        display.start_step(asset)

    def finish_step(asset: str) -> None:
        output = work.require(asset)
        log.info("%s", output.summary_line())
        if output.metadata["computed"] or output.version != versions_before.get(asset):
            worked.append(asset)
        # With no feedback, a line on training the model would be about nothing.
        has_result = bool(output.metadata["computed"] or output.metadata.get("rows"))
        display.finish_step(asset, did_work=asset in worked and has_result)

    check_warnings = run_recorded(config, assets, start_step, finish_step)
    return ending_of_finished_run(config, assets, worked, check_warnings)


def _unexpected(error: Exception, log_path: Path) -> str:
    """Returns the message for an error that is not known to be about the user's input."""
    return (
        f"{first_line(error).rstrip('.')}. This may be a bug. Finished work is kept, and the traceback is in {log_path}"
    )


@contextmanager
def _showing_warnings(display: Display) -> Iterator[None]:
    """Makes the display the only reader of the package's logger while the block lasts."""
    earlier_handlers = log.handlers
    log.handlers = [WarningHandler(display.warn)]
    try:
        yield
    finally:
        log.handlers = earlier_handlers


@contextmanager
def _logging_to_standard_error() -> Iterator[None]:
    """Also writes the package's messages, each with its time, to where standard error goes now."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)

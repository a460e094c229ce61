"""The last words of a run: the verdict, the report's path and the next step, or else why it did not finish.

An *asset* is a stored result of the pipeline, and is *stale* if something that it was made from has changed since. The
*verdict* says how good the model is.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import staleness
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.loading import project_files
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.evaluation.report.headings import HOW_GOOD, OTHER_ASPECTS, WHAT_CHANGED, WHAT_NEXT
from curation_pipeline.evaluation.verdict.stored import decode_verdicts
from curation_pipeline.project import Project

_MAX_STALE_NAMED = 4


class Ending(NamedTuple):
    """How a run has ended. The fields are also those of the JSON event `end`.

    Attributes:
        status: "done", "failed" or "stopped".
        text: What the run did, or why it did not finish.
        warnings: What the checks and the reading of the inputs have found.
        verdict: Paragraphs on how good the model is, if the run included `evaluation`.
        report: The report's path, if the run included `report`.
        next_step: What the user should do now.
    """

    status: Literal["done", "failed", "stopped"]
    text: str
    warnings: Sequence[str] = ()
    verdict: Sequence[str] = ()
    report: str | None = None
    next_step: str | None = None

    def lines(self) -> list[str]:
        """Returns the lines to show to a person."""
        lines = [f"Error: {self.text}" if self.status == "failed" else self.text]
        for paragraph in [*(f"Warning: {warning}" for warning in self.warnings), *self.verdict]:
            lines += ["", paragraph]
        if self.report or self.next_step:
            lines.append("")
        if self.report:
            lines.append(f"Report: {self.report}")
        if self.next_step:
            lines.append(f"Next: {self.next_step}")
        return lines


def ending_of_finished_run(
    config: ProjectConfig, assets: Collection[str], worked: Collection[str], check_warnings: Sequence[str]
) -> Ending:
    """Returns the ending of a run that has succeeded.

    Args:
        config: The project's settings.
        assets: The assets that the run has brought up to date.
        worked: Those whose step had anything to do.
        check_warnings: The messages of the checks that warn.
    """
    work = WorkFolder(config.work_path)
    stale = _stale_assets(config, besides=assets)
    report_path = None
    next_step = None
    verdict: list[str] = []
    if "report" in assets:
        sections = work.require("report").metadata["sections"]
        verdict = [" ".join(sections[HOW_GOOD]), *sections.get(OTHER_ASPECTS, ())]
        if "reward_checkpoint" in worked:
            verdict += sections.get(WHAT_CHANGED, ())
        report_path = str(Project(config).report())
        next_step = sections[WHAT_NEXT][0]
    elif "evaluation" in assets:
        evaluation = work.require("evaluation").metadata
        verdict = [of_aspect.text for of_aspect in decode_verdicts(evaluation).values()]
        verdict = verdict or [f"No model was tested. {evaluation.get('note', '')}".strip()]

    if stale:
        named = ", ".join(stale) if len(stale) <= _MAX_STALE_NAMED else f"{len(stale)} more assets"
        rest = f"'curation run' brings the rest up to date: {named}."
        next_step = f"{rest} After that: {next_step}" if next_step else rest
    next_step = next_step or "The other results are up to date too. 'curation report' prints the report's path."
    if "'curation " in next_step and not _is_default_project(config):
        next_step += f" (Give each command --project {_quoted(config.file)}.)"

    findings = [*check_warnings, *_notes_on_inputs(work, worked)]
    warnings = [text for text in findings if not _repeats(text, verdict)]
    return Ending("done", _what_was_done(assets, worked), warnings, verdict, report_path, next_step)


def _what_was_done(assets: Collection[str], worked: Collection[str]) -> str:
    if worked:
        return "Done."
    return "Nothing to do: " + ("everything" if len(assets) == len(ASSETS) else "what you named") + " was up to date."


def _stale_assets(config: ProjectConfig, besides: Collection[str]) -> list[str]:
    """Returns the stale assets among those that the run has left out."""
    if len(besides) == len(ASSETS):
        return []  # without listing the files again
    states = staleness(ASSETS, Run(config))
    return [name for name, state in states.items() if state.reasons and name not in besides]


def _notes_on_inputs(work: WorkFolder, worked: Collection[str]) -> Iterator[str]:
    """Yields what this run has assumed about the feedback or the prompts, or has left out of them."""
    for asset, count in (("judgements", "rows"), ("prompt_embeddings", "truncated")):
        metadata = work.require(asset).metadata if asset in worked else {}
        if metadata.get(count) and metadata.get("note"):  # with nothing counted, the note only says so
            yield metadata["note"]


def _repeats(text: str, paragraphs: Sequence[str]) -> bool:
    """Whether every sentence of the text is in the paragraphs already."""
    return all(sentence in " ".join(paragraphs) for sentence in text.split(". "))


def _is_default_project(config: ProjectConfig) -> bool:
    """Whether a command with no --project would take this project."""
    return [path.resolve() for path in project_files()] in ([config.file.resolve()], [config.root.resolve()])


def _quoted(path: Path) -> str:
    """Returns the path as it could be typed in any shell."""
    return f'"{path}"' if " " in str(path) else str(path)

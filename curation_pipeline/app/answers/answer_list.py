"""Lists an aspect's answers, so that the user can choose some to take back."""

from typing import Any

from curation_pipeline.app.answers.decisions import DecisionDraft
from curation_pipeline.app.answers.folder import AnswerFolder
from curation_pipeline.app.answers.lines import Line
from curation_pipeline.app.answers.wording import describe_answer
from curation_pipeline.app.requests.answers import AnswerFilter, AnswerListRequest
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import name_key

_REMARK_BY_ACTION = {"keep": "", "fix": " (corrected in review)", "drop": " (dropped in review)"}


def matching_answers(folder: AnswerFolder, wanted: AnswerFilter, until: str | None = None) -> list[tuple[str, Line]]:
    """Returns the way and the line of each answer that counts and that passes the filter, newest first.

    With `until`, a time in ISO format, it is as if later answers had not been given.
    """
    matching = []
    for file in folder.files():
        if file.aspect != wanted.aspect or wanted.way not in (None, file.way):
            continue
        contents = folder.read(file)
        raters = {rater for rater in contents.raters if name_key(rater) == name_key(wanted.of_rater)}
        for line in contents.latest.values():
            is_by_rater = wanted.of_rater is None or (line.answer and line.answer.rater in raters)
            if is_by_rater and (until is None or line.time <= until):
                matching.append((file.way, line))
    matching.sort(key=lambda way_and_line: way_and_line[1].time)
    return matching[::-1][: wanted.last]


def list_answers(folder: AnswerFolder, results: PipelineResults, request: AnswerListRequest) -> dict[str, Any]:
    """Returns the `count` of the matching answers, and for the newest of them what the page shows as `answers`."""
    matching = matching_answers(folder, request)
    decisions = DecisionDraft(results)
    remarks = {
        (file.way, decision.as_seen): _REMARK_BY_ACTION[decision.action]
        for file in folder.files()
        if file.aspect == request.aspect
        for decision in decisions.that_apply(file, folder.read(file))
    }
    answers = [
        {
            "id": line.answer.id,
            "rater": line.answer.rater,
            "images": line.answer.images,
            "description": describe_answer(way, line) + remarks.get((way, line.answer.as_seen), ""),
            "time": line.time,
        }
        for way, line in matching[: request.limit]
        if line.answer
    ]
    return {"count": len(matching), "answers": answers}

"""The Review tab's data: the labels that a run has flagged as suspect, and the decisions to keep, fix or drop them.

A label is *flagged* if it is probably a mistake. A *judgement* is a label as the last run read it, and its `sample_id`
names it. An *answer* is a label that was given in the app, in whose files it may since have been taken back. A *card*,
or item, is the dict from which the page draws one label for the reviewer.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow.compute as pc

from curation_pipeline.app.answers import AnswerFolder, timestamp_now
from curation_pipeline.app.pictures import pictures_with_links
from curation_pipeline.app.requests.review import NewDecision
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.decisions.saved import APP_DECISIONS_FILE, DECISIONS_FORMAT, Decision

Row = dict[str, Any]

_MAX_UNDECIDED_ITEMS = 200


def labels_to_review(results: PipelineResults, folder: AnswerFolder) -> dict[str, Any]:
    """Returns the most suspect of the flagged labels, and then every other label on which a decision has been made.

    Returns:
        `items`, a card for each label with its `decision` or None; `more`, how many flagged labels are left for later;
        and a `note` on what the last run found.
    """
    decisions = results.decisions()
    queue = results.table("review_queue")
    if results.review_items is None or queue is None:
        return {"items": [], "more": 0, "note": "Labels are checked when the results are updated."}
    flagged = queue.filter(pc.field("flagged"))
    most_suspect = flagged.slice(0, _MAX_UNDECIDED_ITEMS + len(decisions)).to_pylist()
    suspects = {row["sample_id"]: row for row in most_suspect}
    sample_ids = list(dict.fromkeys([*suspects, *decisions]))
    as_last_read = results.review_items.judgements_by_id(sample_ids)
    judgements = _without_answers_taken_back(results, folder, as_last_read)

    items = []
    for sample_id in sample_ids:
        item = _review_item(results, judgements.get(sample_id), suspects.get(sample_id), decisions.get(sample_id))
        if item:
            items.append(item)
    summary = f"The last run flagged {len(flagged):,} of {len(queue):,} training labels." if len(queue) else ""
    runs_note = results.outputs["review_queue"].metadata.get("note", "")
    return {"items": items, "more": len(flagged) - len(suspects), "note": f"{summary} {runs_note}".strip()}


def decide(results: PipelineResults, folder: AnswerFolder, request: NewDecision) -> str:
    """Appends a decision to the app's file of decisions, and returns its time once it is on disk.

    It raises Rejected if the label has changed or gone since the reviewer saw it, or if a fix is no valid label.
    """
    entry: dict[str, Any] = {"sample_id": request.sample_id, "action": request.action}
    if request.action != "undo":
        entry |= _checked_details(results, request)
    with folder.editing_document(APP_DECISIONS_FILE, DECISIONS_FORMAT) as document:
        # The latest decision holds, so this one must not seem older than its predecessor, whatever another clock said.
        predecessor = results.decisions(with_undone=True).get(request.sample_id)
        entry["saved"] = max(timestamp_now(), predecessor.saved if predecessor else "")
        document.setdefault("decisions", []).append(entry)
    return entry["saved"]


def take_back_answer(results: PipelineResults, folder: AnswerFolder, file: AnswerFile, answer_id: str) -> None:
    """Removes an answer and undoes the decisions on it, which would otherwise apply to the same answer given again."""
    as_seen = [answer.as_seen for answer in folder.read(file).answers if answer.id == answer_id]
    source = results.source_of(file)
    for decision in results.decisions().values():
        if decision.source == source and decision.as_seen in as_seen:
            decide(results, folder, NewDecision(sample_id=decision.sample_id, action="undo"))
    folder.remove(file, answer_id)


def _without_answers_taken_back(
    results: PipelineResults, folder: AnswerFolder, judgements: Mapping[str, Row]
) -> dict[str, Row]:
    """Returns the judgements, by `sample_id`, less those from answers that the app's files have since lost.

    Each has the label that its file gives it, and not a reviewer's correction.
    """
    answers_by_source: dict[str, set[object]] = {source: set() for source in results.app_sources.to_pylist()}
    for file in folder.files():
        answers_by_source[results.source_of(file)] = {answer.as_seen for answer in folder.read(file).answers}
    remaining = {}
    for sample_id, as_last_read in judgements.items():
        judgement = _as_written(as_last_read)
        as_seen = (tuple(judgement["image_ids"]), judgement["rater"], judgement["label"])
        is_from_app = judgement["source"] in answers_by_source
        if not is_from_app or as_seen in answers_by_source[judgement["source"]]:
            remaining[sample_id] = judgement
    return remaining


def _review_item(
    results: PipelineResults, judgement: Row | None, suspect: Row | None, decision: Decision | None
) -> Row | None:
    """Returns the card for one label, or None if there is nothing to show.

    Args:
        results: The outputs of the last run.
        judgement: The judgement, with the label that its file gives it, or None if it is gone.
        suspect: Its row in the table `review_queue`, or None if it is not among the flagged labels shown.
        decision: The last decision about it, if any. A decision lapses when the label changes or goes.
    """
    if judgement is not None:
        valid_decision = decision if decision and decision.holds_for(judgement) else None
        if valid_decision or suspect is not None:
            assert results.review_items is not None, "the judgement came from there"
            item = results.review_items.item(judgement, suspect or {})
            return item | {"pictures": pictures_with_links(results, item), "decision": _summary_of(valid_decision)}
    if decision is None:
        return None
    # A lapsed decision is listed without pictures, so that it can still be taken back.
    return {
        "sample_id": decision.sample_id,
        "where": decision.source or decision.where,
        "was": decision.was,
        "pictures": [],
        "decision": _summary_of(decision),
    }


def _summary_of(decision: Decision | None) -> dict[str, Any] | None:
    return decision.model_dump(include={"action", "label", "saved"}) if decision else None


def _checked_details(results: PipelineResults, request: NewDecision) -> dict[str, Any]:
    """Checks a decision against its judgement, and returns what to record: what the reviewer saw, and any fix.

    It raises Rejected if the judgement is gone, if its label is not the one that was seen, or if a fix does not fit.
    """
    review_items = results.review_items
    judgements = review_items.judgements_by_id([request.sample_id]) if review_items else {}
    if not (review_items and judgements):
        raise Rejected("That label is no longer in the project. Reload the page.")
    judgement = _as_written(judgements[request.sample_id])
    if request.was != judgement["label"]:
        raise Rejected("That label has changed in its file. Reload the page.")
    details = {name: judgement[name] for name in ("source", "where", "rater", "image_ids")}
    details["was"] = request.was
    if request.action == "fix":
        review_items.corrections.parse_label(judgement, request.label)  # it raises if the label does not fit
        details["label"] = request.label
    return details


def _as_written(judgement: Row) -> Row:
    """Returns the judgement with the `label` and `target` that its file gives it, undoing any correction by review."""
    return judgement | {
        "label": judgement.get("written_label") or judgement["label"],
        "target": judgement.get("written_target") or judgement["target"],
    }

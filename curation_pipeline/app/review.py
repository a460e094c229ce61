"""The Review tab's data: the labels that a run has flagged as suspect, and the decisions to keep, fix or drop them.

A label is *flagged* if it is probably a mistake, which has nothing to do with a picture's pick or reject flag. A
*judgement* is a label as the last run read it, and its `sample_id` names it. An *answer* is a label that was given in
the app, in whose files it may since have been taken back. A *card*, or item, is the dict from which the page draws one
label for the reviewer.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.answers import AnswerFolder, timestamp_now
from curation_pipeline.app.pictures import pictures_with_links
from curation_pipeline.app.requests.review import NewDecision
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.store.files import file_stamp
from curation_pipeline.errors import Rejected
from curation_pipeline.evaluation.report.present_images import about_present_images
from curation_pipeline.feedback.decisions.saved import (
    APP_DECISIONS_FILE,
    DECISIONS_FORMAT,
    Decision,
    project_decision_files,
)

Row = dict[str, Any]

_MAX_UNDECIDED_ITEMS = 200
_PICTURE_IS_GONE = "Its picture has been deleted or edited."
_LABEL_IS_GONE = "This no longer applies, since the label has changed or gone."


def review_version(results: PipelineResults) -> list[str]:
    """Returns a value that changes with the flagged labels, and when a decision is made or taken back anywhere."""
    version = [results.outputs[name].version for name in ("judgements", "review_queue") if name in results.outputs]
    for file in project_decision_files(results.config):
        with suppress(FileNotFoundError):
            version.append(file_stamp(file.stat()))
    return version


def labels_to_review(results: PipelineResults, folder: AnswerFolder, on_show: str | None = None) -> dict[str, Any]:
    """Returns the most suspect of the flagged labels, and then every other label on which a decision has been made.

    A label whose decision was taken back is open again, whether or not it is flagged: a run flags none that it has
    dropped or fixed. The label with the id `on_show` stays too, so that a run does not swap it under the user's keys.

    Returns:
        `items`, a card for each label with its `decision` or None; `more`, how many flagged labels are left for later;
        and a `note` on what the last run found.
    """
    queue = results.table("review_queue")
    if results.review_items is None or queue is None:
        return {"items": [], "more": 0, "note": "Labels are checked for mistakes once a model has learned from them."}
    decisions = results.decisions(with_undone=True)
    all_flagged = queue.filter(pc.field("flagged"))
    flagged = about_present_images(all_flagged, results.files)
    most_suspect = flagged["sample_id"][: _MAX_UNDECIDED_ITEMS + len(decisions)].to_pylist()
    sample_ids = list(dict.fromkeys([*most_suspect, *decisions]))
    if on_show and on_show not in sample_ids:
        sample_ids.append(on_show)
    is_listed = pc.field("sample_id").isin(pa.array(sample_ids, pa.string()))
    queue_rows = {row["sample_id"]: row for row in queue.filter(is_listed).to_pylist()}
    judgements = _current_judgements(results, folder, sample_ids)

    items = []
    for sample_id in sample_ids:
        queue_row = queue_rows.get(sample_id, {})
        if sample_id == on_show:
            queue_row = queue_row | {"flagged": True}
        item = _review_item(results, judgements.get(sample_id), queue_row, decisions.get(sample_id))
        if item:
            items.append(item)
    sentences = []
    if len(queue):
        how_many = f"{len(all_flagged):,}" if len(all_flagged) else "none"
        sentences.append(f"At the last update, {how_many} of the {len(queue):,} labels looked like a mistake.")
    if len(flagged) < len(all_flagged):
        sentences.append(f"Those about deleted pictures ({len(all_flagged) - len(flagged):,}) are not shown.")
    if runs_note := results.outputs["review_queue"].metadata.get("note"):
        sentences.append(runs_note)
    more = len(flagged.filter(~is_listed))
    return {"items": items, "more": more, "note": " ".join(sentences)}


def decide(results: PipelineResults, folder: AnswerFolder, request: NewDecision) -> str:
    """Appends a decision to the app's file of decisions, and returns its time once it is on disk.

    One whose `id` is there already is not stored again. It raises Rejected if the label has changed or gone since the
    reviewer saw it, or if a fix is no valid label.
    """
    judgement = _current_judgements(results, folder, [request.sample_id]).get(request.sample_id)
    entry: dict[str, Any] = {"sample_id": request.sample_id, "action": request.action, "id": request.id}
    with folder.editing_document(APP_DECISIONS_FILE, DECISIONS_FORMAT) as document:
        entries = document.setdefault("decisions", [])
        for earlier in entries:
            if request.id and earlier.get("id") == request.id:
                return earlier["saved"]
        predecessor = results.decisions(with_undone=True).get(request.sample_id)
        if request.action != "undo":
            entry |= _checked_details(results, judgement, request)
        elif predecessor:
            entry |= predecessor.model_dump(include={"was", "image_ids"})
        # The latest decision holds, so this one must not seem older than its predecessor, whatever another clock said.
        entry["saved"] = max(timestamp_now(), predecessor.saved if predecessor else "")
        entries.append(entry)
    return entry["saved"]


def _current_judgements(results: PipelineResults, folder: AnswerFolder, sample_ids: Sequence[str]) -> dict[str, Row]:
    """Returns the judgements with these ids, less those from answers that have since been taken back or replaced.

    Each has the label that its file gives it, and not a reviewer's correction.
    """
    if results.review_items is None:
        return {}
    answers_by_source: dict[str, set[object]] = {source: set() for source in results.app_sources.to_pylist()}
    for file in folder.files():
        answers_by_source[results.source_of(file)] = {answer.as_seen for answer in folder.read(file).answers}
    remaining = {}
    for sample_id, as_last_read in results.review_items.judgements_by_id(sample_ids).items():
        judgement = _as_written(as_last_read)
        as_seen = (tuple(judgement["image_ids"]), judgement["rater"], judgement["label"])
        is_from_app = judgement["source"] in answers_by_source
        if not is_from_app or as_seen in answers_by_source[judgement["source"]]:
            remaining[sample_id] = judgement
    return remaining


def _review_item(
    results: PipelineResults, judgement: Row | None, queue_row: Row, decision: Decision | None
) -> Row | None:
    """Returns the card for one label, or None if there is nothing to show.

    Args:
        results: The outputs of the last run.
        judgement: The judgement, with the label that its file gives it, or None if it is gone.
        queue_row: Its row in the table `review_queue`, which is empty if it has none.
        decision: The last decision about it, if any, which may be "undo". It lapses when the label changes or goes.
    """
    is_decided = decision is not None and decision.action != "undo"
    holds = judgement is not None and decision is not None and _is_about(decision, judgement)
    if judgement is not None and _can_be_seen(results, judgement) and (holds or queue_row.get("flagged")):
        assert results.review_items is not None, "the judgement came from there"
        item = results.review_items.item(judgement, queue_row)
        summary = _summary_of(decision) if holds and is_decided else None
        return item | {"pictures": pictures_with_links(results, item), "decision": summary}
    if decision is None or not is_decided:
        return None
    # The decision is listed without pictures, so that it can still be taken back.
    return {
        "sample_id": decision.sample_id,
        "where": decision.source or decision.where,
        "was": decision.was,
        "pictures": [],
        "decision": _summary_of(decision),
        "why_no_pictures": _PICTURE_IS_GONE if holds else _LABEL_IS_GONE,
    }


def _is_about(decision: Decision, judgement: Row) -> bool:
    """Whether a decision, or the taking back of one, is about the judgement as it now stands."""
    if decision.action == "undo" and decision.was is None and decision.image_ids is None:
        return judgement["decision"] is not None  # it does not say, but the last run applied what it takes back
    return decision.holds_for(judgement)


def _can_be_seen(results: PipelineResults, judgement: Row) -> bool:
    """Whether the project still has all of the judgement's images."""
    return bool(judgement["image_ids"]) and bool((results.images_with(judgement["image_ids"]) >= 0).all())


def _summary_of(decision: Decision | None) -> dict[str, Any] | None:
    return decision.model_dump(include={"action", "label", "saved"}) if decision else None


def _checked_details(results: PipelineResults, judgement: Row | None, request: NewDecision) -> dict[str, Any]:
    """Checks a decision against its judgement, and returns what to record: what the reviewer saw, and any fix.

    It raises Rejected if the judgement is gone, if its label is not the one that was seen, or if a fix does not fit.
    """
    if results.review_items is None or judgement is None:
        raise Rejected("That label has been changed or taken back since it was shown.")
    if request.was != judgement["label"]:
        raise Rejected("That label has changed in its file since it was shown.")
    details = {name: judgement[name] for name in ("source", "where", "rater", "image_ids")}
    details["was"] = request.was
    if request.action == "fix":
        results.review_items.corrections.parse_label(judgement, request.label)  # it raises if the label does not fit
        details["label"] = request.label
    return details


def _as_written(judgement: Row) -> Row:
    """Returns the judgement with the `label` and `target` that its file gives it, undoing any correction by review."""
    return judgement | {
        "label": judgement.get("written_label") or judgement["label"],
        "target": judgement.get("written_target") or judgement["target"],
    }

"""The flagged labels and the decisions about them."""

from typing import Any

import pyarrow.compute as pc

from curation_pipeline.app.answers import AnswerFolder, now
from curation_pipeline.app.pictures import picture_links
from curation_pipeline.app.requests import NewDecision
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.errors import Rejected
from curation_pipeline.evaluation.report.review_items import Row
from curation_pipeline.feedback.decisions.saved import APP_DECISIONS_FILE, DECISIONS_FORMAT

_MOST_OPEN = 200


def review(results: PipelineResults, folder: AnswerFolder) -> dict[str, Any]:
    """The most suspect labels that are undecided, and then every decision that has been made."""
    decisions, queue = results.decisions(), results.table("review_queue")
    if results.review_items is None or queue is None:
        return {"items": [], "more": 0, "note": "Labels are checked when the results are updated."}
    flagged = queue.filter(pc.field("flagged"))
    doubts = {row["sample_id"]: row for row in flagged.slice(0, _MOST_OPEN + len(decisions)).to_pylist()}
    judgements, items = results.review_items.judgements_by_id(list(doubts | decisions)), []
    given = {source: set[object]() for source in results.app_sources.to_pylist()} | {
        file.entry(results.config.answers).source: {answer.as_seen for answer in folder.read(file).answers}
        for file in folder.files()
    }
    for sample in doubts | decisions:
        judgement, decision = judgements.get(sample), decisions.get(sample)
        if judgement and (answers := given.get(judgement["source"])) is not None:
            seen = tuple(judgement["image_ids"]), judgement["rater"], _as_written(judgement)["label"]
            judgement = judgement if seen in answers else None  # it has been taken back since the run
        holds = bool(judgement and decision and decision.holds_for(_as_written(judgement)))
        if judgement and (holds or sample in doubts):
            item = results.review_items.item(_as_written(judgement), doubts.get(sample, {}))
            item["pictures"] = picture_links(results, item)
        elif decision:
            item = {
                "sample_id": sample,
                "where": decision.source or decision.where,
                "was": decision.was,
                "pictures": [],
            }
        else:
            continue
        shown = decision if holds or not item["pictures"] else None
        items.append(item | {"decision": shown and shown.model_dump(include={"action", "label", "saved"})})
    about = results.outputs["review_queue"].metadata
    count = f"The last run flagged {len(flagged):,} of {len(queue):,} training labels." if len(queue) else ""
    note = f"{count} {about.get('note', '')}".strip()
    return {"items": items, "more": len(flagged) - len(doubts), "note": note}


def decide(results: PipelineResults, folder: AnswerFolder, new: NewDecision) -> str:
    """Returns its time, once it is on disk."""
    entry: dict[str, Any] = {"sample_id": new.sample_id, "action": new.action}
    if new.action != "undo":
        items = results.review_items
        if not (items and (found := items.judgements_by_id([new.sample_id]))):
            raise Rejected("That label is no longer in the project. Reload the page.")
        judgement = _as_written(found[new.sample_id])
        if new.was != judgement["label"]:
            raise Rejected("That label has changed in its file. Reload the page.")
        entry |= {name: judgement[name] for name in ("source", "where", "rater", "image_ids")} | {"was": new.was}
        if new.action == "fix":
            items.corrections.parse_label(judgement, new.label)
            entry["label"] = new.label
    with folder.editing(APP_DECISIONS_FILE, DECISIONS_FORMAT) as document:
        # Never before the one that it replaces, whatever another machine's clock said.
        earlier = results.decisions(with_undone=True).get(new.sample_id)
        entry["saved"] = max(now(), earlier.saved if earlier else "")
        document.setdefault("decisions", []).append(entry)
    return entry["saved"]


def withdraw(results: PipelineResults, folder: AnswerFolder, file: AnswerFile, id: str) -> None:
    """Takes back an answer with its decisions, which would otherwise apply to the same answer given again."""
    seen = [answer.as_seen for answer in folder.read(file).answers if answer.id == id]
    source = file.entry(results.config.answers).source
    for own in results.decisions().values():
        if own.source == source and own.as_seen in seen:
            decide(results, folder, NewDecision(sample_id=own.sample_id, action="undo"))
    folder.remove(file, id)


def _as_written(judgement: Row) -> Row:
    """With the label of the user's own file, where a run has put a correction in its place."""
    return judgement | {
        "label": judgement.get("written_label") or judgement["label"],
        "target": judgement.get("written_target") or judgement["target"],
    }

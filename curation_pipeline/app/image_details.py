"""All that is known of one image, for its large view."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.app.fitting import as_reviewed
from curation_pipeline.app.pictures import heat_map_links
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS

_MOST_ANSWERS = 200
_SHOWN = ("score", "checkpoint score", "predicted class", "novelty", "loss", "split", "issues", "cluster", "source")


def details(scene: AspectSnapshot, folder: AnswerFolder, image_id: str) -> dict[str, Any]:
    results = scene.ground.results
    file = results.file(image_id)
    row = results.files.slice(file, 1).to_pylist()[0]
    answers, count = _answers(scene, folder, image_id)
    return {
        "paths": results.files["path"].filter(results.image_of_file == results.image_of_file[file]).to_pylist(),
        "size": [row["width"], row["height"]],
        "prompt": results.prompts[file].as_py(),
        "values": {name: scene.column(name)[file].as_py() for name in _SHOWN if name in scene.columns},
        "answers": answers,
        "more_answers": count - len(answers),
        "consensus": results.consensus().filter(pc.field("image_id") == image_id).to_pylist(),
        "heat_maps": heat_map_links(results, image_id),
    }


def _answers(scene: AspectSnapshot, folder: AnswerFolder, image_id: str) -> tuple[list[dict[str, Any]], int]:
    """The app's own, and then those of the user's files as the last run read them."""
    results, found = scene.ground.results, []
    decisions = results.decisions().values()
    for file in folder.files():
        kind = file.entry("").kind or ""
        given = [answer for answer in folder.read(file).answers if image_id in answer.images]
        about_file = [own for own in decisions if own.source == file.entry(results.config.answers).source]
        reviewed = {answer.id: answer for answer in as_reviewed(file.way, given, about_file)}
        for written in given:
            answer = reviewed.get(written.id, written)
            said = _said(kind, answer.label.text, answer.label.target, answer.images.index(image_id))
            said = {"stars": f"{said} of 5 stars", "likes": "liked" if said == "1" else "disliked"}.get(file.way, said)
            said += " (dropped in review)" if written.id not in reviewed else " (corrected)" * (answer != written)
            found.append({"aspect": file.aspect, "rater": answer.rater, "said": said, "way": file.way, "id": answer.id})
    if not (results.judgements and results.review_items):
        return found, len(found)
    ours, lists = results.app_sources.to_pylist(), results.judgements["image_ids"]
    rows = np.unique(pc.list_parent_indices(lists).filter(pc.equal(pc.list_flatten(lists), image_id)))
    rows = rows[~np.isin(results.judgements["source"].take(rows).to_pylist(), ours)]
    count = len(found) + len(rows)
    for row in results.review_items.rows(rows[:_MOST_ANSWERS]):
        said = _said(row["kind"], row["label"], row["target"], row["image_ids"].index(image_id))
        said += " (not used)" if row["status"] != OK else " (corrected)" * (row["decision"] == "fix")
        found.append({"aspect": row["aspect"], "rater": row["rater"], "said": said, "where": row["where"]})
    return found, count


def _said(name: str, label: str | None, target: Any, place: int) -> str:
    if name not in KINDS or not label:
        return "no label"
    if KINDS[name].attachment_roles:
        return f"a {name}"
    if not KINDS[name].compares:
        return label
    liking = KINDS[name].preference(np.array([target]))[0]
    better, worse = int((liking > liking[place]).sum()), int((liking < liking[place]).sum())
    if len(liking) == 2:
        return "lost a pair" if better else "won a pair" if worse else "tied in a pair"
    return f"among {len(liking)}, ahead of {worse} and behind {better}"

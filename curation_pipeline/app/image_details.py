"""All that is known of one image, for the app's large view of it.

An *aspect* is what is judged, such as quality. An image has labels from two places: the *answers* given in the app,
each in one *way* (stars, likes, pairs, choices or classes), and the user's own *label files*. Both are described as
dicts of the `aspect`, the `rater`, and what was `said` in words.
"""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.answers import Answer, AnswerFolder
from curation_pipeline.app.answers.decisions import DecisionDraft
from curation_pipeline.app.pictures import heat_map_links
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.reviewed_answers import apply_review_decisions
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS

_MAX_ANSWERS_FROM_LABEL_FILES = 200
_COLUMNS = ("score", "predicted class", "novelty", "loss", "split", "issues", "cluster", "source")


def image_details(snapshot: AspectSnapshot, folder: AnswerFolder, image_id: str) -> dict[str, Any]:
    """Returns an image's paths, size, prompt and scores, and for every aspect its answers, consensus and heat map."""
    results = snapshot.results
    file = results.first_file_with(image_id)
    is_same_image = results.image_of_file == results.image_of_file[file]
    file_answers, unlisted_count = _answers_in_label_files(results, image_id)
    return {
        "paths": results.files["path"].filter(is_same_image).to_pylist(),
        "size": [results.files["width"][file].as_py(), results.files["height"][file].as_py()],
        "prompt": results.prompts[file].as_py(),
        "values": {name: snapshot.column(name)[file].as_py() for name in _COLUMNS if name in snapshot.columns},
        "answers": [*_answers_in_app(results, folder, image_id), *file_answers],
        "more_answers": unlisted_count,
        "consensus": results.consensus().filter(pc.field("image_id") == image_id).to_pylist(),
        "heat_maps": heat_map_links(results, image_id),
    }


def _answers_in_app(results: PipelineResults, folder: AnswerFolder, image_id: str) -> list[dict[str, Any]]:
    """Describes the app's answers about an image, read from disk, each also with its `id`.

    One that a reviewer has dropped or corrected is still listed, and its text says so.
    """
    decisions = DecisionDraft(results)
    described = []
    for file in folder.files():
        contents = folder.read(file)
        answers = [answer for answer in contents.answers if image_id in answer.images]
        decisions_on_file = decisions.that_apply(file, contents)
        reviewed_by_id = {answer.id: answer for answer in apply_review_decisions(file.way, answers, decisions_on_file)}
        for answer in answers:
            reviewed = reviewed_by_id.get(answer.id)
            text = _describe_app_answer(file.way, reviewed or answer, image_id)
            if reviewed is None:
                text += " (dropped in review)"
            elif reviewed != answer:
                text += " (corrected)"
            described.append({"aspect": file.aspect, "rater": answer.rater, "said": text, "id": answer.id})
    return described


def _answers_in_label_files(results: PipelineResults, image_id: str) -> tuple[list[dict[str, Any]], int]:
    """Describes the first 200 labels of an image in the label files, and counts the rest.

    They are as the last run read them. Each also has `where`: its file, and its place in that.
    """
    if not (results.judgements and results.review_items):
        return [], 0
    images_by_row = results.judgements["image_ids"]
    is_this_image = pc.equal(pc.list_flatten(images_by_row), image_id)
    rows = np.unique(pc.list_parent_indices(images_by_row).filter(is_this_image))
    is_from_app = np.isin(results.judgements["source"].take(rows).to_pylist(), results.app_sources.to_pylist())
    rows = rows[~is_from_app]

    described = []
    for judgement in results.review_items.rows(rows[:_MAX_ANSWERS_FROM_LABEL_FILES]):
        position = judgement["image_ids"].index(image_id)
        text = _describe_label(judgement["kind"], judgement["label"], judgement["target"], position)
        if judgement["status"] != OK:
            text += " (not used)"
        elif judgement["decision"] == "fix":
            text += " (corrected)"
        described.append(
            {"aspect": judgement["aspect"], "rater": judgement["rater"], "said": text, "where": judgement["where"]}
        )
    return described, len(rows) - len(described)


def _describe_app_answer(way: str, answer: Answer, image_id: str) -> str:
    """Returns what an answer in the app says of one of its images, as in "4 of 5 stars" or "won a pair"."""
    kind_name = LABELLING_WAYS[way]["kind"]
    text = _describe_label(kind_name, answer.label.text, answer.label.target, answer.images.index(image_id))
    if way == "stars":
        return f"{text} of 5 stars"
    if way == "likes":
        return "liked" if text == "1" else "disliked"
    return text


def _describe_label(kind_name: str, label: str | None, target: Any, position: int) -> str:
    """Returns what a label says of the image at `position` among those judged together, as in "won a pair".

    `kind_name` is the sort of label, such as "rating" or "pair". `label` is its text, and `target` has a number for
    each image.
    """
    if kind_name not in KINDS or not label:
        return "no label"
    kind = KINDS[kind_name]
    if kind.attachment_roles:  # the label is a file, such as a mask
        return f"a {kind_name}"
    if not kind.compares:
        return label
    preference = kind.preference(np.array([target]))[0]
    better_count = int((preference > preference[position]).sum())
    worse_count = int((preference < preference[position]).sum())
    if len(preference) != 2:
        return f"among {len(preference)}, ahead of {worse_count} and behind {better_count}"
    if better_count:
        return "lost a pair"
    if worse_count:
        return "won a pair"
    return "tied in a pair"

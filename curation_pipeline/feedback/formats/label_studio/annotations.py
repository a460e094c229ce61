"""Turns the JSON of a Label Studio export into annotations, each with the answers that its controls were given.

An annotation is one person's work on one task, and a control is one input on the labelling page. In the JSON, each
answer is a *result*.
"""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from curation_pipeline.errors import first_line
from curation_pipeline.feedback.formats.label_studio.brush import painted_pixels
from curation_pipeline.images.scan_records import ATTACHMENT_KEY

AnswerForm = Literal["number", "side", "choices", "order", "brush", "text", "other"]
# By the key under which a result's `value` holds the answer.
_FORM_BY_KEY: dict[str, AnswerForm] = {
    "rating": "number",
    "number": "number",
    "selected": "side",
    "choices": "choices",
    "ranker": "order",
    "text": "text",
}
_REGION_KEYS = {"x", "points", "start"}  # a value with one of these is about a box, a polygon or a span


class Answer(NamedTuple):
    """What one control was given.

    Attributes:
        control: The control's name.
        form: The type of answer.
        value: The answer. A single choice or text is taken out of its list.
        to_name: The control's `toName`, which names the tags that show what it is about.
        item: Which image of a list it is about, for a control with `perItem`.
    """

    control: str
    form: AnswerForm
    value: Any
    to_name: str = ""
    item: int | None = None


class Annotation(NamedTuple):
    """One person's answers to one task. A task that nobody has answered has one too, without answers.

    Attributes:
        where: Such as "task 12", for messages.
        data: The task's fields, such as its image's URL.
        answers: What each control was given.
        rater: The id of the account that answered.
        answered: When it did, as an ISO time.
        occasion: A text that is equal for one rater's annotations of one task.
        recency: A text by which the later of those sorts last.
        problem: Why the task could not be read, if so.
    """

    where: str
    data: Mapping[str, Any]
    answers: Sequence[Answer] = ()
    rater: Any = None
    answered: str | None = None
    occasion: str = ""
    recency: str = ""
    problem: str | None = None


def annotations_of(tasks: Sequence[Any]) -> Iterator[Annotation]:
    """Yields the annotations of an export's tasks. A malformed task gives one annotation with a `problem`."""
    for number, task in enumerate(tasks):
        try:
            exported = task.get("annotations") or [{}]
            annotations = [_annotation(task, number, fields, position) for position, fields in enumerate(exported)]
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            problem = f"not as Label Studio writes it ({type(error).__name__}: {first_line(error)})"
            annotations = [Annotation(f"task {number}", {}, problem=problem)]
        yield from annotations


def _annotation(task: Mapping[str, Any], task_position: int, fields: Mapping[str, Any], position: int) -> Annotation:
    """Reads one annotation from its JSON object, `fields`. The two positions stand in for ids that the export lacks."""
    rater = fields.get("completed_by")
    if isinstance(rater, dict):
        rater = rater.get("id")
    task_id = task.get("id", task_position)
    annotation_id = fields.get("id", position)
    answered = fields.get("updated_at") or fields.get("created_at")
    results = () if fields.get("was_cancelled") else (fields.get("result") or ())
    # Two installations use the same ids, but do not make a task at the same time. Without a rater, nothing repeats.
    occasion = [task_id, task.get("created_at"), rater, annotation_id if rater is None else None]
    return Annotation(
        where=f"task {task_id}",
        data=dict(task["data"].items()),
        answers=[*(_answer(result) for result in results if not _is_brush_stroke(result)), *_mask_answers(results)],
        rater=rater,
        answered=answered,
        occasion=json.dumps(occasion),
        recency=f"{answered or ''} {annotation_id!s:0>20}",
    )


def _answer(result: Mapping[str, Any]) -> Answer:
    """Reads one result. Its form is "other" if it is about a region, or of a type that is not known here."""
    value = result.get("value", {})
    is_about_region = bool(_REGION_KEYS & set(value))
    key = None if is_about_region else next((key for key in _FORM_BY_KEY if key in value), None)
    answer = value[key] if key else None
    if key in ("choices", "text") and isinstance(answer, list) and len(answer) < 2:
        answer = answer[0] if answer else None
    return Answer(
        control=str(result.get("from_name", "")),
        form=_FORM_BY_KEY[key] if key else "other",
        value=answer,
        to_name=str(result.get("to_name") or ""),
        item=None if result.get("item_index") is None else int(result["item_index"]),
    )


def _mask_answers(results: Sequence[Mapping[str, Any]]) -> Iterator[Answer]:
    """Yields one answer for each control and image with brush strokes: all of those as one PNG mask.

    A region that a tool drew and another control labelled is there twice under one id, and belongs to the latter.
    """
    strokes = [result for result in results if _is_brush_stroke(result)]
    labelled_ids = {stroke.get("id") for stroke in strokes if _has_labels(stroke)} - {None}
    masks: dict[Answer, np.ndarray] = {}
    for stroke in strokes:
        if stroke.get("id") in labelled_ids and not _has_labels(stroke):
            continue
        answer = _answer(stroke)._replace(form="brush", value=None)
        pixels = painted_pixels(stroke["value"]["rle"], stroke["original_width"], stroke["original_height"])
        masks[answer] = masks[answer] | pixels if answer in masks else pixels
    for answer, pixels in masks.items():
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG")
        yield answer._replace(value={ATTACHMENT_KEY: base64.b64encode(png.getvalue()).decode()})


def _is_brush_stroke(result: Mapping[str, Any]) -> bool:
    return "rle" in result.get("value", {})


def _has_labels(stroke: Mapping[str, Any]) -> bool:
    return any(key.endswith("labels") for key in stroke["value"])

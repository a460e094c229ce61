"""The annotations in a Label Studio export, and what each control was given in them."""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from curation_pipeline.core.errors import first_line
from curation_pipeline.feedback.formats.label_studio.brush import painted_pixels
from curation_pipeline.images.scan_records import ATTACHMENT_KEY

Form = Literal["number", "side", "choices", "order", "brush", "text", "other"]
_FORMS: dict[str, Form] = {
    "rating": "number",
    "number": "number",
    "selected": "side",
    "choices": "choices",
    "ranker": "order",
    "text": "text",
}
_REGION_KEYS = {"x", "points", "start"}


class Answer(NamedTuple):
    control: str
    form: Form
    value: Any
    about: str = ""  # the control's `toName`
    item: int | None = None  # which image of a list, for a control with `perItem`


class Annotation(NamedTuple):
    """A task that nobody has answered has one too, without answers."""

    where: str
    data: Mapping[str, Any]
    answers: Sequence[Answer] = ()
    rater: Any = None
    answered: str | None = None
    occasion: str = ""  # equal for one rater's annotations of one task
    recency: str = ""  # the later annotation sorts last
    problem: str | None = None


def annotations_of(tasks: Sequence[Any]) -> Iterator[Annotation]:
    for number, task in enumerate(tasks):
        try:
            given = [_annotation(task, number, *own) for own in enumerate(task.get("annotations") or [{}])]
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            problem = f"not as Label Studio writes it ({type(error).__name__}: {first_line(error)})"
            given = [Annotation(f"task {number}", {}, problem=problem)]
        yield from given


def _annotation(task: Mapping[str, Any], number: int, position: int, given: Mapping[str, Any]) -> Annotation:
    rater, task_id, own_id = given.get("completed_by"), task.get("id", number), given.get("id", position)
    rater = rater.get("id") if isinstance(rater, dict) else rater
    answered = given.get("updated_at") or given.get("created_at")
    results = () if given.get("was_cancelled") else given.get("result") or ()
    return Annotation(
        f"task {task_id}",
        dict(task["data"].items()),
        [*(_answer(result) for result in results if "rle" not in result.get("value", {})), *_masks(results)],
        rater,
        answered,
        # Two installations use the same ids, but do not make a task at the same time.
        occasion=json.dumps([task_id, task.get("created_at"), rater, own_id if rater is None else None]),
        recency=f"{answered or ''} {own_id!s:0>20}",
    )


def _answer(result: Mapping[str, Any]) -> Answer:
    value = result.get("value", {})
    key = None if _REGION_KEYS & set(value) else next((key for key in _FORMS if key in value), None)
    given = value[key] if key else None
    if key in ("choices", "text") and isinstance(given, list) and len(given) < 2:
        given = given[0] if given else None
    item = None if result.get("item_index") is None else int(result["item_index"])
    form = _FORMS[key] if key else "other"
    return Answer(str(result.get("from_name", "")), form, given, str(result.get("to_name") or ""), item)


def _masks(results: Sequence[Mapping[str, Any]]) -> Iterator[Answer]:
    """One for each control and image. A region that a tool drew and another control labelled is the latter's."""
    strokes = [result for result in results if "rle" in result.get("value", {})]
    labelled = {own.get("id") for own in strokes if any(key.endswith("labels") for key in own["value"])} - {None}
    marked: dict[Answer, np.ndarray] = {}
    for own in strokes:
        if own.get("id") not in labelled or any(key.endswith("labels") for key in own["value"]):
            answer = _answer(own)._replace(form="brush", value=None)
            pixels = painted_pixels(own["value"]["rle"], own["original_width"], own["original_height"])
            marked[answer] = marked.get(answer, False) | pixels
    for answer, pixels in marked.items():
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        yield answer._replace(value={ATTACHMENT_KEY: base64.b64encode(buffer.getvalue()).decode()})

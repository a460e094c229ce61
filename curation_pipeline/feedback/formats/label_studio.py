"""Label Studio's JSON export: a task's inputs are under `data`, and its answers under `annotations[].result[]`."""

import base64
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
from PIL import Image

from curation_pipeline.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError, first_line
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.tables import Table, TableRow, read_table
from curation_pipeline.images.records import ATTACHMENT
from curation_pipeline.images.structure import IMAGE_SUFFIXES, MAX_PIXELS

_ANSWER_ROLES = ("rating", "winner", "ranks", "class", "mask")
_UPLOAD_PREFIX = re.compile(r"^/data/upload/(\d+/)?([0-9a-f]{8}-)?")


class LabelStudio(Format):
    """A record is one annotation. The kind follows from the answers, unless the entry states it."""

    layouts: Sequence[Layout] = (
        Layout("rating", {"image": ["image"], "rating": ["rating"]}),
        Layout("pair", {"image_a": ["image_a"], "image_b": ["image_b"], "winner": ["winner"]}),
        Layout("ranking", {"images": ["images"], "ranks": ["ranks"]}),
        Layout("choice", {"images": ["images"], "winner": ["winner"]}),
        Layout("mask", {"image": ["image"], "mask": ["mask"]}),
        Layout("class", {"image": ["image"], "class": ["class"]}),
    )

    def __init__(self, settings: FeedbackSettings, root: Path) -> None:
        if settings.kind not in (None, *(layout.kind for layout in self.layouts)):
            self.layouts = ()  # a plug-in's answers stand under its own roles
        super().__init__(settings, root)
        self._answer_roles = {*_ANSWER_ROLES, *(kind.answer_role for kind in self.kinds)}

    def read(self, location: str, name: str) -> Table:
        tasks = [row.values for row in read_table(location, name, ()).rows]
        if tasks and not any("data" in task for task in tasks):
            raise InputError(f"{name} has no tasks with 'data'. Export it from Label Studio as JSON, not JSON-MIN.")
        table = Table.of(name, answers(tasks))
        if table.rows and not self._answer_roles & set(table.columns):
            raise InputError(f"{name} has no answers yet. Label some tasks, and export it again.")
        return table

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        if not any(map(cells.has, self._answer_roles)):
            raise Unlabelled("the task was skipped, or has no answer")
        return cells.values


def answers(tasks: Sequence[Any]) -> Iterator[TableRow]:
    for number, task in enumerate(tasks):
        try:
            inputs = _inputs(task["data"])
            rows = [inputs | _annotation(annotation, inputs) for annotation in task.get("annotations") or [{}]]
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            yield TableRow(
                {}, f"task {number}", f"not as Label Studio writes it ({type(error).__name__}: {first_line(error)})"
            )
            continue
        yield from (TableRow(values, f"task {task.get('id', number)}") for values in rows)


def _inputs(data: Mapping[str, Any]) -> dict[str, Any]:
    """Tasks that were exported here name their images by id. Others do by URL, in the order of their fields."""
    urls = [
        url
        for value in data.values()
        for url in (value if isinstance(value, list) else [value])
        if isinstance(url, str)
    ]
    images = data.get("image_ids") or [
        name for name in map(_file_name, urls) if name.lower().endswith(tuple(IMAGE_SUFFIXES))
    ]
    values = {key: value for key, value in data.items() if key not in _ANSWER_ROLES}
    if len(images) == 1:
        return values | {"image": images[0]}
    return values | {"images": images} | ({"image_a": images[0], "image_b": images[1]} if len(images) == 2 else {})


def _file_name(url: str) -> str:
    if url.startswith("/data/local-files/"):
        return parse_qs(urlsplit(url).query)["d"][0]
    if url.startswith("/data/upload/"):
        return _UPLOAD_PREFIX.sub("", unquote(url))
    return unquote(urlsplit(url).path) if url.startswith(("http://", "https://")) else url


def _annotation(annotation: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    rater = annotation.get("completed_by")
    values = {"rater": rater.get("id") if isinstance(rater, dict) else rater, "answered": annotation.get("updated_at")}
    marked: np.ndarray | None = None
    kind = str(inputs.get("kind"))  # tasks that were exported here name it
    for result in () if annotation.get("was_cancelled") else annotation.get("result", ()):
        value = result.get("value", {})
        if "rle" in value:
            strokes = _brush(value["rle"], result["original_width"], result["original_height"])
            marked = strokes if marked is None else marked | strokes
        elif result.get("from_name") == "review":
            values["review"] = value["choices"][0]
        elif "text" in value and kind in KINDS and result.get("from_name") == KINDS[kind].answer_role:
            values[result["from_name"]] = value["text"][0]
        elif answer := _answer(value, inputs):
            # Also under the control's own name, so that `columns` can pick one of several.
            values |= {result.get("from_name", ""): next(iter(answer.values()))} | answer
    if marked is not None:
        buffer = io.BytesIO()
        Image.fromarray(marked).save(buffer, "PNG")
        values["mask"] = {ATTACHMENT: base64.b64encode(buffer.getvalue()).decode()}
    return values


def _answer(value: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    if "rating" in value or "number" in value:
        return {"rating": value.get("rating", value.get("number"))}
    if "selected" in value:
        return {"winner": value["selected"]}
    if "choices" in value:
        chosen = value["choices"][0] if len(value["choices"]) == 1 else value["choices"]
        return {"class" if "image" in inputs else "winner": chosen}
    if "ranker" in value:
        (order,) = value["ranker"].values() if isinstance(value["ranker"], dict) else [value["ranker"]]
        return {"ranks": [list(map(str, order)).index(str(position)) + 1 for position in range(len(inputs["images"]))]}
    return {}


def _brush(packed: Sequence[int], width: int, height: int) -> np.ndarray:
    """Brush strokes are RGBA bytes in runs.

    A header gives their count, a value's bits, and four sizes of run length.
    """
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, value_bits = take(32), take(5) + 1
    if total != 4 * width * height or width * height > MAX_PIXELS:
        raise ValueError("the brush mask does not have the image's size")
    length_bits, values, filled = [take(4) + 1 for _ in range(4)], np.zeros(total, bool), 0
    while filled < total:
        repeated, length = take(1), take(length_bits[take(2)]) + 1
        values[filled : filled + length] = take(value_bits) if repeated else [take(value_bits) for _ in range(length)]
        filled += length
    return values.reshape(height, width, 4)[..., 3]

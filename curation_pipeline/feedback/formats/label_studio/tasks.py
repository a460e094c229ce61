"""Makes Label Studio tasks from rows of `review_queue` or `label_next`, and the XML that lays out their page.

`review_queue` is the table of doubtful labels, and `label_next` that of the images most worth labelling. An *aspect* is
what is judged, such as quality.
"""

import html
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, Kind
from curation_pipeline.feedback.kinds.ranking import Ranking

# The tags that show a task's images, by the name of the field that holds them.
_IMAGE_TAGS = {
    "image": ['<Image name="image" value="$image"/>'],
    "image_a": [
        '<View style="display: grid; grid-template-columns: 1fr 1fr; gap: 8px">',
        '  <Image name="image_a" value="$image_a"/>',
        '  <Image name="image_b" value="$image_b"/>',
        "</View>",
    ],
    "images": ['<Image name="images" valueList="$images"/>'],
    "items": ['<List name="items" value="$items" title="Best first"/>'],
}
# The tag that takes the answer, by the type of input that a kind's `form` asks for.
_ANSWER_TAGS = {
    "text": '<TextArea name="{role}" toName="{field}" maxSubmissions="1"/>',
    "number": '<Number name="{role}" toName="{field}" step="0.01"/>',
    "options": '<Choices name="{role}" toName="{field}" value="$options" showInline="true"/>',
    "order": '<Ranker name="{role}" toName="{field}"/>',
    "brush": '<BrushLabels name="{role}" toName="{field}"><Label value="region"/></BrushLabels>',
}
_KEEP_OR_DROP_TAG = (
    '<Choices name="review" toName="{field}" showInline="true"><Choice value="keep"/><Choice value="drop"/></Choices>'
)


class TaskCollection:
    """Collects tasks by kind of feedback (rating, pair, ...). Each kind needs a Label Studio project of its own.

    Args:
        judgements: The project's `judgements` table, which shows each aspect's classes and kind of feedback.
        entries: The entries of `feedback` in the project file, which may state the scale of the ratings.
        is_review: Whether the tasks ask about existing labels. Their page then also offers "keep" and "drop".
    """

    def __init__(self, judgements: pa.Table, entries: Sequence[FeedbackSettings], *, is_review: bool) -> None:
        usable = judgements.filter(pc.field("status") == OK)
        self._single_image_kinds = _single_image_kind_by_aspect(usable)
        self._classes = _classes_by_aspect(usable)
        self._entries = entries
        self._is_review = is_review
        self._tasks_by_kind: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def __len__(self) -> int:
        return sum(map(len, self._tasks_by_kind.values()))

    def add(self, row: Mapping[str, Any], urls: Sequence[str]) -> None:
        """Adds a task for a row of `review_queue` or `label_next`, whose images Label Studio will find at `urls`.

        The row has `aspect`, `kind`, `image_ids` and `prompt`. One for review also has `sample_id`, `label` and
        `suggested_label`.
        """
        aspect = row["aspect"]
        kind_name = row["kind"]
        if kind_name not in KINDS:  # `label_next` proposes a single image without saying how to ask about it
            kind_name = self._single_image_kinds.get(aspect, "rating")
        kind = KINDS[kind_name]
        question = f"{aspect}: {kind.name}"
        if kind.has_scale:
            question += self._describe_scale(aspect, row.get("source"), kind)

        data = {
            "image_ids": row["image_ids"],
            "kind": kind.name,
            "aspect": aspect,
            "prompt": row["prompt"] or "",
            "question": question,
        }
        if "sample_id" in row:  # the row is an existing judgement
            data |= {"sample_id": row["sample_id"], "was": row["label"]}
            data["question"] += f". It is labelled {row['label']}; the model says {row['suggested_label']}."
        data |= _image_fields(row, kind, urls)
        if options := kind.form(len(urls), self._classes.get(aspect, [])).options:
            data["options"] = [{"value": option} for option in options]
        self._tasks_by_kind[kind.name].append({"data": data})

    def files(self) -> dict[str, str]:
        """Returns the text of each file to write: `<kind>.json` with the tasks, and `<kind>.xml` with their page."""
        texts = {}
        for kind_name, tasks in self._tasks_by_kind.items():
            image_count = len(tasks[0]["data"]["image_ids"])
            texts[f"{kind_name}.json"] = json.dumps(tasks, indent=1)
            texts[f"{kind_name}.xml"] = _configuration(KINDS[kind_name], image_count, is_review=self._is_review)
        return texts

    def _describe_scale(self, aspect: str, source: str | None, kind: Kind) -> str:
        """Returns what the project file says of a rating scale, such as " from 1 to 5", or else "".

        The scale is that of the feedback file `source`. With no source, it is that of the aspect's first entry.
        """
        for entry in self._entries:
            if entry.aspect == aspect and source in (None, entry.source) and entry.kind in (kind.name, None):
                ends = f" from {entry.range[0]:g} to {entry.range[1]:g}" if entry.range else ""
                direction = ", where lower is better" if entry.lower_is_better else ""
                return ends + direction
        return ""


def _configuration(kind: Kind, image_count: int, *, is_review: bool) -> str:
    """Returns the labelling configuration: XML that shows the prompt, the question, the images and the inputs."""
    field = _image_field_name(kind, image_count)
    answer_tag = _ANSWER_TAGS[kind.form(image_count).control]
    lines = [
        '<Text name="prompt" value="$prompt"/>',
        '<Text name="question" value="$question"/>',
        *_IMAGE_TAGS[field],
        answer_tag.format(role=html.escape(kind.answer_role), field=field),
    ]
    if is_review:
        lines.append(_KEEP_OR_DROP_TAG.format(field=field))
    return "<View>\n" + "".join(f"  {line}\n" for line in lines) + "</View>\n"


def _image_field_name(kind: Kind, image_count: int) -> str:
    """Returns the field of a task's data that holds its images. For a pair, that is the first of two fields."""
    if kind.form(image_count).control == "order":
        return "items"
    if "image_a" in kind.roles:
        return "image_a"
    return "images" if image_count > 1 else "image"


def _image_fields(row: Mapping[str, Any], kind: Kind, urls: Sequence[str]) -> dict[str, Any]:
    """Returns the fields of a task's data that hold the URLs of its images."""
    field = _image_field_name(kind, len(urls))
    if field == "image":
        return {"image": urls[0]}
    if field == "image_a":
        return {"image_a": urls[0], "image_b": urls[-1]}
    if field == "images":
        return {"images": urls}

    order = list(range(len(urls)))
    label_is_ranks = "sample_id" in row and type(kind).label is Ranking.label
    if label_is_ranks:  # a Ranker under review starts in the order of its label
        ranks = json.loads(row["label"])
        order.sort(key=lambda position: ranks[position])
    return {"items": [_ranker_item(position, urls[position]) for position in order]}


def _ranker_item(position: int, url: str) -> dict[str, str]:
    """Returns one image as an item to be ranked. Its id has a prefix, since Label Studio sorts plain numbers."""
    return {"id": f"image_{position}", "title": str(position), "html": f'<img src="{html.escape(url)}" width="256">'}


def _single_image_kind_by_aspect(judgements: pa.Table) -> dict[str, str]:
    """Returns for each aspect the first of its kinds that judges one image by itself, such as "rating"."""
    kinds: dict[str, str] = {}
    for row in judgements.group_by(["aspect", "kind"], use_threads=False).aggregate([]).to_pylist():
        if row["kind"] in KINDS and not KINDS[row["kind"]].compares:
            kinds.setdefault(row["aspect"], row["kind"])
    return kinds


def _classes_by_aspect(judgements: pa.Table) -> dict[str, list[str]]:
    """Returns the sorted class names of each aspect that is labelled with classes."""
    kinds = judgements["kind"].unique().to_pylist()
    class_kinds = [name for name in kinds if name in KINDS and KINDS[name].head == CLASSES]
    classified = judgements.filter(pc.is_in(judgements["kind"], pa.array(class_kinds, pa.string())))
    classes = defaultdict(list)
    for row in classified.group_by(["aspect", "label"]).aggregate([]).sort_by("label").to_pylist():
        classes[row["aspect"]].append(row["label"])
    return classes

"""Label Studio tasks, with a labelling configuration for each kind. `format: label_studio` reads the answers back."""

import html
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import ConfigError, InputError
from curation_pipeline.export.files import true_suffix
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, Kind
from curation_pipeline.feedback.kinds.ranking import Ranking
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_image

# By the name of the task's field that holds the images: the tags that show them.
_DISPLAYS = {
    "image": ['<Image name="image" value="$image"/>'],
    "image_a": [
        '<View style="display: grid; grid-template-columns: 1fr 1fr; gap: 8px">',
        *(f'  <Image name="image_{side}" value="$image_{side}"/>' for side in "ab"),
        "</View>",
    ],
    "images": ['<Image name="images" valueList="$images"/>'],
    "items": ['<List name="items" value="$items" title="Best first"/>'],
}
# By a form's control: the tag that takes the answer.
_CONTROLS = {
    "text": '<TextArea name="{role}" toName="{shown}" maxSubmissions="1"/>',
    "number": '<Number name="{role}" toName="{shown}" step="0.01"/>',
    "options": '<Choices name="{role}" toName="{shown}" value="$options" showInline="true"/>',
    "order": '<Ranker name="{role}" toName="{shown}"/>',
    "brush": '<BrushLabels name="{role}" toName="{shown}"><Label value="region"/></BrushLabels>',
}
_REVIEW = '<Choices name="review" toName="{}" showInline="true"><Choice value="keep"/><Choice value="drop"/></Choices>'
_SHOWN_BY_BROWSERS = (".jpg", ".png", ".webp", ".gif", ".avif", ".bmp")


def write_tasks(listing: Listing, folder: Path, options: Options) -> int:
    """`<kind>.json` and `<kind>.xml` for each kind, and `images/`. Of the review queue, the flagged rows."""
    if listing.name not in ("review_queue", "label_next"):
        raise ConfigError("Label Studio tasks are made from review_queue or label_next. Name one with --table.")
    reviewing, tasks = listing.name == "review_queue", defaultdict(list)
    kinds, classes = _known(listing)
    (folder / "images").mkdir(parents=True)
    for row, images in listing.read(row for row in listing.rows() if row.get("flagged", True)):
        kind = KINDS[row["kind"]] if row["kind"] in KINDS else KINDS[kinds.get(row["aspect"], "rating")]
        urls = [
            options.url_prefix + quote(f"{options.name}/images/{_save(image, folder / 'images')}") for image in images
        ]
        scale = _scale(listing, row["aspect"], row.get("source"), kind) if kind.has_scale else ""
        tasks[kind.name].append({"data": _data(row, kind, urls, classes[row["aspect"]], scale)})
    if not tasks:
        raise InputError("No judgement is flagged, so there is nothing to review.")
    for name, own in tasks.items():
        (folder / f"{name}.json").write_text(json.dumps(own, indent=1))
        (folder / f"{name}.xml").write_text(_configuration(KINDS[name], len(own[0]["data"]["image_ids"]), reviewing))
    return sum(map(len, tasks.values()))


def _configuration(kind: Kind, count: int, reviewing: bool) -> str:
    shown = _display(kind, count)
    lines = [
        '<Text name="prompt" value="$prompt"/>',
        '<Text name="question" value="$question"/>',
        *_DISPLAYS[shown],
        _CONTROLS[kind.form(count).control].format(role=html.escape(kind.answer_role), shown=shown),
        *([_REVIEW.format(shown)] if reviewing else []),
    ]
    return "<View>\n" + "".join(f"  {line}\n" for line in lines) + "</View>\n"


def _display(kind: Kind, count: int) -> str:
    if kind.form(count).control == "order":
        return "items"
    return "image_a" if "image_a" in kind.roles else "images" if count > 1 else "image"


def _known(listing: Listing) -> tuple[dict[str, str], dict[str, list[str]]]:
    """For each aspect: the kind in which it asks about one image, and its classes."""
    judgements = listing.project.table("judgements").filter(pc.field("status") == "ok")
    pairs = judgements.group_by(["aspect", "kind"], use_threads=False).aggregate([]).to_pylist()
    kinds = {
        own["aspect"]: own["kind"]
        for own in reversed(pairs)
        if own["kind"] in KINDS and not KINDS[own["kind"]].compares
    }
    classes = defaultdict(list)
    with_classes = [own["kind"] for own in pairs if own["kind"] in KINDS and KINDS[own["kind"]].head == CLASSES]
    for own in (
        judgements.filter(pc.is_in(judgements["kind"], pa.array(with_classes, pa.string())))
        .group_by(["aspect", "label"])
        .aggregate([])
        .sort_by("label")
        .to_pylist()
    ):
        classes[own["aspect"]].append(own["label"])
    return kinds, classes


def _scale(listing: Listing, aspect: str, source: str | None, kind: Kind) -> str:
    """What the project file says of the ratings' scale: that of their own source, or else of the aspect's first."""
    entries = (e for e in listing.project.config.feedback if e.aspect == aspect and source in (None, e.source))
    entry = next((entry for entry in entries if entry.kind in (kind.name, None)), None)
    ends = f" from {entry.range[0]:g} to {entry.range[1]:g}" if entry and entry.range else ""
    return ends + (", where lower is better" if entry and entry.lower_is_better else "")


def _data(row: Row, kind: Kind, urls: list[str], classes: list[str], scale: str) -> dict[str, Any]:
    data = {"image_ids": row["image_ids"], "kind": kind.name, "aspect": row["aspect"], "prompt": row["prompt"] or ""}
    data["question"] = f"{row['aspect']}: {kind.name}{scale}"
    if "sample_id" in row:
        data |= {"sample_id": row["sample_id"], "was": row["label"]}
        data["question"] += f". It is labelled {row['label']}; the model says {row['suggested_label']}."
    # A Ranker starts in the label's order. Label Studio would sort items whose ids are plain numbers.
    has_ranks = "sample_id" in row and type(kind).label is Ranking.label
    ranks = json.loads(row["label"]) if has_ranks else range(len(urls))
    order = sorted(range(len(urls)), key=ranks.__getitem__)
    choices = kind.form(len(urls), classes).options
    shown = {
        "image": {"image": urls[0]},
        "image_a": {"image_a": urls[0], "image_b": urls[-1]},
        "images": {"images": urls},
        "items": {
            "items": [
                {"id": f"image_{n}", "title": str(n), "html": f'<img src="{html.escape(urls[n])}" width="256">'}
                for n in order
            ]
        },
    }[_display(kind, len(urls))]
    return data | shown | ({"options": [{"value": value} for value in choices]} if choices else {})  # type: ignore[operator]


def _save(image: StoredImage, folder: Path) -> str:
    data = image.read()
    if (ending := true_suffix(data)) not in _SHOWN_BY_BROWSERS:
        decode_image(data).save(buffer := io.BytesIO(), "PNG")
        data, ending = buffer.getvalue(), ".png"
    (folder / (image.image_id + ending)).write_bytes(data)
    return image.image_id + ending

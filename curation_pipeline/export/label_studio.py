"""Label Studio tasks, with a labelling configuration for each kind. `format: label_studio` reads the answers back."""

import html
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow.compute as pc

from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.export.files import true_suffix
from curation_pipeline.export.options import Options
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.listing import Listing, Row

_ONE = '<Image name="image" value="$image"/>'
_MANY = '<Image name="images" valueList="$images"/>'
_CHOICES = '<Choices name="{}" toName="{}" value="$options" showInline="true"/>'
# For each kind: the name of what is shown, and the tags that show it and take the answer.
_CONTROLS = {
    "rating": ("image", [_ONE, '<Number name="rating" toName="image" step="0.01"/>']),
    "class": ("image", [_ONE, _CHOICES.format("class", "image")]),
    "mask": ("image", [_ONE, '<BrushLabels name="mask" toName="image"><Label value="region"/></BrushLabels>']),
    "pair": (
        "image_a",
        [
            '<View style="display: grid; grid-template-columns: 1fr 1fr; gap: 8px">',
            *(f'  <Image name="image_{side}" value="$image_{side}"/>' for side in "ab"),
            "</View>",
            _CHOICES.format("winner", "image_a"),
        ],
    ),
    "choice": ("images", [_MANY, _CHOICES.format("winner", "images")]),
    "ranking": (
        "items",
        ['<List name="items" value="$items" title="Best first"/>', '<Ranker name="ranks" toName="items"/>'],
    ),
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
        kind = row["kind"] if row["kind"] in KINDS else kinds.get(row["aspect"], "rating")
        urls = [
            options.url_prefix + quote(f"{options.name}/images/{_save(image, folder / 'images')}") for image in images
        ]
        scale = _scale(listing, row["aspect"], row.get("source")) if kind == "rating" else ""
        tasks[kind].append({"data": _data(row, kind, urls, classes[row["aspect"]], scale)})
    if not tasks:
        raise InputError("No judgement is flagged, so there is nothing to review.")
    for kind, own in tasks.items():
        (folder / f"{kind}.json").write_text(json.dumps(own, indent=1))
        shown, tags = _CONTROLS[kind]
        texts = ['<Text name="prompt" value="$prompt"/>', '<Text name="question" value="$question"/>']
        lines = [*texts, *tags, *([_REVIEW.format(shown)] if reviewing else [])]
        (folder / f"{kind}.xml").write_text("<View>\n" + "".join(f"  {line}\n" for line in lines) + "</View>\n")
    return sum(map(len, tasks.values()))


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
    for own in (
        judgements.filter(pc.field("kind") == "class")
        .group_by(["aspect", "label"])
        .aggregate([])
        .sort_by("label")
        .to_pylist()
    ):
        classes[own["aspect"]].append(own["label"])
    return kinds, classes


def _scale(listing: Listing, aspect: str, source: str | None) -> str:
    """What the project file says of the ratings' scale: that of their own source, or else of the aspect's first."""
    entries = (e for e in listing.project.config.feedback if e.aspect == aspect and source in (None, e.source))
    entry = next((entry for entry in entries if entry.kind in ("rating", None)), None)
    ends = f" from {entry.range[0]:g} to {entry.range[1]:g}" if entry and entry.range else ""
    return ends + (", where lower is better" if entry and entry.lower_is_better else "")


def _data(row: Row, kind: str, urls: list[str], classes: list[str], scale: str) -> dict[str, Any]:
    data = {"image_ids": row["image_ids"], "kind": kind, "aspect": row["aspect"], "prompt": row["prompt"] or ""}
    data["question"] = f"{row['aspect']}: {kind}{scale}"
    if "sample_id" in row:
        data |= {"sample_id": row["sample_id"], "was": row["label"]}
        data["question"] += f". It is labelled {row['label']}; the model says {row['suggested_label']}."
    numbers = list(map(str, range(len(urls))))
    choices = {"class": classes, "pair": ["a", "b", "tie"], "choice": numbers}.get(kind)
    shown = {
        "image": {"image": urls[0]},
        "image_a": {"image_a": urls[0], "image_b": urls[-1]},
        "images": {"images": urls},
        "items": {
            "items": [
                {"id": n, "title": n, "html": f'<img src="{html.escape(u)}" width="256">'}
                for n, u in zip(numbers, urls, strict=True)
            ]
        },
    }[_CONTROLS[kind][0]]
    return data | shown | ({"options": [{"value": value} for value in choices]} if choices else {})  # type: ignore[operator]


def _save(image: StoredImage, folder: Path) -> str:
    data = image.read()
    if (ending := true_suffix(data)) not in _SHOWN_BY_BROWSERS:
        decode_image(data).save(buffer := io.BytesIO(), "PNG")
        data, ending = buffer.getvalue(), ".png"
    (folder / (image.image_id + ending)).write_bytes(data)
    return image.image_id + ending

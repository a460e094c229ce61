"""Makes rows of `judgements` that have no label, for a project with no feedback whose own function gives the loss.

`raw_images` is the table of the project's images. A *container* is a file of rows that hold or point to images, and
`container_rows` has those rows. A *source* is the place under `images` in the project file that an image came from.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from curation_pipeline.feedback.judgements import OK, OTHER_ANSWERS, REJECTED
from curation_pipeline.feedback.matching.table import MATCHED_SCHEMA
from curation_pipeline.feedback.splits.assignment import TRAIN

SAMPLE = "sample"  # in the `kind` column; no head learns from it


class _Record(NamedTuple):
    """What the user's function will be given: a record as JSON, and the rows of `raw_images` that belong to it."""

    source: str
    fields: str
    images: Sequence[dict[str, Any]]


def unlabelled_samples(raw_images: pa.Table, container_rows: pa.Table) -> pa.Table:
    """Returns a training row for each row of a container (Parquet, JSON Lines, ...), and for each other image file."""
    rows = []
    counts = Counter[str]()
    for record in _records(raw_images, container_rows):
        rows.append(_as_judgement(record, row=counts[record.source]))
        counts[record.source] += 1
    return pa.Table.from_pylist(rows, MATCHED_SCHEMA)


def _records(raw_images: pa.Table, container_rows: pa.Table) -> Iterator[_Record]:
    """Yields the containers' rows in order, each with its images, and then the image files that no row points to."""
    image_files = {}  # by source and file
    images_of_row = defaultdict(list)  # by source, container and row number
    for image in raw_images.to_pylist():
        if image["row"] is None:
            image_files[image["source"], image["file"]] = image
        else:
            images_of_row[image["source"], image["file"], image["row"]].append(image)

    # `container_rows` has a line with the `fields` of each row, and one with a `path` for each file that it points to.
    fields_of_row = {}
    pointed_to = set()
    for line in container_rows.to_pylist():
        row = (line["source"], line["file"], line["row"])
        if line["fields"]:
            fields_of_row[row] = line["fields"]
        else:
            images_of_row[row].append(image_files[line["source"], line["path"]])
            pointed_to.add((line["source"], line["path"]))

    for row in sorted(images_of_row.keys() | fields_of_row.keys()):
        yield _Record(row[0], fields_of_row.get(row, "{}"), images_of_row[row])
    for (source, path), image in image_files.items():
        if (source, path) not in pointed_to:
            caption = image["caption"] and image["caption"].strip()
            yield _Record(source, json.dumps({"text": caption}), [image])


def _as_judgement(record: _Record, row: int) -> dict[str, Any]:
    """Returns a record as a row of `judgements`, rejected if one of its images is. `row` numbers it in its source."""
    judgement = {
        "kind": SAMPLE,
        "aspect": "reward",
        "source": record.source,
        "row": row,
        "fields": record.fields,
        "weight": 1.0,
        "paths": [image["path"] for image in record.images],
        "target": [],
        OTHER_ANSWERS: [],
        "split_is_hashed": False,
    }
    if bad_image := next((image for image in record.images if image["status"] != OK), None):
        reason = f"{record.source}, row {row}: the image '{bad_image['path']}' is rejected: {bad_image['reason']}"
        return judgement | {"status": REJECTED, "reason": reason, "image_ids": []}
    image_ids = [image["image_id"] for image in record.images]
    prompt = record.images[0]["prompt"] if record.images else None
    group = prompt or min(image_ids, default="")
    return judgement | {"status": OK, "image_ids": image_ids, "prompt": prompt, "group": group, "split": TRAIN}

"""Samples with no label, for a user's own loss: each image, or each row of a container."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import pyarrow as pa

from curation_pipeline.feedback.judgements import OK, OTHER_ANSWERS, REJECTED
from curation_pipeline.feedback.matching.table import MATCHED_SCHEMA
from curation_pipeline.feedback.splits.assignment import TRAIN

SAMPLE = "sample"  # in the `kind` column; no head learns from it


def unlabelled_samples(raw_images: pa.Table, container_rows: pa.Table) -> pa.Table:
    files, held, fields = {}, defaultdict(list), {}
    for image in raw_images.to_pylist():
        if image["row"] is None:
            files[image["source"], image["file"]] = image
        else:
            held[image["source"], image["file"], image["row"]].append(image)
    linked = set()
    for row in container_rows.to_pylist():
        place = row["source"], row["file"], row["row"]
        if row["fields"]:
            fields[place] = row["fields"]
        else:
            held[place].append(files[row["source"], row["path"]])
            linked.add((row["source"], row["path"]))
    samples = [(place[0], fields.get(place, "{}"), held[place]) for place in sorted(held.keys() | fields.keys())]
    for (source, path), image in files.items():
        if (source, path) not in linked:
            samples.append((source, json.dumps({"text": image["caption"] and image["caption"].strip()}), [image]))
    counts: dict[str, Iterator[int]] = defaultdict(count)
    rows = [_sample(source, next(counts[source]), record, images) for source, record, images in samples]
    return pa.Table.from_pylist(rows, MATCHED_SCHEMA)


def _sample(source: str, row: int, fields: str, images: Sequence[dict[str, Any]]) -> dict[str, Any]:
    sample = {"kind": SAMPLE, "aspect": "reward", "source": source, "row": row, "fields": fields, "weight": 1.0}
    sample |= {"paths": [image["path"] for image in images], "target": [], OTHER_ANSWERS: [], "split_is_hashed": False}
    if bad := next((image for image in images if image["status"] != OK), None):
        reason = f"{source}, row {row}: the image '{bad['path']}' is rejected: {bad['reason']}"
        return sample | {"status": REJECTED, "reason": reason, "image_ids": []}
    image_ids, prompt = [image["image_id"] for image in images], images[0]["prompt"] if images else None
    group = prompt or min(image_ids, default="")
    return sample | {"status": OK, "image_ids": image_ids, "prompt": prompt, "group": group, "split": TRAIN}

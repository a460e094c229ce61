"""Samples with no label, for a user's own loss: each image, or each row of a container."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from curation_pipeline.feedback.judgements import OK, REJECTED, Judgement
from curation_pipeline.feedback.splits import TRAIN

SAMPLE = "sample"  # in the `kind` column; no head learns from it


def unlabelled_samples(raw_images: pa.Table, container_rows: pa.Table) -> Iterator[Judgement]:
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
    samples += [(key[0], json.dumps({"text": i["caption"]}), [i]) for key, i in files.items() if key not in linked]
    counts: dict[str, int] = defaultdict(int)
    for source, record, images in samples:
        yield _sample(source, counts[source], record, images)
        counts[source] += 1


def _sample(source: str, row: int, fields: str, images: Sequence[dict[str, Any]]) -> Judgement:
    sample = Judgement(SAMPLE, "reward", source, row, fields, paths=[image["path"] for image in images])
    if bad := next((image for image in images if image["status"] != OK), None):
        sample.status, sample.reason = (
            REJECTED,
            f"{source}, row {row}: the image '{bad['path']}' is rejected: {bad['reason']}",
        )
        return sample
    sample.image_ids = [image["image_id"] for image in images]
    sample.prompt = images[0]["prompt"] if images else None
    sample.group, sample.split = sample.prompt or min(sample.image_ids, default=""), TRAIN
    return sample

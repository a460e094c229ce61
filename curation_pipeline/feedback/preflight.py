"""Matching the feedback to a listing of files, to find its mistakes before any image is read."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import CurationError
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import OK, REJECTED
from curation_pipeline.feedback.matching.table import match_to_images
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.parsing.files import FeedbackParser
from curation_pipeline.feedback.readers.tables import is_parquet_without_images
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.inventory import SCAN_SCHEMA
from curation_pipeline.images.locations import suffix
from curation_pipeline.images.sources import ImageSource


def feedback_looks_valid(inputs: Inputs, config: ProjectConfig) -> bool:
    """False if the feedback would stop a run, and also if it lies in rows that only the scan of the images reads.

    Names are not tried against containers, since a listing does not show what they hold.
    """
    formats = [format for format in inputs.formats if not format.reads_images]
    if not formats:
        return True
    holds_containers = any(
        source.is_container(file.name) for source in inputs.image_sources for file in inputs.files(source)
    )
    try:
        named = (own for format in formats for own in inputs.feedback_files(format.settings))
        if any(_may_hold_images(inputs, source, file.name) for source, file in named):
            return False
        images = placeholder_images(inputs)
        names = ImageFinder(images, inputs.sources)
        with tempfile.TemporaryDirectory() as scratch:
            files = FeedbackParser(inputs, images, SCAN_SCHEMA.empty_table(), names, Memo(Path(scratch), ""))
            parsed = list(files.parse(config.root, formats))
    except CurationError:
        return False
    if holds_containers:
        faults = [file.parsed.table["problem"].is_valid() for file in parsed]
    else:
        faults = [pc.equal(match_to_images(parsed, names, config.split)[0]["status"], REJECTED)]
    return sum(pc.sum(own, min_count=0).as_py() for own in faults) <= config.checks.max_rejected * sum(map(len, faults))


def _may_hold_images(inputs: Inputs, source: ImageSource, name: str) -> bool:
    if source in inputs.image_sources:
        return True
    return source.is_container(name) and _may_be_shard(source, name)


def placeholder_images(inputs: Inputs, *, open_containers: bool = False) -> pa.Table:
    """A `raw_images` table in which every file with an image's suffix is sound, and unlike the others."""
    listed = [place for source in inputs.image_sources for place in _places(inputs, source, open_containers)]
    known = {name: [place[at] for place in listed] for at, name in enumerate(("source", "file", "path", "member"))}
    known |= {"status": [OK] * len(listed), "image_id": [f"{number:064x}" for number in range(len(listed))]}
    columns = [known.get(field.name, pa.nulls(len(listed), field.type)) for field in RAW_IMAGES_SCHEMA]
    return pa.table(columns, schema=RAW_IMAGES_SCHEMA)


def _places(inputs: Inputs, source: ImageSource, open_containers: bool) -> Iterator[tuple[str | None, ...]]:
    for file in inputs.files(source):
        if suffix(file.name) in IMAGE_SUFFIXES:
            yield source.label, file.name, file.name, None
        elif open_containers and source.is_container(file.name) and _may_be_shard(source, file.name):
            cells = (cell for row in source.rows(file.name) for cell in row.values.items())
            yield from ((source.label, file.name, v.name, c) for c, v in cells if isinstance(v, Blob) and v.name)


def _may_be_shard(source: ImageSource, name: str) -> bool:
    return suffix(name) != ".jsonl" and not is_parquet_without_images(source.locate(name))

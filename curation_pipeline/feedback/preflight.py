"""Tries the feedback against a mere listing of the image files, to find its mistakes before any image is read.

`raw_images` is the table of the project's images, which takes reading them all. A *source* lists the files under a path
of the project file, and a *container* is a file of rows, such as tar or Parquet. A *format* reads the files of one item
of `feedback`, or if it `reads_images` takes its labels from the images.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import CurationError
from curation_pipeline.feedback.formats.base import Format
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


class _ListedImage(NamedTuple):
    """The columns of `raw_images` that are known without decoding an image."""

    source: str
    file: str
    path: str
    member: str | None  # its column, if the file is a container such as a Parquet shard


def feedback_looks_valid(inputs: Inputs, config: ProjectConfig) -> bool:
    """Whether the feedback is likely to pass: it can be read, and at most `checks.max_rejected` of it is rejected.

    Also False if that cannot be told yet, because the feedback lies in files that may hold the images too. Where images
    lie in containers (tar, Parquet, ...), their names are not checked, since a listing does not show them.
    """
    formats = [format for format in inputs.formats if not format.reads_images]
    if not formats:
        return True
    has_containers = any(
        source.is_container(file.name) for source in inputs.image_sources for file in inputs.files(source)
    )
    try:
        if _feedback_may_hold_images(inputs, formats):
            return False
        images = placeholder_images(inputs)
        finder = ImageFinder(images, inputs.sources)
        with tempfile.TemporaryDirectory() as scratch:
            parser = FeedbackParser(inputs, images, SCAN_SCHEMA.empty_table(), finder, Memo(Path(scratch), ""))
            files = list(parser.parse(config.root, formats))
    except CurationError:
        return False

    if has_containers:
        record_count = sum(len(file.parsed.table) for file in files)
        fault_count = sum(pc.count(file.parsed.table["problem"]).as_py() for file in files)
    else:
        judgements, _ = match_to_images(files, finder, config.split)
        record_count = len(judgements)
        fault_count = pc.sum(pc.equal(judgements["status"], REJECTED), min_count=0).as_py()
    return fault_count <= config.checks.max_rejected * record_count


def placeholder_images(inputs: Inputs, *, open_containers: bool = False) -> pa.Table:
    """Returns a stand-in for `raw_images`, in which every file with an image's suffix is usable and has a made-up id.

    With `open_containers`, the named images inside tar, Parquet and similar files are listed too.
    """
    images = [image for source in inputs.image_sources for image in _list_images(inputs, source, open_containers)]
    known = {name: [getattr(image, name) for image in images] for name in _ListedImage._fields}
    known["status"] = [OK] * len(images)
    known["image_id"] = [f"{number:064x}" for number in range(len(images))]
    columns = [known.get(field.name, pa.nulls(len(images), field.type)) for field in RAW_IMAGES_SCHEMA]
    return pa.table(columns, schema=RAW_IMAGES_SCHEMA)


def _list_images(inputs: Inputs, source: ImageSource, open_containers: bool) -> Iterator[_ListedImage]:
    """Yields a source's image files, and with `open_containers` the images that have names inside its other files."""
    for file in inputs.files(source):
        if suffix(file.name) in IMAGE_SUFFIXES:
            yield _ListedImage(source.label, file.name, file.name, None)
        elif open_containers and _may_hold_images(source, file.name):
            for row in source.rows(file.name):
                for column, cell in row.values.items():
                    if isinstance(cell, Blob) and cell.name:
                        yield _ListedImage(source.label, file.name, cell.name, column)


def _feedback_may_hold_images(inputs: Inputs, formats: Sequence[Format]) -> bool:
    """Whether any of these formats reads a file that belongs to an image source, or that may have images inside."""
    return any(
        source in inputs.image_sources or _may_hold_images(source, file.name)
        for format in formats
        for source, file in inputs.feedback_files(format.settings)
    )


def _may_hold_images(source: ImageSource, name: str) -> bool:
    """Whether a file is a container that may have images' bytes inside. JSON Lines only point to images."""
    if not source.is_container(name) or suffix(name) == ".jsonl":
        return False
    return not is_parquet_without_images(source.locate(name))

"""Finding which generator made each of a project's images, for `curation compare --by`.

A *generator* is whatever made some images, such as one text-to-image model. A *container* is a file that holds many
images, such as a tar or a Parquet file.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE
from curation_pipeline.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.cells import normalise_name, values_by_image
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.prompts import files_and_prompts

_PATH_PARTS = ("folder", "prefix", "source")
_ROWS_PER_BATCH = 1024  # so that a large table is never all in Python objects


class GeneratedImage(NamedTuple):
    """An image that a generator made for a prompt. Where no image has a prompt, they are paired by `name`."""

    generator: str
    image_id: str
    prompt: str | None
    name: str | None = None


def images_by_generator(project: ProjectData, column: str) -> list[GeneratedImage]:
    """Returns the project's images whose generator is known, each once under each of its prompts.

    Each one's `name` is a number, which copies of one picture and files of one name share. It raises ConfigError if the
    column is missing or empty.

    Args:
        project: Has the images and the feedback.
        column: Where the generators' names are: a column of the feedback, or of the Parquet, tar or JSON Lines rows
            that hold the images. Failing that, "folder", "prefix" or "source" takes them from the paths.
    """
    wanted = normalise_name(column)
    known_columns = set(_PATH_PARTS)
    images = [*_from_feedback(project, wanted, known_columns), *_from_container_rows(project, wanted, known_columns)]
    if not images and wanted in _PATH_PARTS:
        images = list(_from_paths(project, wanted))
    if not images:
        problem = f"the column '{column}' is empty." if wanted in known_columns else f"there is no column '{column}'."
        raise ConfigError(f"--by: {problem} {did_you_mean(wanted, known_columns - {wanted})}")
    distinct_images = list(dict.fromkeys(images))
    return named_by_picture(distinct_images, project.picture_numbers(image.image_id for image in distinct_images))


def named_by_picture(images: Sequence[GeneratedImage], picture_of_image: np.ndarray) -> list[GeneratedImage]:
    """Returns the images with one name for all that show one picture or share a name, so that they count as one unit.

    `picture_of_image` [images] has a number that the versions of one picture share, such as its copies and crops.
    """
    _, picture_node = np.unique(picture_of_image, return_inverse=True)
    _, name_number = np.unique([image.name or image.image_id for image in images], return_inverse=True)
    # In this graph each image is an edge from its picture to its name.
    name_node = len(images) + name_number
    component_of_node = component_numbers(2 * len(images), picture_node, name_node)
    units = component_of_node[picture_node]
    return [image._replace(name=str(unit)) for image, unit in zip(images, units, strict=True)]


def _from_feedback(project: ProjectData, column: str, known_columns: set[str]) -> Iterator[GeneratedImage]:
    """Yields the judged images that have a value in this column. It adds every column it meets to `known_columns`.

    It raises InputError if a judgement has neither one value nor one for each of its images.
    """
    judgements = project.judgements
    usable_rows = np.flatnonzero(pc.equal(judgements["status"], OK).to_numpy())
    table = judgements.table(["source", "row", "image_ids", "prompt"]).take(usable_rows)
    rows = (row for batch in table.to_batches(_ROWS_PER_BATCH) for row in batch.to_pylist())
    for row, record in zip(rows, judgements.records(usable_rows), strict=True):
        known_columns.update(record)
        image_ids = row["image_ids"]
        generators = values_by_image(record, column) or [None]
        if len(generators) == 1:
            generators = generators * len(image_ids)  # one value stands for all of the row's images
        if len(generators) != len(image_ids):
            raise InputError(
                f"{row['source']}, row {row['row']}: "
                f"'{column}' has {len(generators)} values for {len(image_ids)} images."
            )
        for image_id, generator in zip(image_ids, generators, strict=True):
            if generator:
                yield GeneratedImage(generator, image_id, row["prompt"])


def _from_container_rows(project: ProjectData, column: str, known_columns: set[str]) -> Iterator[GeneratedImage]:
    """Yields the images whose Parquet, tar or JSON Lines row has a value in this column, and holds no other image.

    It adds every column that it meets to `known_columns`.
    """
    row_key = ["source", "file", "row"]
    container_rows = project.images.output.table(CONTAINER_ROWS_TABLE).filter(pc.field("fields").is_valid())
    images = project.images.usable().select([*row_key, "image_id", "prompt"])
    image_counts = images.group_by(row_key).aggregate([([], "count_all")])
    single_images = images.join(image_counts.filter(pc.field("count_all") == 1), row_key, join_type="inner")
    table = container_rows.select([*row_key, "fields"]).join(single_images, row_key, join_type="inner")
    for batch in table.to_batches(_ROWS_PER_BATCH):
        for row in batch.to_pylist():
            record = {normalise_name(name): value for name, value in json.loads(row["fields"]).items()}
            known_columns.update(record)
            generators = values_by_image(record, column)
            if generators and generators[0]:
                yield GeneratedImage(generators[0], row["image_id"], row["prompt"])


def _from_paths(project: ProjectData, part: str) -> Iterator[GeneratedImage]:
    """Yields every image, with a part of its path as its generator and the rest, without the suffix, as its name.

    `part` is "prefix" for the file name up to its first `_` or `-`, "source" for its entry under `images` in the
    project file, or "folder".
    """
    files = files_and_prompts(project.images, project.judgements)
    has_several_sources = len(files["source"].unique()) > 1
    for file in files.to_pylist():
        folder, file_name = posixpath.split(file["path"])
        if part == "prefix":
            pieces = re.split("[_-]", file_name, maxsplit=1)
            generator = pieces[0]
            name = pieces[-1]
        elif part == "source":
            generator = file["source"]
            name = file["path"]
        else:
            parent = file["source"] if has_several_sources else ""
            generator = posixpath.normpath(posixpath.join(parent, folder))
            name = file_name
        yield GeneratedImage(generator, file["image_id"], file["prompt"], posixpath.splitext(name)[0])

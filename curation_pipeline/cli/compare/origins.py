"""Which generator made each of a project's images."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.core.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE
from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.cells import normalise_name, values_by_image
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.prompts import files_and_prompts

_FROM_PATHS = ("folder", "prefix", "source")


class GeneratedImage(NamedTuple):
    """An image under a prompt. Images that have no prompts are paired by `name`."""

    generator: str
    image_id: str
    prompt: str | None
    name: str | None = None


def made_by(study: ProjectData, column: str) -> list[GeneratedImage]:
    """A column of the feedback or of the containers' rows, or else one that the paths give."""
    wanted, columns = normalise_name(column), set(_FROM_PATHS)
    found = [*_from_feedback(study, wanted, columns), *_from_containers(study, wanted, columns)]
    if not found and wanted in _FROM_PATHS:
        found = list(_from_paths(study, wanted))
    if not found:
        problem = f"the column '{column}' is empty." if wanted in columns else f"there is no column '{column}'."
        raise ConfigError(f"--by: {problem} {did_you_mean(wanted, columns - {wanted})}")
    made = list(dict.fromkeys(found))
    return named_by_picture(made, study.pictures(image.image_id for image in made))


def named_by_picture(made: Sequence[GeneratedImage], picture: np.ndarray) -> list[GeneratedImage]:
    """Gives one name to all images that show one picture or share a name, so that they count as one unit.

    `picture` has a number for each image, which the versions of one picture share.
    """
    picture = np.unique(picture, return_inverse=True)[1]
    name = np.unique([image.name or image.image_id for image in made], return_inverse=True)[1]
    unit = component_numbers(2 * len(made), picture, len(made) + name)[picture]
    return [image._replace(name=str(number)) for image, number in zip(made, unit, strict=True)]


def _from_feedback(study: ProjectData, column: str, columns: set[str]) -> Iterator[GeneratedImage]:
    judgements = study.judgements
    rows = np.flatnonzero(pc.equal(judgements["status"], OK).to_numpy())
    judged = judgements.table(["source", "row", "image_ids", "prompt"]).take(rows)
    listed = (row for batch in judged.to_batches(1024) for row in batch.to_pylist())
    for row, record in zip(listed, judgements.records(rows), strict=True):
        columns.update(record)
        images, values = row["image_ids"], values_by_image(record, column) or [None]
        if len(values) not in (1, len(images)):
            raise InputError(
                f"{row['source']}, row {row['row']}: '{column}' has {len(values)} values for {len(images)} images."
            )
        for image, value in zip(images, values * (len(images) // len(values)), strict=True):
            if value:
                yield GeneratedImage(value, image, row["prompt"])


def _from_containers(study: ProjectData, column: str, columns: set[str]) -> Iterator[GeneratedImage]:
    keys = ["source", "file", "row"]
    rows = (
        study.images.output.table(CONTAINER_ROWS_TABLE).filter(pc.field("fields").is_valid()).select([*keys, "fields"])
    )
    files = study.images.usable().select([*keys, "image_id", "prompt"])
    alone = files.group_by(keys).aggregate([([], "count_all")]).filter(pc.field("count_all") == 1)
    for batch in rows.join(files.join(alone, keys, join_type="inner"), keys, join_type="inner").to_batches(1024):
        for row in batch.to_pylist():
            record = {normalise_name(name): value for name, value in json.loads(row["fields"]).items()}
            columns.update(record)
            if value := (values_by_image(record, column) or [None])[0]:
                yield GeneratedImage(value, row["image_id"], row["prompt"])


def _from_paths(study: ProjectData, part: str) -> Iterator[GeneratedImage]:
    files = files_and_prompts(study.images, study.judgements)
    several = len(files["source"].unique()) > 1
    for file in files.to_pylist():
        folder, name = posixpath.split(file["path"])
        if part == "prefix":
            generator, name = [*re.split("[_-]", name, maxsplit=1), name][:2]
        elif part == "source":
            generator, name = file["source"], file["path"]
        else:
            generator = posixpath.normpath(posixpath.join(file["source"] if several else "", folder))
        yield GeneratedImage(generator, file["image_id"], file["prompt"], posixpath.splitext(name)[0])

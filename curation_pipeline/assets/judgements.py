"""The asset `judgements`: all of the project's feedback, as one table with a row for each answer.

A judgement's *split* says whether it is for training, validation or the test. The *versions* of a picture are its
copies, crops and the like. A `Memo` keeps parsed files for later runs. Answers are *taken back* by undoing them in the
web app.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.picture_versions import measure_and_cluster
from curation_pipeline.core.store.layout import MASK_LIST_FILE, PARSED_FEEDBACK_FOLDER
from curation_pipeline.core.store.records import write_record
from curation_pipeline.core.store.schemas import (
    CONTAINER_ROWS_TABLE,
    DEPARTED_TABLE,
    DETAILS_TABLE,
    STANDINGS_TABLE,
    VERSIONS_TABLE,
)
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import WORK_FORMAT, Output
from curation_pipeline.feedback.judgements import REJECTED
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.reading import ReadingSettings, read_feedback, records_by_file
from curation_pipeline.feedback.stored import departed_images
from curation_pipeline.feedback.taken_back import read_taken_back, refuse_missing_answers
from curation_pipeline.images.catalog import FileChanged, usable_images
from curation_pipeline.images.raw_images_output import stored_listings

_PREVIEW_COLUMNS = ["source", "row", "kind", "aspect", "label", "prompt", "split", "status", "reason"]


def _check_answers(run: Run) -> None:
    """Raises InputError if the web app's folder of answers is gone, although the last run read answers from it."""
    refuse_missing_answers(run.config, records_by_file(run.work.latest("judgements")))


def _earlier_listings(context: Context) -> Iterator[pa.Table]:
    """Yields tables with the rows that images once had in `raw_images`, for those that are gone."""
    yield departed_images(context.previous_output)
    for _, listing in stored_listings(context.work_path):
        yield usable_images(listing)


@asset(
    settings=[
        "feedback",
        "split",
        "images",
        "answers",
        "review.decisions",
        "review.duplicate_cosine",
        "losses.uses_score_function",
    ],
    files=[files.FEEDBACK, files.DECISIONS, files.TAKEN_BACK, files.MASKS],
    plugins=[plugins.readers, plugins.formats, plugins.kinds],
    check_first=_check_answers,
)
def judgements(context: Context, raw_images: Output) -> Tables:
    """Every piece of feedback, matched to its images and given a split, or the reason why it is not used."""
    config = context.config
    taken_back = read_taken_back(config.resolve(config.answers))
    read_failures: list[Exception] = []

    def find_clusters(departed: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Returns image ids [n], as 32 bytes each, and a cluster number [n] for each.

        The versions of one picture share a cluster, and so a split.
        """
        pictures = measure_and_cluster(context, usable_images(raw_images.table()), departed)
        context.record_early_work("image_issues", pictures.measures.computed)
        read_failures.extend(pictures.measures.failures.values())
        return pictures.image_ids, pictures.clusters

    looks_for_versions = config.review.duplicate_cosine < 1
    feedback = read_feedback(
        context.inputs,
        raw_images.table(),
        raw_images.table(CONTAINER_ROWS_TABLE),
        ReadingSettings.from_config(config),
        Memo(context.memo_path(PARSED_FEEDBACK_FOLDER), context.code_version),
        earlier=context.previous_output,
        earlier_listings=_earlier_listings(context),
        find_clusters=find_clusters if looks_for_versions else None,
    )
    # So that later runs can tell whether a mask has changed without reading the feedback.
    write_record(context.memo_path(MASK_LIST_FILE), {"locations": sorted(feedback.attachments)}, WORK_FORMAT)

    metadata = dict(feedback.metadata)
    if taken_back:
        metadata["taken_back"] = taken_back
    preview = feedback.table.select(_PREVIEW_COLUMNS)
    if metadata[REJECTED]:
        preview = preview.filter(pc.field("status") == REJECTED)
    an_image_changed_meanwhile = any(isinstance(failure, FileChanged) for failure in read_failures)
    return Tables(
        feedback.table,
        metadata=metadata,
        beside={
            DETAILS_TABLE: feedback.details,
            STANDINGS_TABLE: feedback.standings,
            VERSIONS_TABLE: feedback.versions.table(),
            DEPARTED_TABLE: feedback.departed,
            **feedback.migration.tables(),
        },
        preview=preview,
        stamps={files.MASKS.label: feedback.attachments},
        reusable=not an_image_changed_meanwhile,
    )

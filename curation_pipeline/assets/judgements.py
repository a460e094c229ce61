"""The asset `judgements`."""

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.picture_versions import measure_and_cluster
from curation_pipeline.core.store.layout import MASK_LIST_FILE, PARSED_FEEDBACK_FOLDER
from curation_pipeline.core.store.records import write_record
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE, DETAILS_TABLE, STANDINGS_TABLE, VERSIONS_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import WORK_FORMAT, Output
from curation_pipeline.feedback.judgements import REJECTED
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.feedback.reading import ReadingSettings, read_feedback, records_by_file
from curation_pipeline.feedback.taken_back import read_taken_back, refuse_missing_answers
from curation_pipeline.images.catalog import FileChanged, usable_images

_SHOWN = ["source", "row", "kind", "aspect", "label", "prompt", "split", "status", "reason"]


def _check_answers(run: Run) -> None:
    refuse_missing_answers(run.config, records_by_file(run.work.latest("judgements")))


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
    unread_files = list[Exception]()

    def find_clusters() -> tuple[np.ndarray, np.ndarray]:
        measured, ids, clusters = measure_and_cluster(context, usable_images(raw_images.table()))
        context.record_early_work("image_issues", measured.computed)
        unread_files.extend(measured.failures.values())
        return ids, clusters

    read = read_feedback(
        context.inputs,
        raw_images.table(),
        raw_images.table(CONTAINER_ROWS_TABLE),
        ReadingSettings.from_config(config),
        Memo(context.memo_path(PARSED_FEEDBACK_FOLDER), context.code_version),
        earlier=context.previous_output,
        find_clusters=find_clusters if config.review.duplicate_cosine < 1 else None,
    )
    write_record(context.memo_path(MASK_LIST_FILE), {"locations": sorted(read.attachments)}, WORK_FORMAT)
    shown = read.table.select(_SHOWN)
    return Tables(
        read.table,
        metadata=read.metadata | ({"taken_back": taken_back} if taken_back else {}),
        beside={
            DETAILS_TABLE: read.details,
            STANDINGS_TABLE: read.standings,
            VERSIONS_TABLE: read.versions.table(),
            **read.migration.tables(),
        },
        preview=shown.filter(pc.field("status") == REJECTED) if read.metadata[REJECTED] else shown,
        stamps={files.MASKS.label: read.attachments},
        reusable=not any(isinstance(problem, FileChanged) for problem in unread_files),
    )

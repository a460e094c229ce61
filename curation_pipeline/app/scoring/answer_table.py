"""One aspect's answers as rows of the table `judgements`, with the groups and splits that a run would give them.

A *way* is how an answer is given: by stars, likes, pairs, choices or classes. A *feature row* is an embedded image's
position in `ImageFeatures`. The judgements of one *group* share a fold in cross-validation.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.answers import Answer
from curation_pipeline.app.reviewed_answers import AnswersByWay
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.app_answers import HELD_OUT_PICTURE, with_app_answers_in_training
from curation_pipeline.feedback.arrays import CodedLists, rows_equal, take_or_null
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, OK, set_aside
from curation_pipeline.feedback.splits.assignment import SPLITS, TRAIN
from curation_pipeline.feedback.splits.stated import UNSTATED
from curation_pipeline.feedback.versions import Versions, labelled_versions, with_versions_joined

_NOT_EMBEDDED = "one of its images is not embedded"


class AnswerTable(NamedTuple):
    """The answers that teach one head.

    Attributes:
        table: A judgement for each. One is set aside if an image of it is not embedded, or is held out.
        entries: The settings of the files that they are from, as items of `feedback`.
        versions: Which of their images are copies or crops of one picture.
    """

    table: pa.Table
    entries: list[FeedbackSettings]
    versions: Versions


def answer_table(run: RunSnapshot, entry_of_way: Mapping[str, FeedbackSettings], answers: AnswersByWay) -> AnswerTable:
    """Returns the answers in some ways as judgements, given the settings of those ways' files. It needs features."""
    entries = list(entry_of_way.values())
    tables = [_judgements(entry, answers[way]) for way, entry in entry_of_way.items() if answers.get(way)]
    table = pa.concat_tables([JUDGEMENTS_SCHEMA.empty_table(), *tables])
    images = CodedLists.of(table["image_ids"])
    feature_row_of_code = run.feature_rows_of(images.texts)
    feature_rows = images._replace(codes=feature_row_of_code[images.codes])
    table = set_aside(table, np.flatnonzero(feature_rows.reduce(np.minimum) < 0), _NOT_EMBEDDED)

    split_of_folder = images._replace(codes=run.split_of_feature_row[feature_rows.codes]).reduce(np.maximum)
    table = table.drop_columns(["group", "split"])
    table = table.append_column("group", _groups(run, images))
    table = table.append_column("split", take_or_null(pa.array(SPLITS), split_of_folder))
    table = table.append_column("split_is_hashed", pa.array(split_of_folder == UNSTATED))

    def find_clusters() -> tuple[np.ndarray, np.ndarray]:
        assert run.features is not None, "only embedded images are asked about"
        rows = feature_row_of_code[feature_row_of_code >= 0]
        return run.features.ids[rows], run.picture_of_feature_row[rows]

    versions, _ = labelled_versions(table, images, find_clusters)
    table = with_versions_joined(table, images, versions, run.results.config.split)
    table = with_app_answers_in_training(table, images, versions, entries)
    is_held_out = np.isin(run.picture_of_feature_row[feature_rows.codes], run.held_out_pictures)
    has_held_out_picture = np.bincount(images.row_of_entry[is_held_out], minlength=len(table)) > 0
    would_leak = has_held_out_picture & rows_equal(table["split"], TRAIN)
    return AnswerTable(set_aside(table, np.flatnonzero(would_leak), HELD_OUT_PICTURE), entries, versions)


def _judgements(entry: FeedbackSettings, of_way: Sequence[Answer]) -> pa.Table:
    """Returns the answers of one way, whose file has these settings, as judgements with no group or split."""
    same_for_all = {"kind": entry.kind, "aspect": entry.aspect, "source": entry.source, "status": OK, "weight": 1.0}
    columns = {name: pa.nulls(len(of_way)) for name in JUDGEMENTS_SCHEMA.names}
    columns |= {name: pa.repeat(value, len(of_way)) for name, value in same_for_all.items()}
    columns |= {
        "sample_id": pa.array([answer.id for answer in of_way]),
        "image_ids": pa.array([answer.images for answer in of_way]),
        "label": pa.array([answer.label.text for answer in of_way]),
        "target": pa.array([list(answer.label.target) for answer in of_way]),
        "rater": pa.array([answer.rater for answer in of_way]),
    }
    return pa.table(columns).cast(JUDGEMENTS_SCHEMA)


def _groups(run: RunSnapshot, images: CodedLists) -> pa.Array | pa.ChunkedArray:
    """Returns each answer's group: the prompt that all its images have, or else its lowest image id."""
    results = run.results
    image_of_entry = results.images_with(images.texts)[images.codes]
    prompts = images._replace(codes=np.append(results.prompt_of_image, -1)[image_of_entry])  # -1 for a deleted image
    shares_prompt = (prompts.reduce(np.minimum) == prompts.reduce(np.maximum)) & (prompts.reduce(np.minimum) >= 0)
    first_files = np.append(results.first_file_of_image, -1)[image_of_entry[images.offsets[:-1]]]
    shared_prompts = take_or_null(results.prompts, np.where(shares_prompt, first_files, -1))
    return pc.coalesce(shared_prompts, images.texts.take(images.reduce(np.minimum)))

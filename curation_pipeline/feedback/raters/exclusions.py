"""Applies the setting `exclude_raters`, and builds the *standings*: how each rater compares with the others.

A feedback *entry* is one item of `feedback` in the project file. Its `exclude_raters` is a list of names, or
"unreliable" for those who seem not to look at the images. A *source* is an entry's judgements of one kind (rating,
pair, ...) and one aspect (what is judged, such as quality). To *set aside* a judgement is to keep its row but not use
it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.feedback.arrays import (
    CodedLists,
    as_numpy,
    factorise,
    factorise_sorted,
    group_numbers,
    positions_by_group,
    rows_equal,
)
from curation_pipeline.feedback.as_written import before_decisions
from curation_pipeline.feedback.entries import find_entry
from curation_pipeline.feedback.judgements import OK, set_aside
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, Kind
from curation_pipeline.feedback.memo import Memo, table_digest
from curation_pipeline.feedback.raters.answers import SourceAnswers, is_rating_or_comparison
from curation_pipeline.feedback.raters.outliers import outlier_bounds
from curation_pipeline.feedback.splits.assignment import TEST, TRAIN
from curation_pipeline.feedback.texts import as_text

_SOURCE_COLUMNS = ("aspect", "source", "kind")  # raters are compared within the rows that agree in these
STANDINGS_SCHEMA = pa.schema(
    dict.fromkeys(("rater", "source", "aspect", "kind"), pa.string())
    | dict.fromkeys(("judgements", "compared"), pa.int64())
    | dict.fromkeys(("agreement", "bias", "left_share", "blind"), pa.float64())
    | dict.fromkeys(("unreliable", "excluded"), pa.bool_())
)


def exclude_raters(
    judgements: pa.Table, images: CodedLists, feedback: Sequence[FeedbackSettings], memo: Memo
) -> tuple[pa.Table, pa.Table]:
    """Judges the raters of every source, and sets aside the judgements of those whom `exclude_raters` leaves out.

    Raters are judged on their labels as they were written, before a reviewer fixed or dropped any.

    Args:
        judgements: The table of all judgements.
        images: The ids of each judgement's images, as numbers.
        feedback: The project's feedback entries, each with its `exclude_raters`.
        memo: A cache, which keeps a source's standings between runs while the source is unchanged.

    Returns:
        The judgements, in which the excluded ones have the status `set_aside`; and the standings, with a row for each
        rater of each source.
    """
    as_written = pa.table(
        {name: judgements[name] for name in ("rater", "split", "prompt")}
        | before_decisions(judgements)
        | {"in_use": pa.array(rows_equal(judgements["status"], OK))}
    )
    is_usable = rows_equal(as_written["status"], OK) & as_numpy(judgements["rater"].is_valid())
    all_standings: list[dict[str, Any]] = []
    for source_rows in positions_by_group(judgements, _SOURCE_COLUMNS):
        source = {name: judgements[name][source_rows[0]].as_py() for name in _SOURCE_COLUMNS}
        entry = find_entry(feedback, **source)
        source_raters = set(judgements["rater"].take(source_rows).unique().drop_null().to_pylist())
        listed_raters = _listed_raters(entry, source_raters)
        rows = source_rows[is_usable[source_rows]]
        if not len(rows):
            continue

        answers = as_written.select(["rater", "split", "prompt", "label", "target", "in_use"]).take(rows)
        answer_images = images.take(rows)
        kind = KINDS[source["kind"]].for_source(entry)
        standings = memo.get_or_compute(
            ["standings", source],
            _memo_version(entry, answers, answer_images),
            partial(_compute_standings, answers, answer_images, kind, listed_raters),
        ).to_pylist()

        for standing in standings:
            is_excluded_as_unreliable = entry.exclude_raters == "unreliable" and standing["unreliable"]
            standing["excluded"] = standing["rater"] in listed_raters or is_excluded_as_unreliable
            all_standings.append(standing | source)
        excluded_raters = pa.array([standing["rater"] for standing in standings if standing["excluded"]], pa.string())
        excluded_rows = rows[as_numpy(pc.is_in(answers["rater"], excluded_raters))]
        if listed_raters:
            reason = "its rater is in exclude_raters"
        else:
            reason = "its rater is unreliable: see the table 'raters'"
        judgements = set_aside(judgements, excluded_rows, reason)
    return judgements, pa.Table.from_pylist(all_standings, STANDINGS_SCHEMA)


def _listed_raters(entry: FeedbackSettings, source_raters: set[str]) -> set[str]:
    """Returns the raters whom the entry's `exclude_raters` lists by name.

    Raises ConfigError for a name that is not among `source_raters`, or if the setting is used on a source with none.
    """
    if entry.exclude_raters and not source_raters:
        raise ConfigError(
            f"feedback '{entry.source}' has no raters to exclude. Name their column: 'columns: {{rater: <column>}}'."
        )
    if entry.exclude_raters == "unreliable":
        return set()
    listed_raters = set(map(as_text, entry.exclude_raters))
    if unknown_raters := listed_raters - source_raters:
        name = min(unknown_raters)
        hint = did_you_mean(name, source_raters)[:300]
        raise ConfigError(f"exclude_raters: '{entry.source}' has no rater '{name}' (quote a name such as 007). {hint}")
    return listed_raters


def _memo_version(entry: FeedbackSettings, answers: pa.Table, images: CodedLists) -> list[Any]:
    """Returns a JSON value that changes with anything that a source's standings depend on."""
    image_digests = [table_digest(pa.table({"numbers": numbers})) for numbers in (images.offsets, images.codes)]
    return [entry.model_dump_json(), table_digest(answers), image_digests]


def _compute_standings(answers: pa.Table, images: CodedLists, kind: Kind, listed_raters: set[str]) -> pa.Table:
    """Returns a row for each rater of one source. The `listed_raters` get a row, but take no part in the comparison.

    `judgements` counts the rater's training answers that are in use, and `compared` their answers about images that
    others judged too. `blind` is the probability that they do not look, which decides `unreliable`. The statistics are
    null where raters cannot be compared. `source`, `aspect`, `kind` and `excluded` are left null.
    """
    rater, names = factorise_sorted(answers["rater"])
    is_trained_on = rows_equal(answers["split"], TRAIN) & as_numpy(answers["in_use"])
    training_counts = np.bincount(rater[is_trained_on], minlength=len(names))
    standings = [
        {"rater": name, "judgements": count, "compared": 0, "unreliable": False}
        for name, count in zip(names.to_pylist(), training_counts.tolist(), strict=True)
    ]
    is_rater_included = np.array([name not in listed_raters for name in names.to_pylist()])
    rows = _rows_to_judge_by(answers, kind, is_rater_included[rater])
    judged_raters, judged_rater_of_row = np.unique(rater[rows], return_inverse=True)
    if len(judged_raters) > 1 and (kind.head == CLASSES or is_rating_or_comparison(kind, images.sizes[rows])):
        # Imported here, since it brings in scipy.
        from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters

        statistics = judge_raters(_as_source_answers(answers.take(rows), images.take(rows), kind, judged_rater_of_row))
        for index, rater_number in enumerate(judged_raters.tolist()):
            standing = standings[rater_number]
            for column, values in statistics._asdict().items():
                value = values[index].item()
                standing[column] = None if np.isnan(value) else round(value, 6)
            standing["unreliable"] = statistics.blind[index].item() >= UNRELIABLE_THRESHOLD
    return pa.Table.from_pylist(standings, STANDINGS_SCHEMA)


def _rows_to_judge_by(answers: pa.Table, kind: Kind, is_included: np.ndarray) -> np.ndarray:
    """Returns the positions in `answers` by which raters are judged.

    They are those where `is_included` [rows] is true, less the test split and ratings that are far off the scale.
    """
    # The result can change what is trained on, so test labels have no part in it unless there are no others.
    is_outside_test = is_included & ~rows_equal(answers["split"], TEST)
    rows = np.flatnonzero(is_outside_test if is_outside_test.any() else is_included)
    if not (kind.has_scale and len(rows)):
        return rows
    ratings = as_numpy(pc.list_element(answers["target"].take(rows), 0))
    low, high = outlier_bounds(ratings)
    return rows[(low <= ratings) & (ratings <= high)]


def _as_source_answers(answers: pa.Table, images: CodedLists, kind: Kind, rater: np.ndarray) -> SourceAnswers:
    """Converts a table of answers to flat arrays. `rater` [rows] has the number of each answer's rater.

    Each distinct image under a prompt gets a number as an *item*, and so does each class as a target.
    """
    prompt_by_row, _ = factorise(answers["prompt"])
    item = group_numbers(len(images.codes), [images.codes, prompt_by_row[images.row_of_entry]])
    if kind.head == CLASSES:
        target, _ = factorise_sorted(pc.fill_null(answers["label"], ""))
    else:
        target = as_numpy(pc.list_flatten(answers["target"]))
    return SourceAnswers(kind, images.offsets, item, target, rater)

"""`exclude_raters`, and the table of how each rater stands with the others."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import ConfigError, did_you_mean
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

_SOURCE = ("aspect", "source", "kind")
STANDINGS_SCHEMA = pa.schema(
    dict.fromkeys(("rater", "source", "aspect", "kind"), pa.string())
    | dict.fromkeys(("judgements", "compared"), pa.int64())
    | dict.fromkeys(("agreement", "bias", "left_share", "blind"), pa.float64())
    | dict.fromkeys(("unreliable", "excluded"), pa.bool_())
)


def exclude_raters(
    judgements: pa.Table, images: CodedLists, feedback: Sequence[FeedbackSettings], memo: Memo
) -> tuple[pa.Table, pa.Table]:
    """Returns the judgements with the excluded raters' set aside, and a row for each rater of each source."""
    standings: list[dict[str, Any]] = []
    written = pa.table({name: judgements[name] for name in ("rater", "split", "prompt")} | before_decisions(judgements))
    written = written.append_column("in_use", pa.array(rows_equal(judgements["status"], OK)))
    usable = rows_equal(written["status"], OK) & as_numpy(judgements["rater"].is_valid())
    for own in positions_by_group(judgements, _SOURCE):
        origin = {name: judgements[name][own[0]].as_py() for name in _SOURCE}
        entry = find_entry(feedback, **origin)
        named = _named_raters(entry, set(judgements["rater"].take(own).unique().drop_null().to_pylist()))
        if not len(rows := own[usable[own]]):
            continue
        used = written.select(["rater", "split", "prompt", "label", "target", "in_use"]).take(rows)
        kind, own_images = KINDS[origin["kind"]].for_source(entry), images.take(rows)
        numbers = [table_digest(pa.table({"numbers": values})) for values in own_images[:2]]
        version = [entry.model_dump_json(), table_digest(used), numbers]
        compute = partial(_standings, used, own_images, kind, named)
        found = memo.get_or_compute(["standings", origin], version, compute).to_pylist()
        for row in found:
            row["excluded"] = row["rater"] in named or (entry.exclude_raters == "unreliable" and row["unreliable"])
            standings.append(row | origin)
        excluded = pa.array([row["rater"] for row in found if row["excluded"]], pa.string())
        reason = "its rater is in exclude_raters" if named else "its rater is unreliable: see the table 'raters'"
        judgements = set_aside(judgements, rows[as_numpy(pc.is_in(used["rater"], excluded))], reason)
    return judgements, pa.Table.from_pylist(standings, STANDINGS_SCHEMA)


def _named_raters(entry: FeedbackSettings, known: set[str]) -> set[str]:
    if entry.exclude_raters and not known:
        raise ConfigError(
            f"feedback '{entry.source}' has no raters to exclude. Name their column: 'columns: {{rater: <column>}}'."
        )
    named = set() if entry.exclude_raters == "unreliable" else set(map(as_text, entry.exclude_raters))
    for name in sorted(named - known):
        hint = did_you_mean(name, known)[:300]
        raise ConfigError(f"exclude_raters: '{entry.source}' has no rater '{name}' (quote a name such as 007). {hint}")
    return named


def _standings(used: pa.Table, images: CodedLists, kind: Kind, named: set[str]) -> pa.Table:
    rater, names = factorise_sorted(used["rater"])
    trained = np.bincount(rater[rows_equal(used["split"], TRAIN) & as_numpy(used["in_use"])], minlength=len(names))
    rows = [
        {"rater": name, "judgements": count, "compared": 0, "unreliable": False}
        for name, count in zip(names.to_pylist(), trained.tolist(), strict=True)
    ]
    counted = _counted(used, kind, np.array([row["rater"] not in named for row in rows])[rater])
    judged, number = np.unique(rater[counted], return_inverse=True)
    if len(judged) > 1 and (kind.head == CLASSES or is_rating_or_comparison(kind, images.sizes[counted])):
        from curation_pipeline.feedback.raters.reliability import UNRELIABLE_THRESHOLD, judge_raters

        standing = judge_raters(_as_answers(used.take(counted), images.take(counted), kind, number))
        for position, own in enumerate(judged.tolist()):
            found = {key: values[position].item() for key, values in standing._asdict().items()}
            rows[own] |= {key: None if np.isnan(value) else round(value, 6) for key, value in found.items()}
            rows[own]["unreliable"] = found["blind"] >= UNRELIABLE_THRESHOLD
    return pa.Table.from_pylist(rows, STANDINGS_SCHEMA)


def _counted(used: pa.Table, kind: Kind, included: np.ndarray) -> np.ndarray:
    """Returns the positions of the judgements by which raters are judged."""
    # The verdict can change what is trained on, so test labels have no part in it.
    outside_test = included & ~rows_equal(used["split"], TEST)
    counted = np.flatnonzero(outside_test if outside_test.any() else included)
    if not (kind.has_scale and len(counted)):
        return counted
    ratings = as_numpy(pc.list_element(used["target"].take(counted), 0))
    low, high = outlier_bounds(ratings)
    return counted[(low <= ratings) & (ratings <= high)]


def _as_answers(judgements: pa.Table, images: CodedLists, kind: Kind, rater: np.ndarray) -> SourceAnswers:
    item = group_numbers(len(images.codes), [images.codes, factorise(judgements["prompt"])[0][images.row_of_entry]])
    if kind.head == CLASSES:
        target = factorise_sorted(pc.fill_null(judgements["label"], ""))[0]
    else:
        target = as_numpy(pc.list_flatten(judgements["target"]))
    return SourceAnswers(kind, images.offsets, item, target, rater)

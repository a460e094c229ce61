"""`exclude_raters`, and the table of how each rater stands with the others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from curation_pipeline.config.inputs import FeedbackSettings
from curation_pipeline.errors import ConfigError, suggest
from curation_pipeline.feedback.answers import Answers, scores_items, tame_range
from curation_pipeline.feedback.cells import as_text
from curation_pipeline.feedback.judgements import OK, SET_ASIDE, Judgement, entry_of
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, Kind
from curation_pipeline.feedback.splits import TEST, TRAIN

STANDINGS_SCHEMA = pa.schema(
    dict.fromkeys(("rater", "source", "aspect", "kind"), pa.string())
    | dict.fromkeys(("judgements", "compared"), pa.int64())
    | dict.fromkeys(("agreement", "bias", "left_share", "blind"), pa.float64())
    | dict.fromkeys(("unreliable", "excluded"), pa.bool_())
)


def exclude_raters(judgements: Sequence[Judgement], feedback: Sequence[FeedbackSettings]) -> pa.Table:
    """Sets the excluded raters' judgements aside. Returns a row for each rater of each source, those included."""
    by_source: dict[tuple[str, str, str], list[Judgement]] = defaultdict(list)
    for judgement in judgements:
        by_source[judgement.aspect, judgement.source, judgement.kind].append(judgement)
    rows: list[dict[str, Any]] = []
    for (aspect, source, kind), own in by_source.items():
        entry = entry_of(feedback, aspect, source, kind)
        named = _named_raters(entry, {judgement.rater for judgement in own if judgement.rater})
        used = [judgement for judgement in own if judgement.status == OK and judgement.rater]
        standings = list(_standings(used, KINDS[kind].for_source(entry), named)) if used else []
        for row in standings:
            row["excluded"] = row["rater"] in named or (entry.exclude_raters == "unreliable" and row["unreliable"])
            rows.append(row | {"source": source, "aspect": aspect, "kind": kind})
        excluded = {row["rater"] for row in standings if row["excluded"]}
        reason = "its rater is in exclude_raters" if named else "its rater is unreliable: see the table 'raters'"
        for judgement in (judgement for judgement in used if judgement.rater in excluded):
            judgement.status, judgement.reason = SET_ASIDE, reason
    return pa.Table.from_pylist(rows, STANDINGS_SCHEMA)


def _named_raters(entry: FeedbackSettings, known: set[str]) -> set[str]:
    if entry.exclude_raters and not known:
        raise ConfigError(
            f"feedback '{entry.source}' has no raters to exclude. Name their column: 'columns: {{rater: <column>}}'."
        )
    named = set() if entry.exclude_raters == "unreliable" else set(map(as_text, entry.exclude_raters))
    for name in sorted(named - known):
        hint = suggest(name, known)[:300]
        raise ConfigError(f"exclude_raters: '{entry.source}' has no rater '{name}' (quote a name such as 007). {hint}")
    return named


def _standings(used: Sequence[Judgement], kind: Kind, named: set[str]) -> Iterator[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {
        name: {"rater": name, "judgements": 0, "compared": 0, "unreliable": False}
        for name in sorted({judgement.rater for judgement in used if judgement.rater})
    }
    for judgement in used:
        rows[judgement.rater or ""]["judgements"] += judgement.split == TRAIN
    # The verdict can change what is trained on, so test labels have no part in it.
    counted = [j for j in used if j.split != TEST and j.rater not in named] or [j for j in used if j.rater not in named]
    if kind.has_scale and counted:
        low, high = tame_range(np.array([judgement.target[0] for judgement in counted]))
        counted = [judgement for judgement in counted if low <= judgement.target[0] <= high]
    names, rater = np.unique([judgement.rater or "" for judgement in counted], return_inverse=True)
    if len(names) > 1 and (kind.head == CLASSES or scores_items(kind, np.array([len(j.image_ids) for j in counted]))):
        from curation_pipeline.feedback.raters import UNRELIABLE_FROM, judge_raters

        standing = judge_raters(_as_answers(counted, kind, rater))
        for number, name in enumerate(names.tolist()):
            found = {key: values[number].item() for key, values in standing._asdict().items()}
            rows[name] |= {key: None if np.isnan(value) else round(value, 6) for key, value in found.items()}
            rows[name]["unreliable"] = found["blind"] >= UNRELIABLE_FROM
    yield from rows.values()


def _as_answers(judgements: Sequence[Judgement], kind: Kind, rater: np.ndarray) -> Answers:
    items: dict[tuple[str, str | None], int] = {}
    item = [items.setdefault((image, j.prompt), len(items)) for j in judgements for image in j.image_ids]
    if kind.head == CLASSES:
        target = np.unique([judgement.label or "" for judgement in judgements], return_inverse=True)[1]
    else:
        target = np.array([value for judgement in judgements for value in judgement.target])
    offsets = np.cumsum([0, *(len(judgement.image_ids) for judgement in judgements)])
    return Answers(kind, offsets, np.array(item), target, rater)

"""The table `curated_images`: the rows of `image_scores` worth keeping, best first.

Such a row is one file under one prompt, with its score for one *aspect*: what is judged, such as quality. An *issue* is
a fault such as blur, and an image's *novelty* is how unlike the training images it is.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.store.schemas import (
    CURATED_IMAGES_SCHEMA,
    SCORE_MEANS_CONFIDENCE,
    SCORE_MEANS_MARKED_SHARE,
    SCORE_MEANS_WORTH,
)
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.mining.curation import rules
from curation_pipeline.mining.curation.aspects import aspect_with_class, curated_aspect, score_meanings
from curation_pipeline.mining.curation.issues import IssueFindings, choose_versions, is_faultless
from curation_pipeline.mining.curation.labels import AspectLabels, LabelledScores
from curation_pipeline.mining.curation.ranking import ImageRanking, scores_are_ratings

_MAX_CLASSES_NAMED = 20


def curate(
    image_scores: Output,
    labels_of: Callable[[str], AspectLabels],
    settings: CurateSettings,
    findings: IssueFindings | None,
) -> Tables:
    """Returns the scored images that pass the rules under `curate`, best first, with counts of what was left out.

    Where the user has labelled an image, the labels take the place of the model's score.

    Nothing is kept by an aspect that has only classes, unless `curate.class` names one of them.

    Args:
        image_scores: The stored table of every file's score, under each of its prompts and for each aspect.
        labels_of: Returns the user's labels for an aspect, such as "quality".
        settings: The rules. If none says which or how many images to keep, the better half is kept.
        findings: The images' faults and near duplicates. None unless the settings drop any.
    """
    scores = image_scores.table()
    scores_metadata = image_scores.metadata
    class_aspect = aspect_with_class(scores_metadata.get("classes", {}), settings) if settings.class_ else None
    meanings = score_meanings(scores, scores_metadata)
    aspect = curated_aspect(meanings, settings.aspect, class_aspect)
    if meanings[aspect] == SCORE_MEANS_CONFIDENCE and class_aspect != aspect:
        return _nothing_kept_by_confidence(aspect, scores_metadata["classes"][aspect])

    rows = scores.filter(pc.field("aspect") == aspect)
    total = len(rows)
    if class_aspect:
        # Percentiles are then among the images of the class, or a rule on them could keep none.
        class_rows = scores.filter(pc.field("aspect") == class_aspect)
        rows = rules.rows_of_class(rows, class_rows, labels_of(class_aspect), settings.class_)
    if meanings[aspect] == SCORE_MEANS_WORTH:
        labels = labels_of(aspect)
        on_rating_scale = scores_are_ratings(aspect, scores_metadata, labels)
        ranking = ImageRanking.from_labels(rows, labels, on_rating_scale=on_rating_scale)
    else:
        ranking = ImageRanking(rows, LabelledScores.without_labels(rows["score"].to_numpy()), within_prompts=False)

    settings = rules.with_default_cut(settings)
    passed, dropped_counts = _apply_rules(ranking, settings, findings, scores_metadata)
    metadata = {
        "aspect": aspect,
        "out_of": total,
        "labelled": int(ranking.scores.is_labelled.sum()),
        "within_prompts": ranking.within_prompts,
        **dropped_counts,
        "settings": settings.model_dump(exclude_none=True),
    }
    notes = _notes_on_cut(ranking, settings, len(passed), total)
    if meanings[aspect] == SCORE_MEANS_MARKED_SHARE:
        notes.append(f"The score for '{aspect}' is the marked share, so the most marked images are kept.")
    if notes:
        metadata["note"] = " ".join(notes)
    kept = passed.slice(0, settings.topk)
    return Tables(kept, metadata=metadata, preview=kept.select(["path", "prompt", "score", "percentile"]))


def curate_unscored(files: pa.Table, settings: CurateSettings, findings: IssueFindings) -> Tables:
    """Returns the images to keep before there is a model: all that have none of the issues under `drop_issues`.

    If `near_duplicate` is among those, one version of each picture stays. `files` are the usable rows of `raw_images`.
    The result is sorted by image source and path, and its scores are null.
    """
    faultless = is_faultless(files, settings.drop_issues, findings)
    equal_scores = LabelledScores.without_labels(np.zeros(len(files)))
    is_chosen_version, _ = choose_versions(files, faultless, equal_scores, settings.drop_issues, findings)
    kept = files.filter(faultless & is_chosen_version).sort_by([("source", "ascending"), ("path", "ascending")])
    columns = {field.name: pa.nulls(len(kept), field.type) for field in CURATED_IMAGES_SCHEMA}
    columns |= {name: kept[name] for name in ("image_id", "path", "prompt", "source")}
    table = pa.table(columns)
    metadata = {
        "out_of": len(files),
        "near_duplicates_dropped": int((~is_chosen_version).sum()),
        "dropped_for_issues": int((~faultless).sum()),
        "note": "No image is scored yet, so of the rules under 'curate' only those on issues and copies apply.",
    }
    return Tables(table, metadata=metadata, preview=table.select(["path", "prompt"]))


def _apply_rules(
    ranking: ImageRanking, settings: CurateSettings, findings: IssueFindings | None, scores_metadata: dict[str, Any]
) -> tuple[pa.Table, dict[str, int]]:
    """Returns the rows that pass every rule but `topk`, best first, with their scores and percentiles as ranked.

    It also counts the rows that pass the cut by score and are dropped all the same, each under its first reason.
    """
    rows = ranking.rows
    familiar = rules.passes_novelty_limit(rows, settings.max_novelty, scores_metadata)
    faultless = is_faultless(rows, settings.drop_issues, findings)
    eligible = familiar & faultless
    is_chosen_version, scores = choose_versions(rows, eligible, ranking.scores, settings.drop_issues, findings)
    ranking = replace(ranking, scores=scores)
    above_cut = rules.passes_cut(ranking, settings)

    passes = above_cut & eligible & is_chosen_version
    passing_positions = ranking.best_first[passes[ranking.best_first]]
    as_ranked = rules.with_columns(rows, {"score": scores.score, "percentile": ranking.percentile})
    passed = as_ranked.take(passing_positions)
    if settings.best_per_prompt:
        passed = rules.best_of_each_prompt(passed, settings.best_per_prompt)
    dropped_counts = {
        "near_duplicates_dropped": int((above_cut & eligible & ~is_chosen_version).sum()),
        "dropped_for_issues": int((above_cut & familiar & ~faultless).sum()),
        "dropped_for_novelty": int((above_cut & ~familiar).sum()),
    }
    return passed, dropped_counts


def _nothing_kept_by_confidence(aspect: str, classes: list[str]) -> Tables:
    """Returns an empty table, with a note on how to curate by an aspect that has only classes."""
    note = (
        f"The score for '{aspect}' is only how sure the model is of an image's class, so nothing is kept by it. "
        f"Set curate.class to one of {', '.join(classes[:_MAX_CLASSES_NAMED])}, or give the feedback 'scores'."
    )
    return Tables.empty(CURATED_IMAGES_SCHEMA, note, aspect=aspect)


def _notes_on_cut(ranking: ImageRanking, settings: CurateSettings, passed: int, total: int) -> list[str]:
    """Returns sentences on what may surprise: fewer rows than `topk` asks for, or ranks within each prompt.

    `passed` of the `total` rows have passed every rule but `topk`.
    """
    notes = []
    if settings.topk is not None and passed < settings.topk:
        why = f"there are only {total:,}" if passed == total else f"the other rules leave only {passed:,} of {total:,}"
        notes.append(f"topk is {settings.topk:,}, but {why} rows.")
    if ranking.within_prompts:
        notes.append("The votes compare images of one prompt, so each image is ranked among those of its prompt.")
        if alone := int((np.bincount(ranking.pool) == 1).sum()):
            notes.append(f"An image that is alone with its prompt counts as average: {alone:,} of {total:,}.")
    return notes

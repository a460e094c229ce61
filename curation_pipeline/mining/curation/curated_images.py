"""The table `curated_images` by the rules under `curate`: the rows of `image_scores` worth keeping, best first.

Such a row is one file under one prompt, with its score for one *aspect*: what is judged, such as quality. An *issue* is
a fault such as blur, and an image's *novelty* is how unlike the training images it is. `picks` gives "pick" or "reject"
by an image's id: whatever the rules say, the first are kept, and the second are not.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.store.schemas import (
    SCORE_MEANS_CONFIDENCE,
    SCORE_MEANS_MARKED_SHARE,
    SCORE_MEANS_WORTH,
)
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import StoreError
from curation_pipeline.mining.curation import rules
from curation_pipeline.mining.curation.aspects import aspect_with_class, curated_aspect, score_meanings
from curation_pipeline.mining.curation.issues import NEAR_DUPLICATE, IssueFindings
from curation_pipeline.mining.curation.labels import AspectLabels
from curation_pipeline.mining.curation.ranking import ImageRanking, scores_are_ratings, without_scores
from curation_pipeline.mining.curation.selection import Flags, picks_and_best

FindingsFor = Callable[[pa.Table], IssueFindings]
"""Returns the faults and the versions of a table's rows."""

_MAX_CLASSES_NAMED = 20


class _Outcome(NamedTuple):
    """What every rule but `topk` makes of a ranking's rows.

    Attributes:
        ranking: In which an original may have taken its copy's label.
        passes: bool [rows].
        dropped_counts: The rows that pass the cut by score and are dropped all the same, each under its first reason.
    """

    ranking: ImageRanking
    passes: np.ndarray
    dropped_counts: dict[str, int]


def curate(
    image_scores: Output,
    labels_of: Callable[[str], AspectLabels],
    settings: CurateSettings,
    findings_for: FindingsFor,
    picks: Mapping[str, str],
) -> Tables:
    """Returns the scored images that pass the rules under `curate`, best first, with counts of what was left out.

    Where the user has labelled an image, the labels take the place of the model's score.

    Nothing but picks is kept by an aspect that has only classes, unless `curate.class` names one of them.

    Args:
        image_scores: The stored table of every file's score, under each of its prompts and for each aspect.
        labels_of: Returns the user's labels for an aspect, such as "quality".
        settings: The rules. If none says which or how many images to keep, the better half is kept.
        findings_for: It is asked only if the settings drop any issues.
        picks: The user's picks and rejects. Picks count towards `topk` and `best_per_prompt`.
    """
    scores = image_scores.table()
    scores_metadata = image_scores.metadata
    class_aspect = aspect_with_class(scores_metadata.get("classes", {}), settings) if settings.class_ else None
    meanings = score_meanings(scores, scores_metadata)
    aspect = curated_aspect(meanings, settings.aspect, class_aspect)
    all_rows = scores.filter(pc.field("aspect") == aspect)
    picked_rows = all_rows.filter(Flags.of_images(all_rows["image_id"], picks).is_picked)
    if meanings[aspect] == SCORE_MEANS_CONFIDENCE and class_aspect != aspect:
        return _only_picks_by_confidence(picked_rows, aspect, scores_metadata["classes"][aspect])

    rows = all_rows
    if class_aspect:
        # Percentiles are then among the images of the class, or a rule on them could keep none.
        class_rows = scores.filter(pc.field("aspect") == class_aspect)
        rows = rules.rows_of_class(rows, class_rows, labels_of(class_aspect), settings.class_)
    if meanings[aspect] == SCORE_MEANS_WORTH:
        labels = labels_of(aspect)
        on_rating_scale = scores_are_ratings(aspect, scores_metadata, labels)
        ranking = ImageRanking.from_labels(rows, labels, on_rating_scale=on_rating_scale)
    else:
        ranking = ImageRanking.without_labels(rows)

    settings = rules.with_default_cut(settings)
    flags = Flags.of_images(rows["image_id"], picks)
    ranking, passes, dropped_counts = _apply_rules(ranking, settings, findings_for, flags, scores_metadata)
    picks_of_other_classes = picked_rows.filter(~pc.field("image_id").isin(rows["image_id"].unique()))
    is_kept = passes
    if settings.topk is not None:
        count = settings.topk - len(picks_of_other_classes)
        is_kept = picks_and_best(ranking.best_first, passes, passes & flags.is_picked, count)
    kept = ranking.as_ranked(ranking.best_first[is_kept[ranking.best_first]])
    if len(picks_of_other_classes):
        kept = pa.concat_tables([kept, picks_of_other_classes], promote_options="default")

    metadata = {
        "aspect": aspect,
        "out_of": len(all_rows),
        "labelled": int(ranking.scores.is_labelled.sum()),
        "within_prompts": ranking.within_prompts,
        **dropped_counts,
        "settings": settings.model_dump(exclude_none=True),
    }
    notes = _notes_on_cut(ranking, settings, len(kept), len(all_rows))
    if meanings[aspect] == SCORE_MEANS_MARKED_SHARE:
        notes.append(f"The score for '{aspect}' is the marked share, so the most marked images are kept.")
    if notes:
        metadata["note"] = " ".join(notes)
    return Tables(kept, metadata=metadata, preview=kept.select(["path", "prompt", "score", "percentile"]))


def curate_unscored(
    files: pa.Table, settings: CurateSettings, findings_for: FindingsFor, picks: Mapping[str, str]
) -> Tables:
    """Returns the images to keep before there is a model: all that have none of the issues under `drop_issues`.

    If `near_duplicate` is among those, one version of each picture stays. `files` are the usable rows of `raw_images`.
    The result is sorted by image source and path, and its scores are null.
    """
    rows = without_scores(files).sort_by([("source", "ascending"), ("path", "ascending")])
    issue_rules = CurateSettings(drop_issues=settings.drop_issues)
    flags = Flags.of_images(rows["image_id"], picks)
    outcome = _apply_rules(ImageRanking.without_labels(rows), issue_rules, findings_for, flags, scores_metadata={})
    table = outcome.ranking.as_ranked(np.flatnonzero(outcome.passes))
    note = "No image is scored yet, so of the rules under 'curate' only those on issues and copies apply."
    metadata = {"out_of": len(files), **outcome.dropped_counts, "note": note}
    return Tables(table, metadata=metadata, preview=table.select(["path", "prompt"]))


def _apply_rules(
    ranking: ImageRanking,
    settings: CurateSettings,
    findings_for: FindingsFor,
    flags: Flags,
    scores_metadata: dict[str, Any],
) -> _Outcome:
    """Applies every rule but `topk`. It raises StoreError if issues are to be dropped, and some are not known."""
    rows = ranking.rows
    is_picked, is_rejected = flags
    familiar = is_picked | rules.passes_novelty_limit(rows, settings.max_novelty, scores_metadata)
    faultless = np.ones(len(rows), bool)
    if settings.drop_issues:
        findings = findings_for(rows)
        if unchecked := int((~findings.is_checked).sum()):
            raise StoreError(f"'image_issues' has no row for {unchecked:,} of the images. Use 'curation run' first.")
        # Being a near duplicate is no fault, since one version of each picture must stay.
        faultless = is_picked | ~findings.has_any([name for name in settings.drop_issues if name != NEAR_DUPLICATE])
    eligible = familiar & faultless & ~is_rejected
    is_chosen_version = eligible
    if NEAR_DUPLICATE in settings.drop_issues:  # before the cut by score, which could leave only a copy to choose
        is_chosen_version, scores = findings.versions.choose(eligible, is_picked, ranking.scores)
        ranking = ranking.with_scores(scores)
    above_cut = is_picked | rules.passes_cut(ranking, settings)

    passes = above_cut & is_chosen_version
    if settings.best_per_prompt:
        passes = rules.best_of_each_prompt(ranking, passes, is_picked, settings.best_per_prompt)
    dropped_counts = {
        "near_duplicates_dropped": int((above_cut & eligible & ~is_chosen_version).sum()),
        "dropped_for_issues": int((above_cut & familiar & ~faultless).sum()),
        "dropped_for_novelty": int((above_cut & ~familiar).sum()),
    }
    return _Outcome(ranking, passes, dropped_counts)


def _only_picks_by_confidence(picked_rows: pa.Table, aspect: str, classes: list[str]) -> Tables:
    """Returns only the picks, if any, with a note on how to curate by an aspect that has only classes."""
    note = (
        f"The score for '{aspect}' is only how sure the model is of an image's class, so nothing is kept by it. "
        f"Set curate.class to one of {', '.join(classes[:_MAX_CLASSES_NAMED])}, or give the feedback 'scores'."
    )
    return Tables(picked_rows, metadata={"note": note, "aspect": aspect})


def _notes_on_cut(ranking: ImageRanking, settings: CurateSettings, passed: int, total: int) -> list[str]:
    """Returns sentences on what may surprise: fewer rows than `topk` asks for, or ranks within each prompt.

    `passed` of the `total` rows are kept.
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

"""The table `curated_images`: the rows of `image_scores` worth keeping, best first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.errors import ConfigError, StoreError, did_you_mean
from curation_pipeline.core.store.schemas import (
    CURATED_IMAGES_SCHEMA,
    SCORE_MEANS_CONFIDENCE,
    SCORE_MEANS_MARKED_SHARE,
    SCORE_MEANS_WORTH,
)
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.mining.curation.labels import AspectLabels, LabelledScores
from curation_pipeline.mining.curation.ranking import ImageRanking, scores_are_ratings
from curation_pipeline.mining.curation.versions import FindOriginals, one_version_each
from curation_pipeline.reward.aspects import default_aspect

_DEFAULT_PERCENTILE = 50
_NEAR_DUPLICATE = "near_duplicate"


@dataclass(frozen=True)
class IssueFindings:
    """What it takes to leave out faults and copies."""

    issues: pa.Table  # the table `image_issues`
    find_originals: FindOriginals


def curate(
    image_scores: Output,
    labels_of: Callable[[str], AspectLabels],
    settings: CurateSettings,
    screening: IssueFindings | None,
) -> Tables:
    """`labels_of` gives an aspect's labels. `screening` is None unless the settings drop issues or copies."""
    scores, about = image_scores.table(), image_scores.metadata
    classified = _aspect_of_class(about.get("classes", {}), settings) if settings.class_ else None
    meanings = meanings_in(scores, about)
    aspect = curated_aspect(meanings, settings.aspect, classified)
    if meanings[aspect] == SCORE_MEANS_CONFIDENCE and classified != aspect:
        note = (
            f"The score for '{aspect}' is only how sure the model is of an image's class, so nothing is kept by it. "
            f"Set curate.class to one of {', '.join(about['classes'][aspect][:20])}, or give the feedback 'scores'."
        )
        return Tables.empty(CURATED_IMAGES_SCHEMA, note, aspect=aspect)
    rows = scores.filter(pc.field("aspect") == aspect)
    total = len(rows)
    if classified:
        # Percentiles are then among the images of the class, or a rule on them could keep none.
        rows = _of_class(rows, scores.filter(pc.field("aspect") == classified), labels_of(classified), settings.class_)
    elif all(
        rule is None for rule in (settings.min_score, settings.min_percentile, settings.best_per_prompt, settings.topk)
    ):
        settings = settings.override({"min_percentile": _DEFAULT_PERCENTILE})
    if meanings[aspect] == SCORE_MEANS_WORTH:
        labels = labels_of(aspect)
        ranking = ImageRanking.from_labels(rows, labels, on_rating_scale=scores_are_ratings(aspect, about, labels))
    else:
        ranking = ImageRanking(rows, _without_labels(rows["score"].to_numpy()), within_prompts=False)

    is_familiar = _is_familiar(rows, settings.max_novelty, about)
    is_sound = _is_sound(rows, settings, screening)
    is_chosen, with_versions = _chosen_versions(rows, is_familiar & is_sound, ranking.scores, settings, screening)
    ranking = replace(ranking, scores=with_versions)
    is_good = _passes_cut(ranking, settings)
    kept = ranking.best_first[(is_good & is_familiar & is_sound & is_chosen)[ranking.best_first]]
    table = _with_column(_with_column(rows, "score", ranking.scores.score), "percentile", ranking.percentile).take(kept)
    if settings.best_per_prompt:
        table = _best_of_each_prompt(table, settings.best_per_prompt)
    metadata = {
        "aspect": aspect,
        "out_of": total,
        "labelled": int(ranking.scores.is_labelled.sum()),
        "within_prompts": ranking.within_prompts,
        "near_duplicates_dropped": int((is_good & is_familiar & is_sound & ~is_chosen).sum()),
        "dropped_for_issues": int((is_good & is_familiar & ~is_sound).sum()),
        "dropped_for_novelty": int((is_good & ~is_familiar).sum()),
        "settings": settings.model_dump(exclude_none=True),
    }
    notes = _notes_on_cut(ranking, settings, len(table), total)
    if meanings[aspect] == SCORE_MEANS_MARKED_SHARE:
        notes.append(f"The score for '{aspect}' is the marked share, so the most marked images are kept.")
    if notes:
        metadata["note"] = " ".join(notes)
    table = table.slice(0, settings.topk)
    return Tables(table, metadata=metadata, preview=table.select(["path", "prompt", "score", "percentile"]))


def curate_unscored(files: pa.Table, settings: CurateSettings, screening: IssueFindings) -> Tables:
    """Before there is a model: every one of the usable `files` that has none of the issues, and is no copy."""
    is_sound = _is_sound(files, settings, screening)
    is_chosen, _ = _chosen_versions(files, is_sound, _without_labels(np.zeros(len(files))), settings, screening)
    kept = files.filter(is_sound & is_chosen).sort_by([("source", "ascending"), ("path", "ascending")])
    known = {name: kept[name] for name in ("image_id", "path", "prompt", "source")}
    table = pa.table(
        {field.name: known.get(field.name, pa.nulls(len(kept), field.type)) for field in CURATED_IMAGES_SCHEMA}
    )
    metadata = {
        "out_of": len(files),
        "near_duplicates_dropped": int((~is_chosen).sum()),
        "dropped_for_issues": int((~is_sound).sum()),
        "note": "No image is scored yet, so of the rules under 'curate' only those on issues and copies apply.",
    }
    return Tables(table, metadata=metadata, preview=table.select(["path", "prompt"]))


def meanings_in(scores: pa.Table, about: Mapping[str, Any]) -> dict[str, str]:
    """What the score of each aspect in `image_scores` means, from that table and its metadata."""
    return {
        aspect: about.get("meanings", {}).get(aspect, SCORE_MEANS_WORTH)
        for aspect in pc.unique(scores["aspect"]).to_pylist()
    }


def curated_aspect(meanings: Mapping[str, str], named: str | None, classified: str | None = None) -> str:
    """The aspect that `curate.aspect` names, or the default. `classified` is the one that has `curate.class`."""
    aspect = named or default_aspect(meanings)
    if aspect not in meanings:
        raise ConfigError(f"curate.aspect: there is no aspect '{aspect}'. {did_you_mean(aspect, meanings)}")
    if classified and not named and meanings[aspect] != SCORE_MEANS_WORTH:
        return classified
    return aspect


def _aspect_of_class(classes: Mapping[str, list[str]], settings: CurateSettings) -> str:
    """The aspect that has the class: the one to curate by, or else the first."""
    having = [aspect for aspect, names in classes.items() if settings.class_ in names]
    if not having:
        known = {name for names in classes.values() for name in names}
        hint = did_you_mean(settings.class_ or "", known) if known else "No feedback has classes."
        raise ConfigError(f"curate.class: there is no class '{settings.class_}'. {hint}")
    return settings.aspect if settings.aspect in having else having[0]


def _of_class(rows: pa.Table, classified: pa.Table, labels: AspectLabels, wanted: str | None) -> pa.Table:
    """The rows whose image is labelled as the class, or has no label and is predicted as it in `classified`."""
    classes = labels.majority_classes(classified["image_id"], classified["class"])
    rows = rows.filter(pc.is_in(rows["image_id"], classified["image_id"].filter(pc.equal(classes, wanted))))
    # Where a label overrules the model, the model's confidence in this class is at most what it left for the others.
    is_overruled = pc.not_equal(rows["class"], wanted).fill_null(False)
    rows = _with_column(rows, "score", pc.if_else(is_overruled, pc.subtract(1, rows["score"]), rows["score"]))
    return _with_column(rows, "class", pc.if_else(is_overruled, wanted, rows["class"]))


def _without_labels(scores: np.ndarray) -> LabelledScores:
    return LabelledScores(scores, scores, np.zeros(len(scores), bool), frozenset())


def _with_column(table: pa.Table, name: str, values: np.ndarray | pa.ChunkedArray) -> pa.Table:
    return table.set_column(
        table.column_names.index(name), name, [values] if isinstance(values, np.ndarray) else values
    )


def _passes_cut(ranking: ImageRanking, settings: CurateSettings) -> np.ndarray:
    passes = np.ones(len(ranking.rows), bool)
    if settings.min_score is not None:
        passes &= ranking.scores.score >= settings.min_score
    if settings.min_percentile is not None:
        passes &= ranking.percentile >= settings.min_percentile
    return passes


def _is_familiar(rows: pa.Table, max_novelty: float | None, about: Mapping[str, Any]) -> np.ndarray:
    if max_novelty is None:
        return np.ones(len(rows), bool)
    if "novelty" not in rows.column_names or rows["novelty"].null_count:
        raise ConfigError(f"curate.max_novelty: {about.get('note', 'Materialize image_scores again first.')}")
    return rows["novelty"].to_numpy() <= max_novelty


def _is_sound(rows: pa.Table, settings: CurateSettings, screening: IssueFindings | None) -> np.ndarray:
    """[rows]: whether the image has none of the faults to be dropped."""
    if screening is None:
        return np.ones(len(rows), bool)
    found = screening.issues["issues"]
    faults = pa.array([name for name in settings.drop_issues if name != _NEAR_DUPLICATE], pa.string())
    flawed = pc.list_parent_indices(found).filter(pc.is_in(pc.list_flatten(found), faults))
    return ~np.isin(_issue_rows(rows, screening.issues), flawed.to_numpy())


def _chosen_versions(
    rows: pa.Table,
    eligible: np.ndarray,
    scores: LabelledScores,
    settings: CurateSettings,
    screening: IssueFindings | None,
) -> tuple[np.ndarray, LabelledScores]:
    """The version is chosen before any cut by score, which could else leave only a copy to choose."""
    if screening is None or _NEAR_DUPLICATE not in settings.drop_issues:
        return np.ones(len(rows), bool), scores
    cluster = screening.issues["cluster"].fill_null(-1).to_numpy()[_issue_rows(rows, screening.issues)]
    return one_version_each(rows, np.where(eligible, cluster, -1), scores, screening.find_originals)


def _issue_rows(rows: pa.Table, issues: pa.Table) -> np.ndarray:
    found = pc.index_in(rows["image_id"], issues["image_id"])
    if found.null_count:
        raise StoreError(
            f"'image_issues' has no row for {found.null_count:,} of the images. Materialize it again first."
        )
    return found.to_numpy()


def _best_of_each_prompt(table: pa.Table, count: int) -> pa.Table:
    """`table` has the best first. Rows with no prompt all stay."""
    prompt = pc.index_in(table["prompt"], pc.unique(table["prompt"])).to_numpy()
    order = np.argsort(prompt, kind="stable")
    place = np.empty(len(table), int)
    place[order] = np.arange(len(table)) - np.searchsorted(prompt[order], prompt[order])
    return table.filter((place < count) | table["prompt"].is_null().to_numpy())


def _notes_on_cut(ranking: ImageRanking, settings: CurateSettings, passed: int, total: int) -> list[str]:
    notes = []
    if settings.topk is not None and passed < settings.topk:
        why = f"there are only {total:,}" if passed == total else f"the other rules leave only {passed:,} of {total:,}"
        notes.append(f"topk is {settings.topk:,}, but {why} rows.")
    if ranking.within_prompts:
        notes.append("The votes compare images of one prompt, so each image is ranked among those of its prompt.")
        if alone := int((np.bincount(ranking.pool) == 1).sum()):
            notes.append(f"An image that is alone with its prompt counts as average: {alone:,} of {total:,}.")
    return notes

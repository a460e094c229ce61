"""Keeping one version of each picture. *Versions* are near duplicates: copies, crops, the frames of a burst."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.mining.curation.labels import LabelledScores

FindOriginals = Callable[[Sequence[Sequence[str]]], list[list[str]]]
"""Takes groups of image ids, and returns the sharp, full-size ones in each."""

NO_CLUSTER = -1
_LABEL_TOLERANCE = 0.2  # labels this close, in standard deviations of the scores, do not decide between versions


def one_version_each(
    rows: pa.Table, clusters: np.ndarray, scores: LabelledScores, find_originals: FindOriginals
) -> tuple[np.ndarray, LabelledScores]:
    """Chooses one file among the versions of each picture.

    Versions that people rated clearly below another, or voted down against another, are ruled out first. Of the rest
    the original stays, and of several originals the one with the best score. A file stays under all of its prompts that
    were not ruled out.

    Args:
        rows: Files under their prompts, with an `image_id`, a `source` and a `path`.
        clusters: int [rows], equal for the versions of one picture. A row with `NO_CLUSTER` always stays.
        scores: The rows' scores, with the user's labels in the model's place.
        find_originals: Picks the sharp, full-size images among versions.

    Returns:
        bool [rows], which says whether each row stays; and the scores, in which an original with no label has taken a
        better label from its copy.
    """
    stays = clusters == NO_CLUSTER
    clustered = np.flatnonzero(~stays)
    if not len(clustered):
        return stays, scores
    clustered = clustered[np.argsort(clusters[clustered], kind="stable")]
    cluster_starts = np.flatnonzero(np.diff(clusters[clustered])) + 1
    rows_by_cluster = np.split(clustered, cluster_starts)

    ids = rows["image_id"].to_numpy()
    cluster_of_image = dict(zip(ids[clustered], clusters[clustered], strict=True))
    outvoted = _outvoted_by_another_version(cluster_of_image, scores.votes)
    tolerance = _LABEL_TOLERANCE * scores.score.std()
    candidates_by_cluster = [
        _not_ruled_out_by_labels(versions, ids, scores, outvoted, tolerance) for versions in rows_by_cluster
    ]
    originals_by_cluster = find_originals([sorted(set(ids[candidates])) for candidates in candidates_by_cluster])

    file_numbers = _file_numbers(rows)
    path_lengths = pc.utf8_length(rows["path"]).to_numpy()  # the last tie-break: "a copy.png" is the copy of "a.png"
    new_scores = scores.score.copy()
    for candidates, original_ids in zip(candidates_by_cluster, originals_by_cluster, strict=True):
        originals = candidates[np.isin(ids[candidates], original_ids)]
        chosen = min(originals, key=lambda row: (-scores.score[row], -scores.estimate[row], path_lengths[row]))
        rows_of_file = candidates[file_numbers[candidates] == file_numbers[chosen]]
        stays[rows_of_file] = True
        labelled = candidates[scores.is_labelled[candidates]]
        if len(labelled) and not scores.is_labelled[chosen]:
            new_scores[rows_of_file] = np.maximum(new_scores[rows_of_file], scores.score[labelled].max())
    return stays, scores._replace(score=new_scores)


def _outvoted_by_another_version(cluster_of_image: dict[str, int], votes: frozenset[tuple[str, str]]) -> set[str]:
    """Returns the ids of the images that lost a vote to another version of the same picture."""
    return {
        loser
        for winner, loser in votes
        if winner in cluster_of_image and cluster_of_image[winner] == cluster_of_image.get(loser)
    }


def _not_ruled_out_by_labels(
    versions: np.ndarray, ids: np.ndarray, scores: LabelledScores, outvoted: set[str], tolerance: float
) -> np.ndarray:
    """Returns those of one picture's `versions` that have no label, or a score within `tolerance` of the best labelled.

    `versions` are indices into `ids` and `scores`, which are [rows]. A labelled row whose image is `outvoted` is out,
    unless all labelled ones are.
    """
    labelled = versions[scores.is_labelled[versions]]
    unbeaten = labelled[[image not in outvoted for image in ids[labelled]]]
    contenders = unbeaten if len(unbeaten) else labelled
    best_score = scores.score[contenders].max(initial=-np.inf)
    among_the_best = contenders[scores.score[contenders] >= best_score - tolerance]
    unlabelled = np.setdiff1d(versions, labelled)
    return np.union1d(among_the_best, unlabelled)


def _file_numbers(rows: pa.Table) -> np.ndarray:
    """Returns int [rows]: a number that the rows of one file share. A file has a row for each of its prompts."""
    source_numbers = pc.index_in(rows["source"], rows["source"]).to_numpy().astype(np.int64)
    path_numbers = pc.index_in(rows["path"], rows["path"]).to_numpy().astype(np.int64)
    return source_numbers * len(rows) + path_numbers

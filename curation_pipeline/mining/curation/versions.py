"""Keeping one version of each picture."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.mining.curation.labels import LabelledScores

FindOriginals = Callable[[Sequence[Sequence[str]]], list[list[str]]]
"""From groups of image ids to the sharp, full-size ones in each."""
_SAME_LABEL = 0.2  # labels this close, in standard deviations of the scores, do not decide between versions


def one_version_each(
    rows: pa.Table, cluster: np.ndarray, scores: LabelledScores, find_originals: FindOriginals
) -> tuple[np.ndarray, LabelledScores]:
    """Returns which rows stay, and their scores. `cluster` [rows] is -1 for a row that is not to be compared.

    A version that people rated below another, or voted down, never stays. Of the others it is the original, and of
    several as good the one with the best score. An original with no label takes a better label from its copy.
    """
    clustered = np.flatnonzero(cluster >= 0)
    clustered = clustered[np.argsort(cluster[clustered], kind="stable")]
    if not len(clustered):
        return cluster < 0, scores
    groups = np.split(clustered, np.flatnonzero(np.diff(cluster[clustered])) + 1)
    ids = rows["image_id"].to_numpy()
    outvoted = _outvoted(dict(zip(ids[clustered], cluster[clustered], strict=True)), scores.votes)
    tolerance = _SAME_LABEL * scores.score.std()
    candidates = [_best_labelled_or_unlabelled(group, ids, scores, outvoted, tolerance) for group in groups]
    originals = find_originals([sorted(set(ids[group])) for group in candidates])

    file = _file_numbers(rows)
    path_length = pc.utf8_length(rows["path"]).to_numpy()  # "a copy.png" is the copy of "a.png"
    stays = cluster < 0
    score = scores.score.copy()
    for group, original_ids in zip(candidates, originals, strict=True):
        finalists = group[np.isin(ids[group], original_ids)]
        chosen = min(finalists, key=lambda row: (-scores.score[row], -scores.estimate[row], path_length[row]))
        rows_of_file = group[file[group] == file[chosen]]
        stays[rows_of_file] = True
        labelled = group[scores.is_labelled[group]]
        if len(labelled) and not scores.is_labelled[chosen]:
            score[rows_of_file] = np.maximum(score[rows_of_file], scores.score[labelled].max())
    return stays, scores._replace(score=score)


def _outvoted(cluster_of_image: dict[str, int], votes: frozenset[tuple[str, str]]) -> set[str]:
    """The images that lost to another version of the same picture."""
    return {
        loser
        for winner, loser in votes
        if winner in cluster_of_image and cluster_of_image[winner] == cluster_of_image.get(loser)
    }


def _best_labelled_or_unlabelled(
    group: np.ndarray, ids: np.ndarray, scores: LabelledScores, outvoted: set[str], tolerance: float
) -> np.ndarray:
    labelled = group[scores.is_labelled[group]]
    unbeaten = labelled[[image not in outvoted for image in ids[labelled]]]
    contenders = unbeaten if len(unbeaten) else labelled
    best = scores.score[contenders].max(initial=-np.inf)
    return np.union1d(contenders[scores.score[contenders] >= best - tolerance], np.setdiff1d(group, labelled))


def _file_numbers(rows: pa.Table) -> np.ndarray:
    """[rows]: a number that the rows of one file share, which has a row for each of its prompts."""
    source, path = (pc.index_in(rows[name], rows[name]).to_numpy().astype(np.int64) for name in ("source", "path"))
    return source * len(rows) + path

"""The histogram of a selection's scores, from which a click takes a count. A *pick* is always in the selection."""

from typing import Any

import numpy as np

from curation_pipeline.mining.curation.selection import Selection

_HISTOGRAM_BINS = 40


def score_histogram(selection: Selection) -> dict[str, Any] | None:
    """Returns a histogram of the scores of the pictures that could be selected, or None if none has a score.

    Returns:
        `bins`, which span the scores from `low` to `high`. Each has a `count` of pictures, how many of them are
        `selected`, and `from_here`: how many the selection has if it takes the picks, this bin and all above it.
        `within_prompts` says whether a score is the lead over the median of its prompt.
    """
    is_shown = selection.is_eligible & selection.ranking.is_scored
    if not is_shown.any():
        return None
    scores = selection.ranking.score_for_cut
    is_picked = selection.is_selected & selection.candidates.flags.is_picked
    counts, edges = np.histogram(scores[is_shown], _HISTOGRAM_BINS)
    selected_counts, _ = np.histogram(scores[is_shown & selection.is_selected], edges)
    unpicked_counts, _ = np.histogram(scores[is_shown & ~is_picked], edges)
    from_here = is_picked.sum() + np.cumsum(unpicked_counts[::-1])[::-1]
    rows = np.column_stack([counts, selected_counts, from_here]).tolist()
    return {
        "bins": [dict(zip(("count", "selected", "from_here"), row, strict=True)) for row in rows],
        "low": edges[0],
        "high": edges[-1],
        "within_prompts": selection.ranking.within_prompts,
    }

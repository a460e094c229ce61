"""The rules under `curate` that go by an image's score, novelty, class or prompt.

`rows` are always rows of the table `image_scores` for one *aspect* (what is judged, such as quality): a file under one
prompt, with its `score`, predicted `class` and `novelty`. An `ImageRanking` holds such rows with their scores and
percentiles, once the user's labels have taken the model's place.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import DEFAULT_MIN_PERCENTILE, CurateSettings
from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.arrays import Column, is_null
from curation_pipeline.mining.curation.labels import AspectLabels
from curation_pipeline.mining.curation.ranking import ImageRanking
from curation_pipeline.mining.curation.versions import first_row_with_same


def with_default_cut(settings: CurateSettings) -> CurateSettings:
    """Returns the settings, changed to keep the better half if they say nothing of which or how many to keep."""
    limits = (settings.min_score, settings.min_percentile, settings.best_per_prompt, settings.topk)
    if settings.class_ or any(limit is not None for limit in limits):
        return settings
    return settings.override({"min_percentile": DEFAULT_MIN_PERCENTILE})


def passes_cut(ranking: ImageRanking, settings: CurateSettings) -> np.ndarray:
    """Returns bool [rows]: whether each row reaches `min_score` and `min_percentile`, where those are set."""
    passes = np.ones(len(ranking.rows), bool)
    if settings.min_score is not None:
        passes &= ranking.scores.score >= settings.min_score
    if settings.min_percentile is not None:
        passes &= ranking.percentile >= settings.min_percentile
    return passes


def passes_novelty_limit(rows: pa.Table, max_novelty: float | None, scores_metadata: Mapping[str, Any]) -> np.ndarray:
    """Returns bool [rows]: whether each row's novelty, how unlike the training images it is, is within the limit.

    Raises:
        ConfigError: If there is a limit and the rows have no novelty. The metadata of `image_scores` says why.
    """
    if max_novelty is None:
        return np.ones(len(rows), bool)
    if "novelty" not in rows.column_names or rows["novelty"].null_count:
        reason = scores_metadata.get("note", "image_scores has no novelty. Use 'curation run' first.")
        raise ConfigError(f"curate.max_novelty: {reason}")
    return rows["novelty"].to_numpy() <= max_novelty


def rows_of_class(rows: pa.Table, class_rows: pa.Table, labels: AspectLabels, wanted: str | None) -> pa.Table:
    """Returns the rows whose image is labelled as the wanted class, or has no label and is predicted as it.

    A row whose own `class` is another gets the wanted one, and 1 less its `score`, which was the confidence in that
    other.

    Args:
        rows: Those of the aspect to curate by.
        class_rows: Those of the aspect that has the class, with the model's predictions. They may be the same.
        labels: The user's labels for that second aspect.
        wanted: The name of the class.
    """
    classes = labels.majority_classes(class_rows["image_id"], class_rows["class"])
    ids_in_class = class_rows["image_id"].filter(pc.equal(classes, wanted))
    rows = rows.filter(pc.is_in(rows["image_id"], ids_in_class))
    # Where a label overrules the model, the model's confidence in this class is at most what it left for the others.
    is_overruled = pc.not_equal(rows["class"], wanted).fill_null(False)
    scores = pc.if_else(is_overruled, pc.subtract(1, rows["score"]), rows["score"])
    return with_columns(rows, {"score": scores, "class": pc.if_else(is_overruled, wanted, rows["class"])})


def best_of_each_prompt(ranking: ImageRanking, passes: np.ndarray, is_picked: np.ndarray, count: int) -> np.ndarray:
    """Returns bool [rows]: the best `count` of each prompt's rows that pass. Its picks take their places first.

    Picks, and rows with no prompt, all stay. `passes` and `is_picked` are bool [rows].
    """
    prompts = ranking.rows["prompt"]
    prompt_numbers = first_row_with_same(prompts)
    passing = ranking.best_first[passes[ranking.best_first]]
    by_prompt = passing[np.lexsort((~is_picked[passing], prompt_numbers[passing]))]
    sorted_numbers = prompt_numbers[by_prompt]
    rank_in_prompt = np.zeros(len(prompts), int)
    rank_in_prompt[by_prompt] = np.arange(len(by_prompt)) - np.searchsorted(sorted_numbers, sorted_numbers)
    return passes & ((rank_in_prompt < count) | is_picked | is_null(prompts))


def with_columns(table: pa.Table, columns: Mapping[str, Column]) -> pa.Table:
    """Returns the table with new values in some of its columns, which keep their places."""
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, values)
    return table

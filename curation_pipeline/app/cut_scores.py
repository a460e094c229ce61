"""The scores by which the app cuts and exports: the grid's, or the user's labels where an image has some."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.fitting import STARS
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.feedback.arrays import offsets_from_sizes
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, OK
from curation_pipeline.mining.curation.labels import LABEL_COLUMNS, AspectLabels, current_consensus
from curation_pipeline.mining.curation.ranking import ImageRanking, scores_are_ratings

_ANSWERS = pa.schema([JUDGEMENTS_SCHEMA.field(name) for name in LABEL_COLUMNS])


class FileScores(NamedTuple):
    """Arrays [files], which are NaN for a file with no score."""

    score: np.ndarray
    percentile: np.ndarray
    for_cut: np.ndarray  # the score; or, if scores compare only within prompts, its lead over its prompt's median
    within_prompts: bool


@lru_cache(1)  # so that dragging the cut costs nothing
def file_scores(scene: AspectSnapshot) -> FileScores:
    results = scene.ground.results
    score, percentile, for_cut = np.full((3, len(results.files)), np.nan)
    if "score" not in scene.columns:
        return FileScores(score, percentile, for_cut, within_prompts=False)
    rows = pa.table({"image_id": results.files["image_id"], "prompt": results.prompts, "score": scene.column("score")})
    is_scored = rows["score"].is_valid().to_numpy()
    labels = labels_in(scene)
    if scene.score:
        in_ratings = scene.score.in_stars
    else:
        in_ratings = scores_are_ratings(scene.aspect, results.outputs["image_scores"].metadata, labels)
    ranking = ImageRanking.from_labels(rows.filter(is_scored), labels, on_rating_scale=in_ratings)
    score[is_scored] = ranking.scores.score
    percentile[is_scored] = ranking.percentile
    for_cut[is_scored] = ranking.score_for_cut
    return FileScores(score, percentile, for_cut, ranking.within_prompts)


def labels_in(scene: AspectSnapshot) -> AspectLabels:
    """The app's answers as they are now, and the user's label files as the last run read them."""
    results = scene.ground.results
    parts = [_answers(scene, way) for way, answers in scene.answers.items() if answers]
    consensus = None
    if results.judgements:
        judged = results.judgements.table(LABEL_COLUMNS)
        parts.append(judged.filter(~pc.field("source").isin(results.app_sources)))
        if scene.score is None:  # the consensus is on the checkpoint's scale, and knows no newer answers
            consensus = current_consensus(results.outputs.get("review_queue"), results.judgements.output)
    answers = pa.concat_tables([_ANSWERS.empty_table(), *parts])
    in_stars = scene.score is not None and scene.score.in_stars
    return AspectLabels.from_tables(scene.aspect, answers, consensus, frozenset([STARS] if in_stars else []))


def _answers(scene: AspectSnapshot, way: str) -> pa.Table:
    """The source is the way's name. The prompt is the one that an answer's images share."""
    results, answers = scene.ground.results, scene.answers[way]
    images = results.images([image for answer in answers for image in answer.images])
    prompts = results.prompts.take(pa.array(results.first_file[images], mask=images < 0)).to_pylist()
    starts = offsets_from_sizes(np.array([len(answer.images) for answer in answers]))
    common = {"aspect": scene.aspect, "status": OK, "weight": 1.0, "source": way, "kind": LABELLING_WAYS[way]["kind"]}
    rows = []
    for answer, start in zip(answers, starts, strict=False):
        shared = set(prompts[start : start + len(answer.images)])
        given = {"image_ids": answer.images, "label": answer.label.text, "target": list(answer.label.target)}
        rows.append(common | given | {"prompt": shared.pop() if len(shared) == 1 else None})
    return pa.Table.from_pylist(rows, _ANSWERS)

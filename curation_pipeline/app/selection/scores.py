"""The scores by which the app selects: the user's labels where an image has some, and else the grid's score.

A *snapshot* is all that the app knows of one aspect (what is judged, such as quality). The rules are those of the table
`curated_images`, applied to the app's answers as they are at present.
"""

from functools import lru_cache
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.scoring.shown import ScoreSource
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, OK
from curation_pipeline.mining.curation.labels import LABEL_COLUMNS, AspectLabels, current_consensus
from curation_pipeline.mining.curation.ranking import ImageRanking, without_scores
from curation_pipeline.mining.curation.rules import with_columns

_LABELS_SCHEMA = pa.schema([JUDGEMENTS_SCHEMA.field(name) for name in LABEL_COLUMNS])


@lru_cache(1)
def file_ranking(snapshot: AspectSnapshot) -> ImageRanking:
    """Ranks all of the project's files, with a row for each. The user's labels come before the model."""
    results = snapshot.results
    files = with_columns(without_scores(results.files), {"prompt": results.prompts})
    if "score" not in snapshot.columns:
        return ImageRanking.without_labels(files)

    files = with_columns(files, {"score": snapshot.column("score")})
    return ImageRanking.from_labels(files, current_labels(snapshot), on_rating_scale=snapshot.score_is_rating)


def current_labels(snapshot: AspectSnapshot) -> AspectLabels:
    """Returns the aspect's labels: the app's answers as they are now, and the user's files as of the last run."""
    results = snapshot.results
    tables = [_LABELS_SCHEMA.empty_table()]
    tables += [_answers_as_judgements(snapshot, way) for way, answers in snapshot.answers.items() if answers]
    consensus = None
    if results.judgements:
        is_from_label_file = ~pc.field("source").isin(results.app_sources)
        tables.append(results.judgements.table(LABEL_COLUMNS).filter(is_from_label_file))
        # The consensus knows no newer answers. Without label files it is never used, so that a run alone moves nothing.
        if snapshot.score_source == ScoreSource.CHECKPOINT and results.has_label_files_for(snapshot.aspect):
            consensus = current_consensus(results.outputs.get("review_queue"), results.judgements.output)
    sources_on_score_scale = frozenset(["stars"] if snapshot.score_is_in_stars else [])
    return AspectLabels.from_tables(snapshot.aspect, pa.concat_tables(tables), consensus, sources_on_score_scale)


def _answers_as_judgements(snapshot: AspectSnapshot, way: str) -> pa.Table:
    """Returns the app's answers in one way of labelling, such as "stars", as rows of the table `judgements`.

    Their `source` is the name of the way. An answer has a `prompt` only if all its images have the same one.
    """
    results = snapshot.results
    answers = snapshot.answers[way]
    images = results.images_with([image_id for answer in answers for image_id in answer.images])
    files = pa.array(results.first_file_of_image[images], mask=images < 0)
    prompts_of_all_images = iter(results.prompts.take(files).to_pylist())
    rows = []
    for answer in answers:
        prompts = set(islice(prompts_of_all_images, len(answer.images)))
        rows.append(
            {
                "aspect": snapshot.aspect,
                "status": OK,
                "weight": 1.0,
                "source": way,
                "kind": LABELLING_WAYS[way]["kind"],
                "image_ids": answer.images,
                "label": answer.label.text,
                "target": list(answer.label.target),
                "prompt": prompts.pop() if len(prompts) == 1 else None,
            }
        )
    return pa.Table.from_pylist(rows, _LABELS_SCHEMA)

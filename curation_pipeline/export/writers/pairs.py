"""The export format `pickapic`: pairs of a better and a worse image of one prompt, for Diffusion-DPO.

The columns are those of the Pick-a-Pic data set. Only confident pairs are written: a close or contested one would teach
the generator noise. An *aspect* is what is judged, such as quality. The *listing* is the table that is being exported,
and `image_scores` is the table of the model's score for each image, prompt and aspect.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.schemas import SCORE_MEANS_CONFIDENCE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import InputError
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.outgoing import OutgoingListing
from curation_pipeline.export.writers.contents import readable_by_pillow
from curation_pipeline.export.writers.parquet import write_parquet_rows
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.mining.curation.aspects import curated_aspect, score_meanings
from curation_pipeline.mining.curation.labels import AspectLabels, current_consensus
from curation_pipeline.mining.curation.ranking import scores_are_ratings
from curation_pipeline.project import Project

_SCHEMA = pa.schema(
    {
        "caption": pa.string(),
        "jpg_0": pa.binary(),
        "jpg_1": pa.binary(),
        "label_0": pa.float64(),
        "label_1": pa.float64(),
        "margin": pa.float64(),
        "has_label": pa.bool_(),
        "are_different": pa.bool_(),
        "image_0_uid": pa.string(),
        "image_1_uid": pa.string(),
        "aspect": pa.string(),
    }
)


class _Pair(NamedTuple):
    """Two images of one prompt, by their ids."""

    prompt: str | None
    winner: str
    loser: str


class _ScoredImage(NamedTuple):
    path: str
    score: float  # by the user's labels where the image has some, and otherwise by the model
    model_score: float


class _AspectScores:
    """The scores of all images for one aspect, such as "quality", by the user's labels and by the model.

    Attributes:
        by_prompt: For each prompt, its images by their ids.
    """

    def __init__(self, scored_rows: pa.Table, labels: AspectLabels, *, on_rating_scale: bool) -> None:
        """`scored_rows` are the aspect's rows of `image_scores`, and `on_rating_scale` says if those are ratings."""
        labelled = labels.apply_to_scores(scored_rows, on_rating_scale=on_rating_scale)
        self._votes = labelled.votes  # (winner, loser) by id, where a majority of votes prefers one
        self._standard_deviation = float(labelled.score.std())
        self.by_prompt: dict[str | None, dict[str, _ScoredImage]] = defaultdict(dict)
        rows = scored_rows.select(["prompt", "image_id", "path", "score"]).to_pylist()
        for row, score in zip(rows, labelled.score.tolist(), strict=True):
            self.by_prompt[row["prompt"]].setdefault(row["image_id"], _ScoredImage(row["path"], score, row["score"]))

    def confident_margin(self, pair: _Pair, min_margin: float) -> float | None:
        """Returns the winner's lead in score, or None if the pair is not confident.

        A confident pair has a prompt and a lead of over `min_margin` standard deviations. The model alone prefers
        its winner too, and no majority of votes prefers its loser.
        """
        winner = self.by_prompt[pair.prompt].get(pair.winner)
        loser = self.by_prompt[pair.prompt].get(pair.loser)
        if not (pair.prompt and winner and loser):
            return None
        is_outvoted = (pair.loser, pair.winner) in self._votes
        if is_outvoted or winner.model_score <= loser.model_score:
            return None
        lead = winner.score - loser.score
        return lead if lead > min_margin * self._standard_deviation else None


def write_pairs(listing: OutgoingListing, path: Path, options: Options) -> int:
    """Writes a Parquet file of the confident pairs that a listing gives, with their images. Returns how many.

    A table of judgements gives the pairs that people preferred, and a table of scores pairs its images with the worst
    images of the same prompt. A file holds one aspect, since two aspects can name different winners for one pair. It
    raises InputError if there is no confident pair.
    """
    if "aspect" not in listing.table.column_names:
        raise InputError(f"'{listing.name}' holds no preferences to make pairs from. Name another --table.")
    project = listing.project
    scored_rows = project.table("image_scores")
    aspect = _choose_aspect(listing, scored_rows)
    scores = _load_aspect_scores(project, scored_rows, aspect)

    rows_of_aspect = (row for row in listing.rows() if row["aspect"] == aspect)
    if "sample_id" in listing.table.column_names:
        candidates = _pairs_from_judgements(rows_of_aspect)
    else:
        candidates = _pairs_from_scores(rows_of_aspect, scores)
    pair_rows = []
    for pair in dict.fromkeys(candidates):
        margin = scores.confident_margin(pair, options.min_margin)
        if margin is not None:
            pair_rows.append(_pair_row(pair, margin, aspect, _caption_of_winner(pair, scores, listing)))
    if not pair_rows:
        raise InputError(
            f"'{listing.name}' gives no confident pair of images with one prompt for '{aspect}'. "
            "Lower --min-margin, or add prompts."
        )
    return write_parquet_rows(path, _SCHEMA, _with_images(listing, pair_rows))


def _choose_aspect(listing: Listing, scored_rows: pa.Table) -> str:
    """Returns the listing's only aspect; or of several, the setting `curate.aspect` or else the default one.

    It raises InputError if the aspect has no scores, or if they only say how sure the model is of a class.
    """
    project = listing.project
    listed_aspects = pc.unique(listing.table["aspect"]).to_pylist()
    all_meanings = score_meanings(scored_rows, project.metadata("image_scores"))
    meanings = {aspect: meaning for aspect, meaning in all_meanings.items() if aspect in listed_aspects}
    if not meanings:
        raise InputError(f"No image is scored for {', '.join(listed_aspects)}, so there are no confident pairs.")
    has_several = len(listed_aspects) > 1
    aspect = curated_aspect(meanings, project.config.curate.aspect if has_several else None)
    if meanings[aspect] == SCORE_MEANS_CONFIDENCE:
        raise InputError(
            f"The score for '{aspect}' is only how sure the model is of an image's class, so it prefers no image to "
            "another."
        )
    if has_several:
        log.warning("The pairs are those for '%s'. To export another aspect's, name it under curate.aspect.", aspect)
    return aspect


def _load_aspect_scores(project: Project, scored_rows: pa.Table, aspect: str) -> _AspectScores:
    """Reads the user's labels for the aspect, and joins them with its rows of `image_scores`."""
    work = WorkFolder(project.config.work_path)
    consensus = current_consensus(work.latest("review_queue"), work.require("judgements"))
    labels = AspectLabels.from_tables(aspect, project.table("judgements"), consensus)
    on_rating_scale = scores_are_ratings(aspect, project.metadata("image_scores"), labels)
    return _AspectScores(scored_rows.filter(pc.field("aspect") == aspect), labels, on_rating_scale=on_rating_scale)


def _pairs_from_scores(rows: Iterable[Row], scores: _AspectScores) -> Iterator[_Pair]:
    """Pairs each prompt's best image in `rows` with its worst scored one, the next with the next worst, and so on."""
    listed_by_prompt: dict[str | None, set[str]] = defaultdict(set)
    for row in rows:
        listed_by_prompt[row["prompt"]].update(row["image_ids"])
    for prompt, listed_ids in listed_by_prompt.items():
        ranked = _best_first({image_id: image.score for image_id, image in scores.by_prompt[prompt].items()})
        winners = [image_id for image_id in ranked if image_id in listed_ids]
        for winner, loser in zip(winners, reversed(ranked), strict=False):
            yield _Pair(prompt, winner, loser)


def _pairs_from_judgements(rows: Iterable[Row]) -> Iterator[_Pair]:
    """Yields what people preferred: within each comparison, and then among one file's ratings of one prompt."""
    # By prompt and source, and then by image id.
    ratings: dict[tuple[str | None, str], dict[str, list[float]]] = defaultdict(dict)
    for row in rows:
        if row["kind"] not in KINDS:
            continue
        kind = KINDS[row["kind"]]
        image_ids = row["image_ids"]
        is_class_with_a_score = kind.head == CLASSES and row["target"]
        if kind.compares:
            preference = kind.preference(np.array(row["target"]))  # [images], higher for the preferred
            for winner, loser in np.argwhere(preference[:, None] > preference):
                yield _Pair(row["prompt"], image_ids[winner], image_ids[loser])
        elif kind.has_scale or is_class_with_a_score:
            ratings[row["prompt"], row["source"]].setdefault(image_ids[0], []).append(row["target"][0])
    for (prompt, _source), ratings_by_image in ratings.items():
        yield from _pairs_from_ratings(prompt, ratings_by_image)


def _pairs_from_ratings(prompt: str | None, ratings_by_image: Mapping[str, list[float]]) -> Iterator[_Pair]:
    """Pairs the image with the best mean rating with the worst, the second best with the second worst, and so on."""
    mean_rating = {image_id: float(np.mean(ratings)) for image_id, ratings in ratings_by_image.items()}
    ranked = _best_first(mean_rating)
    for winner, loser in zip(ranked, reversed(ranked), strict=True):
        if mean_rating[winner] > mean_rating[loser]:
            yield _Pair(prompt, winner, loser)


def _best_first(value_by_image: Mapping[str, float]) -> list[str]:
    return sorted(value_by_image, key=lambda image_id: value_by_image[image_id], reverse=True)


def _caption_of_winner(pair: _Pair, scores: _AspectScores, listing: OutgoingListing) -> str | None:
    path = scores.by_prompt[pair.prompt][pair.winner].path
    return listing.captions.for_row({"image_ids": [pair.winner], "paths": [path], "prompt": pair.prompt})


def _pair_row(pair: _Pair, margin: float, aspect: str, caption: str | None) -> Row:
    """Returns a pair's row, without its images.

    The winner's side follows from a hash, or a trainer could learn that the first image wins.
    """
    winner_is_first = int(json_digest((aspect, *pair)), 16) % 2 == 1
    image_ids = [pair.winner, pair.loser] if winner_is_first else [pair.loser, pair.winner]
    return {
        "caption": caption,
        "image_ids": image_ids,
        "image_0_uid": image_ids[0],
        "image_1_uid": image_ids[1],
        "label_0": 1.0 if winner_is_first else 0.0,
        "label_1": 0.0 if winner_is_first else 1.0,
        "has_label": True,
        "are_different": True,
        "margin": margin,
        "aspect": aspect,
    }


def _with_images(listing: Listing, pair_rows: list[Row]) -> Iterator[tuple[Row, int]]:
    """Yields each pair's row with the bytes of its two images, and their size."""
    for row, (first, second) in listing.read(iter(pair_rows)):
        images = {"jpg_0": readable_by_pillow(first.read()), "jpg_1": readable_by_pillow(second.read())}
        yield row | images, sum(map(len, images.values()))

"""Pick-a-Pic-style pairs for Diffusion-DPO. Only confident ones: a close or doubtful pair teaches it noise."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import InputError
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.schemas import SCORE_MEANS_CONFIDENCE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.outgoing import OutgoingListing
from curation_pipeline.export.writers.contents import for_pillow
from curation_pipeline.export.writers.parquet import write_parquet_rows
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.mining.curation.aspects import curated_aspect, score_meanings
from curation_pipeline.mining.curation.labels import AspectLabels, current_consensus
from curation_pipeline.mining.curation.ranking import scores_are_ratings

_SCHEMA = pa.schema(
    {
        "caption": pa.string(),
        **dict.fromkeys(("jpg_0", "jpg_1"), pa.binary()),
        **dict.fromkeys(("label_0", "label_1", "margin"), pa.float64()),
        **dict.fromkeys(("has_label", "are_different"), pa.bool_()),
        **dict.fromkeys(("image_0_uid", "image_1_uid", "aspect"), pa.string()),
    }
)


class _Pair(NamedTuple):
    prompt: str | None
    winner: str
    loser: str


class _Scored(NamedTuple):
    path: str
    score: float  # by the labels, where the image has some
    predicted: float  # by the model alone


class _Judge:
    """How the images of one aspect compare, by the user's labels and by the model."""

    def __init__(self, rows: pa.Table, labels: AspectLabels, *, on_rating_scale: bool) -> None:
        """`rows` are those of `image_scores`."""
        labelled = labels.apply_to_scores(rows, on_rating_scale=on_rating_scale)
        self._votes = labelled.votes
        self._spread = float(labelled.score.std())
        self.by_prompt: dict[str | None, dict[str, _Scored]] = defaultdict(dict)
        records = rows.select(["prompt", "image_id", "path", "score"]).to_pylist()
        for row, score in zip(records, labelled.score.tolist(), strict=True):
            self.by_prompt[row["prompt"]].setdefault(row["image_id"], _Scored(row["path"], score, row["score"]))

    def margin(self, pair: _Pair, least: float) -> float | None:
        """The winner's lead, if that is over `least` standard deviations and no vote and no model contradicts it."""
        winner, loser = (self.by_prompt[pair.prompt].get(image) for image in (pair.winner, pair.loser))
        if not (pair.prompt and winner and loser):
            return None
        if (pair.loser, pair.winner) in self._votes or winner.predicted <= loser.predicted:
            return None
        lead = winner.score - loser.score
        return lead if lead > least * self._spread else None


def write_pairs(listing: OutgoingListing, path: Path, options: Options) -> int:
    """A file holds one aspect, since two aspects can name different winners for one pair."""
    if "aspect" not in listing.table.column_names:
        raise InputError(f"'{listing.name}' holds no preferences to make pairs from. Name another --table.")
    aspect, judge = _aspect_and_judge(listing)
    listed = (row for row in listing.rows() if row["aspect"] == aspect)
    proposed = _by_labels(listed) if "sample_id" in listing.table.column_names else _by_scores(listed, judge)
    margins = {pair: judge.margin(pair, options.min_margin) for pair in proposed}
    rows = [_row(pair, margin, aspect, judge, listing) for pair, margin in margins.items() if margin is not None]
    if not rows:
        raise InputError(
            f"'{listing.name}' gives no confident pair of images with one prompt for '{aspect}'. "
            "Lower --min-margin, or add prompts."
        )

    def records() -> Iterator[tuple[Row, int]]:
        for row, (left, right) in listing.read(iter(rows)):
            images = {"jpg_0": for_pillow(left.read()), "jpg_1": for_pillow(right.read())}
            yield row | images, sum(map(len, images.values()))

    return write_parquet_rows(path, _SCHEMA, records())


def _aspect_and_judge(listing: Listing) -> tuple[str, _Judge]:
    project = listing.project
    scores, about = project.table("image_scores"), project.metadata("image_scores")
    listed = pc.unique(listing.table["aspect"]).to_pylist()
    meanings = {aspect: meaning for aspect, meaning in score_meanings(scores, about).items() if aspect in listed}
    if not meanings:
        raise InputError(f"No image is scored for {', '.join(listed)}, so there are no confident pairs.")
    aspect = curated_aspect(meanings, project.config.curate.aspect if len(listed) > 1 else None)
    if meanings[aspect] == SCORE_MEANS_CONFIDENCE:
        raise InputError(f"The score for '{aspect}' is only how sure a class is, so it prefers no image to another.")
    if len(listed) > 1:
        log.warning("The pairs are those for '%s'. To export another aspect's, name it under curate.aspect.", aspect)
    work = WorkFolder(project.config.work_path)
    consensus = current_consensus(work.latest("review_queue"), work.require("judgements"))
    labels = AspectLabels.from_tables(aspect, project.table("judgements"), consensus)
    return aspect, _Judge(
        scores.filter(pc.field("aspect") == aspect), labels, on_rating_scale=scores_are_ratings(aspect, about, labels)
    )


def _row(pair: _Pair, margin: float, aspect: str, judge: _Judge, listing: OutgoingListing) -> Row:
    """The caption is the winner's. Its side follows from a hash, or a trainer could learn that the first one wins."""
    winner_is_first = int(json_digest((aspect, *pair)), 16) % 2
    sides = [pair.winner, pair.loser] if winner_is_first else [pair.loser, pair.winner]
    path = judge.by_prompt[pair.prompt][pair.winner].path
    return {
        "caption": listing.captions.of_row({"image_ids": [pair.winner], "paths": [path], "prompt": pair.prompt}),
        "image_ids": sides,
        "image_0_uid": sides[0],
        "image_1_uid": sides[1],
        "label_0": winner_is_first,
        "label_1": 1 - winner_is_first,
        "has_label": True,
        "are_different": True,
        "margin": margin,
        "aspect": aspect,
    }


def _by_scores(rows: Iterator[Row], judge: _Judge) -> Iterator[_Pair]:
    """The best kept image of a prompt against the worst of all, the second against the second worst, and so on."""
    kept: dict[str | None, set[str]] = defaultdict(set)
    for row in rows:
        kept[row["prompt"]].update(row["image_ids"])
    for prompt, images in kept.items():
        ranked = _best_first({image: scored.score for image, scored in judge.by_prompt[prompt].items()})
        winners = [image for image in ranked if image in images]
        yield from (_Pair(prompt, winner, loser) for winner, loser in zip(winners, ranked[::-1], strict=False))


def _by_labels(rows: Iterator[Row]) -> Iterator[_Pair]:
    """What people preferred: within a judgement, or between one source's ratings of one prompt."""
    rated: dict[tuple[str | None, str], dict[str, list[float]]] = defaultdict(dict)
    for row in rows:
        if row["kind"] not in KINDS:
            continue
        kind, images = KINDS[row["kind"]], row["image_ids"]
        if kind.compares:
            liking = kind.preference(np.array(row["target"]))
            yield from (_Pair(row["prompt"], images[a], images[b]) for a, b in np.argwhere(liking[:, None] > liking))
        elif kind.has_scale or (kind.head == CLASSES and row["target"]):  # classes that have scores
            rated[row["prompt"], row["source"]].setdefault(images[0], []).append(row["target"][0])
    for (prompt, _), answers in rated.items():
        mean = {image: float(np.mean(ratings)) for image, ratings in answers.items()}
        ranked = _best_first(mean)
        yield from (_Pair(prompt, a, b) for a, b in zip(ranked, ranked[::-1], strict=True) if mean[a] > mean[b])


def _best_first(values: Mapping[str, float]) -> Sequence[str]:
    return sorted(values, key=values.__getitem__, reverse=True)

"""The report's galleries: cards that show images with their labels, scores or issues.

They are made from the stored tables of a run's *assets*, the steps of the pipeline. An *aspect* is what is judged, such
as quality. A *task* holds the judgements that one head learns from.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from curation_pipeline.core.store.schemas import SCORE_MEANS_CONFIDENCE, SCORE_MEANS_MARKED_SHARE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.report.drawing import jpeg_uri, load_thumbnails, tinted, with_mask_shown
from curation_pipeline.evaluation.report.next_steps import flags_to_review
from curation_pipeline.evaluation.report.page import Card, CardPicture, Gallery, Review
from curation_pipeline.evaluation.report.present_images import about_present_images
from curation_pipeline.evaluation.report.previews import top_rows
from curation_pipeline.evaluation.report.review_items import ReviewItems
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.images.sources import ImageSource

if TYPE_CHECKING:
    from curation_pipeline.encoders.info import EncoderInfo
    from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
    from curation_pipeline.reward.tasks.task import Task

_MAX_LABELS_TO_REVIEW = 300
_MAX_CARDS = 12
_MAX_CARDS_PER_END_OF_SCALE = 6
_MAX_CARDS_PER_ISSUE = 4
_MAX_HEAT_MAPS_PER_TASK = 6
_MAX_ASPECTS = 6
_MAX_IMAGES_PER_CARD = 12
_SCORE_EXPLANATIONS = {
    SCORE_MEANS_CONFIDENCE: "The score is how sure the model is of the class, not how good the image is.",
    SCORE_MEANS_MARKED_SHARE: "The score is the share of the image that the model marks.",
}

_Drawing = Callable[[Image.Image], Image.Image]  # from a thumbnail to the picture that is shown


class Galleries:
    """Makes the galleries of one run's report.

    A card only asks for its pictures, and gets a key for each. `draw_pictures` then reads every image that was asked
    for in one pass, since a tar or a remote source cannot be read cheaply in any order.
    """

    def __init__(
        self,
        outputs: Mapping[str, Output],
        images: RawImages,
        review_items: ReviewItems,
        sources: Mapping[str, ImageSource],
    ) -> None:
        """`outputs` holds each asset's stored output by its name, and `sources` are where the images are read from."""
        self.review_items = review_items
        self._outputs = outputs
        self._images = images
        self._sources = sources
        self._requests: list[tuple[str, _Drawing | None]] = []  # an image's id, and what to draw on it

    def draw_pictures(self) -> dict[str, str]:
        """Returns by key the data URI of every picture that has been asked for."""
        image_ids = [image_id for image_id, _ in self._requests]
        thumbnails = load_thumbnails(self._sources, self._images.table(), image_ids)
        pictures = {}
        for key, (image_id, draw) in enumerate(self._requests):
            thumbnail = thumbnails[image_id]
            pictures[str(key)] = jpeg_uri(draw(thumbnail) if draw else thumbnail)
        return pictures

    def flagged_labels(self) -> Review:
        """Returns the labels that most look wrong, for the user to keep, fix or drop."""
        flagged = flags_to_review(self._outputs)
        queue_rows = flagged.slice(0, _MAX_LABELS_TO_REVIEW).to_pylist()
        judgements = self.review_items.judgements_by_id([row["sample_id"] for row in queue_rows])
        items = []
        for queue_row in queue_rows:
            judgement = judgements[queue_row["sample_id"]]
            item = self.review_items.item(judgement, queue_row)
            for picture in item["pictures"]:
                picture["src"] = self._request(picture["image_id"])
            if item["is_mask"]:
                key = self._request(item["image_ids"][0], partial(with_mask_shown, judgement["attachment"]))
                item["pictures"].append({"src": key, "path": "The mask, in red"})
            items.append(item)
        return Review(items, flagged_count=len(flagged))

    def highest_losses(self) -> Gallery:
        """Returns the training judgements that the model disagrees with most."""
        losses = about_present_images(self._outputs["sample_losses"].table(), self._images.table())
        rows = top_rows(losses, "loss", _MAX_CARDS).to_pylist()
        judgements = self.review_items.judgements_by_id([row["sample_id"] for row in rows])
        cards = []
        for row in rows:
            card = self._judgement_card(judgements[row["sample_id"]])
            card.facts = {**card.facts, "model": row["prediction"], "loss": row["loss"]}
            cards.append(card)
        explanation = (
            "The labels that the model disagrees with most. Each is either hard or wrong: worth a look, but a poor set "
            "to train on alone."
        )
        return Gallery("Highest losses", explanation, cards)

    def highest_and_lowest_scores(self) -> Iterator[Gallery]:
        """Yields two galleries for each of the first few aspects: its best images, and its worst."""
        output = self._outputs["image_scores"]
        all_scores = output.table()
        for aspect in pc.unique(all_scores["aspect"]).to_pylist()[:_MAX_ASPECTS]:
            scores = all_scores.filter(pc.field("aspect") == aspect)
            meaning = output.metadata.get("meanings", {}).get(aspect)
            for end, order in (("Highest", "descending"), ("Lowest", "ascending")):
                rows = top_rows(scores, "score", _MAX_CARDS_PER_END_OF_SCALE, order).to_pylist()
                cards = [
                    Card([self._picture_of(row)], f"{row['score']:.3g}", {"class": row["class"]}, row["prompt"])
                    for row in rows
                ]
                yield Gallery(f"{end} scores for {aspect}", _SCORE_EXPLANATIONS.get(meaning, ""), cards)

    def images_to_label(self) -> Gallery:
        """Returns the first rows of the table `label_next`: the images or pairs that are most worth labelling."""
        cards = []
        for row in self._outputs["label_next"].table().slice(0, _MAX_CARDS).to_pylist():
            pictures = [
                CardPicture(self._request(image_id), path)
                for image_id, path in zip(row["image_ids"], row["paths"], strict=True)
            ]
            cards.append(
                Card(pictures, str(row["rank"]), {"answers so far": row.get("answers") or None}, row["prompt"])
            )
        return Gallery("Label these next", "", cards)

    def images_with_issues(self) -> Gallery:
        """Returns a few images with each issue that was found, such as blur or being a near-duplicate."""
        title = "Images with issues"
        output = self._outputs.get("image_issues")
        if output is None or not output.metadata.get("with_issues"):
            return Gallery(title, "", [])
        # Sorted so that versions of one picture stand together.
        table = output.table(columns=["image_id", "path", "issues", "cluster"]).sort_by("cluster")
        issues_end_to_end = pc.list_flatten(table["issues"])
        row_of_issue = pc.list_parent_indices(table["issues"])
        counts = {issue: count for issue, count in output.metadata["issues"].items() if count}
        cards = []
        for issue in counts:
            rows_with_issue = row_of_issue.filter(pc.equal(issues_end_to_end, issue))
            for row in table.take(rows_with_issue[:_MAX_CARDS_PER_ISSUE]).to_pylist():
                cards.append(Card([self._picture_of(row)], issue, {"cluster": row["cluster"]}))
        totals = ", ".join(f"{count:,} {issue}" for issue, count in counts.items())
        return Gallery(title, f"Marked among {len(table):,} files: {totals}. A few of each:", cards)

    def heat_maps(self, tasks: Sequence["Task"], vectors: "CheckpointVectors") -> Gallery:
        """Returns a few masks of each task that has any, each beside the area that the model marks."""
        # Imported here, since it brings torch, which no other gallery needs.
        from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

        folder = self._outputs["reward_checkpoint"].folder
        checkpoint = Checkpoint.load(folder)
        cards = []
        for task in tasks:
            if task.head != REGIONS:
                continue
            rows = np.argsort(-task.split, kind="stable")[:_MAX_HEAT_MAPS_PER_TASK]  # test first, and training last
            embeddings = vectors.for_rows(checkpoint, folder, "report", [(task, rows)])
            outputs = checkpoint.predict(task, embeddings, rows)
            if outputs is None:
                continue
            for row, judgement in zip(rows, self.review_items.rows(task.table_rows[rows]), strict=True):
                cards.append(self._heat_map_card(judgement, outputs[task.offsets[row]], checkpoint.encoder))
        return Gallery("Masks and heat maps", "The label beside the model's heat map, held-out images first.", cards)

    def _heat_map_card(self, judgement: Mapping[str, Any], logits: np.ndarray, encoder: "EncoderInfo") -> Card:
        """Returns the card of a mask, with the model's `logits` [patches, 1] drawn over a second copy of its image."""
        probabilities = np.exp(-np.logaddexp(0, -logits)).reshape(encoder.grid)  # the sigmoid, without overflow

        def draw(thumbnail: Image.Image) -> Image.Image:
            as_the_encoder_sees_it = Image.fromarray(encoder.preprocessing.pixels(thumbnail))
            return tinted(as_the_encoder_sees_it, probabilities)

        card = self._judgement_card(judgement)
        heat_map = CardPicture(self._request(judgement["image_ids"][0], draw), "heat map, as the encoder sees it")
        card.pictures = [*card.pictures, heat_map]
        card.facts = {"split": judgement["split"]}
        return card

    def _judgement_card(self, judgement: Mapping[str, Any]) -> Card:
        """Returns a card with a judgement's images and label, titled with its place in the user's file."""
        image_ids = judgement["image_ids"][:_MAX_IMAGES_PER_CARD]
        kind_name = judgement["kind"]
        roles = [""] * len(image_ids)  # what the kind calls each image, such as "a" and "b"
        mask = None
        if kind_name in list(KINDS):  # a sample for a user's score file has no kind
            kind = KINDS[kind_name]
            roles = list(kind.image_names(len(image_ids)))
            mask = judgement["attachment"] if kind.head == REGIONS else None

        draw = partial(with_mask_shown, mask) if mask else None
        pictures = [
            CardPicture(self._request(image_id, draw), f"{role}: {path}" if role else path)
            for image_id, role, path in zip(image_ids, roles, judgement["paths"] or [], strict=False)
        ]
        label = "shown in red" if mask else judgement["label"]
        facts = {"aspect": judgement["aspect"], kind_name: label, "rater": judgement["rater"]}
        return Card(pictures, judgement["where"], facts, judgement["prompt"])

    def _picture_of(self, row: Mapping[str, Any]) -> CardPicture:
        """Asks for the picture of a table's row, and captions it with its path."""
        return CardPicture(self._request(row["image_id"]), row["path"])

    def _request(self, image_id: str, draw: _Drawing | None = None) -> str:
        """Asks for an image's thumbnail, changed by `draw`, and returns the key that it will have."""
        self._requests.append((image_id, draw))
        return str(len(self._requests) - 1)

"""The report's galleries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from curation_pipeline.core.store.schemas import SCORE_MEANS_CONFIDENCE, SCORE_MEANS_MARKED_SHARE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.report.drawing import data_uri, load_thumbnails, tinted, with_mask_shown
from curation_pipeline.evaluation.report.page import Card, Gallery, Review
from curation_pipeline.evaluation.report.previews import top
from curation_pipeline.evaluation.report.review_items import ReviewItems
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.images.sources import ImageSource

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
    from curation_pipeline.reward.tasks.task import Task

_REVIEWED, _SHOWN, _ASPECTS, _IMAGES_ON_CARD = 300, 12, 6, 12
_MEANINGS = {
    SCORE_MEANS_CONFIDENCE: "The score is how sure the model is of the class, not how good the image is.",
    SCORE_MEANS_MARKED_SHARE: "The score is the share of the image that the model marks.",
}
Drawing = Callable[[Image.Image], Image.Image]


class Galleries:
    """Cards name their pictures; `pictures` then reads every image that was named, in one pass over the sources."""

    def __init__(
        self, outputs: Mapping[str, Output], images: RawImages, items: ReviewItems, sources: Mapping[str, ImageSource]
    ) -> None:
        self._outputs, self._images, self.items, self._sources = outputs, images, items, sources
        self._wanted: list[tuple[str, Drawing | None]] = []

    def pictures(self) -> dict[str, str]:
        loaded = load_thumbnails(self._sources, self._images.table(), (image for image, _ in self._wanted))
        return {
            str(key): data_uri(draw(loaded[image]) if draw else loaded[image])
            for key, (image, draw) in enumerate(self._wanted)
        }

    def review(self) -> Review:
        flagged, items = self._outputs["review_queue"].table().filter(pc.field("flagged")), []
        doubts = flagged.slice(0, _REVIEWED).to_pylist()
        judgements = self.items.judgements_by_id([doubt["sample_id"] for doubt in doubts])
        for doubt in doubts:
            item = self.items.item(judgement := judgements[doubt["sample_id"]], doubt)
            item["pictures"] = [own | {"src": self._picture(own["image_id"])} for own in item["pictures"]]
            if item["is_mask"]:
                marked = self._picture(item["image_ids"][0], partial(with_mask_shown, judgement["attachment"]))
                item["pictures"].append({"src": marked, "path": "The mask, in red"})
            items.append(item)
        return Review(items, len(flagged))

    def hardest(self) -> Gallery:
        rows, cards = top(self._outputs["sample_losses"].table(), "loss", _SHOWN).to_pylist(), []
        judgements = self.items.judgements_by_id([row["sample_id"] for row in rows])
        for row in rows:
            card = self._card(judgements[row["sample_id"]])
            card.facts = {**card.facts, "model": row["prediction"], "loss": row["loss"]}
            cards.append(card)
        return Gallery("Highest losses", "Hard or wrong: worth a look, but a poor set to train on alone.", cards)

    def best_and_worst(self) -> Iterator[Gallery]:
        scores = self._outputs["image_scores"].table()
        for aspect in pc.unique(scores["aspect"]).to_pylist()[:_ASPECTS]:
            own = scores.filter(pc.field("aspect") == aspect)
            meaning = self._outputs["image_scores"].metadata.get("meanings", {}).get(aspect)
            for name, order in (("Highest", "descending"), ("Lowest", "ascending")):
                cards = [
                    Card(
                        [(self._picture(row["image_id"]), row["path"])],
                        f"{row['score']:.3g}",
                        {"class": row["class"]},
                        row["prompt"],
                    )
                    for row in top(own, "score", _SHOWN // 2, order).to_pylist()
                ]
                yield Gallery(f"{name} scores for {aspect}", _MEANINGS.get(meaning, ""), cards)

    def to_label(self) -> Gallery:
        cards = [
            Card(
                [(self._picture(i), path) for i, path in zip(row["image_ids"], row["paths"], strict=True)],
                str(row["rank"]),
                {"answers so far": row.get("answers") or None},
                row["prompt"],
            )
            for row in self._outputs["label_next"].table().slice(0, _SHOWN).to_pylist()
        ]
        return Gallery("Label these next", "", cards)

    def with_issues(self) -> Gallery:
        output, cards = self._outputs.get("image_issues"), list[Card]()
        if output is None or not output.metadata.get("with_issues"):
            return Gallery("Images with issues", "", cards)
        table = output.table(columns=["image_id", "path", "issues", "cluster"]).sort_by("cluster")
        counts = {name: count for name, count in output.metadata["issues"].items() if count}
        for name in counts:
            rows = pc.list_parent_indices(table["issues"]).filter(pc.equal(pc.list_flatten(table["issues"]), name))
            cards += [
                Card([(self._picture(row["image_id"]), row["path"])], name, {"cluster": row["cluster"]})
                for row in table.take(rows[: _SHOWN // 3]).to_pylist()
            ]
        found = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        return Gallery("Images with issues", f"Marked among {len(table):,} files: {found}. A few of each:", cards)

    def heat_maps(self, tasks: Sequence["Task"], vectors: "CheckpointVectors") -> Gallery:
        cards = list(self._heat_map_cards(tasks, vectors))
        return Gallery("Masks and heat maps", "The label beside the model's heat map, held-out images first.", cards)

    def _heat_map_cards(self, tasks: Sequence["Task"], vectors: "CheckpointVectors") -> Iterator[Card]:
        from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

        checkpoint = Checkpoint.load(folder := self._outputs["reward_checkpoint"].folder)
        for task in (task for task in tasks if task.head == REGIONS):
            rows = np.argsort(-task.split, kind="stable")[: _SHOWN // 2]
            outputs = checkpoint.predict(task, vectors.for_rows(checkpoint, folder, "report", [(task, rows)]), rows)
            if outputs is None:
                continue
            cards = ((own, self._card(own)) for own in self.items.rows(task.table_rows[rows]))
            for row, (judgement, card) in zip(rows, cards, strict=True):
                heat = np.exp(-np.logaddexp(0, -outputs[task.offsets[row]])).reshape(checkpoint.encoder.grid)

                def draw(image: Image.Image, heat: np.ndarray = heat) -> Image.Image:
                    return tinted(Image.fromarray(checkpoint.encoder.preprocessing.pixels(image)), heat)

                card.pictures = [
                    *card.pictures,
                    (self._picture(judgement["image_ids"][0], draw), "heat map, as the encoder sees it"),
                ]
                card.facts = {"split": judgement["split"]}
                yield card

    def _card(self, judgement: Mapping[str, Any]) -> Card:
        ids, name = judgement["image_ids"][:_IMAGES_ON_CARD], judgement["kind"]
        kind = KINDS[name] if name in list(KINDS) else None  # a sample for a score file has no kind
        names = kind.image_names(len(ids)) if kind else [""] * len(ids)
        mask = judgement["attachment"] if kind and kind.head == REGIONS else None
        pictures = [
            (
                self._picture(image, partial(with_mask_shown, mask) if mask else None),
                f"{name}: {path}" if name else path,
            )
            for image, name, path in zip(ids, names, judgement["paths"] or [], strict=False)
        ]
        label = "shown in red" if mask else judgement["label"]
        facts = {"aspect": judgement["aspect"], judgement["kind"]: label, "rater": judgement["rater"]}
        return Card(pictures, judgement["where"], facts, judgement["prompt"])

    def _picture(self, image_id: str, draw: Drawing | None = None) -> str:
        self._wanted.append((image_id, draw))
        return str(len(self._wanted) - 1)

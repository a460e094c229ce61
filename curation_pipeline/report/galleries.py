"""The report's galleries."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.stored import Images
from curation_pipeline.report.page import Card, Gallery
from curation_pipeline.report.pictures import top
from curation_pipeline.report.thumbnails import data_uri, load_thumbnails, overlay
from curation_pipeline.store.schemas import CONFIDENCE, DETAILS, SHARE
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoint_vectors import CheckpointVectors
    from curation_pipeline.reward.tasks import Task

_REVIEWED, _SHOWN, _ASPECTS, _IMAGES_ON_CARD = 300, 12, 6, 12
_MEANINGS = {
    CONFIDENCE: "The score is how sure the model is of the class, not how good the image is.",
    SHARE: "The score is the share of the image that the model marks.",
}
Drawing = Callable[[Image.Image], Image.Image]


class Galleries:
    """Cards name their pictures; `pictures` then reads every image that was named, in one pass over the sources."""

    def __init__(
        self, outputs: Mapping[str, Output], images: Images, judgements: Judgements, sources: Mapping[str, ImageSource]
    ) -> None:
        self._outputs, self._images, self._judgements, self._sources = outputs, images, judgements, sources
        self._details = judgements.output.table(DETAILS, ["paths", "attachment"])
        self._wanted: list[tuple[str, Drawing | None]] = []

    def pictures(self) -> dict[str, str]:
        loaded = load_thumbnails(self._sources, self._images.table(), (image for image, _ in self._wanted))
        return {
            str(key): data_uri(draw(loaded[image]) if draw else loaded[image])
            for key, (image, draw) in enumerate(self._wanted)
        }

    def review(self) -> Gallery:
        flagged, cards = self._outputs["review_queue"].table().filter(pc.field("flagged")), []
        for row, card in self._judgement_cards(flagged.slice(0, _REVIEWED)):
            card.facts = {
                **card.facts,
                "suggested": row["suggested_label"],
                "suspicion": row["suspicion"],
                "issues": row["issues"],
            }
            card.review = {name: row[name] for name in ("sample_id", "source", "row", "kind", "image_ids")}
            form = KINDS[row["kind"]].form(len(row["image_ids"]))
            card.review |= {
                "pattern": form.pattern,
                "hint": form.hint,
                "was": row["label"],
                "suggested": row["suggested_label"],
                "fixable": bool(KINDS[row["kind"]].label_role),
            }
            cards.append(card)
        more = (
            f" These are the {len(cards)} most suspect of {len(flagged):,}; more follow after the next run."
            if len(flagged) > len(cards)
            else ""
        )
        explanation = (
            "Save your decisions beside the project file. The next run applies them, "
            "and your label files stay as they are."
        )
        return Gallery("Labels that look wrong", explanation + more, cards)

    def hardest(self) -> Gallery:
        cards = []
        for row, card in self._judgement_cards(top(self._outputs["sample_losses"].table(), "loss", _SHOWN)):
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

    def heat_maps(self, tasks: Sequence["Task"], vectors: "CheckpointVectors") -> Gallery:
        cards = list(self._heat_map_cards(tasks, vectors))
        return Gallery("Masks and heat maps", "The label beside the model's heat map, held-out images first.", cards)

    def _heat_map_cards(self, tasks: Sequence["Task"], vectors: "CheckpointVectors") -> Iterator[Card]:
        from curation_pipeline.reward.checkpoint import Checkpoint

        checkpoint = Checkpoint.load(folder := self._outputs["reward_checkpoint"].folder)
        for task in (task for task in tasks if task.head == REGIONS):
            rows = np.argsort(-task.split, kind="stable")[: _SHOWN // 2]
            outputs = checkpoint.predict(task, vectors.for_rows(checkpoint, folder, "report", [(task, rows)]), rows)
            if outputs is None:
                continue
            cards = self._judgement_cards(self._judgements.table().take(task.table_rows[rows]))
            for row, (judgement, card) in zip(rows, cards, strict=True):
                heat = np.exp(-np.logaddexp(0, -outputs[task.offsets[row]])).reshape(checkpoint.encoder.grid)

                def draw(image: Image.Image, heat: np.ndarray = heat) -> Image.Image:
                    return overlay(Image.fromarray(checkpoint.encoder.preprocessing.pixels(image)), heat)

                card.pictures = [
                    *card.pictures,
                    (self._picture(judgement["image_ids"][0], draw), "heat map, as the encoder sees it"),
                ]
                card.facts = {"split": judgement["split"]}
                yield card

    def _judgement_cards(self, table: pa.Table) -> Iterator[tuple[dict[str, Any], Card]]:
        ids = self._judgements["sample_id"]
        shown = pc.indices_nonzero(pc.is_in(ids, table["sample_id"]))  # so that only a few ids are hashed into a set
        positions = shown.take(pc.index_in(table["sample_id"], ids.take(shown)))
        details, prompts = (
            self._details.take(positions).to_pylist(),
            self._judgements["prompt"].take(positions).to_pylist(),
        )
        raters = self._judgements["rater"].take(positions).to_pylist()
        for row, detail, prompt, rater in zip(table.to_pylist(), details, prompts, raters, strict=True):
            ids, mask = row["image_ids"][:_IMAGES_ON_CARD], detail["attachment"]
            names = (KINDS[row["kind"]].image_names(len(ids))) if row["kind"] in KINDS else [""] * len(ids)
            mask = mask if mask and KINDS[row["kind"]].head == REGIONS else None
            draw = partial(_under_mask, mask) if mask else None
            pictures = [
                (self._picture(i, draw), f"{name}: {path}" if name else path)
                for i, name, path in zip(ids, names, detail["paths"] or [], strict=False)
            ]
            facts = {"aspect": row["aspect"], row["kind"]: "shown in red" if mask else row["label"], "rater": rater}
            yield row, Card(pictures, f"Record {row['row'] + 1:,} of {row['source'].rpartition('/')[2]}", facts, prompt)

    def _picture(self, image_id: str, draw: Drawing | None = None) -> str:
        self._wanted.append((image_id, draw))
        return str(len(self._wanted) - 1)


def _under_mask(mask: bytes, image: Image.Image) -> Image.Image:
    return overlay(image, np.asarray(Image.open(io.BytesIO(mask))))

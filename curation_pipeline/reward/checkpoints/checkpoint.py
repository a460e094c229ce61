"""A checkpoint, and its folder.

reward.json         the encoder's identity and preprocessing, each head's spec and calibration, the lineage and audit
heads.safetensors   the heads' weights
seen.safetensors    a key for each image and comparison that it was trained on
README.md           the model card
tuned.safetensors   the encoder's tensors that fine-tuning changed, if it was fine-tuned
encoder/            the encoder's files, if they came from a local folder; encoder_2/ has a second one's

This module writes and reads the first two. An *aspect* is what is judged, such as quality, and a *head* is the small
model that predicts it from the encoder's vectors. A *task* holds the judgements, or *rows*, that one head learns from,
and a *source* is one origin of them, such as a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel

from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.layout import CHECKPOINT_FORMAT, HEAD_WEIGHTS_FILE, MANIFEST_FILE
from curation_pipeline.core.store.records import encode_record
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import EncoderError, StoreError, first_line
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS, SCORE
from curation_pipeline.reward.aspects import default_first, score_meanings
from curation_pipeline.reward.checkpoints.old_formats import add_scale_ends
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import IMPORTED
from curation_pipeline.reward.heads.head import Head, HeadSpec
from curation_pipeline.reward.heads.imported import SCALE_ENDS, ImportedHead
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.task import Task

_UNSEEN_CLASS_GAP = 5  # log-odds below the least likely class, for one that a head never saw


class CalibrationRecord(BaseModel):
    """How the labels of one source of judgements relate to a head's score, as the manifest stores it.

    Attributes:
        head: The aspect and the head, as in `quality/score`.
        link: The name of the source's scale.
        log_gain: The logarithm of the factor on the head's score.
        offset: What is then added, for ratings.
        scale: The map from the result to the source's ratings, or None if it has none.
    """

    head: str
    link: str
    log_gain: float
    offset: float
    scale: Scale | None


def calibration_records(calibration: SourceCalibration) -> list[CalibrationRecord]:
    """Returns a fitted calibration as records to store, one for each source of its task."""
    task = calibration.task
    records = []
    for source, scale_number, scale in zip(task.sources, task.scales.numbers, calibration.scales, strict=True):
        log_gain, offset = calibration.values[scale_number].tolist()
        records.append(
            CalibrationRecord(head=task.name, link=source.scale_name, log_gain=log_gain, offset=offset, scale=scale)
        )
    return records


@dataclass
class Checkpoint:
    """Trained heads, with the identity of the encoder whose vectors they read. It does not hold the encoder itself.

    Attributes:
        encoder: The encoder that they were trained on.
        heads: For each aspect, up to one each for a score, for classes and for regions.
        calibration: How each training source's labels relate to its head's score.
        lineage: What it was made from, and with which settings.
        base: The encoder that `encoder` was fine-tuned from, if it was.
        audit: How the scores move when images are changed.
    """

    encoder: EncoderInfo
    heads: Sequence[Head]
    calibration: Sequence[CalibrationRecord] = ()
    lineage: dict[str, Any] = field(default_factory=dict)
    base: EncoderInfo | None = None
    audit: Sequence[dict[str, Any]] = ()

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads a checkpoint folder, or raises StoreError if it is damaged. Its heads are frozen, and on the CPU."""
        manifest = read_manifest(folder)
        try:
            add_scale_ends(manifest)
            encoder = EncoderInfo.model_validate(manifest["encoder"])
            with torch.random.fork_rng(devices=[]):  # new layers draw random weights, which must not disturb the caller
                heads = [Head(HeadSpec.model_validate(spec), encoder) for spec in manifest["heads"]]
            modules = torch.nn.ModuleList(heads).eval().requires_grad_(False)
            modules.load_state_dict(safetensors.torch.load_file(folder / HEAD_WEIGHTS_FILE))
            base = EncoderInfo.model_validate(manifest["base_encoder"]) if manifest["base_encoder"] else None
            calibration = [CalibrationRecord(**record) for record in manifest["calibration"]]
            return cls(encoder, heads, calibration, manifest["lineage"], base, manifest.get("audit", ()))
        except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            raise StoreError(f"The checkpoint {folder} is damaged: {first_line(error)}. Copy it again.") from None

    @classmethod
    def from_imported(cls, imported: ImportedHead, encoder: EncoderInfo, aspect: str) -> Self:
        """Returns a checkpoint whose score for the aspect is that of a head that was trained elsewhere.

        It raises EncoderError if the head's input is not as wide as the encoder's pooled vector.
        """
        if imported.spec.widths[0] != encoder.pooled_dim:
            raise EncoderError(
                f"The head takes {imported.spec.widths[0]} values, but '{encoder.name}' gives {encoder.pooled_dim}."
            )
        scale = Scale(ends=SCALE_ENDS.get(imported.spec.name))
        spec = HeadSpec(aspect=aspect, head=SCORE, imported=imported.spec, scale=scale)
        head = Head(spec, encoder).requires_grad_(False)
        head.features.imported = imported
        # The imported score is one of the features, and gets all the weight.
        head.linear.bias.zero_()
        head.linear.weight.zero_()
        head.linear.weight[:, head.features.layout.blocks[IMPORTED]] = 1
        return cls(encoder, [head], lineage={"imported": imported.spec.name})

    def files(self) -> dict[str, bytes]:
        """Returns the manifest and the heads' weights, by their names in the folder."""
        manifest = {
            "encoder": self.encoder.model_dump(mode="json"),
            "heads": [head.spec.model_dump(mode="json") for head in self.heads],
            "calibration": [record.model_dump(mode="json") for record in self.calibration],
            "lineage": self.lineage,
            "base_encoder": self.base.model_dump(mode="json") if self.base else None,
            "audit": list(self.audit),
        }
        # Aspects may share their novelty, and safetensors refuses shared tensors. Hence the copies.
        tensors = torch.nn.ModuleList(self.heads).state_dict()
        weights = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        return {
            MANIFEST_FILE: encode_record(manifest, CHECKPOINT_FORMAT),
            HEAD_WEIGHTS_FILE: safetensors.torch.save(weights),
        }

    @property
    def aspects(self) -> list[str]:
        """The aspects that it scores. The first is the default."""
        return default_first(self.meanings)

    @property
    def meanings(self) -> dict[str, str]:
        """What the score of each aspect means: how good an image is, a confidence, or a marked share."""
        return score_meanings((head.spec.aspect, head.spec.head) for head in self.heads)

    def head(self, aspect: str, name: str) -> Head | None:
        """Returns the aspect's head of this name, which is `score`, `classes` or `regions`; or None if it has none."""
        return next((head for head in self.heads if head.spec.aspect == aspect and head.spec.head == name), None)

    def scoring_head(self, aspect: str) -> Head:
        """Returns the head that gives the aspect's score: that for a score, or else for classes, or for regions."""
        head = self.head(aspect, SCORE) or self.head(aspect, CLASSES) or self.head(aspect, REGIONS)
        assert head is not None, "every aspect has a head"
        return head

    def require_encoder(self, other: EncoderInfo) -> None:
        """Raises EncoderError unless the heads were trained on this very encoder."""
        _require_same_encoder(self.encoder, other)

    def require_base(self, other: EncoderInfo) -> None:
        """Raises EncoderError unless this is the checkpoint's encoder, as it was before any fine-tuning."""
        _require_same_encoder(self.base or self.encoder, other)

    def is_based_on(self, other: EncoderInfo) -> bool:
        """Whether this is the checkpoint's encoder, as it was before any fine-tuning."""
        return (self.base or self.encoder).same_as(other)

    def predict(self, task: Task, embeddings: Embeddings, rows: np.ndarray) -> np.ndarray | None:
        """Returns outputs [entries, slots, outputs] for a task, filled in for these rows from cached vectors.

        The entries are the images of all rows, end to end. Each has one slot, or for a mask one for each patch. Ratings
        are on each source's own scale, and classes in the task's order. It returns None if no head here suits the task,
        and raises EncoderError if the vectors are another encoder's.
        """
        self.require_encoder(embeddings.info)
        head = self.head(task.aspect, task.head)
        if head is None:
            return None
        views = CachedViews(embeddings, task.items, head.features.layout)

        def run_head(items: np.ndarray) -> torch.Tensor:
            return _reorder_classes(head.on_cached(views, items), head.spec.classes, task.classes)

        return predict_rows(self.source_calibration(task, head), run_head, rows)

    def source_calibration(self, task: Task, head: Head) -> SourceCalibration:
        """Returns the stored gain, offset and scale for each of a task's sources.

        Ratings from a source that training never saw are taken to be on the head's own scale, if that has one.
        """
        records = {record.link: record for record in self.calibration if record.head == task.name}
        scales = list(task.scales.linear)
        values = torch.zeros(task.scales.count, 2)
        for index, source in enumerate(task.sources):
            if record := records.get(source.scale_name):
                scales[index] = record.scale
                values[task.scales.numbers[index]] = torch.tensor([record.log_gain, record.offset])
            elif scales[index] and head.spec.scale:
                scales[index] = head.spec.scale
        calibration = SourceCalibration(task, scales, values)
        calibration.fixed = None  # this task's first scale may be another one than in training
        return calibration


def _require_same_encoder(trained_on: EncoderInfo, given: EncoderInfo) -> None:
    """Raises EncoderError, which says whether the settings differ, or which encoder's weights."""

    def settings_of(info: EncoderInfo) -> tuple[object, ...]:
        return len(info.members), info.preprocessing.detail, info.int8, info.reads_phrases

    if settings_of(trained_on) != settings_of(given):
        raise EncoderError(
            f"The checkpoint was trained on {trained_on.label}, not on {given.label}. "
            "Set 'encoder', 'detail', 'phrases' and 'compute.precision' as they were, or train again."
        )
    for wanted, actual in zip(trained_on.members, given.members, strict=True):
        if not wanted.same_as(actual):
            raise EncoderError(
                f"The checkpoint was trained on '{wanted.name}' (weights {wanted.weights[:12]}), but "
                f"'{actual.name}' (weights {actual.weights[:12]}) has other weights, preprocessing or tokens. "
                "Use the encoder that it was trained on, or train again."
            )


def _reorder_classes(outputs: torch.Tensor, head_classes: Sequence[str], classes: Sequence[str]) -> torch.Tensor:
    """Turns log-odds [..., head's classes] into [..., classes]. One that the head never saw is all but ruled out."""
    if list(head_classes) == list(classes):
        return outputs
    unseen = outputs.amin(-1, keepdim=True) - _UNSEEN_CLASS_GAP
    column_of_class = {name: column for column, name in enumerate(head_classes)}
    columns = [column_of_class.get(name, len(head_classes)) for name in classes]
    return torch.cat([outputs, unseen], dim=-1)[..., columns]

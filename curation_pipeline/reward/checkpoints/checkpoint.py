"""The checkpoint folder.

reward.json         the encoder's identity and preprocessing, each head's spec and calibration, the lineage and audit
heads.safetensors   the heads' weights
seen.safetensors    a key for each image and comparison that it was trained on
README.md           the model card
tuned.safetensors   the encoder's tensors that fine-tuning changed, if it was fine-tuned
encoder/            the encoder's files, if they came from a local folder; encoder_2/ has a second one's
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel

from curation_pipeline.core.errors import EncoderError, StoreError, first_line
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.layout import CHECKPOINT_FORMAT, HEAD_WEIGHTS_FILE, MANIFEST_FILE
from curation_pipeline.core.store.records import encode_record
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import EncoderInfo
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


class CalibrationRecord(BaseModel):
    """How one source's labels relate to a head's score."""

    head: str
    link: str
    log_gain: float
    offset: float
    scale: Scale | None


def calibration_records(calibration: SourceCalibration) -> list[CalibrationRecord]:
    task = calibration.task
    return [
        CalibrationRecord(head=task.name, link=source.scale_name, log_gain=gain, offset=offset, scale=scale)
        for source, (gain, offset), scale in zip(
            task.sources, calibration.values[task.scales.numbers].tolist(), calibration.scales, strict=True
        )
    ]


@dataclass
class Checkpoint:
    encoder: EncoderInfo
    heads: Sequence[Head]
    calibration: Sequence[CalibrationRecord] = ()
    lineage: dict[str, Any] = field(default_factory=dict)
    base: EncoderInfo | None = None  # the encoder that `encoder` was fine-tuned from
    audit: Sequence[dict[str, Any]] = ()  # how the scores move when images are changed

    @property
    def aspects(self) -> list[str]:
        """The aspects that it scores. The first is the default."""
        return default_first(self.meanings)

    @property
    def meanings(self) -> dict[str, str]:
        """What the score of each aspect means: how good an image is, a confidence, or a marked share."""
        return score_meanings((head.spec.aspect, head.spec.head) for head in self.heads)

    def head(self, aspect: str, name: str) -> Head | None:
        return next((head for head in self.heads if (head.spec.aspect, head.spec.head) == (aspect, name)), None)

    def scoring_head(self, aspect: str) -> Head:
        head = self.head(aspect, SCORE) or self.head(aspect, CLASSES) or self.head(aspect, REGIONS)
        assert head is not None, "every aspect has a head"
        return head

    def require_encoder(self, other: EncoderInfo) -> None:
        _require_same(self.encoder, other)

    def require_base(self, other: EncoderInfo) -> None:
        _require_same(self.base or self.encoder, other)

    def is_based_on(self, other: EncoderInfo) -> bool:
        return (self.base or self.encoder).same_as(other)

    def predict(self, task: Task, embeddings: Embeddings, rows: np.ndarray) -> np.ndarray | None:
        """Outputs for a task's rows, from cached features. None if no head here answers that task."""
        self.require_encoder(embeddings.info)
        head = self.head(task.aspect, task.head)
        if head is None:
            return None
        views = CachedViews(embeddings, task.items, head.features.layout)
        return predict_rows(
            self.source_calibration(task, head),
            lambda items: _as_classes(head, head.on_cached(views, items), task),
            rows,
        )

    def source_calibration(self, task: Task, head: Head) -> SourceCalibration:
        """Ratings from a source that training never saw are taken to be on the head's own scale."""
        known = {entry.link: entry for entry in self.calibration if entry.head == task.name}
        scales = [
            known[source.scale_name].scale if source.scale_name in known else own and (head.spec.scale or own)
            for source, own in zip(task.sources, task.scales.linear, strict=True)
        ]
        calibration = SourceCalibration(task, scales)
        for source, link in zip(task.sources, task.scales.numbers, strict=True):
            if source.scale_name in known:
                calibration.values[link] = torch.tensor(
                    [known[source.scale_name].log_gain, known[source.scale_name].offset]
                )
        calibration.fixed = None  # the first link may be another one than in training
        return calibration

    def files(self) -> dict[str, bytes]:
        manifest = {
            "encoder": self.encoder.model_dump(mode="json"),
            "heads": [head.spec.model_dump(mode="json") for head in self.heads],
            "calibration": [entry.model_dump(mode="json") for entry in self.calibration],
            "lineage": self.lineage,
            "base_encoder": self.base and self.base.model_dump(mode="json"),
            "audit": list(self.audit),
        }
        tensors = torch.nn.ModuleList(self.heads).state_dict()  # aspects may share their novelty, hence the copies
        weights = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        return {
            MANIFEST_FILE: encode_record(manifest, CHECKPOINT_FORMAT),
            HEAD_WEIGHTS_FILE: safetensors.torch.save(weights),
        }

    @classmethod
    def from_imported(cls, imported: ImportedHead, encoder: EncoderInfo, aspect: str) -> Self:
        if imported.spec.widths[0] != encoder.pooled_dim:
            raise EncoderError(
                f"The head takes {imported.spec.widths[0]} values, but '{encoder.name}' gives {encoder.pooled_dim}."
            )
        scale = Scale(ends=SCALE_ENDS.get(imported.spec.name))
        spec = HeadSpec(aspect=aspect, head=SCORE, imported=imported.spec, scale=scale)
        head = Head(spec, encoder).requires_grad_(False)
        head.features.imported = imported
        head.linear.bias.zero_()
        head.linear.weight.zero_()[:, head.features.layout.blocks[IMPORTED]] = 1
        return cls(encoder, [head], lineage={"imported": imported.spec.name})

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = read_manifest(folder)
        try:
            add_scale_ends(manifest)
            encoder = EncoderInfo.model_validate(manifest["encoder"])
            with torch.random.fork_rng(devices=[]):
                heads = [Head(HeadSpec.model_validate(spec), encoder) for spec in manifest["heads"]]
            modules = torch.nn.ModuleList(heads).eval().requires_grad_(False)
            modules.load_state_dict(safetensors.torch.load_file(folder / HEAD_WEIGHTS_FILE))
            base = manifest["base_encoder"] and EncoderInfo.model_validate(manifest["base_encoder"])
            calibration = [CalibrationRecord(**entry) for entry in manifest["calibration"]]
            return cls(encoder, heads, calibration, manifest["lineage"], base, manifest.get("audit", ()))
        except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            raise StoreError(f"The checkpoint {folder} is damaged: {first_line(error)}. Copy it again.") from None


def _require_same(own: EncoderInfo, other: EncoderInfo) -> None:
    if (
        len({(len(info.members), info.preprocessing.detail, info.int8, info.reads_phrases) for info in (own, other)})
        > 1
    ):
        raise EncoderError(
            f"The checkpoint was trained on {own.label}, not on {other.label}. "
            "Set 'encoder', 'detail', 'phrases' and 'compute.precision' as they were, or train again."
        )
    for wanted, found in zip(own.members, other.members, strict=True):
        if not wanted.same_as(found):
            raise EncoderError(
                f"The checkpoint was trained on '{wanted.name}' (weights {wanted.weights[:12]}), but "
                f"'{found.name}' (weights {found.weights[:12]}) has other weights, preprocessing or tokens. "
                "Use the encoder that it was trained on, or train again."
            )


def _as_classes(head: Head, outputs: torch.Tensor, task: Task) -> torch.Tensor:
    """In the task's order of classes. One that the head never saw is all but ruled out."""
    if list(head.spec.classes) == list(task.classes):
        return outputs
    unseen = outputs.amin(-1, keepdim=True) - 5
    index = {name: position for position, name in enumerate(head.spec.classes)}
    return torch.cat([outputs, unseen], dim=-1)[..., [index.get(name, -1) for name in task.classes]]

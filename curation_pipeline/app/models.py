"""The encoder and the checkpoint, loaded when first needed. They run on the CPU, which leaves the device to runs."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import EncoderError
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.evaluation.report.drawing import tinted
from curation_pipeline.reward.model import RewardModel, load_reward


class Models:
    def __init__(self, config: ProjectConfig) -> None:
        run, self._lock = Run(config), threading.Lock()
        on_cpu = Accelerator(config.compute.override({"device": "cpu"}))
        self._embedder = CachingEmbedder(run.encoder_spec, run.cache, on_cpu, {}, run.work.path)
        self._text, self._reward = lru_cache(256)(self._encode), lru_cache(1)(_load_on_cpu)

    def embeddings(self) -> Embeddings | None:
        return self._embedder.cached_embeddings()

    @property
    def reads_text(self) -> bool:
        return (known := self._embedder.known_info) is not None and known.has_text

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """[n, d], of length one."""
        return np.stack([self._text(text) for text in texts])

    def heat_map(self, checkpoint: Path, image: Image.Image, aspect: str | None) -> Image.Image:
        """Over the image as the encoder sees it."""
        with self._lock:
            reward = self._reward(checkpoint)
            seen = Image.fromarray(reward.encoder.preprocessing.pixels(image))
            return tinted(seen.resize((3 * seen.width, 3 * seen.height)), reward.heat_map(image, aspect)[0])

    def _encode(self, text: str) -> np.ndarray:
        with self._lock, torch.no_grad():
            encoder, known = (
                self._embedder.accelerator.load_encoder(self._embedder.spec.members[0]),
                self._embedder.known_info,
            )
            if not encoder.info.has_text:
                raise EncoderError(f"{encoder.info.name} has no text tower, so it cannot read words.")
            if known and not encoder.info.same_as(known.members[0]):
                raise EncoderError(
                    "The encoder's weights have changed since the images were embedded. Update the results."
                )
            return F.normalize(encoder.encode_prompts([text]), dim=1)[0].numpy()


def _load_on_cpu(checkpoint: Path) -> RewardModel:
    return load_reward(checkpoint, device="cpu")

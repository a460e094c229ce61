"""The encoder and the checkpoint, as far as the app needs them: for searches by text, and for heat maps."""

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
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.errors import EncoderError
from curation_pipeline.evaluation.report.drawing import tinted
from curation_pipeline.reward.model import RewardModel, load_reward

_MAX_CACHED_TEXTS = 256
_HEAT_MAP_ENLARGEMENT = 3


class CpuModels:
    """A project's models, each loaded when it is first needed. They run on the CPU, which leaves any GPU to runs."""

    def __init__(self, config: ProjectConfig) -> None:
        run = Run(config)
        on_cpu = Accelerator(config.compute.override({"device": "cpu"}))
        self._embedder = CachingEmbedder(run.encoder_spec, run.cache, on_cpu, {}, run.work.path)
        self._lock = threading.Lock()  # one request at a time runs a model
        self._cached_text_vector = lru_cache(_MAX_CACHED_TEXTS)(self._text_vector)
        self._cached_reward = lru_cache(1)(_load_reward_on_cpu)

    def cached_embeddings(self) -> Embeddings | None:
        """Opens the image vectors that the cache has so far, without loading the encoder. None before any run."""
        return self._embedder.cached_embeddings()

    @property
    def reads_text(self) -> bool:
        """Whether the encoder has a text tower. That is known only once a run has loaded it, and False until then."""
        encoder_info = self._embedder.known_info
        return encoder_info is not None and encoder_info.has_text

    @property
    def logit_scale(self) -> float:
        """The factor from a cosine of image and text to a logit, for the encoder that `encode_texts` has used."""
        encoder_info = self._embedder.known_info
        assert encoder_info is not None, "a run has loaded the encoder"
        return encoder_info.members[0].logit_scale or 1.0

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the encoder's vectors of the texts, [texts, dimensions], each of length one."""
        return np.stack([self._cached_text_vector(text) for text in texts])

    def heat_map(self, checkpoint: Path, image: Image.Image, aspect: str | None) -> Image.Image:
        """Returns the image as the encoder sees it, tinted where a checkpoint that learned from masks would mark it."""
        with self._lock:
            reward = self._cached_reward(checkpoint)
            as_encoded = Image.fromarray(reward.encoder.preprocessing.pixels(image))
            size = (_HEAT_MAP_ENLARGEMENT * as_encoded.width, _HEAT_MAP_ENLARGEMENT * as_encoded.height)
            return tinted(as_encoded.resize(size), reward.heat_map(image, aspect)[0])

    def _text_vector(self, text: str) -> np.ndarray:
        """Returns a text's vector [dimensions], of length one, from the project's first encoder.

        It raises EncoderError if that has no text tower, or is not the encoder that embedded the images.
        """
        with self._lock, torch.no_grad():
            encoder = self._embedder.accelerator.load_encoder(self._embedder.spec.members[0])
            if not encoder.info.has_text:
                raise EncoderError(f"{encoder.info.name} has no text tower, so it cannot read words.")
            info_in_cache = self._embedder.known_info
            if info_in_cache and not encoder.info.same_as(info_in_cache.members[0]):
                raise EncoderError(
                    "The encoder's weights have changed since the images were embedded. Update the results."
                )
            return F.normalize(encoder.encode_prompts([text]), dim=1)[0].numpy()


def _load_reward_on_cpu(checkpoint: Path) -> RewardModel:
    return load_reward(checkpoint, device="cpu")

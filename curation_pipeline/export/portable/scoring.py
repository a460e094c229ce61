"""What both runtimes share: from files and prompts to scores. Higher is better."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from curation_pipeline.core.errors import ConfigError, InputError, did_you_mean, first_line
from curation_pipeline.encoders.geometry import Framing
from curation_pipeline.encoders.phrases import texts_and_weights
from curation_pipeline.export.portable.tokens import Tokenizer
from curation_pipeline.feedback.texts import Prompts, one_prompt_each
from curation_pipeline.images.file_checks import open_image, read_orientation
from curation_pipeline.images.pillow_decoding import decode_with_pillow, to_upright_rgb

MANIFEST, TOKENIZER_FOLDER = "export.json", "tokenizer"
IMAGE_GRAPH, TEXT_GRAPH, HEADS_GRAPH = "image", "text", "heads"
PLAIN, CAUTIOUS, DISTANCE = range(3)  # what the heads give for each aspect
ImageInput = str | os.PathLike[str] | bytes | Image.Image
Images = ImageInput | Iterable[ImageInput]


class Assessment(NamedTuple):
    """Each is [n]. The last two are None for a checkpoint that must be retrained to offer them."""

    score: np.ndarray
    cautious: np.ndarray | None
    novelty: np.ndarray | None


class EncoderInputs:
    """How one of the reward's encoders takes images and prompts."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        self.image_graph, self.text_graph = IMAGE_GRAPH + spec["suffix"], TEXT_GRAPH + spec["suffix"]
        self.width: int = spec["width"]
        self._phrases: bool = spec["phrases"]
        self.framing = Framing()
        vars(self.framing).update({k: tuple(v) if isinstance(v, list) else v for k, v in spec["framing"].items()})
        self.tokenizer = spec["tokenizer"] and Tokenizer(
            folder / (TOKENIZER_FOLDER + spec["suffix"]), spec["tokenizer"]
        )

    def tokens(self, prompts: Sequence[str | None]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The tokens of the texts to read, and [images, texts]: their weights in each image's prompt."""
        texts, weights = texts_and_weights(
            [own if self.tokenizer else None for own in prompts], by_phrase=self._phrases
        )
        return self.tokenizer(texts) if texts else {}, weights

    def sheets(self, images: Sequence[ImageInput]) -> np.ndarray:
        """float32 [n, 3, h, w] in 0..1."""
        pixels = np.stack([self._sheet(image) for image in images]).transpose(0, 3, 1, 2)
        return np.ascontiguousarray(pixels, np.float32) / 255

    def _sheet(self, image: ImageInput) -> np.ndarray:
        if isinstance(image, Image.Image):
            return self.framing.sheet(to_upright_rgb(image))
        try:
            data = image if isinstance(image, bytes) else Path(image).read_bytes()
            opened, size = open_image(data), None
            if opened.format in ("JPEG", "MPO"):
                size = (opened.height, opened.width) if read_orientation(opened) > 4 else opened.size
            return self.framing.sheet(decode_with_pillow(opened, data, self.framing.least_decoded_side), size)
        except Exception as error:
            name = "the given bytes" if isinstance(image, bytes) else image
            raise InputError(f"Cannot score {name}: {first_line(error)}") from None


class Reward:
    """Scores images. `prompts` is one for all, or one for each image. The first of `aspects` is the default."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.version: str = manifest["checkpoint"]
        self.aspects: list[str] = list(manifest["aspects"])
        self.batch_size = 16
        self._manifest = manifest
        self._encoders = [EncoderInputs(folder, own) for own in manifest["encoders"]]

    def score(
        self, images: Images, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool | None = None
    ) -> np.ndarray:
        """The reward [n] for a trainer to optimise, for paths, encoded bytes or PIL images.

        It is the cautious score if the aspect has one, which has a ceiling and subtracts for novelty.
        `cautious=False` gives the plain score, and `cautious=True` is an error where there is no cautious one.
        """
        place, column = self._choose(aspect, cautious)
        return self._over_images(images, prompts)[:, place, column]

    def novelty(self, images: Images, prompts: Prompts = None, aspect: str | None = None) -> np.ndarray:
        """[n], from 0 to 100: how unlike the training images each is, as a percentile of held-out ones."""
        place = self._place(aspect, novelty=True)
        return self._percentiles(self.aspects[place], self._over_images(images, prompts)[:, place, DISTANCE])

    def assess(self, images: Images, prompts: Prompts = None) -> dict[str, Assessment]:
        """For every aspect, the plain score, the cautious score and the novelty, from one pass through the encoder."""
        found = self._over_images(images, prompts).transpose(1, 2, 0)
        return {
            aspect: Assessment(own[PLAIN], own[CAUTIOUS], self._percentiles(aspect, own[DISTANCE]))
            if self._manifest["aspects"][aspect]["distances"]
            else Assessment(own[PLAIN], None, None)
            for aspect, own in zip(self.aspects, found, strict=True)
        }

    def _run(self, sheets: Sequence[np.ndarray], prompts: Sequence[str | None]) -> np.ndarray:
        """[n, aspects, 3], from each encoder's sheets."""
        raise NotImplementedError

    def _choose(self, aspect: str | None, cautious: bool | None) -> tuple[int, int]:
        """Returns where the wanted score lies in what the heads give: the aspect's place, and the column."""
        place = self._place(aspect, novelty=bool(cautious))
        if cautious is None:
            cautious = bool(self._manifest["aspects"][self.aspects[place]]["distances"])
        return place, CAUTIOUS if cautious else PLAIN

    def _place(self, aspect: str | None, *, novelty: bool) -> int:
        if (aspect := aspect or self.aspects[0]) not in self.aspects:
            raise ConfigError(f"This reward has no aspect '{aspect}'. {did_you_mean(aspect, self.aspects)}")
        if novelty and not self._manifest["aspects"][aspect]["distances"]:
            raise ConfigError(f"There is no novelty for '{aspect}'. {self._manifest['why_no_novelty']}")
        return self.aspects.index(aspect)

    def _percentiles(self, aspect: str, distances: np.ndarray) -> np.ndarray:
        known = self._manifest["aspects"][aspect]["distances"]
        return np.interp(distances, known, np.linspace(0, 100, len(known)))

    def _over_images(self, images: Images, prompts: Prompts) -> np.ndarray:
        if hasattr(images, "ndim") and images.ndim > 1:
            raise InputError("This takes paths, bytes or PIL images. For a tensor, call reward(pixels, prompts).")
        listed = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else list(images)
        texts, results = one_prompt_each(prompts, len(listed)), [np.zeros((0, len(self.aspects), 3), np.float32)]
        for start in range(0, len(listed), self.batch_size):
            batch = slice(start, start + self.batch_size)
            results.append(self._run([own.sheets(listed[batch]) for own in self._encoders], texts[batch]))
        return np.concatenate(results)

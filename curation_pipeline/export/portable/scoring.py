"""What both runtimes of an exported reward share: the way from files and prompts to scores. Higher is better.

The runtimes are torch and ONNX. A reward scores one or more *aspects* (what is judged, such as "quality"). It is made
of traced graphs: one for each encoder's image tower, one for its text tower if prompts are read, and one for the
*heads*, which turn their vectors into scores. The *manifest* is the JSON file that describes them.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from curation_pipeline.encoders.geometry import Framing
from curation_pipeline.encoders.phrases import texts_and_weights
from curation_pipeline.errors import ConfigError, InputError, did_you_mean, first_line
from curation_pipeline.export.portable.tokens import Tokenizer
from curation_pipeline.feedback.texts import Prompts, one_prompt_each
from curation_pipeline.images.file_checks import open_image, read_orientation
from curation_pipeline.images.pillow_decoding import decode_with_pillow, to_upright_rgb

MANIFEST_FILE = "export.json"
TOKENIZER_FOLDER = "tokenizer"
IMAGE_GRAPH = "image"
TEXT_GRAPH = "text"
HEADS_GRAPH = "heads"
# What the heads give for each image and aspect. The distance is that from the training images, and turns into novelty.
_PLAIN_COLUMN = 0
_CAUTIOUS_COLUMN = 1
_DISTANCE_COLUMN = 2
_FIRST_SIDEWAYS_ORIENTATION = 5  # from this EXIF orientation on, a picture is stored with its width and height swapped

ImageInput = str | os.PathLike[str] | bytes | Image.Image
Images = ImageInput | Iterable[ImageInput]


class Assessment(NamedTuple):
    """What a reward says of some images, for one aspect. The last two are None if the checkpoint has no novelty.

    Attributes:
        score: float [n], the plain score.
        cautious: float [n], the score with a ceiling, and lowered for an image that is unlike the training images.
        novelty: float [n], from 0 to 100: how unlike the training images each is.
    """

    score: np.ndarray
    cautious: np.ndarray | None
    novelty: np.ndarray | None


class Preprocessor:
    """Turns images and prompts into the arrays that one of the reward's encoders takes.

    Attributes:
        image_graph: The name of the encoder's image graph.
        text_graph: The name of its text graph, and of that graph's output.
        text_width: The length of a prompt's vector.
        framing: How it resizes and crops an image.
        tokenizer: None if no head reads prompts through this encoder.
    """

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        """`spec` is the encoder's entry in the manifest of the reward in `folder`."""
        self.image_graph = IMAGE_GRAPH + spec["suffix"]
        self.text_graph = TEXT_GRAPH + spec["suffix"]
        self.text_width: int = spec["width"]
        self._reads_phrases: bool = spec["phrases"]
        self.framing = Framing()
        for name, value in spec["framing"].items():
            setattr(self.framing, name, tuple(value) if isinstance(value, list) else value)  # JSON has no tuples
        tokenizer_folder = folder / (TOKENIZER_FOLDER + spec["suffix"])
        self.tokenizer = Tokenizer(tokenizer_folder, spec["tokenizer"]) if spec["tokenizer"] else None

    def tokenize(self, prompts: Sequence[str | None]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns the tokens of the distinct texts to read, and how to mix their vectors into each image's prompt.

        The texts are the prompts, and also each one's phrases if the encoder reads a prompt phrase by phrase.

        Returns:
            The text graph's inputs, each int64 [texts, length], or none if there is no text; and float [images, texts],
            each text's weight in each image's prompt.
        """
        readable_prompts = prompts if self.tokenizer else [None] * len(prompts)
        texts, weights = texts_and_weights(readable_prompts, by_phrase=self._reads_phrases)
        tokens = self.tokenizer(texts) if self.tokenizer and texts else {}
        return tokens, weights

    def pixels(self, images: Sequence[ImageInput]) -> np.ndarray:
        """Returns the images, resized and cropped as the encoder takes them: float32 [n, 3, height, width] in 0..1.

        If the encoder also reads crops of detail, they are stacked below each image, and `height` includes them.
        """
        channels_last = np.stack([self._framed(image) for image in images])
        return np.ascontiguousarray(channels_last.transpose(0, 3, 1, 2), np.float32) / 255

    def _framed(self, image: ImageInput) -> np.ndarray:
        """Returns one image upright, resized and cropped, with any crops of detail below it: uint8 [height, width, 3].

        It raises InputError if a file or its bytes cannot be read.
        """
        if isinstance(image, Image.Image):
            return self.framing.sheet(to_upright_rgb(image))
        try:
            data = image if isinstance(image, bytes) else Path(image).read_bytes()
            opened = open_image(data)
            full_size = None
            if opened.format in ("JPEG", "MPO"):  # these may be decoded at a reduced size
                is_sideways = read_orientation(opened) >= _FIRST_SIDEWAYS_ORIENTATION
                full_size = (opened.height, opened.width) if is_sideways else opened.size
            decoded = decode_with_pillow(opened, data, self.framing.least_decoded_side)
            return self.framing.sheet(decoded, full_size)
        except Exception as error:
            name = "the given bytes" if isinstance(image, bytes) else image
            raise InputError(f"Cannot score {name}: {first_line(error)}") from None


class Reward:
    """Scores images, which may be paths, encoded bytes or PIL images. Each runtime's subclass runs the graphs.

    In every method, `prompts` is one for all images, one for each, or None.

    Attributes:
        version: The version of the checkpoint that was exported.
        aspects: What it scores. The first is the default.
        batch_size: The most images in one pass of the model.
    """

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.version: str = manifest["checkpoint"]
        self.aspects: list[str] = list(manifest["aspects"])
        self.batch_size = 16
        self._manifest = manifest
        self._preprocessors = [Preprocessor(folder, spec) for spec in manifest["encoders"]]

    def score(
        self, images: Images, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool | None = None
    ) -> np.ndarray:
        """Returns the reward [n] for a trainer to optimise.

        It is the cautious score if the aspect has one, which has a cap and subtracts for novelty.
        `cautious=False` gives the plain score, and `cautious=True` is an error where there is no cautious one.
        """
        position, column = self._locate_score(aspect, cautious)
        return self._run_in_batches(images, prompts)[:, position, column]

    def novelty(self, images: Images, prompts: Prompts = None, aspect: str | None = None) -> np.ndarray:
        """Returns [n], from 0 to 100: how unlike the training images each is, as a percentile of held-out ones."""
        aspect = self._checked_aspect(aspect, needs_novelty=True)
        distances = self._run_in_batches(images, prompts)[:, self.aspects.index(aspect), _DISTANCE_COLUMN]
        return self._novelty_from(distances, aspect)

    def assess(self, images: Images, prompts: Prompts = None) -> dict[str, Assessment]:
        """Returns for every aspect the plain score, the cautious score and the novelty, from one pass of the model."""
        outputs = self._run_in_batches(images, prompts)
        assessments = {}
        for position, aspect in enumerate(self.aspects):
            plain = outputs[:, position, _PLAIN_COLUMN]
            if self._has_novelty(aspect):
                novelty = self._novelty_from(outputs[:, position, _DISTANCE_COLUMN], aspect)
                assessments[aspect] = Assessment(plain, outputs[:, position, _CAUTIOUS_COLUMN], novelty)
            else:
                assessments[aspect] = Assessment(plain, None, None)
        return assessments

    def _run_batch(self, pixels_by_encoder: Sequence[np.ndarray], prompts: Sequence[str | None]) -> np.ndarray:
        """Returns what the heads give, float [n, aspects, 3], from each encoder's pixels [n, 3, height, width]."""
        raise NotImplementedError

    def _run_in_batches(self, images: Images, prompts: Prompts) -> np.ndarray:
        """Returns what the heads give, float [n, aspects, 3], for one image or any number of them."""
        if hasattr(images, "ndim") and images.ndim > 1:
            raise InputError("This takes paths, bytes or PIL images. For a tensor, call reward(pixels, prompts).")
        image_list = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else list(images)
        prompt_list = one_prompt_each(prompts, len(image_list))
        outputs = [np.zeros((0, len(self.aspects), 3), np.float32)]  # which is the result for no images
        for start in range(0, len(image_list), self.batch_size):
            batch = slice(start, start + self.batch_size)
            pixels_by_encoder = [preprocessor.pixels(image_list[batch]) for preprocessor in self._preprocessors]
            outputs.append(self._run_batch(pixels_by_encoder, prompt_list[batch]))
        return np.concatenate(outputs)

    def _locate_score(self, aspect: str | None, cautious: bool | None) -> tuple[int, int]:
        """Returns where the wanted score lies in what the heads give: the aspect's position, and the column."""
        aspect = self._checked_aspect(aspect, needs_novelty=bool(cautious))
        if cautious is None:
            cautious = self._has_novelty(aspect)
        return self.aspects.index(aspect), _CAUTIOUS_COLUMN if cautious else _PLAIN_COLUMN

    def _checked_aspect(self, aspect: str | None, *, needs_novelty: bool) -> str:
        """Returns the named aspect or the default one. It is an error if that is unknown, or lacks needed novelty."""
        aspect = aspect or self.aspects[0]
        if aspect not in self.aspects:
            raise ConfigError(f"This reward has no aspect '{aspect}'. {did_you_mean(aspect, self.aspects)}")
        if needs_novelty and not self._has_novelty(aspect):
            raise ConfigError(f"There is no novelty for '{aspect}'. {self._manifest['why_no_novelty']}")
        return aspect

    def _has_novelty(self, aspect: str) -> bool:
        return bool(self._manifest["aspects"][aspect]["distances"])

    def _novelty_from(self, distances: np.ndarray, aspect: str) -> np.ndarray:
        """Returns each distance [n] as a percentile of the held-out images' distances, which the manifest has."""
        quantiles = self._manifest["aspects"][aspect]["distances"]
        return np.interp(distances, quantiles, np.linspace(0, 100, len(quantiles)))

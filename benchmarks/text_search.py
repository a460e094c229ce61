"""Does a search by text in the app keep the pictures that show the text, and no others?

The truth is the subject in an OASIS file's name, or CIFAR-10's clean label. The baseline keeps the 100 most alike.
"""

import argparse
import io
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from PIL import Image

from curation_pipeline.app.search import text_matches
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.cpu_tower import encode_images_quickly
from curation_pipeline.encoders.spec import EncoderSpec

OASIS_SUBJECTS = {
    "a cat": ["Cat", "Scaredcat"],
    "a bird": ["Bird", "Pigeon", "Crow", "Penguins"],
    "a monkey": ["Monkey", "Orangutan", "Gorrila"],
    "a gun": ["Gun", "Weapon"],
    "food": ["Food", "Dessert", "Soup"],
    "fire": ["Fire", "Explosion"],
    **{name.lower(): [name] for name in ("Thunderstorm", "Grass", "Fireworks", "Snake", "Wedding", "Lion", "Yarn")},
}
CIFAR_CLASSES = ["airplane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
CIFAR_IMAGES = 500
IN_NEITHER_SET = ["a giraffe", "a piano", "a pizza", "a laptop", "tennis"]
BASELINE_COUNT = 100


def oasis(data: Path) -> tuple[list[Image.Image], dict[str, np.ndarray]]:
    """Returns the images, and for each text whether each image shows it."""
    paths = sorted((data / "oasis" / "images").iterdir())
    subjects = [re.sub(r"\d+$", "", path.stem) for path in paths]
    truth = {text: np.isin(subjects, names) for text, names in OASIS_SUBJECTS.items()}
    return [Image.open(path).convert("RGB") for path in paths], truth


def cifar(data: Path) -> tuple[list[Image.Image], dict[str, np.ndarray]]:
    """Returns the images, and for each text whether each image shows it."""
    rows = pq.read_table(min((data / "cifar10n").rglob("*.parquet"))).slice(0, CIFAR_IMAGES).to_pylist()
    labels = np.array([row["clean_label"] for row in rows])
    truth = {f"a {name}": labels == value for name, value in zip(CIFAR_CLASSES, np.unique(labels), strict=True)}
    return [Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB") for row in rows], truth


def image_vectors(encoder: Encoder, images: list[Image.Image]) -> np.ndarray:
    pixels = torch.from_numpy(np.stack([encoder.preprocessing.pixels(image) for image in images])).permute(0, 3, 1, 2)
    vectors = [encode_images_quickly(encoder, batch / 255, ["pooled"])["pooled"] for batch in pixels.split(4)]
    return F.normalize(torch.cat(vectors), dim=1).numpy()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    args = parser.parse_args()
    encoder = EncoderSpec.side_by_side([args.encoder], Path()).load()
    models = SimpleNamespace(
        logit_scale=encoder.info.logit_scale,
        encode_texts=lambda texts: F.normalize(encoder.encode_prompts(texts), dim=1).numpy(),
    )
    for read in (oasis, cifar):
        images, truth = read(args.data)
        vectors = image_vectors(encoder, images)
        cosines = {text: vectors @ models.encode_texts([text])[0] for text in [*truth, *IN_NEITHER_SET]}
        matches = {text: text_matches(values, vectors, models) for text, values in cosines.items()}
        most_alike = {text: values >= np.sort(values)[-BASELINE_COUNT] for text, values in cosines.items()}
        for rule, kept in (("matches", matches), ("the 100 most alike", most_alike)):
            precision = np.mean([truth[text][kept[text]].sum() / max(kept[text].sum(), 1) for text in truth])
            recall = np.mean([kept[text][truth[text]].mean() for text in truth])
            stray = np.mean([kept[text].sum() for text in IN_NEITHER_SET])
            print(f"{read.__name__}, {rule}: precision {precision:.2f}, recall {recall:.2f}, {stray:.1f} kept in vain")


if __name__ == "__main__":
    main()

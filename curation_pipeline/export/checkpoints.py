"""Exchanging models with other tools: a checkpoint from another tool's head, and an encoder for open_clip."""

import shutil
from pathlib import Path

from curation_pipeline.core.store.layout import ENCODER_FOLDER, MODEL_CARD_FILE
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import EncoderError
from curation_pipeline.export.destination import new_destination
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.heads.imported import OPENAI_ENCODER, read_imported_head
from curation_pipeline.reward.model import load_reward
from curation_pipeline.training.model_card import model_card


def import_head(weights: Path, destination: Path, aspect: str = "reward", encoder: str | None = None) -> None:
    """Writes a checkpoint folder around another tool's head: a small model that scores OpenAI's CLIP vectors.

    It raises EncoderError if the encoder does not use QuickGELU, as OpenAI's CLIP does.

    Args:
        weights: The head's file, such as that of LAION's aesthetic predictor.
        destination: A new folder for the checkpoint.
        aspect: The name under which the checkpoint gives the head's score.
        encoder: Where to find OpenAI's CLIP, written as in a project file. A local one is copied into the checkpoint.
    """
    head = read_imported_head(weights)
    spec = EncoderSpec.parse(encoder or OPENAI_ENCODER, Path.cwd())
    with new_destination(destination.absolute()) as folder:
        loaded_encoder = spec.load()
        if "quick_gelu" not in loaded_encoder.variant:
            raise EncoderError(
                f"These heads read OpenAI's CLIP, which uses QuickGELU; '{spec.text}' would give wrong scores."
            )
        checkpoint = Checkpoint.from_imported(head, loaded_encoder.info, aspect)
        files = checkpoint.files() | {MODEL_CARD_FILE: model_card(checkpoint, []).encode()}
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for path in spec.local_files():
            (folder / ENCODER_FOLDER).mkdir(exist_ok=True)
            shutil.copyfile(path, folder / ENCODER_FOLDER / path.name)


def export_encoder(checkpoint: Path, destination: Path) -> None:
    """Writes a checkpoint's encoder, with any fine-tuned weights, as a new folder that open_clip loads."""
    from curation_pipeline.encoders.open_clip_backend import save_in_open_clip_layout

    with new_destination(destination.absolute()) as folder:
        save_in_open_clip_layout(load_reward(checkpoint, device="cpu").encoder, folder)

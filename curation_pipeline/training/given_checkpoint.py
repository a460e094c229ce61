"""The checkpoint of a project that names another project's under `checkpoint`, and so trains none."""

from pathlib import Path

import pyarrow as pa

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.checkpoints import checkpoint_files
from curation_pipeline.core.store.layout import ENCODER_FOLDER, LAST_FOLDER
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import ConfigError, StoreError
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.stored import TrainedCheckpoint
from curation_pipeline.training.encoder_files import encoder_files


def given_checkpoint(
    config: ProjectConfig, folder: Path, embedder: CachingEmbedder, encoder: EncoderInfo | None, encoder_copies: Path
) -> TrainedCheckpoint:
    """Returns a whole copy of a checkpoint, to be stored as this project's. It keeps the original's version.

    Its files are in the result's `beside`, by name. It raises StoreError if no image is embedded, EncoderError if the
    encoder is not the checkpoint's, and ConfigError if the checkpoint reads prompts and the project has them off.

    Args:
        config: The project's settings.
        folder: The checkpoint's folder. The copy goes on working once that is gone.
        embedder: Knows where the project's encoder comes from.
        encoder: The encoder that the project's images were embedded with, which must be the checkpoint's.
        encoder_copies: Where copies of local encoders are kept.
    """
    checkpoint = Checkpoint.load(folder)
    if encoder is None:
        raise StoreError("No image is embedded. Materialize image_embeddings again.")
    checkpoint.require_base(encoder)
    if not config.prompts and any(head.spec.prompts for head in checkpoint.heads):
        raise ConfigError(f"The checkpoint {config.checkpoint} reads prompts. Remove 'prompts: false'.")

    # A bundled encoder is large, so its files are linked to the project's one copy, and not read into memory.
    has_bundled_encoder = any(folder.glob(f"{ENCODER_FOLDER}*/"))
    encoder_paths = encoder_files(embedder, encoder, encoder_copies) if has_bundled_encoder else {}
    files = {}
    for name, path in checkpoint_files(folder).items():
        # The last step of fine-tuning is a checkpoint within the checkpoint, with the same encoder files.
        encoder_path = encoder_paths.get(name.removeprefix(f"{LAST_FOLDER}/"))
        files[name] = encoder_path or path.read_bytes()

    metadata = {
        "given": config.checkpoint,
        "reused": len(checkpoint.heads),
        "encoder": checkpoint.encoder.label,
        "untrained": checkpoint.encoder.untrained,
        "heads": checkpoint.lineage.get("heads", {}),
        "audit": checkpoint.audit,
    }
    return TrainedCheckpoint(metadata=metadata, beside=dict(files), preview=pa.table({"aspect": checkpoint.aspects}))

"""The checkpoint of a project that names one under `checkpoint`, and so trains none."""

from pathlib import Path

import pyarrow as pa

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError, StoreError
from curation_pipeline.core.store.checkpoints import checkpoint_files
from curation_pipeline.core.store.layout import ENCODER_FOLDER, LAST_FOLDER
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.stored import TrainedCheckpoint
from curation_pipeline.training.encoder_files import encoder_files


def given_checkpoint(
    config: ProjectConfig, folder: Path, embedder: CachingEmbedder, encoder: EncoderInfo | None, encoder_copies: Path
) -> TrainedCheckpoint:
    """A whole copy, which keeps the original's version and outlasts it."""
    checkpoint = Checkpoint.load(folder)
    if encoder is None:
        raise StoreError("No image is embedded. Materialize image_embeddings again.")
    checkpoint.require_base(encoder)
    if not config.prompts and any(head.spec.prompts for head in checkpoint.heads):
        raise ConfigError(f"The checkpoint {config.checkpoint} reads prompts. Remove 'prompts: false'.")
    bundled = encoder_files(embedder, encoder, encoder_copies) if any(folder.glob(f"{ENCODER_FOLDER}*/")) else {}
    files = {
        name: bundled.get(name.removeprefix(f"{LAST_FOLDER}/")) or path.read_bytes()
        for name, path in checkpoint_files(folder).items()
    }
    metadata = {
        "given": config.checkpoint,
        "reused": len(checkpoint.heads),
        "encoder": checkpoint.encoder.label,
        "untrained": checkpoint.encoder.untrained,
        "heads": checkpoint.lineage.get("heads", {}),
        "audit": checkpoint.audit,
    }
    return TrainedCheckpoint(metadata=metadata, beside=dict(files), preview=pa.table({"aspect": checkpoint.aspects}))

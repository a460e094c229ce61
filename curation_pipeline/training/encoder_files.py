"""The files that go into a checkpoint folder from elsewhere."""

import shutil
from pathlib import Path
from typing import Any

from curation_pipeline.core.errors import EncoderError
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.core.store.layout import ENCODER_FOLDER
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.info import EncoderInfo, with_encoder_suffix
from curation_pipeline.encoders.spec import EncoderSpec

_NOT_IN_ITS_FILES: Any = dict.fromkeys(("name", "revision", "detail_dim", "beside", "int8", "phrases"), True) | {
    "preprocessing": {"detail"}
}


def encoder_files(embedder: CachingEmbedder, info: EncoderInfo, copies: Path) -> dict[str, Path]:
    """A local encoder travels with the checkpoint. It is copied once, and every checkpoint links to that copy."""
    if any(spec.folder for spec in embedder.spec.members) and embedder.known_info != info:
        raise EncoderError(f"The encoder {info.label} changed since image_embeddings ran. Materialize that again.")
    return {
        f"{with_encoder_suffix(ENCODER_FOLDER, number)}/{path.name}": path
        for number, spec in enumerate(embedder.spec.members)
        for path in (_copied(spec, info.members[number], copies) if spec.folder else ())
    }


def _copied(spec: EncoderSpec, info: EncoderInfo, copies: Path) -> list[Path]:
    copy = copies / json_digest(info.model_dump(mode="json", exclude=_NOT_IN_ITS_FILES))[:16]
    if not copy.exists():
        with atomic_path(copy) as temporary:
            temporary.mkdir()
            for path in spec.local_files():
                shutil.copyfile(path, temporary / path.name)
    return sorted(copy.iterdir())

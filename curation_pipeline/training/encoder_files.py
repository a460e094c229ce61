"""Bundling an encoder from a local folder with a checkpoint, so that the checkpoint loads on any machine."""

import shutil
from pathlib import Path
from typing import Any

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.core.store.layout import ENCODER_FOLDER
from curation_pipeline.encoders.caching_embedder import CachingEmbedder
from curation_pipeline.encoders.info import EncoderInfo, with_encoder_suffix
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import EncoderError

# The fields of `EncoderInfo` that say how an encoder is named or used. They can differ while its files are the same.
_FIELDS_NOT_IN_ITS_FILES: Any = {
    "name": True,
    "revision": True,
    "detail_dim": True,
    "beside": True,
    "int8": True,
    "phrases": True,
    "preprocessing": {"detail"},
}


def encoder_files(embedder: CachingEmbedder, info: EncoderInfo, copies_folder: Path) -> dict[str, Path]:
    """Returns the files of the project's local encoders, by the name that each gets within a checkpoint's folder.

    An encoder is copied once, and every checkpoint links to that copy. One from a model hub adds no files.

    Args:
        embedder: Knows where each of the project's encoders comes from.
        info: Describes the encoders as they were when the images were embedded.
        copies_folder: Where the copies are kept.

    Raises:
        EncoderError: A local encoder has changed since the images were embedded.
    """
    specs = embedder.spec.members
    if any(spec.folder for spec in specs) and embedder.known_info != info:
        raise EncoderError(f"The encoder {info.label} changed since image_embeddings ran. Use 'curation run' first.")
    files = {}
    for number, spec in enumerate(specs):
        if spec.folder:
            for path in _copy_once(spec, info.members[number], copies_folder):
                files[f"{with_encoder_suffix(ENCODER_FOLDER, number)}/{path.name}"] = path
    return files


def _copy_once(spec: EncoderSpec, info: EncoderInfo, copies_folder: Path) -> list[Path]:
    """Copies a local encoder into a folder named by a hash of `info`, unless that exists, and returns the copies."""
    name = json_digest(info.model_dump(mode="json", exclude=_FIELDS_NOT_IN_ITS_FILES))[:16]
    copy = copies_folder / name
    if not copy.exists():
        with atomic_path(copy) as temporary:
            temporary.mkdir()
            for path in spec.local_files():
                shutil.copyfile(path, temporary / path.name)
    return sorted(copy.iterdir())

"""What the cache knows of each encoder, so that a run with nothing to do loads no model."""

import uuid
from pathlib import Path

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.objects import Unhashable
from curation_pipeline.core.store.records import read_irreplaceable_record, read_record, write_record
from curation_pipeline.core.store.vectors import CACHE_FORMAT
from curation_pipeline.encoders.info import EDITED_BACK_END, EncoderInfo
from curation_pipeline.encoders.spec import BACKENDS, EncoderSpec


def read_encoder_info(cache: Path, spec: EncoderSpec, code: str = "") -> EncoderInfo | None:
    record = read_record(_memo(cache, spec, code), CACHE_FORMAT)
    return None if record is None else EncoderInfo.model_validate(record)


def save_encoder_info(cache: Path, spec: EncoderSpec, info: EncoderInfo, code: str = "") -> None:
    known = read_encoder_info(cache, spec, code)
    if known is None or known != info or needs_loading(spec, known):
        write_record(_memo(cache, spec, code), info.model_dump(mode="json"), CACHE_FORMAT)


def needs_loading(spec: EncoderSpec, known: EncoderInfo) -> bool:
    """Whether the encoder has to be loaded to learn what it is.

    A plug-in may take its weights from anywhere. An early record of an `hf` encoder lacks its revision, and may be of
    SigLIP 2 reading capital letters.
    """
    if BACKENDS.is_added(spec.backend):
        return True
    return spec.backend == "hf" and "revision" not in known.model_fields_set


def back_end_variant(cache: Path, spec: EncoderSpec) -> str:
    """Keeps apart the vectors of a plug-in back end whose code was edited. Empty for the code that the cache met first.

    The vectors of a built-in back end stay valid in every release, so its code plays no part.
    """
    if not BACKENDS.is_added(spec.backend):
        return ""
    try:
        version = BACKENDS.version(spec.backend)
    except Unhashable:
        return EDITED_BACK_END + uuid.uuid4().hex[:16]
    path = cache / "encoders" / f"back-end-{json_digest(spec.backend)[:12]}.json"
    remedy = f"It says which code of '{spec.backend}' made the cached vectors. Restore it, or use a new cache."
    if (first := read_irreplaceable_record(path, CACHE_FORMAT, ["version"], remedy)) is None:
        write_record(path, first := {"version": version}, CACHE_FORMAT)
    return "" if first["version"] == version else EDITED_BACK_END + version


def _memo(cache: Path, spec: EncoderSpec, code: str) -> Path:
    return cache / "encoders" / f"{spec.stamp()[:20]}{code}.json"

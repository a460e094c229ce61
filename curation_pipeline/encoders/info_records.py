"""The cache's record of each encoder, which lets a run with nothing to do find its vectors without loading a model.

A record holds the encoder's *info*: the hash of its weights, its preprocessing and the widths of its vectors. A `spec`
is the encoder's name with its options. A *plug-in* is a back end that the user has added.
"""

import uuid
from pathlib import Path

from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.objects import Unhashable
from curation_pipeline.core.store.records import read_irreplaceable_record, read_record, write_record
from curation_pipeline.core.store.shards import CACHE_FORMAT
from curation_pipeline.encoders.info import EDITED_PLUGIN_MARK, EncoderInfo
from curation_pipeline.encoders.spec import BACKENDS, EncoderSpec


def read_encoder_info(cache: Path, spec: EncoderSpec, code_variant: str = "") -> EncoderInfo | None:
    """Returns what the encoder was when it was last loaded, or None if the `cache` folder has no record of it.

    `code_variant` is the result of `plugin_code_variant`.
    """
    record = read_record(_record_path(cache, spec, code_variant), CACHE_FORMAT)
    return None if record is None else EncoderInfo.model_validate(record)


def save_encoder_info(cache: Path, spec: EncoderSpec, info: EncoderInfo, code_variant: str = "") -> None:
    """Records a loaded encoder's info in the `cache` folder, unless a sound record there says the same."""
    recorded = read_encoder_info(cache, spec, code_variant)
    if recorded is None or recorded != info or needs_loading(spec, recorded):
        write_record(_record_path(cache, spec, code_variant), info.model_dump(mode="json"), CACHE_FORMAT)


def needs_loading(spec: EncoderSpec, recorded: EncoderInfo) -> bool:
    """Whether the `recorded` info cannot be trusted, so that the encoder has to be loaded to learn what it is.

    That is so for every plug-in, which may take its weights from anywhere. It is also so for an `hf` record without a
    `revision`: an early release wrote it, and that release did not put SigLIP 2's prompts in lower case.
    """
    if BACKENDS.is_added(spec.backend):
        return True
    return spec.backend == "hf" and "revision" not in recorded.model_fields_set


def plugin_code_variant(cache: Path, spec: EncoderSpec) -> str:
    """Returns a text for cache keys that keeps apart the vectors of a plug-in back end whose code was edited.

    It is empty for the version of the plug-in that the `cache` folder met first, which is recorded there. It is also
    empty for a built-in back end, whose vectors stay valid in every release. A plug-in that cannot be hashed gets a
    new text each time.
    """
    if not BACKENDS.is_added(spec.backend):
        return ""
    try:
        version = BACKENDS.version(spec.backend)
    except Unhashable:
        return EDITED_PLUGIN_MARK + uuid.uuid4().hex[:16]

    path = cache / "encoders" / f"back-end-{json_digest(spec.backend)[:12]}.json"
    remedy = f"It says which code of '{spec.backend}' made the cached vectors. Restore it, or use a new cache."
    first_met = read_irreplaceable_record(path, CACHE_FORMAT, ["version"], remedy)
    if first_met is None:
        first_met = {"version": version}
        write_record(path, first_met, CACHE_FORMAT)
    return "" if first_met["version"] == version else EDITED_PLUGIN_MARK + version


def _record_path(cache: Path, spec: EncoderSpec, code_variant: str) -> Path:
    """Returns the record's file. Its name changes with the encoder's name, options, local files and plug-in code."""
    return cache / "encoders" / f"{spec.stamp()[:20]}{code_variant}.json"

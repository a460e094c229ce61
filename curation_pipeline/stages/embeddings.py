"""`image_embeddings` and `prompt_embeddings`: whatever the cache lacks, and a record of what the project uses."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.encoders.info import MID, PATCHES, POOLED, TEXT, EncoderInfo
from curation_pipeline.encoders.views import Embeddings, View, prompt_id
from curation_pipeline.errors import EncoderError
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.catalog import Changed, usable
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.stages.filling import fill_images, fill_prompts
from curation_pipeline.stages.run import Result, Run
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.files import encode_record, read_record
from curation_pipeline.store.vectors import pack_ids
from curation_pipeline.store.workdir import WORK_FORMAT, Output

FAILURES, ENCODER_FILE = "failures", "encoder.json"
_FAILURES_SCHEMA = pa.schema({"image_id": pa.string(), "reason": pa.string(), "decoder": pa.int32()})
_NOT_NEEDED = "Nothing here needs embeddings: the losses come from the score file, and there is no feedback."


def image_embeddings(run: Run, raw_images: Output) -> Output:
    config, images = run.config, usable(raw_images.table())
    if config.losses.is_users_own and not config.feedback:
        result = Result(_id_table([]), {"note": _NOT_NEEDED}, {FAILURES: _FAILURES_SCHEMA.empty_table()})
        return run.output("image_embeddings", None, result)
    present = pc.unique(images["image_id"]).sort().to_pylist()
    failures = _lasting_failures(run, set(present))
    ids = [image for image in present if image not in failures]
    masked = sorted(_masked_images(run).intersection(ids))
    wanted = {
        View(name, mirrored): masked if name == PATCHES else ids
        for name in (POOLED, MID, *([PATCHES] if masked else []))
        for mirrored in ((False, True) if config.flip else (False,))
    }
    embeddings, computed, failed_now = fill_images(run, run.encoder_spec, "image_embeddings", images, wanted)
    for image, problem in failed_now.items():
        decoder = None if isinstance(problem, Changed) else DECODER_VERSION
        failures[image] = {"image_id": image, "reason": str(problem), "decoder": decoder}
    embedded, info = [image for image in ids if image not in failures], embeddings.info
    failed = pa.Table.from_pylist([failures[image] for image in sorted(failures)], _FAILURES_SCHEMA)
    metadata = {
        "computed": len(computed - failures.keys()),
        "reused": len(ids) - len(computed),
        "rejected": len(failures),
        "rows": len(present),
        "first_rejection": failed["reason"][0].as_py() if failures else "",
        "encoder": info.label,
        "untrained": info.untrained,
        "features": info.pooled_dim + info.mid_dim,
        "with_patch_tokens": len(masked),
    }
    files = {FAILURES: failed, ENCODER_FILE: encoder_file(info, flip=config.flip, variant=embeddings.variant)}
    return run.output(
        "image_embeddings", None, Result(_id_table(embedded), metadata, files, failed if failures else None)
    )


def prompt_embeddings(run: Run, raw_images: Output, judgements: Output) -> Output:
    used = judgements.table(columns=["prompt", "status"]).filter(pc.field("status").isin([OK, SET_ASIDE]))
    captions = raw_images.table(columns=["prompt"])
    prompts = sorted({*pc.unique(used["prompt"]).to_pylist(), *pc.unique(captions["prompt"]).to_pylist()} - {None})
    for why, holds in (
        ("There are no prompts", not prompts),
        ("There is no feedback", not run.config.feedback),
        ("Prompts are turned off", not run.config.prompts),
    ):
        if holds:
            return _no_prompts(run, f"{why}, so images are scored alone.")
    embeddings, new, _ = fill_prompts(run, run.encoder_spec, "prompt_embeddings", prompts)
    if not embeddings.info.has_text:
        return _no_prompts(run, f"{embeddings.info.name} has no text tower, so images are scored alone.")
    space = embeddings.space(View(TEXT))
    depends_on = [raw_images.version, judgements.version, space.description]
    if not new and (found := run.reuse("prompt_embeddings", depends_on)):
        return found
    ids = list(map(prompt_id, prompts))
    positions = space.require(pack_ids(ids))
    cut = np.concatenate(
        [space.read(block)[:, -1] > 0 for block in np.array_split(positions, len(positions) // 8192 + 1)]
    )
    table = pa.table({"prompt_id": ids, "prompt": prompts, "truncated": cut})
    metadata = {
        "computed": len(new),
        "reused": len(prompts) - len(new),
        "truncated": int(cut.sum()),
        "encoder": embeddings.info.label,
    }
    if cut.any():
        metadata["note"] = (
            f"{cut.sum():,} of {len(prompts):,} prompts are longer than the encoder takes, and were cut short."
        )
    return run.output(
        "prompt_embeddings", depends_on, Result(table, metadata, {ENCODER_FILE: encoder_file(embeddings.info)})
    )


def stored_encoder(output: Output) -> EncoderInfo | None:
    """The encoder behind an embeddings asset, unless nothing was embedded."""
    record = read_record(output.folder / ENCODER_FILE, WORK_FORMAT)
    return None if record is None else EncoderInfo.model_validate(record["encoder"])


def has_mirrored(output: Output) -> bool:
    return _stored(output)["flip"]


def _stored(output: Output) -> dict[str, Any]:
    return json.loads((output.folder / ENCODER_FILE).read_bytes())


def open_embeddings(cache: VectorCache, images: Output, prompts: Output | None = None) -> Embeddings | None:
    info, text_info = stored_encoder(images), prompts and stored_encoder(prompts)
    if info and text_info and not info.same_as(text_info):
        raise EncoderError(
            "image_embeddings and prompt_embeddings come from different weights. Materialize both again."
        )
    return None if info is None else Embeddings(cache, info, _stored(images)["variant"])


def _lasting_failures(run: Run, present: set[str]) -> dict[str, dict[str, object]]:
    """The same bytes fail the same way, so they are not decoded again."""
    earlier = run.work.latest("image_embeddings")
    rows = earlier.table(FAILURES).to_pylist() if earlier else []
    return {row["image_id"]: row for row in rows if row["decoder"] == DECODER_VERSION and row["image_id"] in present}


def _masked_images(run: Run) -> set[str]:
    """From the stored judgements, if any: images can be embedded before there is feedback."""
    if (judgements := run.work.latest("judgements")) is None:
        return set()
    kinds = pa.array([name for name in KINDS if KINDS[name].head == REGIONS], pa.string())
    table = judgements.table(columns=["kind", "status", "image_ids"])
    return set(
        pc.list_flatten(
            table.filter(pc.field("kind").isin(kinds) & (pc.field("status") == OK))["image_ids"]
        ).to_pylist()
    )


def _no_prompts(run: Run, note: str) -> Output:
    run.cache.record_use(run.work.path, "prompt_embeddings", [])
    empty = pa.schema({"prompt_id": pa.string(), "prompt": pa.string(), "truncated": pa.bool_()}).empty_table()
    return run.output("prompt_embeddings", None, Result(empty, {"note": note, "truncated": 0}))


def _id_table(ids: list[str]) -> pa.Table:
    return pa.table({"image_id": pa.array(ids, pa.string())})


def encoder_file(info: EncoderInfo, *, flip: bool = False, variant: str = "") -> bytes:
    return encode_record({"encoder": info.model_dump(mode="json"), "flip": flip, "variant": variant}, WORK_FORMAT)

"""`image_embeddings` and `prompt_embeddings`: whatever the cache lacks, and a record of what the project uses."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.encoders.info import MID, PATCHES, POOLED, TEXT, EncoderInfo, recall, remember
from curation_pipeline.encoders.views import Embeddings, View, prompt_id
from curation_pipeline.errors import EncoderError
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.images.catalog import Changed, read_images, usable
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.stages.run import Result, Run
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.files import encode_record, read_record
from curation_pipeline.store.vectors import pack_ids
from curation_pipeline.store.workdir import WORK_FORMAT, Output

if TYPE_CHECKING:
    from curation_pipeline.encoders.base import Encoder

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
    embeddings, missing, encoder = _find_missing(run, lambda _: wanted)
    computed = set[str]().union(*missing.values())
    if encoder is not None and computed:
        from curation_pipeline.encoders.engine import embed_images

        stored = read_images(run.inputs.sources, images, computed)
        spaces = {view: embeddings.space(view) for view in missing}
        for image, problem in embed_images(encoder, run.accelerator, stored, missing, spaces).items():
            decoder = None if isinstance(problem, Changed) else DECODER_VERSION
            failures[image] = {"image_id": image, "reason": str(problem), "decoder": decoder}
    run.cache.record_use(run.work.path, "image_embeddings", (embeddings.space(view).description for view in wanted))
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
    files = {FAILURES: failed, ENCODER_FILE: _encoder_file(info, flip=config.flip)}
    return run.output(
        "image_embeddings", None, Result(_id_table(embedded), metadata, files, failed if failures else None)
    )


def prompt_embeddings(run: Run, raw_images: Output, judgements: Output) -> Output:
    used = judgements.table(columns=["prompt", "status"]).filter(pc.field("status").isin([OK, SET_ASIDE]))
    captions = raw_images.table(columns=["prompt"])
    prompts = sorted({*pc.unique(used["prompt"]).to_pylist(), *pc.unique(captions["prompt"]).to_pylist()} - {None})
    if not (prompts and run.config.prompts and run.config.feedback):
        why = (
            "There are no prompts"
            if not prompts
            else "Prompts are turned off"
            if run.config.feedback
            else "There is no feedback"
        )
        return _no_prompts(run, f"{why}, so images are scored alone.")
    by_id = {prompt_id(prompt): prompt for prompt in prompts}
    embeddings, missing, encoder = _find_missing(run, lambda info: {View(TEXT): list(by_id)} if info.has_text else {})
    if not embeddings.info.has_text:
        return _no_prompts(run, f"{embeddings.info.name} has no text tower, so images are scored alone.")
    space, new = embeddings.space(View(TEXT)), [by_id[key] for key in sorted(missing[View(TEXT)])]
    if encoder is not None and new:
        from curation_pipeline.encoders.engine import embed_prompts

        embed_prompts(encoder, run.accelerator, new, space)
    run.cache.record_use(run.work.path, "prompt_embeddings", [space.description])
    depends_on = [raw_images.version, judgements.version, space.description]
    if not new and (found := run.reuse("prompt_embeddings", depends_on)):
        return found
    positions = space.require(pack_ids(by_id))
    cut = np.concatenate(
        [space.read(block)[:, -1] > 0 for block in np.array_split(positions, len(positions) // 8192 + 1)]
    )
    table = pa.table({"prompt_id": list(by_id), "prompt": prompts, "truncated": cut})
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
        "prompt_embeddings", depends_on, Result(table, metadata, {ENCODER_FILE: _encoder_file(embeddings.info)})
    )


def stored_encoder(output: Output) -> EncoderInfo | None:
    """The encoder behind an embeddings asset, unless nothing was embedded."""
    record = read_record(output.folder / ENCODER_FILE, WORK_FORMAT)
    return None if record is None else EncoderInfo.model_validate(record["encoder"])


def has_mirrored(output: Output) -> bool:
    return json.loads((output.folder / ENCODER_FILE).read_bytes())["flip"]


def open_embeddings(cache: VectorCache, images: Output, prompts: Output | None = None) -> Embeddings | None:
    info, text_info = stored_encoder(images), prompts and stored_encoder(prompts)
    if info and text_info and not info.same_as(text_info):
        raise EncoderError(
            "image_embeddings and prompt_embeddings come from different weights. Materialize both again."
        )
    return None if info is None else Embeddings(cache, info)


def _find_missing(
    run: Run, wanted: Callable[[EncoderInfo], Mapping[View, list[str]]]
) -> tuple[Embeddings, dict[View, set[str]], "Encoder | None"]:
    """Loads the encoder only if it is new to this cache, or something is missing."""

    def look(info: EncoderInfo) -> tuple[Embeddings, dict[View, set[str]]]:
        embeddings = Embeddings(run.cache, info)
        return embeddings, {view: embeddings.missing(view, ids) for view, ids in wanted(info).items()}

    if known := recall(run.cache.path, run.encoder_spec):
        embeddings, missing = look(known)
        if not any(missing.values()):
            return embeddings, missing, None
    encoder = run.accelerator.encoder(run.encoder_spec)
    remember(run.cache.path, run.encoder_spec, encoder.info)
    if encoder.info != known:  # the name may stand for new weights by now
        embeddings, missing = look(encoder.info)
    return embeddings, missing, encoder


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
    empty = pa.schema({"prompt_id": pa.string(), "prompt": pa.string(), "truncated": pa.bool_()}).empty_table()
    return run.output("prompt_embeddings", None, Result(empty, {"note": note, "truncated": 0}))


def _id_table(ids: list[str]) -> pa.Table:
    return pa.table({"image_id": pa.array(ids, pa.string())})


def _encoder_file(info: EncoderInfo, *, flip: bool = False) -> bytes:
    return encode_record({"encoder": info.model_dump(mode="json"), "flip": flip}, WORK_FORMAT)

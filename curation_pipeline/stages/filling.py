"""Bringing the cache up to what a stage needs of one encoder."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.encoders.info import TEXT, EncoderInfo, recall, remember
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.encoders.views import Embeddings, View, prompt_id
from curation_pipeline.errors import Rejected
from curation_pipeline.stages.run import Run
from curation_pipeline.store.vectors import pack_ids

Wanted = Mapping[View, list[str]]


class Filled(NamedTuple):
    embeddings: Embeddings
    computed: set[str]
    failures: Mapping[str, Rejected] = {}


def fill_images(run: Run, spec: EncoderSpec, use: str, images: pa.Table, wanted: Wanted) -> Filled:
    """`use` names the record that spares these vectors from cleaning."""
    embeddings, missing = _find_missing(run, spec, use, lambda _: wanted)
    if not (computed := set[str]().union(*missing.values())):
        return Filled(embeddings, computed)
    from curation_pipeline.encoders.jobs import embed_missing

    return Filled(
        embeddings, computed, embed_missing(spec, run.accelerator, run.inputs.sources, images, missing, embeddings)
    )


def fill_prompts(run: Run, spec: EncoderSpec, use: str, prompts: Sequence[str]) -> Filled:
    by_id = {prompt_id(prompt): prompt for prompt in prompts}
    embeddings, missing = _find_missing(run, spec, use, lambda info: {View(TEXT): list(by_id)} if info.has_text else {})
    if new := missing.get(View(TEXT), set()):
        from curation_pipeline.encoders.engine import embed_prompts

        texts = [by_id[key] for key in sorted(new)]
        embed_prompts(run.accelerator.encoder(spec), run.accelerator, texts, embeddings.space(View(TEXT)))
    return Filled(embeddings, new)


def _find_missing(
    run: Run, spec: EncoderSpec, use: str, wanted: Callable[[EncoderInfo], Wanted]
) -> tuple[Embeddings, dict[View, set[str]]]:
    """Loads the encoder only if it is new to this cache, or something is missing."""

    def look(info: EncoderInfo) -> tuple[Embeddings, dict[View, set[str]]]:
        embeddings = Embeddings(run.cache, info, run.config.compute.cache_variant)
        # Before the work, so that cleaning spares what a killed run has finished.
        packed = {view: pack_ids(ids) for view, ids in wanted(info).items()}
        run.cache.record_use(run.work.path, use, [(embeddings.description(view), ids) for view, ids in packed.items()])
        return embeddings, {view: embeddings.missing(view, ids) for view, ids in packed.items()}

    if known := recall(run.cache.path, spec):
        embeddings, missing = look(known)
        if not any(missing.values()):
            return embeddings, missing
    info = run.accelerator.encoder(spec).info
    remember(run.cache.path, spec, info)
    return (embeddings, missing) if info == known else look(info)  # the name may stand for new weights by now

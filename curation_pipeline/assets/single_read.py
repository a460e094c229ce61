"""The work that later assets do on the images while `raw_images` reads them, so that a first run reads each once.

It only fills the cache. Whatever it leaves undone, those assets do from the files.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.image_embeddings import needs_embeddings
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.errors import first_line
from curation_pipeline.core.progress import log
from curation_pipeline.feedback.preflight import feedback_looks_valid
from curation_pipeline.images.single_read import ImageBlock, ImageConsumer
from curation_pipeline.images.uncached import ListedAmount


def single_read_jobs(run: Run, accelerator: Accelerator, selected: Collection[str]) -> list[ImageConsumer]:
    """For the `selected` assets of this run. There are none if an error in the feedback might have to wait for them."""
    config, inputs = run.config, run.inputs
    if "image_embeddings" not in selected or not needs_embeddings(config) or not config.compute.read_once:
        return []
    # Ray's workers read for themselves, and images with masks need patch tokens, which only `judgements` can name.
    if config.compute.engine == "ray" or any(format.attachment_columns for format in inputs.formats):
        return []
    if not feedback_looks_valid(inputs, config):
        return []
    extent = ListedAmount.from_listings((source, inputs.files(source)) for source in inputs.image_sources)

    def embed(blocks: Iterable[ImageBlock]) -> set[str]:
        return run.embedder(accelerator).embed_during_scan("image_embeddings", blocks, extent, flip=config.flip)

    def measure(blocks: Iterable[ImageBlock]) -> set[str]:
        from curation_pipeline.mining.image_issues.measures import measure_during_scan

        return measure_during_scan(run.cache, run.work.path, blocks, extent, accelerator.workers)

    takers = {"image_embeddings": embed, "image_issues": measure}
    return [partial(_without_failing, run, name, taker) for name, taker in takers.items() if name in selected]


def _without_failing(
    run: Run, asset: str, taker: Callable[[Iterable[ImageBlock]], set[str]], blocks: Iterable[ImageBlock]
) -> None:
    """A lasting fault comes up again in the asset that it belongs to."""
    try:
        if begun := taker(blocks):
            run.record_early_work(asset, begun)
    except Exception as error:
        log.info("%s will read the files itself: %s", asset, first_line(error))

"""Lets later assets work on the images while `raw_images` first reads them, so that a first run reads each file once.

An *asset* is one step of the pipeline, and that first reading is the *scan*. It hands on images in *blocks*: lists of
them, with their bytes. This work only fills the cache. Whatever it leaves undone, those assets do from the files later.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.image_embeddings import needs_embeddings
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.progress import log
from curation_pipeline.errors import first_line
from curation_pipeline.feedback.preflight import feedback_looks_valid
from curation_pipeline.images.single_read import ImageBlock, ImageConsumer
from curation_pipeline.images.uncached import ListedAmount

# Works on blocks of images as the scan reads them, and returns the ids of those that it computed something for.
_Job = Callable[[Iterable[ImageBlock]], set[str]]


def single_read_jobs(run: Run, accelerator: Accelerator, selected: Collection[str]) -> list[ImageConsumer]:
    """Returns the functions to hand the scanned images to: one that embeds them, and one that measures their pixels.

    `selected` names the assets of this run, and only their work is done. The list is empty where working during the
    scan would not help.
    """
    if "image_embeddings" not in selected or not _can_embed_during_scan(run):
        return []
    listings = ((source, run.inputs.files(source)) for source in run.inputs.image_sources)
    listed_amount = ListedAmount.from_listings(listings)  # for the progress bars

    def embed(blocks: Iterable[ImageBlock]) -> set[str]:
        embedder = run.embedder(accelerator)
        return embedder.embed_during_scan("image_embeddings", blocks, listed_amount, flip=run.config.flip)

    def measure(blocks: Iterable[ImageBlock]) -> set[str]:
        from curation_pipeline.mining.image_issues.measure_cache import measure_during_scan

        return measure_during_scan(run.cache, run.work.path, blocks, listed_amount, accelerator.workers)

    jobs_by_asset = {"image_embeddings": embed, "image_issues": measure}
    return [partial(_run_job, run, asset, job) for asset, job in jobs_by_asset.items() if asset in selected]


def _can_embed_during_scan(run: Run) -> bool:
    """Whether the project wants its images embedded, and that need not wait for the feedback to be read."""
    config = run.config
    if not needs_embeddings(config) or not config.compute.read_once:
        return False
    if config.compute.engine == "ray":  # whose workers read the files for themselves
        return False
    # Images with masks need more vectors, and only `judgements` can say which those are.
    if any(format.attachment_columns for format in run.inputs.formats):
        return False
    # An error in the feedback must not have to wait until all the images are embedded.
    return feedback_looks_valid(run.inputs, config)


def _run_job(run: Run, asset: str, job: _Job, blocks: Iterable[ImageBlock]) -> None:
    """Runs one asset's early work and notes what it did. Errors are only logged: the asset will try again."""
    try:
        if computed_ids := job(blocks):
            run.record_early_work(asset, computed_ids)
    except Exception as error:
        log.info("%s will read the files itself: %s", asset, first_line(error))

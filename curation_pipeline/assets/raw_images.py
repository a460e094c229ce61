"""The asset `raw_images`: the table of all the image files in the project's sources.

A *source* is a folder, a file, a glob or a URL. A *container* is a file of many images, such as a tar. The *scan*
hashes and checks each image, and is saved so that a later run reads only the files that have changed.
"""

from functools import partial

import pyarrow.compute as pc

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.core.store.layout import SCAN_FILE
from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.user_code import read_source
from curation_pipeline.images.containers import CONTAINERS
from curation_pipeline.images.inventory import take_inventory
from curation_pipeline.images.single_read import scan_with_consumers
from curation_pipeline.images.sources import SOURCES
from curation_pipeline.mining.strategies import STRATEGIES

_PREVIEW_COLUMNS = ["path", "status", "reason", "width", "height", "prompt"]


def _check_names(run: Run) -> None:
    """Stops a run at its first step for any name or path that can be checked without reading data."""
    config = run.config
    _ = run.encoder_spec  # raises an error for a wrong encoder name
    _ = run.inputs  # raises one for a wrong image source or feedback entry
    if config.select.strategy:
        STRATEGIES.require(config.select.strategy)
    if config.losses.score_file:
        read_source(config.resolve(config.losses.score_file))


@asset(
    # The feedback's settings say which columns of a container hold masks, and not images.
    settings=["images", "feedback", "losses.uses_score_function", "losses.image_key"],
    files=[files.IMAGES, files.FEEDBACK_WITH_IMAGES, files.LINKED_IMAGES],
    plugins=[plugins.readers, plugins.formats, plugins.kinds],
    check_first=_check_names,
)
def raw_images(context: Context) -> Tables:
    """Every image file with its content hash, and the reason if it is rejected. Reads only changed files."""
    inputs = context.inputs
    scan = partial(
        take_inventory,
        [(source, inputs.files(source)) for source in inputs.image_sources],
        inputs.feedback_containers.items(),
        attachments=inputs.attachment_columns,
        workers=context.workers,
        # The scan is no part of the output: it holds file times, which would change the version of unchanged images.
        scan_file=context.memo_path(SCAN_FILE),
        readers=context.plugins_version(CONTAINERS, SOURCES),
    )
    # In a project's first run, later assets work on each image as it is scanned, so that it is read only once.
    # After an interrupt they do not: the images that were scanned already would not reach them.
    is_first_scan = not context.previous_output and not context.memo_path(SCAN_FILE).exists()
    consumers = context.single_read_jobs() if is_first_scan else []
    inventory = scan_with_consumers(lambda on_image: scan(on_image=on_image), consumers) if consumers else scan()
    images = inventory.table

    rejected = images.filter(pc.field("status") == "rejected")
    metadata = {
        "computed": inventory.computed,
        "reused": len(images) - inventory.computed,
        "rejected": len(rejected),
        "distinct_images": pc.count_distinct(images["image_id"]).as_py(),
        "first_rejection": f"{rejected['path'][0]}: {rejected['reason'][0]}" if len(rejected) else "",
    }
    preview = rejected if len(rejected) else images
    return Tables(
        images,
        metadata=metadata,
        beside={CONTAINER_ROWS_TABLE: inventory.rows},
        preview=preview.select(_PREVIEW_COLUMNS),
        reusable=inventory.is_reusable,
    )

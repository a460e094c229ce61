"""`raw_images`: every image file, hashed and checked."""

import pyarrow.compute as pc

from curation_pipeline.images.inventory import take_inventory
from curation_pipeline.stages.checks import check_settings
from curation_pipeline.stages.run import Result, Run
from curation_pipeline.stages.watched import IMAGES, SCAN_FILE, feedback_stamps, watched_version
from curation_pipeline.store.workdir import Output

ROWS = "rows"  # the side table of containers' rows and the images that they name


def raw_images(run: Run) -> Output:
    check_settings(run)
    inputs, config = run.inputs, run.config
    settings = [[source.settings.model_dump() for source in inputs.listed], config.model_dump(include={"feedback"})]
    listings = [settings, watched_version(run, IMAGES), list(feedback_stamps(run)) if inputs.embedded else None]
    if found := run.reuse("raw_images", listings):
        return found
    table, rows, computed, settled = take_inventory(
        [(source, inputs.files(source)) for source in inputs.listed],
        inputs.embedded.items(),
        attachments={column for format in inputs.formats for column in format.attachment_columns},
        workers=run.accelerator.workers,
        # The scan is no part of the output: it holds file times, which would change the version of unchanged images.
        scan_file=run.work.path / SCAN_FILE,
    )
    rejected = table.filter(pc.field("status") == "rejected")
    metadata = {
        "computed": computed,
        "reused": len(table) - computed,
        "rejected": len(rejected),
        "distinct_images": pc.count_distinct(table["image_id"]).as_py(),
        "first_rejection": f"{rejected['path'][0]}: {rejected['reason'][0]}" if len(rejected) else "",
    }
    preview = (rejected if len(rejected) else table).select(["path", "status", "reason", "width", "height", "prompt"])
    return run.output("raw_images", listings if settled else None, Result(table, metadata, {ROWS: rows}, preview))

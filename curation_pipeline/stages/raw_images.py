"""`raw_images`: every image file, hashed and checked."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import InputError
from curation_pipeline.images.captions import prompt_from_caption
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA
from curation_pipeline.images.records import Record
from curation_pipeline.images.scan import Scan, may_pass
from curation_pipeline.stages.checks import check_settings
from curation_pipeline.stages.run import Result, Run
from curation_pipeline.stages.watched import IMAGES, SCAN_FILE, feedback_stamps, watched_version
from curation_pipeline.store.files import write_atomically
from curation_pipeline.store.tables import encode_table, read_memo
from curation_pipeline.store.workdir import Output

ROWS = "rows"  # the side table of containers' rows and the images that they name
_SCAN_TYPES = dict(zip(RAW_IMAGES_SCHEMA.names, RAW_IMAGES_SCHEMA.types, strict=True)) | {"fields": pa.large_string()}
_SCAN_SCHEMA = pa.schema({name: _SCAN_TYPES.get(name, pa.string()) for name in ("source", *Record._fields)})


def raw_images(run: Run) -> Output:
    check_settings(run)
    inputs, config = run.inputs, run.config
    settings = [[source.settings.model_dump() for source in inputs.listed], config.model_dump(include={"feedback"})]
    listings = [settings, watched_version(run, IMAGES), list(feedback_stamps(run)) if inputs.embedded else None]
    if found := run.reuse("raw_images", listings):
        return found
    earlier = _earlier_scan(run)
    attachments = {column for format in inputs.formats for column in format.attachment_columns}
    tables, computed = [], 0
    for source, files in [*((source, inputs.files(source)) for source in inputs.listed), *inputs.embedded.items()]:
        scan = Scan(source, _by_file(earlier, source.label), attachments, run.accelerator.workers)
        records = scan.run(files, follow_paths=source in inputs.listed and source.follows_paths)
        if source in inputs.listed and not any(record.status in ("ok", "rejected") for record in records):
            raise InputError(f"'{source.label}' holds no images. Correct 'images', or name its 'image_column'.")
        tables.append(_to_table(source.label, records))
        computed += scan.computed
    scanned = pa.concat_tables(tables)
    if not scanned.equals(earlier):
        write_atomically(_scan_path(run), encode_table(scanned))

    images = scanned.filter(pc.field("status").isin(["ok", "rejected"]))
    prompts = pa.array([prompt_from_caption(caption) for caption in images["caption"].to_pylist()], pa.string())
    table = images.append_column("prompt", prompts).select(RAW_IMAGES_SCHEMA.names)
    rows = scanned.filter(pc.field("status").isin(["row", "link"])).select(["source", "file", "row", "path", "fields"])
    rejected = table.filter(pc.field("status") == "rejected")
    metadata = {
        "computed": computed,
        "reused": len(table) - computed,
        "rejected": len(rejected),
        "distinct_images": pc.count_distinct(table["image_id"]).as_py(),
        "first_rejection": f"{rejected['path'][0]}: {rejected['reason'][0]}" if len(rejected) else "",
    }
    preview = (rejected if len(rejected) else table).select(["path", "status", "reason", "width", "height", "prompt"])
    # The listings say nothing of files that rows point to, or of a cause that lies outside a file.
    unsettled = rows["fields"].null_count or any(map(may_pass, rejected["reason"].to_pylist()))
    return run.output("raw_images", None if unsettled else listings, Result(table, metadata, {ROWS: rows}, preview))


def _scan_path(run: Run) -> Path:
    """Not part of the output: it holds file times, which would change the version of unchanged images."""
    return run.work.path / SCAN_FILE


def _earlier_scan(run: Run) -> pa.Table:
    table = read_memo(_scan_path(run))
    return table if table is not None and table.schema.equals(_SCAN_SCHEMA) else _SCAN_SCHEMA.empty_table()


def _by_file(scanned: pa.Table, source: str) -> dict[str, list[Record]]:
    own, records = scanned.filter(pc.field("source") == source), defaultdict(list)
    for record in map(Record, *(own[name].to_pylist() for name in Record._fields)):
        records[record.file].append(record)
    return records


def _to_table(source: str, records: Sequence[Record]) -> pa.Table:
    columns = list(zip(*records, strict=True)) or [()] * len(Record._fields)
    return pa.table([[source] * len(records), *map(list, columns)], schema=_SCAN_SCHEMA)

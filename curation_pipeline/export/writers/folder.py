"""The export format `folder`: images as files, with what the library `datasets` needs to load them.

A *listing* is a table whose rows can be read together with their images. A row's *shape* is the set of what it has: the
names of its filled columns, and the positions of its images, from 0.
"""

import glob
import json
import posixpath
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from itertools import accumulate, takewhile
from pathlib import Path

import pyarrow as pa
import yaml

from curation_pipeline.core.progress import log
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.outgoing import OutgoingListing
from curation_pipeline.export.writers.contents import json_fields
from curation_pipeline.export.writers.file_names import (
    CARD_FILE,
    METADATA_FILE,
    SPLIT_METADATA_FILE,
    FileNamer,
    split_folders,
)
from curation_pipeline.export.writers.first_rows import RowShapes
from curation_pipeline.export.writers.parquet import write_parquet_rows
from curation_pipeline.images.catalog import StoredImage

# `datasets` takes the columns' types from the first 10 MiB of the metadata, of which file names may be a half.
_METADATA_BYTES_SURELY_READ = 4 << 20


def write_folder(listing: OutgoingListing, folder: Path, options: Options) -> int:
    """Writes the images, each caption beside its image, and the rows as `metadata.jsonl`. Returns how many rows.

    That is the layout of the `imagefolder` loader. If the images lie cleanly in such folders as train/ and test/, each
    of those also gets a `metadata.parquet`, and they load as splits. Masks go into `masks/`. Rows that show each
    column's type are moved to the start if `datasets` would otherwise miss one.
    """
    folder.mkdir()
    shapes = RowShapes(listing)
    has_single_images = 1 not in shapes.combined  # no row has an image at the second position
    first_rows = [] if shapes.first_rows_show_all(_count_rows_surely_read(listing)) else shapes.rows_that_show_all()
    folder_of_split = split_folders(listing.rows())
    namer = FileNamer(hide_splits=not folder_of_split)

    count = 0
    suffixes: set[str] = set()
    with (folder / METADATA_FILE).open("w", encoding="utf-8") as metadata:
        for row, images in shapes.read_starting_with(first_rows):
            names = _write_images(listing, row, images, folder, namer)
            record: Row = {"file_name": names[0]} if has_single_images else {"file_names": names}
            record |= json_fields(row)
            if row.get("mask"):
                record["mask"] = namer.name_for(f"masks/{row['sample_id'][:16]}.png", row["sample_id"], row["mask"])
                _write_once(folder / record["mask"], row["mask"])
            metadata.write(json.dumps(record, ensure_ascii=False) + "\n")
            suffixes.update(posixpath.splitext(name)[1] for name in names)
            count += 1

    for split_folder in folder_of_split.values():
        schema = _split_metadata_schema(listing, has_single_images)
        write_parquet_rows(folder / split_folder / SPLIT_METADATA_FILE, schema, _split_records(folder, split_folder))
    if "caption" in shapes.combined:
        _write_card(folder, listing.name, folder_of_split, suffixes)
    _log_advice(suffixes, namer.capitalised_count)
    return count


def _count_rows_surely_read(listing: Listing) -> int:
    """Returns how many of the first rows `datasets` is sure to look at for the columns' types."""
    bytes_so_far = accumulate(len(json.dumps(json_fields(row))) for row in listing.rows_as_read())
    return sum(1 for _ in takewhile(lambda size: size < _METADATA_BYTES_SURELY_READ, bytes_so_far))


def _write_images(
    listing: OutgoingListing, row: Row, images: list[StoredImage], folder: Path, namer: FileNamer
) -> list[str]:
    """Writes a row's images, each with its caption or else the row's prompt as a `.txt`. Returns the images' names."""
    names = []
    for path, image in zip(row["paths"], images, strict=True):
        data = image.read()
        name = namer.name_for(path, image.image_id, data)
        _write_once(folder / name, data)
        caption = listing.captions.caption_file_bytes(image.image_id, path)
        if caption is None and row["prompt"]:
            caption = row["prompt"].encode()
        if caption is not None:
            _write_once((folder / name).with_suffix(".txt"), caption)
        names.append(name)
    return names


def _write_once(path: Path, data: bytes) -> None:
    """Writes a file, unless an earlier row with the same image has."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _split_metadata_schema(listing: Listing, has_single_images: bool) -> pa.Schema:
    """Returns the columns of a split's metadata.

    That is Parquet because splits must agree in their types, which JSON cannot state for a column that is empty.
    """
    file_column = {"file_name": pa.string()} if has_single_images else {"file_names": pa.list_(pa.string())}
    column_types = {field.name: field.type for field in listing.table.schema}
    return pa.schema(file_column | json_fields(column_types))


def _split_records(folder: Path, split_folder: str) -> Iterator[tuple[Row, int]]:
    """Yields the records of `metadata.jsonl` that are in one split, with names relative to it, and each one's size."""
    prefix = f"{split_folder}/"
    with (folder / METADATA_FILE).open("rb") as lines:
        for line in lines:
            record = json.loads(line)
            names = record.get("file_names") or [record["file_name"]]
            if names[0].startswith(prefix):
                names = [name.removeprefix(prefix) for name in names]
                yield record | {"file_name": names[0], "file_names": names}, len(line)


def _write_card(folder: Path, table: str, folder_of_split: Mapping[str, str], suffixes: Collection[str]) -> None:
    """Writes a `README.md` whose header names the data files.

    Without it, `load_dataset(folder)` counts the caption files too, and may take them for the data.
    """
    metadata_file = SPLIT_METADATA_FILE if folder_of_split else METADATA_FILE
    patterns = [metadata_file, *(f"**/*{suffix}" for suffix in sorted(suffixes))]
    data_files = []
    for split, split_folder in (folder_of_split or {"train": ""}).items():
        paths = [posixpath.join(glob.escape(split_folder), pattern) for pattern in patterns]
        data_files.append({"split": split, "path": paths})
    # `datasets` caches such a folder by its name and this header alone, so no two exports may have the same one.
    config = {"config_name": "default", "description": f"Exported at {datetime.now(UTC)}", "data_files": data_files}
    header = yaml.safe_dump({"configs": [config]}, sort_keys=False)
    text = (
        f"The table `{table}` of a curation-pipeline project. `{METADATA_FILE}` has its rows, and each caption is also "
        'beside its image. Load it with `datasets.load_dataset("imagefolder", data_dir=FOLDER)`.\n'
    )
    (folder / CARD_FILE).write_text(f"---\n{header}---\n\n{text}", encoding="utf-8")


def _log_advice(suffixes: Collection[str], capitalised_count: int) -> None:
    """Warns if the folder has HEIC files, or names that were changed for the sake of `datasets`."""
    if any(suffix.lower() in (".heic", ".heif") for suffix in suffixes):
        log.warning("For `datasets` to decode the HEIC files, call `pillow_heif.register_heif_opener()` first.")
    if capitalised_count:
        log.warning(
            "In %s paths a word such as 'train' or 'test' now starts with a capital, or `datasets` would take it for "
            "a split and leave out the rest. %s has the paths as they were.",
            f"{capitalised_count:,}",
            METADATA_FILE,
        )

"""Images as files in a folder, with what `datasets` needs to load it."""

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
from curation_pipeline.export.writers.contents import plain_fields
from curation_pipeline.export.writers.file_names import CARD, METADATA, SPLIT_METADATA, Names, split_folders
from curation_pipeline.export.writers.first_rows import Survey
from curation_pipeline.export.writers.parquet import write_parquet_rows

# `datasets` takes the columns' types from the first 10 MiB of the metadata, of which file names may be a half.
_BYTES_SURELY_SEEN = 4 << 20


def write_folder(listing: OutgoingListing, folder: Path, options: Options) -> int:
    """With `metadata.jsonl`, as the `imagefolder` loader of `datasets` reads it, and each caption beside its image."""
    folder.mkdir()
    survey, splits = Survey(listing), split_folders(listing.rows())
    first = [] if survey.is_shown_by_first(_rows_surely_seen(listing)) else survey.showing_all()
    names, count, single = Names(hide_splits=not splits), 0, 1 not in survey.whole
    endings: set[str] = set()
    with (folder / METADATA).open("w", encoding="utf-8") as metadata:
        for row, images in survey.read(first):
            files = []
            for path, image in zip(row["paths"], images, strict=True):
                data = image.read()
                files.append(names.of(path, image.image_id, data))
                _write_once(folder / files[-1], data)
                caption = listing.captions.file_content(image.image_id, path)
                if caption is None and row["prompt"]:
                    caption = row["prompt"].encode()
                if caption is not None:
                    _write_once((folder / files[-1]).with_suffix(".txt"), caption)
            record: Row = ({"file_name": files[0]} if single else {"file_names": files}) | plain_fields(row)
            if row.get("mask"):
                record["mask"] = names.of(f"masks/{row['sample_id'][:16]}.png", row["sample_id"], row["mask"])
                _write_once(folder / record["mask"], row["mask"])
            metadata.write(json.dumps(record, ensure_ascii=False) + "\n")
            endings.update(posixpath.splitext(name)[1] for name in files)
            count += 1
    for name in splits.values():
        write_parquet_rows(folder / name / SPLIT_METADATA, _schema(listing, single), _records_within(folder, name))
    if "caption" in survey.whole:
        _write_card(folder, listing.name, splits, endings)
    if any(ending.lower() in (".heic", ".heif") for ending in endings):
        log.warning("For `datasets` to decode the HEIC files, call `pillow_heif.register_heif_opener()` first.")
    if names.capitalised:
        log.warning(
            "In %s paths a word such as 'train' or 'test' now starts with a capital, or `datasets` would take it for "
            "a split and leave out the rest. %s has the paths as they were.",
            f"{names.capitalised:,}",
            METADATA,
        )
    return count


def _rows_surely_seen(listing: Listing) -> int:
    sizes = accumulate(len(json.dumps(plain_fields(row))) for row in listing.rows_as_read())
    return sum(1 for _ in takewhile(lambda size: size < _BYTES_SURELY_SEEN, sizes))


def _write_once(path: Path, data: bytes) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _schema(listing: Listing, single: bool) -> pa.Schema:
    """Splits must agree in their types, which JSON cannot state for a column that is empty in one of them."""
    files = {"file_name": pa.string()} if single else {"file_names": pa.list_(pa.string())}
    return pa.schema(files | plain_fields({field.name: field.type for field in listing.table.schema}))


def _records_within(folder: Path, inner: str) -> Iterator[tuple[Row, int]]:
    """The metadata of the files in one split's folder, with their names relative to it, and each record's size."""
    with (folder / METADATA).open("rb") as lines:
        for line in lines:
            record = json.loads(line)
            files = record.get("file_names") or [record["file_name"]]
            if files[0].startswith(f"{inner}/"):
                files = [name.removeprefix(f"{inner}/") for name in files]
                yield record | {"file_name": files[0], "file_names": files}, len(line)


def _write_card(folder: Path, table: str, splits: Mapping[str, str], endings: Collection[str]) -> None:
    """It names the data files. Otherwise `load_dataset(folder)` counts the captions, and may take them for the data."""
    patterns = [SPLIT_METADATA if splits else METADATA, *(f"**/*{ending}" for ending in sorted(endings))]
    files = [
        {"split": split, "path": [posixpath.join(glob.escape(inner), pattern) for pattern in patterns]}
        for split, inner in (splits or {"train": ""}).items()
    ]
    # `datasets` caches such a folder by its name and this header alone, so no two exports may have the same one.
    config = {"config_name": "default", "description": f"Exported at {datetime.now(UTC)}", "data_files": files}
    header = yaml.safe_dump({"configs": [config]}, sort_keys=False)
    text = (
        f"The table `{table}` of a curation-pipeline project. `{METADATA}` has its rows, and each caption is also "
        'beside its image. Load it with `datasets.load_dataset("imagefolder", data_dir=FOLDER)`.\n'
    )
    (folder / CARD).write_text(f"---\n{header}---\n\n{text}", encoding="utf-8")

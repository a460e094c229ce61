"""The images of a subfolder that has gone or is empty. Its drive may only be unmounted, so their vectors are spared."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.tables import read_table_or_none
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.encoders.embeddings import prompt_id

_COLUMNS = ["image_id", "source", "file", "prompt"]


@dataclass
class AbsentImages:
    vector_ids: set[str] = field(default_factory=set)  # of the images, and of their captions
    folders: set[str] = field(default_factory=set)
    listings: set[str] = field(default_factory=set)  # the versions of `raw_images` that tell of them


def find_absent_images(work: WorkFolder) -> AbsentImages:
    """Finds them in the earlier outputs of `raw_images`.

    An image is not absent if it was moved within the project, if its folder still holds others, or if its source was
    taken out of the project file.
    """
    absent = AbsentImages()
    latest = work.latest("raw_images")
    if latest is None:
        return absent
    present = _with_folders(latest.table(columns=_COLUMNS))
    is_absent = (
        pc.field("source").isin(present["source"].unique())
        & (pc.field("subfolder") != "")
        & ~pc.field("folder").isin(present["folder"].unique())
        & ~pc.field("image_id").isin(present["image_id"].unique())
    )
    for table_file in _newest_first(work):
        listing = read_table_or_none(table_file, _COLUMNS)
        if listing is None:
            continue
        images = _with_folders(listing).filter(is_absent)
        image_ids = set(images["image_id"].to_pylist())
        if not image_ids <= absent.vector_ids:
            absent.listings.add(table_file.parent.name)
            absent.folders.update(images["folder"].unique().to_pylist())
            absent.vector_ids.update(image_ids, map(prompt_id, images["prompt"].drop_null().unique().to_pylist()))
    return absent


def _newest_first(work: WorkFolder) -> list[Path]:
    tables = work.path.glob(f"raw_images/*/{TABLE_FILE}")
    return sorted(tables, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _with_folders(listing: pa.Table) -> pa.Table:
    """Returns the images that could be read, each with its `subfolder`, and its `folder`, which includes the source."""
    images = listing.filter(pc.field("image_id").is_valid())
    subfolders = pc.replace_substring_regex(images["file"], "/?[^/]*$", "")
    folders = pc.binary_join_element_wise(images["source"], subfolders, "/")
    return images.append_column("subfolder", subfolders).append_column("folder", folders)

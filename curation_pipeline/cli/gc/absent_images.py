"""Finding the images of a subfolder that has gone or is empty.

Its drive may only be unmounted, so `curation gc` spares their vectors. `raw_images` is the pipeline's table of image
files, and each stored *output* of it lies in a folder named by its version. A *source* is one of the places that the
project file lists under `images`.
"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.encoders.embeddings import prompt_id
from curation_pipeline.images.raw_images_output import stored_listings

_COLUMNS = ["image_id", "source", "file", "prompt"]


@dataclass
class AbsentImages:
    """What must stay so that a project's absent images need not be embedded again.

    Attributes:
        vector_ids: The ids of the images, and of their captions.
        folders: The folders in which they lay.
        raw_images_versions: The earlier outputs of `raw_images` that list them, by which the next cleaning finds them.
    """

    vector_ids: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    raw_images_versions: set[str] = field(default_factory=set)


def find_absent_images(work: WorkFolder) -> AbsentImages:
    """Finds the images that an earlier output of `raw_images` lists in a subfolder of which the latest lists nothing.

    An image is not absent if it was moved within the project, if its folder still holds others, or if its source was
    taken out of the project file.
    """
    absent = AbsentImages()
    latest = work.latest("raw_images")
    if latest is None:
        return absent
    present = _readable_images_with_folders(latest.table(columns=_COLUMNS))
    is_absent = (
        pc.field("source").isin(present["source"].unique())
        & (pc.field("subfolder") != "")
        & ~pc.field("folder").isin(present["folder"].unique())
        & ~pc.field("image_id").isin(present["image_id"].unique())
    )
    for version, raw_images in stored_listings(work.path, _COLUMNS):
        images = _readable_images_with_folders(raw_images).filter(is_absent)
        image_ids = set(images["image_id"].to_pylist())
        if image_ids <= absent.vector_ids:
            continue  # newer outputs list them all
        prompts = images["prompt"].drop_null().unique().to_pylist()
        absent.vector_ids.update(image_ids, map(prompt_id, prompts))
        absent.folders.update(images["folder"].unique().to_pylist())
        absent.raw_images_versions.add(version)
    return absent


def _readable_images_with_folders(raw_images: pa.Table) -> pa.Table:
    """Returns the rows that have an image, with two more columns: `subfolder` within the source, and whole `folder`."""
    images = raw_images.filter(pc.field("image_id").is_valid())
    subfolders = pc.replace_substring_regex(images["file"], "/?[^/]*$", "")
    folders = pc.binary_join_element_wise(images["source"], subfolders, "/")
    return images.append_column("subfolder", subfolders).append_column("folder", folders)

"""Reading a fine-tuning job's images in any order, again and again, and decoding them ahead of training."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.parallel import map_ahead
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import JOB_IMAGE_INDEX_FILE, JOB_IMAGES_FILE
from curation_pipeline.core.store.tables import encode_table, read_table
from curation_pipeline.encoders.pixel_batches import pixel_batches
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.images.catalog import StoredImage, first_addresses, read_at_addresses, read_verified_file
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.sources import ImageSource

# An image has either a `location`, which is its own file, or a `start` and a `size` within the job's file of copies.
_INDEX_SCHEMA = pa.schema({"image_id": pa.string(), "location": pa.string(), "start": pa.int64(), "size": pa.int64()})


def index_images(
    folder: Path, sources: Mapping[str, ImageSource], raw_images: pa.Table, image_ids: Collection[str]
) -> None:
    """Writes into a job's folder where each image can be read. The table `raw_images` says where they are now.

    Local files are read where they lie. Images in containers, such as tar files, or at URLs cannot be read in random
    order, so they are copied end to end into one file. So is an image that several files hold, from any that is left.
    It raises InputError if one of those cannot be read.
    """
    addresses = first_addresses(raw_images, image_ids)
    if len(addresses) < len(set(image_ids)):
        raise InputError(
            "Some labelled images have been deleted, and fine-tuning needs their pixels. To leave them out, set "
            "'train.mode: finetune' in the project file, and not just for one run."
        )
    index: list[dict[str, object]] = []
    addresses_to_copy = []
    for address in addresses:
        location = sources[address.source].locate(address.file)
        is_local_file = address.member is None and not is_url(location) and not address.copies
        if is_local_file:
            index.append({"image_id": address.image_id, "location": location})
        else:
            addresses_to_copy.append(address)

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / JOB_IMAGES_FILE).open("wb") as copies:
        try:
            images = read_at_addresses(sources, addresses_to_copy)
            for image_id, data in map_ahead(lambda image: (image.image_id, image.read()), images, workers=8, ahead=32):
                index.append({"image_id": image_id, "start": copies.tell(), "size": len(data)})
                copies.write(data)
        except Rejected as problem:
            raise InputError(f"An image cannot be read for fine-tuning: {problem}") from None
    write_atomically(folder / JOB_IMAGE_INDEX_FILE, encode_table(pa.Table.from_pylist(index, _INDEX_SCHEMA)))


class JobImages:
    """The images that `index_images` has listed in a job's folder."""

    def __init__(self, folder: Path, preprocessing: Preprocessing, accelerator: Accelerator) -> None:
        self._preprocessing = preprocessing
        self._accelerator = accelerator
        self._readers: dict[str, Callable[[], bytes]] = {}
        for row in read_table(folder / JOB_IMAGE_INDEX_FILE).to_pylist():
            image_id = row["image_id"]
            if row["location"]:
                self._readers[image_id] = partial(read_verified_file, row["location"], image_id)
            else:
                self._readers[image_id] = partial(_read_range, folder / JOB_IMAGES_FILE, row["start"], row["size"])

    def stream(self, image_ids: Iterable[str]) -> "PixelStream":
        """Returns the pixels of these images in this order, resized for the encoder. Close it when done."""
        images = (StoredImage(image_id, self._readers[image_id]) for image_id in image_ids)
        return PixelStream(self._decoded_batches(images))

    def _decoded_batches(self, images: Iterable[StoredImage]) -> Generator[torch.Tensor, None, None]:
        """Yields the pixels in batches. Raises InputError at an unreadable image, since none may be skipped."""
        batches = pixel_batches(self._preprocessing, self._accelerator, images, self._accelerator.batch_size)
        with closing(batches):
            for batch in batches:
                if batch.failed:
                    image_id, problem = batch.failed[0]
                    raise InputError(f"The image {image_id} cannot be read for fine-tuning: {problem}")
                yield batch.pixels


class PixelStream:
    """Images that are decoded ahead in batches of one size, and handed out in portions of any size."""

    def __init__(self, batches: Generator[torch.Tensor, None, None]) -> None:
        self._batches = batches
        self._left_over: list[torch.Tensor] = []

    def take(self, count: int) -> torch.Tensor:
        """Returns the next images, as uint8 [count, 3, height, width]."""
        batches = list(self._left_over)
        while sum(map(len, batches)) < count:
            batches.append(next(self._batches))
        available = torch.cat(batches) if len(batches) > 1 else batches[0]
        self._left_over = [available[count:]]
        return available[:count]

    def close(self) -> None:
        """Stops the decoding."""
        self._batches.close()


def _read_range(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)

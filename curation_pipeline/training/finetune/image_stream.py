"""Images in any order, again and again, as training needs them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.core.parallel import map_ahead
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import JOB_IMAGE_INDEX_FILE, JOB_IMAGES_FILE
from curation_pipeline.core.store.tables import encode_table, read_table
from curation_pipeline.encoders.pixel_batches import pixel_batches
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.images.catalog import StoredImage, first_addresses, read_at_addresses, read_verified_file
from curation_pipeline.images.remote import is_url
from curation_pipeline.images.sources import ImageSource

_SCHEMA = pa.schema({"image_id": pa.string(), "location": pa.string(), "start": pa.int64(), "size": pa.int64()})


def index_images(folder: Path, sources: Mapping[str, ImageSource], raw_images: pa.Table, ids: Collection[str]) -> None:
    """Local files are read where they lie. The others cannot be read in random order, and are copied into one file."""
    rows, far = list[dict[str, object]](), []
    for place in first_addresses(raw_images, ids):
        location = sources[place.source].locate(place.file)
        if place.member is None and not is_url(location):
            rows.append({"image_id": place.image_id, "location": location})
        else:
            far.append(place)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / JOB_IMAGES_FILE).open("wb") as spool:
        try:
            for image, data in map_ahead(
                lambda i: (i.image_id, i.read()), read_at_addresses(sources, far), workers=8, ahead=32
            ):
                rows.append({"image_id": image, "start": spool.tell(), "size": spool.write(data)})
        except Rejected as problem:
            raise InputError(f"An image cannot be read for fine-tuning: {problem}") from None
    write_atomically(folder / JOB_IMAGE_INDEX_FILE, encode_table(pa.Table.from_pylist(rows, _SCHEMA)))


class Pixels:
    def __init__(self, folder: Path, preprocessing: Preprocessing, accelerator: Accelerator) -> None:
        self._preprocessing, self._accelerator = preprocessing, accelerator
        self._readers = {
            row["image_id"]: partial(read_verified_file, row["location"], row["image_id"])
            if row["location"]
            else partial(_read_part, folder / JOB_IMAGES_FILE, row["start"], row["size"])
            for row in read_table(folder / JOB_IMAGE_INDEX_FILE).to_pylist()
        }

    def stream(self, ids: Iterable[str]) -> "PixelStream":
        stored = (StoredImage(image, self._readers[image]) for image in ids)
        return PixelStream(self._batches(stored))

    def _batches(self, stored: Iterable[StoredImage]) -> Iterator[torch.Tensor]:
        batches = pixel_batches(self._preprocessing, self._accelerator, stored, self._accelerator.batch_size)
        with closing(batches):
            for batch in batches:
                for image, problem in batch.failed:
                    raise InputError(f"The image {image} cannot be read for fine-tuning: {problem}")
                yield batch.pixels


class PixelStream:
    """Decodes ahead, and hands the images out in whatever portions are asked for."""

    def __init__(self, batches: Iterator[torch.Tensor]) -> None:
        self._batches = batches
        self._waiting: Sequence[torch.Tensor] = []

    def take(self, count: int) -> torch.Tensor:
        parts = list(self._waiting)
        while sum(map(len, parts)) < count:
            parts.append(next(self._batches))
        joined = torch.cat(parts) if len(parts) > 1 else parts[0]
        self._waiting = [joined[count:]]
        return joined[:count]

    def close(self) -> None:
        self._batches.close()  # type: ignore[attr-defined]


def _read_part(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)

"""A listing as it leaves the project. Every format is written from one, so none can forget what it adds or removes."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.export.captions import Captions
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.privacy.cleaning import without_private_metadata
from curation_pipeline.images.catalog import StoredImage


class OutgoingListing(Listing):
    """Rows also have a `caption`, and images lack their locations and serial numbers unless `keep_metadata`."""

    def __init__(self, listing: Listing, *, keep_metadata: bool) -> None:
        super().__init__(listing.project, listing.name, listing.table)
        self._keep_metadata = keep_metadata
        self.captions = Captions(self.project.table("raw_images"), self.sources)
        self.table = self.table.append_column("caption", pa.array(map(self.captions.of_row, self.rows()), pa.string()))

    def read(self, rows: Iterator[Row] | None = None) -> Iterator[tuple[Row, list[StoredImage]]]:
        for row, images in super().read(rows):
            yield row, [image._replace(read=partial(self._content, image)) for image in images]

    def _content(self, image: StoredImage) -> bytes:
        try:
            return image.read() if self._keep_metadata else without_private_metadata(image.read())
        except Rejected as problem:
            raise InputError(f"{self._places[image.image_id].path} cannot be exported: {problem}.") from None

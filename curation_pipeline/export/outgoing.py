"""A table as it leaves the project: with the user's captions, and without its images' private metadata.

A *listing* is a table whose rows can be read together with their images. Every format's writer is given an
`OutgoingListing`, so that none can forget the captions or the cleaning.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.export.captions import Captions
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.privacy.cleaning import without_private_metadata
from curation_pipeline.images.catalog import StoredImage


class OutgoingListing(Listing):
    """A listing whose rows also have a `caption`, and whose images lack their locations and serial numbers.

    Attributes:
        captions: The user's caption of each image file.
    """

    def __init__(self, listing: Listing, *, keep_metadata: bool) -> None:
        """Takes over a listing's table. With `keep_metadata`, its images are given as they are."""
        super().__init__(listing.project, listing.name, listing.table, listing.files)
        self._keep_metadata = keep_metadata
        self.captions = Captions(self.files, self.sources)
        caption_column = pa.array(map(self.captions.for_row, self.rows()), pa.string())
        self.table = self.table.append_column("caption", caption_column)

    def read(self, rows: Iterator[Row] | None = None) -> Iterator[tuple[Row, list[StoredImage]]]:
        """Yields the table's rows, or the given ones, each with its images, whose `read()` gives cleaned bytes."""
        for row, images in super().read(rows):
            yield row, [image._replace(read=partial(self._read_cleaned, image)) for image in images]

    def _read_cleaned(self, image: StoredImage) -> bytes:
        """Returns the bytes to export. An image that cannot be read or cleaned stops the export, with its path."""
        try:
            data = image.read()
            return data if self._keep_metadata else without_private_metadata(data)
        except Rejected as problem:
            raise InputError(f"{self._addresses[image.image_id].path} cannot be exported: {problem}.") from None

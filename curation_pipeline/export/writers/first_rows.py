"""Which rows an export starts with.

Tars and JSON have no schema, so `datasets` takes the columns and their types from the first rows, and fails at a later
row that has more.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain

from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.images.catalog import StoredImage

Shape = frozenset[str | int]
"""The names of a row's columns that hold a value, and the positions of its images."""


def shape_of(row: Row) -> Shape:
    filled = (name for name, value in row.items() if _shows_its_type(value))
    return frozenset([*filled, *range(len(row["image_ids"]))])


def _shows_its_type(value: object) -> bool:
    return any(map(_shows_its_type, value)) if isinstance(value, list) else value is not None


class Survey:
    """The shapes of a listing's rows. A row is known by its position in the order of reading."""

    def __init__(self, listing: Listing, examples: int = 1) -> None:
        self._listing = listing
        self.positions: dict[Shape, list[int]] = defaultdict(list)  # of the first `examples` rows of each shape
        for position, row in enumerate(listing.rows_as_read()):
            if len(found := self.positions[shape_of(row)]) < examples:
                found.append(position)
        self.whole: Shape = frozenset().union(*self.positions)

    def first_shapes(self, count: int) -> list[Shape]:
        """Those that occur among the first `count` rows."""
        return [shape for shape, positions in self.positions.items() if positions[0] < count]

    def is_shown_by_first(self, count: int) -> bool:
        return frozenset().union(*self.first_shapes(count)) == self.whole

    def showing_all(self, preferred: Collection[Shape] = ()) -> list[int]:
        """A few rows that together have a value in every column, of the `preferred` shapes where those serve."""
        chosen, missing = [], self.whole
        for shapes in (preferred, self.positions):
            while missing & (best := max(shapes, key=lambda shape: len(shape & missing), default=Shape())):
                chosen.append(self.positions[best][0])
                missing -= best
        return chosen

    def read(self, first: Collection[int]) -> Iterator[tuple[Row, list[StoredImage]]]:
        """Every row with its images: those at the positions `first`, and then the others in their order."""
        listing = self._listing
        if not first:
            return listing.read()
        return chain(
            listing.read(row for position, row in enumerate(listing.rows_as_read()) if position in first),
            listing.read(row for position, row in enumerate(listing.rows_as_read()) if position not in first),
        )

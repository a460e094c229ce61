"""Choosing which rows an export starts with.

Tars and JSON have no schema, so the library `datasets` takes the columns and their types from the first rows, and fails
at a later row that has more. Rows that show every column's type must therefore come first. A *listing* is a table whose
rows can be read together with their images.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain

from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.images.catalog import StoredImage

RowShape = frozenset[str | int]
"""What a row has: the names of its columns that hold a value, and the positions of its images, from 0."""


class RowShapes:
    """The shapes that occur among a listing's rows. A row is known by its position in the order of reading.

    Attributes:
        positions: For each shape, the positions of the first few rows that have it.
        combined: Everything that any row has.
    """

    def __init__(self, listing: Listing, rows_per_shape: int = 1) -> None:
        """Goes through the rows, without reading an image, and notes the first `rows_per_shape` of each shape."""
        self._listing = listing
        self.positions: dict[RowShape, list[int]] = defaultdict(list)
        for position, row in enumerate(listing.rows_as_read()):
            positions_of_shape = self.positions[_shape_of(row)]
            if len(positions_of_shape) < rows_per_shape:
                positions_of_shape.append(position)
        self.combined: RowShape = frozenset().union(*self.positions)

    def among_first(self, count: int) -> list[RowShape]:
        """Returns the shapes that occur among the first `count` rows."""
        return [shape for shape, positions in self.positions.items() if positions[0] < count]

    def first_rows_show_all(self, count: int) -> bool:
        """Returns whether the first `count` rows together have everything that any row has."""
        return frozenset().union(*self.among_first(count)) == self.combined

    def rows_that_show_all(self, preferred: Collection[RowShape] = ()) -> list[int]:
        """Returns the positions of a few rows that together have everything that any row has: a greedy set cover.

        Rows of the `preferred` shapes are taken for as long as they add something.
        """
        chosen = []
        missing = self.combined
        for candidates in (preferred, self.positions):
            while True:
                best = max(candidates, key=lambda shape: len(shape & missing), default=RowShape())
                if not best & missing:
                    break
                chosen.append(self.positions[best][0])
                missing -= best
        return chosen

    def read_starting_with(self, first: Collection[int]) -> Iterator[tuple[Row, list[StoredImage]]]:
        """Returns every row with its images: those at the positions `first`, and then the others in their order."""
        listing = self._listing
        if not first:
            return listing.read()
        first_rows = (row for position, row in enumerate(listing.rows_as_read()) if position in first)
        other_rows = (row for position, row in enumerate(listing.rows_as_read()) if position not in first)
        return chain(listing.read(first_rows), listing.read(other_rows))


def _shape_of(row: Row) -> RowShape:
    filled_columns = [name for name, value in row.items() if _shows_its_type(value)]
    image_positions = range(len(row["image_ids"]))
    return frozenset([*filled_columns, *image_positions])


def _shows_its_type(value: object) -> bool:
    """Returns whether a loader could tell a column's type from this value: not from None, or from an empty list."""
    if isinstance(value, list):
        return any(map(_shows_its_type, value))
    return value is not None

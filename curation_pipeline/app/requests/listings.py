"""Requests for the grid's tiles. A *listing* is an order of the tiles that holds still: see `app/listings.py`."""

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId
from curation_pipeline.app.requests.selection import SelectionQuery


class GridPageRequest(SelectionQuery):
    """Asks for `limit` tiles of the grid, after the first `offset`.

    Attributes:
        stacked: Whether the versions of a picture share a tile as `selection` says, and `show` applies. Otherwise
            each matching file has a tile.
        listing: The token of the listing to take them from. Without one, or if it is forgotten or was made for another
            search, they come from a new listing.
        sort_again: Take them from a new listing, unless that has the same order as `listing`.
        find: An image whose position in the listing is wanted.
    """

    offset: int = Field(0, ge=0)
    limit: int = Field(120, ge=1, le=100_000)
    stacked: bool = False
    listing: str | None = None
    sort_again: bool = False
    find: ImageId | None = None


class ListingRequest(AspectRequest):
    """Asks about all the tiles of the listing with this token."""

    listing: str

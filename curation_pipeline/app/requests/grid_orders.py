"""Requests for tiles. An *order* of them holds still until a new one is asked for: see `app/grid_orders.py`."""

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId
from curation_pipeline.app.requests.selection import SelectionQuery


class GridPageRequest(SelectionQuery):
    """Asks for `limit` tiles of the grid, after the first `offset`.

    Attributes:
        stacked: Whether the versions of a picture share a tile as `selection` says, and `show` applies. Otherwise
            each matching file has a tile.
        order: The token of the order to take them from. Without one, or if it is forgotten or was made for another
            search, they come from a new order.
        sort_again: Take them from a new order, unless that has the same tiles as `order`.
        find: An image whose position in the order is wanted.
    """

    offset: int = Field(0, ge=0)
    limit: int = Field(120, ge=1, le=100_000)
    stacked: bool = False
    order: str | None = None
    sort_again: bool = False
    find: ImageId | None = None


class GridOrderRequest(AspectRequest):
    """Asks about all the tiles of the order with this token."""

    order: str

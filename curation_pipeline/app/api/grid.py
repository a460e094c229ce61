"""The routes for the grid, which shows the project's files as tiles."""

from functools import lru_cache
from typing import TypeVar

import numpy as np

from curation_pipeline.app.api.base import Json, RouteGroup
from curation_pipeline.app.grid import describe_column, matching_files
from curation_pipeline.app.grid_orders import GridOrder, GridOrders
from curation_pipeline.app.models import CpuModels
from curation_pipeline.app.requests.grid import ColumnRequest, GridQuery
from curation_pipeline.app.requests.grid_orders import GridOrderRequest, GridPageRequest
from curation_pipeline.app.requests.selection import SelectionQuery
from curation_pipeline.app.selection.files import select_files
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.workspace import Workspace
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.picks import picks_stamp
from curation_pipeline.mining.curation.selection import Selection

Query = TypeVar("Query", bound=GridQuery)


class GridRoutes(RouteGroup):
    """Searches, sorts and filters the files."""

    def __init__(self, workspace: Workspace, rng: np.random.Generator) -> None:
        super().__init__(workspace, rng)
        self._orders = GridOrders()

    def state_fields(self, snapshot: AspectSnapshot) -> Json:
        """Returns the grid's columns, and whether the pictures can be searched by text."""
        return {
            "version": snapshot.version,  # the tiles in view are fetched again when this changes
            "columns": list(snapshot.columns),
            "reads_text": snapshot.run.features is not None and self._workspace.models.reads_text,
        }

    def images(self, request: GridPageRequest) -> Json:
        """Returns one page of the grid's tiles, in an order that holds still.

        Returns:
            The `tiles`; the `order`'s token and its `total` number of tiles; whether it `is_outdated`, so that a new
            one would differ; the `counts` of the `pictures` and `files` that match now, and of `all_files`; and the
            position at which the image `find` was `found`.
        """
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        query = _part_of(request, SelectionQuery)
        picks = picks_stamp(snapshot.results.config)
        latest, selection = _latest_order(snapshot, self._workspace.models, query, request.stacked, picks)
        order = self._orders.find(request.order)
        if order is None or not order.is_for(latest.query):
            order = latest
        is_outdated = not order.has_same_tiles_as(latest, snapshot.results)
        if is_outdated and request.sort_again:
            order = latest
            is_outdated = False
        self._orders.keep(order)

        columns_in_use = [column_filter.column for column_filter in request.filters]
        if request.sort:
            columns_in_use.insert(0, request.sort)
        positions = slice(request.offset, request.offset + request.limit)
        return {
            "version": snapshot.version,
            "tiles": order.tiles(positions, snapshot, selection, columns_in_use),
            "order": order.token,
            "total": len(order),
            "counts": {"pictures": len(latest), "files": latest.file_count, "all_files": len(snapshot.results.files)},
            "is_outdated": is_outdated,
            "found": order.position_of(request.find) if request.find else None,
        }

    def ids_in_order(self, request: GridOrderRequest) -> Json:
        """Returns under `images` the ids of each tile's images, by which tiles that are not fetched can be marked."""
        order = self._orders.find(request.order)
        if order is None:
            raise Rejected("The grid's order is out of date. Sort it again, and choose the pictures anew.")
        return {"images": order.image_ids()}

    def column(self, request: ColumnRequest) -> Json:
        """Returns a column's kind and commonest values, for the form that adds a filter."""
        snapshot = self._workspace.aspect_snapshot(request.aspect)
        return describe_column(snapshot.column(request.column))


def files_for(workspace: Workspace, request: GridQuery) -> tuple[AspectSnapshot, np.ndarray]:
    """Returns what is known of the request's aspect, and the matching rows of `results.files`, in order."""
    snapshot = workspace.aspect_snapshot(request.aspect)
    return snapshot, matching_files(snapshot, workspace.models, _part_of(request, GridQuery))


def _part_of(request: GridQuery, kind: type[Query]) -> Query:
    """Returns only those of a request's fields that `kind` has. A cache is keyed by them, and not by the page."""
    return kind(**{name: getattr(request, name) for name in kind.model_fields})


@lru_cache(2)  # so that turning a page costs nothing
def _latest_order(
    snapshot: AspectSnapshot, models: CpuModels, query: SelectionQuery, is_stacked: bool, picks: str
) -> tuple[GridOrder, Selection]:
    """Returns the grid as it would be sorted now, and its selection. `picks` tells the cache when those change."""
    grid_query = _part_of(query, GridQuery)
    files = matching_files(snapshot, models, grid_query)
    selection = select_files(snapshot, files, query.selection)
    if not is_stacked:
        return GridOrder.of_files(grid_query, snapshot.results, files), selection
    return GridOrder.of_stacks(grid_query, snapshot.results, selection, selection.shown(files, query.show)), selection

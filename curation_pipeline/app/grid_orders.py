"""Orders of the grid that hold still, so that no picture moves while the user is marking pictures.

The scores change with every answer, and the files with the folder. An *order* records which files each tile stood for
when it was made, and the page asks for its tiles by its token until it wants a new one. A *file* is an index into
`PipelineResults.files`, a *position* is a tile's place in an order, and a *stack* is a tile of several files: the
versions of one picture.
"""

import threading
import uuid
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.grid import tiles_of
from curation_pipeline.app.requests.grid import GridQuery
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.mining.curation.selection import Selection

_MAX_KEPT_ORDERS = 16


@dataclass(frozen=True, eq=False)
class GridOrder:
    """The tiles of the grid, in order.

    Attributes:
        query: The search and the filters that it answers.
        names: The `image_id` and `path` of all the project's files, as they were when it was made.
        rows: Rows of `names`: the files of the first tile, its top first, then those of the second, and so on.
        starts: [tiles + 1]: where each tile's files begin in `rows`, and last the length of that.
        token: Its name in requests.
    """

    query: GridQuery
    names: pa.Table
    rows: np.ndarray
    starts: np.ndarray
    token: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @classmethod
    def of_files(cls, query: GridQuery, results: PipelineResults, files: np.ndarray) -> Self:
        """Makes an order with a tile for each file."""
        return cls(query, _names_of(results), files, np.arange(len(files) + 1))

    @classmethod
    def of_stacks(cls, query: GridQuery, results: PipelineResults, selection: Selection, tops: np.ndarray) -> Self:
        """Makes an order with a tile for each of these tops, which holds the files of `selection.stack_of`."""
        others = selection.best_first(selection.is_on_offer & ~selection.is_top)
        others = others[np.argsort(selection.stack[others], kind="stable")]
        first_other = np.searchsorted(selection.stack[others], selection.stack[tops])
        sizes = selection.stack_size[tops]
        starts = np.concatenate([[0], np.cumsum(sizes)])

        rows = np.repeat(tops, sizes)
        depth = np.arange(len(rows)) - np.repeat(starts[:-1], sizes)  # 0 for a top, 1 for the file under it, ...
        is_under_top = depth > 0
        rows[is_under_top] = others[(np.repeat(first_other, sizes) + depth - 1)[is_under_top]]
        return cls(query, _names_of(results), rows, starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def file_count(self) -> int:
        """How many files its tiles hold. Two picked versions have a tile each, and share the others."""
        return int(np.count_nonzero(np.bincount(self.rows)))

    def is_for(self, query: GridQuery) -> bool:
        """Whether it was made for this aspect, search and filters. The sort may differ: a first score changes it."""
        sorting = {"sort", "descending"}
        return self.query.model_dump(exclude=sorting) == query.model_dump(exclude=sorting)

    def tiles(
        self, positions: slice, snapshot: AspectSnapshot, selection: Selection, more_columns: Sequence[str]
    ) -> list[dict[str, Any]]:
        """Returns some of the tiles, with the values that their files have in `snapshot`.

        A tile is as `tiles_of` describes, and says whether it `is_selected`. One whose file has left the project
        `is_gone`. A stack is its top's tile with the number of its `versions`, and their own tiles as `members`.
        """
        starts = self.starts[:-1][positions]
        stops = self.starts[1:][positions]
        if not len(starts):
            return []
        rows = self.rows[starts[0] : stops[-1]]
        files = _file_of_row(self, snapshot.results)[rows]
        present_tiles = iter(tiles_of(snapshot, files[files >= 0], more_columns))
        file_tiles = []
        for name, file in zip(self.names.take(rows).to_pylist(), files, strict=True):
            if file >= 0:
                file_tiles.append(next(present_tiles) | {"is_selected": bool(selection.is_selected[file])})
            else:
                file_tiles.append({"id": name["image_id"], "values": {"path": name["path"]}, "is_gone": True})
        stacks = [file_tiles[start:stop] for start, stop in zip(starts - starts[0], stops - starts[0], strict=True)]
        return [_tile_of_stack(members) for members in stacks]

    def image_ids(self) -> list[list[str]]:
        """Returns the image ids of each tile's files."""
        image_ids = self.names["image_id"].take(self.rows).combine_chunks()
        return pa.LargeListArray.from_arrays(self.starts, image_ids).to_pylist()

    def position_of(self, image_id: str) -> int | None:
        """Returns the position of the first tile that holds this image, or None if none does."""
        has_image = np.asarray(pc.equal(self.names["image_id"], image_id))
        matches = np.flatnonzero(has_image[self.rows])
        if not len(matches):
            return None
        return int(np.searchsorted(self.starts, matches[0], side="right")) - 1

    def has_same_tiles_as(self, other: "GridOrder", results: PipelineResults) -> bool:
        """Whether `other`, which is made from `results`, has the same files in the same tiles."""
        files = _file_of_row(self, results)[self.rows]
        return np.array_equal(self.starts, other.starts) and np.array_equal(files, other.rows)


class GridOrders:
    """The orders that pages have used most recently. Any thread may call it."""

    def __init__(self) -> None:
        self._by_token: OrderedDict[str, GridOrder] = OrderedDict()  # the one that was last used comes last
        self._lock = threading.Lock()

    def find(self, token: str | None) -> GridOrder | None:
        """Returns the order with this token, or None if there is none or it has been forgotten."""
        with self._lock:
            if token is None or token not in self._by_token:
                return None
            self._by_token.move_to_end(token)
            return self._by_token[token]

    def keep(self, order: GridOrder) -> None:
        """Remembers an order, and forgets the one that has gone unused for longest if there are too many."""
        with self._lock:
            self._by_token[order.token] = order
            self._by_token.move_to_end(order.token)
            if len(self._by_token) > _MAX_KEPT_ORDERS:
                self._by_token.popitem(last=False)


def _tile_of_stack(members: list[dict[str, Any]]) -> dict[str, Any]:
    if len(members) == 1:
        return members[0]
    return members[0] | {"versions": len(members), "members": members}


@lru_cache(1)  # so that the orders of one set of files share one table, and are seen at once to do so
def _names_of(results: PipelineResults) -> pa.Table:
    return results.files.select(["image_id", "path"])


@lru_cache(2)
def _file_of_row(order: GridOrder, results: PipelineResults) -> np.ndarray:
    """Returns for each row of `names` the file with its image and path, or else any with its image, or else -1."""
    old, new = order.names, _names_of(results)
    if old is new or old.equals(new):
        return np.arange(len(old))
    old_keys, new_keys = (pc.binary_join_element_wise(names["image_id"], names["path"], "") for names in (old, new))
    same_file = pc.index_in(old_keys, new_keys)
    same_image = pc.index_in(old["image_id"], new["image_id"])
    return pc.coalesce(same_file, same_image).fill_null(-1).to_numpy()

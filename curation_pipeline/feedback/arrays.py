"""Operations on Arrow columns that the reading of feedback shares."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ROWS_AT_ONCE = 16_384  # how many rows are Python objects at one time
Column: TypeAlias = pa.Array | pa.ChunkedArray


class CodedLists(NamedTuple):
    """Lists of texts as numbers. Row i has the entries offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray  # [rows + 1]
    codes: np.ndarray  # [entries], as positions in `texts`
    texts: pa.Array  # distinct and sorted

    @classmethod
    def of(cls, lists: Column) -> "CodedLists":
        return cls(offsets_from_sizes(list_sizes(lists)), *factorise_sorted(pc.list_flatten(lists)))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def row_of_entry(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.sizes)

    def take(self, rows: np.ndarray) -> "CodedLists":
        sizes = self.offsets[rows + 1] - self.offsets[rows]
        offsets = offsets_from_sizes(sizes)
        entries = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], sizes)
        return CodedLists(offsets, self.codes[entries], self.texts)

    def sorted(self) -> "CodedLists":
        """Sorts each list within itself."""
        floors = self.row_of_entry * len(self.texts)
        return self._replace(codes=np.sort(floors + self.codes, kind="stable") - floors)

    def reduce(self, operation: np.ufunc) -> np.ndarray:
        """Reduces each list's ranks to one. An empty list gives -1."""
        filled, reduced = self.sizes > 0, np.full(len(self.offsets) - 1, -1)
        reduced[filled] = operation.reduceat(self.codes, self.offsets[:-1][filled])
        return reduced

    def to_arrow(self) -> pa.Array:
        return list_array(self.offsets, self.texts.take(self.codes))


def as_array(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_numpy(column: Column) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def rows_equal(column: Column, value: Any) -> np.ndarray:
    """Whether each row has this value."""
    return as_numpy(pc.fill_null(pc.equal(column, value), False))


def is_null(column: Column) -> np.ndarray:
    return as_numpy(column.is_null())


def iter_values(column: Column) -> Iterator[Any]:
    """Yields the values as Python objects, without making them all at once."""
    for start in range(0, len(column), ROWS_AT_ONCE):
        yield from column.slice(start, ROWS_AT_ONCE).to_pylist()


def map_texts(function: Callable[[Any], str | None], column: Column) -> pa.Array:
    return pa.array(map(function, iter_values(column)), pa.string(), size=len(column))


def factorise(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Returns each row's position among the distinct values, and those values in the order in which they appear."""
    encoded = as_array(pc.dictionary_encode(column, null_encoding="encode"))
    return as_numpy(encoded.indices).astype(np.int64), encoded.dictionary


def map_distinct(function: Callable[[Any], str | None], column: Column) -> pa.Array:
    """Like `map_texts`, but calls the function once for each distinct value."""
    codes, values = factorise(column)
    return map_texts(function, values).take(codes)


def factorise_sorted(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Like `distinct`, but the values are sorted, as Python would sort them."""
    codes, values = factorise(column)
    order, ranks = as_numpy(pc.sort_indices(values)), np.empty(len(values), np.int64)
    ranks[order] = np.arange(len(values))
    return ranks[codes], values.take(order)


def positions_by_group(table: pa.Table, columns: Sequence[str]) -> list[np.ndarray]:
    """Returns the positions of the rows that agree in these columns, group by group as they first appear."""
    group = group_numbers(len(table), (factorise(table[name])[0] for name in columns))
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group)))[:-1]


def group_numbers(count: int, codes: Iterable[np.ndarray]) -> np.ndarray:
    """Numbers the distinct combinations of several columns of codes, in the order in which they appear."""
    group = np.zeros(count, np.int64)
    for own in codes:
        if own.any():
            group = factorise(pa.array(group * (own.max() + 1) + own))[0]
    return group


def component_numbers(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers the connected parts of a graph of `count` nodes, with an edge from each of `first` to its `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def take_or_null(values: Column | pa.Table, positions: np.ndarray) -> Any:
    """Like `take`, but a negative position gives null."""
    return values.take(pa.array(positions, mask=positions < 0))


def list_sizes(lists: Column) -> np.ndarray:
    return as_numpy(pc.fill_null(pc.list_value_length(lists), 0)).astype(np.int64)


def offsets_from_sizes(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def list_array(offsets: np.ndarray, values: Column) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), as_array(values))


def replace_rows(column: Column, rows: np.ndarray, values: Column | Sequence[Any]) -> Column:
    """Returns the column with `values` at the positions `rows`."""
    if not len(rows):
        return column
    order = np.arange(len(column))
    order[rows] = len(column) + np.arange(len(rows))
    given = as_array(values).cast(column.type) if isinstance(values, Column) else pa.array(values, column.type)
    return pa.concat_arrays([as_array(column), given]).take(order)


def with_values(table: pa.Table, rows: np.ndarray, values: Mapping[str, Column | Sequence[Any]]) -> pa.Table:
    """Returns the table with other values at the positions `rows` of some columns."""
    for name, own in values.items():
        table = table.set_column(table.schema.get_field_index(name), name, replace_rows(table[name], rows, own))
    return table


def concat_texts(*parts: Column | str) -> Column:
    """Joins texts row by row. The result is null where a part is."""
    text_type = next(part.type for part in parts if not isinstance(part, str))
    return pc.binary_join_element_wise(*(pa.scalar(p, text_type) if isinstance(p, str) else p for p in (*parts, "")))


def json_quoted(texts: Column) -> Column:
    """Returns what `json.dumps` gives for each text, and null for null."""
    special = np.flatnonzero(as_numpy(pc.fill_null(pc.match_substring_regex(texts, r"[^ !#-\[\]-~]"), False)))
    return replace_rows(concat_texts('"', texts, '"'), special, map_distinct(json.dumps, texts.take(special)))

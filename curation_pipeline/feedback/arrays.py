"""Operations on Arrow columns, with which millions of judgements are handled without a Python object for each."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ROWS_AT_ONCE = 16_384  # how many rows are Python objects at one time
Column: TypeAlias = pa.Array | pa.ChunkedArray
_NEEDS_JSON_ESCAPE = r"[^ !#-\[\]-~]"  # a quote, a backslash, or anything but printable ASCII


class CodedLists(NamedTuple):
    """A column of lists of texts, such as each judgement's image ids, with every text replaced by a number.

    The lists lie end to end, and an *entry* is one element of one list.

    Attributes:
        offsets: [rows + 1]. Row i has the entries from offsets[i] up to offsets[i + 1].
        codes: [entries]. Each entry's position in `texts`, so that codes sort as their texts do.
        texts: The distinct texts, sorted.
    """

    offsets: np.ndarray
    codes: np.ndarray
    texts: pa.Array

    @classmethod
    def of(cls, lists: Column) -> "CodedLists":
        """Encodes an Arrow column of lists of texts."""
        codes, texts = factorise_sorted(pc.list_flatten(lists))
        return cls(offsets_from_sizes(list_sizes(lists)), codes, texts)

    @property
    def sizes(self) -> np.ndarray:
        """[rows]: the length of each list."""
        return np.diff(self.offsets)

    @property
    def row_of_entry(self) -> np.ndarray:
        """[entries]: the row that each entry belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.sizes)

    def take(self, rows: np.ndarray) -> "CodedLists":
        """Returns the lists at these positions. The codes keep their meaning."""
        sizes = self.offsets[rows + 1] - self.offsets[rows]
        offsets = offsets_from_sizes(sizes)
        shift_to_old_entry = np.repeat(self.offsets[rows] - offsets[:-1], sizes)
        return CodedLists(offsets, self.codes[np.arange(offsets[-1]) + shift_to_old_entry], self.texts)

    def sorted(self) -> "CodedLists":
        """Returns the lists, each sorted within itself."""
        # Each row's codes are lifted above those of the row before, so one sort of all entries leaves each in its row.
        lift = self.row_of_entry * len(self.texts)
        return self._replace(codes=np.sort(lift + self.codes, kind="stable") - lift)

    def reduce(self, operation: np.ufunc) -> np.ndarray:
        """Returns [rows]: each list's codes reduced to one, as by `np.minimum`. An empty list gives -1."""
        is_filled = self.sizes > 0
        reduced = np.full(len(self.offsets) - 1, -1)
        reduced[is_filled] = operation.reduceat(self.codes, self.offsets[:-1][is_filled])
        return reduced

    def to_arrow(self) -> pa.Array:
        """Decodes the lists into an Arrow column of lists of texts."""
        return list_array(self.offsets, self.texts.take(self.codes))


def as_array(column: Column) -> pa.Array:
    """Returns the column in one piece, copying it only if it has several chunks."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_numpy(column: Column) -> np.ndarray:
    """Returns the column as a NumPy array, copying it where that is needed."""
    return column.to_numpy(zero_copy_only=False)


def rows_equal(column: Column, value: Any) -> np.ndarray:
    """Returns [rows] of bool: whether each row has this value. A null has none."""
    return as_numpy(pc.fill_null(pc.equal(column, value), False))


def is_null(column: Column) -> np.ndarray:
    """Returns [rows] of bool: whether each row is null."""
    return as_numpy(column.is_null())


def iter_values(column: Column) -> Iterator[Any]:
    """Yields the values as Python objects, without making them all at once."""
    for start in range(0, len(column), ROWS_AT_ONCE):
        yield from column.slice(start, ROWS_AT_ONCE).to_pylist()


def map_texts(function: Callable[[Any], str | None], column: Column) -> pa.Array:
    """Returns the column of texts that a Python function gives for each value."""
    return pa.array(map(function, iter_values(column)), pa.string(), size=len(column))


def map_distinct(function: Callable[[Any], str | None], column: Column) -> pa.Array:
    """Like `map_texts`, but calls the function once for each distinct value."""
    codes, values = factorise(column)
    return map_texts(function, values).take(codes)


def factorise(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Returns codes [rows] and the distinct values, such that `values[codes]` is the column.

    The values are in the order in which they appear. Null counts as a value.
    """
    encoded = as_array(pc.dictionary_encode(column, null_encoding="encode"))
    return as_numpy(encoded.indices).astype(np.int64), encoded.dictionary


def factorise_sorted(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Like `factorise`, but the distinct values are sorted, as Python would sort them."""
    codes, values = factorise(column)
    order = as_numpy(pc.sort_indices(values))
    rank_of_code = np.empty(len(values), np.int64)
    rank_of_code[order] = np.arange(len(values))
    return rank_of_code[codes], values.take(order)


def positions_by_group(table: pa.Table, columns: Sequence[str]) -> list[np.ndarray]:
    """Groups the rows that agree in these columns. Returns each group's row positions, as the groups first appear."""
    group = group_numbers(len(table), (factorise(table[name])[0] for name in columns))
    group_ends = np.cumsum(np.bincount(group))
    return np.split(np.argsort(group, kind="stable"), group_ends)[:-1]


def group_numbers(count: int, codes: Iterable[np.ndarray]) -> np.ndarray:
    """Returns [count]: a number for each distinct combination of codes, in the order in which they appear.

    `codes` gives any number of columns, each [count] of integers from 0.
    """
    group = np.zeros(count, np.int64)
    for column_codes in codes:
        if column_codes.any():  # a column of zeros divides no group
            combined = group * (column_codes.max() + 1) + column_codes
            group = factorise(pa.array(combined))[0]
    return group


def component_numbers(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns [count]: the connected component of each node, in a graph with an edge from first[i] to second[i]."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def take_or_null(values: Column | pa.Table, positions: np.ndarray) -> Any:
    """Returns the rows of a column or table at these positions. A negative position gives null."""
    return values.take(pa.array(positions, mask=positions < 0))


def list_sizes(lists: Column) -> np.ndarray:
    """Returns [rows]: the length of each list in a column of lists, and 0 for null."""
    return as_numpy(pc.fill_null(pc.list_value_length(lists), 0)).astype(np.int64)


def any_in_list(lists: Column, values: Column) -> np.ndarray:
    """Returns bool [rows]: whether each row's list holds any of the values."""
    is_among_values = as_numpy(pc.is_in(pc.list_flatten(lists), as_array(values)))
    row_of_entry = np.repeat(np.arange(len(lists)), list_sizes(lists))
    return np.bincount(row_of_entry[is_among_values], minlength=len(lists)) > 0


def offsets_from_sizes(sizes: np.ndarray) -> np.ndarray:
    """Returns [rows + 1]: where each list starts if lists of these lengths lie end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(sizes)])


def list_array(offsets: np.ndarray, values: Column) -> pa.Array:
    """Returns the column of lists whose row i is `values[offsets[i] : offsets[i + 1]]`."""
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), as_array(values))


def replace_rows(column: Column, rows: np.ndarray, values: Column | Sequence[Any]) -> Column:
    """Returns the column with `values` at the positions `rows`."""
    if not len(rows):
        return column
    new_values = as_array(values).cast(column.type) if isinstance(values, Column) else pa.array(values, column.type)
    old_then_new = pa.concat_arrays([as_array(column), new_values])
    positions = np.arange(len(column))
    positions[rows] = len(column) + np.arange(len(rows))
    return old_then_new.take(positions)


def with_values(table: pa.Table, rows: np.ndarray, values: Mapping[str, Column | Sequence[Any]]) -> pa.Table:
    """Returns the table with new values at the positions `rows`. `values` holds them by column name."""
    for name, new_values in values.items():
        table = table.set_column(table.schema.get_field_index(name), name, replace_rows(table[name], rows, new_values))
    return table


def concat_texts(*parts: Column | str) -> Column:
    """Joins columns of text and plain strings, row by row. The result is null where a part is."""
    text_type = next(part.type for part in parts if not isinstance(part, str))
    typed_parts = [pa.scalar(part, text_type) if isinstance(part, str) else part for part in parts]
    no_separator = pa.scalar("", text_type)
    return pc.binary_join_element_wise(*typed_parts, no_separator)


def json_quoted(texts: Column) -> Column:
    """Returns what `json.dumps` gives for each text, and null for null. Python sees only those that need escapes."""
    to_escape = np.flatnonzero(as_numpy(pc.fill_null(pc.match_substring_regex(texts, _NEEDS_JSON_ESCAPE), False)))
    return replace_rows(concat_texts('"', texts, '"'), to_escape, map_distinct(json.dumps, texts.take(to_escape)))

"""Reads CSV, and text whose cells are set apart by semicolons, tabs, bars or spaces.

Throughout, `name` is the file's, for messages, and `wanted` are the normalised names of the columns that it may have.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.parallel import batched
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.arrays import Column, as_array, concat_texts
from curation_pipeline.feedback.readers.base import Table, refuse_mostly_empty
from curation_pipeline.feedback.readers.column_rows import ColumnRows
from curation_pipeline.feedback.readers.header import (
    NUMBER,
    ROWS_SEARCHED_FOR_HEADER,
    Header,
    NumberedCells,
    best_header,
    find_header,
    is_image_name,
)

MAX_ROW_BYTES = 16 << 20
_DELIMITERS = ",;\t|"
_SPACE = " "  # the delimiter of last resort
_ANY_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_LINE_BREAK = re.compile("[\r\n]")
_LINES_AT_ONCE = 256  # so few that they are freed before the garbage collector looks at them
_CHARACTERS_SEARCHED_FOR_DELIMITER = 200_000


class _DelimiterFit(NamedTuple):
    """How much sense a delimiter makes of a file's first lines. Of two, the greater tuple fits better."""

    wanted_count: int  # how many expected column names the best header then has
    shows_image_names: bool  # whether most lines then have an image's name as one of several cells
    width: int  # how many names the best header then has


def read_delimited(text: str, name: str, wanted: Collection[str]) -> Table:
    """Reads a file's text as a table, finding its delimiter and its header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    delimiter = _find_delimiter(text[:_CHARACTERS_SEARCHED_FOR_DELIMITER], name, wanted)
    lines = _split_lines(text, name, delimiter)
    top_lines = list(islice(lines, ROWS_SEARCHED_FOR_HEADER))  # `lines` goes on after these
    if not top_lines:
        return Table(name, [], [])
    if delimiter == _SPACE and any(sum(map(bool, cells)) == 2 for _, cells in top_lines):
        top_lines = list(map(_rejoin_spaced_name, top_lines))
        lines = map(_rejoin_spaced_name, lines)

    header = find_header(top_lines, name, wanted)
    below_header = chain(top_lines[header.first_record :], lines)
    # Files that were joined end to end repeat their header.
    records = ((number, cells) for number, cells in below_header if cells != header.written)
    batches: list[list[pa.Array]] = []
    column_count = len(header.named)
    for batch in batched(records, _LINES_AT_ONCE):
        refuse_mostly_empty(name, len(batches) * _LINES_AT_ONCE + len(batch), column_count, len(text))
        batches.append(_as_columns(batch, header, delimiter))
    return Table(name, list(header.named.values()), _join_batches(batches, header), delimiter, header.image_columns)


def refuse_long_lines(data: bytes, name: str) -> None:
    """Raises InputError for a line over the limit. It looks at the bytes, since decoding an enormous line is slow."""
    start = 0
    while len(data) - start > MAX_ROW_BYTES:
        last_line_end = max(data.rfind(mark, start, start + MAX_ROW_BYTES + 1) for mark in (b"\n", b"\r"))
        if last_line_end < 0:
            lines_before = max(data.count(mark, 0, start) for mark in (b"\n", b"\r"))
            raise _row_too_long(name, lines_before + 1)
        start = last_line_end + 1


def _row_too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: this row is over the limit of {MAX_ROW_BYTES >> 20} MiB. Shorten its longest cell, or "
        "delete that column."
    )


def _find_delimiter(start: str, name: str, wanted: Collection[str]) -> str:
    """Returns the delimiter that shows the most wanted column names, else image names, else the most cells."""
    fits = {delimiter: _delimiter_fit(start, name, delimiter, wanted) for delimiter in _DELIMITERS + _SPACE}
    best = max(_DELIMITERS, key=lambda delimiter: fits[delimiter])
    if fits[best].wanted_count or fits[best].shows_image_names:
        return best
    # Spaces are in prompts and titles too, so they count only where nothing else makes sense of the file.
    only_spaces_divide = fits[best].width < 2 <= fits[_SPACE].width
    return _SPACE if fits[_SPACE].shows_image_names or only_spaces_divide else best


def _delimiter_fit(start: str, name: str, delimiter: str, wanted: Collection[str]) -> _DelimiterFit:
    top_lines = list(islice(_split_lines(start, name, delimiter), ROWS_SEARCHED_FOR_HEADER))
    header = best_header(top_lines, wanted)
    lines_with_image = [cells for _, cells in top_lines if len(cells) > 1 and any(map(_is_only_an_image_name, cells))]
    return _DelimiterFit(header.wanted_count, 2 * len(lines_with_image) > len(top_lines), header.width)


def _is_only_an_image_name(cell: str) -> bool:
    return is_image_name(cell) and not _ANY_DELIMITER.search(cell)


def _split_lines(text: str, name: str, delimiter: str) -> Iterator[NumberedCells]:
    """Yields the cells of each record that is not blank, with the number of its first line.

    A quoted cell may span lines. Where quotes do not pair up, they are plain characters in that line alone, and
    reading starts afresh with the next line.
    """
    stream = io.StringIO(text, newline="")
    lines_done = 0
    while True:
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        lines_before_reader = lines_done
        record_start = stream.tell()
        try:
            for cells in reader:
                last_line = lines_before_reader + reader.line_num
                spans_lines = last_line > lines_done + 1
                if spans_lines and _swallows_other_records(text[record_start : stream.tell()], delimiter):
                    raise csv.Error
                if spans_lines and stream.tell() - record_start > MAX_ROW_BYTES:
                    raise _row_too_long(name, lines_done + 1)
                if "".join(cells).strip():
                    yield lines_done + 1, cells
                lines_done = last_line
                record_start = stream.tell()
            return
        except csv.Error:
            # The reader gave up on a cell that goes on and on. Its opening quote is a plain one if no other follows.
            if stream.tell() - record_start > MAX_ROW_BYTES and text.find('"', stream.tell() - 2) >= 0:
                raise _row_too_long(name, lines_done + 1) from None
            stream.seek(record_start)
            lines_done += 1
            yield lines_done, next(csv.reader([stream.readline()], delimiter=delimiter, quoting=csv.QUOTE_NONE))


def _swallows_other_records(record: str, delimiter: str) -> bool:
    """Whether a record of several lines is really several records, of which two stray quotes have made one cell.

    That shows in its first and its last line both naming an image in the same column, counted from either side.
    """
    record = record.strip("\r\n")
    first_break = _LINE_BREAK.search(record)
    if first_break is None:
        return False
    last_break = max(record.rfind("\n"), record.rfind("\r"))
    first_cells = record[: first_break.start()].split(delimiter)
    last_cells = record[last_break + 1 :].split(delimiter)
    from_the_left = zip(first_cells[:-1], last_cells, strict=False)
    from_the_right = zip(reversed(first_cells), reversed(last_cells[1:]), strict=False)
    return any(is_image_name(upper) and is_image_name(lower) for upper, lower in chain(from_the_left, from_the_right))


def _rejoin_spaced_name(line: NumberedCells) -> NumberedCells:
    """Mends a line such as `my cat.png 4`, in which spaces set two columns apart and the name has spaces too."""
    number, written_cells = line
    cells = [cell for cell in written_cells if cell]
    if len(cells) > 2 and sum(map(is_image_name, cells)) == 1:
        if is_image_name(cells[-2]):
            return number, [_SPACE.join(cells[:-1]), cells[-1]]
        if is_image_name(cells[-1]) and NUMBER.fullmatch(cells[0]):
            return number, [cells[0], _SPACE.join(cells[1:])]
    return number, cells


def _as_columns(lines: Sequence[NumberedCells], header: Header, delimiter: str) -> list[pa.Array]:
    """Returns some lines as arrays: their numbers, their problems, and then each of the header's named columns.

    A line has a problem if it has filled cells beyond the header's. The cells that a short line lacks are null.
    """
    numbers, rows = zip(*lines, strict=True)
    width = len(header.columns)
    positions = list(header.named)
    problems: list[str | None] = [None] * len(rows)
    if set(map(len, rows)) == {width} and len(positions) == width:
        columns: Iterable[Sequence[Any]] = zip(*rows, strict=True)
    else:
        standard = "the other lines" if header.written is None else "the header"
        for index, cells in enumerate(rows):
            if "".join(cells[width:]).strip():
                problems[index] = f"it has {len(cells)} cells, {standard} {width}. Quote cells that hold {delimiter!r}"
        columns = ([cells[position] if position < len(cells) else None for cells in rows] for position in positions)
    return [pa.array(numbers, pa.int64()), *(pa.array(column, pa.string()) for column in (problems, *columns))]


def _join_batches(batches: Sequence[Sequence[pa.Array]], header: Header) -> ColumnRows:
    """Joins what `_as_columns` gave for each batch of lines. Of two columns with one name, the later one counts."""

    def whole_column(index: int, column_type: pa.DataType) -> pa.Array:
        return as_array(pa.chunked_array([batch[index] for batch in batches], column_type))

    where = concat_texts("line ", whole_column(0, pa.int64()).cast(pa.string()))
    problems = whole_column(1, pa.string())
    cells: dict[str, Column] = {}
    for index, name in enumerate(header.named.values(), start=2):
        column = whole_column(index, pa.string())
        cells[name] = pc.coalesce(column, cells[name]) if name in cells else column
    return ColumnRows(pa.table(cells), where, problems, null_is_absent=True)

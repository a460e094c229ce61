"""CSV, and text whose cells are set apart by semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import InputError
from curation_pipeline.core.parallel import batched
from curation_pipeline.feedback.arrays import Column, as_array, concat_texts
from curation_pipeline.feedback.readers.base import Table, require_filled
from curation_pipeline.feedback.readers.column_rows import ColumnRows
from curation_pipeline.feedback.readers.header import (
    NUMBER,
    ROWS_ABOVE_HEADER,
    NumberedCells,
    best_header,
    find_header,
    is_image_name,
)

_DELIMITERS, _SPACE = ",;\t|", " "
_ANY_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_LINE_BREAK = re.compile("[\r\n]")
_LINES_AT_ONCE = 256  # so few that they are freed before the garbage collector looks at them
_CHARACTERS_TRIED = 200_000
MAX_ROW_BYTES = 16 << 20


def require_short_lines(data: bytes, name: str) -> None:
    """Looks at a file before it is decoded, which for one enormous line is slow."""
    start = 0
    while len(data) - start > MAX_ROW_BYTES:
        end = max(data.rfind(mark, start, start + MAX_ROW_BYTES + 1) for mark in (b"\n", b"\r"))
        if end < 0:
            raise _row_too_long(name, 1 + max(data.count(mark, 0, start) for mark in (b"\n", b"\r")))
        start = end + 1


def _row_too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: this row is over the limit of {MAX_ROW_BYTES >> 20} MiB. Shorten its longest cell, or "
        "delete that column."
    )


def read_delimited(text: str, name: str, wanted: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    delimiter = _delimiter_of(text[:_CHARACTERS_TRIED], name, wanted)
    filled = _records(text, name, delimiter)
    if not (top := list(islice(filled, ROWS_ABOVE_HEADER))):
        return Table(name, [], [])
    if delimiter == _SPACE and any(sum(map(bool, cells)) == 2 for _, cells in top):
        top, filled = list(map(_name_and_number, top)), map(_name_and_number, filled)
    header = find_header(top, name, wanted)
    # Files that were joined end to end repeat their header.
    records = (line for line in chain(top[header.first_record :], filled) if line[1] != header.written)
    width, others = len(header.columns), "the other lines" if header.written is None else "the header"
    named = header.named
    types = [pa.int64(), pa.string(), *[pa.string()] * len(named)]
    batches: list[list[pa.Array]] = []
    for batch in batched(records, _LINES_AT_ONCE):
        require_filled(name, len(batches) * _LINES_AT_ONCE + len(batch), len(named), len(text))
        batches.append(_transposed(batch, width, list(named), delimiter, others))
    numbers, problems, *columns = (
        as_array(pa.chunked_array([batch[index] for batch in batches], own)) for index, own in enumerate(types)
    )
    cells: dict[str, Column] = {}
    for column_name, column in zip(named.values(), columns, strict=True):
        cells[column_name] = pc.coalesce(column, cells[column_name]) if column_name in cells else column
    rows = ColumnRows(pa.table(cells), concat_texts("line ", numbers.cast(pa.string())), problems, null_is_absent=True)
    return Table(name, list(named.values()), rows, delimiter, header.image_columns)


def _delimiter_of(start: str, name: str, wanted: Collection[str]) -> str:
    """The one that shows the most wanted column names, else the most image names, else the most cells."""
    fits = {}
    for delimiter in _DELIMITERS + _SPACE:
        top = list(islice(_records(start, name, delimiter), ROWS_ABOVE_HEADER))
        found, width = best_header(top, wanted)[1]
        named = [cells for _, cells in top if len(cells) > 1 and any(map(_is_whole_name, cells))]
        fits[delimiter] = found, 2 * len(named) > len(top), width
    best = max(_DELIMITERS, key=fits.__getitem__)
    found, names_images, width = fits[best]
    # Spaces are in prompts and titles too, so they count only where nothing else makes sense of the file.
    return _SPACE if not found and not names_images and (fits[_SPACE][1] or width < 2 <= fits[_SPACE][2]) else best


def _is_whole_name(cell: str) -> bool:
    return is_image_name(cell) and not _ANY_DELIMITER.search(cell)


def _records(text: str, name: str, delimiter: str) -> Iterator[NumberedCells]:
    """Those that are not blank. Where quotes do not pair up, they are plain characters in that line alone."""
    lines, done = io.StringIO(text, newline=""), 0
    while True:
        reader, before = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), done
        position = lines.tell()
        try:
            for cells in reader:
                if before + reader.line_num > done + 1:
                    if _joins_records(text[position : lines.tell()], delimiter):
                        raise csv.Error
                    if lines.tell() - position > MAX_ROW_BYTES:
                        raise _row_too_long(name, done + 1)
                if "".join(cells).strip():
                    yield done + 1, cells
                done, position = before + reader.line_num, lines.tell()
            return
        except csv.Error:
            # The reader gave up on a cell that goes on and on. Its opening quote is a plain one if no other follows.
            if lines.tell() - position > MAX_ROW_BYTES and text.find('"', lines.tell() - 2) >= 0:
                raise _row_too_long(name, done + 1) from None
            lines.seek(position)
            done += 1
            yield done, next(csv.reader([lines.readline()], delimiter=delimiter, quoting=csv.QUOTE_NONE))


def _joins_records(record: str, delimiter: str) -> bool:
    """Two stray quotes make one cell of the records between them. Its first and last lines then both name an image."""
    record = record.strip("\r\n")
    first_break = _LINE_BREAK.search(record)
    if first_break is None:
        return False
    starts = record[: first_break.start()].split(delimiter)
    ends = record[max(record.rfind("\n"), record.rfind("\r")) + 1 :].split(delimiter)
    aligned = chain(zip(starts[:-1], ends, strict=False), zip(reversed(starts), reversed(ends[1:]), strict=False))
    return any(is_image_name(one) and is_image_name(other) for one, other in aligned)


def _name_and_number(line: NumberedCells) -> NumberedCells:
    """Where spaces set two columns apart, a file's name may hold spaces too."""
    number, cells = line[0], [cell for cell in line[1] if cell]
    if len(cells) > 2 and sum(map(is_image_name, cells)) == 1:
        if is_image_name(cells[-2]):
            return number, [_SPACE.join(cells[:-1]), cells[-1]]
        if is_image_name(cells[-1]) and NUMBER.fullmatch(cells[0]):
            return number, [cells[0], _SPACE.join(cells[1:])]
    return number, cells


def _transposed(
    lines: Sequence[NumberedCells], width: int, positions: Sequence[int], delimiter: str, others: str
) -> list[pa.Array]:
    """Returns the lines' numbers, their problems, and the column at each position. The header has `width` cells."""
    numbers, rows = zip(*lines, strict=True)
    problems: list[str | None] = [None] * len(rows)
    if set(map(len, rows)) == {width} and len(positions) == width:
        columns: Iterable[Sequence[Any]] = zip(*rows, strict=True)
    else:
        for index, cells in enumerate(rows):
            if "".join(cells[width:]).strip():
                problems[index] = f"it has {len(cells)} cells, {others} {width}. Quote cells that hold {delimiter!r}"
        columns = ([cells[position] if position < len(cells) else None for cells in rows] for position in positions)
    return [pa.array(numbers, pa.int64()), *(pa.array(column, pa.string()) for column in (problems, *columns))]

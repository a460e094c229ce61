"""Reading JSON Lines whose rows name their images, as Data-Juicer writes them."""

import io
import json
from collections.abc import Iterator

from curation_pipeline.errors import InputError, first_line
from curation_pipeline.images.containers.base import Row, WantedRows
from curation_pipeline.images.locations import open_location


def read_rows(location: str, wanted: WantedRows | None) -> Iterator[Row]:
    """Yields a row for each line that is not blank, whether it is `wanted` or not, from a file's path or URL."""
    try:
        with open_location(location) as stream:
            lines = (line for line in io.TextIOWrapper(stream, "utf-8-sig") if line.strip())
            for index, line in enumerate(lines):
                yield _parse_line(index, line)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{location} is not readable as UTF-8 JSON Lines: {first_line(error)}") from None


def _parse_line(index: int, line: str) -> Row:
    """Returns the line's row, which has a `problem` and no values if the line is not a JSON object."""
    try:
        values = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Row(index, {}, problem=f"not valid JSON: {first_line(error)}")
    if not isinstance(values, dict):
        return Row(index, {}, problem="not a JSON object")
    return Row(index, values)

"""JSON Lines whose rows name their images, as Data-Juicer writes them."""

import io
import json
from collections.abc import Iterator

from curation_pipeline.core.errors import InputError, first_line
from curation_pipeline.images.containers.base import Row, WantedRows
from curation_pipeline.images.locations import open_location


def read_rows(location: str, wanted: WantedRows | None) -> Iterator[Row]:
    try:
        with open_location(location) as stream:
            lines = (line for line in io.TextIOWrapper(stream, "utf-8-sig") if line.strip())
            for index, line in enumerate(lines):
                try:
                    values = json.loads(line)
                except (ValueError, RecursionError) as error:
                    yield Row(index, {}, problem=f"not valid JSON: {first_line(error)}")
                    continue
                yield Row(index, values) if isinstance(values, dict) else Row(index, {}, problem="not a JSON object")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{location} is not readable as UTF-8 JSON Lines: {first_line(error)}") from None

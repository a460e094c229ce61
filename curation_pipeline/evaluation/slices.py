"""Dividing judgements into slices by a column of the feedback, for the setting `evaluation.by`."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.evaluation.headlines import Row
from curation_pipeline.feedback.cells import normalise_name, values_by_image
from curation_pipeline.feedback.stored import Judgements

_MAX_SLICES = 100


class Slicer:
    """Groups judgements by their value in a column of the user's files, or by `prompt`, `rater` or `folder`."""

    def __init__(self, judgements: Judgements, notes: set[str]) -> None:
        """`notes` gets a sentence for the user if a column has too many values to show."""
        self._judgements = judgements
        self._notes = notes
        self._known_columns: set[str] = set()

    def slices(self, table_rows: np.ndarray, column: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yields each value of the column in sorted order, with a boolean mask [n] of the judgements that have it.

        `table_rows` [n] are rows of the table `judgements`.
        """
        values = []
        for record in self._records(table_rows):
            self._known_columns.update(record)
            values.append(_slice_name(record, normalise_name(column)))
        counts = Counter(value for value in values if value is not None)
        if len(counts) > _MAX_SLICES:
            self._notes.add(f"'{column}' has over {_MAX_SLICES} values; the commonest are shown.")
        value_of_row = np.array(values, object)
        for value in sorted(value for value, _ in counts.most_common(_MAX_SLICES)):
            yield value, value_of_row == value

    def require_columns(self, columns: Sequence[str], figures: Sequence[Row]) -> None:
        """Raises ConfigError for the first of the `columns` by which none of the `figures` is broken down.

        `figures` are rows of the table `evaluation`, whose `by` names the column. Nothing is checked until `slices` has
        read some judgement.
        """
        if not self._known_columns:
            return
        for column in columns:
            if not any(row["by"] == column for row in figures):
                hint = did_you_mean(column, self._known_columns)
                raise ConfigError(f"evaluation.by: the feedback has no column '{column}'. {hint}")

    def _records(self, table_rows: np.ndarray) -> Iterator[dict[str, Any]]:
        """Yields each judgement's cells. A column of the user's own takes the place of a built-in one of its name."""
        users_cells = self._judgements.records(table_rows)
        built_in_cells = self._judgements.table(["prompt", "rater"]).take(table_rows).to_pylist()
        image_paths = self._judgements.detail("paths").take(table_rows).to_pylist()
        for cells, built_in, paths in zip(users_cells, built_in_cells, image_paths, strict=True):
            folders = [posixpath.dirname(path) or "." for path in paths]
            yield built_in | {"folder": folders} | cells


def _slice_name(record: dict[str, Any], column: str) -> str | None:
    """Returns a record's value in the column, or None if it has no such column.

    A value for each image, as in `generator_a` and `generator_b`, gives "x vs y".
    """
    values = values_by_image(record, column)
    if values is None:
        return None
    return " vs ".join(sorted(value or "(empty)" for value in values))

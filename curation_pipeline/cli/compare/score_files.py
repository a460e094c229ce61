"""Another tool's scores, read from a table with a row for each image.

An *aspect* is what is judged, such as quality, and an *item* is an image under a prompt or none. A column's *normal
name* is its header in lower case, with underscores for spaces.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.scorers import Scorer
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.errors import InputError, Rejected, did_you_mean
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.cells import Cells, detect_decimal_mark, normalise_name
from curation_pipeline.feedback.names.keys import name_key
from curation_pipeline.feedback.readers.base import TableRow
from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.reward.tasks.items import Items

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_UNNAMED_ASPECT = ""
_IMAGE_COLUMNS = ("image", "path", "image_path", "file", "file_name", "filename", "img", "name", "image_id")
_SCORE_COLUMNS = ("score", "reward")


class _ListedScore(NamedTuple):
    value: float
    prompt: str | None
    where: str  # in the file, such as "line 12"


class FileScorer(Scorer):
    """A table of scores, whose rows are matched to the project's images by name as those of feedback are.

    Optional columns `prompt` and `aspect` tell apart several scores of one image.
    """

    def __init__(self, name: str, path: Path, column: str, project: ProjectData) -> None:
        """Reads the table, and raises InputError if it has no scores for the project's images.

        Args:
            name: What to call it in the output.
            path: The file.
            column: The column of scores, or "" to guess it. A minus before it says that lower is better.
            project: Has the images that the table names.
        """
        self.name = name
        self._path = path
        self._lower_is_better = column.startswith("-")
        wanted_column = normalise_name(column.removeprefix("-"))
        score_columns = [wanted_column] if wanted_column else _SCORE_COLUMNS
        self._table = read_table(str(path.absolute()), str(path), [*_IMAGE_COLUMNS, *score_columns, "prompt", "aspect"])
        self._column_by_normal_name = {normalise_name(column): column for column in self._table.columns}
        self._image_column = self._find_image_column()
        self._score_column = self._find_score_column(wanted_column)
        # By aspect, and then by the image's id.
        self._scores: dict[str, dict[str, list[_ListedScore]]] = defaultdict(lambda: defaultdict(list))
        self._unmatched_rows: list[str] = []  # where each is, and why it names no image
        self._match_rows_to_images(project)

    @property
    def aspects(self) -> Sequence[str]:
        """The values of the column `aspect`. Rows without one count under the empty name."""
        return list(self._scores)

    def notes(self) -> Iterator[str]:
        """Yields a note if some rows name no image of the project."""
        if self._unmatched_rows:
            rows = counted(len(self._unmatched_rows), "row")
            yield f"{self._path} has {rows} without an image of this project. The first is {self._unmatched_rows[0]}."

    def scores_and_novelty(self, project: ProjectData, items: Items, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the listed score [items] of each image under its prompt, or NaN, and a novelty that is all NaN."""
        scores = []
        for image_id, prompt_index in zip(unpack_ids(items.image_ids), items.prompt.tolist(), strict=True):
            prompt = items.prompts[prompt_index] if prompt_index >= 0 else None
            scores.append(self._score_under(prompt, self._scores[aspect].get(image_id, [])))
        return np.array(scores, float), np.full(len(items), np.nan)

    def _score_under(self, prompt: str | None, listed: Sequence[_ListedScore]) -> float:
        """Returns the one of an image's listed scores that applies under a prompt, with higher for better, or NaN.

        A score under the same prompt comes first, and then one under none. With no prompt to match, any will do.
        It raises InputError if several apply and they differ.
        """
        applicable = [score for score in listed if score.prompt == prompt]
        if not applicable:
            applicable = [score for score in listed if not prompt or not score.prompt]
        if not applicable:
            return np.nan
        first = applicable[0]
        for other in applicable:
            if not np.isclose(other.value, first.value, rtol=1e-3, atol=1e-5):
                raise InputError(
                    f"{self._path}: {first.where} and {other.where} give the same picture different scores. "
                    "Keep one of them, or tell them apart with a column 'prompt' or 'aspect'."
                )
        return -first.value if self._lower_is_better else first.value

    def _find_image_column(self) -> str:
        """Returns the first column with a usual name for images, or else the only one that the reader took for them."""
        for name in _IMAGE_COLUMNS:
            if name in self._column_by_normal_name:
                return self._column_by_normal_name[name]
        guessed_columns = self._table.image_columns or ()
        if len(guessed_columns) == 1:
            return guessed_columns[0]
        raise InputError(
            f"{self._path} has no column that names the images. Give it a header, and call that column 'image'."
        )

    def _find_score_column(self, wanted: str) -> str:
        """Returns the wanted column, or else the one named `score` or `reward`, or else the only one left."""
        columns = self._column_by_normal_name
        if wanted:
            if wanted not in columns:
                raise InputError(f"{self._path} has no column '{wanted}'. {did_you_mean(wanted, columns)}")
            return columns[wanted]
        candidates = [name for name in _SCORE_COLUMNS if name in columns]
        if not candidates:
            other_uses = (*_IMAGE_COLUMNS, self._image_column, "prompt", "aspect")
            candidates = [name for name in columns if name not in other_uses]
        if len(candidates) != 1:
            raise InputError(
                f"It is not clear which column of {self._path} has the scores. Write FILE:COLUMN. "
                f"Its columns are: {', '.join(self._table.columns)}."
            )
        return columns[candidates[0]]

    def _match_rows_to_images(self, project: ProjectData) -> None:
        """Fills `_scores` with each row's score, and `_unmatched_rows` with the rows that name no image.

        Rows without a score are skipped. It raises InputError if no row has a score, or none names an image of the
        project.
        """
        rows = []
        values = []
        for row in self._table.rows:
            value = self._read_score(row)
            if value is not None:
                rows.append(row)
                values.append(value)
        if not rows:
            raise InputError(f"{self._path} has no scores in its column '{self._score_column}'.")

        names = pa.array([name_key(row.values.get(self._image_column)) for row in rows], pa.string())
        table_folder = self._path.absolute().parent.as_posix()
        matches = project.image_finder.find(names, pa.repeat(table_folder, len(rows)))
        image_ids = project.image_finder.describe(matches)["image_id"].to_pylist()
        for row, value, image_id, problem in zip(rows, values, image_ids, matches.problems.to_pylist(), strict=True):
            if image_id is None:
                self._unmatched_rows.append(f"{row.where}: {problem}")
            else:
                aspect = self._read_text(row, "aspect") or _UNNAMED_ASPECT
                self._scores[aspect][image_id].append(_ListedScore(value, self._read_text(row, "prompt"), row.where))
        if not self._scores:
            raise InputError(f"{self._path} names none of this project's images. See {self._unmatched_rows[0]}.")

    @cached_property
    def _decimal_mark(self) -> str | None:
        written_scores = (row.values.get(self._score_column) for row in self._table.rows)
        return detect_decimal_mark(written_scores, self._table.delimiter)

    def _read_score(self, row: TableRow) -> float | None:
        """Returns a row's score, or None if that cell is empty. A broken row, or a score that is no number, raises."""
        cells = Cells(row.values, self._decimal_mark)
        try:
            if row.problem:
                raise Rejected(row.problem)
            return cells.number(self._score_column) if cells.has(self._score_column) else None
        except Rejected as problem:
            raise InputError(f"{self._path}, {row.where}: {problem}.") from None

    def _read_text(self, row: TableRow, normal_name: str) -> str | None:
        """Returns a row's text in an optional column, or None if the cell is empty or the table lacks the column."""
        value = row.values.get(self._column_by_normal_name.get(normal_name, ""))
        return None if is_empty(value) else as_text(value)

"""Another scorer's scores, from a table with a row for each image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.scorers import Scorer
from curation_pipeline.core.errors import InputError, Rejected, did_you_mean
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.cells import Cells, detect_decimal_mark, normalise_name
from curation_pipeline.feedback.names.lookup import name_key
from curation_pipeline.feedback.readers.base import TableRow
from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.reward.tasks.items import Items

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
ANY_ASPECT = ""
_IMAGE_COLUMNS = ("image", "path", "image_path", "file", "file_name", "filename", "img", "name", "image_id")
_SCORE_COLUMNS = ("score", "reward")


class _Score(NamedTuple):
    value: float
    prompt: str | None
    where: str


class ScoreFile(Scorer):
    def __init__(self, name: str, path: Path, column: str, study: ProjectData) -> None:
        """`column` may be empty. A minus before it says that lower is better."""
        self.name, self._path, self._sign = name, path, -1 if column.startswith("-") else 1
        wanted = normalise_name(column.removeprefix("-"))
        expected = [*_IMAGE_COLUMNS, *([wanted] if wanted else _SCORE_COLUMNS), "prompt", "aspect"]
        self._table = read_table(str(path.absolute()), str(path), expected)
        self._columns = {normalise_name(own): own for own in self._table.columns}
        self._image = self._image_column()
        self._score = self._score_column(wanted)
        self._scores: dict[str, dict[str, list[_Score]]] = defaultdict(lambda: defaultdict(list))  # by aspect and id
        self._unmatched: list[str] = []
        self._match(study)

    @property
    def aspects(self) -> Sequence[str]:
        return list(self._scores)

    def notes(self) -> Iterator[str]:
        if self._unmatched:
            rows = counted(len(self._unmatched), "row")
            yield f"{self._path} has {rows} without an image of this project. The first is {self._unmatched[0]}."

    def scores(self, study: ProjectData, items: Items, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        prompts = (items.prompts[index] if index >= 0 else None for index in items.prompt.tolist())
        listed = (self._scores[aspect].get(image, []) for image in unpack_ids(items.image_ids))
        return np.array(list(map(self._one_of, listed, prompts)), float), np.full(len(items), np.nan)

    def _one_of(self, scores: Sequence[_Score], prompt: str | None) -> float:
        """An image's score under the prompt, or else under none. An item without a prompt takes any."""
        fitting = [own for own in scores if own.prompt == prompt] or [s for s in scores if not (prompt and s.prompt)]
        for other in fitting:
            if not np.isclose(other.value, fitting[0].value, rtol=1e-3, atol=1e-5):
                raise InputError(
                    f"{self._path}: {fitting[0].where} and {other.where} give the same picture different scores. "
                    "Keep one of them, or tell them apart with a column 'prompt' or 'aspect'."
                )
        return self._sign * fitting[0].value if fitting else np.nan

    def _image_column(self) -> str:
        if found := next((self._columns[name] for name in _IMAGE_COLUMNS if name in self._columns), None):
            return found
        if len(unnamed := self._table.image_columns or ()) == 1:
            return unnamed[0]
        raise InputError(
            f"{self._path} has no column that names the images. Give it a header, and call that column 'image'."
        )

    def _score_column(self, wanted: str) -> str:
        if wanted and wanted not in self._columns:
            raise InputError(f"{self._path} has no column '{wanted}'. {did_you_mean(wanted, self._columns)}")
        named = [wanted] if wanted else [name for name in _SCORE_COLUMNS if name in self._columns]
        others = [name for name in self._columns if name not in (*_IMAGE_COLUMNS, self._image, "prompt", "aspect")]
        if len(found := named or others) != 1:
            listed = f" Its columns are: {', '.join(self._table.columns)}."
            raise InputError(f"It is not clear which column of {self._path} has the scores. Write FILE:COLUMN.{listed}")
        return self._columns[found[0]]

    @cached_property
    def _mark(self) -> str | None:
        return detect_decimal_mark((row.values.get(self._score) for row in self._table.rows), self._table.delimiter)

    def _value(self, row: TableRow) -> float | None:
        cells = Cells(row.values, self._mark)
        try:
            if row.problem:
                raise Rejected(row.problem)
            return cells.number(self._score) if cells.has(self._score) else None
        except Rejected as problem:
            raise InputError(f"{self._path}, {row.where}: {problem}.") from None

    def _match(self, study: ProjectData) -> None:
        rows = [(row, value) for row in self._table.rows if (value := self._value(row)) is not None]
        if not rows:
            raise InputError(f"{self._path} has no scores in its column '{self._score}'.")
        keys = pa.array([name_key(row.values.get(self._image)) for row, _ in rows], pa.string())
        found = study.names.find(keys, pa.repeat(self._path.absolute().parent.as_posix(), len(rows)))
        ids = study.names.describe(found)["image_id"].to_pylist()
        for (row, value), image, problem in zip(rows, ids, found.problems.to_pylist(), strict=True):
            if image is None:
                self._unmatched.append(f"{row.where}: {problem}")
            else:
                score = _Score(value, self._text(row, "prompt"), row.where)
                self._scores[self._text(row, "aspect") or ANY_ASPECT][image].append(score)
        if not self._scores:
            raise InputError(f"{self._path} names none of this project's images. See {self._unmatched[0]}.")

    def _text(self, row: TableRow, column: str) -> str | None:
        value = row.values.get(self._columns.get(column, ""))
        return None if is_empty(value) else as_text(value)

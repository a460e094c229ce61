"""Rows of the `evaluation` table."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.errors import ConfigError, suggest
from curation_pipeline.feedback.cells import as_text, is_empty, normal_name
from curation_pipeline.feedback.formats.base import OTHER_ANSWERS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits import TEST, VAL
from curation_pipeline.reward.agreement import between_raters
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.metrics import Figure, bootstrap, by_source, mean_metrics
from curation_pipeline.reward.retrieval import retrieval_figures
from curation_pipeline.reward.tasks import Task
from curation_pipeline.stages.checkpoint_vectors import vectors_for_rows
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.review_queue import DUPLICATES_TABLE
from curation_pipeline.store.vectors import pack_ids
from curation_pipeline.store.workdir import Output

Row = dict[str, Any]
SEEN_IMAGES = "tests unseen votes on seen images"
_MOST_SLICES = 100
_SLICE_RESAMPLES = 100
_PAIR_SUFFIXES = (("_a", "_b"), ("_0", "_1"), ("_1", "_2"), ("1", "2"))


class Evaluator:
    def __init__(self, learning: Learning, review_queue: Output) -> None:
        self._learning = learning
        self._bench, self._settings = learning.bench, learning.run.config.evaluation
        self._seen_images = learning.judgements.metadata["splits_share_images"]
        leaked = review_queue.table(DUPLICATES_TABLE).filter(pc.field("leaked"))
        self._leaked_ids = pack_ids(leaked["image_id"].to_pylist())
        self._columns_seen: set[str] = set()
        self.notes: set[str] = set()
        if self._seen_images:
            self.notes.add(f"Too many images are in more than one split to set them aside, so this {SEEN_IMAGES}.")

    def held_out(self, task: Task) -> np.ndarray:
        return np.sort(np.concatenate([task.rows_of(VAL), task.rows_of(TEST)]))

    def of_checkpoint(self, checkpoint: Checkpoint, folder: Path, by: Sequence[str] = ()) -> list[Row]:
        held_out, found = [(task, self.held_out(task)) for task in self._bench.tasks], list[Row]()
        embeddings = vectors_for_rows(self._learning, checkpoint, folder, "evaluation", held_out)
        for task, rows in held_out:
            outputs = checkpoint.predict(task, embeddings, rows)
            if outputs is None:
                self.notes.add(f"'{task.name}' has no training judgements, so it has no head to evaluate.")
            else:
                found += self.of_outputs("checkpoint", task, [outputs], by)
        for column in by:
            if self._columns_seen and not any(row["by"] == column for row in found):
                raise ConfigError(
                    f"evaluation.by: the feedback has no column '{column}'. {suggest(column, self._columns_seen)}"
                )
        return found

    def of_outputs(self, arm: str, task: Task, runs: Sequence[np.ndarray], by: Sequence[str] = ()) -> Iterator[Row]:
        leaks = np.logical_or.reduceat(np.isin(task.items.image_ids, self._leaked_ids)[task.item], task.offsets[:-1])
        for split in (VAL, TEST):
            for source, rows in by_source(task, task.rows_of(split)):
                protocol = task.sources[source].kind.protocol + (f"; {SEEN_IMAGES}" if self._seen_images else "")
                leaked = int(leaks[rows].sum())
                if leaked == len(rows):
                    protocol += "; every row has a near-duplicate in training, so all are kept"
                    self.notes.add(
                        "In some splits every row has a near-duplicate in training; they are kept, and may flatter."
                    )
                else:
                    rows = rows[~leaks[rows]]
                common = self._common(arm, split, task, source) | {"leaked": leaked, "protocol": protocol}
                figures = bootstrap(mean_metrics(task, rows, runs), task.group[rows], self._settings.bootstrap)
                yield from _rows(common, figures)
                for column in by:
                    for value, own in self._slices(task, rows, column):
                        resamples = min(self._settings.bootstrap, _SLICE_RESAMPLES)
                        figures = bootstrap(mean_metrics(task, own, runs), task.group[own], resamples)
                        yield from _rows(common | {"by": column, "slice": value, "leaked": None}, figures)

    def of_raters(self, task: Task) -> Iterator[Row]:
        answers = self._bench.detail(OTHER_ANSWERS).take(task.table_rows)
        listed = answers.to_pylist() if len(pc.list_flatten(answers)) else []
        rows, agreements = between_raters(task, self._bench.raters(task)[0], listed)
        for source in np.unique(task.source[rows]):
            own = task.source[rows] == source
            figures = bootstrap(
                partial(_mean_agreement, agreements[own]), task.group[rows[own]], self._settings.bootstrap
            )
            protocol = "the mean over meetings of two raters on the same images and prompt"
            yield from _rows(self._common("raters", "all", task, source) | {"protocol": protocol}, figures)

    def of_retrieval(self) -> Iterator[Row]:
        """Once for all aspects, since it measures the encoder."""
        task = max((t for t in self._bench.tasks if t.head == SCORE), key=lambda t: len(t.items.prompts), default=None)
        if task is None or not self._bench.prompts or self._bench.embeddings is None:
            return
        protocol = "the encoder's cosine, among the split's own images and prompts; ties count against the match"
        for split in (VAL, TEST):
            among = np.unique(task.item[task.entries_of(task.rows_of(split))])
            figures = retrieval_figures(self._bench.embeddings, task.items, among, self._settings.bootstrap)
            yield from _rows(
                {"arm": "encoder", "split": split, "aspect": task.aspect, "kind": "retrieval", "protocol": protocol},
                figures,
            )

    def _common(self, arm: str, split: str, task: Task, source: int) -> Row:
        origin = task.sources[source]
        return {"arm": arm, "split": split, "aspect": task.aspect, "kind": origin.kind.name, "source": origin.name}

    def _slices(self, task: Task, rows: np.ndarray, column: str) -> Iterator[tuple[str, np.ndarray]]:
        table_rows, values = task.table_rows[rows], []
        own = self._bench.table.select(["prompt", "rater"]).take(table_rows).to_pylist()
        paths = self._bench.detail("paths").take(table_rows).to_pylist()
        for record, roles, names in zip(self._bench.records(table_rows), own, paths, strict=True):
            record = roles | {"folder": [posixpath.dirname(name) or "." for name in names]} | record
            self._columns_seen |= set(record)
            values.append(_slice_name(record, normal_name(column)))
        counts = Counter(value for value in values if value is not None)
        if len(counts) > _MOST_SLICES:
            self.notes.add(f"'{column}' has over {_MOST_SLICES} values; the commonest are shown.")
        by_row = np.array(values, object)
        return ((value, rows[by_row == value]) for value in sorted(dict(counts.most_common(_MOST_SLICES))))


def _mean_agreement(agreements: np.ndarray, positions: np.ndarray) -> dict[str, float]:
    return {"agreement": float(agreements[positions].mean())}


def _slice_name(record: Row, column: str) -> str | None:
    """A value for each image, as in `generator_a` and `generator_b`, gives "x vs y"."""
    pairs = (
        [record[column + a], record[column + b]] for a, b in _PAIR_SUFFIXES if {column + a, column + b} <= set(record)
    )
    value = record[column] if column in record else next(pairs, None)
    if value is None and column not in record:
        return None
    names = ("(empty)" if is_empty(item) else as_text(item) for item in (value if isinstance(value, list) else [value]))
    return " vs ".join(sorted(names))


def _rows(common: Row, figures: Iterable[Figure]) -> Iterator[Row]:
    return ({"by": None, "slice": None} | common | figure._asdict() for figure in figures)

"""All that the app knows of one aspect at one moment: results, features, answers and the heads fitted to them."""

from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.columns import (
    CHECKPOINT_SCORE,
    FROM_LABELLED,
    Columns,
    first_of_each,
    over_each,
    stored_columns,
)
from curation_pipeline.app.fitting import CLASSES, ByWay, Fit
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.taste.curve import Curve, learning_curve
from curation_pipeline.app.taste.features import ImageFeatures, positions_in
from curation_pipeline.core.errors import Rejected, did_you_mean
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.versions import picture_numbers


@dataclass(frozen=True)
class RunSnapshot:
    """What changes only with a run."""

    results: PipelineResults
    features: ImageFeatures | None = None
    _stored: dict[str, Columns] = field(default_factory=dict)

    @cached_property
    def row_of_image(self) -> np.ndarray:
        """Its row in the features, or -1."""
        return positions_in(self.features.ids if self.features else self.results.ids[:0], self.results.ids)

    @cached_property
    def image_of_row(self) -> np.ndarray:
        return positions_in(self.results.ids, self.features.ids if self.features else self.results.ids[:0])

    @cached_property
    def picture_of_row(self) -> np.ndarray:
        """For each row of the features, a number that the versions of one picture share once a run has found them."""
        ids = self.features.ids if self.features else self.results.ids[:0]
        return picture_numbers(ids, self.results.table("image_issues"))

    def by_file(self, by_row: np.ndarray | pa.Array) -> pa.Array:
        rows = self.row_of_image[self.results.image_of_file]
        return pa.array(by_row).take(pa.array(rows, mask=rows < 0))

    def stored(self, aspect: str) -> Columns:
        if aspect not in self._stored:
            self._stored[aspect] = stored_columns(self.results, aspect)
        return self._stored[aspect]


@dataclass(frozen=True, eq=False)
class AspectSnapshot:
    ground: RunSnapshot
    aspect: str
    version: int = 0
    answers: ByWay = field(default_factory=dict)
    score: Fit | None = None
    classes: Fit | None = None
    scored_by: str = ""

    @cached_property
    def score_curve(self) -> Curve | None:
        return self._curve_of(self.score)

    @cached_property
    def class_curve(self) -> Curve | None:
        return self._curve_of(self.classes)

    def _curve_of(self, fit: Fit | None) -> Curve | None:
        return learning_curve(fit.head, fit.lessons, self.ground.picture_of_row) if fit else None

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise Rejected(f"There is no column '{name}'. {did_you_mean(name, self.columns)}")
        return self.columns[name]()

    @cached_property
    def columns(self) -> Columns:
        ground, own = self.ground, Columns()
        stored = ground.stored(self.aspect)
        if self.score:
            own["score"] = partial(ground.by_file, self.score.scores.astype(float))
        elif CHECKPOINT_SCORE in stored:
            own["score"] = stored[CHECKPOINT_SCORE]
        for way, name in (("stars", "stars"), ("likes", "liked"), (CLASSES, "your class")):
            if self.answers.get(way):
                own[name] = partial(self._given, way)
        if self.classes:
            own["predicted class"] = partial(
                ground.by_file, pa.array(self.classes.classes).take(self.classes.head.outputs.argmax(1))
            )
        if (features := ground.features) and len(self._labelled_rows):
            own[FROM_LABELLED] = lambda: ground.by_file(features.novelty(self._labelled_rows))
        return {name: cache(column) for name, column in own.items()} | {
            name: column for name, column in stored.items() if name not in own
        }

    def _given(self, way: str) -> Column:
        answers = self.answers[way][::-1]
        ids = pa.array([answer.images[0] for answer in answers])
        if way == CLASSES:
            return first_of_each(self.ground.results, ids, pa.array([answer.label.text for answer in answers]))
        return over_each(self.ground.results, ids, pa.array([answer.label.target[0] for answer in answers]), "mean")

    @cached_property
    def _labelled_rows(self) -> np.ndarray:
        results = self.ground.results
        images = results.images([image for own in self.answers.values() for answer in own for image in answer.images])
        if results.judgements:
            judged = results.judgements["image_ids"].filter(pc.equal(results.judgements["aspect"], self.aspect))
            images = np.r_[images, results.images(pc.list_flatten(judged).unique())]
        rows = np.unique(self.ground.row_of_image[images[images >= 0]])
        return rows[rows >= 0]

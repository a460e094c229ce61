"""What the app knows at one moment: of the pipeline's last run, and of one aspect with its answers.

A snapshot is replaced whole and never changed, so a request sees one consistent state while other threads move on.
An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes. The
*quick models* are those that the app fits itself after every answer. Three kinds of index meet here:

    file          a row of `PipelineResults.files`
    image         a distinct image, of which identical files are copies
    feature row   an image that is embedded, as a position in `ImageFeatures`
"""

from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.app.answer_columns import answer_columns, flag_column
from curation_pipeline.app.columns import CHECKPOINT_SCORE, LazyColumns, stored_columns
from curation_pipeline.app.fitting import ClassFit, ScoreFit
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.reviewed_answers import AnswersByWay
from curation_pipeline.app.taste.curve import LearningCurve, learning_curve
from curation_pipeline.app.taste.features import ImageFeatures, positions_in
from curation_pipeline.errors import Rejected, did_you_mean
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.arrays import Column
from curation_pipeline.feedback.versions import picture_numbers

DISTANCE_FROM_LABELLED = "distance from labelled"


@dataclass(frozen=True)
class RunSnapshot:
    """What changes only with a run of the pipeline: its results, and the features of the images embedded so far."""

    results: PipelineResults
    features: ImageFeatures | None = None
    _columns_by_aspect: dict[str, LazyColumns] = field(default_factory=dict)

    @cached_property
    def feature_row_of_image(self) -> np.ndarray:
        """[images]: each one's row in the features, or -1 if it is not embedded."""
        return positions_in(self._embedded_ids, self.results.image_ids)

    @cached_property
    def is_embedded(self) -> np.ndarray:
        """[images]: whether each one has features."""
        return self.feature_row_of_image >= 0

    @cached_property
    def image_of_feature_row(self) -> np.ndarray:
        """[feature rows]: the image that each is of, or -1 if that has left the project."""
        return positions_in(self.results.image_ids, self._embedded_ids)

    @cached_property
    def picture_of_feature_row(self) -> np.ndarray:
        """[feature rows]: a number that the copies and crops of one picture share, once a run has found them."""
        return picture_numbers(self._embedded_ids, self.results.table("image_issues"))

    def by_file(self, values: np.ndarray | pa.Array) -> pa.Array:
        """Turns a value for each feature row into one for each file, with null for a file that is not embedded."""
        rows = self.feature_row_of_image[self.results.image_of_file]
        return pa.array(values).take(pa.array(rows, mask=rows < 0))

    def stored_columns(self, aspect: str) -> LazyColumns:
        """Returns the grid's columns that come from the run's outputs, as they are named under this aspect."""
        if aspect not in self._columns_by_aspect:
            self._columns_by_aspect[aspect] = stored_columns(self.results, aspect)
        return self._columns_by_aspect[aspect]

    @property
    def _embedded_ids(self) -> np.ndarray:
        return self.features.ids if self.features else self.results.image_ids[:0]


@dataclass(frozen=True, eq=False)
class AspectSnapshot:
    """All that is known of one aspect: the last run, the app's answers, and the quick models fitted to those.

    Attributes:
        run: The pipeline's results and the images' features.
        aspect: What is being judged.
        version: A number that no other snapshot has, by which the page notices a change. It is 0 before the first fit.
        answers: Those given in the app, by the way of labelling, with review decisions applied.
        score: The model of how good an image is, if there is one yet.
        classes: The model of an image's class, if there is one yet.
        prior_names: The scores that `score` started from, in words for the user.
    """

    run: RunSnapshot
    aspect: str
    version: int = 0
    answers: AnswersByWay = field(default_factory=dict)
    score: ScoreFit | None = None
    classes: ClassFit | None = None
    prior_names: tuple[str, ...] = ()

    @property
    def results(self) -> PipelineResults:
        """The outputs of the pipeline's last run."""
        return self.run.results

    @property
    def score_is_in_stars(self) -> bool:
        """Whether the app has a score of its own that is on the scale of the user's stars."""
        return self.score is not None and self.score.in_stars

    @cached_property
    def score_origin(self) -> str:
        """What the column `score` comes from, as in "30 answers and your words", or "" if there is no such column."""
        if not self.score:
            return "the checkpoint" if "score" in self.columns else ""
        answer_count = self.score.rows.answer_count
        origins = [counted(answer_count, "answer")] if answer_count else []
        return " and ".join([*origins, *self.prior_names])

    @cached_property
    def score_curve(self) -> LearningCurve | None:
        """The learning curve of the score, or None while there are too few answers."""
        return self._curve_of(self.score)

    @cached_property
    def class_curve(self) -> LearningCurve | None:
        """The learning curve of the classes, or None while there are too few answers."""
        return self._curve_of(self.classes)

    def column(self, name: str) -> Column:
        """Returns one of the grid's columns, with a value for each file. An unknown name raises Rejected."""
        if name not in self.columns:
            raise Rejected(f"There is no column '{name}'. {did_you_mean(name, self.columns)}")
        return self.columns[name]()

    @cached_property
    def columns(self) -> LazyColumns:
        """A function for each of the grid's columns, which works it out once: first the app's, and then the run's."""
        stored = self.run.stored_columns(self.aspect)
        columns: LazyColumns = {}
        if self.score:
            columns["score"] = partial(self.run.by_file, self.score.scores.astype(float))
        elif CHECKPOINT_SCORE in stored:
            columns["score"] = stored[CHECKPOINT_SCORE]
        columns |= answer_columns(self.results, self.answers)
        if self.classes:
            likeliest_classes = pa.array(self.classes.classes).take(self.classes.head.outputs.argmax(1))
            columns["predicted class"] = partial(self.run.by_file, likeliest_classes)
        if len(self._labelled_feature_rows):
            columns[DISTANCE_FROM_LABELLED] = self._distance_from_labelled

        columns = {name: cache(column) for name, column in columns.items()}
        columns["flag"] = partial(flag_column, self.results)
        for name, column in stored.items():
            columns.setdefault(name, column)
        return columns

    def _curve_of(self, fit: ScoreFit | ClassFit | None) -> LearningCurve | None:
        return learning_curve(fit.head, fit.rows, self.run.picture_of_feature_row) if fit else None

    def _distance_from_labelled(self) -> Column:
        """Returns for each file, from 0 to 100, the percentile of its distance to the nearest labelled image."""
        assert self.run.features is not None, "some labelled images have feature rows"
        return self.run.by_file(self.run.features.distance_percentiles(self._labelled_feature_rows))

    @cached_property
    def _labelled_feature_rows(self) -> np.ndarray:
        """The distinct feature rows of the images with a label for this aspect, from the app or the user's files."""
        if self.run.features is None:
            return np.zeros(0, int)
        answers = [answer for answers_of_way in self.answers.values() for answer in answers_of_way]
        images = self.results.images_with([image_id for answer in answers for image_id in answer.images])
        judgements = self.results.judgements
        if judgements:
            judged_ids = judgements["image_ids"].filter(pc.equal(judgements["aspect"], self.aspect))
            images = np.concatenate([images, self.results.images_with(pc.list_flatten(judged_ids).unique())])
        rows = np.unique(self.run.feature_row_of_image[images[images >= 0]])
        return rows[rows >= 0]

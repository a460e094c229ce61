"""What the app knows at one moment of one aspect: the last run, the answers, and the score that follows from both.

A snapshot is replaced whole and never changed, so a request sees one consistent state while other threads move on.
An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs, choices or classes. A *file*
is a row of `PipelineResults.files`, and a *feature row* is an embedded image's position in `ImageFeatures`.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.answer_columns import answer_columns, flag_column
from curation_pipeline.app.columns import PREDICTED_CLASS, SCORE, LazyColumns
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.reviewed_answers import AnswersByWay
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.scoring.live_fit import LiveFit
from curation_pipeline.app.scoring.shown import HeadState, ScoreSource, ShownScore
from curation_pipeline.errors import Rejected, did_you_mean
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.arrays import Column

DISTANCE_FROM_LABELLED = "distance from labelled"


@dataclass(frozen=True, eq=False)
class AspectSnapshot:
    """All that is known of one aspect: the last run, the app's answers, and the heads that those teach.

    Attributes:
        run: The pipeline's results and the images' features.
        aspect: What is being judged.
        version: A number that no other snapshot has, by which the page notices a change. It is 0 before the first fit.
        answers: Those given in the app, by the way of labelling, with review decisions applied.
        score_head: The head that says how good an image is. None until images are embedded.
        class_head: The head that gives an image's class. None until then too.
    """

    run: RunSnapshot
    aspect: str
    version: int = 0
    answers: AnswersByWay = field(default_factory=dict)
    score_head: HeadState | None = None
    class_head: HeadState | None = None

    @property
    def results(self) -> PipelineResults:
        """The outputs of the pipeline's last run."""
        return self.run.results

    @property
    def score(self) -> LiveFit | None:
        """The head on the app's ratings and comparisons alone, if there are any. The grid need not show it."""
        return self.score_head.fit if self.score_head else None

    @property
    def classes(self) -> LiveFit | None:
        """The head on the app's classes alone, if there are two or more."""
        fit = self.class_head.fit if self.class_head else None
        return fit if fit and len(fit.learner.task.classes) > 1 else None

    @property
    def score_source(self) -> ScoreSource:
        """What the column `score` is, and so whether `curation score` gives the same numbers."""
        return self._shown_score.source

    @property
    def score_is_rating(self) -> bool:
        """Whether the column `score` is on a rating scale, such as that of the stars or of a label file."""
        if self._shown_score.is_stored:
            return self.aspect in self.results.outputs["image_scores"].metadata.get("rated", [])
        return bool(self.score_source) and self.score is not None and self.score.is_rating

    @property
    def score_is_in_stars(self) -> bool:
        """Whether the column `score` is on the scale of the stars that were given in the app."""
        if not (self.score_head and self.score and self.score.in_stars and self.score_is_rating):
            return False
        return not (self._shown_score.is_stored and self.score_head.has_label_files)

    @property
    def uses_words(self) -> bool:
        """Whether the user's words have a part in the score. They have none where label files give most labels."""
        return self.score_head is None or self.score_head.uses_words

    @cached_property
    def score_origin(self) -> str:
        """What the column `score` comes from, as in "30 answers and your words", or "" if there is no such column."""
        if not self.score_source:
            return ""
        if self.score_source == ScoreSource.WORDS:
            return "your words"
        head = self.score_head
        is_stored = self._shown_score.is_stored
        if not (head and head.fit) or (is_stored and not head.follows_answers):
            return "the checkpoint"
        answers = counted(head.fit.answer_count, "answer")
        if is_stored and head.has_label_files:
            return f"{answers} and your label files"
        return answers if head.features.words_column is None else f"{answers} and your words"

    @cached_property
    def standard_scores(self) -> np.ndarray | None:
        """[feature rows]: the column `score` with mean 0 and deviation 1, and 0 for no value. None without a score."""
        if self._shown_score.by_file is None:
            return None
        scores = self.run.by_feature_row(self._shown_score.by_file).to_numpy(zero_copy_only=False)
        if np.isnan(scores).all():
            return None
        return np.nan_to_num((scores - np.nanmean(scores)) / max(np.nanstd(scores), 1e-6))

    def column(self, name: str) -> Column:
        """Returns one of the grid's columns, with a value for each file. An unknown name raises Rejected."""
        if name not in self.columns:
            raise Rejected(f"There is no column '{name}'. {did_you_mean(name, self.columns)}")
        return self.columns[name]()

    @cached_property
    def columns(self) -> LazyColumns:
        """A function for each of the grid's columns, which works it out once: first the app's, and then the run's."""
        columns: LazyColumns = {}
        if (scores := self._shown_score.by_file) is not None:
            columns[SCORE] = lambda: scores
        columns |= answer_columns(self.results, self.answers)
        if (predicted_classes := self._predicted_classes) is not None:
            columns[PREDICTED_CLASS] = lambda: predicted_classes
        if len(self._labelled_feature_rows):
            columns[DISTANCE_FROM_LABELLED] = self._distance_from_labelled

        columns = {name: cache(column) for name, column in columns.items()}
        columns["flag"] = partial(flag_column, self.results)
        for name, column in self.run.stored_columns(self.aspect).items():
            if name not in (SCORE, PREDICTED_CLASS):
                columns.setdefault(name, column)
        return columns

    @cached_property
    def _shown_score(self) -> ShownScore:
        stored = self._stored_column(SCORE)
        if self.score_head:
            return self.score_head.score(stored)
        if stored is None:
            return ShownScore()
        # With no features, answers that the run did not read can neither be told nor taken in.
        return ShownScore(ScoreSource.ESTIMATE if self.answers else ScoreSource.CHECKPOINT, stored, is_stored=True)

    @property
    def _predicted_classes(self) -> Column | None:
        stored = self._stored_column(PREDICTED_CLASS)
        return self.class_head.predicted_classes(stored) if self.class_head else stored

    def _stored_column(self, name: str) -> Column | None:
        stored = self.run.stored_columns(self.aspect)
        return stored[name]() if name in stored else None

    def _distance_from_labelled(self) -> Column:
        """Returns for each file, from 0 to 100, the percentile of its distance to the nearest labelled image."""
        assert self.run.features is not None, "some labelled images have feature rows"
        return self.run.by_file(self.run.features.distance_percentiles(self._labelled_feature_rows))

    @cached_property
    def _labelled_feature_rows(self) -> np.ndarray:
        """The distinct feature rows of the images with a label for this aspect, from the app or the user's files."""
        answers = [answer for answers_of_way in self.answers.values() for answer in answers_of_way]
        rows = self.run.feature_rows_of([image_id for answer in answers for image_id in answer.images])
        judgements = self.results.judgements
        if judgements:
            judged_ids = judgements["image_ids"].filter(pc.equal(judgements["aspect"], self.aspect))
            rows = np.concatenate([rows, self.run.feature_rows_of(pc.list_flatten(judged_ids).unique())])
        return np.unique(rows[rows >= 0])

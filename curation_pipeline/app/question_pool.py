"""Which images a rater may be asked about. An *image* here is an index into `PipelineResults.image_ids`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.answer_columns import flag_column
from curation_pipeline.app.answers import Answer
from curation_pipeline.app.requests.questions import LabellingSetup
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.config.answers import name_key
from curation_pipeline.feedback.picks import REJECT


@dataclass(frozen=True)
class QuestionPool:
    """The images from which one rater's questions are drawn.

    Attributes:
        snapshot: What is known of the aspect.
        setup: The way of labelling, and the rater.
        answers: All answers so far in this aspect and way, by any rater.
        narrowed_to: The images to which the user has narrowed the questions, or None for all.
    """

    snapshot: AspectSnapshot
    setup: LabellingSetup
    answers: Sequence[Answer]
    narrowed_to: np.ndarray | None

    @cached_property
    def raters_questions(self) -> list[tuple[str, ...]]:
        """The ids of the images of each question that this rater has answered."""
        raters = {answer.rater for answer in self.answers}
        spellings = {rater for rater in raters if name_key(rater) == name_key(self.setup.rater)}
        return [answer.images for answer in self.answers if answer.rater in spellings]

    @cached_property
    def is_in_scope(self) -> np.ndarray:
        """[images]: whether each is to be asked about. A rejected one is not, unless the user asks for only such."""
        results = self.snapshot.results
        is_rejected_file = pc.equal(flag_column(results), REJECT).fill_null(False)
        is_rejected = np.asarray(is_rejected_file)[results.first_file_of_image]
        if self.narrowed_to is None:
            return ~is_rejected
        is_named = np.zeros_like(is_rejected)
        is_named[self.narrowed_to] = True
        is_wanted = is_named & ~is_rejected
        return is_wanted if is_wanted.any() else is_named

    @cached_property
    def is_unanswered(self) -> np.ndarray:
        """[images]: whether each is in scope, and in none of the rater's answers."""
        return self.is_in_scope & (self.count_by_image(self.raters_questions) == 0)

    @property
    def is_askable(self) -> np.ndarray:
        """[images]: whether each may be in the next question. An image is rated once, but compared with many others."""
        return self.is_unanswered if self.setup.images_per_question == 1 else self.is_in_scope

    def count_by_image(self, groups_of_ids: Iterable[Sequence[str]]) -> np.ndarray:
        """Returns [images]: how often each of the project's images is in these groups, such as questions."""
        results = self.snapshot.results
        images = results.present_images([image_id for image_ids in groups_of_ids for image_id in image_ids])
        return np.bincount(images, minlength=len(results.image_ids))

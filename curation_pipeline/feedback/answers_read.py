"""A record of the app's answers as a run read them, by which the app tells whether a stored score knows them all."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.judgements import DROPPED, JUDGEMENTS_SCHEMA, OK
from curation_pipeline.feedback.splits.assignment import TRAIN
from curation_pipeline.feedback.stored import Judgements

ANSWERS_TABLE = "answers"  # beside the table `image_scores`
_COLUMNS = ("aspect", "kind", "image_ids", "label", "split", "status")
ANSWERS_SCHEMA = pa.schema([JUDGEMENTS_SCHEMA.field(name) for name in _COLUMNS])


class AnswerChanges(NamedTuple):
    """How the present answers differ from those that a run read.

    Attributes:
        new_rows: The positions of the present answers that train, and that the run did not read.
        has_lost_any: Whether an answer that the run trained on has been changed or taken back.
    """

    new_rows: list[int]
    has_lost_any: bool

    @property
    def is_any(self) -> bool:
        """Whether a run would train on other answers."""
        return bool(self.new_rows) or self.has_lost_any


def answers_read(judgements: Judgements, feedback: Sequence[FeedbackSettings]) -> pa.Table:
    """Returns the judgements that are answers from the app, in `ANSWERS_SCHEMA`, but for those that review dropped."""
    app_sources = [entry.source for entry in feedback if is_from_app(entry)]
    if not app_sources:
        return ANSWERS_SCHEMA.empty_table()
    is_from_the_app = pc.is_in(judgements["source"], pa.array(app_sources))
    is_kept = pc.not_equal(judgements["reason"], DROPPED).fill_null(True)
    return judgements.table(_COLUMNS).filter(pc.and_(is_from_the_app, is_kept))


def answer_changes(read: pa.Table, present: pa.Table) -> AnswerChanges:
    """Compares two tables of answers for one head, which have the columns of `ANSWERS_SCHEMA`.

    Answers with the same images and label count as the same, so that renaming a rater changes nothing.
    """
    read_answers = _contents(read)
    present_answers = _contents(present)
    unmatched = Counter(read_answers)
    new_rows = []
    for row, (answer, trains) in enumerate(zip(present_answers, _trains(present), strict=True)):
        unmatched[answer] -= 1
        if trains and unmatched[answer] < 0:
            new_rows.append(row)
    trained_on = Counter(answer for answer, trains in zip(read_answers, _trains(read), strict=True) if trains)
    return AnswerChanges(new_rows, has_lost_any=bool(trained_on - Counter(present_answers)))


def _contents(answers: pa.Table) -> list[str]:
    """Returns each answer's kind, images and label as one text."""
    images = pc.binary_join(answers["image_ids"], " ")
    return pc.binary_join_element_wise(answers["kind"], images, answers["label"].fill_null(""), " ").to_pylist()


def _trains(answers: pa.Table) -> list[bool | None]:
    return pc.and_(pc.equal(answers["status"], OK), pc.equal(answers["split"], TRAIN)).to_pylist()

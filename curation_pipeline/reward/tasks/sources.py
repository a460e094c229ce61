"""Where a task's judgements come from. A *task* is what one small model, its *head*, learns from."""

from dataclasses import dataclass

from curation_pipeline.feedback.kinds.base import Kind
from curation_pipeline.feedback.rating_scales import Anchor


@dataclass(frozen=True)
class Source:
    """One origin of judgements of one kind, such as a file of ratings.

    Attributes:
        name: As in the column `source` of the table `judgements`.
        kind: The form of its answers, such as ratings or pairs, with their loss and metrics.
        loss: The name of the kind's loss that it is trained with.
        scale_name: Sources that have the same one are taken to be on one scale.
        ratio: Its share of the training draws, if the project file states one. With 0 it is only evaluated on.
        stated_ratings: The ratings that its settings `range` or `scores` name. With any, none of its ratings is an
            outlier.
        first_of_range: The index, among the task's sources, of the first whose ratings have the same range.
        anchor: The linear map to its range from that of the scale on which the head predicts, if their ends can be
            matched.
        from_app: Whether it is one of the app's files of answers.
    """

    name: str
    kind: Kind
    loss: str
    scale_name: str
    ratio: float | None = None
    stated_ratings: tuple[float, ...] = ()
    first_of_range: int | None = None
    anchor: Anchor | None = None
    from_app: bool = False

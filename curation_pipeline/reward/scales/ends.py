"""The two ends of a rating scale, from the ratings that are known to be on it."""

from collections.abc import Iterable, Mapping, Sequence

from curation_pipeline.feedback.rating_scales import Ends


def stated_ratings(stated_range: Sequence[float] | None, class_scores: Mapping[str, float] | None) -> tuple[float, ...]:
    """Returns the ratings that the project file names for a source of feedback, or () if it names none.

    They are the ends of its setting `range`, and the rating that its setting `scores` gives to each class.
    """
    return (*(stated_range or ()), *(class_scores or {}).values())


def scale_ends_of(ratings: Iterable[float]) -> Ends | None:
    """Returns the lowest and the highest rating, or None unless two of them differ."""
    distinct = set(map(float, ratings))
    return (min(distinct), max(distinct)) if len(distinct) > 1 else None

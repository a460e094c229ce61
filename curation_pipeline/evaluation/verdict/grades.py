"""The five grades of a model, and the figures that earn them.

A *figure* is a metric's value with its 95% interval. It is graded by its *progress*: how far it lies on the way from
chance (0) to perfect (1). For the share of pairs of images in the right order, where chance is 50 in 100, a fair model
gets 70 and a good one 80.
"""

from curation_pipeline.evaluation.verdict.phrases import per_hundred

UNTESTED = "untested"  # there are too few labels to tell
CHANCE = "chance"
WEAK = "weak"
FAIR = "fair"
GOOD = "good"
GRADES = (UNTESTED, CHANCE, WEAK, FAIR, GOOD)  # the worst first

# Each starts in lower case, so that other words can be put in front.
GRADE_IN_WORDS = {
    GOOD: "the model is good",
    FAIR: "the model is fair: useful, but often wrong",
    WEAK: "the model is weak: better than guessing, but not to be relied on",
    CHANCE: "the model is no better than chance, as far as these labels can show",
    UNTESTED: "the model is not yet shown to be better than guessing: there are too few labels to tell",
}

PAIRS_BY_CHANCE = 0.5  # the share of pairs that guessing puts in order

_MIN_FAIR_PROGRESS = 0.4
_MIN_GOOD_PROGRESS = 0.6
_MAX_PROGRESS_ABOVE_LOWER_END = 0.3  # so that a wide interval lowers the grade
_MIN_GOOD_ACCURACY = 0.8


def progress(value: float, chance: float) -> float:
    """Returns how far a figure lies on the way from chance, which gives 0, to a perfect figure of 1."""
    return (value - chance) / max(1 - chance, 1e-9)


def grade_of(value: float, low: float, chance: float) -> str:
    """Grades a figure that is clearly above chance as weak, fair or good. `low` is the lower end of its interval."""
    # Rounded as it is shown, so that one figure never comes with two grades.
    by_value = progress(round(value, 2), chance)
    by_interval = progress(low, chance) + _MAX_PROGRESS_ABOVE_LOWER_END
    credited = round(min(by_value, by_interval), 6)
    if credited >= _MIN_GOOD_PROGRESS:
        return GOOD
    return FAIR if credited >= _MIN_FAIR_PROGRESS else WEAK


def grade_of_accuracy(value: float, low: float, chance: float) -> str:
    """Like `grade_of`, but a good model must also be right 80 times in 100.

    Among many classes, a model can be far above chance and still wrong too often to be good.
    """
    grade = grade_of(value, low, chance)
    if grade == GOOD and round(value, 2) < _MIN_GOOD_ACCURACY:
        return FAIR
    return grade


def grade_of_unproven(low: float | None, high: float | None, chance: float) -> str:
    """Grades a model that is not clearly better than chance, by the ends of its figure's interval.

    It is untested unless the interval rules out a fair model. A model that cannot be fair is graded no better than
    chance, or weak where the lower end, rounded as it is shown, lies above chance.
    """
    if low is None or high is None or grade_of(high, high, chance) != WEAK:
        return UNTESTED
    # The caller may have judged by another metric than this one, so this interval can still clear chance.
    return WEAK if per_hundred(low) > per_hundred(chance) else CHANCE

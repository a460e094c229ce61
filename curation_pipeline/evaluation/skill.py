"""A head's *skill*: whether it is clearly better than chance. Promotion depends on it, so test rows play no part."""

from typing import Any

import numpy as np

from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet, OutputsByHead, held_out_sets

_RESAMPLES = 200
_MARGIN_WITHOUT_INTERVAL = -1.0  # below chance, since nothing was shown


def measure_skill(arms: Arms, arm: str, validation_outputs: np.ndarray | None) -> dict[str, Any] | None:
    """Returns a newly trained head's figure on the source where that stands most clearly above chance.

    Args:
        arms: The linear heads of the same task, trained on different parts of the data.
        arm: The part that the new head was trained on, such as "all". That arm's figures stand for a linear head.
        validation_outputs: For any other head, its own outputs for the validation rows. They are measured in place of
            the arm's, beside which only the arm's cross-validation still counts.

    Returns:
        The figure's `source`, `split`, `metric`, `value` and `chance`, the `margin` by which its interval clears
        chance, and whether it `beats_chance`. None if nothing can be measured.
    """
    scored_sets = [(eval_set, arms.held_out_outputs(arm, eval_set.split)) for eval_set in arms.deciding_sets]
    if validation_outputs is not None:
        cross_validated = [(eval_set, runs) for eval_set, runs in scored_sets if eval_set.split == CV]
        validation_sets = held_out_sets(arms.learner.task, VAL, _RESAMPLES)
        scored_sets = [(eval_set, [validation_outputs]) for eval_set in validation_sets] + cross_validated
    skills = [_skill_on(eval_set, runs) for eval_set, runs in scored_sets if runs]
    if not skills:
        return None
    best = max(skills, key=lambda skill: skill["margin"])
    return best | {"beats_chance": best["margin"] > 0}


def _skill_on(eval_set: EvaluationSet, runs: OutputsByHead) -> dict[str, Any]:
    """Sets a head's outputs for one source's held-out judgements against chance."""
    figure = eval_set.headline_figure(runs)
    chance = eval_set.chance
    margin = _MARGIN_WITHOUT_INTERVAL if figure.low is None else figure.low - chance
    # For classes, good probabilities count too: accuracy cannot show what a head knows of a rare class.
    gain = eval_set.gain_over_base_rates(runs)
    if gain and gain.low is not None:
        figure = gain
        chance = 0.0
        margin = max(margin, gain.low)
    return {
        "source": eval_set.task.sources[eval_set.source].name,
        "split": eval_set.split,
        "metric": figure.metric,
        "value": round(chance if figure.value is None else figure.value, 4),
        "chance": round(chance, 4),
        "margin": round(margin, 4),
    }

"""A head's *skill*: whether it is clearly better than chance. Promotion depends on it, so test rows play no part.

A *figure* is a metric's value with its 95% interval. It is measured on the held-out judgements of one source of
feedback: those of the validation split or, where that is small, those of cross-validation.
"""

from typing import Any

import numpy as np

from curation_pipeline.evaluation.evidence import evidence_figure
from curation_pipeline.evaluation.headlines import is_more_than_luck
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.figures.evaluation_set import CV, EvaluationSet, OutputsByHead, held_out_sets
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix

_RESAMPLES = 200
_MARGIN_WITHOUT_INTERVAL = -1.0  # below chance, since nothing was shown


def measure_skill(arms: Arms, arm: str, validation_outputs: np.ndarray | None) -> dict[str, Any] | None:
    """Returns a newly trained head's figure on the source where that stands most clearly above chance.

    Args:
        arms: Linear heads for the same judgements as the new one, each (an *arm*) trained on another part of them.
        arm: The part that the new head was trained on, such as "all". A linear head on the unchanged encoder is the
            same as that arm, which is measured in its place.
        validation_outputs: None for such a head. For any other, its own outputs for the validation rows. These are
            measured, and the arm counts only where it is cross-validated.

    Returns:
        The figure's `source`, `split`, `metric`, `value` and `chance`, the `margin` by which its interval clears
        chance, and whether it `beats_chance`. None if nothing can be measured.
    """
    scored_sets = [(eval_set, arms.held_out_outputs(arm, eval_set.split)) for eval_set in arms.deciding_sets]
    if validation_outputs is not None:
        cross_validated = [(eval_set, runs) for eval_set, runs in scored_sets if eval_set.split == CV]
        validation_sets = held_out_sets(arms.learner.task, VAL, _RESAMPLES)
        scored_sets = [(eval_set, [validation_outputs]) for eval_set in validation_sets] + cross_validated
    skills = [skill_on(eval_set, runs, arms.learner.design) for eval_set, runs in scored_sets if runs]
    return max(skills, key=lambda skill: (skill["beats_chance"], skill["margin"]), default=None)


def skill_on(eval_set: EvaluationSet, runs: OutputsByHead, design: DesignMatrix) -> dict[str, Any]:
    """Returns the dict of `measure_skill` for one source. `runs` are outputs to average over.

    For classes the figure is the gain in log-loss over the base rates, where that has an interval. The margin is then
    the larger of that gain's and the accuracy's.
    """
    figure = eval_set.headline_figure(runs)
    chance = eval_set.chance
    margin = _MARGIN_WITHOUT_INTERVAL if figure.low is None else figure.low - chance
    evidence = evidence_figure(eval_set, design)
    beats_chance = _beats(figure, chance, evidence)
    # For classes, good probabilities count too: accuracy cannot show what a head knows of a rare class.
    gain = eval_set.gain_over_base_rates(runs)
    if gain and gain.low is not None:
        figure = gain
        chance = 0.0
        margin = max(margin, gain.low)
        beats_chance = beats_chance or _beats(gain, chance, evidence)
    return {
        "source": eval_set.task.sources[eval_set.source].name,
        "split": eval_set.split,
        "metric": figure.metric,
        "value": round(chance if figure.value is None else figure.value, 4),
        "chance": round(chance, 4),
        "margin": round(margin, 4),
        "beats_chance": beats_chance,
    }


def _beats(figure: Figure, chance: float, evidence: Figure | None) -> bool:
    """Whether the figure is above chance by more than luck, by the rule of the verdict."""
    if figure.value is None or figure.low is None:
        return False
    return is_more_than_luck(figure.value, figure.low, chance, evidence.value if evidence else None)

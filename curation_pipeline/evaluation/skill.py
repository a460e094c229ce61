"""Whether a newly trained head is better than chance. Test rows play no part, since promotion depends on it."""

from typing import Any

import numpy as np

from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.figures.evaluation_set import CV, held_out_sets

_RESAMPLES = 200


def skill_of(arms: Arms, data: str, on_validation: np.ndarray | None) -> dict[str, Any] | None:
    """The figure that stands most clearly above chance, of any source. None where nothing can be measured.

    A linear head is judged by its arm. Any other may also show its skill by its own outputs, `on_validation`.
    """
    trials = [(eval_set, arms.held_out_outputs(data, eval_set.split)) for eval_set in arms.deciding_sets]
    if on_validation is not None:
        own = [(eval_set, [on_validation]) for eval_set in held_out_sets(arms.learner.task, VAL, _RESAMPLES)]
        trials = own + [trial for trial in trials if trial[0].split == CV]
    found: list[dict[str, Any]] = []
    for eval_set, runs in (trial for trial in trials if trial[1]):
        figure, chance = eval_set.headline_figure(runs), eval_set.chance
        margin = -1.0 if figure.low is None else figure.low - chance
        if (gain := eval_set.gain_over_base_rates(runs)) and gain.low is not None:
            figure, chance, margin = gain, 0.0, max(margin, gain.low)
        found.append(
            {
                "source": eval_set.task.sources[eval_set.source].name,
                "split": eval_set.split,
                "metric": figure.metric,
                "value": round(chance if figure.value is None else figure.value, 4),
                "chance": round(chance, 4),
                "margin": round(margin, 4),
            }
        )
    best = max(found, key=lambda own: own["margin"], default=None)
    return best and best | {"beats_chance": best["margin"] > 0}

"""Whether a newly trained head is better than chance. Test rows play no part, since promotion depends on it."""

from typing import Any

import numpy as np

from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.evaluation_set import CV, held_out_exams

_RESAMPLES = 200


def skill_of(arms: Arms, data: str, on_validation: np.ndarray | None) -> dict[str, Any] | None:
    """The figure that stands most clearly above chance, of any source. None where nothing can be measured.

    A linear head is judged by its arm. Any other may also show its skill by its own outputs, `on_validation`.
    """
    trials = [(exam, arms.held_out_outputs(data, exam.split)) for exam in arms.deciding_exams]
    if on_validation is not None:
        own = [(exam, [on_validation]) for exam in held_out_exams(arms.learner.task, VAL, _RESAMPLES)]
        trials = own + [trial for trial in trials if trial[0].split == CV]
    found: list[dict[str, Any]] = []
    for exam, runs in (trial for trial in trials if trial[1]):
        figure, chance = exam.headline_figure(runs), exam.chance
        margin = -1.0 if figure.low is None else figure.low - chance
        if (gain := exam.gain(runs)) and gain.low is not None:
            figure, chance, margin = gain, 0.0, max(margin, gain.low)
        found.append(
            {
                "source": exam.task.sources[exam.source].name,
                "split": exam.split,
                "metric": figure.metric,
                "value": round(chance if figure.value is None else figure.value, 4),
                "chance": round(chance, 4),
                "margin": round(margin, 4),
            }
        )
    best = max(found, key=lambda own: own["margin"], default=None)
    return best and best | {"beats_chance": best["margin"] > 0}

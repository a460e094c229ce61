"""`top_loss` and `random`: exactly what they say, suspects included."""

import numpy as np

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.mining.strategies.selection import Selection
from curation_pipeline.reward.tasks.losses import row_losses


def top_loss(selection: Selection) -> None:
    """Equal losses keep the order of their rows. Each later round scores again, with heads trained on the subset."""
    pool, rounds = selection.pool, selection.settings.rounds
    if rounds > 1 and not pool.learners:
        raise ConfigError("select.rounds needs feedback to train on between rounds. Remove it.")
    loss = pool.loss.copy()
    for number in range(1, rounds + 1):
        reason = "highest loss" if number == 1 else f"highest loss in round {number}, after training on earlier rounds"
        selection.take(np.argsort(-loss, kind="stable"), reason, -(-selection.left // (rounds - number + 1)))
        for learner in pool.learners if number < rounds else ():
            rows, positions = pool.rows_of(learner)
            outputs = learner.fit(rows[selection.taken[positions]]).predict(learner.design, rows)
            loss[positions] = row_losses(learner.task, rows, outputs)


def random(selection: Selection) -> None:
    selection.take(selection.rng.permutation(len(selection.pool)), "drawn at random")

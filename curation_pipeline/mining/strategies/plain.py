"""The two baseline strategies, `top_loss` and `random`. Neither avoids labels that are flagged as likely wrong.

A strategy fills a `Selection`, the subset to train on, from its *pool*: all the training judgements.
"""

import math

import numpy as np

from curation_pipeline.errors import ConfigError
from curation_pipeline.mining.strategies.selection import Selection
from curation_pipeline.reward.tasks.losses import row_losses


def top_loss(selection: Selection) -> None:
    """Fills the selection with the judgements that have the highest losses. Equal losses keep the order of their rows.

    With several `rounds`, each takes an equal part, and the next ranks by the losses of heads fitted to what is taken.
    That raises ConfigError if there is no feedback to fit them to.
    """
    pool = selection.pool
    round_count = selection.settings.rounds
    if round_count > 1 and not pool.learners:
        raise ConfigError("select.rounds needs feedback to train on between rounds. Remove it.")
    selection.take(np.argsort(-pool.loss, kind="stable"), "highest loss", math.ceil(selection.left / round_count))
    for round_number in range(2, round_count + 1):
        loss = _losses_after_training(selection)
        rounds_left = round_count - round_number + 1
        reason = f"highest loss in round {round_number}, after training on earlier rounds"
        selection.take(np.argsort(-loss, kind="stable"), reason, math.ceil(selection.left / rounds_left))


def random(selection: Selection) -> None:
    """Fills the selection with judgements drawn at random, under the selection's seed."""
    selection.take(selection.rng.permutation(len(selection.pool)), "drawn at random")


def _losses_after_training(selection: Selection) -> np.ndarray:
    """Returns [pool] each judgement's loss under a linear head that is fitted to those taken so far."""
    loss = selection.pool.loss.copy()
    for learner in selection.pool.learners:
        rows, positions = selection.pool.rows_of(learner)
        head = learner.fit(rows[selection.taken[positions]])
        loss[positions] = row_losses(learner.task, rows, head.predict(learner.design, rows))
    return loss

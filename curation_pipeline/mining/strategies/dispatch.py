"""Runs the strategy that chooses, from the pool of all training judgements, the subset most worth training on."""

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.mining.strategies import STRATEGIES
from curation_pipeline.mining.strategies.selection import Pool, Selection


def strategy_name(settings: SelectSettings, *, users_loss: bool) -> str:
    """Returns the strategy that the settings name, or else the default one.

    The default is `learnable`, or `top_loss` where the losses come from the user's own function (`users_loss`).
    """
    if settings.strategy:
        return settings.strategy
    return "top_loss" if users_loss else "learnable"


def select_subset(pool: Pool, settings: SelectSettings, seed: int, count: int | None = None) -> Selection:
    """Chooses `count` judgements of the pool with the settings' strategy, and returns the finished selection.

    `settings.strategy` must be set, as from `strategy_name`. `count` defaults to what `top_ratio` and `topk` allow.
    Places that the strategy leaves open are filled with the judgements whose labels are least likely to be wrong.
    """
    assert settings.strategy is not None
    if count is None:
        count = settings.subset_size(len(pool))
    selection = Selection(pool, settings, count, seed)
    if selection.left:
        STRATEGIES[settings.strategy](selection)
        selection.fill()
    return selection

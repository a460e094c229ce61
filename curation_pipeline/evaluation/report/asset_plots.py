"""Which plots show each asset's output. They are drawn once, for both the report and Dagster's UI, and remembered.

An *asset* is one step of the pipeline, and its `Output` is its stored tables. A plot is a PNG as a data URI, or None
where there is nothing to draw.
"""

from collections.abc import Callable

import pyarrow as pa

from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.store.layout import PLOTS_FOLDER
from curation_pipeline.core.store.schemas import LEARNING_CURVE_SCHEMA, LEARNING_CURVE_TABLE, TRAINING_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.headlines import arm_figures
from curation_pipeline.evaluation.report import plots
from curation_pipeline.feedback.memo import Memo

Plots = dict[str, str | None]  # by name


def plots_of(output: Output) -> Plots:
    """Returns the plots of a stored output of `sample_losses`, `reward_checkpoint` or `evaluation`."""
    memo = Memo(output.folder.parent / PLOTS_FOLDER, module_version(__name__))
    draw = _DRAW_BY_ASSET[output.asset]
    one_row = memo.get_or_compute("plots", output.version, lambda: pa.Table.from_pylist([draw(output)]))
    return one_row.to_pylist()[0]


def _sample_losses(output: Output) -> Plots:
    return {"loss_histogram": plots.loss_histogram(output.table(columns=["aspect", "kind", "loss"]))}


def _reward_checkpoint(output: Output) -> Plots:
    if not output.has_table(TRAINING_TABLE):
        return {"training_curve": None}
    return {"training_curve": plots.training_curves(output.table(TRAINING_TABLE))}


def _evaluation(output: Output) -> Plots:
    """Plots the main metric in two ways: against the number of training images, and by what the head was trained on.

    The second plot sets the checkpoint beside linear heads (*arms*) that were trained on all the data, on the hard
    subset, on random subsets and so on. `arm_figures` returns the table's row for each of those on each source.
    """
    figures = arm_figures(output.table())
    curve = output.table_or_empty(LEARNING_CURVE_TABLE, LEARNING_CURVE_SCHEMA)
    return {"learning_curve": plots.learning_curves(curve, figures), "subset_against_random": plots.arms_plot(figures)}


_DRAW_BY_ASSET: dict[str, Callable[[Output], Plots]] = {
    "sample_losses": _sample_losses,
    "reward_checkpoint": _reward_checkpoint,
    "evaluation": _evaluation,
}

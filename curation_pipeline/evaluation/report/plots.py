"""The plots of the report and of Dagster's UI. Each is a PNG as a data URI, or None where there is nothing to draw.

A row of the table `evaluation` is one measured metric, on one source of feedback. Its `arm` says whose it is: the
checkpoint's, a linear head's that was trained on part of the data, or a bound (`chance`, or the `ceiling` that the
raters' disagreement sets). An *aspect* is what is judged, such as quality.
"""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.evaluation.headlines import Row, source_key
from curation_pipeline.evaluation.report.drawing import data_uri

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE = "#2f6fde"
_GREY = "#8a93a3"
_ORANGE = "#e07b00"
_GREEN = "#1d9a5b"
_COLOUR_OF_MODEL = {"subset": _BLUE, "random": _ORANGE, "checkpoint": "black"}  # by arm; the others are grey
_COLOUR_OF_BOUND = {"chance": _GREY, "ceiling": _GREEN}

_MAX_PANELS = 9
_PANELS_PER_ROW = 3
_PANEL_WIDTH = 3.4  # inches
_PANEL_HEIGHT = 2.5
_MAX_TITLE_LENGTH = 44
_MAX_JUDGEMENTS_ON_LINEAR_SCALE = 200


def loss_histogram(losses: pa.Table) -> str | None:
    """Plots how the judgements' losses are spread, with a panel for each aspect and kind of feedback."""
    groups = losses.group_by(["aspect", "kind"], use_threads=False).aggregate([]).to_pylist()
    panels = _panels([f"{group['aspect']}: {group['kind']}" for group in groups])
    for axes, group in zip(panels, groups, strict=False):
        in_group = (pc.field("aspect") == group["aspect"]) & (pc.field("kind") == group["kind"])
        values = losses.filter(in_group)["loss"].to_numpy()
        axes.hist(values, bins=30, color=_BLUE, histtype="stepfilled")
        if len(values) > _MAX_JUDGEMENTS_ON_LINEAR_SCALE:
            axes.set(yscale="log", ylim=(0.7, None))  # a bin of one still shows
            # Powers of ten are typeset as formulae, and every tick is an object: both are slow.
            axes.yaxis.set_major_formatter("{x:,.0f}")
            axes.minorticks_off()
        axes.set(xlabel="loss", ylabel="judgements")
    return _as_uri(panels)


def arms_plot(figures: Sequence[Row]) -> str | None:
    """Plots the checkpoint beside the heads that were trained on parts of the data, with a panel for each source.

    `figures` are rows of the table `evaluation`: the main metric of each of those *arms*, with its interval.
    """
    rows_by_title: dict[str, list[Row]] = {}
    for row in figures:
        rows_by_title.setdefault(_title_of_source(row), []).append(row)
    panels = _panels(list(rows_by_title))
    for axes, rows_with_bounds in zip(panels, rows_by_title.values(), strict=False):
        rows = [row for row in rows_with_bounds if row["arm"] not in _COLOUR_OF_BOUND]
        for position, row in enumerate(rows):
            colour = _COLOUR_OF_MODEL.get(row["arm"], _GREY)
            if row["low"] is not None:
                axes.plot([row["low"], row["high"]], [position, position], color=colour, alpha=0.5)
            axes.plot(row["value"], position, "o", color=colour)
        axes.set_yticks(range(len(rows)), [row["arm"] for row in rows])
        first = rows[0]
        first_at_the_top = (len(rows) - 0.5, -0.5)
        axes.set(xlabel=f"{first['split']} {first['metric']} (n = {first['n']:,})", ylim=first_at_the_top)
    return _as_uri(panels)


def learning_curves(curve: pa.Table, figures: Sequence[Row]) -> str | None:
    """Plots the table `learning_curve`, the metric against the number of training images, with a panel for each source.

    `figures` are rows of the table `evaluation`, from which chance and the ceiling are drawn.
    """
    points_by_source: dict[tuple[str, str, str], list[Row]] = {}
    for point in curve.to_pylist():
        if point["value"] is not None:
            points_by_source.setdefault(source_key(point), []).append(point)
    panels = _panels([_title_of_source(points[0]) for points in points_by_source.values()])
    for axes, (source, points) in zip(panels, points_by_source.items(), strict=False):
        images = _column(points, "images")
        axes.fill_between(images, _column(points, "low"), _column(points, "high"), color=_BLUE, alpha=0.15, linewidth=0)
        axes.plot(images, _column(points, "value"), "o-", color=_BLUE, label="model")
        for row in figures:
            if source_key(row) == source and row["arm"] in _COLOUR_OF_BOUND:
                axes.axhline(row["value"], color=_COLOUR_OF_BOUND[row["arm"]], linestyle="--", label=row["arm"])
        axes.set(xlabel="images trained on", ylabel=f"{points[0]['split']} {points[0]['metric']}", xlim=(0, None))
        axes.legend(frameon=False, fontsize=8, ncols=3, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4)
    return _as_uri(panels)


def training_curves(training: pa.Table) -> str | None:
    """Plots the table `training`, the loss on training and held-out rows by step, with a panel for each head."""
    heads = pc.unique(training["head"]).to_pylist()
    panels = _panels(heads)
    for axes, head in zip(panels, heads, strict=False):
        points = training.filter(pc.field("head") == head).to_pylist()
        for column, colour, label in (("loss", _GREY, "training"), ("held_out_loss", _BLUE, "held out")):
            if any(point[column] is not None for point in points):
                axes.plot(_column(points, "step"), _column(points, column), color=colour, label=label)
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(frameon=False, fontsize=8)
    return _as_uri(panels)


def _title_of_source(row: Row) -> str:
    file_name = row["source"].rpartition("/")[2]
    return f"{row['aspect']}: {file_name}"


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    """Returns a column as floats. None becomes NaN, which leaves a gap in a line."""
    return np.array([row[name] for row in rows], float)


def _panels(titles: Sequence[str]) -> list["Axes"]:
    """Returns the empty panels of a new figure, one for each of the first few titles."""
    if not titles:
        return []
    from matplotlib.figure import Figure  # slow to import, and a run with nothing to do draws nothing

    titles = titles[:_MAX_PANELS]
    column_count = min(len(titles), _PANELS_PER_ROW)
    row_count = math.ceil(len(titles) / _PANELS_PER_ROW)
    figure = Figure(figsize=(_PANEL_WIDTH * column_count, _PANEL_HEIGHT * row_count), layout="constrained")
    panels = []
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(row_count, column_count, number)
        axes.set_title(title[:_MAX_TITLE_LENGTH], fontsize=10, loc="left", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        panels.append(axes)
    return panels


def _as_uri(panels: Sequence["Axes"]) -> str | None:
    """Returns the figure that holds the panels as a data URI, or None if there are no panels."""
    if not panels:
        return None
    figure = panels[0].get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a title's letters may not be in the font
        figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return data_uri(buffer.getvalue(), "image/png")

"""Plots, as data URIs. None where there is nothing to draw."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.evaluation.report.drawing import encoded_uri

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _GREY, _ORANGE, _GREEN = "#2f6fde", "#8a93a3", "#e07b00", "#1d9a5b"
_MOST_PANELS, _PANELS_ACROSS = 9, 3


def loss_histogram(losses: pa.Table) -> str | None:
    tasks = losses.group_by(["aspect", "kind"], use_threads=False).aggregate([]).to_pylist()
    panels = _panels([f"{task['aspect']}: {task['kind']}" for task in tasks])
    for axes, task in zip(panels, tasks, strict=False):
        own = losses.filter((pc.field("aspect") == task["aspect"]) & (pc.field("kind") == task["kind"]))
        axes.hist(own["loss"].to_numpy(), bins=30, color=_BLUE, log=len(own) > 200)
        axes.set(xlabel="loss", ylabel="judgements")
    return _finish(panels)


def arms_plot(figures: Sequence[Mapping[str, Any]]) -> str | None:
    """`figures` are rows of `evaluation`: one main metric for each arm and source."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for row in figures:
        groups.setdefault(f"{row['aspect']}: {row['source'].rpartition('/')[2]}", []).append(row)
    panels = _panels(list(groups))
    for axes, every in zip(panels, groups.values(), strict=False):
        rows = [row for row in every if row["arm"] not in ("chance", "ceiling")]
        for position, row in enumerate(rows):
            colour = {"subset": _BLUE, "random": _ORANGE, "checkpoint": "black"}.get(row["arm"], _GREY)
            if row["low"] is not None:
                axes.plot([row["low"], row["high"]], [position] * 2, color=colour, alpha=0.5)
            axes.plot(row["value"], position, "o", color=colour)
        axes.set_yticks(range(len(rows)), [row["arm"] for row in rows])
        axes.set(xlabel=f"{rows[0]['split']} {rows[0]['metric']} (n = {rows[0]['n']:,})", ylim=(len(rows) - 0.5, -0.5))
    return _finish(panels)


def learning_curves(curve: pa.Table, figures: Sequence[Mapping[str, Any]]) -> str | None:
    """`figures` are rows of `evaluation`, from which chance and the ceiling are drawn."""
    groups: dict[tuple[str, str, str], list[Mapping[str, Any]]] = {}
    for point in (point for point in curve.to_pylist() if point["value"] is not None):
        groups.setdefault((point["aspect"], point["source"], point["kind"]), []).append(point)
    panels = _panels([f"{aspect}: {source.rpartition('/')[2]}" for aspect, source, _ in groups])
    for axes, (key, points) in zip(panels, groups.items(), strict=False):
        images, values, low, high = (
            np.array([p[c] for p in points], float) for c in ("images", "value", "low", "high")
        )
        axes.fill_between(images, low, high, color=_BLUE, alpha=0.15, linewidth=0)
        axes.plot(images, values, "o-", color=_BLUE, label="model")
        for row in (row for row in figures if (row["aspect"], row["source"], row["kind"]) == key):
            if colour := {"chance": _GREY, "ceiling": _GREEN}.get(row["arm"]):
                axes.axhline(row["value"], color=colour, linestyle="--", label=row["arm"])
        axes.set(xlabel="images trained on", ylabel=f"{points[0]['split']} {points[0]['metric']}", xlim=(0, None))
        axes.legend(frameon=False, fontsize=8, ncols=3, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4)
    return _finish(panels)


def training_curves(training: pa.Table) -> str | None:
    heads = pc.unique(training["head"]).to_pylist()
    panels = _panels(heads)
    for axes, head in zip(panels, heads, strict=False):
        own = training.filter(pc.field("head") == head)
        for column, colour, name in (("loss", _GREY, "training"), ("held_out_loss", _BLUE, "held out")):
            if own[column].null_count < len(own):
                axes.plot(own["step"].to_numpy(), np.array(own[column].to_pylist(), float), color=colour, label=name)
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(frameon=False, fontsize=8)
    return _finish(panels)


def _panels(titles: Sequence[str]) -> list["Axes"]:
    if not titles:
        return []
    from matplotlib.figure import Figure

    titles = titles[:_MOST_PANELS]
    across, down = min(len(titles), _PANELS_ACROSS), -(-len(titles) // _PANELS_ACROSS)
    figure = Figure(figsize=(3.4 * across, 2.5 * down), layout="constrained")
    panels = [figure.add_subplot(down, across, number + 1) for number in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title[:44], fontsize=10, loc="left", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return panels


def _finish(panels: Sequence["Axes"]) -> str | None:
    if not panels:
        return None
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a title's letters may not be in the font
        panels[0].get_figure(root=True).savefig(buffer, format="png", dpi=100, metadata={"Software": None})  # type: ignore[union-attr]
    return encoded_uri(buffer.getvalue(), "png")

"""The contact sheets and plots that an asset shows in Dagster's UI, drawn once for each version of its output."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.images.catalog import usable
from curation_pipeline.report import plots
from curation_pipeline.report.thumbnails import contact_sheet, load_thumbnails
from curation_pipeline.stages.evaluation import CURVE_TABLE
from curation_pipeline.stages.headlines import arm_figures
from curation_pipeline.stages.reward_checkpoint import TRAINING_TABLE
from curation_pipeline.stages.run import code_version
from curation_pipeline.stages.schemas import LEARNING_CURVE
from curation_pipeline.store.files import read_record, write_record
from curation_pipeline.store.workdir import WORK_FORMAT, Output, WorkFolder

_ON_SHEET = 24
Sheet = Callable[[pa.Table, str], str | None]  # from rows, and a format for their captions
Pictures = Mapping[str, str | None]


def pictures_of(config: ProjectConfig, output: Output) -> dict[str, str]:
    """Markdown, by title."""
    if output.asset not in _DRAWERS or not output.checksums:
        return {}
    path = config.work_path / output.asset / "pictures.json"
    stored, version = read_record(path, WORK_FORMAT), [output.version, code_version()]
    if stored and stored["version"] == version:
        return stored["pictures"]

    def sheet(table: pa.Table, caption: str) -> str | None:
        rows = table.slice(0, _ON_SHEET).to_pylist()
        rows = [row | {"label": "mask"} if row.get("kind") == "mask" else row for row in rows]  # in place of its hash
        ids = [row["image_ids"] if "image_ids" in row else [row["image_id"]] for row in rows]
        raw_images = WorkFolder(config.work_path).require("raw_images").table()
        images = load_thumbnails(Inputs(config).sources, raw_images, (image for group in ids for image in group))
        groups = [
            ([images[image] for image in group], caption.format(**row)) for group, row in zip(ids, rows, strict=True)
        ]
        return contact_sheet(groups) if groups else None

    pictures = {title: f"![{title}]({uri})" for title, uri in _DRAWERS[output.asset](output, sheet).items() if uri}
    write_record(path, {"version": version, "pictures": pictures}, WORK_FORMAT)
    return pictures


def top(table: pa.Table, column: str, count: int, order: Any = "descending") -> pa.Table:
    return table.take(pc.sort_indices(table, [(column, order)])[:count])


def _losses(output: Output, sheet: Sheet) -> Pictures:
    table = output.table()
    return {
        "hardest": sheet(top(table, "loss", _ON_SHEET), "loss {loss:.3g}"),
        "loss_histogram": plots.loss_histogram(table),
    }


def _scores(output: Output, sheet: Sheet) -> Pictures:
    table = output.table()
    table = table.filter(pc.field("aspect") == table["aspect"][0]) if len(table) else table
    orders = {"best": "descending", "worst": "ascending"}
    return {
        name: sheet(top(table, "score", _ON_SHEET, order), "{aspect} {score:.3g}") for name, order in orders.items()
    }


def _evaluation(output: Output, _: Sheet) -> Pictures:
    figures, curve = arm_figures(output.table()), output.table_or_empty(CURVE_TABLE, LEARNING_CURVE)
    return {"learning_curve": plots.learning_curves(curve, figures), "subset_against_random": plots.arms_plot(figures)}


_DRAWERS: dict[str, Callable[[Output, Sheet], Pictures]] = {
    "raw_images": lambda output, sheet: {"first_images": sheet(usable(output.table()), "{width} x {height}")},
    "sample_losses": _losses,
    "review_queue": lambda output, sheet: {
        "suspects": sheet(output.table().filter(pc.field("flagged")), "{label}, model: {suggested_label}")
    },
    "hard_subset": lambda output, sheet: {"first_chosen": sheet(output.table(), "{kind} {label}")},
    "reward_checkpoint": lambda output, _: {"training_curve": plots.training_curves(output.table(TRAINING_TABLE))},
    "evaluation": _evaluation,
    "image_scores": _scores,
    "label_next": lambda output, sheet: {"to_label": sheet(output.table(), "{rank}")},
    "curated_images": lambda output, sheet: {"kept": sheet(output.table(), "{score:.3g}")},
}

"""The contact sheets and plots that an asset shows in Dagster's UI."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.markdown import markdown_rows
from curation_pipeline.core.store.schemas import LEARNING_CURVE_SCHEMA, LEARNING_CURVE_TABLE, TRAINING_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.headlines import arm_figures
from curation_pipeline.evaluation.report import plots
from curation_pipeline.evaluation.report.drawing import MOST_ON_SHEET, contact_sheet, load_thumbnails
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.images.catalog import usable_images
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.images.sources import ImageSource

Sheet = Callable[[pa.Table, str], str | None]  # from rows, and a format for their captions, to Markdown
Pictures = Mapping[str, str | None]


def has_previews(output: Output) -> bool:
    return output.asset in _DRAWERS and not output.is_empty


def previews_of(output: Output, images: RawImages, sources: Mapping[str, ImageSource]) -> dict[str, str]:
    """Markdown, by title."""

    def sheet(table: pa.Table, caption: str) -> str | None:
        if not (rows := table.slice(0, MOST_ON_SHEET).to_pylist()):
            return None
        ids = [row["image_ids"] if "image_ids" in row else [row["image_id"]] for row in rows]
        wanted = pa.array([image for group in ids for image in group], pa.string())
        files = images.table().filter(pc.field("image_id").isin(wanted))
        loaded = load_thumbnails(sources, files, wanted.to_pylist())
        captions = [caption.format(**row | _shown_label(row)) for row in rows]
        uri, count = contact_sheet([([loaded[i] for i in own], text) for own, text in zip(ids, captions, strict=True)])
        paths = {file["image_id"]: file["path"] for file in reversed(files.select(["image_id", "path"]).to_pylist())}
        legend = [
            {"number": number + 1, "files": _paths(rows[number], ids[number], paths), "caption": captions[number]}
            for number in range(count)
        ]
        return f"![contact sheet]({uri})\n\n{markdown_rows(legend, whole=True)}"

    return {title: text for title, text in _DRAWERS[output.asset](output, sheet).items() if text}


def top(table: pa.Table, column: str, count: int, order: Any = "descending") -> pa.Table:
    return table.take(pc.sort_indices(table, [(column, order)])[:count])


def _shown_label(row: dict[str, Any]) -> dict[str, str]:
    """A label that is a file is stored as its hash, which tells a person nothing."""
    if "label" not in row:
        return {}
    is_file = row["kind"] in KINDS and KINDS[row["kind"]].attachment_roles
    return {"label": row["kind"] if is_file or row["label"] is None else f"labelled {row['label']}"}


def _paths(row: dict[str, Any], ids: Sequence[str], paths: Mapping[str, str]) -> list[str]:
    return [row["path"]] if "path" in row else row.get("paths") or [paths.get(image, image) for image in ids]


def _plot(uri: str | None) -> str | None:
    return uri and f"![plot]({uri})"


def _losses(output: Output, sheet: Sheet) -> Pictures:
    table = output.table(columns=["kind", "aspect", "image_ids", "label", "loss"])
    return {
        "hardest": sheet(top(table, "loss", MOST_ON_SHEET), "{label}, loss {loss:.3g}"),
        "loss_histogram": _plot(plots.loss_histogram(table)),
    }


def _suspects(output: Output, sheet: Sheet) -> Pictures:
    table = output.table(columns=["kind", "image_ids", "label", "suggested_label", "flagged"])
    return {"suspects": sheet(table.filter(pc.field("flagged")), "{label}, model: {suggested_label}")}


def _scores(output: Output, sheet: Sheet) -> Pictures:
    table = output.table(columns=["aspect", "image_id", "path", "score"])
    table = table.filter(pc.field("aspect") == table["aspect"][0]) if len(table) else table
    orders = {"best": "descending", "worst": "ascending"}
    return {
        name: sheet(top(table, "score", MOST_ON_SHEET, order), "{aspect} {score:.3g}") for name, order in orders.items()
    }


def _issues(output: Output, sheet: Sheet) -> Pictures:
    table = output.table(columns=["image_id", "path", "issues", "cluster"])
    table = top(table.filter(pc.list_value_length(pc.field("issues")) > 0), "cluster", MOST_ON_SHEET, "ascending")
    return {"with_issues": sheet(table.append_column("found", pc.binary_join(table["issues"], ", ")), "{found}")}


def _kept(output: Output, sheet: Sheet) -> Pictures:
    table = output.table()
    return {"kept": sheet(table, "no score" if table["score"].null_count else "score {score:.3g}")}


def _evaluation(output: Output, _: Sheet) -> Pictures:
    figures, curve = arm_figures(output.table()), output.table_or_empty(LEARNING_CURVE_TABLE, LEARNING_CURVE_SCHEMA)
    return {
        "learning_curve": _plot(plots.learning_curves(curve, figures)),
        "subset_against_random": _plot(plots.arms_plot(figures)),
    }


_DRAWERS: dict[str, Callable[[Output, Sheet], Pictures]] = {
    "raw_images": lambda output, sheet: {"first_images": sheet(usable_images(output.table()), "{width} x {height}")},
    "sample_losses": _losses,
    "review_queue": _suspects,
    "hard_subset": lambda output, sheet: {"first_chosen": sheet(output.table(), "{label}")},
    "reward_checkpoint": lambda output, _: {
        "training_curve": _plot(plots.training_curves(output.table(TRAINING_TABLE)))
    },
    "evaluation": _evaluation,
    "image_scores": _scores,
    "label_next": lambda output, sheet: {"to_label": sheet(output.table(), "{kind}")},
    "curated_images": _kept,
    "image_issues": _issues,
}

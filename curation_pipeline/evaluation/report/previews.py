"""The contact sheets and plots that an asset shows in Dagster's UI, as Markdown.

An *asset* is one step of the pipeline, and its `Output` is its stored tables. A *contact sheet* is one picture that
shows many thumbnails, each with a caption.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.markdown import markdown_rows
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.report.asset_plots import plots_of
from curation_pipeline.evaluation.report.drawing import CELL_SIDE, MAX_IMAGES_ON_SHEET, contact_sheet, load_thumbnails
from curation_pipeline.evaluation.report.present_images import about_present_images
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.images.catalog import usable_images
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.images.sources import ImageSource

_Previews = Mapping[str, str | None]  # Markdown by title, or None where there is nothing to show


def has_previews(output: Output) -> bool:
    """Whether the output is of an asset that shows pictures, and is not empty."""
    return output.asset in _PREVIEWS_BY_ASSET and not output.is_empty


def previews_of(output: Output, images: RawImages, sources: Mapping[str, ImageSource]) -> dict[str, str]:
    """Returns by title the Markdown of an asset's contact sheets and plots. Images are read from the `sources`."""
    previews = _PREVIEWS_BY_ASSET[output.asset](output, _ContactSheets(images, sources))
    return {title: markdown for title, markdown in previews.items() if markdown}


def top_rows(table: pa.Table, column: str, count: int, order: str = "descending") -> pa.Table:
    """Returns the first `count` rows once the table is sorted by a column, "descending" or "ascending"."""
    return table.take(pc.sort_indices(table, [(column, order)])[:count])


@dataclass(frozen=True)
class _ContactSheets:
    """Draws the images that a table's rows name."""

    images: RawImages
    sources: Mapping[str, ImageSource]

    def of(self, table: pa.Table, caption_format: str) -> str | None:
        """Returns a sheet of the table's first rows with a legend, or None if it has no rows.

        The table has a column `image_id` or `image_ids`. `caption_format` names columns in braces.
        """
        rows = table.slice(0, MAX_IMAGES_ON_SHEET).to_pylist()
        if not rows:
            return None
        ids_by_row = [row["image_ids"] if "image_ids" in row else [row["image_id"]] for row in rows]
        all_ids = [image_id for image_ids in ids_by_row for image_id in image_ids]
        files = self.images.table().filter(pc.field("image_id").isin(pa.array(all_ids, pa.string())))
        thumbnails = load_thumbnails(self.sources, files, all_ids, CELL_SIDE)
        first_path_by_id: dict[str, str] = {}
        for file in files.select(["image_id", "path"]).to_pylist():
            first_path_by_id.setdefault(file["image_id"], file["path"])

        groups = []
        legend = []
        for number, (row, image_ids) in enumerate(zip(rows, ids_by_row, strict=True), 1):
            caption = caption_format.format(**_with_readable_label(row))
            groups.append(([thumbnails[image_id] for image_id in image_ids], caption))
            legend.append({"number": number, "files": _paths(row, image_ids, first_path_by_id), "caption": caption})
        uri, shown_count = contact_sheet(groups)
        return f"![contact sheet]({uri})\n\n{markdown_rows(legend[:shown_count], whole=True)}"


def _with_readable_label(row: dict[str, Any]) -> dict[str, Any]:
    """Returns the row with its `label` worded for a caption. A missing label, or a file's hash, becomes the kind."""
    if "label" not in row:
        return row
    is_file = row["kind"] in KINDS and KINDS[row["kind"]].attachment_roles
    if is_file or row["label"] is None:
        return row | {"label": row["kind"]}
    return row | {"label": f"labelled {row['label']}"}


def _paths(row: dict[str, Any], image_ids: Sequence[str], path_by_id: Mapping[str, str]) -> list[str]:
    """Returns the paths that the row itself gives, or else a path for each of its images."""
    if "path" in row:
        return [row["path"]]
    return row.get("paths") or [path_by_id.get(image_id, image_id) for image_id in image_ids]


def _plots(output: Output, _: _ContactSheets) -> _Previews:
    """Shows the output's plots, which the report shows too."""
    return {title: f"![plot]({uri})" for title, uri in plots_of(output).items() if uri}


def _raw_images(output: Output, sheets: _ContactSheets) -> _Previews:
    """Shows the first usable images, with their sizes."""
    return {"first_images": sheets.of(usable_images(output.table()), "{width} x {height}")}


def _image_issues(output: Output, sheets: _ContactSheets) -> _Previews:
    """Shows images that have an issue, such as blur. Near-duplicates share a `cluster`, and so stand together."""
    table = output.table(columns=["image_id", "path", "issues", "cluster"])
    with_issues = table.filter(pc.list_value_length(pc.field("issues")) > 0)
    shown = top_rows(with_issues, "cluster", MAX_IMAGES_ON_SHEET, "ascending")
    shown = shown.append_column("issue_names", pc.binary_join(shown["issues"], ", "))
    return {"with_issues": sheets.of(shown, "{issue_names}")}


def _sample_losses(output: Output, sheets: _ContactSheets) -> _Previews:
    """Shows the training judgements with the highest losses, and a histogram of all the losses."""
    table = about_present_images(output.table(columns=["kind", "image_ids", "label", "loss"]), sheets.images.table())
    return {
        "hardest": sheets.of(top_rows(table, "loss", MAX_IMAGES_ON_SHEET), "{label}, loss {loss:.3g}"),
        **_plots(output, sheets),
    }


def _review_queue(output: Output, sheets: _ContactSheets) -> _Previews:
    """Shows the first labels that are flagged as likely wrong, each with the label that the model suggests."""
    table = output.table(columns=["kind", "image_ids", "label", "suggested_label", "flagged"])
    flagged = about_present_images(table.filter(pc.field("flagged")), sheets.images.table())
    return {"suspects": sheets.of(flagged, "{label}, model: {suggested_label}")}


def _hard_subset(output: Output, sheets: _ContactSheets) -> _Previews:
    """Shows the first of the judgements that were chosen as most worth training on."""
    return {"first_chosen": sheets.of(output.table(), "{label}")}


def _image_scores(output: Output, sheets: _ContactSheets) -> _Previews:
    """Shows the best and the worst images of the table's first aspect."""
    table = output.table(columns=["aspect", "image_id", "path", "score"])
    if len(table):
        table = table.filter(pc.field("aspect") == table["aspect"][0])
    caption = "{aspect} {score:.3g}"
    return {
        "best": sheets.of(top_rows(table, "score", MAX_IMAGES_ON_SHEET, "descending"), caption),
        "worst": sheets.of(top_rows(table, "score", MAX_IMAGES_ON_SHEET, "ascending"), caption),
    }


def _label_next(output: Output, sheets: _ContactSheets) -> _Previews:
    return {"to_label": sheets.of(output.table(), "{kind}")}


def _curated_images(output: Output, sheets: _ContactSheets) -> _Previews:
    table = output.table()
    return {"kept": sheets.of(table, "no score" if table["score"].null_count else "score {score:.3g}")}


_PREVIEWS_BY_ASSET: dict[str, Callable[[Output, _ContactSheets], _Previews]] = {
    "raw_images": _raw_images,
    "image_issues": _image_issues,
    "sample_losses": _sample_losses,
    "review_queue": _review_queue,
    "hard_subset": _hard_subset,
    "reward_checkpoint": _plots,
    "evaluation": _plots,
    "image_scores": _image_scores,
    "label_next": _label_next,
    "curated_images": _curated_images,
}

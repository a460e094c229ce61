"""Gathering all that the report holds.

The report shows a bounded number of everything, so that a large project's opens as quickly as a small one's. An *asset*
is one step of the pipeline. A *figure* is a measured metric with its interval, and its *arm* says whose it is: the
checkpoint's, chance's, or that of a head trained on part of the data.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from curation_pipeline.core.markdown import markdown_sentences
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.schemas import RATERS_SCHEMA, RATERS_TABLE
from curation_pipeline.core.store.values import Html
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.headlines import SHORTCUT, headlines
from curation_pipeline.evaluation.report.asset_plots import plots_of
from curation_pipeline.evaluation.report.conclusions import conclusion_sections
from curation_pipeline.evaluation.report.galleries import Galleries
from curation_pipeline.evaluation.report.headings import FIRST_SCREEN
from curation_pipeline.evaluation.report.page import Gallery, Page, TextTable
from curation_pipeline.evaluation.report.review_items import ReviewItems
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages

_MAX_TABLE_ROWS = 100
_FIGURE_COLUMNS = ["aspect", "kind", "split", "metric", "value", "low", "high", "n", "images", "groups", "leaked"]


def report_page(
    project: str,
    outputs: Mapping[str, Output],
    images: RawImages,
    judgements: Judgements,
    galleries: Galleries,
    heat_maps: Gallery | None,
    curated_class: str | None,
) -> Html:
    """Returns the report as one HTML file, with its conclusions also in the metadata.

    Args:
        project: The project's name, for the title.
        outputs: The stored output of each asset of the run, by the asset's name.
        images: The project's image files, of which the rejected ones are listed.
        judgements: Its feedback, of which the unused records are listed.
        galleries: Makes the cards of images.
        heat_maps: A further gallery, for a model that learned from masks.
        curated_class: The setting `curate.class`.
    """
    sections = conclusion_sections(outputs, curated_class)
    conclusions = [sentence for sentences in sections.values() for sentence in sentences]
    evaluation_plots = plots_of(outputs["evaluation"])
    review = galleries.flagged_labels()
    shown_galleries = [
        galleries.highest_losses(),
        *galleries.highest_and_lowest_scores(),
        *([heat_maps] if heat_maps else []),
        galleries.images_with_issues(),
        galleries.images_to_label(),
    ]
    page = Page(
        project=project,
        date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        sections=sections,
        first_screen=FIRST_SCREEN,
        opening_plots={"Learning curves": evaluation_plots["learning_curve"]},
        review=review,
        plots={
            "The subset against other choices of training data": evaluation_plots["subset_against_random"],
            "Losses of the training judgements": plots_of(outputs["sample_losses"])["loss_histogram"],
            "Training": plots_of(outputs["reward_checkpoint"])["training_curve"],
        },
        galleries=shown_galleries,
        tables=[
            *_figure_tables(outputs),
            _unreliable_raters_table(outputs["review_queue"]),
            _rejected_files_table(images),
            _unused_feedback_table(judgements, galleries.review_items),
        ],
        lineage=_lineage_yaml(outputs["reward_checkpoint"]),
        pictures=galleries.draw_pictures(),  # only now has every card asked for its pictures
    )
    summary = "\n\n".join(f"**{heading}**\n\n{markdown_sentences(text)}" for heading, text in sections.items())
    metadata = {"computed": 1, "summary": summary, "conclusions": conclusions, "sections": sections}
    return Html(page.render(), metadata=metadata, preview=pa.table({"conclusion": conclusions}))


def _figure_tables(outputs: Mapping[str, Output]) -> list[TextTable]:
    """Returns the tables of the model's figures: the main ones, all of them, those by slice, and the audit's.

    A *slice* is the judgements with one value in a column. The *audit* tries whether changes such as noise raise the
    score.
    """
    evaluation = outputs["evaluation"].table()
    main_rows = []
    for headline in headlines(evaluation):
        cells = {name: headline.row.get(name) for name in ("source", *_FIGURE_COLUMNS)}
        main_rows.append(cells | {"chance": headline.chance, "ceiling": headline.ceiling})
    shown = evaluation.filter(pc.field("arm").isin(["checkpoint", SHORTCUT, "raters"]))
    is_slice = pc.field("by").is_valid()
    return [
        TextTable("The model against chance and the ceiling", main_rows),
        _text_table("Metrics", shown.filter(~is_slice), ["source", "arm", *_FIGURE_COLUMNS]),
        _text_table("Metrics by slice", shown.filter(is_slice), ["by", "slice", *_FIGURE_COLUMNS]),
        TextTable(
            "How the score moves when images are changed", outputs["reward_checkpoint"].metadata.get("audit", [])
        ),
    ]


def _unreliable_raters_table(review_queue: Output) -> TextTable:
    raters = review_queue.table_or_empty(RATERS_TABLE, RATERS_SCHEMA)
    return _text_table("Unreliable raters", raters.filter(pc.field("unreliable")), RATERS_SCHEMA.names)


def _rejected_files_table(images: RawImages) -> TextTable:
    rejected = images.table().filter(pc.field("status") != OK)
    return _text_table("Rejected files", rejected, ["source", "path", "reason"])


def _unused_feedback_table(judgements: Judgements, review_items: ReviewItems) -> TextTable:
    """Returns the first few records that were rejected or set aside, sorted by that status, each with its reason."""
    statuses = judgements["status"]
    unused_rows = pc.indices_nonzero(pc.not_equal(statuses, OK).combine_chunks())
    by_status = unused_rows.take(pc.sort_indices(statuses.take(unused_rows)))
    shown = [
        {"where": row["where"], "status": row["status"], "reason": row["reason"].removeprefix(f"{row['where']}: ")}
        for row in review_items.rows(by_status[:_MAX_TABLE_ROWS].to_numpy())
    ]
    return TextTable("Feedback that is not used", shown, total_rows=len(unused_rows))


def _text_table(title: str, table: pa.Table, columns: Sequence[str]) -> TextTable:
    """Returns the table's first rows, with those of the `columns` that it has and that are not empty."""
    filled = [name for name in columns if name in table.column_names and table[name].null_count < len(table)]
    return TextTable(title, table.slice(0, _MAX_TABLE_ROWS).select(filled).to_pylist(), total_rows=len(table))


def _lineage_yaml(checkpoint: Output) -> str:
    """Returns as YAML what the checkpoint was made from: its encoder, inputs and settings. Empty if there is none."""
    if checkpoint.is_empty:
        return ""
    manifest = read_manifest(checkpoint.folder)
    identity = {
        "checkpoint": checkpoint.version,
        "encoder": checkpoint.metadata["encoder"],
        "encoder_weights": manifest["encoder"]["weights"][:16],
    }
    return yaml.safe_dump(identity | manifest["lineage"], sort_keys=False, allow_unicode=True, default_flow_style=None)

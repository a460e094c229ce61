"""What the report holds.

It shows a bounded number of everything, so a large project opens as quickly as a small one.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from curation_pipeline.core.markdown import markdown_sentences
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.schemas import (
    LEARNING_CURVE_SCHEMA,
    LEARNING_CURVE_TABLE,
    RATERS_SCHEMA,
    RATERS_TABLE,
    TRAINING_TABLE,
)
from curation_pipeline.core.store.values import Html
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.headlines import SHORTCUT, arm_figures, headlines
from curation_pipeline.evaluation.report import plots
from curation_pipeline.evaluation.report.conclusions import FIRST_SCREEN, conclusion_sections
from curation_pipeline.evaluation.report.galleries import Galleries
from curation_pipeline.evaluation.report.page import Gallery, Page, TextTable
from curation_pipeline.evaluation.report.review_items import ReviewItems
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages

_LISTED = 100


def report_page(
    project: str,
    outputs: Mapping[str, Output],
    images: RawImages,
    judgements: Judgements,
    galleries: Galleries,
    heat_maps: Gallery | None,
    curated_class: str | None,
) -> Html:
    def listing(title: str, table: pa.Table, columns: list[str]) -> TextTable:
        filled = [name for name in columns if name in table.column_names and table[name].null_count < len(table)]
        return TextTable(title, table.slice(0, _LISTED).select(filled).to_pylist(), len(table))

    checkpoint, review, evaluation = (
        outputs["reward_checkpoint"],
        outputs["review_queue"],
        outputs["evaluation"].table(),
    )
    published = evaluation.filter(pc.field("arm").isin(["checkpoint", SHORTCUT, "raters"]))
    figures = ["aspect", "kind", "split", "metric", "value", "low", "high", "n", "images", "groups", "leaked"]
    leading = [
        {name: own.row.get(name) for name in ("source", *figures)} | {"chance": own.chance, "ceiling": own.ceiling}
        for own in headlines(evaluation)
    ]
    raters = review.table_or_empty(RATERS_TABLE, RATERS_SCHEMA).filter(pc.field("unreliable"))
    listings = [
        TextTable("The model against chance and the ceiling", leading),
        listing("Metrics", published.filter(pc.field("by").is_null()), ["source", "arm", *figures]),
        listing("Metrics by slice", published.filter(pc.field("by").is_valid()), ["by", "slice", *figures]),
        TextTable("How the score moves when images are changed", checkpoint.metadata.get("audit", [])),
        listing("Unreliable raters", raters, RATERS_SCHEMA.names),
        listing("Rejected files", images.table().filter(pc.field("status") != OK), ["source", "path", "reason"]),
        _unused(judgements, galleries.items),
    ]
    sections, compared = conclusion_sections(outputs, curated_class), arm_figures(evaluation)
    curve = outputs["evaluation"].table_or_empty(LEARNING_CURVE_TABLE, LEARNING_CURVE_SCHEMA)
    page = Page(
        project=project,
        date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        conclusions=[sentence for sentences in sections.values() for sentence in sentences],
        summary=sections,
        first_screen=FIRST_SCREEN,
        opening_plots={"Learning curves": plots.learning_curves(curve, compared)},
        plots={
            "The subset against other choices of training data": plots.arms_plot(compared),
            "Losses of the training judgements": plots.loss_histogram(
                outputs["sample_losses"].table(columns=["aspect", "kind", "loss"])
            ),
            "Training": plots.training_curves(checkpoint.table(TRAINING_TABLE))
            if checkpoint.has_table(TRAINING_TABLE)
            else None,
        },
        review=galleries.review(),
        galleries=[
            galleries.hardest(),
            *galleries.best_and_worst(),
            *filter(None, [heat_maps]),
            galleries.with_issues(),
            galleries.to_label(),
        ],
        listings=listings,
        pictures=galleries.pictures(),
        lineage=yaml.safe_dump(_lineage(checkpoint), sort_keys=False, allow_unicode=True, default_flow_style=None)
        if not checkpoint.is_empty
        else "",
    )
    opening = "\n\n".join(f"**{heading}**\n\n{markdown_sentences(own)}" for heading, own in sections.items())
    metadata = {"computed": 1, "summary": opening, "conclusions": page.conclusions, "sections": sections}
    return Html(page.render(), metadata=metadata, preview=pa.table({"conclusion": page.conclusions}))


def _unused(judgements: Judgements, items: ReviewItems) -> TextTable:
    rows = pc.indices_nonzero(pc.not_equal(judgements["status"], OK).combine_chunks())
    first = rows.take(pc.sort_indices(judgements["status"].take(rows)))[:_LISTED].to_numpy()
    shown = [
        {"where": row["where"], "status": row["status"], "reason": row["reason"].removeprefix(f"{row['where']}: ")}
        for row in items.rows(first)
    ]
    return TextTable("Feedback that is not used", shown, len(rows))


def _lineage(checkpoint: Output) -> dict[str, Any]:
    manifest = read_manifest(checkpoint.folder)
    encoder = {"encoder": checkpoint.metadata["encoder"], "encoder_weights": manifest["encoder"]["weights"][:16]}
    return {"checkpoint": checkpoint.version} | encoder | manifest["lineage"]

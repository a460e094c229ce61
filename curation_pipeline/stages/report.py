"""`report`: one HTML file.

It shows a bounded number of everything, so a large project opens as quickly as a small one.
"""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from curation_pipeline.feedback.judgements import OK
from curation_pipeline.markdown import markdown_sentences
from curation_pipeline.report import plots
from curation_pipeline.stages.conclusions import summary
from curation_pipeline.stages.evaluation import CURVE_TABLE
from curation_pipeline.stages.failures import failures_in, mark_images, mark_judgements
from curation_pipeline.stages.headlines import arm_figures, headlines
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.review_queue import RATERS_TABLE
from curation_pipeline.stages.reward_checkpoint import TRAINING_TABLE, has_model
from curation_pipeline.stages.run import Result
from curation_pipeline.stages.schemas import LEARNING_CURVE, RATERS
from curation_pipeline.store.layout import MANIFEST
from curation_pipeline.store.workdir import Output

REPORT_FILE = "report.html"
_LISTED = 100


def report(learning: Learning, outputs: Mapping[str, Output]) -> Output:
    depends_on: list[Any] = [learning.run.config.key_prefix, {name: output.version for name, output in outputs.items()}]
    depends_on.append([outputs["reward_checkpoint"].metadata.get(name) for name in ("promotion", "change")])
    depends_on.append(learning.run.config.curate.class_)
    depends_on.append([outputs[name].metadata.get("note") for name in ("judgements", "review_queue")])
    return learning.run.reuse_or_compute("report", depends_on, lambda: _compute(learning, outputs))


def _compute(learning: Learning, outputs: Mapping[str, Output]) -> Result:
    from curation_pipeline.report.page import Listing, Page
    from curation_pipeline.stages.galleries import Galleries

    def listing(title: str, table: pa.Table, columns: list[str]) -> Listing:
        filled = [name for name in columns if name in table.column_names and table[name].null_count < len(table)]
        return Listing(title, table.select(filled).slice(0, _LISTED).to_pylist(), len(table))

    failures = failures_in(outputs["image_embeddings"], outputs["sample_losses"])
    images, judgements = (
        mark_images(outputs["raw_images"].table(), failures),
        mark_judgements(outputs["judgements"].table(), failures),
    )
    checkpoint, review, evaluation = (
        outputs["reward_checkpoint"],
        outputs["review_queue"],
        outputs["evaluation"].table(),
    )
    published = evaluation.filter(pc.field("arm").isin(["checkpoint", "raters"]))
    figures = ["aspect", "kind", "split", "metric", "value", "low", "high", "n", "images", "groups", "leaked"]
    leading = [
        {name: own.row.get(name) for name in ("source", *figures)} | {"chance": own.chance, "ceiling": own.ceiling}
        for own in headlines(evaluation)
    ]
    raters = review.table_or_empty(RATERS_TABLE, RATERS).filter(pc.field("unreliable"))
    listings = [
        Listing("The model against chance and the ceiling", leading),
        listing("Metrics", published.filter(pc.field("by").is_null()), ["source", *figures]),
        listing("Metrics by slice", published.filter(pc.field("by").is_valid()), ["by", "slice", *figures]),
        listing("Unreliable raters", raters, RATERS.names),
        listing("Rejected files", images.filter(pc.field("status") != OK), ["source", "path", "reason"]),
        listing(
            "Feedback that is not used",
            judgements.filter(pc.field("status") != OK).sort_by("status"),
            ["source", "row", "status", "reason"],
        ),
    ]
    sections, compared = summary(outputs, learning.run.config.curate.class_), arm_figures(evaluation)
    curve = outputs["evaluation"].table_or_empty(CURVE_TABLE, LEARNING_CURVE)
    galleries = Galleries(learning, outputs, images, judgements)
    page = Page(
        project=learning.run.config.key_prefix,
        conclusions=[sentence for sentences in sections.values() for sentence in sentences],
        summary=sections,
        opening_plots={"Learning curves": plots.learning_curves(curve, compared)},
        plots={
            "The subset against other choices of training data": plots.arms_plot(compared),
            "Losses of the training judgements": plots.loss_histogram(outputs["sample_losses"].table()),
            "Training": plots.training_curves(checkpoint.table(TRAINING_TABLE)) if has_model(checkpoint) else None,
        },
        review=galleries.review(),
        galleries=[galleries.hardest(), *galleries.best_and_worst(), galleries.heat_maps(), galleries.to_label()],
        listings=listings,
        pictures=galleries.pictures(),
        lineage=yaml.safe_dump(_lineage(checkpoint), sort_keys=False, allow_unicode=True, default_flow_style=None)
        if has_model(checkpoint)
        else "",
    )
    opening = "\n\n".join(f"**{heading}**\n\n{markdown_sentences(own)}" for heading, own in sections.items())
    metadata = {"computed": 1, "summary": opening, "conclusions": page.conclusions, "sections": sections}
    return Result(None, metadata, {REPORT_FILE: page.render().encode()}, pa.table({"conclusion": page.conclusions}))


def _lineage(checkpoint: Output) -> dict[str, Any]:
    manifest = json.loads((checkpoint.folder / MANIFEST).read_bytes())
    encoder = {"encoder": checkpoint.metadata["encoder"], "encoder_weights": manifest["encoder"]["weights"][:16]}
    return {"checkpoint": checkpoint.version} | encoder | manifest["lineage"]

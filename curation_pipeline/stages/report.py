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
from curation_pipeline.report import plots
from curation_pipeline.stages.conclusions import conclusions
from curation_pipeline.stages.evaluation import arm_figures
from curation_pipeline.stages.failures import failures_in, mark_images, mark_judgements
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.review_queue import RATERS_TABLE
from curation_pipeline.stages.reward_checkpoint import TRAINING_TABLE, has_model
from curation_pipeline.stages.run import Result
from curation_pipeline.store.layout import MANIFEST
from curation_pipeline.store.workdir import Output

REPORT_FILE = "report.html"
_LISTED = 100


def report(learning: Learning, outputs: Mapping[str, Output]) -> Output:
    depends_on: list[Any] = [learning.run.config.key_prefix, {name: output.version for name, output in outputs.items()}]
    depends_on.append(outputs["reward_checkpoint"].metadata.get("promotion"))
    return learning.run.reuse_or_compute("report", depends_on, lambda: _compute(learning, outputs))


def _compute(learning: Learning, outputs: Mapping[str, Output]) -> Result:
    from curation_pipeline.report.page import Listing, Page
    from curation_pipeline.stages.galleries import Galleries

    def listing(title: str, table: pa.Table, columns: list[str]) -> Listing:
        return Listing(title, table.select(columns).slice(0, _LISTED).to_pylist(), len(table))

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
    figures = ["aspect", "kind", "split", "metric", "value", "low", "high", "n"]
    listings = [
        listing("Metrics", published.filter(pc.field("by").is_null()), ["source", *figures]),
        listing("Metrics by slice", published.filter(pc.field("by").is_valid()), ["by", "slice", *figures]),
        listing("Rejected files", images.filter(pc.field("status") != OK), ["source", "path", "reason"]),
        listing(
            "Feedback that is not used",
            judgements.filter(pc.field("status") != OK).sort_by("status"),
            ["source", "row", "status", "reason"],
        ),
    ]
    if review.has_table(RATERS_TABLE):
        raters = review.table(RATERS_TABLE).filter(pc.field("unreliable"))
        listings.insert(2, listing("Unreliable raters", raters, ["rater", "source", "judgements", "mistake_share"]))
    galleries = Galleries(learning, outputs, images, judgements)
    page = Page(
        project=learning.run.config.key_prefix,
        conclusions=list(conclusions(outputs)),
        plots={
            "The subset against other choices of training data": plots.arms_plot(arm_figures(evaluation)),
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
    metadata = {"computed": 1, "conclusions": page.conclusions}
    return Result(None, metadata, {REPORT_FILE: page.render().encode()}, pa.table({"conclusion": page.conclusions}))


def _lineage(checkpoint: Output) -> dict[str, Any]:
    manifest = json.loads((checkpoint.folder / MANIFEST).read_bytes())
    encoder = {"encoder": checkpoint.metadata["encoder"], "encoder_weights": manifest["encoder"]["weights"][:16]}
    return {"checkpoint": checkpoint.version} | encoder | manifest["lineage"]

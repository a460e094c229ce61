"""Asset checks."""

from collections.abc import Callable

import dagster as dg

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.orchestration.assets import asset_key
from curation_pipeline.orchestration.io_managers import plain_failures
from curation_pipeline.stages.checks import Verdict, rejected_share
from curation_pipeline.stages.evaluation import better_than_chance, subset_against_random
from curation_pipeline.stages.promotion import promotion_verdict
from curation_pipeline.stages.review_queue import sources_agree
from curation_pipeline.store.workdir import Output, WorkFolder


def build_checks(config: ProjectConfig) -> list[dg.AssetChecksDefinition]:
    def check(asset: str, name: str, description: str, judge: Callable[[Output], Verdict]) -> dg.AssetChecksDefinition:
        @dg.asset_check(
            asset=asset_key(config, asset), name=name, description=description, blocking=name == "few_rejected"
        )
        def run(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
            with plain_failures():
                level, message = judge(WorkFolder(config.work_path).require(asset))
            if level != "pass":
                (context.log.error if level == "block" else context.log.warning)(message)
            severity = dg.AssetCheckSeverity.ERROR if level == "block" else dg.AssetCheckSeverity.WARN
            return dg.AssetCheckResult(passed=level == "pass", severity=severity, description=message)

        return run

    def few_rejected(asset: str, noun: str, table: str) -> dg.AssetChecksDefinition:
        description = f"Warns if any {noun} are rejected, and stops the run above checks.max_rejected."
        return check(asset, "few_rejected", description, lambda output: rejected_share(config, output, noun, table))

    return [
        few_rejected("raw_images", "image files", "raw_images"),
        few_rejected("judgements", "feedback records", "judgements"),
        few_rejected("image_embeddings", "images to decode", "raw_images"),
        check("review_queue", "sources_agree", "Warns if two sources of one aspect run opposite ways.", sources_agree),
        check(
            "evaluation",
            "better_than_chance",
            "Warns if the model is not clearly better than chance for some aspect.",
            lambda output: better_than_chance(output.table()),
        ),
        check(
            "reward_checkpoint",
            "candidate_promoted",
            "Warns if the newly trained candidate is not used, and says why.",
            promotion_verdict,
        ),
        check(
            "evaluation",
            "subset_beats_random",
            "Warns if a head trained on the subset does clearly worse than one trained on as many random judgements.",
            lambda output: subset_against_random(output.table()),
        ),
    ]

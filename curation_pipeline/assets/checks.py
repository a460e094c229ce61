"""The checks of assets' outputs."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import pyarrow as pa

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.held_back import held_back_sentences
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.headlines import subset_comparisons
from curation_pipeline.evaluation.sentences import subset_sentence
from curation_pipeline.evaluation.verdict.stored import decode_verdicts


class CheckResult(NamedTuple):
    level: Literal["pass", "warn", "block"]
    message: str


class Check(NamedTuple):
    asset: str
    name: str
    description: str
    evaluate: Callable[[Output], CheckResult]
    may_block: bool = False


def project_checks(config: ProjectConfig) -> list[Check]:
    def few_rejected(asset: str, noun: str, table: str) -> Check:
        description = f"Warns if any {noun} are rejected, and stops the run above checks.max_rejected."
        return Check(
            asset, "few_rejected", description, partial(check_rejected_share, config, noun=noun, table=table), True
        )

    return [
        few_rejected("raw_images", "image files", "raw_images"),
        few_rejected("judgements", "feedback records", "judgements"),
        few_rejected("image_embeddings", "images to decode", "raw_images"),
        Check(
            "review_queue",
            "sources_agree",
            "Warns if two sources of one aspect run opposite ways.",
            check_sources_agree,
        ),
        Check(
            "evaluation",
            "better_than_chance",
            "Warns if the model is not clearly better than chance for some aspect.",
            check_better_than_chance,
        ),
        Check(
            "reward_checkpoint",
            "candidate_promoted",
            "Warns if the newly trained candidate is not used, and says why.",
            check_promotion,
        ),
        Check(
            "evaluation",
            "subset_beats_random",
            "Warns if a head trained on the subset does clearly worse than one trained on as many random judgements.",
            lambda output: check_subset_beats_random(output.table()),
        ),
    ]


def check_rejected_share(config: ProjectConfig, output: Output, noun: str, table: str) -> CheckResult:
    rejected, total, limit = output.metadata["rejected"], output.metadata["rows"], config.checks.max_rejected
    if not rejected:
        return CheckResult("pass", f"None of {total:,} {noun} is rejected.")
    message = f"{rejected:,} of {total:,} {noun} are rejected; the '{table}' table gives each one's reason."
    if example := output.metadata.get("first_rejection"):
        message += f" The first: {example}."
    # Deleting the images that one has rated badly is no mistake.
    if (rejected - output.metadata.get("about_removed_images", 0)) / total <= limit:
        return CheckResult("warn", message)
    return CheckResult(
        "block", f"{message} That is over checks.max_rejected ({limit:g}). Fix them, or raise the limit."
    )


def check_sources_agree(review: Output) -> CheckResult:
    if warnings := review.metadata.get("opposite_sources"):
        return CheckResult("warn", " ".join(warnings))
    return CheckResult("pass", "No two sources of one aspect clearly run opposite ways.")


def check_promotion(checkpoint: Output) -> CheckResult:
    if held_back := held_back_sentences(checkpoint.version, checkpoint.metadata):
        return CheckResult("warn", held_back)
    return CheckResult("pass", checkpoint.metadata.get("promotion", "Nothing was trained."))


def check_subset_beats_random(table: pa.Table) -> CheckResult:
    compared = subset_comparisons(table)
    if not compared:
        return CheckResult("pass", "The subset was not compared with a random one.")
    return CheckResult("warn" if any(own.sign < 0 for own in compared) else "pass", subset_sentence(compared))


def check_better_than_chance(evaluation: Output) -> CheckResult:
    verdicts = decode_verdicts(evaluation.metadata).values()
    level: Literal["pass", "warn"] = "pass" if all(verdict.beats_chance for verdict in verdicts) else "warn"
    return CheckResult(level, " ".join(verdict.text for verdict in verdicts) or "No model was evaluated.")

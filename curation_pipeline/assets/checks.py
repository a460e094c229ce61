"""Asset checks: tests of an asset's output that pass, warn, or stop the run.

An *asset* is one step of the pipeline. A *source* is one file or set of feedback, and an *aspect* is what it judges,
such as quality. The *hard subset* is the part of the judgements, or labels, that was chosen as most worth training on.
"""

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
    """The outcome of a check, with a message for the user. The level "block" stops the run."""

    level: Literal["pass", "warn", "block"]
    message: str


class Check(NamedTuple):
    """A test of one asset's output.

    Attributes:
        asset: The name of the asset that is tested.
        name: The check's name in Dagster.
        description: What it tests, for Dagster's UI.
        evaluate: Runs the test.
        may_block: Whether it can stop the run, so that later assets must wait for it.
    """

    asset: str
    name: str
    description: str
    evaluate: Callable[[Output], CheckResult]
    may_block: bool = False


def project_checks(config: ProjectConfig) -> list[Check]:
    """Returns all the checks of a project."""

    def few_rejected(asset: str, noun: str, table: str) -> Check:
        description = f"Warns if any {noun} are rejected, and stops the run above checks.max_rejected."
        evaluate = partial(check_rejected_share, config, noun=noun, table=table)
        return Check(asset, "few_rejected", description, evaluate, may_block=True)

    return [
        few_rejected("raw_images", noun="image files", table="raw_images"),
        few_rejected("judgements", noun="feedback records", table="judgements"),
        few_rejected("image_embeddings", noun="images to decode", table="raw_images"),
        Check(
            "image_embeddings",
            "answers_used",
            "Warns if answers about deleted or changed images cannot be learned from.",
            check_answers_used,
        ),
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
    """Warns if the asset rejected any of its rows, and blocks if their share is over `checks.max_rejected`.

    Args:
        config: The project's settings.
        output: The asset's output, whose metadata counts its rows.
        noun: What the rows are, in the plural, such as "image files".
        table: The name of the table in which the user finds the reason for each rejection.
    """
    rejected = output.metadata["rejected"]
    total = output.metadata["rows"]
    if not rejected:
        return CheckResult("pass", f"None of {total:,} {noun} is rejected.")
    message = f"{rejected:,} of {total:,} {noun} are rejected; the '{table}' table gives each one's reason."
    if example := output.metadata.get("first_rejection"):
        message += f" The first: {example}."

    limit = config.checks.max_rejected
    if rejected / total <= limit:
        return CheckResult("warn", message)
    message += f" That is over checks.max_rejected ({limit:g}). Fix them, or raise the limit."
    return CheckResult("block", message)


def check_answers_used(image_embeddings: Output) -> CheckResult:
    """Warns if answers are left out because their images are gone, and no cached vectors can stand in for those."""
    if sentence := image_embeddings.metadata.get("unused_answers"):
        return CheckResult("warn", sentence)
    return CheckResult("pass", "No answer is left out because its image is gone.")


def check_sources_agree(review_queue: Output) -> CheckResult:
    """Warns if review found two feedback sources of one aspect in which a higher label means opposite things."""
    if warnings := review_queue.metadata.get("opposite_sources"):
        return CheckResult("warn", " ".join(warnings))
    return CheckResult("pass", "No two sources of one aspect clearly run opposite ways.")


def check_promotion(checkpoint: Output) -> CheckResult:
    """Warns if an earlier checkpoint, or trained reward model, stays in use in place of a newly trained one."""
    if held_back := held_back_sentences(checkpoint.version, checkpoint.metadata):
        return CheckResult("warn", held_back)
    return CheckResult("pass", checkpoint.metadata.get("promotion", "Nothing was trained."))


def check_subset_beats_random(evaluation_table: pa.Table) -> CheckResult:
    """Warns if training on the hard subset is clearly worse, for some source, than on as many random judgements."""
    comparisons = subset_comparisons(evaluation_table)
    if not comparisons:
        return CheckResult("pass", "The subset was not compared with a random one.")
    is_behind = any(comparison.sign < 0 for comparison in comparisons)
    return CheckResult("warn" if is_behind else "pass", subset_sentence(comparisons))


def check_better_than_chance(evaluation: Output) -> CheckResult:
    """Warns unless the model is clearly better than chance for every aspect. The message grades it in plain words."""
    verdicts = decode_verdicts(evaluation.metadata).values()
    message = " ".join(verdict.text for verdict in verdicts) or "No model was evaluated."
    all_beat_chance = all(verdict.beats_chance for verdict in verdicts)
    return CheckResult("pass" if all_beat_chance else "warn", message)

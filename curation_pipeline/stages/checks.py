"""Checks: of the settings before any work is done, and of the share of rejected input afterwards."""

from typing import Literal, NamedTuple

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.mining.strategies import STRATEGIES
from curation_pipeline.stages.run import Run
from curation_pipeline.store.workdir import Output
from curation_pipeline.user_code import read_source


class Verdict(NamedTuple):
    level: Literal["pass", "warn", "block"]
    message: str


def check_settings(run: Run) -> None:
    """Every name and path that can be checked without reading data or loading a model."""
    config = run.config
    _ = run.encoder_spec, run.inputs
    if config.select.strategy:
        STRATEGIES.require(config.select.strategy)
    if config.losses.score_file:
        read_source(config.resolve(config.losses.score_file))


def rejected_share(config: ProjectConfig, output: Output, noun: str, table: str) -> Verdict:
    rejected, total, limit = output.metadata["rejected"], output.metadata["rows"], config.checks.max_rejected
    if not rejected:
        return Verdict("pass", f"None of {total:,} {noun} is rejected.")
    message = f"{rejected:,} of {total:,} {noun} are rejected; the '{table}' table gives each one's reason."
    if example := output.metadata.get("first_rejection"):
        message += f" The first: {example}."
    if rejected / total <= limit:
        return Verdict("warn", message)
    return Verdict("block", f"{message} That is over checks.max_rejected ({limit:g}). Fix them, or raise the limit.")

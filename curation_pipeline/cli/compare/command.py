"""From the arguments of `curation compare` to one of its comparisons."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.cli.compare.arguments import is_image_folder, model_in_use, scorer_named
from curation_pipeline.cli.compare.generators import folder_rewards, project_rewards, rank_generators
from curation_pipeline.cli.compare.held_out import compare_scorers
from curation_pipeline.cli.compare.origins import made_by
from curation_pipeline.cli.compare.project_data import ProjectData, open_study
from curation_pipeline.cli.compare.scorers import Model, Scorer
from curation_pipeline.cli.compare.standings import Outcome
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.splits.assignment import TEST


@dataclass(frozen=True)
class CompareOptions:
    by: str | None = None
    aspect: str | None = None
    split: str | None = None
    seen_images: bool = False
    device: str | None = None


def run_comparison(arguments: Sequence[str], project: Callable[[], ProjectConfig], options: CompareOptions) -> Outcome:
    """The project is asked for only if it is needed: a checkpoint and folders of images need none."""
    if len(set(arguments)) < len(arguments):
        raise ConfigError(f"'{max(arguments, key=arguments.count)}' is given twice.")
    folders = [argument for argument in arguments if is_image_folder(argument)]
    if (folders or options.by) and (options.split or options.seen_images):
        raise ConfigError("--split and --seen-images are for comparing scorers. Generators are ranked on all images.")
    with ExitStack() as held:

        @cache
        def study() -> ProjectData:
            config = project()
            compute = config.compute.model_copy(update={"device": options.device or config.compute.device})
            return held.enter_context(open_study(config.model_copy(update={"compute": compute})))

        scorers = [scorer_named(argument, study) for argument in arguments if argument not in folders]
        if folders:
            return _of_folders(folders, scorers, study, options)
        if options.by:
            return _of_generators(options.by, scorers, study(), options.aspect)
        if len(scorers) < 2 and (own := model_in_use(study())):
            scorers += [] if any(_is_same(own, other) for other in scorers) else [own]
        if not scorers:
            raise ConfigError("Name what to compare: checkpoints, projects, files of scores, or folders of images.")
        return compare_scorers(study(), scorers, options.split or TEST, options.aspect, seen_images=options.seen_images)


def _is_same(model: Model, other: Scorer) -> bool:
    return isinstance(other, Model) and other.folder.samefile(model.folder)


def _consensus(study: ProjectData, aspect: str | None) -> pa.Table:
    return study.consensus.filter(pc.field("aspect") == aspect) if aspect else study.consensus


def _of_generators(column: str, scorers: Sequence[Scorer], study: ProjectData, aspect: str | None) -> Outcome:
    made, chosen = made_by(study, column), scorers or [own for own in [model_in_use(study)] if own]
    rewards = [own for scorer in chosen for own in project_rewards(study, made, scorer, aspect)]
    outcome = rank_generators(made, rewards, _consensus(study, aspect))
    if unnamed := set(study.images.usable()["image_id"].to_pylist()) - {own.image_id for own in made}:
        outcome.notes.append(f"Left out: {counted(len(unnamed), 'image')} with no value for '{column}'.")
    return outcome


def _of_folders(
    folders: Sequence[str], scorers: Sequence[Scorer], study: Callable[[], ProjectData], options: CompareOptions
) -> Outcome:
    if len(folders) < 2 or options.by:
        raise ConfigError(
            f"{folders[0]} is neither a checkpoint nor a project. To rank folders of images, give two or more, "
            "without --by."
        )
    model = scorers[0] if scorers else model_in_use(study())
    if len(scorers) > 1 or not isinstance(model, Model):
        raise ConfigError("Folders of images are ranked by one checkpoint: this project's, or one named beside them.")
    notes: list[str] = []
    made, rewards = folder_rewards(folders, model, options.aspect, options.device or "auto", notes)
    outcome = rank_generators(made, rewards, None if scorers else _consensus(study(), options.aspect))
    outcome.notes += notes
    return outcome

"""Choosing and running the comparison that the arguments of `curation compare` ask for.

A *scorer* is a checkpoint, or a table of another tool's scores. A *generator* is whatever made some images, such as one
text-to-image model. An *aspect* is what is judged, such as quality.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.cli.compare.arguments import is_image_folder, scorer_in_use, scorer_named
from curation_pipeline.cli.compare.generators import rank_generators, score_folders, score_project_images
from curation_pipeline.cli.compare.held_out import compare_scorers
from curation_pipeline.cli.compare.origins import images_by_generator
from curation_pipeline.cli.compare.project_data import ProjectData, open_project_data
from curation_pipeline.cli.compare.scorers import CheckpointScorer, Scorer
from curation_pipeline.cli.compare.standings import Comparison
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import ConfigError
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.splits.assignment import TEST


@dataclass(frozen=True)
class CompareOptions:
    """The command's options. None stands for one that was not given.

    Attributes:
        by: The column, or the part of the path, that names each image's generator.
        aspect: The only aspect to compare on.
        split: The feedback on which scorers are tested: test, val or all.
        seen_images: Whether new votes between images that a scorer was trained on may test it.
        device: Where the models run.
    """

    by: str | None = None
    aspect: str | None = None
    split: str | None = None
    seen_images: bool = False
    device: str | None = None


def run_comparison(
    arguments: Sequence[str], load_config: Callable[[], ProjectConfig], options: CompareOptions
) -> Comparison:
    """Ranks folders of images or the project's generators, or else tests scorers on the project's feedback.

    Args:
        arguments: Each names a scorer, or a folder of one generator's images.
        load_config: Returns the project's settings. It is called only if the project is needed: a checkpoint and
            folders of images need none.
        options: The command's options.
    """
    if len(set(arguments)) < len(arguments):
        raise ConfigError(f"'{max(arguments, key=arguments.count)}' is given twice.")
    folders = [argument for argument in arguments if is_image_folder(argument)]
    if (folders or options.by) and (options.split or options.seen_images):
        raise ConfigError("--split and --seen-images are for comparing scorers. Generators are ranked on all images.")

    with ExitStack() as cleanup:

        @cache
        def open_project() -> ProjectData:
            config = _on_device(load_config(), options.device)
            return cleanup.enter_context(open_project_data(config))

        scorers = [scorer_named(argument, open_project) for argument in arguments if argument not in folders]
        if folders:
            return _rank_folders(folders, scorers, open_project, options)
        if options.by:
            return _rank_project_generators(options.by, scorers, open_project(), options.aspect)
        return _test_scorers(scorers, open_project(), options)


def _on_device(config: ProjectConfig, device: str | None) -> ProjectConfig:
    compute = config.compute.model_copy(update={"device": device or config.compute.device})
    return config.model_copy(update={"compute": compute})


def _test_scorers(scorers: list[Scorer], project: ProjectData, options: CompareOptions) -> Comparison:
    """Tests the scorers on the project's feedback. If fewer than two were named, the checkpoint in use joins them."""
    if len(scorers) < 2:
        in_use = scorer_in_use(project)
        if in_use and not any(_is_same_checkpoint(in_use, scorer) for scorer in scorers):
            scorers = [*scorers, in_use]
    if not scorers:
        raise ConfigError("Name what to compare: checkpoints, projects, files of scores, or folders of images.")
    return compare_scorers(project, scorers, options.split or TEST, options.aspect, seen_images=options.seen_images)


def _is_same_checkpoint(checkpoint: CheckpointScorer, other: Scorer) -> bool:
    return isinstance(other, CheckpointScorer) and other.folder.samefile(checkpoint.folder)


def _rank_project_generators(
    column: str, scorers: Sequence[Scorer], project: ProjectData, aspect: str | None
) -> Comparison:
    """Ranks the generators that `column` names: by the scorers, or else the checkpoint in use, and by the feedback."""
    images = images_by_generator(project, column)
    if not scorers:
        in_use = scorer_in_use(project)
        scorers = [in_use] if in_use else []
    scores = []
    for scorer in scorers:
        scores += score_project_images(project, images, scorer, aspect)
    comparison = rank_generators(images, scores, _consensus_on(project, aspect))

    all_ids = set(project.images.usable()["image_id"].to_pylist())
    ids_without_generator = all_ids - {image.image_id for image in images}
    if ids_without_generator:
        left_out = counted(len(ids_without_generator), "image")
        comparison.notes.append(f"Left out: {left_out} with no value for '{column}'.")
    return comparison


def _rank_folders(
    folders: Sequence[str], scorers: Sequence[Scorer], open_project: Callable[[], ProjectData], options: CompareOptions
) -> Comparison:
    """Ranks folders of images by the one checkpoint named, or else by the project's checkpoint and its feedback.

    It raises ConfigError for a single folder, with `--by`, or unless there is exactly one scorer and that is a
    checkpoint.
    """
    if len(folders) < 2 or options.by:
        raise ConfigError(
            f"{folders[0]} is neither a checkpoint nor a project. To rank folders of images, give two or more, "
            "without --by."
        )
    scorer = scorers[0] if scorers else scorer_in_use(open_project())
    if len(scorers) > 1 or not isinstance(scorer, CheckpointScorer):
        raise ConfigError("Folders of images are ranked by one checkpoint: this project's, or one named beside them.")
    scored = score_folders(folders, scorer, options.aspect, options.device or "auto")
    consensus = None if scorers else _consensus_on(open_project(), options.aspect)
    comparison = rank_generators(scored.images, scored.scores, consensus)
    comparison.notes += scored.notes
    return comparison


def _consensus_on(project: ProjectData, aspect: str | None) -> pa.Table:
    """Returns the table of what many raters would say of each judged image, for one aspect or for all."""
    if aspect:
        return project.consensus.filter(pc.field("aspect") == aspect)
    return project.consensus

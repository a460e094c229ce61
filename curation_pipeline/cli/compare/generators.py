"""Ranking generators by the scores of their images, and by what people said of those images.

A *generator* is whatever made some images, such as one text-to-image model, and a *scorer* is a checkpoint or a table
of another tool's scores. An *aspect* is what is judged, such as quality. The *consensus* is the estimate of what many
raters would say of an image. `Standings` are one ranking: each generator's mean, and its lead over each lower one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.cli.compare.effects import OVER_PROMPTS, THESE_PROMPTS, GeneratorMeans, fit_generator_means
from curation_pipeline.cli.compare.origins import GeneratedImage
from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.scorers import CheckpointScorer, Scorer
from curation_pipeline.cli.compare.standings import Comparison, Standings
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.evaluation.caveats import verdict_and_caveats
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.export.scores import score_sources
from curation_pipeline.reward.model import load_reward
from curation_pipeline.reward.tasks.items import Items

_MAX_GENERATORS = 100
_VERY_NOVEL_PERCENTILE = 99
_MIN_NOVEL_SHARE_TO_MENTION = 0.1
# The columns of the table `consensus` by which generators are ranked, each with its name for the user and a note.
_HUMAN_MEASURES = {
    "consensus": ("consensus", "The consensus leans on this project's model where an image has few answers."),
    "scaled_mean": ("the plain answers", "That is the mean rating, or without ratings the share of comparisons won."),
}


class ScoresOfImages(NamedTuple):
    """What one scorer gives the generators' images, for one of its aspects. NaN stands for no value."""

    scorer: Scorer
    aspect: str
    scores: np.ndarray  # [images]
    novelty: np.ndarray  # [images], from 0 to 100: how unlike the scorer's training images each is


class ScoredFolders(NamedTuple):
    """The readable images of some folders, their scores for each aspect, and notes on the files that were left out."""

    images: list[GeneratedImage]
    scores: list[ScoresOfImages]
    notes: list[str]


def score_project_images(
    project: ProjectData, images: Sequence[GeneratedImage], scorer: Scorer, aspect: str | None
) -> list[ScoresOfImages]:
    """Scores images of the project, each under its prompt, for the given aspect or for each that the scorer has."""
    _check_generator_count(images)
    items = Items.of([image.image_id for image in images], [image.prompt for image in images])
    results = []
    for scored_aspect in _aspects_to_score(scorer, aspect):
        scores, novelty = scorer.scores_and_novelty(project, items, scored_aspect)
        results.append(ScoresOfImages(scorer, scored_aspect, scores, novelty))
    return results


def score_folders(folders: Sequence[str], scorer: CheckpointScorer, aspect: str | None, device: str) -> ScoredFolders:
    """Scores the images in folders, each of which stands for a generator. They need not be in any project."""
    aspects = _aspects_to_score(scorer, aspect)
    reward = load_reward(scorer.folder, device=device)
    rows_by_aspect = defaultdict(list)
    for row in score_sources(reward, folders, None, None):
        rows_by_aspect[row["aspect"]].append(row)

    images = []
    for row in rows_by_aspect[aspects[0]]:
        path_without_suffix = row["path"].rsplit(".", 1)[0]
        images.append(GeneratedImage(row["source"], row["image_id"], row["prompt"], path_without_suffix))
    results = []
    for scored_aspect in aspects:
        scores = np.array([row["score"] for row in rows_by_aspect[scored_aspect]], float)
        novelty = np.array([row["novelty"] for row in rows_by_aspect[scored_aspect]], float)
        results.append(ScoresOfImages(scorer, scored_aspect, scores, novelty))
    unreadable_rows = rows_by_aspect[None]
    return ScoredFolders(images, results, list(_notes_on_unreadable_files(folders, unreadable_rows)))


def rank_generators(
    images: Sequence[GeneratedImage], all_scores: Sequence[ScoresOfImages], consensus: pa.Table | None
) -> Comparison:
    """Ranks the generators once by each set of scores, and for each aspect with feedback by what the raters said.

    Args:
        images: Each with the name of its generator.
        all_scores: The scores of those images, in the same order.
        consensus: The project's table of the raters' consensus on each judged image, or None to leave feedback out.
    """
    _check_generator_count(images)
    comparison = Comparison()
    for scorer, aspect, scores, novelty in all_scores:
        notes = list(_caveats_of_scorer(scorer, aspect, images))
        standings = _rank_by(images, scores, aspect, f"the score of {scorer.name}", notes, novelty)
        if standings:
            comparison.standings.append(standings)
        comparison.notes += scorer.notes()
    if consensus is not None:
        comparison.standings += _rank_by_feedback(images, consensus)
    if not comparison.standings:
        raise InputError("No two generators have scores or feedback to be ranked by.")
    comparison.standings.sort(key=lambda standings: standings.aspect)
    return comparison


def _check_generator_count(images: Sequence[GeneratedImage]) -> None:
    """Raises ConfigError if there is only one generator, or so many that the wrong column was probably named."""
    names = sorted({image.generator for image in images})
    if 2 <= len(names) <= _MAX_GENERATORS:
        return
    examples = ", ".join(names[:3])
    if len(names) > 3:
        examples += ", ..."
    raise ConfigError(
        f"This gives {counted(len(names), 'generator')} ({examples}). It takes from 2 to {_MAX_GENERATORS}."
    )


def _aspects_to_score(scorer: Scorer, wanted_aspect: str | None) -> Sequence[str]:
    """Returns the scorer's own name for the wanted aspect, or if none is wanted all of its aspects.

    A scorer's only aspect stands for any. It raises ConfigError if the scorer has no score, or none for the wanted
    aspect.
    """
    if not scorer.aspects:
        raise ConfigError(f"{scorer.name} has no score that says how good an image is, so it cannot rank generators.")
    if not wanted_aspect:
        return scorer.aspects
    aspect = scorer.aspect_for(wanted_aspect, project_aspects=())
    if aspect is None:
        hint = did_you_mean(wanted_aspect, scorer.aspects)
        raise ConfigError(f"There is no score for '{wanted_aspect}' in {scorer.name}. {hint}")
    return [aspect]


def _notes_on_unreadable_files(folders: Sequence[str], unreadable_rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Yields a note for each folder with files that cannot be read, which counts them and says why the first failed."""
    for folder in folders:
        rows = [row for row in unreadable_rows if row["source"] == folder]
        if rows:
            example = f"The first is {rows[0]['path']}: {rows[0]['reason']}."
            yield f"Left out: {counted(len(rows), 'file')} of {folder} that cannot be read. {example}"


def _caveats_of_scorer(scorer: Scorer, aspect: str, images: Sequence[GeneratedImage]) -> Iterator[str]:
    """Yields sentences on how far this scorer's scores of these images can be trusted."""
    if isinstance(scorer, CheckpointScorer):
        yield from verdict_and_caveats(scorer.checkpoint, scorer.folder, aspect)
        without_prompt = sum(not image.prompt for image in images)
        if without_prompt and scorer.checkpoint.scoring_head(aspect).spec.prompts:
            yield (
                f"It reads prompts, and {without_prompt:,} of these images have none, so their scores say nothing of "
                "how well they follow one. A text file of an image's name beside it gives its prompt."
            )
    if scorer.trained_on:
        ids = pack_ids(image.image_id for image in images)
        trained_count = int(scorer.trained_on.has_images(ids).sum())
        if trained_count:
            yield f"It was trained on {trained_count:,} of these images, so for those it partly repeats their labels."


def _rank_by_feedback(images: Sequence[GeneratedImage], consensus: pa.Table) -> Iterator[Standings]:
    """Yields, for each aspect in the consensus table, a ranking by the consensus and one by the mean answer."""
    if "scaled_mean" not in consensus.column_names:  # a table from an earlier release has it as `mean`
        consensus = consensus.append_column("scaled_mean", consensus["mean"])
    for aspect in consensus["aspect"].unique().to_pylist():
        of_aspect = consensus.filter(pc.field("aspect") == aspect)
        for column, (measure, note) in _HUMAN_MEASURES.items():
            standings = _rank_by(images, _look_up(images, of_aspect, column), aspect, measure, [note])
            if standings:
                yield standings


def _look_up(images: Sequence[GeneratedImage], consensus: pa.Table, column: str) -> np.ndarray:
    """Returns [images]: each image's value in a column of the consensus table, or NaN.

    An image with a prompt takes the value under that prompt, or else the one under none. An image without a prompt
    takes the mean of all its values.
    """
    values_by_image: dict[str, dict[str | None, float]] = defaultdict(dict)
    for row in consensus.select(["image_id", "prompt", column]).to_pylist():
        if row[column] is not None:
            values_by_image[row["image_id"]][row["prompt"]] = row[column]
    values = np.full(len(images), np.nan)
    for index, image in enumerate(images):
        by_prompt = values_by_image.get(image.image_id)
        if not by_prompt:
            continue
        if image.prompt:
            values[index] = by_prompt.get(image.prompt, by_prompt.get(None, np.nan))
        else:
            values[index] = sum(by_prompt.values()) / len(by_prompt)
    return values


def _rank_by(
    images: Sequence[GeneratedImage],
    values: np.ndarray,
    aspect: str,
    measure: str,
    notes: Sequence[str],
    novelty: np.ndarray | None = None,
) -> Standings | None:
    """Ranks the generators by one value of their images. Returns None unless two generators have such values.

    Args:
        images: Each with the name of its generator.
        values: [images] higher is better, and NaN leaves an image out.
        aspect: What the values judge.
        measure: What to call the values, as in "by consensus".
        notes: Sentences to print below the ranking.
        novelty: [images] from 0 to 100, if the values are a checkpoint's scores.
    """
    has_value = np.isfinite(values)
    kept_images = [images[index] for index in np.flatnonzero(has_value).tolist()]
    distinct_names, generator_of_image = np.unique([image.generator for image in kept_images], return_inverse=True)
    names = distinct_names.tolist()
    if len(names) < 2:
        return None
    if not has_value.all():
        left_out = f"{(~has_value).sum():,} of {counted(len(images), 'image')}"
        notes = [*notes, f"Left out: {left_out}, which have no such value."]

    paired_by, prompt_of_image = _number_prompts(kept_images)
    means = fit_generator_means(generator_of_image, prompt_of_image, values[has_value])
    best_first = np.argsort(-means.values, kind="stable").tolist()
    figures = {}
    for generator in best_first:
        is_its_image = generator_of_image == generator
        image_count = int(is_its_image.sum())
        remark = counted(image_count, "image")
        if novelty is not None:
            remark += _remark_on_novelty(novelty[has_value][is_its_image])
        figures[names[generator]] = means.mean_of(generator, image_count)._replace(remark=remark)
    leads = {}
    for first, second in combinations(best_first, 2):
        lead, prompts_won = means.lead(first, second)
        remark = f"higher on {prompts_won:,} of {counted(lead.n, paired_by)}" if lead.n else ""
        leads[names[first], names[second]] = lead._replace(remark=remark)
    title = f"{aspect or 'Generators'}, by {measure}, {_describe_design(means, paired_by)}."
    return Standings(aspect, measure, title, figures, leads, notes)


def _number_prompts(images: Sequence[GeneratedImage]) -> tuple[str, np.ndarray]:
    """Returns what the generators' images are paired by, "prompt" or "file name", and its number [images] for each.

    File names are used only if no image has a prompt. An image that lacks what is used gets a number to itself.
    """
    has_prompts = any(image.prompt for image in images)
    number_of_key: dict[str | int, int] = {}
    numbers = []
    for index, image in enumerate(images):
        key = image.prompt if has_prompts else image.name
        numbers.append(number_of_key.setdefault(key or index, len(number_of_key)))
    paired_by = "prompt" if has_prompts else "file name"
    return paired_by, np.array(numbers)


def _remark_on_novelty(novelty: np.ndarray) -> str:
    """Returns a warning if many of a generator's images are very unlike the scorer's training images, or else ""."""
    novel_share = float((novelty > _VERY_NOVEL_PERCENTILE).mean())
    if novel_share < _MIN_NOVEL_SHARE_TO_MENTION:
        return ""
    return f"; {novel_share:.0%} are very unlike its training images"


def _describe_design(means: GeneratorMeans, paired_by: str) -> str:
    """Returns the end of a ranking's title, which says how the generators were compared."""
    generators_by_prompt = np.isfinite(means.cell_means).sum(1)
    shared = counted(int((generators_by_prompt > 1).sum()), f"shared {paired_by}")
    if means.design == OVER_PROMPTS:
        return f"{paired_by} by {paired_by}, on {shared}"
    if means.design == THESE_PROMPTS:
        return f"on {shared}. With so few, the intervals say nothing of other {paired_by}s"
    return (
        f"as plain means. They share too few {paired_by}s to be paired, "
        "so a lead may come from what they were asked for"
    )

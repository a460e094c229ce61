"""Ranking generators by a reward, and by what people said of their images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.cli.compare.effects import OVER_PROMPTS, THESE_PROMPTS, Effects, fit_effects
from curation_pipeline.cli.compare.origins import GeneratedImage
from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.scorers import Model, Scorer
from curation_pipeline.cli.compare.standings import Outcome, Standings
from curation_pipeline.core.errors import ConfigError, InputError, did_you_mean
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.evaluation.caveats import verdict_and_caveats
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.export.scores import score_sources
from curation_pipeline.reward.model import load_reward
from curation_pipeline.reward.tasks.items import Items

_MOST_GENERATORS = 100
_VERY_NOVEL, _SHARE_WORTH_A_WORD = 99, 0.1
_BY_PEOPLE = {
    "consensus": ("consensus", "The consensus leans on this project's model where an image has few answers."),
    "scaled_mean": ("the plain answers", "That is the mean rating, or without ratings the share of comparisons won."),
}


class Rewards(NamedTuple):
    """One scorer's, for one of its aspects. The arrays have a value for each image."""

    scorer: Scorer
    aspect: str
    scores: np.ndarray
    novelty: np.ndarray


def project_rewards(
    study: ProjectData, made: Sequence[GeneratedImage], scorer: Scorer, aspect: str | None
) -> Iterator[Rewards]:
    _require_few(made)
    items = Items.of([own.image_id for own in made], [own.prompt for own in made])
    for own in _aspects(scorer, aspect):
        yield Rewards(scorer, own, *scorer.scores(study, items, own))


def folder_rewards(
    folders: Sequence[str], model: Model, aspect: str | None, device: str, notes: list[str]
) -> tuple[list[GeneratedImage], list[Rewards]]:
    """Each folder is a generator. Files that cannot be read go into the `notes`."""
    aspects, found = _aspects(model, aspect), defaultdict(list)
    for row in score_sources(load_reward(model.folder, device=device), folders, None, None):
        found[row["aspect"]].append(row)
    for folder in folders:
        if unread := [row for row in found[None] if row["source"] == folder]:
            first = f"The first is {unread[0]['path']}: {unread[0]['reason']}."
            notes.append(f"Left out: {counted(len(unread), 'file')} of {folder} that cannot be read. {first}")
    made = [
        GeneratedImage(r["source"], r["image_id"], r["prompt"], r["path"].rsplit(".", 1)[0]) for r in found[aspects[0]]
    ]
    return made, [
        Rewards(model, own, *(np.array([row[column] for row in found[own]], float) for column in ("score", "novelty")))
        for own in aspects
    ]


def rank_generators(made: Sequence[GeneratedImage], rewards: Sequence[Rewards], consensus: pa.Table | None) -> Outcome:
    _require_few(made)
    outcome, ids = Outcome(), pack_ids(own.image_id for own in made)
    for scorer, aspect, scores, novelty in rewards:
        notes = list(verdict_and_caveats(scorer.checkpoint, scorer.folder, aspect)) if isinstance(scorer, Model) else []
        reads_prompts = isinstance(scorer, Model) and scorer.checkpoint.scoring_head(aspect).spec.prompts
        if reads_prompts and (bare := sum(not own.prompt for own in made)):
            notes.append(
                f"It reads prompts, and {bare:,} of these images have none, so their scores say nothing of how well "
                "they follow one. A text file of an image's name beside it gives its prompt."
            )
        if scorer.seen and (trained := int(scorer.seen.has_images(ids).sum())):
            notes.append(f"It was trained on {trained:,} of these images, so for those it partly repeats their labels.")
        outcome.standings += _ranked(made, scores, aspect, f"the score of {scorer.name}", notes, novelty)
        outcome.notes += scorer.notes()
    for aspect in [] if consensus is None else consensus["aspect"].unique().to_pylist():
        assert consensus is not None
        own = consensus.filter(pc.field("aspect") == aspect)
        if "scaled_mean" not in own.column_names:  # a table from an earlier release has it as `mean`
            own = own.append_column("scaled_mean", own["mean"])
        for column, (measure, note) in _BY_PEOPLE.items():
            outcome.standings += _ranked(made, _looked_up(made, own, column), aspect, measure, [note])
    if not outcome.standings:
        raise InputError("No two generators have scores or feedback to be ranked by.")
    outcome.standings.sort(key=lambda own: own.aspect)
    return outcome


def _require_few(made: Sequence[GeneratedImage]) -> None:
    if not 2 <= len(names := sorted({own.generator for own in made})) <= _MOST_GENERATORS:
        listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        raise ConfigError(
            f"This gives {counted(len(names), 'generator')} ({listed}). It takes from 2 to {_MOST_GENERATORS}."
        )


def _aspects(scorer: Scorer, aspect: str | None) -> Sequence[str]:
    if not scorer.aspects:
        raise ConfigError(f"{scorer.name} has no score that says how good an image is, so it cannot rank generators.")
    if aspect and (own := scorer.aspect_for(aspect, ())) is not None:
        return [own]
    if aspect:
        raise ConfigError(f"There is no score for '{aspect}' in {scorer.name}. {did_you_mean(aspect, scorer.aspects)}")
    return scorer.aspects


def _looked_up(made: Sequence[GeneratedImage], consensus: pa.Table, column: str) -> np.ndarray:
    """[images]: the value under the same prompt, or where either has none, the image's own."""
    known: dict[tuple[str, str | None], float] = {}
    by_image = defaultdict(list)
    for image, prompt, value in zip(*(consensus[n].to_pylist() for n in ("image_id", "prompt", column)), strict=True):
        if value is not None:
            known[image, prompt] = value
            by_image[image].append(value)
    means = {image: sum(values) / len(values) for image, values in by_image.items()}
    found = (
        known.get((own.image_id, own.prompt), known.get((own.image_id, None)))
        if own.prompt
        else means.get(own.image_id)
        for own in made
    )
    return np.array(list(found), float)


def _ranked(
    made: Sequence[GeneratedImage],
    values: np.ndarray,
    aspect: str,
    measure: str,
    notes: list[str],
    novelty: np.ndarray | None = None,
) -> Iterator[Standings]:
    """Yields nothing unless two generators have values."""
    has = np.isfinite(values)
    kept = [own for own, has_value in zip(made, has, strict=True) if has_value]
    names, generator = np.unique([own.generator for own in kept], return_inverse=True)
    if len(names) < 2:
        return
    if not has.all():
        notes.append(f"Left out: {(~has).sum():,} of {counted(len(made), 'image')}, which have no such value.")
    unit, numbers = "prompt" if any(own.prompt for own in kept) else "file name", dict[object, int]()
    keys = ((own.prompt if unit == "prompt" else own.name) or place for place, own in enumerate(kept))
    effects = fit_effects(generator, np.array([numbers.setdefault(key, len(numbers)) for key in keys]), values[has])
    order, figures, leads = np.argsort(-effects.values, kind="stable").tolist(), {}, {}
    for number in order:
        own = generator == number
        novel = 0.0 if novelty is None else float((novelty[has][own] > _VERY_NOVEL).mean())
        remark = counted(int(own.sum()), "image")
        remark += f"; {novel:.0%} are very unlike its training images" * (novel >= _SHARE_WORTH_A_WORD)
        figures[str(names[number])] = effects.of(number, int(own.sum()))._replace(remark=remark)
    for first, second in combinations(order, 2):
        lead, higher = effects.lead(first, second)
        remark = f"higher on {higher:,} of {counted(lead.n, unit)}" if lead.n else ""
        leads[str(names[first]), str(names[second])] = lead._replace(remark=remark)
    title = f"{aspect or 'Generators'}, by {measure}, {_basis(effects, unit)}."
    yield Standings(aspect, measure, title, figures, leads, notes)


def _basis(effects: Effects, unit: str) -> str:
    shared = counted(int((np.isfinite(effects.cells).sum(1) > 1).sum()), f"shared {unit}")
    if effects.design == OVER_PROMPTS:
        return f"{unit} by {unit}, on {shared}"
    if effects.design == THESE_PROMPTS:
        return f"on {shared}. With so few, the intervals say nothing of other {unit}s"
    return f"as plain means. They share too few {unit}s to be paired, so a lead may come from what they were asked for"

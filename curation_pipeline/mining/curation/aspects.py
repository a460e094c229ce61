"""Choosing the aspect to curate by. An *aspect* is one thing that images are judged for, such as "quality"."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.store.schemas import SCORE_MEANS_WORTH
from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.reward.aspects import default_aspect


def score_meanings(scores: pa.Table, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Returns what each aspect's score means, from the table `image_scores` and its metadata.

    A score says how good an image is, how sure the model is of its class, or how much of it is marked. Where the
    metadata does not say, it is the first.
    """
    stated = metadata.get("meanings", {})
    return {aspect: stated.get(aspect, SCORE_MEANS_WORTH) for aspect in pc.unique(scores["aspect"]).to_pylist()}


def curated_aspect(meanings: Mapping[str, str], named: str | None, class_aspect: str | None = None) -> str:
    """Returns the aspect whose scores decide which images are kept.

    It is the named one, or else the first whose score says how good an image is. If no score says that, it is the
    `class_aspect`, or failing that the very first. Raises ConfigError if the named one does not exist.

    Args:
        meanings: What the score of each aspect means.
        named: The setting `curate.aspect`.
        class_aspect: The aspect that has the class under `curate.class`, if that is set.
    """
    aspect = named or default_aspect(meanings)
    if aspect not in meanings:
        raise ConfigError(f"curate.aspect: there is no aspect '{aspect}'. {did_you_mean(aspect, meanings)}")
    if class_aspect and not named and meanings[aspect] != SCORE_MEANS_WORTH:
        return class_aspect
    return aspect


def aspect_with_class(classes_by_aspect: Mapping[str, list[str]], settings: CurateSettings) -> str:
    """Returns the aspect that has the class under `curate.class`. Of several, it is `curate.aspect` or the first.

    Raises ConfigError if none has it.
    """
    candidates = [aspect for aspect, classes in classes_by_aspect.items() if settings.class_ in classes]
    if not candidates:
        known = {name for classes in classes_by_aspect.values() for name in classes}
        hint = did_you_mean(settings.class_ or "", known) if known else "No feedback has classes."
        raise ConfigError(f"curate.class: there is no class '{settings.class_}'. {hint}")
    return settings.aspect if settings.aspect in candidates else candidates[0]

"""What each aspect's score means, and which aspect is taken where the user names none. It imports no torch.

An *aspect* is what raters were asked about, such as quality. It has up to three *heads*: small models, named "score",
"classes" and "regions" after what they predict.
"""

from collections.abc import Collection, Iterable, Mapping

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.schemas import SCORE_MEANS_CONFIDENCE, SCORE_MEANS_MARKED_SHARE, SCORE_MEANS_WORTH
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS, SCORE

# Of an aspect's heads, the first in this order gives its score.
_MEANING_OF_HEAD = {SCORE: SCORE_MEANS_WORTH, CLASSES: SCORE_MEANS_CONFIDENCE, REGIONS: SCORE_MEANS_MARKED_SHARE}
_UNNAMED_ASPECT = FeedbackSettings.model_fields["aspect"].default


def score_meanings(heads: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Returns what the score of each aspect means, given pairs of an aspect and a head. Aspects keep their order.

    Each value is one of the `SCORE_MEANS_*` names: the score says how good an image is, or is the confidence in a
    class, or the share of the image that is marked.
    """
    heads_by_aspect: dict[str, set[str]] = {}
    for aspect, head in heads:
        heads_by_aspect.setdefault(aspect, set()).add(head)
    meanings = {}
    for aspect, aspect_heads in heads_by_aspect.items():
        scoring_head = next(head for head in _MEANING_OF_HEAD if head in aspect_heads)
        meanings[aspect] = _MEANING_OF_HEAD[scoring_head]
    return meanings


def default_aspect(meanings: Mapping[str, str]) -> str:
    """Returns the first aspect whose score says how good an image is, or the very first if none does.

    `meanings` has at least one aspect, as from `score_meanings`, or from the metadata of `image_scores`.
    """
    return default_first(meanings)[0]


def default_first(meanings: Mapping[str, str]) -> list[str]:
    """Returns the aspects with the default one in front. The others keep their order."""
    aspects = list(meanings)
    for aspect, meaning in meanings.items():
        if meaning == SCORE_MEANS_WORTH:
            aspects.remove(aspect)
            return [aspect, *aspects]
    return aspects


def aspect_suffix(aspect: str, aspects: Collection[str]) -> str:
    """Returns " for quality", to follow a noun. It is empty for a project's only aspect, if that was given no name."""
    return "" if set(aspects) == {_UNNAMED_ASPECT} else f" for {aspect}"


def sentence_for_aspect(aspect: str, aspects: Collection[str], text: str) -> str:
    """Makes a sentence of a `text` that starts in lower case, with "For quality," in front if that is needed."""
    if aspect_suffix(aspect, aspects):
        return f"For {aspect}, {text}"
    return text[0].upper() + text[1:]

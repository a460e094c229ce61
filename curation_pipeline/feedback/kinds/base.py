"""What a kind of feedback defines: how it is read, its loss, its metrics, and how believable a label is.

A judgement has *slots*: its images, or for a mask its patches. Every kind works on the same padded arrays:

    outputs  [n, slots, outputs]   what the head gives for each slot
    targets  [n, slots]            the label, a number for each slot
    valid    [n, slots]            False where a slot is padding

Kinds use torch through tensor methods only, so that reading feedback does not import it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import ConfigError, Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.names.lookup import KnownImage

if TYPE_CHECKING:
    from torch import Tensor

SCORE, CLASSES, REGIONS = "score", "classes", "regions"  # the heads; kinds of one aspect and head share weights
COMMON_ROLES = ("prompt", "group", "split", "rater", "weight")
FAR_BELOW = -1e9  # stands for minus infinity, which would turn gradients into NaN
CLOSE_CALL = np.log(1.5)  # in log-odds
NUMBER_PATTERN = r"[+-]?\d*\.?\d+(e[+-]?\d+)?"
# Methods that only do more quickly what another one defines.
_SHORTCUTS = {"suggest": "suggestions", "agreement": "agreements", "metrics": "main_value"}


@dataclass(frozen=True)
class Label:
    """`text` is the label as people read it. `attachment` is a label that is a file."""

    text: str
    target: Sequence[float] = ()
    attachment: bytes | None = None


@dataclass(frozen=True)
class ReadContext:
    """`attachments` collects the locations and stamps of files that were read for labels."""

    folder: str
    class_map: Mapping[str, str] | None = None
    attachments: dict[str, str] = field(default_factory=dict)


class Form(NamedTuple):
    """How a person gives a label: the control in Label Studio, and what the report accepts as a typed correction."""

    control: Literal["text", "number", "options", "order", "brush"] = "text"
    options: Sequence[str] = ()
    pattern: str = ".+"  # for the whole label, in either case, in the syntax that Python and JavaScript share
    hint: str = "Type a label."


class Predictions(NamedTuple):
    outputs: np.ndarray
    targets: np.ndarray
    valid: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """[n, slots] for heads with one output, padding far below the rest."""
        return np.where(self.valid, self.outputs[..., 0], FAR_BELOW).astype(np.float64)

    def take(self, rows: np.ndarray) -> "Predictions":
        return Predictions(*(array[rows] for array in self))


class Evidence(NamedTuple):
    """For each judgement: the log-probability of its label if it is right, and if it is a mistake."""

    if_right: np.ndarray
    if_wrong: np.ndarray
    unsure: np.ndarray  # bool: the model finds this one a close call, whatever its label


class Kind(ABC):
    name: str
    head = SCORE
    layouts: Sequence[Sequence[str]]  # a file needs every role of one of these
    label_role: str | None = None  # the role in which a reviewer can type a corrected label
    number_roles: Sequence[str] = ()
    attachment_roles: Sequence[str] = ()
    losses: Sequence[str]  # the first is the default
    main_metric: str  # higher is better
    protocol: str
    has_scale = False  # whether targets are on a scale of the user's, to be standardised for training
    curvature = 0.2  # about the loss's second derivative; only the speed of fitting depends on it
    has_logits = True  # whether `evidence` is a probability that scaling the outputs sharpens
    compares = False  # whether only differences between its images' scores matter
    mistakes_at_random = 0.9  # the share of a blind rater's answers that `evidence` would call mistakes
    averaged_losses: Sequence[str] = ()  # those under which several answers teach exactly what their mean target does

    def __init_subclass__(cls, **options: Any) -> None:
        """A kind that redefines a method does not inherit the shortcut to its parent's version of it."""
        super().__init_subclass__(**options)
        for method, shortcut in _SHORTCUTS.items():
            if next(own for own in map(vars, cls.__mro__) if method in own or shortcut in own).get(shortcut) is None:
                setattr(cls, shortcut, getattr(Kind, shortcut))

    @property
    def roles(self) -> list[str]:
        return list(dict.fromkeys([*(role for layout in self.layouts for role in layout), *COMMON_ROLES]))

    @property
    def answer_role(self) -> str:
        """The role that holds the answer, in the first layout."""
        return self.label_role or self.layouts[0][-1]

    def for_source(self, settings: FeedbackSettings) -> "Kind":
        """The kind as one feedback entry means it: with its range, its direction, or its classes' scores."""
        refuse_settings(settings, self.name, "range", "lower_is_better", "scores")
        return self

    def assemble(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[int, Mapping[str, Any]]]:
        """Each judgement's values by role, with the position of its first row."""
        return list(enumerate(rows))

    def image_names(self, count: int) -> list[str]:
        """What a label calls each of a judgement's images, as galleries show it."""
        return [str(number) for number in range(count)] if count > 1 else [""]

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        """For a judgement of so many images. `classes` are those that its aspect has so far."""
        if self.label_role in self.number_roles:
            return Form("number", pattern=NUMBER_PATTERN, hint="Type a number, such as 3.5.")
        if self.head == CLASSES:
            return Form("options", classes)
        return Form("brush" if self.attachment_roles else "text")

    def images(self, cells: Cells) -> list[Any]:
        return [cells.raw("image")]

    @abstractmethod
    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Raises Rejected."""

    def fit_to_images(self, label: Label, images: Sequence[KnownImage]) -> Label:
        """A second look, once the images are known."""
        return label

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """[n]. Zero for a perfect prediction, and independent of the rest of the batch."""

    @abstractmethod
    def statistics(self, predictions: Predictions) -> np.ndarray:
        """[n, m]: all that `metrics` needs of each judgement, so that rows can be resampled and merged."""

    @abstractmethod
    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """NaN where a metric is undefined."""

    @abstractmethod
    def evidence(self, predictions: Predictions) -> Evidence:
        """From held-out predictions for the judgements of one source."""

    @abstractmethod
    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str | None:
        """The label that the model would give, from one judgement's [slots, outputs]."""

    @abstractmethod
    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """From 0 to 1, between two targets for the same slots. NaN if they cannot be compared."""

    def main_value(self, statistics: np.ndarray) -> float:
        """The main metric alone."""
        return self.metrics(statistics)[self.main_metric]

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> Sequence[str | None] | np.ndarray:
        """[n]: `suggest` for judgements of one size, from their outputs [n, slots, outputs]."""
        return [self.suggest(own, classes) for own in outputs]

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[n]: `agreement` for judgements of one size, from their targets [n, slots]."""
        return np.array([self.agreement(one, other) for one, other in zip(first, second, strict=True)])

    def chance(self, predictions: Predictions) -> float:
        """The main metric of the best guess that ignores the images. By default, that of shuffled outputs."""
        rng = np.random.default_rng(0)
        draws = (predictions._replace(outputs=rng.permutation(predictions.outputs)) for _ in range(20))
        return float(np.mean([self.metrics(self.statistics(draw))[self.main_metric] for draw in draws]))

    def decisions(self, sizes: np.ndarray) -> np.ndarray:
        """How many independent decisions a judgement of so many images holds."""
        return np.ones(len(sizes))

    def near_tie(self, predictions: Predictions) -> np.ndarray:
        """Whether each label itself says that it was a close call."""
        return np.zeros(len(predictions.targets), bool)

    def preference(self, targets: np.ndarray) -> np.ndarray:
        """For kinds that compare: the targets as numbers of which the higher is the better image."""
        return targets

    def strata(self, targets: np.ndarray) -> np.ndarray | None:
        """A bin for each judgement, from its first target, if labels of this kind fall into bins."""
        return None


def refuse_settings(settings: FeedbackSettings, kind: str, *keys: str) -> None:
    for key in keys:
        if getattr(settings, key):
            owner = "classes" if key == "scores" else "ratings"
            raise ConfigError(f"feedback '{settings.source}': '{key}' is for {owner}, not for a {kind}. Remove it.")


def group_of_images(cells: Cells) -> list[Any]:
    images = cells.items("images")
    if len(images) < 2:
        raise Rejected("it needs at least two images")
    return images


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softplus(values: np.ndarray) -> np.ndarray:
    """log(1 + exp(values)), in a third of the time that `np.logaddexp` takes."""
    return np.maximum(values, 0) + np.log(1 + np.exp(-np.abs(values)))


def masked_scores(outputs: "Tensor", valid: "Tensor") -> "Tensor":
    return outputs[..., 0].float().masked_fill(~valid, FAR_BELOW)


def soft_cross_entropy(outputs: "Tensor", targets: "Tensor", valid: "Tensor") -> "Tensor":
    """Less the label's own entropy, or every tie would look hard."""
    targets = targets.masked_fill(~valid, 0)
    return (targets.xlogy(targets) - targets * masked_scores(outputs, valid).log_softmax(-1)).sum(-1)


def close_call(log_probabilities: np.ndarray) -> np.ndarray:
    """Whether the likeliest answer is less than one and a half times as likely as the next."""
    if log_probabilities.shape[1] < 2:
        return np.zeros(len(log_probabilities), bool)
    second, best = np.sort(log_probabilities, axis=1)[:, -2:].T
    return best - second < CLOSE_CALL


def order_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Of the pairs that both put in a strict order, the share in the same order."""
    alike = np.sign(first[:, None] - first) * np.sign(second[:, None] - second)
    return ratio((alike > 0).sum(), (alike != 0).sum())


def order_agreements(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n]: `order_agreement` for each row of two arrays [n, slots]."""
    left, right = np.triu_indices(first.shape[1], 1)
    alike = np.sign(first[:, left] - first[:, right]) * np.sign(second[:, left] - second[:, right])
    ordered = (alike != 0).sum(1)
    return np.where(ordered, (alike > 0).sum(1) / ordered.clip(1), np.nan)

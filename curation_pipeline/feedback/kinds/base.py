"""`Kind`, the base class of a kind of feedback: how it is read, its loss, its metrics, and how believable a label is.

A *judgement* is one answer by one person, such as a rating or a vote. Its *slots* are its images, or for a mask the
patches of its image. A *head* is the small model that maps an image's features to outputs. Every kind works on the
same padded arrays, for n judgements:

    outputs  [n, slots, outputs]   what the head gives for each slot: one score, or a logit for each class
    targets  [n, slots]            the label, as a number for each slot
    valid    [n, slots]            False where a slot is padding

A *role* is what a column of a feedback file means, such as `image`, `rating` or `rater`. An *aspect* is what is judged,
such as quality. A *feedback entry* is one item of `feedback` in the project file, and its judgements are one *source*.

Kinds use torch through tensor methods only, so that reading feedback does not import it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import ConfigError, Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.names.search import KnownImage

if TYPE_CHECKING:
    from torch import Tensor

# The three types of head. Kinds that have the same aspect and the same type of head train one head together.
SCORE = "score"  # one number for an image
CLASSES = "classes"  # a logit for each class
REGIONS = "regions"  # a logit for each patch of an image

COMMON_ROLES = ("prompt", "group", "split", "rater", "weight")  # optional for every kind
FAR_BELOW = -1e9  # stands for minus infinity, which would turn gradients into NaN
CLOSE_CALL_LOG_ODDS = np.log(1.5)  # two answers whose odds are nearer than 3 to 2 are a close call
NUMBER_PATTERN = r"[+-]?\d*\.?\d+(e[+-]?\d+)?"
_SHUFFLES_FOR_CHANCE = 20
# For each of these methods of `Kind`, the method that only does the same work more quickly.
_SHORTCUT_BY_METHOD = {
    "suggest": "suggestions",
    "agreement": "agreements",
    "metrics": "main_value",
    "loss": "loss_and_slopes",
}


@dataclass(frozen=True)
class Label:
    """The answer of one judgement.

    Attributes:
        text: The label as people read it, such as "4" or "tie".
        target: The label as the loss reads it: a number for each image. Empty for classes and masks.
        attachment: The content of a label that is a file, such as a mask.
    """

    text: str
    target: Sequence[float] = ()
    attachment: bytes | None = None


@dataclass(frozen=True)
class ReadContext:
    """What a kind may need, beside the row itself, to read a label.

    Attributes:
        folder: The folder that relative paths in the feedback file start from.
        class_map: Maps a class as it is written to its name, if the feedback entry has a class map.
        attachments: Filled in while reading: the location of each file that was read for a label, with its stamp: a
            text that changes when the file does.
    """

    folder: str
    class_map: Mapping[str, str] | None = None
    attachments: dict[str, str] = field(default_factory=dict)


class Form(NamedTuple):
    """How a person gives a label: the control in Label Studio, and what the report accepts as a typed correction."""

    control: Literal["text", "number", "options", "order", "brush"] = "text"
    options: Sequence[str] = ()  # the answers to choose from, for the control "options"
    pattern: str = ".+"  # must match the whole label, in any letter case; in the syntax of both Python and JavaScript
    hint: str = "Type a label."  # tells the person what the pattern accepts


class Predictions(NamedTuple):
    """A head's outputs for n judgements beside their labels, all padded to the same number of slots."""

    outputs: np.ndarray  # [n, slots, outputs]
    targets: np.ndarray  # [n, slots]
    valid: np.ndarray  # bool [n, slots]; False where a slot is padding

    @property
    def scores(self) -> np.ndarray:
        """float64 [n, slots]: the only output of a head that has one. Padding scores far below any image."""
        return np.where(self.valid, self.outputs[..., 0], FAR_BELOW).astype(np.float64)

    def take(self, rows: np.ndarray) -> "Predictions":
        """Returns the predictions for the judgements at these indices."""
        return Predictions(self.outputs[rows], self.targets[rows], self.valid[rows])


class Evidence(NamedTuple):
    """How likely each of n labels is if it was given honestly, and if it is a mistake. All arrays are [n]."""

    if_right: np.ndarray  # log P(label | honest)
    if_wrong: np.ndarray  # log P(label | mistake)
    unsure: np.ndarray  # bool: the model finds this judgement a close call, whatever its label


class Kind(ABC):
    """A kind of feedback, such as ratings or pairs.

    A subclass sets the attributes that have no default and writes the abstract methods. An instance of it is then
    registered in `KINDS`.

    Attributes:
        name: What `kind:` says in the project file.
        head: The type of head that learns it: SCORE, CLASSES or REGIONS.
        layouts: The ways in which a file can hold it, each a list of roles. A file needs every role of one layout.
        label_role: The role in which a reviewer can type a corrected label. None if labels cannot be typed.
        number_roles: The roles whose cells are numbers, from which a file's decimal mark is detected.
        attachment_roles: The roles whose cells stand for a file, such as a mask.
        losses: The names that `loss` accepts. The first is the default.
        main_metric: The key of `metrics` by which models are compared. Higher is better.
        protocol: A sentence for the evaluation's table on how the metrics are computed.
        has_scale: Whether targets are on a scale of the user's, such as stars, and are standardised for training.
        curvature: Roughly the second derivative of the loss in the head's output. The solver scales its steps by it,
            and the selection strategy `coverage` takes it as the precision (one over the variance) of a label.
        has_logits: Whether outputs are log-odds, so that scaling them makes `evidence` surer or less sure.
        compares: Whether only the differences between the scores of a judgement's images matter.
        mistakes_at_random: For a rater who answers at random, the share of answers that `evidence` calls mistakes.
        averaged_losses: The losses under which several answers to one question have exactly the gradient of their
            mean target, so that they can be merged before fitting.
    """

    name: str
    head = SCORE
    layouts: Sequence[Sequence[str]]
    label_role: str | None = None
    number_roles: Sequence[str] = ()
    attachment_roles: Sequence[str] = ()
    losses: Sequence[str]
    main_metric: str
    protocol: str
    has_scale = False
    curvature = 0.2
    has_logits = True
    compares = False
    mistakes_at_random = 0.9
    averaged_losses: Sequence[str] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        """Keeps a subclass that overrides a method from inheriting a shortcut for its parent's version of it.

        A shortcut is a quicker method with the same result, as `suggestions` is for `suggest`. A subclass of `Pair`
        with a new `suggest` gets `Kind.suggestions`, which calls the new method, in place of `Pair.suggestions`, which
        does not.
        """
        super().__init_subclass__(**options)
        for method, shortcut in _SHORTCUT_BY_METHOD.items():
            nearest = next(members for members in map(vars, cls.__mro__) if method in members or shortcut in members)
            if nearest.get(shortcut) is None:
                setattr(cls, shortcut, getattr(Kind, shortcut))

    # Reading a file

    @property
    def roles(self) -> list[str]:
        """Every role that a column can have for this kind, each once."""
        layout_roles = [role for layout in self.layouts for role in layout]
        return list(dict.fromkeys([*layout_roles, *COMMON_ROLES]))

    @property
    def answer_role(self) -> str:
        """The role that holds the answer: `label_role`, or else the last role of the first layout."""
        return self.label_role or self.layouts[0][-1]

    def for_source(self, settings: FeedbackSettings) -> "Kind":
        """Returns the kind as one feedback entry configures it: with its range, direction, or scores of classes.

        Raises ConfigError for any of those settings that the kind has no use for.
        """
        refuse_settings(settings, self.name, "range", "lower_is_better", "scores")
        return self

    def assemble(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[int, Mapping[str, Any]]]:
        """Groups a file's rows, each a mapping from role to value, into judgements. By default each row is one.

        Returns for each judgement the index of its first row, and its values by role.
        """
        return list(enumerate(rows))

    def images(self, cells: Cells) -> list[Any]:
        """Returns a judgement's images as the file gives them, usually as names. Raises Rejected if it has none."""
        return [cells.raw("image")]

    @abstractmethod
    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads a judgement's label from its cells. Raises Rejected, with the reason, if the label is unusable."""

    def fit_to_images(self, label: Label, images: Sequence[KnownImage]) -> Label:
        """Checks or adjusts a label once the sizes and orientations of its images are known. May raise Rejected.

        By default the label stays as it is. Only the text and the attachment of the result are used, not its target.
        """
        return label

    # Showing and correcting a label

    def image_names(self, count: int) -> list[str]:
        """Returns what a label calls each of a judgement's `count` images, as galleries show it."""
        return [str(number) for number in range(count)] if count > 1 else [""]

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        """Returns how a person labels a judgement of `count` images. `classes` are the aspect's classes so far."""
        if self.label_role in self.number_roles:
            return Form("number", pattern=NUMBER_PATTERN, hint="Type a number, such as 3.5.")
        if self.head == CLASSES:
            return Form("options", classes)
        return Form("brush" if self.attachment_roles else "text")

    @abstractmethod
    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str | None:
        """Returns the text of the label that the model would give, from one judgement's outputs [slots, outputs].

        `classes` names the outputs of a head of classes, in order. Other kinds ignore it.
        """

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> Sequence[str | None] | np.ndarray:
        """Returns `suggest` for each of n judgements of one size, from their outputs [n, slots, outputs]."""
        return [self.suggest(judgement_outputs, classes) for judgement_outputs in outputs]

    # Training and evaluating

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns the loss [n] of each judgement: zero for a perfect prediction, whatever else is in the batch.

        Args:
            outputs: [n, slots, outputs], from the head.
            targets: [n, slots], standardised if the kind `has_scale`.
            valid: bool [n, slots], False for padding.
            name: Which of `losses` to compute.
        """

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n] for NumPy arrays, and its derivatives in the outputs [n, slots, outputs], as float32.

        Linear heads are fitted with this. By default autograd finds the derivatives. Writing them out is optional, and
        several times quicker on small data.
        """
        import torch  # slow to import, and not needed to read feedback

        with torch.enable_grad():
            tracked_outputs, *labels = (torch.from_numpy(values).contiguous() for values in (outputs, targets, valid))
            losses = self.loss(tracked_outputs.requires_grad_(), labels[0], labels[1], name)
            (slopes,) = torch.autograd.grad(losses.sum(), tracked_outputs)
        return losses.detach().float().numpy(), slopes.numpy()

    @abstractmethod
    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, m]: all that `metrics` needs of each judgement, so that rows can be resampled and merged."""

    @abstractmethod
    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns each metric by name, from rows [n, m] of `statistics`. A metric that is undefined is NaN."""

    def main_value(self, statistics: np.ndarray) -> float:
        """Returns only the `main_metric`, from rows [n, m] of `statistics`."""
        return self.metrics(statistics)[self.main_metric]

    def chance(self, predictions: Predictions) -> float:
        """Returns the main metric of the best guess that ignores the images. By default, that of shuffled outputs."""
        rng = np.random.default_rng(0)
        values = []
        for _ in range(_SHUFFLES_FOR_CHANCE):
            shuffled = predictions._replace(outputs=rng.permutation(predictions.outputs))
            values.append(self.metrics(self.statistics(shuffled))[self.main_metric])
        return float(np.mean(values))

    def decisions(self, sizes: np.ndarray) -> np.ndarray:
        """Returns how many independent decisions each judgement holds, given its number of images. Both are [n]."""
        return np.ones(len(sizes))

    def preference(self, targets: np.ndarray) -> np.ndarray:
        """For a kind that `compares`, returns the targets [n, slots] as numbers that are higher for better images."""
        return targets

    def strata(self, targets: np.ndarray) -> np.ndarray | None:
        """Returns a bin number [n] for each judgement from its first target [n], or None if labels have no bins.

        The bins are for stratified sampling, so that rare labels can be drawn as well as common ones.
        """
        return None

    # Finding wrong labels

    @abstractmethod
    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns how likely each label of one source is if honest and if a mistake, from held-out predictions."""

    def near_tie(self, predictions: Predictions) -> np.ndarray:
        """Returns bool [n]: whether each label itself says that it was a close call."""
        return np.zeros(len(predictions.targets), bool)

    @abstractmethod
    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns from 0 to 1 how far two targets [slots] for the same images agree. NaN if they cannot be compared."""

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns `agreement` [n] between the rows of two arrays of targets [n, slots]."""
        return np.array([self.agreement(one, other) for one, other in zip(first, second, strict=True)])


def refuse_settings(settings: FeedbackSettings, kind: str, *keys: str) -> None:
    """Raises ConfigError if the feedback entry sets any of `keys`, which the kind named `kind` has no use for."""
    for key in keys:
        if getattr(settings, key):
            meant_for = "classes" if key == "scores" else "ratings"
            raise ConfigError(f"feedback '{settings.source}': '{key}' is for {meant_for}, not for a {kind}. Remove it.")


def group_of_images(cells: Cells) -> list[Any]:
    """Returns the list in a judgement's `images` cell. Raises Rejected unless it has two images or more."""
    images = cells.items("images")
    if len(images) < 2:
        raise Rejected("it needs at least two images")
    return images


def close_call(log_probabilities: np.ndarray) -> np.ndarray:
    """Returns bool [n]: whether the likeliest of each row's answers [n, answers] is under 1.5 times the next."""
    if log_probabilities.shape[1] < 2:
        return np.zeros(len(log_probabilities), bool)
    runner_up, best = np.sort(log_probabilities, axis=1)[:, -2:].T
    return best - runner_up < CLOSE_CALL_LOG_ODDS


def ratio(part: float, whole: float) -> float:
    """Returns part / whole, or NaN if the whole is zero."""
    return float(part / whole) if whole else float("nan")


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Returns the log-probabilities that the logits stand for, along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softplus(values: np.ndarray) -> np.ndarray:
    """Returns log(1 + exp(values)), in a third of the time that `np.logaddexp` takes."""
    return np.maximum(values, 0) + np.log(1 + np.exp(-np.abs(values)))


def x_log_x(probabilities: np.ndarray) -> np.ndarray:
    """Returns each probability times its logarithm, which is 0 for 0. Their sum is minus the entropy."""
    return probabilities * np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))

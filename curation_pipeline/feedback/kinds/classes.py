"""The kind `class`: one class for an image. Also classes that stand for scores, and the file that names classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.yaml_files import TextLoader, parse_yaml, read_yaml_text
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.kinds.base import (
    CLASSES,
    Evidence,
    Kind,
    Label,
    Predictions,
    ReadContext,
    close_call,
    log_softmax,
    refuse_settings,
)
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.readers.base import numbered_lines
from curation_pipeline.feedback.texts import as_text

if TYPE_CHECKING:
    from torch import Tensor


class Class(Kind):
    """A class for one image, modelled as a softmax over logits (multinomial logistic regression).

    For n images, the model's outputs [n, 1, classes] are logits, and the targets [n, 1] hold the index of each given
    class.
    """

    name = "class"
    head = CLASSES
    layouts = (("image", "class"),)
    label_role = "class"
    losses = ("cross_entropy",)
    main_metric = "accuracy"
    protocol = "top-1, pooled over images; a tie for the top counts as wrong"

    def for_source(self, settings: FeedbackSettings) -> Kind:
        """Returns this kind, or a `ScoredClass` if one feedback file's settings give its classes `scores`.

        Raises ConfigError if they have `range` or `lower_is_better`, which are for ratings.
        """
        refuse_settings(settings, self.name, "range", "lower_is_better")
        return ScoredClass(settings.scores) if settings.scores else self

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads the `class` cell, through the class map if there is one. Raises Rejected for a class not in the map.

        The target is left for training to fill in, since a class's index depends on the other classes.
        """
        if isinstance(cells.raw("class"), list | dict):
            raise Rejected("'class' should be one name or number")
        name = cells.text("class")
        if context.class_map is not None and name not in context.class_map:
            raise Rejected(f"the class {name[:60]!r} is not in the class map")
        return Label(context.class_map[name] if context.class_map else name)

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns [n] the cross-entropy: minus the log-probability of the given class."""
        log_p = outputs[:, 0].float().log_softmax(-1)
        return -log_p.gather(1, targets.long())[:, 0]

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n], and its derivatives in the logits [n, 1, classes]."""
        log_p = log_softmax(outputs[:, 0])
        given_class = (np.arange(len(targets)), targets[:, 0].astype(int))
        slopes = np.exp(log_p)
        slopes[given_class] -= 1
        return -log_p[given_class], slopes[:, None]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, 2]: whether the given class is strictly the likeliest, and the cross-entropy."""
        log_p, log_p_given = _log_probabilities(predictions)
        is_correct = (log_p >= log_p_given[:, None]).sum(1) == 1
        return np.column_stack([is_correct, -log_p_given])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns the top-1 accuracy and the mean log loss."""
        accuracy, log_loss = statistics.mean(0).tolist()
        return {"accuracy": accuracy, "log_loss": log_loss}

    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns each given class's log-probability if it is honest, and if it is a mistake.

        An honest class follows the model's probabilities, and a mistake the classes' overall frequencies. A rare class
        is therefore not suspect merely for being rare.
        """
        log_p, log_p_given = _log_probabilities(predictions)
        given_class = predictions.targets[:, 0].astype(int)
        frequency = np.bincount(given_class)[given_class] / len(given_class)
        return Evidence(if_right=log_p_given, if_wrong=np.log(frequency), unsure=close_call(log_p))

    def chance(self, predictions: Predictions) -> float:
        """Returns the accuracy of always answering the commonest class."""
        class_counts = np.bincount(predictions.targets[:, 0].astype(int))
        return float(class_counts.max() / len(predictions.targets))

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns the name of the likeliest class, from logits [1, classes]."""
        return classes[int(outputs[0].argmax())]

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Returns [n] the name of each judgement's likeliest class, from logits [n, 1, classes]."""
        return np.array(classes, object)[outputs[:, 0].argmax(1)]

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns 1 if two targets [1] are the same class, and otherwise 0."""
        return float(first[0] == second[0])

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns `agreement` [n] between the rows of two arrays of targets [n, 1]."""
        return (first[:, 0] == second[:, 0]).astype(float)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Returns [n] the class indices: each class is a bin of its own."""
        return targets.astype(int)


class ScoredClass(Rating):
    """Classes that mean worse and better, such as "bad" and "good": shown by name, and learned as ratings.

    `scores` maps each class's name to its rating.
    """

    name = Class.name
    layouts = Class.layouts
    label_role = Class.label_role
    number_roles = ()
    losses = (*Class.losses, *Rating.losses)  # adding `scores` to a project file need not change its `loss`
    averaged_losses = (*Class.losses, *Rating.averaged_losses)
    protocol = f"against the classes' scores; {Rating.protocol}"

    def __init__(self, scores: Mapping[str, float]) -> None:
        super().__init__()
        self._scores = scores
        self._name_by_normalised = {normalise_name(name): name for name in scores}

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads the `class` cell, in any letter case, and takes that class's score as the target."""
        written = CLASS.label(cells, context).text
        name = written if written in self._scores else self._name_by_normalised.get(normalise_name(written))
        if name is None:
            raise Rejected(f"the class {written[:60]!r} is not in 'scores' ({', '.join(self._scores)})")
        return Label(name, [self._scores[name]])

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns the class whose score is nearest to the predicted one, from outputs [1, 1]."""
        return min(self._scores, key=lambda name: abs(self._scores[name] - outputs[0, 0]))

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Returns the class with the nearest score for each judgement, from outputs [n, 1, 1]."""
        names = list(self._scores)
        scores = np.array(list(self._scores.values()), outputs.dtype)
        nearest = np.abs(scores - outputs[:, 0]).argmin(1)
        return [names[index] for index in nearest.tolist()]

    def label_text(self, target: float) -> str:
        """Returns the class whose score is nearest to the target."""
        return self.suggest(np.array([[target]]), ())


def _log_probabilities(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log-probability of every class [n, classes], and that of the given class [n]."""
    log_p = log_softmax(predictions.outputs[:, 0].astype(np.float64))
    return log_p, np.take_along_axis(log_p, predictions.targets.astype(int), 1)[:, 0]


def read_class_map(path: Path) -> dict[str, str]:
    """Reads a class map, and returns the name of the class for each way in which a label may be written.

    The file is a JSON or YAML mapping from label to name, or lists the names, as JSON, YAML or one on each line. In a
    list, a name's label is its index. Every name also maps to itself. Raises InputError for any other content.
    """
    text = read_yaml_text(path, "the class map")
    names: object
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        # Every value is loaded as text, or a class called "no" would become False.
        names = parse_yaml(text.replace("\t", " "), path, TextLoader)
    else:
        names = [line for _, line in numbered_lines(text)]
    if not (names and isinstance(names, list | dict)):
        raise InputError(f"The class map {path} should be a list of names, or a mapping from label to name.")
    labels_and_names = names.items() if isinstance(names, dict) else enumerate(names)
    name_by_label = {as_text(label): as_text(name) for label, name in labels_and_names}
    return {name: name for name in name_by_label.values()} | name_by_label


CLASS = Class()

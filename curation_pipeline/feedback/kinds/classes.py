"""One class for an image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.yaml_files import TextLoader, parse_yaml, read_yaml_text
from curation_pipeline.core.errors import InputError, Rejected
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
    name = "class"
    head = CLASSES
    layouts = (("image", "class"),)
    label_role = "class"
    losses = ("cross_entropy",)
    main_metric = "accuracy"
    protocol = "top-1, pooled over images; a tie for the top counts as wrong"

    def for_source(self, settings: FeedbackSettings) -> Kind:
        refuse_settings(settings, self.name, "range", "lower_is_better")
        return ScoredClass(settings.scores) if settings.scores else self

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """The target is left for training to fill in, since a class's index depends on the other classes."""
        if isinstance(cells.raw("class"), list | dict):
            raise Rejected("'class' should be one name or number")
        name = cells.text("class")
        if context.class_map is not None and name not in context.class_map:
            raise Rejected(f"the class {name[:60]!r} is not in the class map")
        return Label(context.class_map[name] if context.class_map else name)

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        return -outputs[:, 0].float().log_softmax(-1).gather(1, targets.long())[:, 0]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        log_p, own = _log_probabilities(predictions)
        return np.column_stack([(log_p >= own[:, None]).sum(1) == 1, -own])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        return dict(zip(("accuracy", "log_loss"), statistics.mean(0).tolist(), strict=True))

    def evidence(self, predictions: Predictions) -> Evidence:
        log_p, own = _log_probabilities(predictions)
        given = predictions.targets[:, 0].astype(int)
        # A mistake falls where the labels at large do, so that a rare class is not suspect for being rare.
        return Evidence(own, np.log(np.bincount(given)[given] / len(given)), close_call(log_p))

    def chance(self, predictions: Predictions) -> float:
        """Always answering the commonest class."""
        return float(np.bincount(predictions.targets[:, 0].astype(int)).max() / len(predictions.targets))

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return classes[int(outputs[0].argmax())]

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return np.array(classes, object)[outputs[:, 0].argmax(1)]

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(first[0] == second[0])

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first[:, 0] == second[:, 0]) * 1.0

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(int)


class ScoredClass(Rating):
    """Classes that mean worse and better: read and shown by name, and learned as ratings of their scores."""

    name = Class.name
    layouts = Class.layouts
    label_role = Class.label_role
    number_roles = ()
    losses = (*Class.losses, *Rating.losses)  # an entry may keep the loss that it named before it had scores
    averaged_losses = (*Class.losses, *Rating.averaged_losses)
    protocol = f"against the classes' scores; {Rating.protocol}"

    def __init__(self, scores: Mapping[str, float]) -> None:
        super().__init__()
        self._scores = scores
        self._names = {normalise_name(name): name for name in scores}

    def label(self, cells: Cells, context: ReadContext) -> Label:
        given = CLASS.label(cells, context).text
        name = given if given in self._scores else self._names.get(normalise_name(given))
        if name is None:
            raise Rejected(f"the class {given[:60]!r} is not in 'scores' ({', '.join(self._scores)})")
        return Label(name, [self._scores[name]])

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return min(self._scores, key=lambda name: abs(self._scores[name] - outputs[0, 0]))

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        names, scores = list(self._scores), np.array(list(self._scores.values()), outputs.dtype)
        return [names[nearest] for nearest in np.abs(scores - outputs[:, 0]).argmin(1).tolist()]

    def written(self, target: float) -> str:
        return self.suggest(np.array([[target]]), ())


def _log_probabilities(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Of every class, and of the given one."""
    log_p = log_softmax(predictions.outputs[:, 0].astype(np.float64))
    return log_p, np.take_along_axis(log_p, predictions.targets.astype(int), 1)[:, 0]


def read_class_map(path: Path) -> dict[str, str]:
    """Label to name, from a JSON or YAML mapping or list, or from one name a line. A name maps to itself."""
    text = read_yaml_text(path, "the class map")
    names: object = [line for _, line in numbered_lines(text)]
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        names = parse_yaml(text.replace("\t", " "), path, TextLoader)  # or a class called "no" would become False
    if not (names and isinstance(names, list | dict)):
        raise InputError(f"The class map {path} should be a list of names, or a mapping from label to name.")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    mapping = {as_text(label): as_text(name) for label, name in pairs}
    return {name: name for name in mapping.values()} | mapping


CLASS = Class()

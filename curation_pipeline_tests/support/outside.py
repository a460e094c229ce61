"""A kind, a strategy and a back end as a user would write them. Tests copy this file into a project."""

import os

import numpy as np
import torch

from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import BACKENDS
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Evidence, Kind, Label, close_call, group_of_images, log_softmax
from curation_pipeline.mining.strategies import STRATEGIES

PLACES = ["left", "middle", "right"]
GAIN = 1.0


class Worst(Kind):
    """The worst of three images."""

    name = "worst"
    layouts = (("images", "worst"),)
    label_role = "worst"
    losses = ("cross_entropy",)
    main_metric = "accuracy"
    protocol = "how often the lowest score is the worst image's"
    compares = True

    def image_names(self, count):
        return PLACES

    def images(self, cells):
        return group_of_images(cells)

    def label(self, cells, context):
        if (place := cells.text("worst")) not in PLACES:
            raise Rejected(f"'worst' is {place!r}")
        return Label(place, [float(other == place) for other in PLACES])

    def preference(self, targets):
        return -targets

    def loss(self, outputs, targets, valid, name):
        return -(targets * (-outputs[..., 0]).log_softmax(-1)).sum(-1)

    def statistics(self, predictions):
        return (predictions.scores.argmin(1) == predictions.targets.argmax(1))[:, None] * 1.0

    def metrics(self, statistics):
        return {"accuracy": float(statistics.mean())}

    def evidence(self, predictions):
        believed = log_softmax(-predictions.scores)
        if_right = (believed * predictions.targets).sum(1)
        return Evidence(if_right, np.full(len(if_right), -np.log(3)), close_call(believed))

    def suggest(self, outputs, classes):
        return PLACES[outputs[:, 0].argmin()]

    def agreement(self, first, second):
        return float(first.argmax() == second.argmax())


def easiest(selection):
    selection.take(np.argsort(selection.pool.loss, kind="stable"), "lowest loss")


class Patchwork(Encoder):
    """Its name is a folder, in which each process that runs it leaves its id."""

    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        self.log, self.patches = name, torch.nn.Conv2d(3, 8, 8, stride=8)
        self.preprocessing = Preprocessing(
            resize=(32, 32), crop=(32, 32), fit="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3
        )

    def run_image_tower(self, normalised):
        if normalised.std() > 0:
            open(os.path.join(self.log, f".{os.getpid()}"), "w").close()
        tokens = GAIN * self.patches(normalised).permute(0, 2, 3, 1)
        return tokens.mean((1, 2)), [tokens]


KINDS.register("worst", Worst())
STRATEGIES.register("easiest", easiest)
BACKENDS.register("patchwork", Patchwork)

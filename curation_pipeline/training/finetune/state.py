"""What a killed fine-tuning run needs in order to go on. It is one safetensors file, replaced whole, with no pickle.

Its tensors are named `last/<parameter>`, `best/<parameter>` and `optimiser/<parameter's number>/<moment>`.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import JOB_STATE_FILE
from curation_pipeline.core.store.records import refuse_newer_format

STATE_FORMAT = 1

Weights = dict[str, torch.Tensor]  # the trained parameters, by name


@dataclass
class Progress:
    """How far a run has come. The learning rate, the batches and every random draw follow from the seed and `step`.

    Attributes:
        step: How many steps are done.
        best_step: The step that did best on the held-out rows.
        best_standing: That step's held-out `[metric, -loss]`, so that a greater list is better.
        scaler: The state of float16's loss scaling.
        curve: For each recorded "step", its "loss", its "held_out_loss" or both.
    """

    step: int = 0
    best_step: int = 0
    best_standing: list[float] | None = None
    scaler: dict[str, Any] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)


class SavedState(NamedTuple):
    """A run's progress, with the weights of its last saved step and of its best one."""

    progress: Progress
    last_weights: Weights
    best_weights: Weights


def save_state(
    folder: Path, progress: Progress, last_weights: Weights, best_weights: Weights, optimiser: torch.optim.Optimizer
) -> None:
    """Replaces the state in a job's folder."""
    tensors = {f"last/{name}": value for name, value in last_weights.items()}
    tensors |= {f"best/{name}": value for name, value in best_weights.items()}
    for number, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{number}/{name}": value for name, value in moments.items()}
    on_cpu = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    metadata = {"format_version": str(STATE_FORMAT), "progress": json.dumps(asdict(progress))}
    write_atomically(folder / JOB_STATE_FILE, safetensors.torch.save(on_cpu, metadata))


def load_state(folder: Path, optimiser: torch.optim.Optimizer | None = None) -> SavedState | None:
    """Returns the state in a job's folder, or None if it is missing or damaged. Any `optimiser` is restored too.

    A file in a newer format than this release knows is an error.
    """
    path = folder / JOB_STATE_FILE
    sections: dict[str, Weights] = {"last": {}, "best": {}, "optimiser": {}}
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            refuse_newer_format(path, int(metadata["format_version"]), STATE_FORMAT)
            for key in file.keys():  # noqa: SIM118
                section, _, name = key.partition("/")
                if optimiser or section != "optimiser":
                    sections[section][name] = file.get_tensor(key).clone()
    except FileNotFoundError:
        return None
    except safetensors.SafetensorError:
        log.warning("%s is damaged, so fine-tuning starts again.", path)
        return None
    if optimiser:
        _restore_moments(optimiser, sections["optimiser"])
    return SavedState(Progress(**json.loads(metadata["progress"])), sections["last"], sections["best"])


@torch.no_grad()
def copy_weights(weights: Weights, into: Weights) -> None:
    """Overwrites each parameter of `into`, in place, with the tensor of its name in `weights`."""
    for name, parameter in into.items():
        parameter.copy_(weights[name])


def _restore_moments(optimiser: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]) -> None:
    """Loads tensors named `<parameter's number>/<moment>` into the optimiser, and leaves its settings as they are."""
    moments_by_parameter: dict[int, dict[str, torch.Tensor]] = {}
    for name, value in tensors.items():
        number, _, moment = name.partition("/")
        moments_by_parameter.setdefault(int(number), {})[moment] = value
    optimiser.load_state_dict({"state": moments_by_parameter, "param_groups": optimiser.state_dict()["param_groups"]})

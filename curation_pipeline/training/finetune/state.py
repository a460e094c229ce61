"""What a killed run needs in order to go on. One file, replaced whole, with no pickle."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import JOB_STATE_FILE
from curation_pipeline.core.store.records import refuse_newer_format

STATE_FORMAT = 1


@dataclass
class Progress:
    """The rate, the data's position and every random draw are functions of the seed and `step`."""

    step: int = 0
    best_step: int = 0
    best_standing: list[float] | None = None
    scaler: dict[str, Any] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)


def save_state(
    folder: Path,
    progress: Progress,
    last: dict[str, torch.Tensor],
    best: dict[str, torch.Tensor],
    optimiser: torch.optim.Optimizer,
) -> None:
    tensors = {f"{part}/{name}": value for part, own in (("last", last), ("best", best)) for name, value in own.items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
    metadata = {"format_version": str(STATE_FORMAT), "progress": json.dumps(asdict(progress))}
    on_cpu = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    write_atomically(folder / JOB_STATE_FILE, safetensors.torch.save(on_cpu, metadata))


def load_state(
    folder: Path, optimiser: torch.optim.Optimizer | None = None
) -> tuple[Progress, dict[str, torch.Tensor], dict[str, torch.Tensor]] | None:
    """The progress, and the last and the best weights. Restores the optimiser."""
    parts: dict[str, dict[str, torch.Tensor]] = {"last": {}, "best": {}, "optimiser": {}}
    try:
        with safetensors.safe_open(folder / JOB_STATE_FILE, "pt") as file:
            metadata = file.metadata()
            refuse_newer_format(folder / JOB_STATE_FILE, int(metadata["format_version"]), STATE_FORMAT)
            for key in file.keys():  # noqa: SIM118
                part, _, name = key.partition("/")
                if optimiser or part != "optimiser":
                    parts[part][name] = file.get_tensor(key).clone()
    except FileNotFoundError:
        return None
    except safetensors.SafetensorError:
        log.warning("%s is damaged, so fine-tuning starts again.", folder / JOB_STATE_FILE)
        return None
    if optimiser:
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for name, value in parts["optimiser"].items():
            index, _, moment = name.partition("/")
            moments.setdefault(int(index), {})[moment] = value
        optimiser.load_state_dict({"state": moments, "param_groups": optimiser.state_dict()["param_groups"]})
    return Progress(**json.loads(metadata["progress"])), parts["last"], parts["best"]


@torch.no_grad()
def copy_weights(source: dict[str, torch.Tensor], into: dict[str, torch.Tensor]) -> None:
    for name, parameter in into.items():
        parameter.copy_(source[name])

"""Fine-tuning across machines: torchrun starts every rank, and the first one runs the stage."""

import os
from pathlib import Path

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.compute.accelerator import Accelerator, pick_device
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.training.finetune import ranks
from curation_pipeline.training.finetune.job import FinetuneJob


def train_under_torchrun(config: ProjectConfig) -> None:
    if "LOCAL_RANK" not in os.environ or config.train.mode != "finetune":
        raise ConfigError("Set train.mode to finetune, and start this as 'torchrun ... -m curation_pipeline finetune'.")
    on_gpu, on_machine = pick_device(config.compute.device).type == "cuda", int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu"
    workers = config.compute.workers or max(Accelerator().workers // on_machine, 1)
    compute = config.compute.override({"device": device, "processes": 1, "workers": workers})
    with Accelerator(compute) as accelerator, ranks.process_group(accelerator.device):
        if ranks.rank() == 0:
            output = run_stages(config.model_copy(update={"compute": compute}), [CHECKPOINT_ASSET])[CHECKPOINT_ASSET]
            log.info("The checkpoint in use is %s. Materialize the rest as usual.", output.folder)
            ranks.broadcast_text("")
        while ranks.rank() and (folder := ranks.broadcast_text("")):
            FinetuneJob(Path(folder), accelerator).train()

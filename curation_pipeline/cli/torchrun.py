"""`curation finetune`: fine-tuning across machines, in the processes (ranks) that torchrun has started."""

import os
from pathlib import Path

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.compute.accelerator import Accelerator, pick_device
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.errors import ConfigError
from curation_pipeline.training.finetune import ranks
from curation_pipeline.training.finetune.job import FinetuneJob

_NO_MORE_JOBS = ""


def train_under_torchrun(config: ProjectConfig) -> None:
    """Does this rank's part in computing `reward_checkpoint`, the asset (step of the pipeline) that trains the model.

    Rank 0 runs the asset from its stored inputs. Whenever that starts a fine-tuning job it broadcasts the job's folder,
    and the other ranks join in the training. It raises ConfigError outside torchrun, or unless `train.mode` is
    finetune.
    """
    if "LOCAL_RANK" not in os.environ or config.train.mode != "finetune":
        raise ConfigError("Set train.mode to finetune, and start this as 'torchrun ... -m curation_pipeline finetune'.")
    config = _with_this_ranks_hardware(config)
    with Accelerator(config.compute) as accelerator, ranks.process_group(accelerator.device):
        if ranks.rank() == 0:
            checkpoint = run_stages(config, [CHECKPOINT_ASSET])[CHECKPOINT_ASSET]
            log.info("The checkpoint in use is %s. 'curation run' does the rest.", checkpoint.folder)
            ranks.broadcast_text(_NO_MORE_JOBS)
        else:
            _join_jobs_of_first_rank(accelerator)


def _with_this_ranks_hardware(config: ProjectConfig) -> ProjectConfig:
    """Returns the settings with one GPU for this rank, if there are GPUs, and its share of the machine's cores."""
    has_gpu = pick_device(config.compute.device).type == "cuda"
    device = f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu"
    ranks_on_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    workers = config.compute.workers or max(Accelerator().workers // ranks_on_machine, 1)
    compute = config.compute.override({"device": device, "processes": 1, "workers": workers})
    return config.model_copy(update={"compute": compute})


def _join_jobs_of_first_rank(accelerator: Accelerator) -> None:
    """Trains in each job whose folder rank 0 broadcasts, until it says that there are no more."""
    while True:
        job_folder = ranks.broadcast_text("")  # only rank 0's text is sent
        if job_folder == _NO_MORE_JOBS:
            return
        FinetuneJob(Path(job_folder), accelerator).train()

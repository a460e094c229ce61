"""Starting a fine-tuning job: preparing its folder, and starting a process (a *rank*) for each GPU.

A *head* is a small model on the encoder's vectors, and its *rows* are the judgements that it learns from. Run as a
program, this module is one of the ranks after the first.
"""

import os
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.compute.pickling import pickle_with_plugins, unpickle_with_plugins
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.config.project import CANNOT_FINETUNE_INT8, CANNOT_FINETUNE_SEVERAL_ENCODERS, ProjectConfig
from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.objects import Unhashable, object_version
from curation_pipeline.core.parallel import exit_with_parent
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import JOB_FILE, START_FOLDER
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.core.store.workdir import WORK_FORMAT
from curation_pipeline.encoders.spec import BACKENDS
from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.tasks.task import Task
from curation_pipeline.training.finetune import ranks
from curation_pipeline.training.finetune.image_stream import index_images
from curation_pipeline.training.finetune.job import FinetuneJob, FinetuneResult

_MAX_HELD_OUT_ROWS = 2000  # for each head, since they are run through the encoder at every evaluation


class HeadRows(NamedTuple):
    """The judgements of one head (its *task*), the rows of it to train on, and those that choose the best step."""

    task: Task
    training: np.ndarray
    held_out: np.ndarray


def fine_tune(
    config: ProjectConfig,
    judgements: Judgements,
    start: Checkpoint,
    head_rows: Sequence[HeadRows],
    vectors: CheckpointVectors,
    jobs_folder: Path,
) -> FinetuneResult:
    """Trains the encoder's last blocks and the heads together. A job that was killed is picked up where it stopped.

    Args:
        config: The project's settings.
        judgements: Its feedback.
        start: The heads to start from, already trained on the frozen encoder.
        head_rows: The rows of each of those heads, in the same order.
        vectors: Gives the project's images, its encoder and its device.
        jobs_folder: Holds a folder for each job.

    Raises:
        ConfigError: The encoder cannot be fine-tuned, or memory runs out.
    """
    if start.encoder.beside:
        raise ConfigError(CANNOT_FINETUNE_SEVERAL_ENCODERS)
    if start.encoder.int8:
        raise ConfigError(CANNOT_FINETUNE_INT8)
    folder = _prepare_job(config, judgements, start, _with_bounded_held_out(head_rows), vectors, jobs_folder)

    accelerator = vectors.embedder.accelerator
    _ = accelerator.device  # takes every card's lock on the other ranks' behalf
    first_settings, *other_settings = accelerator.process_settings()
    job = FinetuneJob(folder, Accelerator(first_settings, locks=False), judgements)
    if ranks.world_size() > 1:
        ranks.broadcast_text(str(folder))  # the ranks that torchrun started are waiting for it
    try:
        _train_with_local_ranks(job, other_settings, threads=first_settings.workers or 1)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError(
            "Fine-tuning ran out of memory. Raise train.finetune.accumulate, or set gradient_checkpointing."
        ) from None
    return job.finish(vectors)


def _with_bounded_held_out(head_rows: Sequence[HeadRows]) -> list[HeadRows]:
    """Returns the same rows, with each head's held-out ones cut to a random sample if they are too many."""
    rng = np.random.default_rng(0)
    return [rows._replace(held_out=np.sort(rng.permutation(rows.held_out)[:_MAX_HELD_OUT_ROWS])) for rows in head_rows]


def _prepare_job(
    config: ProjectConfig,
    judgements: Judgements,
    start: Checkpoint,
    head_rows: Sequence[HeadRows],
    vectors: CheckpointVectors,
    jobs_folder: Path,
) -> Path:
    """Returns the folder of the job, after writing into it all that a rank needs, unless that is there already."""
    record = {
        "encoder": vectors.embedder.spec.text,
        "feedback": [entry.dump_without_secrets("json") for entry in config.feedback],
        "train": config.train.model_dump(),
        "seed": config.seed,
        "flip": config.flip,
        "rows": [[rows.training.tolist(), rows.held_out.tolist()] for rows in head_rows],
    }
    folder = jobs_folder / _job_key(record, config, judgements, start, [rows.task for rows in head_rows])
    stored_record = read_record(folder / JOB_FILE, WORK_FORMAT)
    if stored_record is None:
        for name, content in start.files().items():
            write_atomically(folder / START_FOLDER / name, content)
        index_images(folder, vectors.embedder.sources, vectors.images.usable(), _image_ids(head_rows))
    # The record is written last, so that it marks a complete folder, and again if the project has moved.
    if stored_record is None or stored_record.get("root") != str(config.root):
        write_record(folder / JOB_FILE, record | {"root": str(config.root)}, WORK_FORMAT)
    return folder


def _job_key(
    record: dict[str, Any], config: ProjectConfig, judgements: Judgements, start: Checkpoint, tasks: Sequence[Task]
) -> str:
    """Returns a hash of all that the training depends on, or a random name if a plug-in cannot be hashed.

    It names the job's folder. It covers less than the hash by which the checkpoint goes stale, so that a change which
    leaves the training as it is finds the finished job again.
    """
    try:
        kind_versions = [KINDS.version(source.kind.name) for task in tasks for source in task.sources]
        backend_version = BACKENDS.version(record["encoder"].partition(":")[0])
    except Unhashable:
        return uuid.uuid4().hex
    imported_heads = [head.features.imported and head.features.imported.state_dict() for head in start.heads]
    dependencies = {
        "record": record,
        "judgements": judgements.output.table_version(),
        "weights column": config.train.weights and judgements.output.table_version(DETAILS_TABLE),
        "undecodable images": judgements.undecodable.to_pylist(),
        "code": [module_version(__name__), kind_versions, backend_version],
        "encoder": start.encoder.model_dump(mode="json", exclude={"revision"}),
        "imported heads": object_version(imported_heads),
        "heads read prompts": [head.spec.prompts for head in start.heads],
        "folds": config.losses.folds,
    }
    return json_digest(dependencies)[:32]


def _image_ids(head_rows: Sequence[HeadRows]) -> list[str]:
    """Returns the sorted ids of all images in the training and held-out rows."""
    packed_ids = []
    for task, training, held_out in head_rows:
        items = task.items_of(np.concatenate([training, held_out]))
        packed_ids.append(task.items.image_ids[items])
    return unpack_ids(np.unique(np.concatenate(packed_ids)))


def _train_with_local_ranks(job: FinetuneJob, other_settings: Sequence[ComputeSettings], threads: int) -> None:
    """Trains as the first rank, together with a new process for each of the other ranks' settings."""
    with tempfile.TemporaryDirectory() as scratch:
        plugins_file = Path(scratch, "plugins")
        if other_settings:
            plugins_file.write_bytes(pickle_with_plugins())
        # -P keeps the working folder, which is the user's, off the import path.
        program = [sys.executable, "-P", "-m", __name__, str(os.getpid()), str(plugins_file), str(job.folder)]
        commands = [[*program, settings.model_dump_json()] for settings in other_settings]
        with ranks.local_ranks(job.accelerator.device, commands, threads):
            job.train()


def _run_as_other_rank(
    first_rank_id: str, plugins_file: str, folder: str, compute_json: str, rendezvous: str, rank: str, count: str
) -> None:
    """Opens the job, tells the first rank that it could, and trains. The arguments are those of the command line."""
    exit_with_parent(int(first_rank_id))
    pipe_to_first_rank = sys.stdout
    sys.stdout = sys.stderr  # so that nothing else that is printed can be taken for the signal
    unpickle_with_plugins(Path(plugins_file).read_bytes())
    accelerator = Accelerator(ComputeSettings.model_validate_json(compute_json), locks=False)
    job = FinetuneJob(Path(folder), accelerator)
    print("ready", file=pipe_to_first_rank, flush=True)
    with ranks.process_group(accelerator.device, rendezvous, int(rank), int(count)):
        job.train()


if __name__ == "__main__":
    _run_as_other_rank(*sys.argv[1:])

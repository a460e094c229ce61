"""Fine-tuning as a job folder that every rank opens, and that a killed run picks up again.

finetune/<key>/job.json      the settings, and each head's rows. Written last
finetune/<key>/start/        the trained heads that it starts from
finetune/<key>/...           the images' index, and the trainer's state
"""

import copy
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.compute.pickling import pickle_with_plugins, unpickle_with_plugins
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import CANNOT_FINETUNE_INT8, CANNOT_FINETUNE_SEVERAL_ENCODERS, ProjectConfig
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.errors import ConfigError, EncoderError, StoreError
from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.hashing.objects import Unhashable, object_version
from curation_pipeline.core.parallel import exit_with_parent
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import BEST_FOLDER, JOB_FILE, LAST_FOLDER, START_FOLDER, TUNED_WEIGHTS_FILE
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.undecodable import read_undecodable
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.core.store.workdir import WORK_FORMAT, WorkFolder
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.spec import BACKENDS, EncoderSpec
from curation_pipeline.encoders.tuned_weights import parameter_hashes, serialise_tuned_weights
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint, calibration_records
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.fitting.head_training import set_quantiles
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.project_learners import class_name_tasks, tasks_of, weighting_of
from curation_pipeline.reward.tasks.task import Task
from curation_pipeline.training.finetune import ranks
from curation_pipeline.training.finetune.image_stream import Pixels, index_images
from curation_pipeline.training.finetune.model import Tunable
from curation_pipeline.training.finetune.state import copy_weights, load_state
from curation_pipeline.training.finetune.trainer import Lesson, Trainer
from curation_pipeline.training.finetune.unfreezing import unfreeze

_MOST_HELD_OUT = _MOST_FOR_QUANTILES = 2000
Rows = tuple[Task, np.ndarray, np.ndarray]  # a head's task, its training rows and its held-out rows


@dataclass(frozen=True)
class Tuned:
    """`best` and `last` are checkpoints whose encoder weights are in the job's folders of those names."""

    folder: Path
    best: Checkpoint
    last: Checkpoint
    curve: list[dict[str, float]]
    steps: int
    best_step: int


def fine_tune(
    config: ProjectConfig,
    judgements: Judgements,
    start: Checkpoint,
    rows: Sequence[Rows],
    vectors: CheckpointVectors,
    jobs: Path,
) -> Tuned:
    """From the trained heads of `start`. A job that would train the same way is picked up where it stopped."""
    if start.encoder.beside or start.encoder.int8:
        raise ConfigError(CANNOT_FINETUNE_SEVERAL_ENCODERS if start.encoder.beside else CANNOT_FINETUNE_INT8)
    accelerator, rng = vectors.embedder.accelerator, np.random.default_rng(0)
    rows = [(task, train, np.sort(rng.permutation(held_out)[:_MOST_HELD_OUT])) for task, train, held_out in rows]
    record = {
        "encoder": vectors.embedder.spec.text,
        "feedback": [entry.dump_without_secrets("json") for entry in config.feedback],
        "train": config.train.model_dump(),
        "seed": config.seed,
        "flip": config.flip,
        "rows": [[train.tolist(), held_out.tolist()] for _, train, held_out in rows],
    }
    folder = jobs / _job_key(record, config, judgements, start, [task for task, _, _ in rows])
    if (stored := read_record(folder / JOB_FILE, WORK_FORMAT)) is None:
        _write_start(folder, start, rows, vectors)
    if (stored or {}).get("root") != str(config.root):  # the project may have moved since
        write_record(folder / JOB_FILE, record | {"root": str(config.root)}, WORK_FORMAT)
    _ = accelerator.device  # takes every card's lock on the other ranks' behalf
    first, *others = accelerator.process_settings()
    job = FinetuneJob(folder, Accelerator(first, locks=False), judgements)
    if ranks.world_size() > 1:
        ranks.broadcast_text(str(folder))  # the ranks that torchrun started are waiting for it
    try:
        with tempfile.NamedTemporaryFile() as plugins:
            plugins.write(pickle_with_plugins() if others else b"")
            plugins.flush()
            commands = [
                [sys.executable, "-P", "-m", __name__, plugins.name, str(folder), s.model_dump_json()] for s in others
            ]
            with ranks.local_ranks(job.accelerator.device, commands, first.workers or 1):
                job.train()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError(
            "Fine-tuning ran out of memory. Raise train.finetune.accumulate, or set gradient_checkpointing."
        ) from None
    return job.finish(vectors)


def _job_key(
    record: dict[str, Any], config: ProjectConfig, judgements: Judgements, start: Checkpoint, tasks: Sequence[Task]
) -> str:
    """Narrower than the asset's key, so that a change which leaves the training as it is costs no training."""
    try:
        kinds = [KINDS.version(source.kind.name) for task in tasks for source in task.sources]
        back_end = BACKENDS.version(record["encoder"].partition(":")[0])
    except Unhashable:
        return uuid.uuid4().hex
    imported = object_version([head.features.imported and head.features.imported.state_dict() for head in start.heads])
    data = judgements.output.table_version(), config.train.weights and judgements.output.table_version(DETAILS_TABLE)
    code = module_version(__name__), kinds, back_end
    encoder = start.encoder.model_dump(mode="json", exclude={"revision"})
    others = encoder, imported, [head.spec.prompts for head in start.heads]
    return json_digest(record, data, judgements.undecodable.to_pylist(), code, others, config.losses.folds)[:32]


def _write_start(folder: Path, start: Checkpoint, rows: Sequence[Rows], vectors: CheckpointVectors) -> None:
    for name, content in start.files().items():
        write_atomically(folder / START_FOLDER / name, content)
    packed = [task.items.image_ids[task.items_of(np.concatenate(own))] for task, *own in rows]
    ids = unpack_ids(np.unique(np.concatenate(packed)))
    index_images(folder, vectors.embedder.sources, vectors.images.usable(), ids)


class FinetuneJob:
    """One rank's view of a job. The first is given the `judgements`, and the others open them under its lock."""

    def __init__(self, folder: Path, accelerator: Accelerator, judgements: Judgements | None = None) -> None:
        record = read_record(folder / JOB_FILE, WORK_FORMAT)
        if record is None:
            raise StoreError(f"{folder} is not on this machine. Put the work folder on storage that all of them share.")
        if judgements is None:
            work = WorkFolder(folder.parents[1])
            judgements = Judgements(work.require("judgements"), read_undecodable(work))
        self.folder, self.accelerator, self._judgements = folder, accelerator, judgements
        self._settings, self._start = TrainSettings(**record["train"]), Checkpoint.load(folder / START_FOLDER)
        self._seed, self._flip = record["seed"], record["flip"]
        self._rows = [tuple(np.array(rows, int) for rows in own) for own in record["rows"]]
        about = judgements, [FeedbackSettings(**entry) for entry in record["feedback"]], self._start.encoder
        by_name = {task.name: task for task in [*class_name_tasks(*about).values(), *tasks_of(*about)]}
        self._tasks = [by_name[f"{head.spec.aspect}/{head.spec.head}"] for head in self._start.heads]
        detail, phrases = self._start.encoder.preprocessing.detail, self._start.encoder.phrases
        spec = EncoderSpec.side_by_side([record["encoder"]], Path(record["root"]), detail, phrases=phrases)
        self._encoder = spec.load()
        if not self._encoder.info.same_as(self._start.encoder):
            raise EncoderError("The encoder changed since image_embeddings ran, or differs between machines.")

    def trainer(self) -> Trainer:
        lessons = [
            Lesson(
                weighting_of(self._judgements, task, self._settings).source_batches(
                    task, rows, self._settings.finetune.batch_size, self._seed
                ),
                held_out,
            )
            for task, (rows, held_out) in zip(self._tasks, self._rows, strict=True)
        ]
        model, _ = self._model(copy.deepcopy(self._encoder).to(self.accelerator.device))
        pixels = Pixels(self.folder, self._encoder.preprocessing, self.accelerator)
        return Trainer(
            model,
            lessons,
            pixels,
            self._settings,
            seed=self._seed,
            flip=self._flip,
            scaled=self._dtype == torch.float16,
        )

    def train(self) -> None:
        with self.accelerator.running_batches():
            self.trainer().run(self.folder, self.folder.parents[1] / "tensorboard" / self.folder.name)

    def finish(self, vectors: CheckpointVectors) -> Tuned:
        state = load_state(self.folder)
        assert state is not None
        progress, last, best = state
        names = parameter_hashes(self._encoder)
        tuned = Tuned(
            self.folder,
            self._result(BEST_FOLDER, best, names),
            self._result(LAST_FOLDER, last, names),
            progress.curve,
            progress.step,
            progress.best_step,
        )
        rng = np.random.default_rng(0)
        samples = [(task, rng.permutation(task.train)[:_MOST_FOR_QUANTILES]) for task in self._tasks]
        embeddings = vectors.for_rows(tuned.best, self.folder / BEST_FOLDER, "quantiles", samples)
        for head, (task, rows) in zip(tuned.best.heads, samples, strict=True):
            set_quantiles(head, task, CachedViews(embeddings, task.items, head.features.layout), rows)
        return tuned

    def _result(self, name: str, weights: dict[str, torch.Tensor], base_names: dict[str, str]) -> Checkpoint:
        model, restore = self._model(copy.deepcopy(self._encoder))
        copy_weights(weights, model.trained_parameters())
        restore()
        write_atomically(self.folder / name / TUNED_WEIGHTS_FILE, serialise_tuned_weights(model.encoder, base_names))
        model.encoder.tuned = True
        model.encoder.identify(self._encoder.info.name)
        heads = model.finished_heads()
        for head in heads:
            head.spec = head.spec.model_copy(update={"quantiles": ()})
        calibration = [entry for links in model.links for entry in calibration_records(links)]
        return replace(
            self._start, encoder=model.encoder.info, heads=heads, calibration=calibration, base=self._start.encoder
        )

    def _model(self, encoder: Encoder) -> tuple[Tunable, Callable[[], None]]:
        heads = copy.deepcopy(self._start.heads)
        links = [self._start.source_calibration(task, head) for task, head in zip(self._tasks, heads, strict=True)]
        for own in links:
            own.fixed = 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            restore = unfreeze(encoder, self._settings.finetune, prompts=any(head.spec.prompts for head in heads))
        mixed = self._dtype != torch.float32
        return Tunable(
            encoder, heads, links, lambda: torch.autocast(encoder.device.type, self._dtype if mixed else None, mixed)
        ), restore

    @property
    def _dtype(self) -> torch.dtype:
        """bfloat16 where it is native, since it needs no loss scaling."""
        accelerator = self.accelerator
        if accelerator.settings.precision == "auto" and accelerator.dtype == torch.float16:
            native = accelerator.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.bfloat16 if native else torch.float16
        return accelerator.dtype


def _serve(plugins: str, folder: str, compute: str, meeting: str, rank: str, count: str) -> None:
    exit_with_parent(os.getppid())
    signal, sys.stdout = sys.stdout, sys.stderr
    unpickle_with_plugins(Path(plugins).read_bytes())
    job = FinetuneJob(Path(folder), Accelerator(ComputeSettings.model_validate_json(compute), locks=False))
    print("ready", file=signal, flush=True)
    with ranks.process_group(job.accelerator.device, meeting, int(rank), int(count)):
        job.train()


if __name__ == "__main__":
    _serve(*sys.argv[1:])

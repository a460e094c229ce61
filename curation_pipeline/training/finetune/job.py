"""A fine-tuning job: a folder that every process (*rank*) opens, and from which a killed run goes on.

finetune/<key>/job.json       the settings, and each head's rows
finetune/<key>/start/         the trained heads that it starts from
finetune/<key>/best/, last/   the encoder's tuned weights, once it has finished
finetune/<key>/...            the images' index, and the trainer's state

A *head* is a small model on the encoder's vectors, and its *task* holds the judgements, or *rows*, that it learns from.
Its *calibration* is a gain and an offset from its score to each source of feedback's scale.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.layout import BEST_FOLDER, JOB_FILE, LAST_FOLDER, START_FOLDER, TUNED_WEIGHTS_FILE
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.undecodable import read_undecodable
from curation_pipeline.core.store.workdir import WORK_FORMAT, WorkFolder
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.encoders.tuned_weights import parameter_hashes, serialise_tuned_weights
from curation_pipeline.errors import EncoderError, StoreError
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint, calibration_records
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.fitting.head_training import set_quantiles
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.project_learners import class_name_tasks, tasks_of, weighting_of
from curation_pipeline.reward.tasks.task import Task
from curation_pipeline.training.finetune.image_stream import JobImages
from curation_pipeline.training.finetune.model import TunableModel
from curation_pipeline.training.finetune.state import Weights, copy_weights, load_state
from curation_pipeline.training.finetune.trainer import HeadData, Trainer
from curation_pipeline.training.finetune.unfreezing import unfreeze

_MAX_ROWS_FOR_QUANTILES = 2000


@dataclass(frozen=True)
class FinetuneResult:
    """A finished job.

    Attributes:
        folder: The job's folder. Its subfolders `best` and `last` hold those checkpoints' encoder weights.
        best: The checkpoint of the step that did best on the held-out rows.
        last: The checkpoint of the last step.
        curve: The losses by step.
        steps: How many steps were trained.
        best_step: Which was best. It is 0 if none was better than the start.
    """

    folder: Path
    best: Checkpoint
    last: Checkpoint
    curve: list[dict[str, float]]
    steps: int
    best_step: int


class FinetuneJob:
    """One rank's view of a job's folder."""

    def __init__(self, folder: Path, accelerator: Accelerator, judgements: Judgements | None = None) -> None:
        """Reads the job, and loads its encoder.

        The first rank passes its `judgements`. The others open them from the work folder, which the first has locked.
        It raises StoreError if the job's record is missing, and EncoderError if the encoder is not the heads'.
        """
        record = read_record(folder / JOB_FILE, WORK_FORMAT)
        if record is None:
            raise StoreError(f"{folder} is not on this machine. Put the work folder on storage that all of them share.")
        self.folder = folder
        self.accelerator = accelerator
        self._work_path = folder.parents[1]
        if judgements is None:
            work = WorkFolder(self._work_path)
            judgements = Judgements(work.require("judgements"), read_undecodable(work))
        self._judgements = judgements
        self._settings = TrainSettings(**record["train"])
        self._seed = record["seed"]
        self._flip = record["flip"]
        self._rows_by_head = record["rows"]
        self._start = Checkpoint.load(folder / START_FOLDER)
        self._tasks = self._task_of_each_head(record)
        self._base_encoder = self._load_base_encoder(record)

    def train(self) -> None:
        """Trains to the last step, from the saved state if there is one. All ranks call it together."""
        with self.accelerator.running_batches():
            self.trainer().run(self.folder, self._work_path / "tensorboard" / self.folder.name)

    def trainer(self) -> Trainer:
        """Returns a trainer at step 0, with its own copy of the encoder on this rank's device."""
        batch_size = self._settings.finetune.batch_size
        data_by_head = []
        for task, (training, held_out) in zip(self._tasks, self._rows_by_head, strict=True):
            weighting = weighting_of(self._judgements, task, self._settings)
            batches = weighting.source_batches(task, np.array(training, int), batch_size, self._seed)
            data_by_head.append(HeadData(batches, np.array(held_out, int)))
        model, _ = self._tunable_model(copy.deepcopy(self._base_encoder).to(self.accelerator.device))
        return Trainer(
            model,
            data_by_head,
            JobImages(self.folder, self._base_encoder.preprocessing, self.accelerator),
            self._settings,
            seed=self._seed,
            flip=self._flip,
            scale_losses=self._compute_dtype == torch.float16,
        )

    def finish(self, vectors: CheckpointVectors) -> FinetuneResult:
        """Turns the saved best and last weights into checkpoints. The first rank calls it, after `train`."""
        state = load_state(self.folder)
        assert state is not None, "training saves its state at the last step"
        base_hashes = parameter_hashes(self._base_encoder)
        best = self._export_checkpoint(BEST_FOLDER, state.best_weights, base_hashes)
        last = self._export_checkpoint(LAST_FOLDER, state.last_weights, base_hashes)
        self._measure_score_quantiles(best, vectors)
        progress = state.progress
        return FinetuneResult(self.folder, best, last, progress.curve, progress.step, progress.best_step)

    def _task_of_each_head(self, record: dict[str, Any]) -> list[Task]:
        """Returns the judgements of each starting head as arrays, in the order of the heads."""
        feedback = [FeedbackSettings(**entry) for entry in record["feedback"]]
        tasks = [
            *class_name_tasks(self._judgements, feedback, self._start.encoder).values(),
            *tasks_of(self._judgements, feedback, self._start.encoder),
        ]
        by_name = {task.name: task for task in tasks}
        return [by_name[f"{head.spec.aspect}/{head.spec.head}"] for head in self._start.heads]

    def _load_base_encoder(self, record: dict[str, Any]) -> Encoder:
        """Loads the encoder as it is before fine-tuning, and checks that the heads were trained on that very one."""
        expected = self._start.encoder
        root = Path(record["root"])
        spec = EncoderSpec.side_by_side(
            [record["encoder"]], root, expected.preprocessing.detail, phrases=expected.phrases
        )
        encoder = spec.load()
        if not encoder.info.same_as(expected):
            raise EncoderError("The encoder changed since image_embeddings ran, or differs between machines.")
        return encoder

    def _tunable_model(self, encoder: Encoder) -> tuple[TunableModel, Callable[[], None]]:
        """Unfreezes the encoder, in place, and joins it with copies of the starting heads.

        Returns:
            The model, and a function that gives the encoder back its own structure, with any LoRA adapters merged in.
        """
        heads = copy.deepcopy(self._start.heads)
        calibrations = []
        for task, head in zip(self._tasks, heads, strict=True):
            calibration = self._start.source_calibration(task, head)
            calibration.fixed = 0  # the first scale is the head's own, so it learns no gain or offset
            calibrations.append(calibration)
        # Every rank must start its adapters from the same random weights.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            restore = unfreeze(encoder, self._settings.finetune, prompts=any(head.spec.prompts for head in heads))
        return TunableModel(encoder, heads, calibrations, self._compute_dtype), restore

    def _export_checkpoint(self, subfolder: str, weights: Weights, base_hashes: dict[str, str]) -> Checkpoint:
        """Returns the checkpoint with these trained weights, and writes those of its encoder to the subfolder.

        `base_hashes` has a hash of each of the encoder's parameters before tuning, so that only changed ones are
        written.
        """
        model, restore = self._tunable_model(copy.deepcopy(self._base_encoder))
        copy_weights(weights, into=model.trained_parameters())
        restore()
        encoder = model.encoder
        write_atomically(self.folder / subfolder / TUNED_WEIGHTS_FILE, serialise_tuned_weights(encoder, base_hashes))
        encoder.tuned = True
        encoder.identify(self._base_encoder.info.name)  # its new weights give it a cache key of its own
        heads = model.finished_heads()
        for head in heads:
            head.spec = head.spec.model_copy(update={"quantiles": ()})  # those were of the scores before tuning
        records = [record for calibration in model.calibrations for record in calibration_records(calibration)]
        return replace(self._start, encoder=encoder.info, heads=heads, calibration=records, base=self._start.encoder)

    def _measure_score_quantiles(self, best: Checkpoint, vectors: CheckpointVectors) -> None:
        """Records in each head, in place, how its scores are spread over a sample of its training rows."""
        rng = np.random.default_rng(0)
        samples = [(task, rng.permutation(task.train)[:_MAX_ROWS_FOR_QUANTILES]) for task in self._tasks]
        embeddings = vectors.for_rows(best, self.folder / BEST_FOLDER, "quantiles", samples)
        for head, (task, rows) in zip(best.heads, samples, strict=True):
            set_quantiles(head, task, CachedViews(embeddings, task.items, head.features.layout), rows)

    @property
    def _compute_dtype(self) -> torch.dtype:
        """The precision of the encoder's passes. Left to choose, it prefers bfloat16, which needs no loss scaling."""
        accelerator = self.accelerator
        if accelerator.settings.precision != "auto" or accelerator.dtype != torch.float16:
            return accelerator.dtype
        has_bfloat16 = accelerator.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16

"""Training a checkpoint: a head for each task, then the encoder if it is to be fine-tuned."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.config.learning import TrainSettings
from curation_pipeline.encoders.info import EncoderInfo, recall
from curation_pipeline.errors import ConfigError, EncoderError
from curation_pipeline.evaluation.skill import skill_of
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits import VAL
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.checkpoint import Checkpoint, calibrations
from curation_pipeline.reward.model_card import model_card
from curation_pipeline.reward.training import TrainedHead, train_head
from curation_pipeline.reward.weighting import Weighting
from curation_pipeline.stages.checkpoint_vectors import vectors_for_rows
from curation_pipeline.stages.figures import Evaluator
from curation_pipeline.stages.finetuning import Rows, fine_tune
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.reward_checkpoint import TRAINING_TABLE, Mined
from curation_pipeline.stages.run import Result, Run
from curation_pipeline.stages.schemas import TRAINING
from curation_pipeline.store.files import digest, temporary_beside
from curation_pipeline.store.layout import (
    BEST,
    ENCODER_COPIES,
    ENCODER_FOLDER,
    JOBS_FOLDER,
    LAST,
    MODEL_CARD,
    TUNED_WEIGHTS,
)

Files = dict[str, pa.Table | bytes | Path]


class _Heads(NamedTuple):
    checkpoint: Checkpoint
    rows: list[Rows]
    curves: list[dict[str, Any]]


def train_candidate(
    learning: Learning, mined: Mined, settings: TrainSettings, versions: Mapping[str, str], key: str
) -> Result:
    run, folder = learning.run, learning.run.work.path / JOBS_FOLDER / key
    if settings.mode == "head":
        checkpoint, _, curves = _train_heads(learning, mined, settings, versions)
        files: Files = {**_encoder_files(run, checkpoint.encoder)}
    else:
        tuned = fine_tune(learning, settings, folder, lambda: _train_heads(learning, mined, settings, versions)[:2])
        progress = {"finetune": {"steps": tuned.steps, "best_step": tuned.best_step}}
        checkpoint, last = (replace(own, lineage=own.lineage | progress) for own in (tuned.best, tuned.last))
        curves = [{"head": "fine-tuning"} | point for point in tuned.curve]
        base = _encoder_files(run, checkpoint.base or checkpoint.encoder)
        beside = {**last.files(), **base, TUNED_WEIGHTS: folder / LAST / TUNED_WEIGHTS}
        files = {**base, TUNED_WEIGHTS: folder / BEST / TUNED_WEIGHTS} | {f"{LAST}/{n}": c for n, c in beside.items()}
    arms = mined.arms(learning, settings)
    _record_skill(learning, checkpoint, folder / BEST, arms)
    figures = Evaluator(learning, mined.review_queue, arms).of_checkpoint(checkpoint, folder / BEST)
    files |= checkpoint.files()
    files |= {
        MODEL_CARD: model_card(checkpoint, figures).encode(),
        TRAINING_TABLE: pa.Table.from_pylist(curves, TRAINING),
    }
    summaries = checkpoint.lineage["heads"]
    metadata = {
        "computed": len(checkpoint.heads),
        "encoder": checkpoint.encoder.label,
        "untrained": checkpoint.encoder.untrained,
        "data": ", ".join(dict.fromkeys(summary["data"] for summary in summaries.values())),
        "training_rows": sum(summary["rows"] for summary in summaries.values() if not summary.get("derived")),
        "heads": summaries,
        **checkpoint.lineage.get("finetune", {}),
    }
    shown = [
        {"head": name} | {k: own[k] for k in ("data", "rows", "architecture", "l2")} for name, own in summaries.items()
    ]
    return Result(None, metadata, files, pa.Table.from_pylist(shown))


def _record_skill(learning: Learning, checkpoint: Checkpoint, folder: Path, every_arms: list[Arms]) -> None:
    for arms in every_arms:
        task, outputs = arms.learner.task, None
        summary, validation = checkpoint.lineage["heads"][task.name], task.rows_of(VAL)
        if checkpoint.base or summary["architecture"] != "linear":
            embeddings = vectors_for_rows(learning, checkpoint, folder, "skill", [(task, validation)])
            outputs = checkpoint.predict(task, embeddings, validation)
        summary["skill"] = skill_of(arms, summary["data"], outputs)


def _train_heads(learning: Learning, mined: Mined, settings: TrainSettings, versions: Mapping[str, str]) -> _Heads:
    config, embeddings = learning.run.config, learning.bench.embeddings
    assert embeddings is not None
    trained = [found for arms in mined.arms(learning, settings) for found in _train_task(learning, arms, settings)]
    heads = [head for head, _ in trained]
    lineage = {
        "project": config.key_prefix,
        "feedback": [entry.model_dump(exclude_defaults=True) for entry in config.feedback],
        "inputs": dict(versions),
        "train": settings.model_dump(exclude={"finetune"} if settings.mode == "head" else None),
        "select": mined.hard_subset.metadata["settings"] if "hard_subset" in versions else None,
        "seed": config.seed,
        "heads": {head.links.task.name: head.summary for head in heads},
    }
    calibration = [entry for head in heads for entry in calibrations(head.links)]
    curves = [{"head": head.links.task.name} | point for head in heads for point in head.curve]
    checkpoint = Checkpoint(embeddings.info, [head.head for head in heads], calibration, lineage)
    return _Heads(checkpoint, [rows for _, rows in trained], curves)


def _train_task(learning: Learning, arms: Arms, settings: TrainSettings) -> Iterator[tuple[TrainedHead, Rows]]:
    bench, task, device = learning.bench, arms.learner.task, learning.run.accelerator.device
    data, validation = arms.best_training_data() if settings.training_data == "auto" else (settings.training_data, {})
    rows, held_out = arms.rows(data), np.zeros(0, int)
    if not len(rows):
        raise ConfigError(
            f"train.data is '{data}', which holds no judgement for '{task.name}'. Select more, "
            "or set train.data to auto or all."
        )
    if settings.mode == "finetune":
        rows, held_out = arms.learner.hold_out(rows)
    head = train_head(arms.learner, rows, arms.weighting, device)
    head.summary |= {"data": data, "validation": validation}
    yield head, (task, rows, held_out)
    if task.head == SCORE and (named := bench.named_classes.get(task.aspect)):
        own, held_out = (np.flatnonzero(np.isin(named.table_rows, task.table_rows[part])) for part in (rows, held_out))
        if len(own):
            head = train_head(bench.learner(named), own, Weighting(TrainSettings(head="linear")), device)
            head.summary |= {"data": data, "validation": {}, "derived": "the class's name"}
            yield head, (named, own, held_out)


def _encoder_files(run: Run, info: EncoderInfo) -> dict[str, Path]:
    """A local encoder travels with the checkpoint. It is copied once, and every checkpoint links to that copy."""
    spec = run.encoder_spec
    if spec.folder is None:
        return {}
    if recall(run.cache.path, spec) != info:
        raise EncoderError(f"The encoder '{spec.text}' changed since image_embeddings ran. Materialize that again.")
    copy = run.work.path / ENCODER_COPIES / digest(info.model_dump(mode="json", exclude={"name"}))[:16]
    if not copy.exists():
        temporary = temporary_beside(copy)
        temporary.mkdir()
        for path in spec.local_files():
            shutil.copyfile(path, temporary / path.name)
        temporary.rename(copy)
    return {f"{ENCODER_FOLDER}/{path.name}": path for path in sorted(copy.iterdir())}

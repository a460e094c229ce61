"""`reward_checkpoint`: a head for each task, in a folder that works alone."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from curation_pipeline.config.learning import TrainSettings
from curation_pipeline.encoders.info import EncoderInfo, recall
from curation_pipeline.errors import ConfigError, EncoderError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result, Run, table_version
from curation_pipeline.stages.schemas import TRAINING
from curation_pipeline.store.files import digest, temporary_beside
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.mining.arms import Arms
    from curation_pipeline.reward.training import TrainedHead

TRAINING_TABLE = "training"


@dataclass(frozen=True)
class Mined:
    """What the mining stages stored."""

    sample_losses: Output
    review_queue: Output
    hard_subset: Output

    @property
    def versions(self) -> dict[str, str]:
        return {output.asset: output.version for output in vars(self).values()}

    def arms(self, learning: Learning, settings: TrainSettings) -> list["Arms"]:
        return learning.bench.arms(self.sample_losses, self.review_queue, self.hard_subset, settings)


def has_model(checkpoint: Output) -> bool:
    return bool(checkpoint.checksums)


def reward_checkpoint(learning: Learning, mined: Mined, overrides: Mapping[str, Any] | None = None) -> Output:
    config = learning.run.config
    settings = config.train.override(overrides or {})
    used = {"all": [], "cleaned": ["review_queue"], "subset": ["hard_subset"]}.get(settings.training_data, list(mined.versions))
    versions = {"judgements": table_version(learning.judgements)[:16]} | {name: mined.versions[name] for name in used}
    weights_column = settings.weights and table_version(learning.judgements, DETAILS)

    def compute() -> Result:
        if why := learning.why_nothing_to_learn():
            return Result(None, {"note": why})
        return _compute(learning, mined, settings, versions)

    depends_on = [learning.version, versions, settings.model_dump(), weights_column, config.evaluation.max_rows]
    return learning.run.reuse_or_compute("reward_checkpoint", depends_on, compute)


def _compute(learning: Learning, mined: Mined, settings: TrainSettings, versions: dict[str, str]) -> Result:
    from curation_pipeline.reward.checkpoint import Checkpoint, calibrations
    from curation_pipeline.reward.model_card import model_card
    from curation_pipeline.stages.figures import Evaluator

    run, bench = learning.run, learning.bench
    assert bench.embeddings is not None
    trained = [head for arms in mined.arms(learning, settings) for head in _train(learning, arms, settings)]
    summaries = {head.links.task.name: head.summary for head in trained}
    lineage = {
        "project": run.config.key_prefix,
        "feedback": [entry.model_dump(exclude_defaults=True) for entry in run.config.feedback],
        "inputs": versions,
        "train": settings.model_dump(),
        "select": mined.hard_subset.metadata["settings"] if "hard_subset" in versions else None,
        "seed": run.config.seed,
        "heads": summaries,
    }
    calibration = [entry for head in trained for entry in calibrations(head.links)]
    checkpoint = Checkpoint(bench.embeddings.info, [head.head for head in trained], calibration, lineage)
    figures = Evaluator(learning, mined.review_queue).of_checkpoint(checkpoint)
    curves = [{"head": head.links.task.name} | point for head in trained for point in head.curve]
    files = {
        **checkpoint.files(),
        "README.md": model_card(checkpoint, figures).encode(),
        TRAINING_TABLE: pa.Table.from_pylist(curves, TRAINING),
        **_encoder_files(run, checkpoint.encoder),
    }
    metadata = {
        "computed": len(trained),
        "encoder": checkpoint.encoder.label,
        "untrained": checkpoint.encoder.untrained,
        "data": ", ".join(dict.fromkeys(summary["data"] for summary in summaries.values())),
        "training_rows": sum(summary["rows"] for summary in summaries.values() if not summary.get("derived")),
        "heads": summaries,
    }
    shown = ("data", "rows", "architecture", "l2")
    preview = pa.Table.from_pylist(
        [{"head": name} | {k: summary[k] for k in shown} for name, summary in summaries.items()]
    )
    return Result(None, metadata, files, preview)


def _train(learning: Learning, arms: "Arms", settings: TrainSettings) -> list["TrainedHead"]:
    from curation_pipeline.reward.tasks import coverage_task
    from curation_pipeline.reward.training import train_head
    from curation_pipeline.reward.weighting import Weighting

    bench, task, device = learning.bench, arms.learner.task, learning.run.accelerator.device
    data, validation = arms.best_training_data() if settings.training_data == "auto" else (settings.training_data, {})
    rows = arms.rows(data)
    if not len(rows):
        raise ConfigError(
            f"train.data is '{data}', which holds no judgement for '{task.name}'. "
            "Select more, or set train.data to auto or all."
        )
    heads = [train_head(arms.learner, rows, arms.weighting, device)]
    if task.head == REGIONS and [learner.task.aspect for learner in bench.learners].count(task.aspect) == 1:
        heads.append(
            train_head(bench.learner(coverage_task(task)), rows, Weighting(TrainSettings(head="linear")), device)
        )
        heads[-1].summary["derived"] = "the share of the image that is marked"
    for head in heads:
        head.summary |= {"data": data, "validation": validation}
    return heads


def _encoder_files(run: Run, info: EncoderInfo) -> dict[str, Path]:
    """A local encoder travels with the checkpoint. It is copied once, and every checkpoint links to that copy."""
    from curation_pipeline.reward.checkpoint import ENCODER_FOLDER

    spec = run.encoder_spec
    if spec.folder is None:
        return {}
    if recall(run.cache.path, spec) != info:
        raise EncoderError(f"The encoder '{spec.text}' changed since image_embeddings ran. Materialize that again.")
    copy = run.work.path / "encoders" / digest(info.model_dump(mode="json", exclude={"name"}))[:16]
    if not copy.exists():
        temporary = temporary_beside(copy)
        temporary.mkdir()
        for path in spec.local_files():
            shutil.copyfile(path, temporary / path.name)
        temporary.rename(copy)
    return {f"{ENCODER_FOLDER}/{path.name}": path for path in sorted(copy.iterdir())}

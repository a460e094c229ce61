"""`reward_checkpoint`: a candidate is trained, and the asset is whichever checkpoint is then in use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from curation_pipeline.config.learning import TrainSettings
from curation_pipeline.encoders.info import POOLED, TEXT
from curation_pipeline.stages.embeddings import stored_encoder
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.promotion import promote
from curation_pipeline.stages.run import Result, output_key, table_version
from curation_pipeline.store.files import digest
from curation_pipeline.store.history import CHECKPOINTS, History
from curation_pipeline.store.workdir import Output

if TYPE_CHECKING:
    from curation_pipeline.mining.arms import Arms

TRAINING_TABLE = "training"
_INPUTS_BY_DATA = {"all": [], "cleaned": ["review_queue"], "subset": ["hard_subset"]}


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
    run, config = learning.run, learning.run.config
    settings = config.train.override(overrides or {})
    used = _INPUTS_BY_DATA.get(settings.training_data, list(mined.versions))
    versions = {"judgements": table_version(learning.judgements)[:16]} | {name: mined.versions[name] for name in used}
    weights_column = settings.weights and table_version(learning.judgements, DETAILS)
    depends_on = [learning.version, versions, settings.model_dump(), weights_column, config.evaluation.max_rows]

    def compute() -> Result:
        if why := learning.why_nothing_to_learn():
            return Result(None, {"note": why})
        from curation_pipeline.stages.candidate import train_candidate

        return train_candidate(learning, mined, settings, versions, output_key(depends_on))

    candidate = run.work.store(run.reuse_or_compute(CHECKPOINTS, depends_on, compute))
    if not has_model(candidate):
        history = History.load(run.work)
        current = history.output(run.work, history.current)
        if current and config.feedback and not history.pinned and _encoder_version(learning) == _encoder_of(history):
            why = {"candidate": "", "promoted": False, "promotion": candidate.metadata["note"]}
            return replace(current, metadata=current.metadata | {"computed": 0} | why)
        return (history.pinned and current) or candidate
    selection = mined.hard_subset.metadata["settings"] if "hard_subset" in used else None
    return promote(learning, candidate, _basis(learning, candidate, [settings.model_dump(), selection]))


def _encoder_version(learning: Learning) -> str:
    encoder = stored_encoder(learning.image_embeddings)
    return digest(encoder.space(POOLED), encoder.space(TEXT))[:16] if encoder else ""


def _encoder_of(history: History) -> str | None:
    entry = history.entry(history.current)
    return entry.basis["encoder"] if entry else None


def _basis(learning: Learning, candidate: Output, settings: list[Any]) -> dict[str, str]:
    config = learning.run.config
    # Turning a scale round makes the earlier checkpoint wrong, and is no reason to keep it.
    meaning = {"ratio", "loss", "scale", "lower_is_better", "scores"}
    entries = {digest(e.model_dump(include=meaning, exclude_defaults=True)) for e in config.feedback}
    others = config.model_dump(include={"flip", "prompts", "start_from", "split", "seed"})
    return {
        "encoder": _encoder_version(learning),
        "aspects": digest(sorted(candidate.metadata["heads"]))[:16],
        "training settings": digest(
            settings, sorted(entries), others, bool(stored_encoder(learning.prompt_embeddings))
        )[:16],
    }

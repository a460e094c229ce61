"""The asset `reward_checkpoint`: a candidate is trained, and the asset is whichever checkpoint is then in use."""

from typing import TYPE_CHECKING, Annotated

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.learning import (
    JUDGEMENT_FILES,
    LEARNING_FILES,
    LEARNING_SETTINGS,
    EmbeddingsInput,
    ImageContents,
    checkpoint_vectors_for,
    load_learners,
    why_nothing_to_learn,
)
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.training import EvaluationSettings
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.layout import (
    ENCODER_COPIES_FOLDER,
    FITS_FILE,
    JOBS_FOLDER,
    REFERENCES_FILE,
    SUBSET_SETTINGS_FILE,
    TABLE_FILE,
)
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.workdir import Output, WorkFolder
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.checkpoints.stored import TrainedCheckpoint
from curation_pipeline.training.promotion.label_counts import count_labels
from curation_pipeline.training.promotion.promoter import Promoter, training_basis

if TYPE_CHECKING:
    from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair

_LABELS_ARE_READ_FROM = (files.FEEDBACK.label, files.DECISIONS.label, "the setting 'feedback'")


def _uses_subset(config: ProjectConfig) -> bool:
    return config.train.training_data in ("auto", "subset")


def _read_of_judgements(config: ProjectConfig) -> list[str]:
    """`train.weights` may name another column of the user's rows."""
    return [*JUDGEMENT_FILES, f"{DETAILS_TABLE}.parquet"] if config.train.weights else JUDGEMENT_FILES


def _read_of_losses(config: ProjectConfig) -> list[str]:
    return [FITS_FILE, TABLE_FILE, REFERENCES_FILE] if _uses_subset(config) else [FITS_FILE]


def _read_of_review(config: ProjectConfig) -> list[str]:
    return [] if config.train.training_data == "all" else [TABLE_FILE]


def _read_of_subset(config: ProjectConfig) -> list[str]:
    return [TABLE_FILE, SUBSET_SETTINGS_FILE] if _uses_subset(config) else []


def _checkpoint_in_use(
    context: Context,
    work: WorkFolder,
    candidate: Output,
    *,
    hard_subset: Output,
    raw_images: RawImages,
    judgements: Judgements,
    image_embeddings: StoredEmbeddings,
    prompt_embeddings: StoredEmbeddings,
    **_: Output,
) -> Output:
    config = context.config
    if config.checkpoint:
        return candidate
    read = judgements.output
    promotion = Promoter(
        config,
        work,
        History.load(work),
        labels=count_labels(read.folder / TABLE_FILE, config.feedback, config, read.metadata.get("taken_back", {})),
        data=read.table_version(),
        feedback=json_digest([read.made_from.get(source) for source in _LABELS_ARE_READ_FROM])[:16],
    )
    if candidate.is_empty:
        return promotion.without_candidate(candidate, image_embeddings.encoder)

    def validation(in_use: Output) -> "CheckpointPair":
        from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair

        learners = load_learners(context, judgements, image_embeddings, prompt_embeddings)
        vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
        return CheckpointPair(in_use, candidate, learners, vectors)

    selection = hard_subset.metadata["settings"] if _uses_subset(config) else None
    basis = training_basis(
        config, candidate, selection, image_embeddings.encoder, prompts=bool(prompt_embeddings.encoder)
    )
    return promotion.with_candidate(candidate, basis, validation)


@asset(
    settings=[
        *LEARNING_SETTINGS,
        *("train", "review.threshold", "evaluation.max_rows", "evaluation.bootstrap", "flip", "prompts", "split"),
        "checkpoint",
        "answers",
    ],
    files=[*LEARNING_FILES, files.PIN, files.GIVEN_CHECKPOINT],
    plugins=[plugins.kinds, plugins.back_end, lambda run: plugins.strategy(run) if _uses_subset(run.config) else ()],
    overrides="train",
    uses_device=True,
    choose_output=_checkpoint_in_use,
)
def reward_checkpoint(
    context: Context,
    sample_losses: Annotated[Output, Only(_read_of_losses)],
    review_queue: Annotated[Output, Only(_read_of_review)],
    hard_subset: Annotated[Output, Only(_read_of_subset)],
    raw_images: ImageContents,
    judgements: Annotated[Judgements, Only(_read_of_judgements)],
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> TrainedCheckpoint:
    """The reward model: a head for each aspect, in a folder that `load_reward` opens on any machine."""
    if given := context.given_checkpoint:
        from curation_pipeline.training.given_checkpoint import given_checkpoint

        copies = context.memo_path(ENCODER_COPIES_FOLDER)
        return given_checkpoint(context.config, given, context.embedder, image_embeddings.encoder, copies)
    if why := why_nothing_to_learn(context, judgements, image_embeddings):
        return TrainedCheckpoint(metadata={"note": why})
    from curation_pipeline.evaluation.evaluator import Evaluator
    from curation_pipeline.mining.hard_subset import build_arms
    from curation_pipeline.training.candidate import train_candidate

    config, mined = context.config, (sample_losses, review_queue, hard_subset)
    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings, *mined)
    evaluation = EvaluationSettings(max_rows=config.evaluation.max_rows, bootstrap=config.evaluation.bootstrap)
    arms = build_arms(judgements, learners, *mined, config.train, evaluation, config.review.threshold)
    vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
    used = {"all": [], "cleaned": [review_queue], "subset": [hard_subset]}.get(config.train.training_data, mined)
    lineage = {
        "project": context.project_name,
        "feedback": [entry.dump_without_secrets() for entry in config.feedback],
        "inputs": {"judgements": judgements.output.table_version()} | {own.asset: own.version for own in used},
        "train": config.train.model_dump(exclude={"finetune"} if config.train.mode == "head" else None),
        "select": hard_subset.metadata["settings"] if _uses_subset(config) else None,
        "seed": config.seed,
    }
    evaluator = Evaluator(judgements, learners, arms, vectors, evaluation)
    memos = context.memo_path(JOBS_FOLDER), context.memo_path(ENCODER_COPIES_FOLDER)
    return train_candidate(config, judgements, arms, vectors, evaluator, lineage, *memos)

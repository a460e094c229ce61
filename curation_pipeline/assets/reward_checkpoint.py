"""The asset `reward_checkpoint`: the reward model that is in use.

It has two steps. The asset's function trains a *candidate*, which is cached like any other result. `_checkpoint_in_use`
then decides whether the candidate is promoted, or an earlier checkpoint stays, and that one is published.

A *head* is the small model that turns embeddings into a score for one *aspect*, such as quality. It learns from
*judgements*, or raters' answers. By `train.data` those are all, the "cleaned" ones that are not *flagged* as likely
mistakes, or the *hard subset* that is most worth training on.
"""

from typing import TYPE_CHECKING, Annotated, Any

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.assets.engine.run import Run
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

# The labels, in the `made_from` of `judgements`, of the things that change when the user changes their feedback.
_FEEDBACK_ORIGINS = (files.FEEDBACK.label, files.DECISIONS.label, "the setting 'feedback'")


def _may_train_on_subset(config: ProjectConfig) -> bool:
    """Whether `train.data` asks for the hard subset, or is "auto", which may choose it."""
    return config.train.training_data in ("auto", "subset")


def _judgement_files_read(config: ProjectConfig) -> list[str]:
    """Returns the files of `judgements` that training depends on. `train.weights` may name any column."""
    return [*JUDGEMENT_FILES, f"{DETAILS_TABLE}.parquet"] if config.train.weights else JUDGEMENT_FILES


def _loss_files_read(config: ProjectConfig) -> list[str]:
    """Returns the files of `sample_losses` that training depends on."""
    return [FITS_FILE, TABLE_FILE, REFERENCES_FILE] if _may_train_on_subset(config) else [FITS_FILE]


def _review_files_read(config: ProjectConfig) -> list[str]:
    """Returns the files of `review_queue` that training depends on. Training on all labels ignores the flags."""
    return [] if config.train.training_data == "all" else [TABLE_FILE]


def _subset_files_read(config: ProjectConfig) -> list[str]:
    """Returns the files of `hard_subset` that training depends on."""
    return [TABLE_FILE, SUBSET_SETTINGS_FILE] if _may_train_on_subset(config) else []


def _strategy_if_used(run: Run) -> plugins.PluginNames:
    """Yields the plug-in that selects the hard subset, if training depends on it."""
    if _may_train_on_subset(run.config):
        yield from plugins.strategy(run)


def _selection_settings(config: ProjectConfig, hard_subset: Output) -> dict[str, Any] | None:
    """Returns the settings that the hard subset was chosen with, or None if training does not depend on them."""
    return hard_subset.metadata["settings"] if _may_train_on_subset(config) else None


def _lineage(
    context: Context, judgements: Judgements, sample_losses: Output, review_queue: Output, hard_subset: Output
) -> dict[str, Any]:
    """Returns what a checkpoint records of how it was trained: the settings, and hashes of the inputs it used."""
    config = context.config
    inputs_by_training_data = {
        "all": [],
        "cleaned": [review_queue],
        "subset": [hard_subset],
        "auto": [sample_losses, review_queue, hard_subset],
    }
    input_versions = {"judgements": judgements.output.table_version()}
    for output in inputs_by_training_data[config.train.training_data]:
        input_versions[output.asset] = output.version
    return {
        "project": context.project_name,
        "feedback": [entry.dump_without_secrets() for entry in config.feedback],
        "inputs": input_versions,
        "train": config.train.model_dump(exclude={"finetune"} if config.train.mode == "head" else None),
        "select": _selection_settings(config, hard_subset),
        "seed": config.seed,
    }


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
    """Returns the checkpoint to publish: the candidate if it is promoted, and otherwise the one that stays in use."""
    config = context.config
    if config.checkpoint:  # another project's, which is used as it is
        return candidate
    judgements_output = judgements.output
    taken_back = judgements_output.metadata.get("taken_back", {})
    feedback_versions = [judgements_output.made_from.get(label) for label in _FEEDBACK_ORIGINS]
    promoter = Promoter(
        config,
        work,
        History.load(work),
        labels=count_labels(judgements_output.folder / TABLE_FILE, config.feedback, config, taken_back),
        data=judgements_output.table_version(),
        feedback=json_digest(feedback_versions)[:16],
    )
    if candidate.is_empty:
        return promoter.without_candidate(candidate, image_embeddings.encoder)

    def pair_with_candidate(in_use: Output) -> "CheckpointPair":
        """Loads the checkpoint in use, the candidate and the data to compare them on. It is called only if needed."""
        from curation_pipeline.training.promotion.checkpoint_pair import CheckpointPair

        learners = load_learners(context, judgements, image_embeddings, prompt_embeddings)
        vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
        return CheckpointPair(in_use, candidate, learners, vectors)

    selection = _selection_settings(config, hard_subset)
    has_prompts = bool(prompt_embeddings.encoder)
    basis = training_basis(config, candidate, selection, image_embeddings.encoder, prompts=has_prompts)
    return promoter.with_candidate(candidate, basis, pair_with_candidate)


@asset(
    settings=[
        *LEARNING_SETTINGS,
        "train",
        "review.threshold",
        "evaluation.max_rows",
        "evaluation.bootstrap",
        "flip",
        "prompts",
        "split",
        "checkpoint",
        "answers",
    ],
    files=[*LEARNING_FILES, files.PIN, files.GIVEN_CHECKPOINT],
    plugins=[plugins.kinds, plugins.back_end, _strategy_if_used],
    overrides="train",
    uses_device=True,
    choose_output=_checkpoint_in_use,
)
def reward_checkpoint(
    context: Context,
    sample_losses: Annotated[Output, Only(_loss_files_read)],
    review_queue: Annotated[Output, Only(_review_files_read)],
    hard_subset: Annotated[Output, Only(_subset_files_read)],
    raw_images: ImageContents,
    judgements: Annotated[Judgements, Only(_judgement_files_read)],
    image_embeddings: EmbeddingsInput,
    prompt_embeddings: EmbeddingsInput,
) -> TrainedCheckpoint:
    """The reward model: a head for each aspect, in a folder that `load_reward` opens on any machine."""
    if given_folder := context.given_checkpoint:
        from curation_pipeline.training.given_checkpoint import given_checkpoint

        encoder_copies = context.memo_path(ENCODER_COPIES_FOLDER)
        return given_checkpoint(
            context.config, given_folder, context.embedder, image_embeddings.encoder, encoder_copies
        )
    if reason := why_nothing_to_learn(context, judgements, image_embeddings):
        return TrainedCheckpoint(metadata={"note": reason})
    from curation_pipeline.evaluation.evaluator import Evaluator
    from curation_pipeline.mining.hard_subset import build_arms
    from curation_pipeline.training.candidate import train_candidate

    config = context.config
    mining_outputs = (sample_losses, review_queue, hard_subset)
    learners = load_learners(context, judgements, image_embeddings, prompt_embeddings, *mining_outputs)
    # The other settings of evaluation are left at their defaults, so that changing one trains nothing.
    evaluation = EvaluationSettings(max_rows=config.evaluation.max_rows, bootstrap=config.evaluation.bootstrap)
    # Arms are the sets of rows that a head could be trained on: all, all but the flagged ones, or the hard subset.
    arms = build_arms(judgements, learners, *mining_outputs, config.train, evaluation, config.review.threshold)
    vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
    evaluator = Evaluator(judgements, learners, arms, vectors, evaluation)
    lineage = _lineage(context, judgements, sample_losses, review_queue, hard_subset)
    jobs_folder = context.memo_path(JOBS_FOLDER)
    encoder_copies = context.memo_path(ENCODER_COPIES_FOLDER)
    return train_candidate(config, judgements, arms, vectors, evaluator, lineage, jobs_folder, encoder_copies)

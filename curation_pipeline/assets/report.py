"""The asset `report`: the HTML page that sums up a run.

A label is *flagged* if it is likely to be wrong. A *heat map* shows where a model that was trained on masks would mark
an image.
"""

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import asset
from curation_pipeline.assets.learning import (
    LEARNING_FILES,
    LEARNING_SETTINGS,
    EmbeddingsInput,
    checkpoint_vectors_for,
    load_learners,
)
from curation_pipeline.core.store.values import Html
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages


@asset(
    settings=[*LEARNING_SETTINGS, "key_prefix", "curate.class_"],
    files=[*LEARNING_FILES, files.TEMPLATES],
    plugins=[plugins.kinds],
    uses_device=True,
)
def report(
    context: Context,
    reward_checkpoint: Output,
    evaluation: Output,
    image_scores: Output,
    label_next: Output,
    raw_images: RawImages,
    sample_losses: Output,
    review_queue: Output,
    hard_subset: Output,
    judgements: Judgements,
    image_embeddings: StoredEmbeddings,
    prompt_embeddings: EmbeddingsInput,
    image_issues: Output | None,
) -> Html:
    """One HTML file with conclusions, plots and galleries, in which flagged labels can be kept, fixed or dropped."""
    from curation_pipeline.evaluation.report.contents import report_page
    from curation_pipeline.evaluation.report.galleries import Galleries
    from curation_pipeline.evaluation.report.review_items import ReviewItems

    config = context.config
    outputs = [reward_checkpoint, evaluation, image_scores, label_next, sample_losses, review_queue, hard_subset]
    outputs += [raw_images.output, judgements.output, image_embeddings.output]
    if image_issues:
        outputs.append(image_issues)
    outputs_by_asset = {output.asset: output for output in outputs}
    review_items = ReviewItems(judgements, config.feedback, config.root)
    galleries = Galleries(outputs_by_asset, raw_images, review_items, context.inputs.sources)

    heat_maps = None
    has_masks = image_embeddings.output.metadata.get("with_patch_tokens")
    if has_masks and not reward_checkpoint.is_empty:
        learners = load_learners(context, judgements, image_embeddings, prompt_embeddings)
        vectors = checkpoint_vectors_for(context, raw_images, image_embeddings, prompt_embeddings)
        heat_maps = galleries.heat_maps([learner.task for learner in learners], vectors)
    return report_page(
        config.key_prefix, outputs_by_asset, raw_images, judgements, galleries, heat_maps, config.curate.class_
    )

"""The asset `prompt_embeddings`."""

from typing import Annotated
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.engine.context import Context
from curation_pipeline.engine.declaration import Only, asset
from curation_pipeline.store.values import Html, Tables
from curation_pipeline.store.workdir import Output
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.stored import Images
from curation_pipeline.encoders.stored import Embedded, StoredEmbeddings
from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.learning import LEARNING_FILES, LEARNING_SETTINGS, TABLE, ImageFiles, Vectors, learners_for, nothing_to_learn, vectors_for
from curation_pipeline.store.schemas import CURATED_IMAGES, DETAILS, DUPLICATES_TABLE, EVALUATION, HARD_SUBSET, IMAGE_SCORES, LABEL_NEXT, OPEN_TABLE, REVIEW_QUEUE, ROWS, SAMPLE_LOSSES, STANDINGS
from curation_pipeline.store.layout import FITS_FILE, MASK_LIST, PARSED_FEEDBACK, SCAN_FILE, SCORED, JOBS_FOLDER, ENCODER_COPIES, SUBSET_SETTINGS
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.engine.run import Run
from curation_pipeline.encoders.project_vectors import embed_all_prompts, embed_no_prompts
from curation_pipeline.feedback.judgements import OK, SET_ASIDE


@asset(
    settings=["encoder", "prompts", "cache", "feedback"],
    files=[files.ENCODER],
    plugins=[plugins.back_end],
    uses_device=True,
    always_runs=True,
)
def prompt_embeddings(context: Context, raw_images: Output, judgements: Output) -> Embedded:
    """The text tower's vector for each prompt and caption. Computes only what the cache lacks."""
    used = judgements.table(columns=["prompt", "status"]).filter(pc.field("status").isin([OK, SET_ASIDE]))
    captions = raw_images.table(columns=["prompt"])
    prompts = sorted({*pc.unique(used["prompt"]).to_pylist(), *pc.unique(captions["prompt"]).to_pylist()} - {None})
    for why, holds in (
        ("There are no prompts", not prompts),
        ("There is no feedback", not context.config.feedback),
        ("Prompts are turned off", not context.config.prompts),
    ):
        if holds:
            return embed_no_prompts(context.embedder, why)
    return embed_all_prompts(context.embedder, prompts)

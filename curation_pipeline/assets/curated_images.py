"""The asset `curated_images`."""

from functools import partial
from typing import Annotated

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages

_ORIGINALS_TABLE = "originals"


def _issues_used(config: ProjectConfig) -> list[str]:
    return [TABLE_FILE] if config.curate.drop_issues else []


@asset(settings=["curate"], files=[files.UNDECODABLE], plugins=[plugins.kinds], overrides="curate")
def curated_images(
    context: Context,
    image_scores: Output,
    raw_images: RawImages,
    judgements: Judgements,
    review_queue: Output | None,
    image_issues: Annotated[Output | None, Only(_issues_used)],
) -> Tables:
    """The images worth keeping, by your labels and else by their scores; optionally without faults or copies."""
    from curation_pipeline.mining.curation.curated_images import curate, curate_unscored
    from curation_pipeline.mining.curation.issues import IssueFindings
    from curation_pipeline.mining.curation.labels import LABEL_COLUMNS, AspectLabels, current_consensus
    from curation_pipeline.mining.image_issues.originals import ORIGINALS_SCHEMA, OriginalFinder

    settings = context.config.curate
    earlier = context.previous_output if context.previous_has_same_code else None
    known = earlier.table_or_empty(_ORIGINALS_TABLE, ORIGINALS_SCHEMA) if earlier else ORIGINALS_SCHEMA.empty_table()
    usable = raw_images.usable()
    originals = OriginalFinder(context.inputs.sources, usable, known)
    screening = None
    if _issues_used(context.config):
        if image_issues is None:
            raise StoreError("To drop issues or copies, 'curate' needs 'image_issues'. Materialize it, or select '*'.")
        screening = IssueFindings(image_issues.table(), originals)
    if image_scores.metadata["rows"]:
        consensus = current_consensus(review_queue, judgements.output)
        labels_of = partial(AspectLabels.from_tables, judgements=judgements.table(LABEL_COLUMNS), consensus=consensus)
        curated = curate(image_scores, labels_of, settings, screening)
    elif screening:
        curated = curate_unscored(usable, settings, screening)
    else:
        return Tables.empty(CURATED_IMAGES_SCHEMA, image_scores.metadata.get("note", "No image is scored."))
    curated.beside[_ORIGINALS_TABLE] = originals.table()
    return curated

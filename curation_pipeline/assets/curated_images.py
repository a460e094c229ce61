"""The asset `curated_images`: the images that the settings under `curate` keep, best first.

An image's *issues* are faults such as blur. Its labels are the project's *judgements* of one *aspect*, such as quality,
and their *consensus* is the best estimate of what many raters would say.
"""

from functools import partial
from typing import Annotated

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA, IMAGE_ISSUES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages

_ORIGINALS_TABLE = "originals"  # what was measured to tell each picture's original from its copies


def _issue_files_read(config: ProjectConfig) -> list[str]:
    """Returns the files of `image_issues` that the result depends on: none, unless issues are to be dropped."""
    return [TABLE_FILE] if config.curate.drop_issues else []


@asset(settings=["curate"], files=[files.UNDECODABLE], plugins=[plugins.kinds], overrides="curate")
def curated_images(
    context: Context,
    image_scores: Output,
    raw_images: RawImages,
    judgements: Judgements,
    review_queue: Output | None,
    image_issues: Annotated[Output | None, Only(_issue_files_read)],
) -> Tables:
    """The images worth keeping, by your labels and else by their scores; optionally without faults or copies."""
    from curation_pipeline.mining.curation.curated_images import curate, curate_unscored
    from curation_pipeline.mining.curation.issues import IssueFindings
    from curation_pipeline.mining.curation.labels import LABEL_COLUMNS, AspectLabels, current_consensus
    from curation_pipeline.mining.image_issues.originals import ORIGINALS_SCHEMA, OriginalFinder

    settings = context.config.curate
    usable_images = raw_images.usable()
    measured_before = ORIGINALS_SCHEMA.empty_table()
    if previous := context.reusable_previous_output:
        measured_before = previous.table_or_empty(_ORIGINALS_TABLE, ORIGINALS_SCHEMA)
    original_finder = OriginalFinder(context.inputs.sources, usable_images, measured_before)

    if settings.drop_issues and image_issues is None:
        raise StoreError("To drop issues or copies, 'curate' needs 'image_issues'. 'curation run' makes it.")
    issue_table = image_issues.table() if image_issues and settings.drop_issues else IMAGE_ISSUES_SCHEMA.empty_table()
    issues = partial(IssueFindings, issues=issue_table, compare_pixels=original_finder)

    if image_scores.metadata["rows"]:
        consensus = current_consensus(review_queue, judgements.output)
        labels_for_aspect = partial(
            AspectLabels.from_tables, judgements=judgements.table(LABEL_COLUMNS), consensus=consensus
        )
        curated = curate(image_scores, labels_for_aspect, settings, issues, {})
    elif settings.drop_issues:  # with no model, images can still be dropped for their issues
        curated = curate_unscored(usable_images, settings, issues, {})
    else:
        return Tables.empty(CURATED_IMAGES_SCHEMA, image_scores.metadata.get("note", "No image is scored."))
    curated.beside[_ORIGINALS_TABLE] = original_finder.table()
    return curated

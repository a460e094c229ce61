"""The asset `curated_images`: the images to keep, best first.

The rules under `curate` decide which, or without any the selection that was last chosen in the app. The user's *picks*
are always kept, and the *rejects* never. An image's *issues* are faults such as blur. Its labels are the project's
*judgements* of one *aspect*, such as quality, and their *consensus* is the best estimate of what many raters would say.
"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from curation_pipeline.assets import files, plugins
from curation_pipeline.assets.engine.context import Context
from curation_pipeline.assets.engine.declaration import Only, asset
from curation_pipeline.core.config.answers import answer_files
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import TABLE_FILE
from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA, IMAGE_ISSUES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.picks import read_picks
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.mining.curation.selection_rule import SavedSelection, read_saved_selection

if TYPE_CHECKING:
    from curation_pipeline.mining.curation.app_choices import Picks, ScoredProject

_ORIGINALS_TABLE = "originals"  # what was measured to tell each picture's original from its copies


@asset(
    settings=["curate", "answers"],
    files=[files.UNDECODABLE, files.PICKS],
    plugins=[plugins.kinds],
    overrides="curate",
)
def curated_images(
    context: Context,
    image_scores: Output,
    raw_images: RawImages,
    judgements: Judgements,
    review_queue: Output | None,
    image_issues: Annotated[Output | None, Only([TABLE_FILE])],
) -> Tables:
    """The images worth keeping, by your picks, your labels and their scores; optionally without faults or copies."""
    from curation_pipeline.mining.curation.app_choices import ScoredProject, selection_to_follow, with_effect_of_picks
    from curation_pipeline.mining.curation.curated_images import curate, curate_unscored
    from curation_pipeline.mining.curation.issues import IssueFindings
    from curation_pipeline.mining.curation.labels import LABEL_COLUMNS, AspectLabels, current_consensus
    from curation_pipeline.mining.image_issues.originals import ORIGINALS_SCHEMA, OriginalFinder

    settings = context.config.curate
    if settings.drop_issues and image_issues is None:
        raise StoreError("To drop issues or copies, 'curate' needs 'image_issues'. 'curation run' makes it.")
    usable_images = raw_images.usable()
    issues = image_issues.table() if image_issues else IMAGE_ISSUES_SCHEMA.empty_table()
    consensus = current_consensus(review_queue, judgements.output)
    labels_of = partial(AspectLabels.from_tables, judgements=judgements.table(LABEL_COLUMNS), consensus=consensus)

    measured_before = ORIGINALS_SCHEMA.empty_table()
    if previous := context.reusable_previous_output:
        measured_before = previous.table_or_empty(_ORIGINALS_TABLE, ORIGINALS_SCHEMA)
    original_finder = OriginalFinder(context.inputs.sources, usable_images, measured_before)
    findings_for = partial(IssueFindings, issues=issues, compare_pixels=original_finder)

    picks = read_picks(context.config)
    saved = read_saved_selection(context.config.answers_path)
    has_scores = bool(image_scores.metadata["rows"])
    selection = selection_to_follow(saved, picks, settings, has_scores=has_scores)
    if selection:
        way_by_source = _way_by_source(context.config, selection.aspect)
        project = ScoredProject(usable_images, image_scores, issues, labels_of(selection.aspect), way_by_source)
        curate_with = partial(_curate_as_selected, project, selection)
    elif has_scores:
        curate_with = partial(curate, image_scores, labels_of, settings, findings_for)
    elif settings.drop_issues:  # with no model, images can still be dropped for their issues
        curate_with = partial(curate_unscored, usable_images, settings, findings_for)
    else:
        return Tables.empty(CURATED_IMAGES_SCHEMA, image_scores.metadata.get("note", "No image is scored."))
    curated = with_effect_of_picks(curate_with, picks, usable_images["image_id"])
    curated.beside[_ORIGINALS_TABLE] = original_finder.table()
    return curated


def _way_by_source(config: ProjectConfig, aspect: str) -> dict[str, str]:
    """Returns the way of labelling, such as "stars", for each feedback source that the app wrote for this aspect."""
    aspect_files = [file for file in answer_files(config.answers_path) if file.aspect == aspect]
    return {file.entry(config.answers).source: file.way for file in aspect_files}


def _curate_as_selected(project: "ScoredProject", saved: SavedSelection, picks: "Picks") -> Tables:
    """Returns a row for each file that the app shows as selected, best first, with a note on what was left out."""
    from curation_pipeline.evaluation.selection_sentences import describe_selection
    from curation_pipeline.mining.curation.app_choices import select_as_in_app

    selection = select_as_in_app(project, saved, picks)
    kept = selection.ranking.as_ranked(selection.best_first(selection.is_selected))
    notes = [f"This follows what you chose in the app: {saved.rule.in_words()}.", *describe_selection(selection)]
    metadata = {"out_of": len(project.files), "selection": saved.rule.model_dump(), "note": " ".join(notes)}
    if selection.ranking.is_scored.any():
        metadata["aspect"] = saved.aspect
    return Tables(kept, metadata=metadata, preview=kept.select(["path", "prompt", "score", "percentile"]))

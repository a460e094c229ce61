"""What the user should do after a run, ranked by how much it matters.

Two things can make scores mislead. A *shortcut* is a fact, such as the generator, that explains the model's success
without its judging the picture. An *exploit* is a simple change to an image, such as noise, that raises its score.

An *aspect* is what is judged, such as quality, and a *verdict* is the model's grade for one aspect. `for_this_aspect`
is always the words " for quality" or the like, or empty where a project has one unnamed aspect.
"""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.history import ROLLED_BACK_REASON
from curation_pipeline.core.store.schemas import RATERS_SCHEMA, RATERS_TABLE, SCORE_MEANS_CONFIDENCE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.audit.sentences import Exploit, open_exploits
from curation_pipeline.evaluation.headlines import leading_headlines
from curation_pipeline.evaluation.report.present_images import about_present_images
from curation_pipeline.evaluation.sentences import MoreLabelsAdvice, counted
from curation_pipeline.evaluation.verdict.grades import CHANCE, FAIR, GOOD, UNTESTED, WEAK
from curation_pipeline.evaluation.verdict.stored import Verdict
from curation_pipeline.reward.aspects import aspect_suffix

Outputs = Mapping[str, Output]  # the stored output of each asset (step of the pipeline), by its name

# The advice that is for a terminal or for the report's file. `in_app.py` puts other words in its place.
WHICH_TO_LABEL = "starting with those in 'label_next'"
HOW_TO_LABEL = "Use the app ('curation ui'), or list a file of labels under 'feedback' in the project file."
HOW_TO_REVIEW = "in the report, and save your decisions"
HOW_TO_EXPORT = "'curation export kept' writes the images that it keeps."

_MAX_TOLERATED_REJECTED_SHARE = 0.05


def next_steps(
    outputs: Outputs, verdicts: Mapping[str, Verdict], advice: Sequence[MoreLabelsAdvice], curated_class: str | None
) -> list[str]:
    """Returns everything worth doing, the most pressing first. There is always something.

    First comes what keeps a model from being trained or used, then what makes its scores mislead, then single labels
    and raters, and last what would only improve it.

    Args:
        outputs: The run's stored outputs.
        verdicts: How good the model is for each aspect, the default aspect first.
        advice: Whether more labels would help each aspect.
        curated_class: The setting `curate.class`.
    """
    checkpoint = outputs["reward_checkpoint"]
    is_from_another_project = bool(checkpoint.metadata.get("given"))
    steps = list(_steps_to_get_a_model(outputs))
    if not (verdicts or checkpoint.is_empty or is_from_another_project):
        steps.append(f"Label more images, {_where_to_start(outputs)}, before relying on the scores.")
    for aspect in verdicts:
        steps += _steps_against_misleading_scores(outputs, aspect, verdicts)
    steps += _steps_for_labels_and_raters(outputs)
    if not is_from_another_project:
        steps += _steps_to_improve(outputs, verdicts, advice)
    if not steps or any(verdict.grade in (FAIR, GOOD) for verdict in verdicts.values()):
        steps.append(_step_to_use_the_model(outputs, curated_class))
    return steps


def unreliable_raters(outputs: Outputs) -> pa.Table:
    """Returns the rows of the table `raters` that are marked unreliable, and not yet left out."""
    raters = outputs["review_queue"].table_or_empty(RATERS_TABLE, RATERS_SCHEMA)
    if "excluded" not in raters.column_names:  # as in a table of an earlier release
        return RATERS_SCHEMA.empty_table()
    return raters.filter(pc.field("unreliable") & ~pc.field("excluded"))


def flags_to_review(outputs: Outputs) -> pa.Table:
    """Returns the rows of `review_queue` that are flagged as likely wrong, and whose pictures are there to be seen."""
    flagged = outputs["review_queue"].table().filter(pc.field("flagged"))
    return about_present_images(flagged, outputs["raw_images"].table(columns=["image_id"]))


def _where_to_start(outputs: Outputs) -> str:
    """Returns a phrase on which images to label: those in the table `label_next`, or new ones if it suggests none."""
    suggestions = outputs["label_next"].metadata
    if suggestions["rows"] > suggestions.get("repeats", 0):
        return WHICH_TO_LABEL
    return "adding new ones first"


def _steps_to_get_a_model(outputs: Outputs) -> Iterator[str]:
    """Yields a step for each thing that keeps a model from being trained properly, or from being used."""
    judgements = outputs["judgements"].metadata
    review = outputs["review_queue"].metadata
    checkpoint = outputs["reward_checkpoint"]
    if judgements["rejected"] > _MAX_TOLERATED_REJECTED_SHARE * judgements["rows"]:
        yield f"Mend the rejected feedback. The first: {judgements['first_rejection']}."
    if checkpoint.is_empty:
        where = f", {_where_to_start(outputs)}" if outputs["label_next"].metadata["rows"] else ""
        yield f"Label some images{where}. {HOW_TO_LABEL}"
    if review.get("opposite_sources"):
        yield (
            "Make the sources that run opposite ways agree on which end of the scale is good. A model trained on both "
            "may prefer the worse images."
        )
    was_chosen_by_user = checkpoint.metadata.get("pinned") or checkpoint.metadata.get("promotion") == ROLLED_BACK_REASON
    if not checkpoint.metadata.get("promoted", True) and not was_chosen_by_user:
        yield "Check what last changed in the feedback or the settings, since the new model was not taken into use."
    for source in review.get("all_alike", ()):
        yield f"Every training label in {source} is the same. Add some that differ, or there is nothing to learn."


def _steps_against_misleading_scores(outputs: Outputs, aspect: str, verdicts: Mapping[str, Verdict]) -> Iterator[str]:
    """Yields a step for each way in which the aspect's scores could mislead, the worst first."""
    verdict = verdicts[aspect]
    for_this_aspect = aspect_suffix(aspect, verdicts)
    checkpoint = outputs["reward_checkpoint"].metadata
    exploits = [exploit for exploit in open_exploits(checkpoint.get("audit", ())) if exploit.aspect == aspect]
    damaging_exploits = [exploit for exploit in exploits if exploit.is_damage]
    if given := checkpoint.get("given"):
        yield from _steps_for_given_checkpoint(given, for_this_aspect, verdict, damaging_exploits or exploits)
        return

    label_more = f"Label more images{for_this_aspect}, {_where_to_start(outputs)}, before relying on its scores."
    if verdict.shortcut and verdict.grade not in (FAIR, GOOD):
        yield _step_against_shortcut(for_this_aspect, verdict.shortcut)
    elif not verdict.beats_chance:
        yield label_more
    if damaging_exploits:
        yield _step_against_exploit(for_this_aspect, damaging_exploits[0])
    if verdict.grade == WEAK and not verdict.shortcut:
        yield label_more
    if verdict.grade == FAIR and verdict.shortcut:
        yield _step_against_shortcut(for_this_aspect, verdict.shortcut)
    if exploits and not damaging_exploits:
        yield _step_against_exploit(for_this_aspect, exploits[0])


def _steps_for_given_checkpoint(
    name: str, for_this_aspect: str, verdict: Verdict, exploits: Sequence[Exploit]
) -> Iterator[str]:
    """Yields the steps for another project's checkpoint, which this project's labels can test but cannot mend."""
    if verdict.grade == UNTESTED:
        yield f"Label more images that {name} was not trained on: there are too few to tell whether it works here."
    elif verdict.grade in (CHANCE, WEAK):
        yield f"Do not rely on {name}{for_this_aspect}. Remove 'checkpoint' from the project file to train your own."
    if exploits:
        yield f"If you train a generator on {name}, watch its images for {exploits[0].change}: that raises the score."


def _step_against_shortcut(for_this_aspect: str, fact: str) -> str:
    return (
        f"Label more images{for_this_aspect}, both good and bad ones that have {fact} in common, so that the model "
        "has to judge the picture itself. For example, add several images from the same generator and prompt, or from "
        "the same camera, and label those."
    )


def _step_against_exploit(for_this_aspect: str, exploit: Exploit) -> str:
    """Tells how to teach the model that a change is no improvement. Unless it is damage, raters may really like it."""
    opening = "Add" if exploit.is_damage else "Unless you really prefer that, add"
    return (
        f"Close an exploit before you train a generator on this model: {exploit.change} raises the "
        f"score{for_this_aspect}. {opening} copies of some images with {exploit.change}, label them as worse than "
        "their originals, and run again."
    )


def _steps_for_labels_and_raters(outputs: Outputs) -> Iterator[str]:
    """Yields steps for ratings far off the scale, for unreliable raters, and for labels that look wrong."""
    review = outputs["review_queue"].metadata
    if outlier := review.get("wild_values"):
        rating = f"{outlier['label']} of {outlier['path']} in {outlier['source']}"
        yield f"Correct the rating {rating}, or give that file a 'range'."
    raters = unreliable_raters(outputs)
    if len(raters):
        were_judged_by_peers = all(against == "raters" for against in raters["judged_against"].to_pylist())
        how = "with 'exclude_raters: unreliable'" if were_judged_by_peers else "by naming them in 'exclude_raters'"
        yield f"Look at the unreliable raters in the table 'raters', and leave them out {how} if you agree."
    flagged_count = len(flags_to_review(outputs)) if review.get("flagged") else 0
    if flagged_count:
        yield f"Review the {counted(flagged_count, 'flagged label')} {HOW_TO_REVIEW}."


def _steps_to_improve(
    outputs: Outputs, verdicts: Mapping[str, Verdict], advice: Sequence[MoreLabelsAdvice]
) -> Iterator[str]:
    """Yields a request for more labels for each fair or good aspect that they would help, or whose interval is wide."""
    aspects_helped = {of_aspect.aspect for of_aspect in advice if of_aspect.helps}
    for position, headline in enumerate(leading_headlines(outputs["evaluation"].table())):
        aspect = headline.row["aspect"]
        if aspect not in verdicts or verdicts[aspect].grade not in (FAIR, GOOD):
            continue
        label_more = f"Label more images{aspect_suffix(aspect, verdicts)}"
        if aspect in aspects_helped:
            is_default_aspect = position == 0
            which = _where_to_start(outputs) if is_default_aspect else "of the same kind"
            yield f"{label_more}, {which}."
        elif headline.has_wide_interval:
            yield f"{label_more}: with so few, it is still uncertain how good the model is."


def _step_to_use_the_model(outputs: Outputs, curated_class: str | None) -> str:
    """Tells how to export the best images. A model that only knows classes must first be told which are good."""
    meanings = outputs["image_scores"].metadata.get("meanings", {})
    if set(meanings.values()) == {SCORE_MEANS_CONFIDENCE} and not curated_class:
        return "Say which class to keep with 'curate.class', or which are better with 'scores', and export the images."
    return f"Use the model: {HOW_TO_EXPORT}"

"""The report's conclusions: the results in plain sentences, in the order in which a newcomer needs them.

Throughout, `outputs` holds the stored output of each asset (step of the pipeline) by its name, and `figures` is the
table `evaluation`, with a row for each measured metric. An *aspect* is what is judged, such as quality, and a *verdict*
is the model's grade for one aspect, in words. The default aspect is the first whose score says how good an image is.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.held_back import held_back_sentences
from curation_pipeline.core.store.schemas import LEARNING_CURVE_SCHEMA, LEARNING_CURVE_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.audit.sentences import exploit_sentences
from curation_pipeline.evaluation.caveats import finetuning_caveats
from curation_pipeline.evaluation.headlines import subset_comparisons
from curation_pipeline.evaluation.report.headings import HOW_GOOD, LATER_STEPS, OTHER_ASPECTS, WHAT_CHANGED, WHAT_NEXT
from curation_pipeline.evaluation.report.next_steps import Outputs, next_steps, unreliable_raters
from curation_pipeline.evaluation.sentences import counted, more_labels_advice, statistics_sentences, subset_sentence
from curation_pipeline.evaluation.verdict.stored import Verdict, current_verdicts
from curation_pipeline.reward.aspects import aspect_suffix

# With few labels, several per cent of ordinary images come out as very novel by chance.
_MAX_ORDINARY_NOVEL_SHARE = 0.2
_MAX_RATERS_NAMED = 5


def conclusion_sections(outputs: Outputs, curated_class: str | None = None) -> dict[str, list[str]]:
    """Returns the report's paragraphs by heading. A heading with nothing under it is left out.

    `curated_class` is the setting `curate.class`.
    """
    checkpoint = outputs["reward_checkpoint"]
    evaluation = outputs["evaluation"]
    figures = evaluation.table()
    advice = list(more_labels_advice(figures, evaluation.table_or_empty(LEARNING_CURVE_TABLE, LEARNING_CURVE_SCHEMA)))
    verdicts = {} if checkpoint.is_empty else current_verdicts(checkpoint.folder, evaluation)
    default_verdict = next(iter(verdicts.values()), None)
    steps = next_steps(outputs, verdicts, advice, curated_class)
    sections = {
        HOW_GOOD: list(_model_sentences(outputs, default_verdict)),
        WHAT_NEXT: steps[:1],
        OTHER_ASPECTS: [verdict.text for verdict in verdicts.values()][1:],
        WHAT_CHANGED: list(_change_sentences(checkpoint)),
        "What could a generator exploit?": exploit_sentences(checkpoint.metadata.get("audit", ())),
        "The labels": [*_review_sentences(outputs), *_input_sentences(outputs)],
        "Would more labels help?": [of_aspect.sentence for of_aspect in advice],
        "The statistics": [] if checkpoint.is_empty else list(_statistics_with_note(evaluation, figures)),
        "The hard subset": list(_subset_sentences(outputs["hard_subset"], figures)),
        LATER_STEPS: steps[1:],
    }
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def _model_sentences(outputs: Outputs, verdict: Verdict | None) -> Iterator[str]:
    """Yields the `verdict` on the default aspect, and then every reason not to take it at face value."""
    checkpoint = outputs["reward_checkpoint"]
    metadata = checkpoint.metadata
    if checkpoint.is_empty:
        why = outputs["judgements"].metadata.get("why_untrained") or metadata["note"]
        yield f"No model was trained. {why}"
        return
    given = metadata.get("given")  # the name of another project's checkpoint, if that is used
    if given:
        yield f"Nothing was trained here: the scores are those of {given}. Its model card has its own figures."
    if verdict:
        yield verdict.text
    elif not given:
        yield "Too few images are held out to tell whether the model works."
    if metadata["untrained"]:
        yield f"The encoder is {metadata['encoder']}. These figures say little about a real one."
    yield from finetuning_caveats(metadata)
    yield from outputs["review_queue"].metadata.get("opposite_sources", ())
    if not metadata.get("promoted", True):
        yield "The checkpoint in use is an earlier one."
        if verdict and not verdict.is_from_training:
            yield "This verdict tests it against the present labels, so a mistake in those would mislead it."
    yield from _novelty_sentences(outputs["image_scores"])


def _novelty_sentences(scores: Output) -> Iterator[str]:
    """Yields the note of `image_scores`, and a warning where many scored images are unlike the training images."""
    note = scores.metadata.get("note")
    if scores.metadata["rows"] and note:
        yield note
    shares = scores.metadata.get("very_novel", {})
    for aspect, share in shares.items():
        if share > _MAX_ORDINARY_NOVEL_SHARE:
            yield (
                f"{share:.0%} of the images are unlike those that the model{aspect_suffix(aspect, shares)} learned "
                "from (their novelty is over 99), so their scores may be far off."
            )


def _change_sentences(checkpoint: Output) -> Iterator[str]:
    """Yields why an earlier checkpoint stays in use, or else how the newest differs from the one that it replaced."""
    change = held_back_sentences(checkpoint.version, checkpoint.metadata) or checkpoint.metadata.get("change")
    if change:
        yield change


def _review_sentences(outputs: Outputs) -> Iterator[str]:
    """Yields what the search for wrong labels found: flagged labels, ratings off the scale, and unreliable raters."""
    review = outputs["review_queue"].metadata
    unchecked_count = sum(source["rows"] for source in review.get("unjudged", ()))
    if review["rows"] > unchecked_count:
        yield _flagged_sentence(review, checked_count=review["rows"] - unchecked_count)
    if unchecked_count:
        yield f"{review['note']} No label there is flagged just because the model did not expect it."
    if outliers := review.get("wild_values"):
        verb = "is" if outliers["count"] == 1 else "are"
        yield (
            f"{counted(outliers['count'], 'rating')} far outside the scale {verb} neither learned from nor tested on, "
            f"such as {outliers['label']} for {outliers['path']} in {outliers['source']}."
        )
    unreliable = unreliable_raters(outputs)
    if raters := pc.unique(unreliable["rater"]).to_pylist():
        names = ", ".join(raters[:_MAX_RATERS_NAMED])
        if len(raters) > _MAX_RATERS_NAMED:
            names += " and more"
        verb = "is" if len(raters) == 1 else "are"
        judged_against = unreliable["judged_against"].to_pylist()
        judges = " or ".join(sorted({"the others" if judge == "raters" else "the model" for judge in judged_against}))
        yield f"{counted(len(raters), 'rater')} {verb} marked unreliable, for not agreeing with {judges}: {names}."


def _flagged_sentence(review: Mapping[str, Any], checked_count: int) -> str:
    """Says how many labels look wrong. `review` is the metadata of `review_queue`."""
    flagged = review["flagged"]
    if flagged:
        sentence = f"{flagged:,} of {review['rows']:,} training labels look wrong ({flagged / review['rows']:.1%})"
    else:
        sentence = f"None of the {checked_count:,} training labels that could be checked looks wrong"
    if by_unreliable := review.get("flagged_by_unreliable_raters"):
        how_many = "all" if by_unreliable == flagged else f"{by_unreliable:,}"
        sentence += f"; {how_many} of them are from unreliable raters"
    return f"{sentence}."


def _input_sentences(outputs: Outputs) -> Iterator[str]:
    """Yields what was left out or changed as the images and the feedback were read."""
    judgements = outputs["judgements"].metadata
    if excluded := judgements.get("excluded_raters"):
        yield f"'exclude_raters' leaves out {counted(excluded, 'rater')}."
    if judgements["rows"] and judgements.get("note"):
        yield judgements["note"]
    if judgements["decisions_applied"] or judgements["decisions_lapsed"]:
        sentence = f"Review decisions applied: {judgements['decisions_applied']:,}"
        if lapsed := judgements["decisions_lapsed"]:
            sentence += f"; not applied, since their labels have changed or gone: {lapsed:,}"
        yield f"{sentence}."

    undecodable_count = outputs["image_embeddings"].metadata["rejected"]
    rejected_images = outputs["raw_images"].metadata["rejected"] + undecodable_count
    if rejected_images or judgements["rejected"]:
        rejected = f"{counted(rejected_images, 'image')} and {counted(judgements['rejected'], 'feedback record')}"
        sentence = f"{rejected} were rejected; the report's last tables say why."
        if undecodable_count:
            sentence += " Any feedback on an image that failed to decode is set aside."
        yield sentence


def _statistics_with_note(evaluation: Output, figures: pa.Table) -> Iterator[str]:
    yield from statistics_sentences(figures)
    if note := evaluation.metadata.get("note"):
        yield note


def _subset_sentences(subset: Output, figures: pa.Table) -> Iterator[str]:
    """Yields the size of the hard subset, the judgements selected as worth training on, and whether it helped."""
    if not subset.metadata["rows"]:
        return
    text = f"The hard subset holds {subset.metadata['rows']:,} of {subset.metadata['out_of']:,} training judgements."
    if comparisons := subset_comparisons(figures):
        text += f" {subset_sentence(comparisons)}"
    yield text

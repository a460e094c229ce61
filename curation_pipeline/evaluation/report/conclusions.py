"""The results in plain sentences, in the order in which a newcomer needs them."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.held_back import held_back_sentences
from curation_pipeline.core.store.schemas import LEARNING_CURVE_SCHEMA, LEARNING_CURVE_TABLE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.audit.sentences import exploit_sentences
from curation_pipeline.evaluation.caveats import finetuning_caveats
from curation_pipeline.evaluation.headlines import subset_comparisons
from curation_pipeline.evaluation.report.next_steps import Outputs, next_steps, unreliable_raters
from curation_pipeline.evaluation.sentences import (
    counted,
    more_labels_advice,
    statistics_sentences,
    subset_sentence,
)
from curation_pipeline.evaluation.verdict.stored import Verdict, current_verdicts
from curation_pipeline.reward.aspects import aspect_suffix

FIRST_SCREEN = ("How good is the model?", "What to do next", "The other aspects", "What changed?")
_MANY_NOVEL = 0.2  # with few labels, several per cent of ordinary images pass the held-out ones by chance
_NAMES_SHOWN = 5


def summary(outputs: Outputs, curated_class: str | None = None) -> dict[str, list[str]]:
    """Returns sentences under their headings. Those of the first screen take no statistics to read."""
    checkpoint, evaluation = outputs["reward_checkpoint"], outputs["evaluation"]
    figures = evaluation.table()
    advice = list(more_labels_advice(figures, evaluation.table_or_empty(LEARNING_CURVE_TABLE, LEARNING_CURVE_SCHEMA)))
    verdicts = {} if checkpoint.is_empty else current_verdicts(checkpoint.folder, evaluation)
    steps = next_steps(outputs, verdicts, advice, curated_class)
    texts = [verdict.text for verdict in verdicts.values()]
    how_good, what_next, other_aspects, what_changed = FIRST_SCREEN
    sections = {
        how_good: list(_model(outputs, next(iter(verdicts.values()), None))),
        what_next: steps[:1],
        other_aspects: texts[1:],
        what_changed: list(_changes(checkpoint)),
        "What could a generator exploit?": exploit_sentences(checkpoint.metadata.get("audit", ())),
        "The labels": [*_labels(outputs), *_inputs(outputs)],
        "Would more labels help?": [own.sentence for own in advice],
        "The statistics": [] if checkpoint.is_empty else list(_statistics(evaluation, figures)),
        "The hard subset": list(_subset(outputs["hard_subset"], figures)),
        "What to do after that": steps[1:],
    }
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def _model(outputs: Outputs, verdict: Verdict | None) -> Iterator[str]:
    """`verdict` is that of the default aspect, if there is one."""
    checkpoint = outputs["reward_checkpoint"]
    if checkpoint.is_empty:
        why = outputs["judgements"].metadata.get("why_untrained") or checkpoint.metadata["note"]
        yield f"No model was trained. {why}"
        return
    if given := checkpoint.metadata.get("given"):
        yield f"Nothing was trained here: the scores are those of {given}. Its model card has its own figures."
    if verdict:
        yield verdict.text
    elif not given:
        yield "Too few images are held out to tell whether the model works."
    if checkpoint.metadata["untrained"]:
        yield f"The encoder is {checkpoint.metadata['encoder']}. These figures say little about a real one."
    yield from finetuning_caveats(checkpoint.metadata)
    yield from outputs["review_queue"].metadata.get("opposite_sources", ())
    if not checkpoint.metadata.get("promoted", True):
        yield "The checkpoint in use is an earlier one."
        if verdict and not verdict.is_from_training:
            yield "This verdict tests it against the present labels, so it is only as good as those."
    yield from _novelty(outputs["image_scores"])


def _statistics(evaluation: Output, figures: pa.Table) -> Iterator[str]:
    yield from statistics_sentences(figures)
    if note := evaluation.metadata.get("note"):
        yield note


def _novelty(scores: Output) -> Iterator[str]:
    if scores.metadata["rows"] and (note := scores.metadata.get("note")):
        yield note
    for aspect, share in scores.metadata.get("very_novel", {}).items():
        if share > _MANY_NOVEL:
            model = f"the model{aspect_suffix(aspect, scores.metadata['very_novel'])}"
            yield (
                f"{share:.0%} of the images are unlike those that {model} learned from (their novelty "
                "is over 99), so their scores may be far off."
            )


def _changes(checkpoint: Output) -> Iterator[str]:
    if change := held_back_sentences(checkpoint.version, checkpoint.metadata) or checkpoint.metadata.get("change"):
        yield change


def _labels(outputs: Outputs) -> Iterator[str]:
    review = outputs["review_queue"].metadata
    unjudged = sum(own["rows"] for own in review.get("unjudged", ()))
    if review["rows"] > unjudged:
        flagged, rows = review["flagged"], review["rows"]
        sentence = f"{flagged:,} of {rows:,} training labels look wrong ({flagged / rows:.1%})"
        sentence = (
            sentence
            if flagged
            else f"None of the {rows - unjudged:,} training labels that could be checked looks wrong"
        )
        if by_marked := review.get("flagged_by_unreliable_raters"):
            sentence += f"; {'all' if by_marked == flagged else f'{by_marked:,}'} of them are from unreliable raters"
        yield f"{sentence}."
    if unjudged:
        yield f"{review['note']} None there is flagged for being unexpected."
    if wild := review.get("wild_values"):
        yield (
            f"{counted(wild['count'], 'rating')} far outside the scale {'is' if wild['count'] == 1 else 'are'} neither "
            f"learned from nor tested on, such as {wild['label']} for {wild['path']} in {wild['source']}."
        )
    if names := pc.unique(unreliable_raters(outputs)["rater"]).to_pylist():
        listed = ", ".join(names[:_NAMES_SHOWN]) + (" and more" if len(names) > _NAMES_SHOWN else "")
        verb = "is" if len(names) == 1 else "are"
        yield f"{counted(len(names), 'rater')} {verb} marked unreliable, for not agreeing with the others: {listed}."


def _inputs(outputs: Outputs) -> Iterator[str]:
    judgements = outputs["judgements"].metadata
    if excluded := judgements.get("excluded_raters"):
        yield f"'exclude_raters' leaves out {counted(excluded, 'rater')}."
    if judgements["rows"] and (note := judgements.get("note")):
        yield note
    if judgements["decisions_applied"] or judgements["decisions_lapsed"]:
        lapsed = judgements["decisions_lapsed"]
        more = f"; lapsed, since their labels have changed or gone: {lapsed:,}" if lapsed else ""
        yield f"Review decisions applied: {judgements['decisions_applied']:,}{more}."
    undecodable = outputs["image_embeddings"].metadata["rejected"]
    images = outputs["raw_images"].metadata["rejected"] + undecodable
    if images or judgements["rejected"]:
        more = " Any feedback on an image that failed to decode is set aside." if undecodable else ""
        rejected = f"{counted(images, 'image')} and {counted(judgements['rejected'], 'feedback record')}"
        yield f"{rejected} were rejected; the report's last tables say why.{more}"


def _subset(subset: Output, figures: pa.Table) -> Iterator[str]:
    if rows := subset.metadata["rows"]:
        compared = subset_comparisons(figures)
        verdict = f" {subset_sentence(compared)}" if compared else ""
        yield f"The hard subset holds {rows:,} of {subset.metadata['out_of']:,} training judgements.{verdict}"

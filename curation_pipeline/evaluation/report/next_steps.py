"""What the user should do, ranked by how much it matters."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.history import ROLLED_BACK_REASON
from curation_pipeline.core.store.schemas import RATERS_SCHEMA, RATERS_TABLE, SCORE_MEANS_CONFIDENCE
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.audit.sentences import Exploit, open_exploits
from curation_pipeline.evaluation.sentences import Advice, counted, leading_headlines
from curation_pipeline.evaluation.verdict.stored import CHANCE, FAIR, GOOD, UNTESTED, WEAK, Verdict
from curation_pipeline.reward.aspects import aspect_suffix

Outputs = Mapping[str, Output]
_MANY_REJECTED = 0.05


def next_steps(
    outputs: Outputs, verdicts: Mapping[str, Verdict], advice: Sequence[Advice], curated_class: str | None
) -> list[str]:
    """Returns everything worth doing, the most pressing first. There is always something.

    First comes what keeps a model from being trained or used, then what makes its scores mislead, then single labels
    and raters, and last what would only improve it. The first of the `verdicts` is of the default aspect.
    """
    checkpoint = outputs["reward_checkpoint"]
    of_aspects = [list(_of_aspect(outputs, aspect, verdicts)) for aspect in verdicts]
    steps = list(_to_get_a_model(outputs))
    if not (verdicts or checkpoint.is_empty or checkpoint.metadata.get("given")):
        steps.append(f"Label more images, {_where_to_start(outputs)}, before relying on the scores.")
    steps += [step for of_aspect in of_aspects for step in of_aspect]
    steps += _of_labels(outputs)
    if not checkpoint.metadata.get("given"):
        steps += _to_improve(outputs, verdicts, advice)
    if not steps or any(verdict.grade in (FAIR, GOOD) for verdict in verdicts.values()):
        steps.append(_to_use(outputs, curated_class))
    return steps


def unreliable_raters(outputs: Outputs) -> pa.Table:
    """Returns the rows of the table `raters` that are marked unreliable, and not yet left out."""
    raters = outputs["review_queue"].table_or_empty(RATERS_TABLE, RATERS_SCHEMA)
    known = "excluded" in raters.column_names
    return raters.filter(pc.field("unreliable") & ~pc.field("excluded")) if known else RATERS_SCHEMA.empty_table()


def _where_to_start(outputs: Outputs) -> str:
    asked = outputs["label_next"].metadata
    return "starting with those in 'label_next'" if asked["rows"] > asked.get("repeats", 0) else "adding new ones first"


def _to_get_a_model(outputs: Outputs) -> Iterator[str]:
    judgements = outputs["judgements"].metadata
    review = outputs["review_queue"].metadata
    checkpoint = outputs["reward_checkpoint"]
    if judgements["rejected"] > _MANY_REJECTED * judgements["rows"]:
        yield f"Mend the rejected feedback. The first: {judgements['first_rejection']}."
    if checkpoint.is_empty:
        first = f", {_where_to_start(outputs)}," if outputs["label_next"].metadata["rows"] else ""
        yield f"Label some images{first} and list the file under 'feedback' in the project file."
    if review.get("opposite_sources"):
        yield "Make the opposite sources point the same way. A model trained on both may be upside down."
    by_hand = checkpoint.metadata.get("pinned") or checkpoint.metadata.get("promotion") == ROLLED_BACK_REASON
    if not checkpoint.metadata.get("promoted", True) and not by_hand:
        yield "Check what last changed in the feedback or the settings, since the new model was not taken into use."
    for source in review.get("all_alike", ()):
        yield f"Every training label in {source} is the same. Add some that differ, or there is nothing to learn."


def _of_aspect(outputs: Outputs, aspect: str, verdicts: Mapping[str, Verdict]) -> Iterator[str]:
    """Yields a step for each way in which the aspect's scores could mislead, the worst first."""
    verdict = verdicts[aspect]
    for_it = aspect_suffix(aspect, verdicts)
    checkpoint = outputs["reward_checkpoint"].metadata
    exploits = [exploit for exploit in open_exploits(checkpoint.get("audit", ())) if exploit.aspect == aspect]
    damage = [exploit for exploit in exploits if exploit.is_damage]
    if given := checkpoint.get("given"):
        yield from _of_given(given, for_it, verdict, damage or exploits)
        return
    label_more = f"Label more images{for_it}, {_where_to_start(outputs)}, before relying on its scores."
    if verdict.shortcut and verdict.grade not in (FAIR, GOOD):
        yield _against_shortcut(for_it, verdict.shortcut)
    elif not verdict.beats_chance:
        yield label_more
    if damage:
        yield _against_exploit(for_it, damage[0])
    if verdict.grade == WEAK and not verdict.shortcut:
        yield label_more
    if verdict.grade == FAIR and verdict.shortcut:
        yield _against_shortcut(for_it, verdict.shortcut)
    if exploits and not damage:
        yield _against_exploit(for_it, exploits[0])


def _of_given(given: str, for_it: str, verdict: Verdict, exploits: Sequence[Exploit]) -> Iterator[str]:
    """Labels cannot mend another project's checkpoint."""
    if verdict.grade == UNTESTED:
        yield f"Label more images that {given} was not trained on: there are too few to tell whether it works here."
    elif verdict.grade in (CHANCE, WEAK):
        yield f"Do not rely on {given}{for_it}. Remove 'checkpoint' from the project file to train a model here."
    if exploits:
        yield f"If you train a generator on {given}, watch its images for {exploits[0].change}: that raises the score."


def _against_shortcut(for_it: str, fact: str) -> str:
    return (
        f"Label more images{for_it}, both good and bad ones of each sort, so that the model has to judge the picture "
        f"itself. The sorts go by {fact}. For example, add several images from the same generator and prompt, or from "
        "the same camera, and label those."
    )


def _against_exploit(for_it: str, exploit: Exploit) -> str:
    raises = f"{exploit.change} raises the score{for_it}"
    remedy = f"copies of some images with {exploit.change}, label them as worse than their originals, and run again."
    start = "Add" if exploit.is_damage else "Unless you really prefer that, add"
    return f"Close an exploit before you train a generator on this model: {raises}. {start} {remedy}"


def _of_labels(outputs: Outputs) -> Iterator[str]:
    review = outputs["review_queue"].metadata
    if wild := review.get("wild_values"):
        yield f"Correct the rating {wild['label']} of {wild['path']} in {wild['source']}, or give that file a 'range'."
    if len(marked := unreliable_raters(outputs)):
        by_peers = all(against == "raters" for against in marked["judged_against"].to_pylist())
        how = "with 'exclude_raters: unreliable'" if by_peers else "by naming them in 'exclude_raters'"
        yield f"Look at the unreliable raters in the table 'raters', and leave them out {how} if you agree."
    if review.get("flagged"):
        yield f"Review the {counted(review['flagged'], 'flagged label')} in the report, and save your decisions."


def _to_improve(outputs: Outputs, verdicts: Mapping[str, Verdict], advice: Sequence[Advice]) -> Iterator[str]:
    """Yields steps for the aspects that work. For the others, more labels are asked for already."""
    helped = {own.aspect for own in advice if own.helps}
    for position, headline in enumerate(leading_headlines(outputs["evaluation"].table())):
        aspect = headline.row["aspect"]
        if aspect not in verdicts or verdicts[aspect].grade not in (FAIR, GOOD):
            continue
        for_it = aspect_suffix(aspect, verdicts)
        if aspect in helped:
            yield f"Label more images{for_it}, {'of the same kind' if position else _where_to_start(outputs)}."
        elif headline.is_unsure:
            yield f"Label more images{for_it}: with so few, it is still unsure how good the model is."


def _to_use(outputs: Outputs, curated_class: str | None) -> str:
    meanings = outputs["image_scores"].metadata.get("meanings", {})
    if meanings and set(meanings.values()) == {SCORE_MEANS_CONFIDENCE} and not curated_class:
        return "Say which class to keep with 'curate.class', or which are better with 'scores', and export the images."
    return "Use the model: 'curation export kept' writes the images that it keeps."

"""The results in plain sentences."""

from collections.abc import Iterator, Mapping

from curation_pipeline.stages.evaluation import main_figures, subset_and_random
from curation_pipeline.stages.promotion import promotion_verdict
from curation_pipeline.stages.reward_checkpoint import has_model
from curation_pipeline.store.workdir import Output

_METRICS = {"srcc": "a rank correlation (SRCC)", "accuracy": "an accuracy", "iou": "an overlap (IoU)"}
_SPLITS = {"val": "validation", "test": "test"}


def conclusions(outputs: Mapping[str, Output]) -> Iterator[str]:
    checkpoint, evaluation = outputs["reward_checkpoint"], outputs["evaluation"].table()
    if not has_model(checkpoint):
        yield f"No model was trained. {checkpoint.metadata['note']}"
    elif checkpoint.metadata["untrained"]:
        yield f"The encoder is {checkpoint.metadata['encoder']}. These figures say little about a real one."
    if not checkpoint.metadata.get("promoted", True):
        yield promotion_verdict(checkpoint).message
    for row in main_figures(evaluation, "checkpoint"):
        interval = "" if row["low"] is None else f" (95% interval {row['low']:.2f} to {row['high']:.2f})"
        yield (
            f"For {row['aspect']}, the model reaches {_METRICS.get(row['metric'], row['metric'])} of {row['value']:.3f}"
            f"{interval} on {row['n']:,} {_SPLITS[row['split']]} {row['kind']} judgements."
        )
    if has_model(checkpoint) and (note := outputs["evaluation"].metadata.get("note")):
        yield note
    if subset := outputs["hard_subset"].metadata["rows"]:
        sentence = (
            f"The hard subset holds {subset:,} of {outputs['hard_subset'].metadata['out_of']:,} training judgements."
        )
        if compared := subset_and_random(evaluation):
            ahead = sum(row["value"] > other for row, other in compared)
            behind = sum(row["value"] < other for row, other in compared)
            verdict = "made no difference" if not ahead + behind else "had mixed results"
            if max(ahead, behind) > 2 * min(ahead, behind):
                verdict = "helped" if ahead > behind else "did not help"
            telling = [pair for pair in compared if (pair[0]["value"] - pair[1]) * (ahead - behind) > 0]
            row, other = max(telling or compared, key=lambda pair: pair[0]["n"])
            sentence += f" It {verdict}: {row['aspect']} {row['metric']} is {row['value']:.3f}"
            sentence += f", against {other:.3f} for as many random ones."
            if len(compared) > 1:
                sentence += f" It is ahead in {ahead} of {len(compared)} comparisons and behind in {behind}."
        yield sentence
    review = outputs["review_queue"].metadata
    if review["rows"]:
        yield (
            f"{review['flagged']:,} of {review['rows']:,} training labels look wrong "
            f"({review['flagged'] / review['rows']:.1%})."
        )
    judgements = outputs["judgements"].metadata
    if judgements["decisions_applied"] or judgements["decisions_lapsed"]:
        lapsed = (
            f", and {judgements['decisions_lapsed']:,} no longer match the feedback"
            if judgements["decisions_lapsed"]
            else ""
        )
        yield f"{judgements['decisions_applied']:,} review decisions were applied{lapsed}."
    images = outputs["raw_images"].metadata["rejected"] + outputs["image_embeddings"].metadata["rejected"]
    if images or judgements["rejected"]:
        yield f"{images:,} images and {judgements['rejected']:,} feedback records were rejected; the report lists why."

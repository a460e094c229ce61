"""The model card: the README in a checkpoint's folder.

An *aspect* is what is judged, such as quality, and a *head* is the small model that predicts it. A *figure* is a
measured metric: a row of the table `evaluation`. A checkpoint's *lineage* records how it was made. Under "heads" that
has a *summary* of each head's training, by names such as "quality/score".
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from curation_pipeline.core.markdown import markdown_rows, markdown_sentences, markdown_text
from curation_pipeline.encoders.info import DETAIL, EncoderInfo, split_encoder_suffix
from curation_pipeline.evaluation.audit.sentences import AUDIT_COLUMNS, exploit_sentences
from curation_pipeline.evaluation.caveats import finetuning_caveats
from curation_pipeline.evaluation.verdict.stored import decode_verdicts
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

_METRIC_COLUMNS = (
    "arm",
    "aspect",
    "source",
    "split",
    "metric",
    "value",
    "low",
    "high",
    "n",
    "images",
    "groups",
    "leaked",
)

_USAGE = """\
```python
from curation_pipeline import load_reward

scores = load_reward("path/to/this/folder").score(["photo.jpg"], prompts=["its prompt"])
```"""

_WHAT_SCORES_MEAN = """\
A higher score is better, with two exceptions. For an aspect that has only classes, the score is how sure the model is
of the class, and for one that has only masks, it is the share of the image that is marked. A predicted rating can pass
either end of its scale, by at most a quarter of the scale's range. A score learned from comparisons alone has no unit:
the difference between two images under one prompt is the log-odds that the first is preferred, and scores under
different prompts cannot be compared."""

_WHAT_COLUMNS_MEAN = """\
`arm` says whose figure it is: the checkpoint's, or a baseline to hold it against. `low` and `high` bound a 95%
interval, which comes from resampling the `groups` and is widened where they are few. The split `cv` is
cross-validation. `leaked` counts the judgements that were left out because their image, or a version of it, was trained
on."""


def model_card(checkpoint: Checkpoint, figures: Sequence[Mapping[str, Any]]) -> str:
    """Returns Markdown on how to use the checkpoint, how good it is, and what a generator could exploit.

    `figures` are the checkpoint's rows of the table `evaluation`.
    """
    verdicts = [verdict.text for verdict in decode_verdicts(checkpoint.lineage).values()]
    paragraphs = [
        "# Reward checkpoint",
        f"A reward model for images, made of small heads on the encoder {markdown_text(checkpoint.encoder.label)}.",
        "`reward.json` says which encoder it needs, how images are prepared for that, how each source of feedback's "
        "scale relates to the score, and what it was trained from.",
        _USAGE,
        "## How good it is",
        markdown_sentences(verdicts) or "Too few images were held out to tell.",
        "That was measured on the labels as they were when it was trained.",
        "## Heads",
        f"The default aspect is {markdown_text(checkpoint.aspects[0])}.",
        _heads_table(checkpoint),
        *_training_remarks(checkpoint),
        _WHAT_SCORES_MEAN,
        "## Metrics",
        _metrics_table(figures),
        _WHAT_COLUMNS_MEAN,
        _protocols_list(figures),
        "## What a generator could exploit",
        *_audit_paragraphs(checkpoint),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _heads_table(checkpoint: Checkpoint) -> str:
    """Returns a Markdown table with a row for each head: what it gives, and what it was trained on.

    From the head's summary, "rows" counts its judgements and "data" says which were chosen, such as "all". Only a head
    that was added to name rated classes has "derived", the words for what it gives. The last three columns say how many
    images its measure of novelty was fitted to, and its lowest and highest score on the training images. What a head
    has no record of, as when it was trained elsewhere, is None.
    """
    summaries = checkpoint.lineage.get("heads", {})
    rows = []
    for head in checkpoint.heads:
        spec = head.spec
        summary = summaries.get(f"{spec.aspect}/{spec.head}", {})
        output = "a rating" if spec.scale else spec.head
        rows.append(
            {
                "aspect": spec.aspect,
                "gives": summary.get("derived") or output,
                "architecture": spec.architecture,
                "uses prompts": "yes" if spec.prompts else "no",
                "trained on": f"{summary['rows']:,} judgements ({summary['data']})" if summary else None,
                "novelty from": f"{spec.novelty.images:,} images" if spec.novelty else None,
                "training scores from": float(spec.score_quantiles[0]) if spec.quantiles else None,
                "to": float(spec.score_quantiles[-1]) if spec.quantiles else None,
            }
        )
    return markdown_rows(rows)


def _training_remarks(checkpoint: Checkpoint) -> Iterator[str]:
    """Yields a paragraph on each thing that was unusual in training. Some are empty."""
    yield from finetuning_caveats(checkpoint.lineage.get("finetune", {}))
    for name, summary in checkpoint.lineage.get("heads", {}).items():
        yield _feature_shares_paragraph(checkpoint.encoder, name, summary)
        yield _sampling_paragraph(name, summary)
        if image_count := summary.get("project_images"):
            yield (
                f"The head {markdown_text(name)} was taught in the app. It learned along the directions in which "
                f"{image_count:,} of the project's images differ, and knows little of images that are unlike those."
            )


def _feature_shares_paragraph(encoder: EncoderInfo, head_name: str, summary: Mapping[str, Any]) -> str:
    """Says what share of the weight each of a head's sets of image features gets. Empty if there is only one set.

    Each encoder gives a set for the whole image, and may give one for *detail*: crops at the image's own resolution.
    """
    shares = summary.get("shares", {})
    if len(shares) < 2:
        return ""
    parts = []
    for block, share in shares.items():
        view, encoder_number = split_encoder_suffix(block)
        features = markdown_text(encoder.members[encoder_number].name)
        if view == DETAIL:
            features = f"the detail in {features}"
        parts.append(f"{share:.0%} for {features}")
    return (
        f"The head {markdown_text(head_name)} reads several sets of features. They get equal weight before it is "
        f"fitted, unless held-out judgements clearly favour other weights. Here that gave {', '.join(parts)}."
    )


def _sampling_paragraph(head_name: str, summary: Mapping[str, Any]) -> str:
    """Says which parts of a head were worked out from a sample. Empty if all were from the whole data."""
    counts = summary.get("sampling")
    if not counts:
        return ""
    image_count = counts["training_items"]
    sentences = []
    if counts["regularisation_rows"] < summary["rows"]:
        sentences.append(f"Its regularisation was chosen on a sample of {counts['regularisation_rows']:,} of them.")
    if counts["axes_items"] < image_count:
        sentences.append(
            f"Its linear fit uses {counts['axes']:,} principal axes of the {counts['features']:,} features. They and "
            f"the features' scaling come from a sample of {counts['axes_items']:,} of the {image_count:,} training "
            "images."
        )
    if counts["quantile_items"] < image_count:
        sentences.append(
            f"The range of its training scores is that of a sample of {counts['quantile_items']:,} images."
        )
    if not sentences:
        return ""
    opening = f"The head {markdown_text(head_name)} learned from every one of its {summary['rows']:,} judgements."
    return " ".join([opening, *sentences])


def _metrics_table(figures: Sequence[Mapping[str, Any]]) -> str:
    if not figures:
        return "Nothing was held out."
    return markdown_rows([{column: row[column] for column in _METRIC_COLUMNS} for row in figures])


def _protocols_list(figures: Sequence[Mapping[str, Any]]) -> str:
    """Lists how the figures were measured, with one line for all the splits that were measured alike."""
    splits_by_protocol: dict[tuple[str, str, str], list[str]] = {}
    for row in figures:
        splits_by_protocol.setdefault((row["arm"], row["kind"], row["protocol"]), []).append(row["split"])
    lines = []
    for (arm, kind, protocol), splits in splits_by_protocol.items():
        lines.append(f"- {arm}, {kind}, {' and '.join(dict.fromkeys(splits))}: {protocol}.")
    return "\n".join(lines)


def _audit_paragraphs(checkpoint: Checkpoint) -> list[str]:
    """Returns sentences, a table and its legend on the *audit*: whether changes such as noise raise the score."""
    if not checkpoint.audit:
        return ["This checkpoint has no audit. One needs images with ratings or comparisons."]
    return [markdown_sentences(exploit_sentences(checkpoint.audit)), markdown_rows(checkpoint.audit), AUDIT_COLUMNS]

"""The README in a checkpoint folder."""

from collections.abc import Mapping, Sequence
from typing import Any

from curation_pipeline.core.markdown import markdown_rows, markdown_sentences, markdown_text
from curation_pipeline.encoders.info import DETAIL, EncoderInfo, split_encoder_suffix
from curation_pipeline.evaluation.audit.sentences import AUDIT_COLUMNS, exploit_sentences
from curation_pipeline.evaluation.caveats import finetuning_caveats
from curation_pipeline.evaluation.verdict.stored import decode_verdicts
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint


def model_card(checkpoint: Checkpoint, figures: Sequence[Mapping[str, Any]]) -> str:
    """`figures` are rows of the `evaluation` table."""
    summaries, heads = checkpoint.lineage.get("heads", {}), []
    for spec in (head.spec for head in checkpoint.heads):
        summary = summaries.get(f"{spec.aspect}/{spec.head}", {})
        heads.append(
            {
                "aspect": spec.aspect,
                "gives": summary.get("derived") or ("a rating" if spec.scale else spec.head),
                "architecture": spec.architecture,
                "uses prompts": "yes" if spec.prompts else "no",
                "trained on": f"{summary['rows']:,} judgements ({summary['data']})" if summary else None,
                "novelty from": f"{spec.novelty.images:,} images" if spec.novelty else None,
                "training scores from": float(spec.score_quantiles[0]) if spec.quantiles else None,
                "to": float(spec.score_quantiles[-1]) if spec.quantiles else None,
            }
        )
    shown = ("arm", "aspect", "source", "split", "metric", "value", "low", "high", "n", "images", "groups", "leaked")
    protocols = _protocols(figures)
    metrics = (
        markdown_rows([{name: row[name] for name in shown} for row in figures]) if figures else "Nothing was held out."
    )
    sampled = "".join(_shares(checkpoint.encoder, name, own) + _sampling(name, own) for name, own in summaries.items())
    tuning = "".join(f"{sentence}\n\n" for sentence in finetuning_caveats(checkpoint.lineage.get("finetune", {})))
    verdicts = [verdict.text for verdict in decode_verdicts(checkpoint.lineage).values()]
    return f"""# Reward checkpoint

Heads on {markdown_text(checkpoint.encoder.label)}.
`reward.json` holds each encoder's identity and preprocessing, the calibration and the lineage.

```python
from curation_pipeline import load_reward

scores = load_reward("path/to/this/folder").score(["photo.jpg"], prompts=["its prompt"])
```

## How good it is

{markdown_sentences(verdicts) or "Too few images were held out to tell."}

That is on the labels as they were when it was trained.

## Heads

The default aspect is {markdown_text(checkpoint.aspects[0])}.

{markdown_rows(heads)}

{tuning}{sampled}Higher is better, but for classes alone the score is a confidence, and for masks alone the share
that is marked. A rating stays within a quarter of its scale's range beyond that scale. A score learned from comparisons
alone has no unit: the difference between two images under one prompt is the log-odds that the first is preferred, and
scores under different prompts do not compare.

## Metrics

{metrics}

`low` and `high` bound a 95% interval, from resampling the `groups` and widened where they are few. The split `cv` is
cross-validation. `leaked` judgements have a version of their image in training, and are left out.

{protocols}

## What a generator could exploit

{_audit(checkpoint)}
"""


def _audit(checkpoint: Checkpoint) -> str:
    if not checkpoint.audit:
        return "This checkpoint has no audit. One needs images with ratings or comparisons."
    sentences = markdown_sentences(exploit_sentences(checkpoint.audit))
    return f"{sentences}\n\n{markdown_rows(checkpoint.audit)}\n\n{AUDIT_COLUMNS}"


def _protocols(figures: Sequence[Mapping[str, Any]]) -> str:
    splits: dict[tuple[str, str, str], list[str]] = {}
    for row in figures:
        splits.setdefault((row["arm"], row["kind"], row["protocol"]), []).append(row["split"])
    return "\n".join(
        f"- {arm}, {kind}, {' and '.join(dict.fromkeys(own))}: {protocol}."
        for (arm, kind, protocol), own in splits.items()
    )


def _shares(encoder: EncoderInfo, name: str, summary: Mapping[str, Any]) -> str:
    if len(shares := summary.get("shares", {})) < 2:
        return ""
    parts = [
        f"{share:.0%} for {'the detail in ' * (plain == DETAIL)}{markdown_text(encoder.members[member].name)}"
        for block, share in shares.items()
        for plain, member in [split_encoder_suffix(block)]
    ]
    return (
        f"The head {markdown_text(name)} starts from these weights for its features, which stay equal unless held-out "
        f"rows clearly favour others: {', '.join(parts)}.\n\n"
    )


def _sampling(name: str, summary: Mapping[str, Any]) -> str:
    """A paragraph on what was worked out from a sample, or nothing where all was done on the whole data."""
    if not (counts := summary.get("sampling")):
        return ""
    items, said = counts["training_items"], []
    if counts["regularisation_rows"] < summary["rows"]:
        said.append(f"Its regularisation was chosen on a sample of {counts['regularisation_rows']:,} of them.")
    if counts["axes_items"] < items:
        said.append(
            f"Its linear fit uses {counts['axes']:,} principal axes of the {counts['features']:,} features. They and "
            f"the features' scaling come from a sample of {counts['axes_items']:,} of the {items:,} training images."
        )
    if counts["quantile_items"] < items:
        said.append(f"The range of its training scores is that of a sample of {counts['quantile_items']:,} images.")
    opening = f"The head {markdown_text(name)} learned from every one of its {summary['rows']:,} judgements."
    return f"{opening} {' '.join(said)}\n\n" if said else ""
